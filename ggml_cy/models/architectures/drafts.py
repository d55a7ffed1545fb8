"""The layer that Qwen3.5, Qwen3-Next, GLM and DeepSeek have after their last, to guess one more token."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ggml_cy import nn
from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._core import GGUF, Tensor, concatenate
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.gemma4 import ASSISTANT
from ggml_cy.nn.attention import Layer


@dataclass(frozen=True, eq=False)
class DraftLayer(nn.Module):
    embedding_norm: Layer
    hidden_norm: Layer
    project: Layer
    block: nn.Block
    norm: Layer
    output: Layer

    @property
    def states(self) -> list[Any]:
        return [self.block.state]

    def __call__(self, x: Tensor, hidden: Tensor, step: nn.Step, caches: Sequence[Any]) -> tuple[Tensor, Tensor]:
        x = self.project(concatenate([self.embedding_norm(x), self.hidden_norm(hidden)], -1))  # (tokens, width)
        hidden = self.norm(self.block(x, step, caches[-1]))
        return self.output(hidden), hidden


def read_draft_layer(parts: Parts, read_block: Callable[[str], nn.Block], last_norm: Layer) -> DraftLayer | None:
    """The first, if the file has any. A model runs without it, so a faulty one is only left out."""
    network, weights = parts.sizes, parts.weights
    layer = f"blk.{network.n_layers}"
    if not (parts.settings.size("nextn_predict_layers", 0) and f"{layer}.nextn.eh_proj.weight" in weights):
        return None
    has_own_norm = f"{layer}.nextn.shared_head_norm.weight" in weights
    try:
        # Some files repeat the embedding and the output matrix, which these families share with the model.
        return DraftLayer(
            embedding_norm=parts.rms_norm(f"{layer}.nextn.enorm"),
            hidden_norm=parts.rms_norm(f"{layer}.nextn.hnorm"),
            project=weights.linear(f"{layer}.nextn.eh_proj", network.width, 2 * network.width),
            block=read_block(layer),
            norm=parts.rms_norm(f"{layer}.nextn.shared_head_norm") if has_own_norm else last_norm,
            output=network.output,
        )
    except (FormatError, UnsupportedError) as error:
        logging.getLogger("ggml_cy").warning("the model's draft layer is not used: %s", error)
        return None


def has_only_draft_layers(file: GGUF) -> bool:
    if file.metadata.get("general.architecture") == ASSISTANT:
        return True
    names = list(file.tensors)
    return any(".nextn." in name for name in names) and not any(name.startswith("blk.0.") for name in names)
