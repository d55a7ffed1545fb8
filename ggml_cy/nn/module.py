"""The base of layers and networks: a tree whose weights and submodules have dotted names."""

import collections
import copy
import dataclasses
import functools
import os
import reprlib
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

from ggml_cy._base.errors import ArgumentError, StateError
from ggml_cy._core import Tensor
from ggml_cy.graphs.variable_files import read_variables, restore_variables, save_variables

M = TypeVar("M", bound="Module")


class Module:
    """A layer, or a network of them. It may be a dataclass, and its `__init__` need not call this one's.

    Its weights and submodules are whatever its attributes hold, also inside lists, tuples, dicts and other callable
    objects. Each is named by its path, as in "blocks.0.mlp.up.weight". What a closure holds cannot be found.
    """

    _statistics: ClassVar[tuple[str, ...]] = ()  # attributes with variables that are measured, and never trained

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # `dataclass` writes a repr of its own into a class that only inherits one.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def parameters(self) -> dict[str, Tensor]:
        """Every tensor in the tree, by name. One that is in several places, as a tied weight is, has its first name."""
        return {name: value for name, value in _descendants(self) if isinstance(value, Tensor)}

    def modules(self) -> dict[str, "Module"]:
        """Every module below this one, by name, with parents before their children."""
        return {name: value for name, value in _descendants(self) if isinstance(value, Module)}

    def freeze(self: M) -> M:
        """Keep optimizers from changing its variables. Returns the module."""
        for variable in self._variables().values():
            variable.trainable = False
        return self

    def unfreeze(self: M) -> M:
        """Let optimizers change its f32 variables again. Returns the module."""
        modules: list[Module] = [self, *self.modules().values()]
        statistics = {getattr(module, name) for module in modules for name in module._statistics}  # noqa: SLF001
        for variable in self._variables().values():
            variable.trainable = variable.dtype == "f32" and variable not in statistics
        return self

    def _variables(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.parameters().items() if tensor.op == "variable"}

    def _stored(self) -> dict[str, Tensor]:
        if not (variables := self._variables()):
            raise StateError(f"{type(self).__name__} has no variables; write_gguf can store its constants")
        return variables

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write its variables by name, as GGUF if the path ends so, and otherwise as safetensors.

        Constants, such as the base under a `LoRALinear`, are not stored.
        """
        save_variables(path, self._stored(), {})

    def load(self: M, path: str | os.PathLike[str]) -> M:
        """Set its variables from a file with just their names and shapes. Plans that read them see the new values."""
        restore_variables(self._stored(), read_variables(path)[0], path, "module")
        return self

    def replaced(self: M, changes: Mapping[str, Any]) -> M:
        """A copy of the tree, with new modules or tensors for some names of `modules` and `parameters`.

        Only what holds one of them is copied. The rest is shared with this tree, which stays as it is. A module or
        tensor that is in several places is replaced in all of them.
        """
        current = self.modules() | self.parameters()
        copies = {}
        for name, replacement in changes.items():
            if name not in current:
                raise ArgumentError(f"{type(self).__name__} has no module or parameter {name!r:.80}")
            copies[id(current[name])] = replacement
        return _copied(self, _holders(self, copies), copies)

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        defaults: dict[str, Any] = {}
        if dataclasses.is_dataclass(self):
            defaults = {field.name: field.default for field in dataclasses.fields(self)}
        shown = []
        for name, value in vars(self).items():
            is_default = name in defaults and _described(value) == _described(defaults[name])
            if value is not None and not is_default:
                shown.append(f"{name}={_described(value)}")
        return _bracketed(f"{type(self).__name__}(", shown, ")")


# ---- Walking


def _is_layer(value: object) -> bool:
    """Whether its attributes belong to the tree. A layer need not derive from Module."""
    if isinstance(value, Module):
        return True
    return callable(value) and not isinstance(value, type) and bool(getattr(value, "__dict__", None))


def _members(value: Any) -> list[tuple[Any, Any]]:
    if _is_layer(value):
        return list(vars(value).items())
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    return []


def _descendants(root: Module) -> Iterator[tuple[str, Any]]:
    """Each value below the root once, depth first. A layer may refer back to its parent."""
    seen = {id(root)}

    def below(value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for key, member in _members(value):
            if id(member) not in seen:
                seen.add(id(member))
                yield f"{prefix}{key}", member
                yield from below(member, f"{prefix}{key}.")

    return below(root, "")


def _holders(root: Module, ids: Iterable[int]) -> set[int]:
    """The ids of the root, and of all the values from which one of these can be reached."""
    parents = collections.defaultdict[int, list[int]](list)
    for _, value in [("", root), *_descendants(root)]:
        for _, member in _members(value):
            parents[id(member)].append(id(value))
    found, waiting = set[int](), [*ids, id(root)]
    while waiting:
        new = set(parents[waiting.pop()]) - found
        found |= new
        waiting += new
    return found | {id(root)}


def _copied(value: Any, holders: set[int], copies: dict[int, Any]) -> Any:
    """`copies` has what stands for each value that has been met, by the value's id."""
    if id(value) in copies:
        return copies[id(value)]
    if id(value) not in holders:
        return value
    if isinstance(value, tuple):
        items = [_copied(item, holders, copies) for item in value]
        is_named = hasattr(value, "_fields")
        return type(value)(*items) if is_named else type(value)(items)

    result = copies[id(value)] = copy.copy(value)
    if result is not value:  # `copy` returns a function as it is
        places = vars(result) if _is_layer(value) else result  # which also gets into a frozen dataclass
        for key, member in _members(value):
            places[key] = _copied(member, holders, copies)
    return result


# ---- Showing

LINE_WIDTH = 100


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, list | tuple):
        return _bracketed("[", _without_repeats([_described(item) for item in value]), "]")
    if isinstance(value, dict):
        return _bracketed("{", [f"{key!r}: {_described(item)}" for key, item in value.items()], "}")
    if isinstance(value, Module):
        return repr(value)
    if isinstance(value, float):
        return str(float(f"{value:.7g}"))  # as many digits as F32 has
    if isinstance(value, functools.partial):
        options = [f"{name}={_described(option)}" for name, option in value.keywords.items()]
        return _bracketed(f"{_described(value.func)}(", options, ")")
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return reprlib.repr(value)


def _without_repeats(items: list[str]) -> list[str]:
    """A run of equal modules is shown once, with its length."""
    runs: list[tuple[str, int]] = []
    for item in items:
        if runs and runs[-1][0] == item and item.endswith(")"):
            runs[-1] = (item, runs[-1][1] + 1)
        else:
            runs.append((item, 1))
    return [item if count == 1 else f"{count} x {item}" for item, count in runs]


def _bracketed(opening: str, items: list[str], closing: str) -> str:
    """On one line if that is short, and otherwise with a line for each item."""
    line = opening + ", ".join(items) + closing
    if len(line) <= LINE_WIDTH and "\n" not in line:
        return line
    body = "".join(f"{item},\n" for item in items)
    return f"{opening}\n{textwrap.indent(body, '  ')}{closing}"
