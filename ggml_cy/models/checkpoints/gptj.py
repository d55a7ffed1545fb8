"""The checkpoints of GPT-J."""

from typing import Any, ClassVar

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.base import TransformerCheckpoint
from ggml_cy.models.checkpoints.gpt2 import import_sizes


class GPTJCheckpoint(TransformerCheckpoint):
    biased = r"ffn_\w+|\w+_norm|output"
    renames: ClassVar[dict[str, str | None]] = {
        "wte": "token_embd",
        "ln_f": "output_norm",
        "lm_head": "output",
        r"h\.(\d+)\.ln_1": r"blk.\1.attn_norm",
        r"h\.(\d+)\.attn\.([qkv])_proj": r"blk.\1.attn_\2",
        r"h\.(\d+)\.attn\.out_proj": r"blk.\1.attn_output",
        r"h\.(\d+)\.mlp\.fc_in": r"blk.\1.ffn_up",
        r"h\.(\d+)\.mlp\.fc_out": r"blk.\1.ffn_down",
        r"h\.\d+\.attn\.(bias|masked_bias|embed_positions)": None,
    }
    peft_layers = "transformer.h"
    peft_modules: ClassVar[dict[str, str]] = {
        **{f"attn_{role}": f"attn.{role}_proj" for role in "qkv"},
        "attn_output": "attn.out_proj",
        "ffn_up": "mlp.fc_in",
        "ffn_down": "mlp.fc_out",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        return import_sizes(config, "gelu_new") | {"rope.dimension_count": config.count("rotary_dim")}
