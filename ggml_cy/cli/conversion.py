"""The commands that write models and judge the result."""

import argparse
import dataclasses
import functools
import json
import signal
from pathlib import Path

import ggml_cy as gg
from ggml_cy._base.errors import one_line
from ggml_cy.cli.options import (
    MODEL_HELP,
    Command,
    add_json,
    add_language_model,
    add_revision,
    add_threads,
    check_output,
    checked_kind,
    load_model,
    read_text,
)
from ggml_cy.cli.terminal import STOP_SIGNAL, note
from ggml_cy.formats.conversion.mixes import MIXES, mix_name
from ggml_cy.formats.folders import state_of
from ggml_cy.formats.hub.choosing import with_file
from ggml_cy.formats.hub.client import HubModel
from ggml_cy.formats.mmproj_names import mmproj_beside
from ggml_cy.formats.sources import locate
from ggml_cy.models.evaluation import evaluate


def override(text: str) -> tuple[str, str]:
    pattern, _, dtype = text.rpartition("=")
    if not pattern:
        raise argparse.ArgumentTypeError(f"expected PATTERN=TYPE, got {text!r}")
    return pattern, dtype


def describe_writing(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_revision(parser)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="OUT.gguf", help="the file to write")
    parser.add_argument("--type", default=default, help=f"default: {default}; one of {', '.join(MIXES)}")
    parser.add_argument(
        "--override",
        action="append",
        type=override,
        default=[],
        metavar="PATTERN=TYPE",
        help="the type of matching tensors, such as '*.attn_v.weight=q8_0'; may be repeated, and the last wins",
    )
    parser.add_argument(
        "--calibration",
        type=Path,
        metavar="TEXT",
        help="a text file on which to measure importance; iq1_s to iq3_xs need one",
    )
    parser.add_argument("--adapter", help="a LoRA adapter to merge in: a PEFT folder, a GGUF file or a Hub id")
    add_threads(parser)


def load_unquantized(source: str, n_threads: int | None, revision: str | None = None) -> gg.LanguageModel:
    """A GGUF file as it is, and a checkpoint in f16 rather than the usual q8_0."""
    place = locate(source, revision)
    is_gguf = bool(with_file(place).file) if isinstance(place, HubModel) else not place.is_dir()
    model = gg.load(source, revision=revision, quantize=None if is_gguf else "f16", n_threads=n_threads, mmproj=False)
    return checked_kind(gg.LanguageModel, model, source)


def write(arguments: argparse.Namespace) -> None:
    mix, output, importance = mix_name(arguments.type), arguments.output, None
    check_output(output, [arguments.model, arguments.calibration])
    signal.signal(STOP_SIGNAL, signal.default_int_handler)  # so that the unfinished file is removed
    if arguments.calibration:
        text = read_text(arguments.calibration)
        with load_unquantized(arguments.model, arguments.threads, arguments.revision) as model:
            importance = model.importance(text, progress=True)
    mmproj = mmproj_beside(output)
    old_mmproj = state_of([mmproj]) if mmproj.is_file() else None
    gg.convert(
        arguments.model,
        output,
        revision=arguments.revision,
        quantize=mix,
        overrides=dict(arguments.override),
        importance=importance,
        adapter=arguments.adapter,
        n_threads=arguments.threads,
    )
    if not output.is_file():  # a pipe or a device cannot be read back
        return
    with gg.GGUF(output) as file:
        n_bytes = sum(tensor.nbytes for tensor in file.tensors.values())
        n_weights = sum(tensor.size for tensor in file.tensors.values())
    bits = 8 * n_bytes / max(1, n_weights)
    note(f"wrote {one_line(str(output))}: {output.stat().st_size / 1e6:.1f} MB, {bits:.2f} bits per weight")
    if mmproj.is_file() and state_of([mmproj]) != old_mmproj:
        note(f"wrote {one_line(str(mmproj))}: {mmproj.stat().st_size / 1e6:.1f} MB, the encoder of pictures")


def convert(arguments: argparse.Namespace) -> None:
    """Write a model as a GGUF file, in f16 by default."""
    write(arguments)


def quantize(arguments: argparse.Namespace) -> None:
    """Write a model as a quantized GGUF file, in q4_k_m by default."""
    write(arguments)


def describe_perplexity(parser: argparse.ArgumentParser) -> None:
    add_language_model(parser)
    parser.add_argument("text", type=Path, metavar="TEXT", help="a UTF-8 text file")
    parser.add_argument("--reference", metavar="MODEL", help="to compare with; a checkpoint is run in f16")
    parser.add_argument("--window", type=int, metavar="N", help="tokens per window (default: 512, or all there are)")
    parser.add_argument("--max-windows", type=int, metavar="N", help="default: the whole text")
    add_json(parser)


def perplexity(arguments: argparse.Namespace) -> None:
    """Measure perplexity on a text and, against a reference, KL divergence and top-1 agreement."""
    if arguments.max_windows is not None and arguments.max_windows < 1:
        raise gg.ArgumentError(f"--max-windows must be at least 1, got {arguments.max_windows}")
    text, model = read_text(arguments.text), load_model(arguments)
    reference = load_unquantized(arguments.reference, arguments.threads) if arguments.reference else None
    tokens = model.tokenizer.encode(text, add_special=False, parse_special=False)
    if reference and (
        reference.vocab_size != model.vocab_size
        or reference.tokenizer.encode(text, add_special=False, parse_special=False) != tokens
    ):
        raise gg.ArgumentError("the model and the reference have different vocabularies")
    window = arguments.window
    if window is None:
        window = min(512, model.context_length, len(tokens))
    if arguments.max_windows:
        tokens = tokens[: arguments.max_windows * window]
    bos_id = model.tokenizer.bos_id
    if bos_id is not None and model.tokenizer.encode("")[:1] == [bos_id] and window > 0:
        tokens[::window] = [bos_id] * len(tokens[::window])  # such a model expects it in every window
    reference_logits = reference.logits if reference else None
    quality = evaluate(model.logits, tokens, window=window, reference=reference_logits, progress=True)
    figures = {name: value for name, value in dataclasses.asdict(quality).items() if value is not None}
    if arguments.json:
        print(json.dumps(figures))
        return
    for name, value in figures.items():
        print(f"{name:<22}{value:.6g}")


COMMANDS: dict[str, Command] = {
    "convert": (functools.partial(describe_writing, default="f16"), convert),
    "quantize": (functools.partial(describe_writing, default="q4_k_m"), quantize),
    "perplexity": (describe_perplexity, perplexity),
}
