"""The base of every architecture of language models."""

import abc
import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor
from ggml_cy.formats.adapters import Factors
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.weights import Weights
from ggml_cy.nn import KVState, Linear, Step
from ggml_cy.nn.states import State

LONGEST_DEFAULT_CONTEXT = 32768


def _tie_output(config: Settings, weights: dict[str, Weight], by_default: bool) -> None:
    """As in transformers, a tied model still uses an output matrix that differs from its embedding."""
    output, embedding = weights.get("output.weight"), weights.get("token_embd.weight")
    if not output:
        if not config.get("tie_word_embeddings", bool, True):
            raise FormatError(
                f"{config.source} says tie_word_embeddings=false, but the checkpoint has no output matrix"
            )
    elif config.get("tie_word_embeddings", bool, by_default):
        is_copy = not embedding or np.array_equal(output.read(), embedding.read())
        if is_copy:
            weights["token_embd.weight"] = weights.pop("output.weight")


class Network(abc.ABC):
    """A language model's forward pass, and how its transformers checkpoint maps to GGUF. See `register`."""

    name: ClassVar[str]  # general.architecture in GGUF, and the prefix of its settings there
    model_type: ClassVar[str | None] = None  # in config.json, if that is not the name
    ties_output: ClassVar[bool] = False  # when config.json does not say
    config_defaults: ClassVar[dict[str, Any]] = {}  # what transformers assumes for a key that config.json lacks
    # Patterns of checkpoint names, less ".weight" or ".bias", and their names in GGUF. None drops a tensor.
    renames: ClassVar[dict[str, str | None]]

    def __init__(self, settings: Settings, weights: Weights) -> None:
        self.context_length: int = settings.count("context_length")
        self.width: int = settings.count("embedding_length")
        self.n_layers: int = settings.count("block_count")
        # Where a size differs between layers, this is the largest. It is 0 in a network with no MLP, or no attention.
        expert_width = settings.largest("expert_feed_forward_length")
        self.hidden_width: int = settings.largest("feed_forward_length") or expert_width
        self.n_heads: int = settings.largest("attention.head_count")
        self.n_kv_heads: int = settings.largest("attention.head_count_kv") or self.n_heads
        self.head_size: int = settings.count("attention.key_length", self.width // self.n_heads) if self.n_heads else 0
        self.embedding: Tensor = weights.take("token_embd.weight", None, self.width)
        self.vocab_size: int = len(self.embedding)
        untied = weights.optional("output.weight", self.vocab_size, self.width)
        # The last hidden state has outliers that 8 bits serve badly. One token's matmul waits for memory anyway.
        self.output: Linear = Linear(
            self.embedding if untied is None else untied,
            weights.optional("output.bias", self.vocab_size),
            precise=True,
            scale=weights.scale("output", 1),
        )

    @abc.abstractmethod
    def __call__(self, step: Step, caches: Sequence[Any]) -> Tensor:
        """The logits of the wanted tokens: (wanted, vocabulary)."""

    def layer_states(self) -> Sequence[State]:
        """What each layer keeps of earlier tokens, which decides its cache. By default it is all keys and values."""
        if not self.n_heads:
            raise FormatError(f"attention.head_count is 0 or absent, so {type(self).__name__} must define layer_states")
        return [KVState(self.n_kv_heads, self.head_size)] * self.n_layers

    def _choose_context(self, wanted: int | None) -> int:
        """The context length of a model that is being loaded, given the one that was asked for."""
        return min(self.context_length, LONGEST_DEFAULT_CONTEXT) if wanted is None else wanted

    def _arrange_factors(self, factors: dict[str, Factors], settings: Settings) -> None:
        """Do to a PEFT adapter what `import_checkpoint` does to the weights that it adapts."""
        return

    def heads(self, x: Tensor) -> Tensor:
        """From (tokens, heads * size) to (tokens, heads, size)."""
        return x.reshape(len(x), -1, self.head_size)

    @classmethod
    @abc.abstractmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        """Rearrange the weights, which already have their GGUF names, and return the settings under GGUF's keys."""

    @classmethod
    def _import(cls, config: Settings, tensors: dict[str, Weight]) -> tuple[str, dict[str, Any], dict[str, Weight]]:
        """A checkpoint's name, settings and weights in GGUF."""
        weights = cls._renamed(config, tensors)
        return cls.name, cls.import_checkpoint(config, weights), weights

    @classmethod
    def _renamed(cls, config: Settings, tensors: dict[str, Weight]) -> dict[str, Weight]:
        weights = {ours: weight for theirs, weight in tensors.items() if (ours := cls._rename(theirs))}
        _tie_output(config, weights, cls.ties_output)
        return weights

    @classmethod
    def _rename(cls, name: str) -> str | None:
        for pattern, template in cls.renames.items():
            if match := re.fullmatch(
                rf"(?:(?:model|transformer|gpt_neox)\.)?{pattern}(?P<kind>\.weight|\.bias)?", name
            ):
                return template and match.expand(template + r"\g<kind>")
        raise UnsupportedError(f"the checkpoint has a tensor {name!r}, which {cls.__name__} does not use")
