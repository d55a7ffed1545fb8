"""The command that runs the server."""

import argparse
import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ggml_cy as gg
from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import one_line
from ggml_cy._base.heap import keep_heap_small
from ggml_cy.cli.options import (
    MODEL_HELP,
    Command,
    add_draft,
    add_language_model,
    add_prompt_cache,
    language_options,
    load_options,
    prompt_cache_options,
)
from ggml_cy.cli.running_server import LAST_SECONDS, listen, run
from ggml_cy.cli.terminal import note
from ggml_cy.media.extras import import_extra
from ggml_cy.models.loading import Files, build, class_of, resolve
from ggml_cy.models.options import PROMPT_CACHE_BYTES, LoadOptions
from ggml_cy.serve import SERVED_KINDS, check_libraries
from ggml_cy.serve.keep_alive import seconds_in

LANGUAGE_DEFAULTS = {"parallel": 16, "kv_type": "f16", "weights": "auto", "prompt_cache_bytes": PROMPT_CACHE_BYTES}


def describe_serve(parser: argparse.ArgumentParser) -> None:
    add_language_model(parser, f"{MODEL_HELP}; or a folder of models (default: those in the cache)", nargs="*")
    parser.add_argument("--alias", action="append", default=[], metavar="NAME=MODEL", help="NAME may have wildcards")
    parser.add_argument(
        "--keep-alive", default="5m", metavar="TIME", help="of an idle model from a folder or the cache (default: 5m)"
    )
    parser.add_argument(
        "--parallel", type=int, default=16, metavar="N", help="requests that run at a time (default: 16)"
    )
    parser.add_argument("--cache-tokens", type=int, metavar="N", help="the size of the cache that they share")
    add_draft(parser)
    parser.add_argument("--adapter", action="append", default=[], metavar="NAME=PATH", help="served as MODEL:NAME")
    add_prompt_cache(parser)
    group = parser.add_argument_group("access")
    group.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1, which only this machine can reach")
    group.add_argument("--port", type=int, default=8000, help="0 takes a free one (default: 8000)")
    group.add_argument("--api-key", metavar="KEY", help="default: GGML_CY_API_KEY, which other users cannot list")
    group.add_argument("--allow-host", action="append", default=[], metavar="NAME", help="that clients call it by")
    group.add_argument("--allow-origin", action="append", default=[], metavar="URL", help="of a page that may call it")
    group.add_argument("--max-body-bytes", type=int, default=8 << 20, metavar="N", help="default: 8 MiB")
    group.add_argument(
        "--max-upload-bytes", type=int, default=64 << 20, metavar="N", help="with sound or pictures (default: 64 MiB)"
    )
    group.add_argument("--max-requests", type=int, default=256, metavar="N", help="for each model (default: 256)")
    parser.add_argument(
        "--stop-seconds", type=int, default=30, metavar="N", help="from SIGTERM to the end, at most (default: 30)"
    )
    parser.add_argument("--quiet", action="store_true", help="write no line for each request")


def served_name(source: str) -> str:
    """A Hub id as it is. Clients need not know the folders of a local model."""
    return os.path.basename(os.path.abspath(source)).removesuffix(".gguf") if os.path.exists(source) else source


def is_folder_of_models(source: str) -> bool:
    own_files = "config.json", "modules.json", "adapter_config.json"
    return os.path.isdir(source) and not any(Path(source, name).exists() for name in own_files)


def pairs_in(given: list[str], flag: str, form: str) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise gg.ArgumentError(f"{flag} takes {form}")
    return dict(pair.split("=", 1) for pair in given)


def further_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name) for name in ("parallel", "cache_tokens", "draft")}
    options |= language_options(arguments) | prompt_cache_options(arguments)
    return options | {"adapter": pairs_in(arguments.adapter, "--adapter", "NAME=PATH") or None}


def build_one(files: Files, shared: LoadOptions, for_language: dict[str, Any]) -> gg.Model:
    """A language model gets all the further options, a speech model only `parallel`, and the others none."""
    kind = class_of(files)
    if issubclass(kind, gg.LanguageModel):
        return build(files, shared.replace(**for_language))
    if issubclass(kind, gg.SpeechModel):
        return build(files, shared.replace(parallel=for_language["parallel"]))
    return build(files, shared)


def build_vocabularies(model: gg.LanguageModel) -> None:
    """Their libraries hold the GIL for up to half a second at first use, which would stop every client."""
    with contextlib.suppress(gg.Error):  # a request that needs them gets the error
        model.generate("a", regex="a", max_tokens=0)


def load_models(named: list[str], shared: LoadOptions, options: dict[str, Any]) -> dict[str, gg.Model]:
    sources = {served_name(source): source for source in named}
    if len(sources) < len(named):
        raise gg.ArgumentError("two of the models would be served under one name")
    models = {
        name: build_one(resolve(source, shared.replace(mmproj=options["mmproj"])), shared, options)
        for name, source in sources.items()
    }
    for name, model in models.items():
        if not isinstance(model, SERVED_KINDS):
            raise gg.ArgumentError(f"{name} is {model.kind_in_words()}, which the server has no route for")
        if isinstance(model, gg.LanguageModel):
            build_vocabularies(model)
    return models


def check_all_obeyed(options: dict[str, Any], models: dict[str, gg.Model]) -> None:
    given = [name for name, value in options.items() if value != LANGUAGE_DEFAULTS.get(name)]
    if any(isinstance(model, gg.SpeechModel) for model in models.values()):
        given = [name for name in given if name != "parallel"]
    if given and not any(isinstance(model, gg.LanguageModel) for model in models.values()):
        raise gg.ArgumentError(f"--{given[0].replace('_', '-')} is for language models, and none is served")


def finder_of_offers(folders: list[str], shared: LoadOptions, options: dict[str, Any]) -> Callable[[], dict[str, Any]]:
    """Of those in the caches, if there is no folder."""
    from ggml_cy.serve import offers

    if shared.revision:
        raise gg.ArgumentError("--revision is for a model that is named")
    shared = shared.replace(progress=False)
    shared.replace(**options)  # which checks them
    make = functools.partial(build_one, shared=shared.replace(vad="local"), for_language=options)
    if not folders:
        return functools.partial(offers.in_caches, shared, make)
    paths = [Path(folder).absolute() for folder in reversed(folders)]  # of two with one name, the first is served
    return lambda: {name: one for path in paths for name, one in offers.in_folder(path, shared, make).items()}


def catalog_for(arguments: argparse.Namespace) -> Any:
    from ggml_cy.serve.catalog import Catalog

    folders = list(filter(is_folder_of_models, arguments.model))
    named = [source for source in arguments.model if source not in folders]
    if (folders or len(named) != 1) and (arguments.adapter or arguments.draft or arguments.mmproj):
        raise gg.ArgumentError("--adapter, --draft and --mmproj are for one model")
    aliases, keep_alive = pairs_in(arguments.alias, "--alias", "NAME=MODEL"), seconds_in(arguments.keep_alive)
    shared, options = load_options(arguments), further_options(arguments)
    if folders or not named:
        find_offers = finder_of_offers(folders, shared, options)
        return Catalog(load_models(named, shared, options), aliases, find_offers, keep_alive)
    models = load_models(named, shared, options)
    check_all_obeyed(options, models)
    return Catalog(models, aliases)


def serve(arguments: argparse.Namespace) -> None:
    """Serve models with OpenAI's, Anthropic's and Ollama's APIs."""
    keep_heap_small()
    import_extra("uvicorn", "serve")
    check_libraries()
    from ggml_cy.serve.app import app_for
    from ggml_cy.serve.service import Limits, Service

    api_key = os.environ.get("GGML_CY_API_KEY") if arguments.api_key is None else arguments.api_key
    stop_seconds = checked_count(arguments.stop_seconds, "--stop-seconds", LAST_SECONDS, 24 * 3600)
    gg.Backend(arguments.backend)  # fails before a download would start
    with listen(arguments.host, arguments.port) as listener:
        limits = Limits(arguments.max_body_bytes, arguments.max_upload_bytes, arguments.max_requests)
        service = Service(catalog_for(arguments), limits)
        app = app_for(service, api_key, [arguments.host, *arguments.allow_host], arguments.allow_origin)
        address, port = listener.getsockname()[:2]
        if api_key is None and not (address.startswith("127.") or address == "::1"):
            note("Other machines can reach this server, and it has no API key.")
        names = one_line(", ".join(service.catalog.served)) or "no model yet"
        note(f"Serving {names} at http://{f'[{address}]' if ':' in address else address}:{port}/v1")
        run(app, listener, service.abandon, stop_seconds, arguments.quiet)


COMMANDS: dict[str, Command] = {"serve": (describe_serve, serve)}
