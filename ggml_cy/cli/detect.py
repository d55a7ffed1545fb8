"""The command that finds objects."""

import argparse
import dataclasses
import json
import logging
import os
from pathlib import Path
from typing import Any

import ggml_cy as gg
from ggml_cy._base.errors import one_line
from ggml_cy.cli.options import Command, add_json, add_model, check_output, load_as, named_files
from ggml_cy.graphs.gguf_writer import replacing
from ggml_cy.media.extras import blaming_the_file, import_extra
from ggml_cy.models.yolo.images import draw, read_image
from ggml_cy.models.yolo.sources import is_folder, photos_in


def describe_detect(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "YOLOv3-tiny as Darknet .weights or GGUF")
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="a photo, a folder of photos, or a video")
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="draw the boxes into this image or, for several, this folder"
    )
    parser.add_argument("--threshold", type=float, default=0.5, help="the score to exceed (default: 0.5)")
    parser.add_argument("--iou", type=float, default=0.45, help="the overlap that merges two boxes (default: 0.45)")
    parser.add_argument("--every", type=float, default=0, metavar="SECONDS", help="of a video (default: every frame)")
    add_json(parser)


def picture_paths(output: str, images: list[str], is_one: bool) -> list[Path]:
    if is_one and not (os.path.isdir(output) or output.endswith((os.sep, "/"))):
        return [Path(output)]
    paths = [Path(output, Path(image).name) for image in images]
    if len(set(paths)) < len(paths):
        raise gg.ArgumentError(f"two of the images have the same name, so their pictures would collide in {output}")
    if Path(output).suffix and not (os.path.isdir(output) or output.endswith((os.sep, "/"))):
        raise gg.ArgumentError(f"with several images the output is a folder, but {output} looks like a file")
    Path(output).mkdir(parents=True, exist_ok=True)
    return [path if picture_format(path) else path.with_name(f"{path.name}.png") for path in paths]


def picture_format(path: Path) -> str | None:
    name = import_extra("PIL.Image", "vision").registered_extensions().get(path.suffix.lower())
    return name if name in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM") else None


def file_identity(path: str | Path) -> tuple[int, int] | None:
    return (os.stat(path).st_dev, os.stat(path).st_ino) if os.path.exists(path) else None


def described(found: gg.Detections) -> dict[str, Any]:
    entry: dict[str, Any] = {"image": found.source, "detections": [dataclasses.asdict(one) for one in found]}
    if found.time is not None:
        entry["time"] = found.time
    if found.error is not None:
        entry["error"] = found.error
    return entry


def print_objects(found: gg.Detections) -> None:
    place = one_line(str(found.source)) + ("" if found.time is None else f" at {found.time:.2f} s")
    lines = [f"{one.label} {one.score:.0%} at {tuple(map(round, one.box))}" for one in found]
    print(*(f"{place}: {line}" for line in lines or ["nothing found"]), sep="\n", flush=True)


def save_picture(found: gg.Detections, path: Path) -> None:
    if found.time is not None:
        raise gg.FormatError(f"--output draws on photos, but {found.source} is a video")
    with blaming_the_file(f"{found.source} cannot be drawn into {path}"), replacing(path) as file:
        draw(read_image(found.source), found).save(file, picture_format(path), quality=90)


def detect(arguments: argparse.Namespace) -> None:
    """Find the objects in photos and videos."""
    named = named_files(arguments.images)
    images = [path for given in named for path in (photos_in(given) if is_folder(given) else [given])]
    if not images:
        raise gg.ArgumentError(f"there are no photos in {', '.join(arguments.images)}")
    is_one = len(images) == 1 and images == named
    pictures = {}
    if arguments.output:
        pictures = dict(zip(images, picture_paths(arguments.output, images, is_one), strict=True))
    inputs = {file_identity(image): image for image in images}
    for picture in pictures.values():
        check_output(picture, [arguments.model, inputs.get(file_identity(picture))])
        if not picture_format(picture):
            raise gg.ArgumentError(f"cannot tell an image format from the name {picture}; end it in .png or .jpg")

    model = load_as(gg.Detector, arguments)
    results, failed = [], set[str | None]()
    sources = images[0] if is_one else images
    for found in model.stream(sources, arguments.threshold, iou=arguments.iou, every=arguments.every):
        is_drawn = bool(pictures) and found.error is None and found.source not in failed
        if found.error is not None:
            failed.add(found.source)
        try:
            if is_drawn:
                save_picture(found, pictures[str(found.source)])
        except (gg.FormatError, gg.FileError) as error:
            if is_one:
                raise
            logging.getLogger("ggml_cy").warning("%s", error)
            failed.add(found.source)
        if arguments.json:
            results.append(described(found))
        elif found.error is None:
            print_objects(found)
    if arguments.json:
        print(json.dumps(results))
    if failed:
        action = "read and drawn on" if pictures else "read"
        raise gg.FormatError(f"{len(failed)} of {len(images)} files could not be {action}")


COMMANDS: dict[str, Command] = {"detect": (describe_detect, detect)}
