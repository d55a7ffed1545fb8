"""The base of every architecture of language models."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, where
from ggml_cy.generation.prompt import Span
from ggml_cy.models.checkpoints import Checkpoint
from ggml_cy.models.weights import Weights
from ggml_cy.nn import KVState, Linear, Module, Step
from ggml_cy.nn.states import State

LONGEST_DEFAULT_CONTEXT = 32768


class Network(Module, Checkpoint):
    """A language model's forward pass, as a `Module` that takes its weights from a GGUF file. See `register`.

    As a `Checkpoint`, the class also says how such a file is made. A network that sets `takes_pictures` passes its
    embeddings through `with_pictures`.
    """

    takes_pictures: ClassVar[bool] = False
    has_position_axes: ClassVar[bool] = False  # whether a picture's tokens are placed by row and column
    n_deepstack_layers: int | None = 0  # after which a picture's further rows are added. None accepts any number
    draft_layers: Any = None  # that guess further tokens, in the bundled architectures that have them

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

    def choose_context(self, wanted: int | None) -> int:
        """The context length of a model that is being loaded, given the one that was asked for."""
        return min(self.context_length, LONGEST_DEFAULT_CONTEXT) if wanted is None else wanted

    def names_in_peft(self) -> dict[str, str]:
        # One architecture in GGUF may come from checkpoints with different `peft_modules`.
        return self.peft_modules

    def check_span(self, span: Span) -> None:
        # This is called before a picture is encoded.
        if not self.takes_pictures:
            raise self._no_pictures()
        if (span.grid is not None) != self.has_position_axes:
            raise UnsupportedError(f"this encoder of pictures is for another architecture than {self.name}")

    def _no_pictures(self) -> UnsupportedError:
        message = f"the architecture {self.name} takes no pictures"
        if self.name in ("qwen2", "qwen3", "qwen3moe"):
            message += "; if this file was converted from a VL checkpoint, convert that again"
        return UnsupportedError(message)

    def with_pictures(self, x: Tensor, step: Step) -> Tensor:
        """The embeddings `x`, of shape (tokens, width), with an encoder's rows in place of the tokens of pictures."""
        pictures = step.pictures
        if pictures is None:
            return x
        if not self.takes_pictures:
            raise self._no_pictures()
        _, n_rows, width = pictures.rows.shape
        n_expected = n_rows if self.n_deepstack_layers is None else 1 + self.n_deepstack_layers
        if (n_rows, width) != (n_expected, self.width):
            raise UnsupportedError(
                f"this encoder of pictures is for another model: it gives a token {n_rows} x {width} numbers, "
                f"and this {self.name} takes {n_expected} x {self.width}"
            )
        return where(pictures.mask, pictures.rows[:, 0], x)

    def heads(self, x: Tensor) -> Tensor:
        """From (tokens, heads * size) to (tokens, heads, size)."""
        return x.reshape(len(x), -1, self.head_size)
