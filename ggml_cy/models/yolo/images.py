"""Reading photos, fitting them to the network, and drawing on them."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._errors import ArgumentError, DTypeError, FormatError, ShapeError
from ggml_cy._locks import delays_fork
from ggml_cy.models.extras import import_extra, open_input
from ggml_cy.models.yolo.detection import Detection

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")  # not EPS, which runs a program
Pixels = NDArray[np.uint8]


def _upright_rgb(image: "Image") -> Pixels:
    with delays_fork:
        from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these to 8 bits, not scale them
        levels = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode != "F" else 1 if levels.max() <= 1 else 255
        image = Image.fromarray(np.rint(levels.clip(0, white) * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def read_image(source: Any) -> Pixels:
    """(height, width, 3), from a path, a Pillow image or such an array."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8:
            raise DTypeError(f"expected pixels of type uint8, got {source.dtype}")
        if source.ndim != 3 or source.shape[2] != 3 or not source.size:
            raise ShapeError(f"expected pixels of shape (height, width, 3), got {source.shape}")
        return source
    if not isinstance(source, str | os.PathLike) and not type(source).__module__.startswith("PIL."):
        raise DTypeError(f"expected a path, a Pillow image or an array of pixels, got {type(source).__name__}")
    pillow = import_extra("PIL.Image", "vision")
    if isinstance(source, pillow.Image):
        return read_image(_upright_rgb(source))
    with open_input(source) as file:
        try:
            with delays_fork:  # Pillow imports its readers here
                image = pillow.open(file, formats=FORMATS)
            return _upright_rgb(image)
        except pillow.UnidentifiedImageError:
            raise FormatError(f"{source} is not an image in one of these formats: {', '.join(FORMATS)}") from None
        except pillow.DecompressionBombError:
            raise ArgumentError(f"{source} is over the limit of {2 * pillow.MAX_IMAGE_PIXELS} pixels") from None
        except (OSError, ValueError, SyntaxError, EOFError) as error:
            raise FormatError(f"{source} is damaged or incomplete: {error}") from None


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
