"""Import a vision transformer from PyTorch, quantize it, and classify pictures with no PyTorch in the process.

python examples/import_pytorch.py export vit.gguf
python examples/import_pytorch.py classify vit.gguf dog.jpg cat.jpg
"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import ggml_cy as gg

MODEL, SIDE = "google/vit-base-patch16-224", 224


def export(path: str) -> None:
    import torch
    from transformers import ViTForImageClassification

    model = ViTForImageClassification.from_pretrained(MODEL).eval()
    example = torch.zeros(2, 3, SIDE, SIDE)  # torch.export would take a batch of 1 as fixed
    function = gg.from_torch(model, (example,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}], quantize="q8_0")
    function.save(path)
    Path(path).with_suffix(".json").write_text(json.dumps(model.config.id2label), "utf-8")


def classify(path: str, *pictures: str) -> None:
    labels = json.loads(Path(path).with_suffix(".json").read_text("utf-8"))
    pixels = np.stack([Image.open(name).convert("RGB").resize((SIDE, SIDE)) for name in pictures])
    logits = gg.Function.load(path)(pixels.transpose(0, 3, 1, 2) / 127.5 - 1)["logits"]
    for name, best in zip(pictures, logits.argmax(-1), strict=True):
        print(f"{name}: {labels[str(best)]}")


if __name__ == "__main__":
    commands = {"export": export, "classify": classify}
    if len(sys.argv) < 3 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
