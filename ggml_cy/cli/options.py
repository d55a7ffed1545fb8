"""Arguments that several commands share."""

import argparse
import codecs
import io
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import ggml_cy as gg
from ggml_cy._base.system import system
from ggml_cy.formats.folders import check_not_input
from ggml_cy.graphs.gguf_writer import check_can_name

if sys.platform == "win32":
    from ggml_cy.cli import windows

Command = tuple[Callable[[argparse.ArgumentParser], None], Callable[[argparse.Namespace], None]]
M = TypeVar("M", bound=gg.Model)

MODEL_HELP = "a GGUF file, a transformers folder, a Hub id, HUB-ID:Q4_K_M or HUB-ID:FILE.gguf"
MAX_TEXT_LENGTH = 16_000_000  # characters; tokenizing takes about 100 bytes of memory for each


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-t", "--threads", type=int, metavar="N", help="default: one per physical core")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_revision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--revision", help="of a model on the Hub: a branch, a tag or a commit")


def add_model(parser: argparse.ArgumentParser, model_help: str = MODEL_HELP, nargs: str | None = None) -> None:
    parser.add_argument("model", metavar="MODEL", nargs=nargs, help=model_help)
    add_revision(parser)
    parser.add_argument("--quantize", metavar="TYPE", help="default: a file as it is, and q8_0 for a checkpoint")
    parser.add_argument("--backend", default="auto", help="such as cpu, cuda or cuda:1 (default: auto)")
    parser.add_argument("--gpu-layers", type=int, metavar="N", help="layers on the backend (default: all)")
    add_threads(parser)


def add_language_model(parser: argparse.ArgumentParser, model_help: str = MODEL_HELP, nargs: str | None = None) -> None:
    add_model(parser, model_help, nargs)
    parser.add_argument("--context-length", type=int, metavar="N", help="default: the model's own, up to 32768")
    parser.add_argument("--kv-type", default="f16", metavar="TYPE", help="of the cache: f16 (default), f32 or q8_0")
    parser.add_argument("--weights", default="auto", metavar="HOW", help="packed, mapped or auto (default)")


def checked_kind(kind: type[M], model: gg.Model, source: str) -> M:
    if not isinstance(model, kind):
        raise gg.ArgumentError(f"{source} is {model._kind}, but this needs {kind._kind}")
    return model


def load_as(kind: type[M], arguments: argparse.Namespace, **options: Any) -> M:
    options |= {"revision": arguments.revision}
    options |= {"quantize": arguments.quantize, "n_threads": arguments.threads, "backend": arguments.backend}
    return checked_kind(kind, gg.load(arguments.model, gpu_layers=arguments.gpu_layers, **options), arguments.model)


def load_model(arguments: argparse.Namespace, **options: Any) -> gg.LanguageModel:
    options |= {"context_length": arguments.context_length, "kv_type": arguments.kv_type, "weights": arguments.weights}
    return load_as(gg.LanguageModel, arguments, **options)


def named_files(names: list[str]) -> list[str]:
    """With wildcards expanded, where the shell leaves that to the program."""
    if sys.platform == "win32":
        return [file for name in names for file in windows.expanded(name)]
    return names


def check_output(output: Path, inputs: list[str | Path | None]) -> None:
    if system.is_pipe_or_device(output):
        return
    if output.is_dir() or not output.parent.is_dir():
        raise gg.FileError(f"cannot write {output}: expected a file in a folder that exists")
    check_can_name(output)
    for one in inputs:
        if one and os.path.exists(os.path.expanduser(one)):
            check_not_input(output, Path(os.path.expanduser(one)))


def _read(file: Path | int, name: object) -> str:
    """UTF-8, or UTF-16 with a byte order mark, as Windows PowerShell writes it. Line endings may be of any kind."""
    try:
        with open(file, "rb", closefd=isinstance(file, Path)) as opened:
            is_utf16 = opened.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            with io.TextIOWrapper(opened, "utf-16" if is_utf16 else "utf-8-sig") as decoded:
                text = decoded.read(MAX_TEXT_LENGTH + 1)
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise gg.FileError(f"cannot read {name}: {error.strerror}") from None
    if "\0" in text:
        raise gg.FormatError(f"{name} is not UTF-8 text; save it as UTF-8")
    if len(text) > MAX_TEXT_LENGTH:
        raise gg.ArgumentError(f"{name} is over the limit of {MAX_TEXT_LENGTH} characters")
    return text


def read_text(path: Path) -> str:
    return _read(path, path)


def read_stdin() -> str:
    if sys.stdin is None:
        raise gg.FileError("the standard input is closed")
    return _read(sys.stdin.fileno(), "the standard input")


def read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise gg.FormatError(f"{path} is not valid JSON: {error}") from None
