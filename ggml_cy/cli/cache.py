"""The command that lists and removes converted models."""

import argparse
import json
import os

import ggml_cy as gg
from ggml_cy._base.errors import one_line
from ggml_cy.cli.options import Command, add_json
from ggml_cy.cli.terminal import note
from ggml_cy.formats.conversion.cache import Entry, entries, remove, remove_leftovers
from ggml_cy.formats.storage import cache_folder


def describe_cache(parser: argparse.ArgumentParser) -> None:
    removal = parser.add_mutually_exclusive_group()
    removal.add_argument("--remove", nargs="+", default=[], metavar="MODEL", help="by its name in the list")
    removal.add_argument("--clear", action="store_true", help="remove every model")
    parser.add_argument("--type", type=str.lower, help="only the conversions to this type")
    add_json(parser)


def named(name: str, known: list[Entry]) -> list[Entry]:
    found = [entry for entry in known if entry.source in (name, os.path.realpath(os.path.expanduser(name)))]
    if not found:
        raise gg.ArgumentError(f"the cache has no such conversion of {name}; `ggml-cy cache` lists them")
    return found


def cache(arguments: argparse.Namespace) -> None:
    """List the converted models in the cache, or remove some."""
    from huggingface_hub import constants

    remove_leftovers()
    chosen = [entry for entry in entries() if arguments.type in (None, entry.mix)]
    if arguments.remove:
        chosen = list(dict.fromkeys(entry for name in arguments.remove for entry in named(name, chosen)))
    removes = arguments.remove or arguments.clear
    if removes:
        for entry in chosen:
            remove(entry.path)
        remove_leftovers()  # their adapters

    if arguments.json:
        rows = [{"model": one.source, "type": one.mix, "bytes": one.size, "path": str(one.path)} for one in chosen]
        print(json.dumps(rows))
    else:
        for entry in chosen:
            print(f"{entry.size / 1e6:>10,.1f} MB  {entry.mix:<8}{one_line(entry.source)}")
    total = f"{sum(entry.size for entry in chosen) / 1e6:,.1f} MB"
    note(one_line(f"removed {total} from {cache_folder()}" if removes else f"{total} in {cache_folder()}"))
    note(
        one_line(f"The Hub keeps its own copy of each download in {constants.HF_HUB_CACHE}; `hf cache` manages those.")
    )


COMMANDS: dict[str, Command] = {"cache": (describe_cache, cache)}
