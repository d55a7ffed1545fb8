"""Choosing the matrices to adapt, and giving each a pair of factors to train."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ggml_cy import nn
from ggml_cy._base.errors import ArgumentError, DTypeError
from ggml_cy._core import Context, Tensor
from ggml_cy.models.language.peft_layout import MATRIX, peft_modules_of
from ggml_cy.models.network import Network

NEVER_ADAPTED = re.compile(r"ffn_gate_inp.*|indexer\..*")  # they choose experts or keys


class Pair(NamedTuple):
    down: Tensor  # (rank, inputs)
    up: Tensor  # (outputs, rank)


def _checked_targets(targets: Iterable[str] | None) -> set[str] | None:
    if targets is None:
        return None
    listed: list[Any] = list(targets) if isinstance(targets, list | tuple | set | frozenset) else [targets]
    if not all(isinstance(one, str) for one in listed):
        raise DTypeError(f'targets must be names such as "attn_q", got {targets!r:.60}')
    return set(listed)


def _chosen(network: Network, targets: set[str] | None) -> dict[str, nn.Linear]:
    """By their paths in the network."""
    layers, roles, modules = {}, {}, network.modules()
    mamba_outputs = {f"{path}.out" for path, one in modules.items() if isinstance(one, nn.Mamba2)}  # PEFT refuses them
    for path, module in modules.items():
        if not (isinstance(module, nn.Linear) and (match := MATRIX.fullmatch(module.weight.name))):
            continue
        only_drafts = int(match["layer"]) >= network.n_layers
        if not (only_drafts or path in mamba_outputs or NEVER_ADAPTED.fullmatch(match["role"])):
            layers[path], roles[path] = module, match["role"]

    theirs = {role: network.names_in_peft().get(role, role) for role in roles.values()}
    for target in targets or ():
        if not any(target == role or f".{name}".endswith(f".{target}") for role, name in theirs.items()):
            raise ArgumentError(f"targets: this model has no {target!r:.40}; it has {', '.join(theirs)}")
    if targets is not None:
        # Matrices that are one in transformers go together.
        wanted = {name for role, name in theirs.items() if role in targets}
        wanted |= {name for name in theirs.values() if any(f".{name}".endswith(f".{one}") for one in targets)}
        layers = {path: layer for path, layer in layers.items() if theirs[roles[path]] in wanted}
    if not layers:
        raise ArgumentError("there is no matrix to adapt")
    return layers


def with_new_factors(
    network: Network, targets: Iterable[str] | None, rank: int, scale: float, random: "np.random.Generator"
) -> tuple[Network, dict[str, Pair]]:
    """The factors go by the names of their matrices. As in PEFT, `down` starts random and `up` as zeros.

    Parts of what is one matrix in transformers share their `down`, so that PEFT can load them.
    """
    layers = _chosen(network, _checked_targets(targets))
    modules = peft_modules_of(network, [layer.weight.name for layer in layers.values()])
    downs: dict[str, Tensor] = {}
    pairs, replacements = {}, {}
    for path, layer in layers.items():
        name, (n_outputs, n_inputs) = layer.weight.name, layer.weight.shape
        module = modules.get(name, name)
        if module not in downs:
            downs[module] = Context().variable(random.uniform(-1, 1, (rank, n_inputs)) * n_inputs**-0.5, "f32")
        if name not in pairs:
            pairs[name] = Pair(downs[module], Context().zeros((n_outputs, rank)))
        replacements[path] = nn.LoRALinear(layer, *pairs[name], scale)
    return network.replaced(replacements), pairs
