"""Nemotron-H and Nemotron 3: each layer is one of Mamba-2, attention without positions, an MLP, or experts."""

from ggml_cy import nn
from ggml_cy._core import Tensor, relu, square
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.architectures.parts import Parts
from ggml_cy.models.checkpoints.nemotron_h import NemotronHCheckpoint
from ggml_cy.models.checkpoints.steps import SIGMOID_GATING


def squared_relu(x: Tensor) -> Tensor:
    return square(relu(x))


class NemotronParts(Parts):
    @property
    def rms_eps(self) -> float:
        """llama.cpp's converter may write it under LayerNorm's key alone."""
        if "attention.layer_norm_rms_epsilon" in self.settings:
            return super().rms_eps
        return self.settings.get("attention.layer_norm_epsilon", float)


class NemotronH(NemotronHCheckpoint, Transformer):
    name = "nemotron_h"

    def build(self, parts: Parts) -> nn.Decoder:
        parts = NemotronParts(self, parts.settings, parts.weights)
        parts.settings.raw("expert_count")  # llama.cpp's converter gives one to models without experts too
        blocks = []
        for layer in parts.layers:
            branch: nn.Module
            if f"{layer}.ssm_in.weight" in parts.weights:
                branch = parts.mamba(layer)
            elif parts.has_keys(layer):
                branch = parts.attention(layer)
            elif parts.has_experts(layer):
                branch = nn.SharedExperts(self.experts(parts, layer), self.mlp(parts, layer, "_shexp"))
            else:
                branch = self.mlp(parts, layer)
            blocks.append(nn.Residual(parts.rms_norm(f"{layer}.attn_norm"), branch))
        return nn.Stack(blocks, parts.rms_norm("output_norm"))

    def mlp(self, parts: Parts, layer: str, suffix: str = "") -> nn.MLP:
        up = parts.weights.linear(f"{layer}.ffn_up{suffix}", None, self.width)
        down = parts.weights.linear(f"{layer}.ffn_down{suffix}", self.width, len(up.weight))
        return nn.MLP(up, down, squared_relu)

    def experts(self, parts: Parts, layer: str) -> nn.PlainExperts:
        """In the larger models they work at a smaller width."""
        to_latent = from_latent = None
        latent_size = parts.settings.size("moe_latent_size", 0)
        if latent_size:
            to_latent = parts.weights.linear(f"{layer}.ffn_latent_down", latent_size, self.width)
            from_latent = parts.weights.linear(f"{layer}.ffn_latent_up", self.width, latent_size)
        width = latent_size or self.width
        up = parts.expert_linear(f"{layer}.ffn_up_exps", None, width)
        down = parts.expert_linear(f"{layer}.ffn_down_exps", width, up.weight.shape[1])
        router = parts.router(layer, normalize=False, gating=SIGMOID_GATING)
        return nn.PlainExperts(router, up, down, squared_relu, to_latent=to_latent, from_latent=from_latent)


class NemotronHMoE(NemotronH):
    """The same network, as llama.cpp names it when some layers have experts."""

    name = "nemotron_h_moe"
