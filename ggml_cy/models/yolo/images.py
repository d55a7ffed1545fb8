"""Fitting photos to the network, and drawing on them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.locks import delays_fork
from ggml_cy.media import images
from ggml_cy.media.extras import import_extra
from ggml_cy.media.images import Picture as Picture
from ggml_cy.media.images import Pixels
from ggml_cy.media.images import read_image as read_image
from ggml_cy.models.yolo.detection import Detection

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_PIXELS, REDUCED_SIDE = 25_000_000, 2000  # a larger photo is thinned out as it is read


def _limits() -> images.Limits:
    return images.Limits(reduced_above=MOST_PIXELS, reduced_side=REDUCED_SIDE)


def read_picture(source: Any) -> Picture:
    return images.read_picture(source, _limits())


def read_image_file(file: BinaryIO, name: str) -> Picture:
    return images.read_image_file(file, name, _limits())


def _resized(values: NDArray[Any], axis: int, size: int) -> NDArray[Any]:
    """Darknet's resize: linear, with the corners aligned and no antialiasing."""
    if size == values.shape[axis]:
        return values
    places = np.linspace(0, values.shape[axis] - 1, size)
    weights = (places % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    before, after = (values.take(side(places).astype(int), axis).astype(np.float32) for side in (np.floor, np.ceil))
    return before + (after - before) * weights


def letterbox(pixels: Pixels, side: int) -> tuple[NDArray[np.float32], tuple[int, int, int, int]]:
    """The image from 0 to 1, centred on a grey square, and its left, top, width and height there."""
    height, width = (max(1, length * side // max(pixels.shape[:2])) for length in pixels.shape[:2])
    left, top = (side - width) // 2, (side - height) // 2
    square = np.multiply(_resized(_resized(pixels, 0, height), 1, width), np.float32(1 / 255), dtype=np.float32)
    if width != height:
        square = np.pad(square, [(top, side - height - top), (left, side - width - left), (0, 0)], constant_values=0.5)
    return square, (left, top, width, height)


def draw(pixels: Pixels, detections: Iterable[Detection]) -> "Image":
    import_extra("PIL", "vision")
    with delays_fork:
        from PIL import Image, ImageDraw, ImageFont

    image = Image.fromarray(pixels)
    pen, unit = ImageDraw.Draw(image), max(1, round(max(image.size) / 400))
    font, is_taken = ImageFont.load_default(6 * unit + 5), np.zeros(pixels.shape[:2], bool)
    coloured = [(found, f"hsl({found.class_id * 137 % 360}, 90%, 70%)") for found in detections]
    for found, colour in coloured:
        pen.rectangle(found.box, outline=colour, width=unit)
    for found, colour in coloured:
        text = f"{found.label} {found.score:.0%}"
        width, height = pen.textlength(text, font) + 2 * unit, 8 * unit + 6
        x, top = int(max(0, min(found.box[0], image.width - width))), int(max(0, found.box[1] - height))
        across, rows = slice(x, x + int(width)), range(top, top + 8 * height, height)  # a label gives way downwards
        y = next((y for y in rows if not is_taken[y : y + height, across].any()), top)
        is_taken[y : y + height, across] = True
        pen.rectangle((x, y, x + width, y + height), colour)
        pen.text((x + unit, y + height / 2), text, "black", font, anchor="lm")
    return image
