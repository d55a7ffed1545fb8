"""What an optimizer is given to train: tensors, modules, or groups of those with settings of their own."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from ggml_cy._base.checks import checked_list
from ggml_cy._base.errors import ArgumentError
from ggml_cy._core import Graph, Tensor


class HasParameters(Protocol):
    def parameters(self) -> Mapping[str, Tensor]: ...


Parameters = HasParameters | Mapping[str, Tensor] | Iterable[Tensor | HasParameters | Mapping[str, Any]]


class Parameter(NamedTuple):
    variable: Tensor
    name: str  # for messages
    group: dict[str, Any]  # the settings that it does not take from the optimizer


def _in_tree(tree: Mapping[Any, Any], group: dict[str, Any]) -> list[Parameter]:
    """Its constants are left out."""
    for name, value in tree.items():
        if not isinstance(value, Tensor):
            raise ArgumentError(f"parameter {name!r:.60} must be a tensor, got {type(value).__name__}")
    return [Parameter(one, str(name), group) for name, one in tree.items() if one.op == "variable"]


def _listed(given: Any, group: dict[str, Any], settings: Collection[str]) -> list[Parameter]:
    if hasattr(given, "parameters"):
        given = given.parameters()
    if isinstance(given, Mapping):
        return _in_tree(given, group)
    found = []
    for i, item in enumerate(checked_list(given, "parameters")):
        if isinstance(item, Mapping) and "params" in item:
            own = {key: value for key, value in item.items() if key != "params"}
            if unknown := [key for key in own if key not in settings]:
                known = ", ".join(settings) or "none"
                raise ArgumentError(f"a group cannot set {unknown[0]!r:.40}; this optimizer's settings are {known}")
            found += _listed(item["params"], group | own, settings)
        elif hasattr(item, "parameters") or isinstance(item, Mapping):
            found += _listed(item, group, settings)
        elif isinstance(item, Tensor) and item.op == "variable" and item.dtype == "f32":
            found.append(Parameter(item, item.name or str(i), group))
        else:
            raise ArgumentError(f"parameter {i} must be an f32 variable, as from Context.variable; got {item!r:.80}")
    return found


def checked_parameters(given: Any, settings: Collection[str]) -> list[Parameter]:
    """With the variables that cannot be trained now, such as frozen ones and running statistics."""
    found = _listed(given, {}, settings)
    variables = [one.variable for one in found]
    if not any(one.trainable for one in variables) or len(set(variables)) < len(variables):
        raise ArgumentError("there must be at least one parameter that can be trained, and each only once")
    return found


def first_uses(graph: Graph, variables: Iterable[Tensor]) -> dict[Tensor, int]:
    """For each variable in the graph, the place of the first node that joins it with something else."""
    owners = {variable: variable for variable in variables}  # and of what is made from one alone
    places: dict[Tensor, int] = {}
    for place, node in enumerate(graph.nodes):
        sources = node.sources
        if len(sources) == 1 and sources[0] in owners:
            owners[node] = owners[sources[0]]
            continue
        for source in sources:
            if source in owners:
                places.setdefault(owners[source], place)
    return {leaf: places.get(leaf, len(graph.nodes)) for leaf in graph.leaves if leaf in owners}
