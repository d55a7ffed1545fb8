"""Arguments that several commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path

import ggml_cy as gg

Command = tuple[Callable[[argparse.ArgumentParser], None], Callable[[argparse.Namespace], None]]

MODEL_HELP = "a GGUF file, a transformers folder, a Hub id, or HUB-ID:FILE.gguf"
MAX_TEXT_LENGTH = 16_000_000  # characters; tokenizing takes about 100 bytes of memory for each


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-t", "--threads", type=int, metavar="N", help="default: one per physical core")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_model(parser: argparse.ArgumentParser, model_help: str = MODEL_HELP) -> None:
    parser.add_argument("model", metavar="MODEL", help=model_help)
    parser.add_argument("--quantize", metavar="TYPE", help="default: a GGUF file as it is, and q8_0 for a checkpoint")
    parser.add_argument("--backend", default="auto", help="default: auto")
    parser.add_argument("--context-length", type=int, metavar="N", help="default: the model's own, up to 32768")
    parser.add_argument("--kv-type", default="f16", metavar="TYPE", help="of the cache: f16 (default), f32 or q8_0")
    add_threads(parser)


def load_model(arguments: argparse.Namespace) -> gg.LanguageModel:
    return gg.load(
        arguments.model,
        quantize=arguments.quantize,
        n_threads=arguments.threads,
        backend=arguments.backend,
        context_length=arguments.context_length,
        kv_type=arguments.kv_type,
    )


def read_text(path: Path) -> str:
    """A UTF-8 file, with or without a byte order mark, and with any line endings."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT_LENGTH + 1)
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise gg.FileError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise gg.FormatError(f"{path} is not UTF-8 text; save it as UTF-8")
    if len(text) > MAX_TEXT_LENGTH:
        raise gg.ArgumentError(f"{path} is over the limit of {MAX_TEXT_LENGTH} characters")
    return text
