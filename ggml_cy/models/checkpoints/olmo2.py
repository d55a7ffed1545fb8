"""The checkpoints of OLMo 2 and 3."""

from typing import Any, ClassVar

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.llama import LlamaCheckpoint
from ggml_cy.models.checkpoints.rotary import split_by_kind
from ggml_cy.models.checkpoints.steps import QK_NORM_RENAMES, import_window

PERIOD = 4  # in OLMo 3, the last layer of each is global
USUAL_BASE = 5e5  # of its rotary positions


class OLMo2Checkpoint(LlamaCheckpoint):
    permutes_heads = False
    config_defaults: ClassVar[dict[str, Any]] = {"rms_norm_eps": 1e-5}
    renames: ClassVar[dict[str, str | None]] = (
        LlamaCheckpoint.renames
        | QK_NORM_RENAMES
        | {
            r"layers\.(\d+)\.post_attention_layernorm": r"blk.\1.post_attention_norm",
            r"layers\.(\d+)\.post_feedforward_layernorm": r"blk.\1.post_ffw_norm",
        }
    )


class OLMo3Checkpoint(OLMo2Checkpoint):
    model_type = "olmo3"
    config_defaults: ClassVar[dict[str, Any]] = {
        "rms_norm_eps": 1e-5,
        "sliding_window": 4096,
        "rope_theta": USUAL_BASE,
    }

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        if not config.get("rope_parameters", dict, {}).get("sliding_attention"):
            config.require("rope_theta", USUAL_BASE)  # transformers 4 gave it to the sliding layers too, and 5 does not
        config, sliding_base = split_by_kind(config, USUAL_BASE)
        settings = super().import_checkpoint(config, weights)
        return settings | import_window(config, PERIOD) | {"rope.freq_base_swa": sliding_base}
