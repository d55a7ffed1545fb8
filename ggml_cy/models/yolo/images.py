"""Reading photos, fitting them to the network, and drawing on them."""

import io
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import ArgumentError, DTypeError, FormatError, ShapeError
from ggml_cy._base.locks import delays_fork
from ggml_cy.media import orientation
from ggml_cy.media.extras import blaming_the_file, import_extra, is_file, name_of, open_input
from ggml_cy.models.yolo.detection import Detection

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")  # not EPS, which runs a program
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
MOST_PIXELS, REDUCED_SIDE = 25_000_000, 2000  # a larger image is thinned out to that side, or a little more
Pixels = NDArray[np.uint8]


def _rgb(image: "Image") -> Pixels:
    with delays_fork:
        from PIL import Image

    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these to 8 bits, not scale them
        levels = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode != "F" else 1 if levels.max() <= 1 else 255
        image = Image.fromarray(np.rint(levels.clip(0, white) * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


class NotAnImage(FormatError):
    """It may be a video."""


class Picture(NamedTuple):
    pixels: Pixels
    size: tuple[int, int]  # the upright width and height, before any reduction


def _checked_pixels(pixels: NDArray[Any]) -> Pixels:
    if pixels.dtype != np.uint8:
        raise DTypeError(f"expected pixels of type uint8, got {pixels.dtype}")
    if pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise ShapeError(f"expected pixels of shape (height, width, 3), got {pixels.shape}")
    return pixels


def _picture(image: "Image", reduces: bool, is_ours: bool) -> Picture:
    """A huge image is reduced before it is converted, and a JPEG that we have opened even as it is decoded."""
    width, height = image.size
    step = max(width, height) // REDUCED_SIDE if reduces and width * height > MOST_PIXELS else 1
    is_drafted = is_ours and step > 1 and image.draft(None, (max(width // step, 1), max(height // step, 1)))
    image.load()  # which turns a TIFF upright, and removes its tag
    if not is_drafted:
        width, height = image.size
    if not (width and height):
        raise ValueError("it has no pixels")
    stored = orientation.of_photo(image)
    if step > 1:
        reduced = max(width // step, 1), max(height // step, 1)
        image = image.resize(reduced, import_extra("PIL.Image", "vision").Resampling.NEAREST)
    return Picture(stored.upright(_rgb(image)), (height, width) if stored.transposes else (width, height))


def _decoded(pillow: Any, file: BinaryIO, reduces: bool) -> Picture:
    with delays_fork, warnings.catch_warnings():  # Pillow imports its readers here
        warnings.simplefilter("ignore", pillow.DecompressionBombWarning)  # at half of its limit
        image = pillow.open(file, formats=FORMATS)
    return _picture(image, reduces, is_ours=True)


def _without_end_marker(pillow: Any, file: BinaryIO, reduces: bool) -> Picture | None:
    """A JPEG that lacks only that has all its pixels, so they do not depend on what comes before the marker."""
    file.seek(0)
    if (data := file.read(2)) != JPEG_START:
        return None
    data += file.read()
    plain, padded = (
        _decoded(pillow, io.BytesIO(data + filler + JPEG_END), reduces) for filler in (b"", b"\xa5" * 4096)
    )
    return plain if np.array_equal(plain.pixels, padded.pixels) else None


def read_image_file(file: BinaryIO, name: str, reduces: bool) -> Picture:
    pillow = import_extra("PIL.Image", "vision")
    with blaming_the_file(f"{name} is damaged or incomplete"):
        try:
            return _decoded(pillow, file, reduces)
        except pillow.UnidentifiedImageError:
            raise NotAnImage(f"{name} is not an image in one of these formats: {', '.join(FORMATS)}") from None
        except pillow.DecompressionBombError:
            raise ArgumentError(f"{name} is over the limit of {2 * pillow.MAX_IMAGE_PIXELS} pixels") from None
        except OSError as error:
            if "truncated" in str(error) and (picture := _without_end_marker(pillow, file, reduces)):
                return picture
            raise


def rewindable(file: BinaryIO) -> BinaryIO:
    """One that starts at offset 0, as Pillow assumes."""
    return file if getattr(file, "seekable", bool)() and file.tell() == 0 else io.BytesIO(file.read())


def read_picture(source: Any, reduces: bool = True) -> Picture:
    """From a file, a Pillow image or an array of (height, width, 3)."""
    if isinstance(source, np.ndarray):
        return Picture(_checked_pixels(source), (source.shape[1], source.shape[0]))
    if is_file(source):
        with open_input(source) as file:
            return read_image_file(rewindable(file), name_of(source), reduces)
    if not any(kind.__module__ == "PIL.Image" and kind.__name__ == "Image" for kind in type(source).__mro__):
        raise DTypeError(f"expected a file, a Pillow image or an array of pixels, got {type(source).__name__}")
    with blaming_the_file("the image is damaged or incomplete"):  # Pillow reads its file only now
        return _picture(source, reduces, is_ours=False)


def read_image(source: Any) -> Pixels:
    """At its full size."""
    return read_picture(source, reduces=False).pixels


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
