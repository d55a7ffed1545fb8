"""`generate`, and the options and output that `chat` shares with it."""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

import ggml_cy as gg
from ggml_cy.cli.options import (
    Command,
    add_draft,
    add_json,
    add_language_model,
    add_prompt_cache,
    load_model,
    prompt_cache_options,
    read_json,
    read_stdin,
    read_text,
)
from ggml_cy.cli.terminal import note, show, show_aside
from ggml_cy.generation.options import ChatOptions


def token_and_bias(text: str) -> tuple[int, float]:
    token, bias = text.split("=")
    return int(token), float(bias)


def add_sampling(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "sampling", "A model's own advice replaces these defaults.", argument_default=argparse.SUPPRESS
    )
    group.add_argument(
        "-n", "--max-tokens", type=int, metavar="N", help="default: 256 for generate, and no limit for chat"
    )
    group.add_argument("--temperature", type=float, metavar="T", help="0 takes the likeliest token (default: 0.8)")
    group.add_argument("--top-k", type=int, metavar="K", help="0 turns it off (default: 40)")
    group.add_argument("--top-p", type=float, metavar="P", help="1 turns it off (default: 0.95)")
    group.add_argument("--min-p", type=float, metavar="P", help="0 turns it off (default: 0.05)")
    group.add_argument("--repetition-penalty", type=float, metavar="R", help="default: 1, which is off")
    group.add_argument("--presence-penalty", type=float, metavar="P", help="default: 0")
    group.add_argument("--frequency-penalty", type=float, metavar="P", help="default: 0")
    group.add_argument("--logit-bias", action="append", type=token_and_bias, metavar="ID=B", help="may be repeated")
    group.add_argument("--logprobs", type=int, metavar="N", help="of each token and the N likeliest, for --json")
    group.add_argument("--seed", type=int, help="the same seed gives the same text")
    group.add_argument("--stop", action="append", metavar="TEXT", help="stop at this text; may be repeated")
    group.add_argument("--ignore-eos", action="store_true", help="go on past an end-of-sequence token")
    group.add_argument("--speculate", action=argparse.BooleanOptionalAction, help="default: on for the CPU")
    add_draft(parser)
    parser.add_argument("--adapter", metavar="PATH", help="a PEFT folder or a LoRA GGUF file")
    add_prompt_cache(parser)
    add_json(parser)
    group = parser.add_argument_group("constraints on the output", argument_default=argparse.SUPPRESS)
    group.add_argument("--schema", type=Path, metavar="FILE", help="a JSON Schema")
    group.add_argument("--regex", metavar="PATTERN")
    group.add_argument("--choice", dest="choices", action="append", metavar="TEXT", help="give it once for each")
    group.add_argument("--grammar", type=Path, metavar="FILE", help="GBNF or Lark")


def sampling_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options of a call. The adapter is one of loading."""
    options = {name: value for name, value in vars(arguments).items() if name in ChatOptions.__annotations__}
    del options["adapter"]
    if "logprobs" in options and not arguments.json:
        raise gg.ArgumentError("--logprobs needs --json")
    readers: dict[str, Any] = {"schema": read_json, "tools": read_json, "grammar": read_text}
    readers |= {"logit_bias": dict, "template_args": dict}
    return {name: readers[name](value) if name in readers else value for name, value in options.items()}


def load_for_text(arguments: argparse.Namespace) -> gg.LanguageModel:
    return load_model(arguments, draft=arguments.draft, adapter=arguments.adapter, **prompt_cache_options(arguments))


def show_deltas(stream: gg.Stream) -> None:
    """Reasoning goes to stderr. A tool call is a line of JSON."""
    ends_line, was_reasoning = False, False
    for delta in stream.deltas():
        if delta.reasoning:
            show_aside(delta.reasoning)
            was_reasoning = True
        if was_reasoning and (delta.text or delta.tool_calls):
            note("\n")
            was_reasoning = False
        show(delta.text)
        for call in delta.tool_calls:
            is_in_line = stream.result.text and not ends_line
            show(("\n" if is_in_line else "") + json.dumps(dataclasses.asdict(call), ensure_ascii=False) + "\n")
        ends_line = bool(delta.tool_calls) or (ends_line and not delta.text)
    show("" if ends_line else "\n")


def show_json(stream: gg.Stream) -> None:
    for _ in stream:
        pass
    result = stream.result
    fields = {name: getattr(result, name) for name in ("text", "reasoning", "tool_calls", "finish_reason", "tokens")}
    print(json.dumps(fields | {"logprobs": result.logprobs}, default=dataclasses.asdict), flush=True)


def show_stream(stream: gg.Stream, as_json: bool) -> gg.Generation:
    (show_json if as_json else show_deltas)(stream)
    result = stream.result
    n_decoded = len(result.tokens) - (result.finish_reason != "eos")  # the prompt's pass gives the first token
    phases = {
        "prompt": (result.n_prompt_tokens - result.n_cached_tokens, result.prompt_seconds),
        "decode": (n_decoded, result.decode_seconds),
    }
    speeds = [f"{name}: {n} tokens at {n / seconds:.1f} tokens/s" for name, (n, seconds) in phases.items() if seconds]
    note("; ".join([*speeds, f"finished by {result.finish_reason}"]))
    if result.constraint_kind and result.finish_reason != "eos":
        raise gg.StateError("the output was cut short, so it does not fit its constraint; raise --max-tokens")
    if result.constraint_kind == "schema":
        _ = result.parsed  # which raises for a keyword that no grammar could enforce
    return result


def describe_generate(parser: argparse.ArgumentParser) -> None:
    add_language_model(parser)
    parser.add_argument("prompt", metavar="PROMPT", help="the text to continue, or - for the standard input")
    add_sampling(parser)


def generate(arguments: argparse.Namespace) -> None:
    """Continue a text, and print the continuation."""
    prompt, options = read_stdin() if arguments.prompt == "-" else arguments.prompt, sampling_of(arguments)
    model = load_for_text(arguments)
    result = show_stream(model.stream(prompt, **options), arguments.json)
    if not result.text.strip() and result.finish_reason == "eos" and "tokenizer.chat_template" in model.metadata:
        note("This is a chat model, and it had nothing to add. To ask it something: ggml-cy chat MODEL -p TEXT")


COMMANDS: dict[str, Command] = {"generate": (describe_generate, generate)}
