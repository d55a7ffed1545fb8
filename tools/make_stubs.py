"""Write ggml_cy/_core.pyi from the annotations and docstrings in src/, and _base/dtypes.py from the table of types.

With --check, only compare.
"""

import inspect
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from Cython.Compiler import Nodes
from Cython.Compiler.AutoDocTransforms import AnnotationWriter
from Cython.Compiler.TreeFragment import parse_from_strings

ROOT = Path(__file__).parent.parent
STUBS = ROOT / "ggml_cy" / "_core.pyi"
DTYPES = ROOT / "ggml_cy" / "_base" / "dtypes.py"

DTYPES_HEAD = '''\
"""The names of element types. Written by tools/make_stubs.py."""

import enum


class DType(enum.StrEnum):
    """An element type. Each member equals its lower-case name: ``DType.Q4_K == "q4_k"``."""

'''

PREAMBLE = """\
# Written by tools/make_stubs.py.
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ggml_cy._base.dtypes import DType
from ggml_cy._base.profile import Profile

Operand: TypeAlias = Tensor | ArrayLike
DTypeLike: TypeAlias = str | np.dtype[Any] | type
Shape: TypeAlias = int | Sequence[int]
Axes: TypeAlias = int | Sequence[int] | None
PerAxis: TypeAlias = int | tuple[int, ...] | list[int]
Padding: TypeAlias = float | Sequence[float | Sequence[int]]
Inputs: TypeAlias = Mapping[Any, ArrayLike]

_GRAPH_FORMAT_VERSION: int
"""

KEPT_DECORATORS = ("property", "staticmethod", ".setter")


def code_of(expression: Any) -> str:
    return AnnotationWriter().write(expression)


def statements(node: Any) -> Iterator[Any]:
    if isinstance(node, Nodes.StatListNode):
        for statement in node.stats:
            yield from statements(statement)
    else:
        yield node


def parameter(name: str, annotation: Any, default: Any = None) -> str:
    text = name if annotation is None else f"{name}: {code_of(annotation.expr)}"
    return text if default is None else f"{text} = {code_of(default)}"


def parameters(function: Any) -> list[str]:
    positional: list[str] = []
    keywords: list[str] = []
    for argument in function.args:
        name = argument.declarator.name or argument.base_type.name  # the parser takes a lone name for a type
        (keywords if argument.kw_only else positional).append(parameter(name, argument.annotation, argument.default))
    if n_unnamed := sum(argument.pos_only for argument in function.args):
        positional.insert(n_unnamed, "/")
    if function.star_arg:
        positional.append(parameter("*" + function.star_arg.name, function.star_arg.annotation))
    elif keywords:
        positional.append("*")
    if function.starstar_arg:
        keywords.append(parameter("**" + function.starstar_arg.name, function.starstar_arg.annotation))
    return positional + keywords


def docstring(text: str | None) -> str:
    """As the body of a definition."""
    if text is None:
        return " ..."
    text = inspect.cleandoc(text)
    closing = '\n"""' if "\n" in text else '"""'
    return "\n" + textwrap.indent(f'"""{text}{closing}', "    ")


def decorators(node: Any) -> list[str]:
    return [code_of(decorator.decorator) for decorator in node.decorators or ()]


def function_stubs(body: Any) -> Iterator[str]:
    """Of the functions that say what they return. The others are the extension's own business."""
    for node in statements(body):
        if isinstance(node, Nodes.DefNode) and node.return_type_annotation and node.name != "__repr__":
            above = "".join(f"@{name}\n" for name in decorators(node) if name.endswith(KEPT_DECORATORS))
            result = code_of(node.return_type_annotation.expr)
            yield f"{above}def {node.name}({', '.join(parameters(node))}) -> {result}:{docstring(node.doc)}"


def stubs() -> str:
    pieces = [PREAMBLE]
    for name in re.findall(r'^include "(.+)"', (ROOT / "src" / "_core.pyx").read_text(), re.MULTILINE):
        module = parse_from_strings("_core", (ROOT / "src" / name).read_text("utf-8"))
        for node in statements(module.body):
            if isinstance(node, Nodes.CClassDefNode) and "cython.internal" not in decorators(node):
                pieces.append(f"class {node.class_name}:{docstring(node.doc)}")
                pieces += [textwrap.indent(method, "    ") for method in function_stubs(node.body)]
            else:
                pieces += function_stubs(node)
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(STUBS)]
    return subprocess.run(formatter, input="\n".join(pieces), capture_output=True, text=True, check=True).stdout


def dtypes() -> str:
    table = (ROOT / "vendor/ggml/src/quants/types.h").read_text()
    names = re.findall(r"^ +X\((\w+),", table, re.MULTILINE)
    return DTYPES_HEAD + "".join(f"    {name} = enum.auto()\n" for name in names)


if __name__ == "__main__":
    for path, text in (STUBS, stubs()), (DTYPES, dtypes()):
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path.name} is out of date: run tools/make_stubs.py")
