name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Build the sdist and the five wheels
        run: pip install build && python tools/build_wheel.py --platform all
      - name: Check their binaries
        env:
          GGML_CY_TEST_WHEELS: dist
          GGML_CY_TEST_TOOLCHAINS: build/toolchains
        run: |
          pip install "$(echo dist/*manylinux*_x86_64.whl)[test]" abi3audit auditwheel lief
          python -m pytest tests/wheels/test_binaries.py
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/*

  test:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2022]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Install the wheel that pip picks for this system, and test it
        shell: bash
        run: |
          pip install --no-index --no-deps --only-binary ggml-cy --find-links dist ggml-cy
          pip install "ggml-cy[test]"
          ggml-cy info
          python -m pytest
