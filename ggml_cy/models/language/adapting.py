"""Fitting an adapter to a loaded network, or merging it into the weights."""

import dataclasses
import math
import os
import re
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ggml_cy._base.errors import DTypeError, FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import GGUF, Context, Graph, Tensor, dequantize, quantize, type_traits
from ggml_cy.formats.adapters import Factors, read_lora_gguf
from ggml_cy.formats.checkpoint import LARGEST_PART, Weight
from ggml_cy.formats.peft import Changes, read_peft
from ggml_cy.generation.engine import Engine
from ggml_cy.models import architectures
from ggml_cy.models.architectures.ollama import in_usual_terms
from ggml_cy.models.network import Network
from ggml_cy.models.weights import placeholders
from ggml_cy.nn import Embedding, Linear, LoRAEmbedding, LoRALinear, Module

Source = str | os.PathLike[str]

ONLY_ADAPTER = "default"
EMBEDDING, OUTPUT = "token_embd.weight", "output.weight"
OTHER_TOWER = re.compile(
    r"(model\.)?(vision_|visual\.|audio_|multi_modal_projector|connector\.|embed_vision|embed_audio)"
)
TEXT_MODEL = re.compile(r"^(model\.)?(language|text)_model\.")
TEXT_MODELS = {"qwen2vl": "qwen2", "qwen3vl": "qwen3", "qwen3vlmoe": "qwen3moe"}


def named_sources(adapter: Source | Mapping[str, Source] | None) -> dict[str, Source]:
    if adapter is None:
        return {}
    sources = dict(adapter) if isinstance(adapter, Mapping) else {ONLY_ADAPTER: adapter}
    if not all(isinstance(name, str) and isinstance(source, str | os.PathLike) for name, source in sources.items()):
        raise DTypeError(f"adapter must be a path or a Hub id, or a dict of those by name; got {adapter!r:.60}")
    return sources


def name_in_gguf(name: str, network: Network, source: Path) -> str | None:
    """Several kinds of checkpoint may convert to one architecture, each with names of its own."""
    if OTHER_TOWER.match(name):
        return None
    kinds = [kind for kind in architectures.ARCHITECTURES if issubclass(kind, type(network))]
    for kind in [type(network), *kinds]:
        try:
            return kind.rename(TEXT_MODEL.sub("", name))
        except UnsupportedError:
            continue
    raise UnsupportedError(f"{source} adapts {name}, which {network.name} does not have")


def arranged(
    given: dict[str, Factors], network: Network, metadata: Mapping[str, Any], names: Container[str], folder: Path
) -> dict[str, Factors]:
    """Split and reordered, as the conversion did the weights."""
    factors: dict[str, Factors] = {}
    for name, one in given.items():
        parts = {name: one}
        if ".ffn_gate_up" in name:
            half = len(one.up) // 2
            rows = {"gate": slice(half), "up": slice(half, None)}
            parts = {name.replace("gate_up", role): one.with_rows(rows[role]) for role in rows}
        for part_name, part in parts.items():
            if part_name not in names:  # a shared MLP that is the only one has plain names
                part_name = part_name.replace("_shexp", "")
            factors[part_name] = part

    architecture = metadata["general.architecture"]
    metadata, _ = in_usual_terms(architecture, metadata, {}, folder)
    settings = Settings(metadata, folder, f"{architecture}.")
    try:
        network.arrange_factors(factors, settings)
    except (ValueError, IndexError):
        raise FormatError(f"{folder} is an adapter for a model of other sizes") from None
    return factors


def _from_peft(folder: Path, network: Network, metadata: Mapping[str, Any], names: Container[str]) -> Changes:
    """Under the names of the model's tensors in GGUF."""
    if not type(network).__module__.startswith(architectures.__name__):  # we cannot know how it reorders its weights
        raise UnsupportedError(f"an adapter for {type(network).__name__} must be a GGUF file, and {folder} is PEFT's")
    changes = read_peft(folder).renamed(lambda name: name_in_gguf(name, network, folder))
    changes.settle(EMBEDDING, OUTPUT, are_tied=OUTPUT not in names)
    is_plain_lookup = isinstance(getattr(network, "embed", None), Embedding)
    if EMBEDDING in {*changes.factors, *changes.token_rows} and not is_plain_lookup:  # PEFT's would miss the norm
        raise UnsupportedError(f"{folder} adapts the embeddings, which is not supported where a norm is part of them")
    changes.factors = arranged(changes.factors, network, metadata, names, folder)

    biases = {}  # each as a factor of one column, which has the order of its matrix's rows
    for name in changes.replacements.keys() - {EMBEDDING, OUTPUT}:
        if not name.endswith(".bias"):
            raise UnsupportedError(
                f"{folder} has its own {name}; of modules_to_save, only the embeddings and the head are supported"
            )
        biases[name] = Factors(np.ones((1, 1), np.float32), changes.replacements.pop(name).read().reshape(-1, 1))
    for name, (_, column) in arranged(biases, network, metadata, names, folder).items():
        changes.replacements[name] = Weight((len(column),), "f32", column.ravel)
    return changes


def _changes_in(path: Path, network: Network, metadata: Mapping[str, Any], names: Container[str]) -> Changes:
    if path.is_dir():
        changes = _from_peft(path, network, metadata, names)
    else:
        changes = Changes(path, read_lora_gguf(path, _architecture_for(path, network)))
    if not changes.names():
        raise FormatError(f"{path} adapts none of the model's weights")
    return changes


def with_adapter_merged(metadata: Mapping[str, Any], weights: Mapping[str, Weight], path: Path) -> dict[str, Weight]:
    """A model's weights as in GGUF, with the changes of an adapter: a PEFT folder, or a GGUF file."""
    network = architectures.build_network(metadata, placeholders(weights), path)
    changes = _changes_in(path, network, metadata, weights)
    if OUTPUT not in weights and changes.names() & {EMBEDDING, OUTPUT}:
        weights = {**weights, OUTPUT: weights[EMBEDDING]}
    for name, (down, up) in changes.factors.items():
        if scale := weights.get(name.replace(".weight", ".scale")):  # which would apply to the update too
            changes.factors[name] = Factors(down, up / scale.read().reshape(-1, 1))
    return changes.merged(weights, is_lookup=lambda name: name == EMBEDDING)


def _replacement(name: str, changes: Changes, base: Tensor) -> Tensor:
    """In the base's type, or in Q8_0 for any quantized one. A large table is encoded a part at a time."""
    dtype = "q8_0" if type_traits(base.dtype).is_quantized else base.dtype

    def encoded(values: Any) -> Any:
        if not np.isfinite(values).all():
            raise FormatError(f"{changes.source}: the values of {name} are not finite")
        return quantize(values, dtype)

    if own := changes.replacements.get(name):
        parts = [encoded(part.read()) for part in own.parts or [own]]
    else:
        n_parts = 1 + math.prod(base.shape) // LARGEST_PART
        parts = [encoded(dequantize(part, base.dtype)) for part in np.array_split(base.raw(), n_parts)]
    raw = np.concatenate(parts)
    if rows := changes.token_rows.get(name):
        raw[rows.ids] = encoded(rows.values)
    return Context().from_bytes(raw, dtype)


class _Adapter:
    """An adapter's tensors, by the name of the model's tensor that each changes."""

    def __init__(self, changes: Changes, tensors: Mapping[str, Tensor]) -> None:
        self.factors: dict[str, tuple[Tensor, Tensor]] = {}  # down and up, with the adapter's scale in up
        self.replacements: dict[str, Tensor] = {}
        for name in sorted(changes.names()):
            base = tensors.get(name, tensors[EMBEDDING] if name == OUTPUT else None)
            if base is None:
                raise UnsupportedError(f"{changes.source} adapts {name}, but the model has no such matrix")
            changes.check_fit(name, base.shape, is_lookup=name == EMBEDDING)
            if name in changes.factors:
                down, up = changes.factors[name]
                if name == EMBEDDING:
                    down = down.T  # a row for each token
                self.factors[name] = Context().tensor(down), Context().tensor(up)
            if name in changes.replacements or name in changes.token_rows:
                self.replacements[name] = _replacement(name, changes, base)

    def applied_to(self, network: Network) -> Network:
        """A copy of the network, which shares its weights."""
        layers: dict[str, Module] = {}
        for path, module in network.modules().items():
            if isinstance(module, Linear):
                layers[path] = self._linear(module)
            elif isinstance(module, Embedding):
                layers[path] = self._embedding(module)
        return network.replaced(layers)

    def _linear(self, layer: Linear) -> Module:
        name = OUTPUT if layer.weight.name == EMBEDDING else layer.weight.name  # a tied output is adapted on its own
        if name in self.replacements:
            layer = dataclasses.replace(layer, weight=self.replacements[name])
        if layer.bias is not None and layer.bias.name in self.replacements:
            layer = dataclasses.replace(layer, bias=self.replacements[layer.bias.name])
        return LoRALinear(layer, *self.factors[name]) if name in self.factors else layer

    def _embedding(self, layer: Embedding) -> Module:
        name = layer.weight.name
        if name in self.replacements:
            layer = dataclasses.replace(layer, weight=self.replacements[name])
        return LoRAEmbedding(layer, *self.factors[name]) if name in self.factors else layer

    def unread_by(self, graph: Graph) -> set[str]:
        leaves = set(graph.leaves)
        unread = {name for name, (down, _) in self.factors.items() if down not in leaves}
        return unread | {name for name, tensor in self.replacements.items() if tensor not in leaves}


def _architecture_for(path: Path, network: Network) -> str:
    """The one that a GGUF adapter must name. That of a vision model may name the text model, whose tensors it has."""
    if text_model := TEXT_MODELS.get(network.name):
        with GGUF(path) as file:
            if Settings(file.metadata, path).get("general.architecture", str, "") == text_model:
                return text_model
    return network.name


def add_adapter(engine: Engine, network: Network, file: GGUF, name: str, path: Path) -> None:
    adapter = _Adapter(_changes_in(path, network, file.metadata, file.tensors), file.tensors)
    engine.adapters[name] = adapter.applied_to(network)
    graph = engine.graph(engine.shape_of_one(1)._replace(adapter=name))
    if unread := adapter.unread_by(graph):
        raise UnsupportedError(
            f"{path} adapts {min(unread)}, which {network.name} does not read through an nn.Linear among its modules"
        )
