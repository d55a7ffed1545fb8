"""Fitting an adapter to a loaded network."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from ggml_cy._core import GGUF, Context
from ggml_cy._errors import DTypeError, FormatError, UnsupportedError
from ggml_cy._settings import Settings
from ggml_cy.formats.adapters import Factors, read_lora_gguf, read_peft
from ggml_cy.generation.engine import Engine
from ggml_cy.models import architectures
from ggml_cy.models.network import Network
from ggml_cy.nn.adapters import Adapter, Update

Source = str | os.PathLike[str]

ONLY_ADAPTER = "default"
OTHER_TOWER = re.compile(r"(model\.)?(vision_|visual\.|audio_|multi_modal_projector|embed_vision|embed_audio)")
TEXT_MODEL = re.compile(r"^(model\.)?language_model\.")


def named_sources(adapter: Source | Mapping[str, Source] | None) -> dict[str, Source]:
    if adapter is None:
        return {}
    sources = dict(adapter) if isinstance(adapter, Mapping) else {ONLY_ADAPTER: adapter}
    if not all(isinstance(name, str) and isinstance(source, str | os.PathLike) for name, source in sources.items()):
        raise DTypeError(f"adapter must be a path or a Hub id, or a dict of those by name; got {adapter!r:.60}")
    return sources


def _name_in_gguf(name: str, network: Network, source: Path) -> str | None:
    """Several kinds of checkpoint may convert to one architecture, each with names of its own."""
    kinds = [kind for kind in architectures.ARCHITECTURES if issubclass(kind, type(network))]
    for kind in [type(network), *kinds]:
        try:
            return kind._rename(TEXT_MODEL.sub("", name))
        except UnsupportedError:
            continue
    raise UnsupportedError(f"{source} adapts {name}, which {network.name} does not have")


def _from_peft(folder: Path, network: Network, file: GGUF) -> dict[str, Factors]:
    if not type(network).__module__.startswith(architectures.__name__):  # we cannot know how it reorders its weights
        raise UnsupportedError(f"an adapter for {type(network).__name__} must be a GGUF file, and {folder} is PEFT's")
    renamed: dict[str, Factors] = {}
    for theirs, factors in read_peft(folder).items():
        if OTHER_TOWER.match(theirs) or not (name := _name_in_gguf(theirs, network, folder)):
            continue
        parts = {name: factors}
        if ".ffn_gate_up" in name:
            half = len(factors.up) // 2
            rows = {"gate": slice(half), "up": slice(half, None)}
            parts = {name.replace("gate_up", role): factors.with_rows(rows[role]) for role in rows}
        # A shared MLP that is the only one has plain names.
        renamed |= {name if name in file.tensors else name.replace("_shexp", ""): one for name, one in parts.items()}
    try:
        network._arrange_factors(renamed, Settings(file.metadata, file.path, f"{network.name}."))
    except (ValueError, IndexError):
        raise FormatError(f"{folder} is an adapter for a model of other sizes") from None
    return renamed


def _update(name: str, factors: Factors, file: GGUF, source: Path) -> Update:
    weight = file.tensors.get(name, file.tensors["token_embd.weight"] if name == "output.weight" else None)
    if weight is None or weight.ndim != 2:
        raise UnsupportedError(f"{source} adapts {name}, but the model has no such matrix")
    down, up = factors
    is_lookup = name == "token_embd.weight"
    n_outputs, n_inputs = weight.shape[::-1] if is_lookup else weight.shape
    if (up.shape, down.shape) != ((n_outputs, len(down)), (len(down), n_inputs)):
        raise FormatError(f"{source}: factors of {up.shape} and {down.shape} do not fit {name}, of {weight.shape}")
    ctx = Context()
    return Update(ctx.tensor(down.T if is_lookup else down), ctx.tensor(up))


def add_adapter(engine: Engine, network: Network, file: GGUF, name: str, path: Path) -> None:
    factors = _from_peft(path, network, file) if path.is_dir() else read_lora_gguf(path, network.name)
    if not factors:
        raise FormatError(f"{path} adapts none of the model's weights")
    adapter = Adapter({weight: _update(weight, one, file, path) for weight, one in factors.items()})
    engine.adapters[name] = adapter
    engine.forward(engine.shape_of_one(1)._replace(adapter=name))
    if unused := adapter.updates.keys() - adapter.used:
        raise UnsupportedError(f"{path} adapts {min(unused)}, which {network.name} does not read through nn.Linear")
