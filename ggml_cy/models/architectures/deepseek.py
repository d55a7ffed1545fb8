"""DeepSeek V2 and V3, and GLM-4.7-Flash: latent attention, and experts that may be chosen by groups."""

from ggml_cy import nn
from ggml_cy._core import Context, Tensor
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.drafts import read_draft_layer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.deepseek import DeepSeek2Checkpoint, DeepSeek3Checkpoint, GLM4MoELiteCheckpoint
from ggml_cy.models.checkpoints.rotary import yarn_magnitude
from ggml_cy.models.checkpoints.steps import SIGMOID_GATING, SOFTMAX_GATING
from ggml_cy.nn.attention import Layer

LATENT_EPS = 1e-6  # of the two inner norms, whatever the config says


class DeepSeek2(DeepSeek2Checkpoint, Transformer):
    name = "deepseek2"

    def build(self, parts: Parts) -> nn.Decoder:
        # YaRN's magnitude is usually in the scale of the scores, or else stated whole.
        is_in_scale = parts.settings.get("rope.scaling.yarn_log_multiplier", float, 0.0) != 0
        is_stated = "rope.scaling.attn_factor" in parts.settings
        rotary = parts.rotary("adjacent", has_magnitude=not (is_in_scale or is_stated))
        # Some files do not name their gating. Only the routers that use a sigmoid have a bias.
        has_bias = any(name.endswith(".exp_probs_b.bias") for name in parts.weights.unused)
        gating = SIGMOID_GATING if has_bias else SOFTMAX_GATING

        def block(layer: str) -> nn.Block:
            return nn.Block(
                mixer_norm=parts.rms_norm(f"{layer}.attn_norm"),
                mixer=self.attention(parts, layer, rotary),
                mlp_norm=parts.rms_norm(f"{layer}.ffn_norm"),
                mlp=parts.feed_forward(layer, normalize=False, gating=gating),
            )

        decoder = nn.Decoder([block(layer) for layer in parts.layers], parts.rms_norm("output_norm"))
        self.draft_layers = read_draft_layer(parts, block, decoder.norm)
        return decoder

    def attention(self, parts: Parts, layer: str, rotary: nn.Rotary) -> nn.LatentAttention:
        settings, weights = parts.settings, parts.weights
        latent = settings.count("attention.kv_lora_rank")
        rotated = settings.count("rope.dimension_count")
        # Old files lack these two, and have the sizes under the plain keys.
        key_size = settings.count("attention.key_length_mla", self.head_size)
        value_size = settings.count("attention.value_length_mla", settings.count("attention.value_length"))

        key_map, value_map = self.maps(parts, layer, latent, key_size - rotated, value_size)
        strength = 10 * settings.get("rope.scaling.yarn_log_multiplier", float, 0.0)
        magnitude = yarn_magnitude(settings.get("rope.scaling.factor", float, 1.0), strength)
        return nn.LatentAttention(
            q=self.queries(parts, layer, self.n_heads * key_size),
            kv=weights.linear(f"{layer}.attn_kv_a_mqa", latent + rotated, self.width),
            out=weights.linear(f"{layer}.attn_output", self.width, self.n_heads * value_size),
            latent_norm=weights.rms_norm(f"{layer}.attn_kv_a_norm", latent, LATENT_EPS),
            key_map=key_map,
            value_map=value_map,
            rotary=rotary,
            rotated_size=rotated,
            scale=magnitude**2 * key_size**-0.5,
        )

    def queries(self, parts: Parts, layer: str, n_outputs: int) -> Layer:
        """One matrix, or two of low rank with a norm between them."""
        weights = parts.weights
        rank = parts.settings.size("attention.q_lora_rank", 0)
        if not rank:
            return weights.linear(f"{layer}.attn_q", n_outputs, self.width)
        return nn.Sequential(
            weights.linear(f"{layer}.attn_q_a", rank, self.width),
            weights.rms_norm(f"{layer}.attn_q_a_norm", rank, LATENT_EPS),
            weights.linear(f"{layer}.attn_q_b", n_outputs, rank),
        )

    def maps(self, parts: Parts, layer: str, latent: int, unrotated: int, value_size: int) -> tuple[Tensor, Tensor]:
        weights = parts.weights
        if f"{layer}.attn_k_b.weight" in weights:
            weights.drop(rf"{layer}\.attn_kv_b\.")
            key_map = weights.take_padded(f"{layer}.attn_k_b.weight", self.n_heads, latent, unrotated)
            value_map = weights.take_padded(f"{layer}.attn_v_b.weight", self.n_heads, value_size, latent)
            return key_map, value_map

        # Old files have the checkpoint's one matrix, with each head's rows for keys before those for values.
        both = weights.take(f"{layer}.attn_kv_b.weight", self.n_heads * (unrotated + value_size), latent)
        both = both.reshape(self.n_heads, -1, latent)
        keys = both[:, :unrotated].numpy().swapaxes(1, 2)
        key_map = Context().tensor(keys, "f32" if both.dtype == "f32" else "f16")
        return key_map, both[:, unrotated:]


class DeepSeek3(DeepSeek3Checkpoint, DeepSeek2):
    pass


class GLM4MoELite(GLM4MoELiteCheckpoint, DeepSeek3):
    pass
