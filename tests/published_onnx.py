"""ONNX files that others have published, and exports of well-known models, each with some inputs."""

import importlib.util
from pathlib import Path

import numpy as np
from oracles import missing, need

MINILM, KOKORO = "Xenova/all-MiniLM-L6-v2", "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def from_hub(repository, name):
    need("onnxruntime")  # without the oracles, nothing is downloaded
    return need("huggingface_hub").hf_hub_download(repository, name)


def silero(name):
    package = importlib.util.find_spec("silero_vad") or missing("the silero-vad package")
    return str(Path(package.origin).parent / "data" / name)


def integers(low, high, *shape):
    return np.random.default_rng(0).integers(low, high, shape)


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def tokens(batch, length):
    mask = np.arange(length) < length - np.arange(batch)[:, None]
    ids = integers(1000, 20000, batch, length)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def phonemes(length):
    """Without noise, so that the speech repeats."""
    ids = np.stack([integers(14, 60, length), np.zeros(length, np.int64)], 1).reshape(1, -1)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}


def kokoro_inputs(length):
    ids = np.pad(integers(43, 68, 1, length), [(0, 0), (1, 1)])
    return {"input_ids": ids, "style": floats(1, 256) / 10, "speed": np.float32([1])}


def frames(count):
    state = np.zeros((1, 1, 128), np.float32)
    return {"input": floats(count, 576) / 10, "h": state, "c": state}


def one_frame(rate):
    samples = floats(1, 576 * rate // 16000) / 10
    return {"input": samples, "state": floats(2, 1, 128) / 10, "sr": np.array(rate)}


def network(name, is_small=False):
    """With random weights, and the side of its pictures."""
    transformers = need("transformers")
    need("torch").manual_seed(0)
    stages = {"depths": [1, 1, 1, 1], "hidden_sizes": [32, 32, 64, 64]} if is_small else {}
    if name == "resnet":
        return transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000, **stages)), 224
    if name == "vit":
        sizes = {"hidden_size": 96, "intermediate_size": 128, "num_hidden_layers": 2} if is_small else {}
        return transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000, **sizes)), 224
    sizes = {"encoder_layers": 1, "decoder_layers": 1} if is_small else {}
    backbone = transformers.ResNetConfig(out_features=["stage4"], **stages)
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91, **sizes)
    return transformers.DetrForObjectDetection(config), 96 if is_small else 512


def export(model, path, side, has_any_side=False, dynamo=True):
    """Of one of transformers' models of images, with any batch size."""
    torch = need("torch")

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, pixels):
            return self.model(pixels).logits

    axes = {0: "batch"} | ({2: "height", 3: "width"} if has_any_side else {})
    options = {"dynamic_shapes": [axes]} if dynamo else {"dynamic_axes": {"pixels": axes}}
    example = (torch.randn(2, 3, side, side + 32 * has_any_side),)
    torch.onnx.export(Logits().eval(), example, path, input_names=["pixels"], dynamo=dynamo, verbose=False, **options)
    return str(path)
