"""What the architectures have in common."""

import abc
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ggml_cy._core import Tensor
from ggml_cy._errors import FormatError, UnsupportedError
from ggml_cy.models.checkpoint import Weight
from ggml_cy.models.settings import Settings
from ggml_cy.nn import KVCache, LayerNorm, Linear, RMSNorm, Step


class Weights:
    """A file's tensors by name. It checks each shape, and keeps track of what was not asked for."""

    def __init__(self, tensors: Mapping[str, Tensor], source: object) -> None:
        self._unused, self.source = dict(tensors), source

    def __contains__(self, name: str) -> bool:
        return name in self._unused

    def take(self, name: str, *shape: int | None) -> Tensor:
        """A size of None matches any."""
        if name not in self._unused:
            raise FormatError(f"{self.source} has no tensor {name}")
        tensor = self._unused.pop(name)
        if tensor.ndim != len(shape) or any(
            want not in (None, got) for want, got in zip(shape, tensor.shape, strict=True)
        ):
            raise FormatError(f"{self.source}: {name} should have shape {shape}, got {tensor.shape}")
        return tensor

    def _take_padded(self, name: str, *shape: int) -> Tensor:
        """`take`, for files whose writer may have dropped leading axes of size 1."""
        if name in self and (tensor := self._unused[name]).ndim < len(shape):
            self._unused[name] = tensor.reshape((1,) * (len(shape) - tensor.ndim) + tensor.shape)
        return self.take(name, *shape)

    def _check_all_taken(self, architecture: str) -> None:
        """A tensor that is left over means a variant that would run wrongly."""
        if self._unused:
            name = next(iter(self._unused))
            raise UnsupportedError(f"{self.source} has a tensor {name!r}, which {architecture} does not use")

    def optional(self, name: str, *shape: int) -> Tensor | None:
        """`take`, or None if the file has no such tensor."""
        return self.take(name, *shape) if name in self else None

    def linear(self, name: str, n_outputs: int | None, n_inputs: int) -> Linear:
        """From `name`.weight and, if there is one, `name`.bias."""
        weight = self.take(f"{name}.weight", n_outputs, n_inputs)
        return Linear(weight, self.optional(f"{name}.bias", len(weight)))

    def layer_norm(self, name: str, size: int, eps: float) -> LayerNorm:
        """From `name`.weight and, if there is one, `name`.bias."""
        return LayerNorm(self.take(f"{name}.weight", size), self.optional(f"{name}.bias", size), eps)

    def rms_norm(self, name: str, size: int, eps: float) -> RMSNorm:
        """From `name`.weight."""
        return RMSNorm(self.take(f"{name}.weight", size), eps)


class Network(abc.ABC):
    """A language model's forward pass, and how its transformers checkpoint maps to GGUF. See `register`."""

    name: ClassVar[str]  # general.architecture in GGUF, and the prefix of its settings there
    model_type: ClassVar[str | None] = None  # in config.json, if that is not the name
    ties_output: ClassVar[bool] = False  # when config.json does not say
    # Patterns of checkpoint names, less ".weight" or ".bias", and their names in GGUF. None drops a tensor.
    renames: ClassVar[dict[str, str | None]]

    def __init__(self, settings: Settings, weights: Weights) -> None:
        self.context_length: int = settings.count("context_length")
        self.width: int = settings.count("embedding_length")
        self.hidden_width: int = settings.count("feed_forward_length")
        self.n_layers: int = settings.count("block_count")
        self.n_heads: int = settings.count("attention.head_count")
        self.n_kv_heads: int = settings.count("attention.head_count_kv", self.n_heads)
        self.head_size: int = settings.count("attention.key_length", self.width // self.n_heads)
        self.embedding: Tensor = weights.take("token_embd.weight", None, self.width)
        self.vocab_size: int = len(self.embedding)
        untied = weights.optional("output.weight", self.vocab_size, self.width)
        # The last hidden state has outliers that 8 bits serve badly. One token's product waits for memory anyway.
        self.output: Linear = Linear(
            self.embedding if untied is None else untied, weights.optional("output.bias", self.vocab_size), precise=True
        )

    @abc.abstractmethod
    def __call__(self, step: Step, caches: Sequence[KVCache]) -> Tensor:
        """The logits of the wanted tokens: (wanted, vocabulary)."""

    def heads(self, x: Tensor) -> Tensor:
        """From (tokens, heads * size) to (tokens, heads, size)."""
        return x.reshape(len(x), -1, self.head_size)

    @classmethod
    @abc.abstractmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        """Rearrange the weights, which already have their GGUF names, and return the settings under GGUF's keys."""

    @classmethod
    def _rename(cls, name: str) -> str | None:
        for pattern, template in cls.renames.items():
            if match := re.fullmatch(
                rf"(?:(?:model|transformer|gpt_neox)\.)?{pattern}(?P<kind>\.weight|\.bias)?", name
            ):
                return template and match.expand(template + r"\g<kind>")
        raise UnsupportedError(f"the checkpoint has a tensor {name!r}, which {cls.__name__} does not use")
