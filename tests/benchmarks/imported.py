"""Imported PyTorch models beside ONNX Runtime and PyTorch, as a Markdown table. It needs onnxruntime and onnxscript."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import onnxruntime
import torch_models
from torch_models import torch

import ggml_cy as gg

THREADS, ROUNDS, CALLS = 2, 7, 5
CASES = {
    "ViT-base, 1 image": ("vit", {"pixel_values": torch.randn(1, 3, 224, 224)}),
    "ResNet-18, 1 image": ("resnet", {"input": torch.randn(1, 3, 224, 224)}),
    "ResNet-18, 8 images": ("resnet", {"input": torch.randn(8, 3, 224, 224)}),
    "MiniLM, 1 x 32 tokens": ("minilm", torch_models.tokens(1, 32)),
    "MiniLM, 8 x 128 tokens": ("minilm", torch_models.tokens(8, 128)),
}


def onnx_session(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(model, (), f"{folder}/model.onnx", kwargs=inputs, verbose=False)
        return onnxruntime.InferenceSession(f"{folder}/model.onnx", options)


def milliseconds(run):
    time.sleep(0.2)  # for the last runner's threads to stop spinning
    run()
    start = time.perf_counter()
    for _ in range(CALLS):
        run()
    return 1000 * (time.perf_counter() - start) / CALLS


def measure(name, inputs):
    """The runners take turns, and each gets its median."""
    model, arrays = getattr(torch_models, name)()[0].eval(), {key: value.numpy() for key, value in inputs.items()}
    session = onnx_session(model, inputs)
    plain, quantized = (gg.from_torch(model, (), inputs, quantize=to, n_threads=THREADS) for to in (None, "q8_0"))
    runners = [lambda: plain(**arrays), lambda: quantized(**arrays), lambda: session.run(None, arrays)]
    runners.append(torch.no_grad()(lambda: model(**inputs)))
    rounds = [[milliseconds(run) for run in runners] for _ in range(ROUNDS)]
    return map(statistics.median, zip(*rounds, strict=True))


def main():
    torch.set_num_threads(THREADS)
    print("| Milliseconds | F32 | Q8_0 | ONNX Runtime, F32 | PyTorch, F32 |\n|---|--:|--:|--:|--:|")
    for title, case in CASES.items():
        print(f"| {title} | {' | '.join(f'{figure:.1f}' for figure in measure(*case))} |", flush=True)


if __name__ == "__main__":
    main()
