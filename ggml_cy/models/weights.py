"""Taking a model's tensors from its file."""

import re
from collections.abc import Mapping

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._core import Context, Tensor
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.nn import LayerNorm, Linear, RMSNorm

# Ollama keeps these beside the text model: encoders of pictures and sound, their projectors, and layers that draft.
BESIDE_THE_TEXT = re.compile(r"(v|a|mm|mtp|(model\.)?(vision_tower|audio_tower|multi_modal_projector))\.")


def text_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if not BESIDE_THE_TEXT.match(name)}


class Weights:
    """A file's tensors by name. It checks each shape, and keeps track of what was not asked for."""

    def __init__(self, tensors: Mapping[str, Tensor], source: object) -> None:
        self.unused, self.source = dict(tensors), source

    def __contains__(self, name: str) -> bool:
        return name in self.unused

    def take(self, name: str, *shape: int | None) -> Tensor:
        """The tensor `name`, which must have this shape. A size of None matches any."""
        if name not in self.unused:
            raise FormatError(f"{self.source} has no tensor {name}")
        tensor = self.unused.pop(name)
        sizes_fit = all(wanted in (None, size) for wanted, size in zip(shape, tensor.shape, strict=False))
        if tensor.ndim != len(shape) or not sizes_fit:
            raise FormatError(f"{self.source}: {name} should have shape {shape}, got {tensor.shape}")
        return tensor

    def take_padded(self, name: str, *shape: int | None) -> Tensor:
        """`take`, for files whose writer may have dropped leading axes of size 1."""
        if name in self and (tensor := self.unused[name]).ndim < len(shape):
            self.unused[name] = tensor.reshape((1,) * (len(shape) - tensor.ndim) + tensor.shape)
        return self.take(name, *shape)

    def check_all_taken(self, architecture: str) -> None:
        """A tensor that is left over means a variant that would run wrongly."""
        for name in text_tensors(self.unused):
            raise UnsupportedError(f"{self.source} has a tensor {name!r}, which {architecture} does not use")

    def optional(self, name: str, *shape: int) -> Tensor | None:
        """`take`, or None if the file has no such tensor."""
        return self.take(name, *shape) if name in self else None

    def linear(self, name: str, n_outputs: int | None, n_inputs: int) -> Linear:
        """From `name`.weight and, if the file has them, `name`.bias and `name`.scale."""
        weight = self.take(f"{name}.weight", n_outputs, n_inputs)
        return Linear(weight, self.optional(f"{name}.bias", len(weight)), scale=self.scale(name, 1))

    def scale(self, name: str, count: int) -> Tensor | None:
        """The `count` factors in `name`.scale, if the file has them."""
        self.unused.pop(f"{name}.input_scale", None)  # it is for rounding activations to 4 bits, which we do not
        return self.optional(f"{name}.scale", count)

    def drop(self, pattern: str) -> None:
        """For tensors that are known to have no effect."""
        self.unused = {name: tensor for name, tensor in self.unused.items() if not re.match(pattern, name)}

    def layer_norm(self, name: str, size: int, eps: float) -> LayerNorm:
        """From `name`.weight and, if there is one, `name`.bias."""
        return LayerNorm(self.take(f"{name}.weight", size), self.optional(f"{name}.bias", size), eps)

    def rms_norm(self, name: str, size: int, eps: float) -> RMSNorm:
        """From `name`.weight."""
        return RMSNorm(self.take(f"{name}.weight", size), eps)


def placeholders(weights: Mapping[str, Weight]) -> dict[str, Tensor]:
    """Building a network on these finds a missing or misshapen tensor before any is converted."""
    return {name: Context().input(weight.shape) for name, weight in weights.items()}
