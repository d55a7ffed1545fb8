"""Files that hold only the layers that draft for a model: llama.cpp's mtp-NAME.gguf, and Gemma 4's assistant."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ggml_cy._base.errors import ArgumentError, Error
from ggml_cy._base.settings import Settings
from ggml_cy._core import GGUF, Tensor
from ggml_cy.formats.mmproj_names import names_same_model
from ggml_cy.models.architectures import build_network
from ggml_cy.models.architectures.drafts import has_only_draft_layers
from ggml_cy.models.architectures.gemma4 import Gemma4
from ggml_cy.models.architectures.gemma4_assistant import Gemma4Assistant
from ggml_cy.models.checkpoints.gemma4 import ASSISTANT
from ggml_cy.models.network import Network
from ggml_cy.models.weights import Weights

PREFIX = "mtp-"


def _with_assistant(model: GGUF, metadata: Mapping[str, Any], tensors: Mapping[str, Tensor], path: Path) -> Network:
    network = build_network(model.metadata, model.tensors, model.path)
    if not isinstance(network, Gemma4):
        raise ArgumentError(f"{path} drafts for gemma4, and this model is {network.name}")
    weights = Weights(tensors, path)
    network.draft_layers = Gemma4Assistant(Settings(metadata, path, f"{ASSISTANT}."), weights, network)
    weights.check_all_taken(ASSISTANT)
    return network


def _with_last_layer(model: GGUF, metadata: Mapping[str, Any], tensors: Mapping[str, Tensor], path: Path) -> Network:
    """The file repeats the model's settings, and numbers its layer after the model's last."""
    architecture, theirs = model.metadata["general.architecture"], metadata["general.architecture"]
    if architecture != theirs:
        raise ArgumentError(f"{path} drafts for {theirs!s:.60}, and this model is {architecture}")
    n_layers = build_network(model.metadata, model.tensors, model.path, drafts=False).n_layers
    counts = {f"{architecture}.block_count": n_layers + 1, f"{architecture}.nextn_predict_layers": 1}

    def layer_of(name: str) -> int:
        match = re.match(r"blk\.(\d{1,9})\.", name)
        return int(match[1]) if match else 0

    both = {name: tensor for name, tensor in model.tensors.items() if layer_of(name) < n_layers}
    both |= {name: tensor for name, tensor in tensors.items() if layer_of(name) == n_layers}
    network = build_network({**model.metadata, **counts}, both, path)
    if network.draft_layers is None:
        raise ArgumentError(f"{path} has no draft layer that fits this model")
    return network


def network_with_draft_file(model: GGUF, path: Path, is_mapped: bool) -> Network:
    with GGUF(path) as file:
        if not has_only_draft_layers(file):
            raise ArgumentError(f"{path} is a whole model; load it, and pass that as draft")
        if is_mapped:
            file.use_mapped_tensors()
        else:
            file.use_private_tensors()
        join = _with_assistant if file.metadata["general.architecture"] == ASSISTANT else _with_last_layer
        return join(model, file.metadata, file.tensors, path)


def _files_beside(model: Path) -> list[Path]:
    """Those that are named after it, the smallest first: rounding a drafter costs only a few guesses."""
    paths = [path for path in model.parent.glob(f"{PREFIX}*.gguf") if path.is_file()]
    named = [path for path in paths if names_same_model(path.name.removeprefix(PREFIX), model.name)]
    return sorted(named, key=lambda path: (path.stat().st_size, path.name))


def network_with_any_draft_layers(model: GGUF, is_mapped: bool) -> tuple[Network, Path | None]:
    """With those in its own file, or else in one beside it, which is returned too."""
    network = build_network(model.metadata, model.tensors, model.path)
    if network.draft_layers is None:
        for path in _files_beside(Path(model.path)):
            try:
                return network_with_draft_file(model, path, is_mapped), path
            except Error as error:
                logging.getLogger("ggml_cy").warning("the draft layers beside the model are not used: %s", error)
    return network, None
