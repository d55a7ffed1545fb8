"""Reading a picture as upright RGB, from a file, a Pillow image or an array."""

import io
import math
import warnings
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import ArgumentError, DTypeError, FormatError, ShapeError
from ggml_cy._base.locks import delays_fork
from ggml_cy.media import orientation
from ggml_cy.media.extras import blaming_the_file, import_extra, is_file, name_of, open_input

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")  # not EPS, which runs a program
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
Pixels = NDArray[np.uint8]  # (height, width, 3)


class NotAnImage(FormatError):
    """It may be a video."""


class Limits(NamedTuple):
    """In pixels. Pillow has a limit of its own, which always holds."""

    refused_above: float = math.inf  # before the image is decoded
    reduced_above: float = math.inf
    reduced_side: int = 1  # the longer side that such an image gets, or a little more


NO_LIMITS = Limits()


class Picture(NamedTuple):
    pixels: Pixels
    size: tuple[int, int]  # the upright width and height, before any reduction


def _check_size(width: int, height: int, name: str, limits: Limits) -> None:
    if width * height > limits.refused_above:
        raise ArgumentError(f"{name} has {width} x {height} pixels, which is over the limit of {limits.refused_above}")


def _checked_pixels(pixels: NDArray[Any]) -> Pixels:
    if pixels.dtype != np.uint8:
        raise DTypeError(f"expected pixels of type uint8, got {pixels.dtype}")
    if pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise ShapeError(f"expected pixels of shape (height, width, 3), got {pixels.shape}")
    return pixels


def _grey_in_eight_bits(image: "Image") -> Pixels:
    """Of 16 bits, or of floats. Pillow would clip these, not scale them."""
    levels = np.nan_to_num(np.asarray(image, np.float32))
    white = 65535
    if image.mode == "F":
        white = 1 if levels.max() <= 1 else 255
    return np.rint(levels.clip(0, white) * (255 / white)).astype(np.uint8)


def _rgb(image: "Image") -> Pixels:
    """What is transparent is laid on white. The colour under it is often black, as is the text on it."""
    pillow = import_extra("PIL.Image", "vision")
    if image.mode.startswith("I") or image.mode == "F":
        image = pillow.fromarray(_grey_in_eight_bits(image))
    if image.has_transparency_data:
        image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image)


def _picture(image: "Image", limits: Limits, is_ours: bool) -> Picture:
    """A huge image is reduced before it is converted, and a JPEG that we have opened even as it is decoded."""
    width, height = image.size
    step = 1
    if width * height > limits.reduced_above:
        step = max(width, height) // limits.reduced_side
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
    size = (height, width) if stored.transposes else (width, height)
    return Picture(stored.upright(_rgb(image)), size)


def _opened(file: BinaryIO) -> "Image":
    """Only its header has been read."""
    pillow = import_extra("PIL.Image", "vision")
    with delays_fork, warnings.catch_warnings():  # Pillow imports its readers here
        warnings.simplefilter("ignore", pillow.DecompressionBombWarning)  # at half of its limit
        return pillow.open(file, formats=FORMATS)


def _without_end_marker(file: BinaryIO, limits: Limits) -> Picture | None:
    """A JPEG that lacks only that has all its pixels, so they do not depend on what comes before the marker."""
    file.seek(0)
    if (data := file.read(2)) != JPEG_START:
        return None
    data += file.read()
    plain = _picture(_opened(io.BytesIO(data + JPEG_END)), limits, is_ours=True)
    padded = _picture(_opened(io.BytesIO(data + b"\xa5" * 4096 + JPEG_END)), limits, is_ours=True)
    return plain if np.array_equal(plain.pixels, padded.pixels) else None


def read_image_file(file: BinaryIO, name: str, limits: Limits) -> Picture:
    pillow = import_extra("PIL.Image", "vision")
    with blaming_the_file(f"{name} is damaged or incomplete"):
        try:
            image = _opened(file)
            _check_size(image.width, image.height, name, limits)
            return _picture(image, limits, is_ours=True)
        except pillow.UnidentifiedImageError:
            raise NotAnImage(f"{name} is not an image in one of these formats: {', '.join(FORMATS)}") from None
        except pillow.DecompressionBombError:
            limit = min(2 * pillow.MAX_IMAGE_PIXELS, limits.refused_above)
            raise ArgumentError(f"{name} is over the limit of {limit} pixels") from None
        except OSError as error:
            if "truncated" in str(error) and (picture := _without_end_marker(file, limits)):
                return picture
            raise


def rewindable(file: BinaryIO) -> BinaryIO:
    """One that starts at offset 0, as Pillow assumes."""
    if getattr(file, "seekable", bool)() and file.tell() == 0:
        return file
    return io.BytesIO(file.read())


def _is_pillow_image(source: object) -> bool:
    """Without importing Pillow, which may be missing."""
    return any(kind.__module__ == "PIL.Image" and kind.__name__ == "Image" for kind in type(source).__mro__)


def read_picture(source: Any, limits: Limits) -> Picture:
    """From a file, a Pillow image or an array."""
    if isinstance(source, np.ndarray):
        height, width, _ = _checked_pixels(source).shape
        _check_size(width, height, "the array", limits)
        return Picture(source, (width, height))
    if is_file(source):
        with open_input(source) as file:
            return read_image_file(rewindable(file), name_of(source), limits)
    if not _is_pillow_image(source):
        raise DTypeError(f"expected a file, a Pillow image or an array of pixels, got {type(source).__name__}")
    _check_size(source.width, source.height, "the image", limits)
    with blaming_the_file("the image is damaged or incomplete"):  # Pillow reads its file only now
        return _picture(source, limits, is_ours=False)


def read_image(source: Any, limits: Limits = NO_LIMITS) -> Pixels:
    return read_picture(source, limits).pixels


def media_type_of(data: bytes) -> str:
    """Of a file that can be read, such as "image/png"."""
    pillow = import_extra("PIL.Image", "vision")
    kind = _opened(io.BytesIO(data)).format
    return pillow.MIME["JPEG" if kind == "MPO" else kind]  # a camera's JPEG with a second picture after it
