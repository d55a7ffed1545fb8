"""Arguments that several commands share."""

import argparse
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import ggml_cy as gg
from ggml_cy._base import texts
from ggml_cy._base.system import system
from ggml_cy.formats.folders import check_not_input
from ggml_cy.graphs.gguf_writer import check_can_name
from ggml_cy.models.loading import load_with
from ggml_cy.models.options import PROMPT_CACHE_BYTES, LoadOptions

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
    encoder = parser.add_mutually_exclusive_group()
    encoder.add_argument("--mmproj", metavar="FILE", help="its encoder of pictures (default: the one beside it)")
    encoder.add_argument("--no-mmproj", dest="mmproj", action="store_const", const=False, help="for text alone")


def add_draft(parser: argparse.ArgumentParser) -> None:
    draft = parser.add_mutually_exclusive_group()
    draft.add_argument("--draft", metavar="MODEL", help="a smaller model, or a file of draft layers, to guess ahead")
    draft.add_argument("--no-draft", dest="draft", action="store_const", const=False, help="leave out its draft layers")


def add_prompt_cache(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prompt-cache", metavar="FOLDER", help="keep computed prompts there, for later runs")
    parser.add_argument(
        "--prompt-cache-bytes", type=int, default=PROMPT_CACHE_BYTES, metavar="N", help="default: 8 GiB"
    )


def prompt_cache_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"prompt_cache": arguments.prompt_cache, "prompt_cache_bytes": arguments.prompt_cache_bytes}


def checked_kind(kind: type[M], model: gg.Model, source: str) -> M:
    if not isinstance(model, kind):
        raise gg.ArgumentError(f"{source} is {model.kind_in_words()}, but this needs {kind.kind_in_words()}")
    return model


def load_options(arguments: argparse.Namespace) -> LoadOptions:
    """From the flags of `add_model`."""
    return LoadOptions(
        revision=arguments.revision,
        quantize=arguments.quantize,
        n_threads=arguments.threads,
        backend=arguments.backend,
        gpu_layers=arguments.gpu_layers,
    )


def language_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """From the further flags of `add_language_model`."""
    return {name: getattr(arguments, name) for name in ("context_length", "kv_type", "weights", "mmproj")}


def load_as(kind: type[M], arguments: argparse.Namespace, **options: Any) -> M:
    model = load_with(arguments.model, load_options(arguments).replace(**options))
    return checked_kind(kind, model, arguments.model)


def load_model(arguments: argparse.Namespace, **options: Any) -> gg.LanguageModel:
    return load_as(gg.LanguageModel, arguments, **language_options(arguments), **options)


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


def read_text(path: Path) -> str:
    return texts.read_text(path, path, MAX_TEXT_LENGTH)


def read_stdin() -> str:
    if sys.stdin is None:
        raise gg.FileError("the standard input is closed")
    return texts.read_text(sys.stdin.fileno(), "the standard input", MAX_TEXT_LENGTH)


def read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise gg.FormatError(f"{path} is not valid JSON: {error}") from None
