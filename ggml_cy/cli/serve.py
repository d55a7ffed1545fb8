"""The command that runs the server."""

import argparse
import logging
import os
import signal
import socket
import sys
from typing import Any

import ggml_cy as gg
from ggml_cy._base.checks import checked_count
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
from ggml_cy.cli.terminal import STOP_SIGNAL, note
from ggml_cy.media.extras import import_extra
from ggml_cy.models.loading import build, class_of, resolve
from ggml_cy.models.options import PROMPT_CACHE_BYTES, LoadOptions
from ggml_cy.serve import SERVED_KINDS, create_app

LANGUAGE_DEFAULTS = {"parallel": 16, "kv_type": "f16", "weights": "auto", "prompt_cache_bytes": PROMPT_CACHE_BYTES}


def describe_serve(parser: argparse.ArgumentParser) -> None:
    add_language_model(parser, MODEL_HELP, nargs="+")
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
    group.add_argument("--max-requests", type=int, default=256, metavar="N", help="running and waiting (default: 256)")


def served_name(source: str) -> str:
    """A Hub id as it is. Clients need not know the folders of a local model."""
    return os.path.basename(os.path.abspath(source)).removesuffix(".gguf") if os.path.exists(source) else source


def load_one(source: str, shared: LoadOptions, for_language: dict[str, Any]) -> gg.Model:
    """A language model gets all the further options, a speech model only `parallel`, and the others none."""
    files = resolve(source, shared.replace(mmproj=for_language["mmproj"]))
    kind = class_of(files)
    if issubclass(kind, gg.LanguageModel):
        return build(files, shared.replace(**for_language))
    if issubclass(kind, gg.SpeechModel):
        return build(files, shared.replace(parallel=for_language["parallel"]))
    return build(files, shared)


def load_models(arguments: argparse.Namespace) -> dict[str, gg.Model]:
    if not all("=" in pair for pair in arguments.adapter):
        raise gg.ArgumentError("--adapter takes NAME=PATH")
    if len(arguments.model) > 1 and (arguments.adapter or arguments.draft or arguments.mmproj):
        raise gg.ArgumentError("--adapter, --draft and --mmproj are for one model")
    sources = {served_name(source): source for source in arguments.model}
    if len(sources) < len(arguments.model):
        raise gg.ArgumentError("two of the models would be served under one name")
    options = {name: getattr(arguments, name) for name in ("parallel", "cache_tokens", "draft")}
    options |= language_options(arguments) | prompt_cache_options(arguments)
    options["adapter"] = dict(pair.split("=", 1) for pair in arguments.adapter) or None
    models = {name: load_one(source, load_options(arguments), options) for name, source in sources.items()}
    for name, model in models.items():
        if not isinstance(model, SERVED_KINDS):
            raise gg.ArgumentError(f"{name} is {model.kind_in_words()}, which the server has no route for")
    given = [name for name, value in options.items() if value != LANGUAGE_DEFAULTS.get(name)]
    if any(isinstance(model, gg.SpeechModel) for model in models.values()):
        given = [name for name in given if name != "parallel"]
    if given and not any(isinstance(model, gg.LanguageModel) for model in models.values()):
        raise gg.ArgumentError(f"--{given[0].replace('_', '-')} is for language models, and none is served")
    return models


def listen(host: str, port: int) -> socket.socket:
    address = host, checked_count(port, "--port", 0, 65535)
    listener = socket.create_server(address, family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # each token leaves at once
    return listener


def is_worth_logging(record: logging.LogRecord) -> bool:
    """On Windows, asyncio reports a client that has left as if it were our fault."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, ConnectionResetError) and record.msg != "socket.send() raised exception."


def serve(arguments: argparse.Namespace) -> None:
    """Serve models with OpenAI's API."""
    uvicorn = import_extra("uvicorn", "serve")
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # a bad form is told to its client
    if sys.platform == "win32":
        logging.getLogger("asyncio").addFilter(is_worth_logging)
    api_key = os.environ.get("GGML_CY_API_KEY") if arguments.api_key is None else arguments.api_key
    gg.Backend(arguments.backend)  # fails before a download would start
    with listen(arguments.host, arguments.port) as listener:
        models = load_models(arguments)
        app = create_app(
            models,
            api_key=api_key,
            allowed_hosts=[arguments.host, *arguments.allow_host],
            allowed_origins=arguments.allow_origin,
            max_body_bytes=arguments.max_body_bytes,
            max_upload_bytes=arguments.max_upload_bytes,
            max_requests=arguments.max_requests,
        )
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", server_header=False))
        # On this signal, uvicorn lets live requests finish and then calls the handler that it found.
        signal.signal(STOP_SIGNAL, server.handle_exit)
        address, port = listener.getsockname()[:2]
        if api_key is None and not (address.startswith("127.") or address == "::1"):
            note("Other machines can reach this server, and it has no API key.")
        note(f"Serving {', '.join(models)} at http://{f'[{address}]' if ':' in address else address}:{port}/v1")
        server.run([listener])


COMMANDS: dict[str, Command] = {"serve": (describe_serve, serve)}
