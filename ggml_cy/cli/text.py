"""The commands that generate text."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import ggml_cy as gg
from ggml_cy.cli.options import Command, add_language_model, load_model
from ggml_cy.cli.terminal import note, show
from ggml_cy.generation.continuation import Options


def add_sampling(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sampling", argument_default=argparse.SUPPRESS)
    group.add_argument("-n", "--max-tokens", type=int, metavar="N", help="default: 256")
    group.add_argument("--temperature", type=float, metavar="T", help="0 takes the likeliest token (default: 0.8)")
    group.add_argument("--top-k", type=int, metavar="K", help="0 turns it off (default: 40)")
    group.add_argument("--top-p", type=float, metavar="P", help="1 turns it off (default: 0.95)")
    group.add_argument("--min-p", type=float, metavar="P", help="0 turns it off (default: 0.05)")
    group.add_argument("--repetition-penalty", type=float, metavar="R", help="default: 1, which is off")
    group.add_argument("--seed", type=int, help="the same seed gives the same text")
    group.add_argument("--stop", action="append", metavar="TEXT", help="stop at this text; may be repeated")
    group.add_argument("--ignore-eos", action="store_true", help="go on past an end-of-sequence token")
    group.add_argument("--speculate", action=argparse.BooleanOptionalAction, help="default: on for the CPU")
    parser.add_argument("--draft", metavar="MODEL", help="a smaller model that guesses ahead")


def sampling_of(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in Options.__annotations__}


def show_stream(stream: gg.Stream) -> gg.Generation:
    for piece in stream:
        show(piece)
    show("\n")
    result = stream.result
    n_decoded = len(result.tokens) - (result.finish_reason != "eos")  # the prompt's pass gives the first token
    phases = {
        "prompt": (result.n_prompt_tokens - result.n_cached_tokens, result.prompt_seconds),
        "decode": (n_decoded, result.decode_seconds),
    }
    speeds = [f"{name}: {n} tokens at {n / seconds:.1f} tokens/s" for name, (n, seconds) in phases.items() if seconds]
    note("; ".join([*speeds, f"finished by {result.finish_reason}"]))
    return result


def describe_generate(parser: argparse.ArgumentParser) -> None:
    add_language_model(parser)
    parser.add_argument("prompt", metavar="PROMPT", help="the text to continue")
    add_sampling(parser)


def generate(arguments: argparse.Namespace) -> None:
    """Continue a text, and print the continuation."""
    show_stream(load_model(arguments, draft=arguments.draft).stream(arguments.prompt, **sampling_of(arguments)))


def describe_chat(parser: argparse.ArgumentParser) -> None:
    add_language_model(parser)
    parser.add_argument("--system", metavar="TEXT", help="the system message")
    add_sampling(parser)


def user_lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.buffer.readline()
        if not line:
            return
        try:
            text = line.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            raise gg.FormatError("the input is not UTF-8 text") from None
        if text:
            yield text


def chat(arguments: argparse.Namespace) -> None:
    """Talk to a model: one message per line of input, until its end (Ctrl-D)."""
    if sys.stdin is None:
        raise gg.FileError("the standard input is closed, so there are no messages to read")
    model = load_model(arguments, draft=arguments.draft)
    messages = [] if arguments.system is None else [{"role": "system", "content": arguments.system}]
    model.stream_chat([*messages, {"role": "user", "content": "Hello"}], **sampling_of(arguments))  # fails early
    for line in user_lines():
        messages.append({"role": "user", "content": line})
        reply = show_stream(model.stream_chat(messages, **sampling_of(arguments)))
        messages.append({"role": "assistant", "content": reply.text})


COMMANDS: dict[str, Command] = {"generate": (describe_generate, generate), "chat": (describe_chat, chat)}
