"""Write ggml_cy/_core.pyi from the annotations and docstrings in src/, and _base/dtypes.py from the table of types.

With --check, only compare.
"""

import re
import subprocess
import sys
from pathlib import Path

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

DOCSTRING = r'(?:\n +"""(?s:.*?)""")?'
CLASS = rf"^cdef class (?P<name>\w+):(?P<doc>{DOCSTRING})"
DECORATOR = r"@(?:property|staticmethod|\w+\.setter)\n +"
FUNCTION = rf"^(?P<indent> *)(?:{DECORATOR})?def \w+\((?:[^()]|\(\))*\) -> [^\n]+:(?P<body>{DOCSTRING})"


def stubs() -> str:
    public = re.findall(r'"(\w+)"', (ROOT / "ggml_cy" / "__init__.py").read_text())
    pieces = [PREAMBLE]
    for name in re.findall(r'include "(.+)"', (ROOT / "src" / "_core.pyx").read_text()):
        is_public = False
        for match in re.finditer(f"{CLASS}|{FUNCTION}", (ROOT / "src" / name).read_text(), re.MULTILINE):
            if match["name"]:
                is_public = match["name"] in public
                pieces += [f"class {match['name']}:{match['doc']}"] * is_public
            elif (is_public or not match["indent"]) and "__repr__" not in match[0]:
                pieces.append(match[0] + ("" if match["body"] else " ..."))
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
