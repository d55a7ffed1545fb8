"""Teach ggml-cy a new architecture: Phi 1, 1.5 and 2. The optional argument is another checkpoint."""

import sys
from typing import Any, ClassVar

import ggml_cy as gg
from ggml_cy import nn
from ggml_cy.models import Parts, Settings, Transformer, Weight, checkpoints, register


class PhiCheckpoint(checkpoints.TransformerCheckpoint):
    """From transformers' names and settings to GGUF's."""

    model_type = "phi"  # in config.json
    renames: ClassVar[dict[str, str | None]] = {
        "embed_tokens": "token_embd",
        "final_layernorm": "output_norm",
        "lm_head": "output",
        r"layers\.(\d+)\.input_layernorm": r"blk.\1.attn_norm",
        r"layers\.(\d+)\.self_attn\.([qkv])_proj": r"blk.\1.attn_\2",
        r"layers\.(\d+)\.self_attn\.dense": r"blk.\1.attn_output",
        r"layers\.(\d+)\.mlp\.fc1": r"blk.\1.ffn_up",
        r"layers\.(\d+)\.mlp\.fc2": r"blk.\1.ffn_down",
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        n_heads = config.count("num_attention_heads")
        head_size = config.count("hidden_size") // n_heads
        rotary = Settings(config.get("rope_parameters", dict, config.values), config.source)
        n_rotated = int(head_size * rotary.get("partial_rotary_factor", float))
        return {
            **checkpoints.import_sizes(config),
            **checkpoints.import_rotation(config, n_rotated, weights),
            **checkpoints.import_activation(config, "hidden_act", "gelu_new"),
            "attention.head_count_kv": config.count("num_key_value_heads", n_heads),
            "attention.layer_norm_epsilon": config.get("layer_norm_eps", float),
        }


@register
class Phi(PhiCheckpoint, Transformer):
    """The forward pass: attention and an MLP side by side, on one norm."""

    name = "phi2"  # in GGUF

    def build(self, parts: Parts) -> nn.Decoder:
        rotary = parts.rotary("halves")
        blocks = []
        for layer in parts.layers:
            block = nn.ParallelBlock(
                mixer_norm=parts.layer_norm(f"{layer}.attn_norm"),
                mixer=parts.attention(layer, rotary=rotary),
                mlp_norm=None,
                mlp=parts.mlp(layer, "gelu"),
            )
            blocks.append(block)
        return nn.Decoder(blocks, parts.layer_norm("output_norm"))


if __name__ == "__main__":
    model = gg.load(sys.argv[1] if len(sys.argv) > 1 else "microsoft/phi-1_5")
    print(model.generate("def is_prime(n):", max_tokens=48, temperature=0).text)
