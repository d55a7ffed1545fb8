"""Gemma 4's assistant: a few narrow layers in a file of their own, which guess tokens from the model's keys."""

from collections.abc import Sequence
from typing import Any

from ggml_cy import nn
from ggml_cy._base.errors import ArgumentError
from ggml_cy._base.settings import Settings
from ggml_cy._core import Tensor, concatenate
from ggml_cy.models.architectures.gemma4 import Gemma4
from ggml_cy.models.checkpoints.gemma4 import ASSISTANT
from ggml_cy.models.weights import Weights
from ggml_cy.nn.states import KVState, State


class AssistantLayers(Gemma4):
    """A Gemma 4 none of whose layers has keys. Its embedding serves only as the output matrix."""

    name = ASSISTANT

    def __init__(self, settings: Settings, weights: Weights, model_states: Sequence[State]) -> None:
        self.model_states = model_states
        super().__init__(settings, weights)

    def count_draft_layers(self, settings: Settings) -> int:
        settings.size("nextn_predict_layers", 0)  # which counts all of its layers
        return 0

    def kv_layers(self, settings: Settings, windows: Sequence[int | None]) -> list[int | None]:
        settings.size("attention.shared_kv_layers", 0)  # likewise
        last = {state.window: i for i, state in enumerate(self.model_states) if isinstance(state, KVState)}
        if not last.keys() >= set(windows):
            raise ArgumentError(f"{settings.source} drafts for a model with another window")
        return [last[window] for window in windows]


class Gemma4Assistant(nn.Module):
    states: Sequence[KVState] = ()

    def __init__(self, settings: Settings, weights: Weights, model: Gemma4) -> None:
        # With these, transformers multiplies only the likeliest rows of the output matrix. We multiply all.
        weights.drop(r"masked_embd_")
        settings.size("embedding_length_out", 0)
        self.layers = AssistantLayers(settings, weights, model.layer_states())
        if self.layers.vocab_size != model.vocab_size:
            raise ArgumentError(f"{settings.source} drafts for a model with another vocabulary")
        for block in self.blocks():
            theirs = self.layers.model_states[block.mixer.kv_layer]
            if theirs != KVState(block.mixer.n_kv_heads, block.mixer.head_size, block.mixer.window):
                raise ArgumentError(f"{settings.source} drafts for a model with other heads")
        self.project_in = weights.linear("nextn.pre_projection", self.layers.width, 2 * model.width)
        self.project_out = weights.linear("nextn.post_projection", model.width, self.layers.width)

    def blocks(self) -> Sequence[Any]:
        return self.layers.decoder.blocks

    def __call__(self, x: Tensor, hidden: Tensor, step: nn.Step, caches: Sequence[Any]) -> tuple[Tensor, Tensor]:
        x = self.project_in(concatenate([x, hidden], -1))  # (1, its own width)
        for block, ending in zip(self.blocks(), self.layers.endings, strict=True):
            x = ending(block(x, step, caches[block.mixer.kv_layer]), None)
        x = self.layers.decoder.norm(x)
        return self.layers.logits(x), self.project_out(x)
