"""The layers of a checkpoint that draft further tokens. GGUF numbers them after the model's last."""

import re
from typing import Any

import numpy as np

from ggml_cy._base.settings import Settings
from ggml_cy.formats.checkpoint import Weight

# What a draft layer has besides its block: Qwen's names, and then those of DeepSeek and GLM, within the layer.
QWEN_NAMES = {
    "mtp.fc": "eh_proj",
    "mtp.pre_fc_norm_embedding": "enorm",
    "mtp.pre_fc_norm_hidden": "hnorm",
    "mtp.norm": "shared_head_norm",
}
LAYER_NAMES = {"eh_proj": "eh_proj", "enorm": "enorm", "hnorm": "hnorm", "shared_head.norm": "shared_head_norm"}
COPIES = ("embed_tokens", "shared_head.head")  # of the model's own


def first_layers(tensors: dict[str, Weight], n_layers: int) -> dict[str, Weight]:
    """With the tensors that belong to no layer."""
    kept = {}
    for name, tensor in tensors.items():
        layer = re.match(r"model\.layers\.(\d{1,9})\.", name)
        if layer is None or int(layer[1]) < n_layers:
            kept[name] = tensor
    return kept


def with_first_draft_layer(config: Settings, tensors: dict[str, Weight]) -> tuple[dict[str, Weight], dict[str, Weight]]:
    """The tensors with its block as one more layer, and its other weights under their names in GGUF."""
    n_layers = config.count("num_hidden_layers")
    layer = f"model.layers.{n_layers}."
    names = QWEN_NAMES | {layer + theirs: ours for theirs, ours in LAYER_NAMES.items()}
    own = {ours: tensors[f"{theirs}.weight"] for theirs, ours in names.items() if f"{theirs}.weight" in tensors}
    if "eh_proj" not in own:
        has_drafts = config.size("num_nextn_predict_layers", 0)
        return first_layers(tensors, n_layers) if has_drafts else tensors, {}

    taken = {f"{name}.weight" for name in (*names, *(layer + copy for copy in COPIES))}
    blocks = {
        re.sub(r"^mtp\.layers\.0\.", layer, name): tensor
        for name, tensor in first_layers(tensors, n_layers + 1).items()
        if name not in taken
    }
    return blocks, {f"blk.{n_layers}.nextn.{name}.weight": weight for name, weight in own.items()}


def with_draft_layer_counted(settings: dict[str, Any], weights: dict[str, Weight]) -> dict[str, Any]:
    if not any(".nextn." in name for name in weights):
        return settings
    counted = settings | {"block_count": settings["block_count"] + 1, "nextn_predict_layers": 1}
    if "attention.recurrent_layers" in settings:
        counted["attention.recurrent_layers"] = np.append(settings["attention.recurrent_layers"], False)
    return counted
