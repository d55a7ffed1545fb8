"""Steps that several encoders take from a checkpoint, or from Ollama's file, to an mmproj's settings and names."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ggml_cy._base.errors import FormatError, MissingFileError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor
from ggml_cy.models.vision.pixels import FILTERS

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")

CHECKPOINT_ACTIVATIONS = {
    "gelu": "gelu_erf",
    "gelu_fast": "gelu",
    "gelu_new": "gelu",
    "gelu_pytorch_tanh": "gelu",
    "quick_gelu": "gelu_quick",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


def read_processor(folder: Path) -> Settings:
    """The processor's own settings, and those of its image processor, which newer checkpoints nest in the same file."""
    separate, outer = (folder / name for name in PROCESSOR_FILES)
    processor = Settings.read(outer, optional=True)
    if "image_processor" in processor:
        inner = Settings(processor.get("image_processor", dict), outer)
    elif os.path.exists(separate):
        inner = Settings.read(separate)
    else:
        raise MissingFileError(f"{folder} has no {separate.name}, which says how to prepare a picture")
    return Settings({**inner.values, **processor.values}, inner.source)


def section(config: Settings, key: str, **defaults: Any) -> Settings:
    """A nested object, with what transformers assumes for the keys that it lacks."""
    values = {**defaults, **config.get(key, dict, {})}
    prefix = f"{config.prefix}{key}."
    return Settings({prefix + name: value for name, value in values.items()}, config.source, prefix)


def import_activation(config: Settings, key: str, default: str) -> str:
    return CHECKPOINT_ACTIVATIONS[config.choice(key, default, *CHECKPOINT_ACTIVATIONS)]


def _per_channel(processor: Settings, key: str, default: Sequence[float]) -> Any:
    value = processor.raw(key) if key in processor else list(default)
    values = value if isinstance(value, list) else [value] * 3
    if len(values) != 3:
        raise FormatError(f"{processor.source}: {key} should be one number or three")
    return np.array([Settings({key: one}, processor.source).get(key, float) for one in values])


def import_pixels(
    processor: Settings, resampling: str, mean: Sequence[float] = (0.5,) * 3, deviation: Sequence[float] = (0.5,) * 3
) -> dict[str, Any]:
    """The settings that `Pixels` reads. `resampling` is the encoder's usual one, and the others are defaults too."""
    processor.require("do_resize", True)
    processor.require("do_center_crop", False)
    means, deviations = np.zeros(3), np.ones(3)
    if processor.get("do_normalize", bool, True):
        means, deviations = _per_channel(processor, "image_mean", mean), _per_channel(processor, "image_std", deviation)

    # `Pixels` always divides by 255, so any other factor goes into the mean and the deviation.
    factor = processor.positive("rescale_factor", 1 / 255) if processor.get("do_rescale", bool, True) else 1.0
    keys: dict[str, Any] = {
        "image_mean": (means / (255 * factor)).astype(np.float32),
        "image_std": (deviations / (255 * factor)).astype(np.float32),
    }
    processor.require("resample", *range(len(FILTERS)))
    chosen = FILTERS[processor.get("resample", int, FILTERS.index(resampling))]
    if chosen != resampling:
        keys["image_resize_algo"] = chosen
    return keys


def new_name(name: str, renames: Mapping[str, str | None]) -> str | None:
    """Of a checkpoint's tensor. See `VisionEncoder.renames`."""
    for pattern, template in renames.items():
        if match := re.fullmatch(rf"(?:model\.)?{pattern}(?P<kind>\.weight|\.bias)?", name):
            return template and match.expand(template + r"\g<kind>")
    raise UnsupportedError(f"the checkpoint has a tensor {name!r:.120}, which its encoder of pictures does not use")


def rename_parts(tensors: dict[str, Tensor], changes: Mapping[str, str]) -> None:
    """Replaces each pattern, wherever it is found in a name."""
    for old in list(tensors):
        new = old
        for pattern, replacement in changes.items():
            new = re.sub(pattern, replacement, new)
        if new not in tensors:
            tensors[new] = tensors.pop(old)
