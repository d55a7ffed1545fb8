"""The `ggml-cy` command. Results go to stdout; progress, speeds and errors go to stderr."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import ggml_cy as gg
from ggml_cy._base.errors import one_line
from ggml_cy.cli import (
    bench,
    cache,
    chat,
    conversion,
    detect,
    embed,
    finetune,
    inspection,
    ops,
    serve,
    text,
    transcribe,
)
from ggml_cy.cli.terminal import is_broken_pipe, set_up_streams


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {one_line(message)} (see --help)\n")


def build_parser() -> Parser:
    parser = Parser(prog="ggml-cy", description="Run, convert and inspect GGUF models.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"ggml-cy {gg.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (text, chat, serve, embed, transcribe, detect, finetune, conversion, cache, inspection, bench, ops):
        for name, (describe, run) in module.COMMANDS.items():
            # Abbreviations would stop working whenever a flag is added.
            command = commands.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
            command.set_defaults(run=run)
            describe(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    set_up_streams()
    arguments = build_parser().parse_args((sys.argv[1:] if argv is None else argv) or ["--help"])
    logging.basicConfig(format="ggml-cy: %(message)s")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        if sys.stdout is None:
            raise gg.FileError("the standard output is closed")
        arguments.run(arguments)
        sys.stdout.flush()
    except (gg.Error, OSError, MemoryError) as error:
        if is_broken_pipe(error):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would fail too
            return 141
        print(f"ggml-cy: error: {one_line(str(error) or 'out of memory')}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 130
    return 0
