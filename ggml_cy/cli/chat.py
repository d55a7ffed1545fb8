"""The `chat` command: in a terminal, over lines from a pipe, or for one answer."""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ggml_cy as gg
from ggml_cy._base.errors import one_line
from ggml_cy._base.locks import import_dependency
from ggml_cy.cli.attachments import paths_in, picture_part
from ggml_cy.cli.conversation import Conversation
from ggml_cy.cli.options import Command, add_language_model, read_stdin
from ggml_cy.cli.terminal import is_terminal, note
from ggml_cy.cli.text import add_sampling, load_for_text, sampling_of

if sys.platform == "win32":
    from ggml_cy.cli import windows

HELP = """\
Enter sends a message. Alt-Enter, or Esc and then Enter, starts another line. Up and Down go through earlier ones.
Ctrl-C stops an answer. Ctrl-D ends the chat.
/image FILE  show a picture with the next message
/clear       forget the conversation, but for the system message
/save FILE   write it as JSON
/load FILE   go on from a saved one
/help        show this"""
COMMAND = re.compile(r"/([a-z]+)(?: +(.+))?")


def name_and_value(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def describe_chat(parser: argparse.ArgumentParser) -> None:
    add_language_model(parser)
    parser.add_argument("--system", metavar="TEXT", help="the system message")
    parser.add_argument("-p", "--prompt", metavar="TEXT", help="answer only this, with any piped text after it")
    parser.add_argument(
        "--image",
        dest="images",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="a picture for the first message; may be repeated",
    )
    parser.add_argument("--max-image-tokens", type=int, metavar="N", help="the most that a picture may take")
    add_sampling(parser)
    group = parser.add_argument_group("tools and template", argument_default=argparse.SUPPRESS)
    group.add_argument("--tools", type=Path, metavar="FILE", help="a JSON list in OpenAI's form; calls are printed")
    group.add_argument("--tool-choice", metavar="HOW", help="auto (default), none, required or a tool's name")
    group.add_argument(
        "--template-arg",
        dest="template_args",
        action="append",
        type=name_and_value,
        metavar="NAME=VALUE",
        help="such as enable_thinking=false",
    )
    group.add_argument("--prefill", metavar="TEXT", help="the start of each answer")


def piped_lines() -> Iterator[str]:
    for line in sys.stdin.buffer:
        try:
            text = line.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            raise gg.FormatError("the input is not UTF-8 text") from None
        if text:
            yield text


def run_command(conversation: Conversation, name: str, argument: str | None) -> None:
    if name == "image" and argument:
        conversation.attach([picture_part(path) for path in paths_in(argument)])
        count = len(conversation.attached)
        note(f"The next message has {count} {'picture' if count == 1 else 'pictures'}.")
    elif name == "save" and argument:
        conversation.save(Path(os.path.expanduser(argument)))
        note(f"Saved {len(conversation.messages)} messages.")
    elif name == "load" and argument:
        conversation.load(Path(os.path.expanduser(argument)))
        note(f"Loaded {len(conversation.messages)} messages.")
    elif name == "clear" and not argument:
        conversation.clear()
        note("The conversation is cleared.")
    else:
        note(HELP)


def editor() -> Any:
    toolkit = import_dependency("prompt_toolkit")
    keys = toolkit.key_binding.KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    if sys.platform == "win32":
        windows.draw_on(sys.stderr)
    output = toolkit.output.create_output(sys.stderr)  # stdout has only the answers
    return toolkit.PromptSession("> ", key_bindings=keys, prompt_continuation="  ", output=output)


def talk(conversation: Conversation) -> None:
    lines = editor()
    note("Type /help for the commands, or Ctrl-D to end.")
    while True:
        try:
            text = lines.prompt().strip()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        try:
            if command := COMMAND.fullmatch(text):
                run_command(conversation, command[1], command[2])
            elif text:
                conversation.ask(text)
        except KeyboardInterrupt:
            note("\nStopped.")
        except gg.Error as error:
            note(f"error: {one_line(str(error))}")


def chat(arguments: argparse.Namespace) -> None:
    """Talk to a model in the terminal. From a pipe, each line is a message, unless -p asks one question."""
    if sys.stdin is None and arguments.prompt is None:
        raise gg.FileError("the standard input is closed, so there are no messages to read")
    is_piped = sys.stdin is not None and not is_terminal(sys.stdin)
    options = sampling_of(arguments)
    piped = read_stdin().strip() if is_piped and arguments.prompt is not None else ""
    pictures = [picture_part(path) for path in arguments.images]  # before the model, which takes longer to load
    conversation = Conversation(load_for_text(arguments), arguments.system, options, arguments.json)
    if pictures:
        conversation.attach(pictures)
    if arguments.prompt is not None:
        conversation.ask(f"{arguments.prompt}\n\n{piped}".strip())
    elif is_piped:
        for line in piped_lines():
            conversation.ask(line)
    else:
        talk(conversation)


COMMANDS: dict[str, Command] = {"chat": (describe_chat, chat)}
