"""Write docs/api.md from the public names, their signatures and their docstrings. With --check, only compare."""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import ggml_cy as gg
import ggml_cy.serve

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "api.md"
HEAD = """\
# API reference

These are all the public names; every other one may change. `tools/make_reference.py` writes this page from the
docstrings. An operand may be a tensor, an array or a number, and [Tensors and graphs](tensors.md) has the rules that
all ops share.
"""
FOR_THE_PACKAGE = ("GGUF.listing", "GGUF.use_mapped_tensors", "GGUF.use_private_tensors")
# The endings of the base classes that are shown.
BASES = ("Error", "Model", "Module", "Network", "Checkpoint", "Cache", "Descent", "Optimizer")
MADE_FOR_YOU = ("Adapter", "AsyncStream", "Descent", "Model", "Optimizer", "Stream")
Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = ast.ClassDef | Function


def definition_of(value: type) -> Definition:
    """From the source, so that the extension's stubs serve too."""
    is_compiled = value.__module__ == "ggml_cy._core"
    source = (ROOT / "ggml_cy" / "_core.pyi" if is_compiled else Path(inspect.getfile(value))).read_text("utf-8")
    nodes = {node.name: node for node in ast.parse(source).body if isinstance(node, Definition)}
    found = nodes[value.__name__]
    if isinstance(found, ast.ClassDef):  # what a private base has is shown as its own
        for name in map(ast.unparse, found.bases):
            if name.startswith("_") and name in nodes:
                found.body += nodes[name].body
    return found


def signature(function: Function) -> str:
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return "(" + re.sub(r"^(self|cls)(, /)?(, )?", "", ast.unparse(function.args)) + ")"


def dataclass_signature(kind: ast.ClassDef) -> str:
    """Of a dataclass's constructor. It is empty for any other class."""
    if not any(ast.unparse(decorator).startswith("dataclass") for decorator in kind.decorator_list):
        return ""
    arguments = []
    for field in kind.body:
        if isinstance(field, ast.AnnAssign) and not ast.unparse(field.annotation).startswith("ClassVar"):
            name = "*" if ast.unparse(field.annotation) == "KW_ONLY" else ast.unparse(field.target)
            arguments.append(name if field.value is None else f"{name}={ast.unparse(field.value)}")
    return f"({', '.join(arguments)})"


def entry(title: str, node: Definition, indent: str = "") -> str:
    text = (ast.get_docstring(node) or "").replace(":\n    ", ":\n\n    ")
    return textwrap.indent(f"- **`{title}`** {textwrap.indent(text, '  ').lstrip()}".rstrip(), indent)


def attributes(kind: ast.ClassDef) -> Iterator[str]:
    """Fields, and what `__init__` sets with an annotation."""
    starters = [node for node in kind.body if isinstance(node, ast.FunctionDef) and node.name == "__init__"]
    for node in [*kind.body, *(line for starter in starters for line in starter.body)]:
        if isinstance(node, ast.AnnAssign) and (node in kind.body or isinstance(node.target, ast.Attribute)):
            name = ast.unparse(node.target).removeprefix("self.")
            if name[0] != "_":
                yield f"`{name}`"


def describe(node: Definition, is_built_by_users: bool) -> Iterator[str]:
    if not isinstance(node, ast.ClassDef):
        yield entry(node.name + signature(node), node)
        return
    methods = [member for member in node.body if isinstance(member, Function)]
    arguments = next((signature(method) for method in methods if method.name == "__init__"), "")
    if is_built_by_users:
        arguments = arguments or dataclass_signature(node)
    yield entry(f"class {node.name}{'' if node.name in MADE_FOR_YOU else arguments.removesuffix('()')}", node)
    if bases := [name for name in map(ast.unparse, node.bases) if name.endswith(BASES)]:
        yield f"  - Derives from {' and '.join(f'`{name}`' for name in bases)}"
    if names := ", ".join(attributes(node)):
        yield f"  - Attributes: {names}"
    for method in methods:
        decorators = [ast.unparse(decorator) for decorator in method.decorator_list]
        is_for_us = f"{node.name}.{method.name}" in FOR_THE_PACKAGE
        if method.name[0] != "_" and ast.get_docstring(method) and not is_for_us:  # setters and overrides have none
            yield entry(
                method.name + ("" if any(name.endswith("property") for name in decorators) else signature(method)),
                method,
                "  ",
            )


def page() -> str:
    lines, seen = [HEAD], set[str]()
    for module in (gg, gg.nn, gg.optim, gg.importers, gg.models, gg.models.checkpoints, ggml_cy.serve):
        values = [getattr(module, name) for name in module.__all__ if name not in seen]
        nodes = [definition_of(value) for value in values if not isinstance(value, ModuleType)]
        seen |= set(module.__all__)
        for title, kind in ("classes", ast.ClassDef), ("functions", ast.FunctionDef):
            if chosen := sorted((node for node in nodes if isinstance(node, kind)), key=lambda node: node.name):
                lines += [
                    f"## `{module.__name__}`: {title}\n",
                    *(line for node in chosen for line in describe(node, module is gg.nn)),
                    "",
                ]
    return "\n".join(lines)


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page(), "utf-8")
    elif PAGE.read_text("utf-8") != page():
        sys.exit(f"{PAGE.name} is out of date: run tools/make_reference.py")
