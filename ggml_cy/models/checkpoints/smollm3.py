"""The checkpoints of SmolLM3."""

from typing import Any, ClassVar

import numpy as np

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.checkpoints.llama import LlamaCheckpoint, refuse_sliding_layers

PERIOD = 4  # in files that do not list the layers that rotate


class SmolLM3Checkpoint(LlamaCheckpoint):
    ties_output = True
    config_defaults: ClassVar[dict[str, Any]] = {"num_key_value_heads": 4, "rope_theta": 2e6}

    @classmethod
    def import_checkpoint(cls, config: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        refuse_sliding_layers(config)
        settings = super().import_checkpoint(config, weights)
        if given := config.list_of("no_rope_layers", int, []):  # in spite of its name, 1 means that a layer rotates
            return settings | {"attention.rope_pattern": np.array(given[: settings["block_count"]]) != 0}
        period = config.count("no_rope_layer_interval", PERIOD)
        numbers = np.arange(1, min(settings["block_count"], len(weights)) + 1)
        return settings | {"attention.rope_pattern": numbers % period != 0}
