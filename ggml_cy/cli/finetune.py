"""The command that trains an adapter."""

import argparse
import contextlib
import inspect
import os
import signal
from pathlib import Path

import ggml_cy as gg
from ggml_cy._base.errors import one_line
from ggml_cy.cli.options import Command, add_language_model, check_output, load_model
from ggml_cy.cli.terminal import STOP_SIGNAL, note
from ggml_cy.training.adapter import is_gguf_name

DEFAULTS = {name: one.default for name, one in inspect.signature(gg.finetune).parameters.items()}
SETTINGS = {
    "rank": (int, "of the adapter"),
    "alpha": (float, "its strength is this over the rank (default: twice the rank)"),
    "epochs": (int, "passes over the data"),
    "batch_size": (int, "examples in a step"),
    "lr": (float, "the highest learning rate"),
    "max_length": (int, "the most tokens in an example (default: the context)"),
    "seed": (int, "of the adapter's start and the order of the data"),
    "checkpoint_seconds": (float, "between two checkpoints"),
}


def share_or_file(text: str) -> float | Path:
    with contextlib.suppress(ValueError):
        return float(text)
    return Path(text)


def describe_finetune(parser: argparse.ArgumentParser) -> None:
    add_language_model(parser)
    parser.add_argument("data", type=Path, metavar="DATA", help="a JSON Lines file of conversations or texts")
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="OUT", help="NAME.gguf for llama.cpp, or a folder for PEFT"
    )
    parser.add_argument("--held-out", type=share_or_file, metavar="WHAT", help="a file, or a share of DATA such as 0.1")
    parser.add_argument("--targets", metavar="NAMES", help="such as attn_q,attn_v (default: all but experts)")
    for name, (kind, words) in SETTINGS.items():
        shown = words if DEFAULTS[name] is None else f"{words} (default: {DEFAULTS[name]:g})"
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, default=DEFAULTS[name], metavar="N", help=shown)


def finetune(arguments: argparse.Namespace) -> None:
    """Train a LoRA adapter. After an interruption, the same command goes on from OUT.checkpoint."""
    output, held_out = Path(os.path.abspath(arguments.output)), arguments.held_out
    checkpoint = Path(f"{output}.checkpoint")
    inputs = [arguments.model, arguments.data, held_out if isinstance(held_out, Path) else None]
    check_output(output if is_gguf_name(output) else checkpoint, inputs)
    if not os.path.exists(os.path.expanduser(arguments.data)):  # before a download
        raise gg.MissingFileError(f"{arguments.data} does not exist")
    signal.signal(STOP_SIGNAL, signal.default_int_handler)  # so that an unfinished file is removed

    model = load_model(arguments, draft=False)
    if checkpoint.exists():
        note(f"going on from {one_line(str(checkpoint))}")
    adapter = gg.finetune(
        model,
        arguments.data,
        targets=None if arguments.targets is None else arguments.targets.replace(",", " ").split(),
        held_out=held_out,
        output=output,
        checkpoint=checkpoint,
        **{name: getattr(arguments, name) for name in SETTINGS},
    )
    checkpoint.unlink(missing_ok=True)
    per_epoch = len(adapter.losses) // arguments.epochs
    if adapter.held_out_losses:
        print(f"before: held-out loss {adapter.held_out_losses[0]:.4f}")
    for epoch in range(1, arguments.epochs + 1):
        line = f"epoch {epoch}: loss {sum(adapter.losses[(epoch - 1) * per_epoch : epoch * per_epoch]) / per_epoch:.4f}"
        print(f"{line}, held-out loss {adapter.held_out_losses[epoch]:.4f}" if adapter.held_out_losses else line)
    note(f"wrote {one_line(str(arguments.output))}")


COMMANDS: dict[str, Command] = {"finetune": (describe_finetune, finetune)}
