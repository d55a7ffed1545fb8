name: Metal

on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

jobs:
  build:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Build the wheel
        run: pip install build && python tools/build_wheel.py metal blas
      - name: Compile the kernels, which the wheel does only on a GPU
        run: xcrun metal -x metal -std=macos-metal2.4 -fno-fast-math -I vendor/ggml/src -c vendor/ggml/src/gpu/metal/prelude.h -o kernels.air
      - name: Test on the backends that start here
        run: |
          pip install "$(echo dist/*.whl)[test]"
          ggml-cy info
          python -m pytest tests/backends --ignore tests/backends/test_metal_sources.py
      - uses: actions/upload-artifact@v4
        with:
          name: metal-wheel
          path: dist/*.whl
