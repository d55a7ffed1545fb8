"""From factors for a model's matrices in GGUF back to the modules of transformers, with their order of rows."""

import collections
import re
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import Error
from ggml_cy.formats.adapters import Factors
from ggml_cy.models import architectures
from ggml_cy.models.language.adapting import arranged, name_in_gguf
from ggml_cy.models.mmproj import FROM_MULTIMODAL
from ggml_cy.models.network import Network

MATRIX = re.compile(r"blk\.(?P<layer>\d+)\.(?P<role>.+)\.weight")
OWN_TEXT_MODELS = ("idefics3", "smolvlm")  # these call it text_model, and the others language_model
ALWAYS_MULTIMODAL = ("qwen2vl", "qwen3vl", "qwen3vlmoe")


class Place(NamedTuple):
    module: str
    rows: NDArray[np.intp]  # in the module's matrix, of each of ours
    columns: NDArray[np.intp]


class PeftLayout(NamedTuple):
    places: dict[str, Place]
    problem: str = ""  # why there are none

    def joined(self, factors: Mapping[str, Factors]) -> dict[str, Factors]:
        """The parts of one module have the same `down`."""
        parts = collections.defaultdict[str, list[str]](list)
        for name in factors:
            parts[self.places[name].module].append(name)
        modules = {}
        for module, names in parts.items():
            rows = np.concatenate([self.places[name].rows for name in names])
            up = np.concatenate([factors[name].up for name in names])[np.argsort(rows)]
            modules[module] = Factors(factors[names[0]].down[:, np.argsort(self.places[names[0]].columns)], up)
        return modules


def peft_modules_of(network: Network, names: Iterable[str]) -> dict[str, str]:
    """From names such as "blk.3.attn_q.weight" to "3.self_attn.q_proj", for those that have a module."""
    theirs, matches = network.names_in_peft(), filter(None, map(MATRIX.fullmatch, names))
    return {match[0]: f"{match['layer']}.{theirs[match['role']]}" for match in matches if match["role"] in theirs}


def _stem(network: Network, metadata: Mapping[str, Any], has_encoder: bool) -> str:
    """Of the layers' names. A multimodal checkpoint has its text model one level down."""
    kind = str(metadata.get("general.description")).removeprefix(FROM_MULTIMODAL).split(" ")[0]
    is_described = str(metadata.get("general.description")).startswith(FROM_MULTIMODAL)
    if not (is_described or has_encoder or network.name in ALWAYS_MULTIMODAL):
        return network.peft_layers
    is_own = kind in OWN_TEXT_MODELS or (not is_described and "smolvlm" in str(metadata.get("general.name")).lower())
    return "model.text_model.layers" if is_own else "model.language_model.layers"


def peft_layout(
    network: Network,
    metadata: Mapping[str, Any],
    shapes: Mapping[str, tuple[int, int]],
    all_names: Container[str],
    has_encoder: bool,
) -> PeftLayout:
    """For the matrices with these `shapes`.

    It sends the numbers of each module's rows and columns along the way that a PEFT adapter is loaded, and sees where
    they end up. So the two directions cannot disagree.
    """
    if not type(network).__module__.startswith(architectures.__name__):
        return PeftLayout({}, f"it is not known how {type(network).__name__} is laid out in transformers")
    stem, modules = _stem(network, metadata, has_encoder), peft_modules_of(network, shapes)
    if unknown := sorted(shapes.keys() - modules.keys()):
        return PeftLayout({}, f"transformers has no module for {unknown[0]}")

    places, source = {}, Path("the adapter")
    for module in dict.fromkeys(modules.values()):
        names = [name for name in shapes if modules[name] == module]
        n_rows, n_columns = sum(shapes[name][0] for name in names), shapes[names[0]][1]
        numbers = Factors(np.arange(n_columns, dtype=np.float32)[None], np.arange(n_rows, dtype=np.float32)[:, None])
        try:
            given = {str(name_in_gguf(f"{stem}.{module}.weight", network, source)): numbers}
            found = arranged(given, network, metadata, all_names, source)
        except Error:
            found = {}
        if found.keys() != set(names):
            return PeftLayout({}, f"this file does not have {names[0]} as transformers has {module}")
        for name, (columns, rows) in found.items():
            places[name] = Place(f"{stem}.{module}", rows.ravel().astype(np.intp), columns.ravel().astype(np.intp))
    return PeftLayout(places)
