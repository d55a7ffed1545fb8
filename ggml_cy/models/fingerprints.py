"""A digest of the code with which a user's registered classes convert a model, so that a change in it is noticed.

It is taken from the live objects, because a class from a notebook has no source file.
"""

import functools
import hashlib
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ggml_cy.models import architectures
from ggml_cy.models.architectures.common import Transformer
from ggml_cy.models.registry import FAMILIES

RUNS_THE_MODEL = ("__init__", "__call__", "layer_states", "model")  # these do not shape the converted file
PLAIN = (type(None), bool, int, float, complex, str, bytes, slice, range, PurePath, np.generic, np.dtype)
OUR_PACKAGE = __name__.partition(".")[0]


def _package_of(module_name: object) -> str:
    return str(module_name).partition(".")[0]


def _names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that it and its inner functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


class _Walk:
    """Describes a class and all of the user's own that it refers to. Of a library's objects, only the names count."""

    def __init__(self, root: type) -> None:
        self.own_package = _package_of(root.__module__)
        # On Windows, `site` also lists the environment's own folder, which may be the user's project.
        installed = [folder for folder in site.getsitepackages() if folder not in site.PREFIXES]
        self.libraries = (sysconfig.get_path("stdlib"), *installed, site.getusersitepackages())
        self.seen: dict[int, object] = {}  # which keeps each alive, so that its id is not reused

    def is_users(self, module_name: str | None) -> bool:
        if _package_of(module_name) == self.own_package:  # also if it is installed
            return True
        file = getattr(sys.modules.get(module_name or ""), "__file__", None)
        if not file or _package_of(module_name) == OUR_PACKAGE:
            return False
        return not any(PurePath(file).is_relative_to(folder) for folder in self.libraries)

    def describe(self, value: Any) -> object:
        if isinstance(value, PLAIN):
            return repr(value)
        if id(value) in self.seen:
            return "as before"
        if not isinstance(value, tuple | frozenset | CodeType):  # whether equal constants are shared is chance
            self.seen[id(value)] = value
        return self._contents(value)

    def _contents(self, value: Any) -> object:
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self.describe(item)) for item in value)
        if isinstance(value, dict):
            return [(self.describe(key), self.describe(item)) for key, item in value.items()]
        if isinstance(value, np.ndarray):
            return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, self.describe(value.co_consts)
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, classmethod | staticmethod | MethodType):
            return self.describe(value.__func__)
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, FunctionType) and self.is_users(value.__globals__.get("__name__")):
            return self._function(value)
        if isinstance(value, type) and self.is_users(value.__module__):
            return self._class(value)
        if isinstance(value, type):
            return value.__qualname__
        if self.is_users(type(value).__module__):
            return self.describe((type(value), getattr(value, "__dict__", None)))
        name = getattr(value, "__name__", type(value).__name__)
        return str(name), self.describe(getattr(value, "__wrapped__", None))  # as in functools.cache

    def _function(self, function: FunctionType) -> object:
        names = sorted(set(_names_in(function.__code__)))
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        for cell in function.__closure__ or ():
            try:
                used.append(cell.cell_contents)
            except ValueError:  # a variable that is not set
                continue
        for module in used:  # which grows, for package.module.helper
            if isinstance(module, ModuleType) and self.is_users(module.__name__):
                members = [vars(module)[name] for name in names if name in vars(module)]
                used += [member for member in members if not any(member is other for other in used)]
        return self.describe((function.__code__, function.__defaults__, function.__kwdefaults__, used))

    def _class(self, kind: type) -> object:
        is_registrable = any(_package_of(base.__module__) == OUR_PACKAGE for base in kind.__mro__)
        passed_over: tuple[str, ...] = RUNS_THE_MODEL if is_registrable else ()
        if issubclass(kind, Transformer):
            passed_over += ("build",)
        members = {}
        for name, member in sorted(vars(kind).items()):
            is_bookkeeping = name.startswith(("__", "_abc_")) and not callable(member)
            if not is_bookkeeping and name not in passed_over:
                members[name] = member
        return self.describe((kind.__bases__, members))


def _first_that_answers_to(name: str) -> list[type]:
    families = [family for family in FAMILIES if any(name in names for names in family.names())]
    networks = [network for network in architectures.ARCHITECTURES if name in (network.name, network.model_type)]
    return [*families[:1], *networks[:1]]


def fingerprint(names: Iterable[str]) -> str:
    """For a model that goes by these names in config.json and in GGUF. It is empty if only our own classes read it."""
    classes = dict.fromkeys(kind for name in names for kind in _first_that_answers_to(name))
    descriptions = [_Walk(kind).describe(kind) for kind in classes if _package_of(kind.__module__) != OUR_PACKAGE]
    return hashlib.sha256(ascii(descriptions).encode()).hexdigest()[:16] if descriptions else ""
