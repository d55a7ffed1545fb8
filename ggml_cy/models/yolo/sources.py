"""The pictures in lists, folders and videos."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ggml_cy._base.errors import ArgumentError, Error, FileError, FormatError, ShapeError, UnsupportedError, file_error
from ggml_cy.media import orientation
from ggml_cy.media.containers import Media
from ggml_cy.media.extras import blaming_the_file, import_extra, is_file, name_of, open_input
from ggml_cy.media.images import NotAnImage, Picture, rewindable
from ggml_cy.models.yolo.images import read_image_file, read_picture

# A folder's other files are passed over. HEIC is listed so that such photos are reported.
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".avif", ".jp2"}
SUFFIXES |= {".heic", ".heif"}
VIDEO_FORMATS = "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg"  # FFmpeg's names; it would take text for a video too
HEIC_BRANDS = (b"ftyphei", b"ftypmif", b"ftypmsf")


class Frame(NamedTuple):
    picture: Picture | None
    source: str | None
    time: float | None = None
    error: Error | None = None


def _path_of(source: object) -> str | None:
    return os.fsdecode(source) if isinstance(source, str | os.PathLike) else None


def is_folder(source: object) -> bool:
    return os.path.isdir(_path_of(source) or "")


def photos_in(folder: str | os.PathLike[str]) -> list[str]:
    """In order of name, without hidden files and subfolders."""
    try:
        paths = sorted(Path(os.fsdecode(folder)).iterdir())
    except OSError as error:
        raise file_error(error, "read", folder) from None
    photos = [path for path in paths if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")]
    # A broken link is kept, to be reported. A pipe would be waited for.
    return [str(path) for path in photos if os.path.isfile(path) or not os.path.exists(path)]


def _video_frames(file: BinaryIO, source: object, every: float, not_an_image: NotAnImage) -> Iterator[Frame]:
    file.seek(0)
    if file.read(11)[4:] in HEIC_BRANDS:  # FFmpeg would give its tiles as frames
        raise not_an_image
    file.seek(0)
    try:
        av = import_extra("av", "audio")
    except UnsupportedError as error:
        raise FormatError(f"{not_an_image}. If it is a video, {error}") from None
    try:
        video = Media(av, file, name_of(source), "video", format_whitelist=VIDEO_FORMATS)
    except av.FFmpegError:
        raise FormatError(f"{not_an_image}; nor is it a video") from None
    with contextlib.closing(video):
        if video.stream is None:
            raise FormatError(f"{name_of(source)} has no pictures")
        last_period, has_frames = None, False
        for frame in video.frames():
            time = round((frame.time or 0) - video.origin, 6)
            period = math.floor(time / every + 1e-6) if every else None
            if period is None or period != last_period:
                with blaming_the_file(f"FFmpeg cannot convert the colours of {name_of(source)} to RGB"):
                    stored = frame.to_ndarray(format="rgb24")
                pixels = orientation.of_frame(av, frame).upright(stored)
                yield Frame(read_picture(pixels), _path_of(source), time)
            last_period, has_frames = period, True
        if not has_frames:
            raise FormatError(f"{name_of(source)} has no pictures")


def frames_of_one(source: Any, every: float) -> Iterator[Frame]:
    """Of an image or a video."""
    if not is_file(source):
        yield Frame(read_picture(source), None)
        return
    with open_input(source) as opened, blaming_the_file(f"{name_of(source)} cannot be read"):
        file = rewindable(opened)
        try:
            yield Frame(read_image_file(file, name_of(source)), _path_of(source))
        except NotAnImage as error:
            yield from _video_frames(file, source, every, error)


def frames_of_many(sources: list[Any], every: float) -> Iterator[Frame]:
    """A file that cannot be read gives a frame with its error."""
    for given in sources:
        try:
            if is_folder(given):
                yield from frames_of_many(photos_in(given), every)
            else:
                yield from frames_of_one(given, every)
        except (FileError, FormatError, ArgumentError, ShapeError) as error:
            yield Frame(None, _path_of(given), error=error)
