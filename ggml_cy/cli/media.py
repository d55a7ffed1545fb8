"""The commands for images and sound."""

import argparse
import dataclasses
import json
import os
from collections.abc import Callable
from pathlib import Path

import ggml_cy as gg
from ggml_cy._errors import one_line
from ggml_cy._write import replacing
from ggml_cy.cli.options import Command, add_json, add_model, check_output, load_as
from ggml_cy.cli.terminal import show
from ggml_cy.models.extras import import_extra
from ggml_cy.models.whisper.audio import read_audio
from ggml_cy.models.yolo.images import draw, read_image


def describe_detect(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "YOLOv3-tiny as Darknet .weights or GGUF")
    parser.add_argument("images", nargs="+", metavar="IMAGE")
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="draw the boxes into this image or, for several, this folder"
    )
    parser.add_argument("--threshold", type=float, default=0.5, help="the score to exceed (default: 0.5)")
    parser.add_argument("--iou", type=float, default=0.45, help="the overlap that merges two boxes (default: 0.45)")
    add_json(parser)


def picture_paths(output: str, images: list[str]) -> list[Path]:
    if len(images) == 1 and not (os.path.isdir(output) or output.endswith(os.sep)):
        return [Path(output)]
    paths = [Path(output, Path(image).name) for image in images]
    if len(set(paths)) < len(paths):
        raise gg.ArgumentError(f"two of the images have the same name, so their pictures would collide in {output}")
    if Path(output).suffix and not (os.path.isdir(output) or output.endswith(os.sep)):
        raise gg.ArgumentError(f"with several images the output is a folder, but {output} looks like a file")
    Path(output).mkdir(parents=True, exist_ok=True)
    return [path if picture_format(path) else path.with_name(f"{path.name}.png") for path in paths]


def picture_format(path: Path) -> str | None:
    name = import_extra("PIL.Image", "vision").registered_extensions().get(path.suffix.lower())
    return name if name in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM") else None


def detect(arguments: argparse.Namespace) -> None:
    """Find the objects in images."""
    pictures = picture_paths(arguments.output, arguments.images) if arguments.output else []
    for picture in pictures:
        check_output(picture, [arguments.model, *arguments.images])
        if not picture_format(picture):
            raise gg.ArgumentError(f"cannot tell an image format from the name {picture}; end it in .png or .jpg")
    model, results = load_as(gg.Detector, arguments), []
    for i, image in enumerate(arguments.images):
        pixels = read_image(image)
        found = model.detect(pixels, arguments.threshold, iou=arguments.iou)
        results.append({"image": image, "detections": [dataclasses.asdict(one) for one in found]})
        if not arguments.json:
            lines = [f"{one.label} {one.score:.0%} at {tuple(map(round, one.box))}" for one in found]
            print(*(f"{one_line(image)}: {line}" for line in lines or ["nothing found"]), sep="\n", flush=True)
        if pictures:
            with replacing(pictures[i]) as file:
                draw(pixels, found).save(file, picture_format(pictures[i]), quality=90)
    if arguments.json:
        print(json.dumps(results))


FORMATS: dict[str, Callable[[gg.Transcript], str]] = {
    "txt": lambda transcript: "".join(f"{segment.text}\n" for segment in transcript.segments),
    "srt": gg.Transcript.to_srt,
    "vtt": gg.Transcript.to_vtt,
    "json": lambda transcript: f"{transcript.to_json()}\n",
}


def describe_transcribe(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "Whisper as a Hub id, a transformers folder, a whisper.cpp .bin or GGUF")
    parser.add_argument("audio", metavar="AUDIO", help="a sound or video file")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", help="default: print it")
    parser.add_argument("--format", choices=FORMATS, help="default: the output's suffix, or txt")
    parser.add_argument("--language", metavar="CODE", help="such as en or de (default: detect it)")
    parser.add_argument("--translate", action="store_true", help="into English")


def transcribe(arguments: argparse.Namespace) -> None:
    """Turn speech into text or subtitles."""
    if output := arguments.output:
        check_output(output, [arguments.model, arguments.audio])
    samples = read_audio(arguments.audio)
    transcript = load_as(gg.SpeechModel, arguments).transcribe(
        samples, language=arguments.language, translate=arguments.translate, progress=True
    )
    text = FORMATS.get(arguments.format or (output and output.suffix[1:].lower()), FORMATS["txt"])(transcript)
    if not output:
        show(text)
        return
    with replacing(output) as file:
        file.write(text.encode())


COMMANDS: dict[str, Command] = {"detect": (describe_detect, detect), "transcribe": (describe_transcribe, transcribe)}
