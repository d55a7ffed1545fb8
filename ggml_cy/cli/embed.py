"""The command that turns texts into vectors."""

import argparse
import json
from pathlib import Path

import numpy as np

import ggml_cy as gg
from ggml_cy.cli.options import Command, add_model, check_output, load_as, read_stdin, read_text
from ggml_cy.graphs.gguf_writer import replacing


def describe_embed(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="default: the lines of the standard input")
    parser.add_argument("-f", "--file", type=Path, help="a UTF-8 file with a text on each line")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="a .npy file (default: print a line of JSON for each)"
    )
    parser.add_argument("--prompt", metavar="TEXT", help="goes before each text")
    parser.add_argument("--prompt-name", metavar="NAME", help="one of the model's own prompts, such as query")
    parser.add_argument("--dimensions", type=int, metavar="N", help="keep the first N numbers")
    parser.add_argument("--context-length", type=int, metavar="N", help="tokens of a text (default: the model's own)")
    parser.add_argument("--no-truncate", action="store_true", help="fail on a text that is too long")


def embed(arguments: argparse.Namespace) -> None:
    """Turn texts into vectors."""
    if arguments.texts and arguments.file:
        raise gg.ArgumentError("give texts or --file, not both")
    if output := arguments.output:
        check_output(output, [arguments.model, arguments.file])
        if output.suffix.lower() != ".npy":
            raise gg.ArgumentError(f"the output is in NumPy's format, so {output} should end in .npy")
    if not (texts := arguments.texts):
        lines = read_text(arguments.file) if arguments.file else read_stdin()
        texts = lines.removesuffix("\n").split("\n") if lines else []  # a blank line counts, so that rows match lines

    model = load_as(gg.EmbeddingModel, arguments, context_length=arguments.context_length)
    options = {name: getattr(arguments, name) for name in ("prompt", "prompt_name", "dimensions")}
    vectors = model.embed(texts, truncate=not arguments.no_truncate, progress=True, **options)
    if output:
        with replacing(output) as file:
            np.save(file, vectors)
    else:
        for vector in vectors:
            print(json.dumps([float(str(number)) for number in vector]))  # the digits that a float32 has


COMMANDS: dict[str, Command] = {"embed": (describe_embed, embed)}
