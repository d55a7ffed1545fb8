"""The command that turns speech into text."""

import argparse
import contextlib
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ggml_cy as gg
from ggml_cy._base.checks import checked_count
from ggml_cy.cli.options import Command, add_model, check_output, load_as, named_files
from ggml_cy.cli.terminal import is_terminal, show, show_aside
from ggml_cy.graphs.gguf_writer import replacing
from ggml_cy.media.audio import Recording
from ggml_cy.media.extras import check_can_open

FORMATS = ("txt", "srt", "vtt", "json")
USUAL_LINE_LENGTH = 42
BATCH = 8  # recordings. Their texts are written before the next ones start


def describe_transcribe(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "Whisper as a Hub id, a transformers folder, a whisper.cpp .bin or GGUF")
    parser.add_argument(
        "audio", nargs="+", metavar="AUDIO", help="a sound or video file, or - for a pipe, which is read live"
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="a file or, for several, a folder (default: print)"
    )
    parser.add_argument("--format", choices=FORMATS, help="default: the output's suffix, or txt")
    parser.add_argument("--language", metavar="CODE", help="such as en or de (default: detect it)")
    parser.add_argument("--multilingual", action="store_true", help="detect the language of each window")
    parser.add_argument("--translate", action="store_true", default=None, help="into English")
    parser.add_argument("--prompt", default="", metavar="TEXT", help="names and terms to expect")
    parser.add_argument("--beam-size", type=int, default=1, metavar="N", help="5 makes fewer mistakes (default: 1)")
    parser.add_argument("--word-timestamps", action="store_true", help="listed in json; they sharpen subtitles too")
    vad = parser.add_mutually_exclusive_group()
    vad.add_argument("--vad", default="auto", metavar="FILE", help="Silero's detector of speech (default: find it)")
    vad.add_argument("--no-vad", dest="vad", action="store_const", const=None, help="transcribe every sound, songs too")
    parser.add_argument("--wrap", action="store_true", help="subtitles, to two lines of 42 characters")
    parser.add_argument("--line-length", type=int, metavar="N", help="wrap subtitles to this length instead")


def formatted(transcript: gg.Transcript, kind: str, line_length: int | None) -> str:
    if kind == "txt":
        return "".join(f"{segment.text}\n" for segment in transcript.segments)
    if kind == "json":
        return f"{transcript.to_json()}\n"
    return (transcript.to_srt if kind == "srt" else transcript.to_vtt)(line_length=line_length)


def output_paths(output: Path | None, names: list[str], kind: str) -> list[Path | None]:
    if len(names) == 1 and not (output and output.is_dir()):
        return [output]
    if output is None or (output.suffix and not output.is_dir()):
        raise gg.ArgumentError("with several recordings, --output must name a folder")
    paths: list[Path | None] = [output / f"{Path(name).stem}.{kind}" for name in names]
    if len(set(paths)) < len(paths):
        raise gg.ArgumentError(f"two of the recordings have the same name, so their texts would collide in {output}")
    output.mkdir(parents=True, exist_ok=True)
    return paths


def source_of(name: str) -> Any:
    if name == "-" and sys.stdin is None:
        raise gg.FileError("the standard input is closed")
    return sys.stdin.buffer if name == "-" else name


def transcripts_of(model: gg.SpeechModel, names: list[str], options: dict[str, Any]) -> Iterator[gg.Transcript]:
    """In a list, a damaged recording gets a warning, and the others share the decoder's steps."""
    sources = [source_of(name) for name in names]
    if len(sources) == 1:
        yield model.transcribe(sources[0], progress=True, **options)
        return
    for first in range(0, len(sources), BATCH):
        yield from model.transcribe(sources[first : first + BATCH], progress=True, **options)


def show_live(model: gg.SpeechModel, options: dict[str, Any]) -> None:
    """Final segments go to the standard output. A terminal also shows the end of the latest provisional one."""
    width = shutil.get_terminal_size().columns // 2 - 1 if is_terminal(sys.stderr) else 0  # a letter may be two wide
    with (
        open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as pipe,  # a buffer would wait until it is full
        contextlib.closing(Recording(pipe, is_live=True)) as recording,
    ):
        for segment in model.listen(recording.pieces(), **options):
            if width:
                print(f"\r{'':{2 * width}}\r", end="", file=sys.stderr, flush=True)
            if segment.is_final:
                show(f"{segment.text}\n")
            elif width:
                show_aside(segment.text[-width:])


def transcribe(arguments: argparse.Namespace) -> None:
    """Turn speech into text or subtitles."""
    arguments.audio = named_files(arguments.audio)
    suffix = arguments.output.suffix[1:].lower() if arguments.output else ""
    kind = arguments.format or (suffix if suffix in FORMATS else "txt")
    line_length = USUAL_LINE_LENGTH if arguments.wrap else None
    if arguments.line_length is not None:
        line_length = checked_count(arguments.line_length, "--line-length", 1)
    if line_length and kind not in ("srt", "vtt"):
        raise gg.ArgumentError("--wrap and --line-length are for the formats srt and vtt")
    outputs = output_paths(arguments.output, arguments.audio, kind)
    for output in filter(None, outputs):
        check_output(output, [arguments.model, *arguments.audio])
    is_one = len(arguments.audio) == 1
    for name in arguments.audio:  # these fail before a download would start
        check_can_open(source_of(name))
        if is_one and name != "-" and Path(name).is_file():
            Recording(name).close()

    model = load_as(gg.SpeechModel, arguments, vad=arguments.vad)
    options = {
        name: getattr(arguments, name) for name in ("language", "multilingual", "translate", "prompt", "beam_size")
    }
    options["word_timestamps"] = arguments.word_timestamps or bool(line_length)  # which time the parts of a segment
    if arguments.audio == ["-"] and kind == "txt" and outputs == [None] and not sys.stdin.seekable():
        show_live(model, options)
        return
    n_unread = 0
    for transcript, path in zip(transcripts_of(model, arguments.audio, options), outputs, strict=True):
        if transcript.error is not None:  # an older output is better than a part of a new one
            n_unread += 1
        elif path is None:
            show(formatted(transcript, kind, line_length))
        else:
            with replacing(path) as file:
                file.write(formatted(transcript, kind, line_length).encode())
    if n_unread:
        raise gg.FormatError(f"{n_unread} of {len(arguments.audio)} recordings could not be read")


COMMANDS: dict[str, Command] = {"transcribe": (describe_transcribe, transcribe)}
