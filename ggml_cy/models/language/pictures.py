"""From the pictures in messages to the spans of a prompt.

Each turn brings all the old pictures again, and the cache usually has their tokens. So what a file takes in a prompt
is remembered by its hash, and it is decoded again only if the scheduler asks for its rows.
"""

import base64
import contextlib
import functools
import hashlib
import io
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ggml_cy._base.errors import ArgumentError, Error, FormatError
from ggml_cy._base.locks import Guarded
from ggml_cy.generation.prompt import Encoding, Span
from ggml_cy.media.extras import blaming_the_file, is_file, name_of, open_input
from ggml_cy.media.images import Limits, Pixels, read_image, read_image_file
from ggml_cy.text.messages import DataUrl, ImagePart

if TYPE_CHECKING:
    from ggml_cy.models.vision import Layout, VisionEncoder

LIMITS = Limits(refused_above=8192 * 8192)
MAX_FILE_BYTES = 256 << 20
MAX_REMEMBERED = 4096  # files
MAX_HELD_BYTES = 256 << 20  # of pixels that wait to be encoded. Further pictures wait as their files
URL_SAFE_LETTERS = bytes.maketrans(b"-_", b"+/")


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    """An error keeps its class and its errno, and its message starts with the place."""
    try:
        yield
    except Error as error:
        error.args = (f"{place}: {error}",)
        raise


def _bytes_in(url: DataUrl) -> bytes:
    """The media type is passed over: clients often name a wrong one, and the file says what it is."""
    header, _, letters = url.text.partition(",")
    if not header.lower().endswith(";base64"):
        raise FormatError("the URL must start like 'data:image/jpeg;base64,'")
    try:
        plain = letters.encode("ascii").translate(URL_SAFE_LETTERS, delete=b"\r\n\t").rstrip(b"= ")
        return base64.b64decode(plain + b"=" * (-len(plain) % 4), validate=True)
    except ValueError:
        raise FormatError("the data: URL is not valid base64") from None


def file_bytes(source: Any) -> bytes:
    """An open file is read from its start, as Pillow does, since a conversation brings it again at each turn."""
    name = name_of(source)
    with open_input(source) as file, blaming_the_file(f"{name} cannot be read"):
        if getattr(file, "seekable", bool)():
            file.seek(0)
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ArgumentError(f"{name} is over the limit of {MAX_FILE_BYTES} bytes")
    return data


def _hash_of(file: bytes | DataUrl) -> bytes:
    if isinstance(file, DataUrl):
        return b"url" + hashlib.sha256(file.text.encode(errors="surrogatepass")).digest()
    return hashlib.sha256(file).digest()


def _decoded(file: bytes | DataUrl, name: str) -> Pixels:
    """A URL stays a text until now, so that the many choices of one request share it."""
    data = _bytes_in(file) if isinstance(file, DataUrl) else file
    return np.ascontiguousarray(read_image_file(io.BytesIO(data), name, LIMITS).pixels)


class Shape(NamedTuple):
    """An encoder's `Piece`, less its pixels."""

    n_tokens: int
    filler: str
    grid: tuple[int, int] | None
    is_two_way: bool
    digest: bytes


Outline = list[str | Shape]  # a layout that is small enough to remember


def _outline(layout: "Layout", pixels: Pixels, max_tokens: int | None) -> Outline:
    of_pixels = hashlib.sha256(pixels.data).digest()
    outline: Outline = []
    for index, item in enumerate(layout):
        if isinstance(item, str):
            outline.append(item)
            continue
        digest = hashlib.sha256(repr((of_pixels, pixels.shape, max_tokens, index)).encode()).digest()
        outline.append(Shape(item.n_tokens, item.filler, item.grid, item.is_two_way, digest))
    return outline


@dataclass(frozen=True)
class PictureRun:
    """The tokens of one piece, before their place in the prompt is known."""

    shape: Shape
    encode: Callable[[], Encoding]

    @property
    def n_tokens(self) -> int:
        return self.shape.n_tokens

    @property
    def filler(self) -> str:
        return self.shape.filler

    def span_at(self, start: int) -> Span:
        shape = self.shape
        return Span(
            start=start,
            length=shape.n_tokens,
            digest=shape.digest,
            encode=self.encode,
            grid=shape.grid,
            is_two_way=shape.is_two_way,
        )


class WaitingPicture:
    """One picture of one request. It has a layout, and so its pixels, only until its last piece is encoded."""

    def __init__(self, encoder: "VisionEncoder", read: Callable[[], Pixels], max_tokens: int | None) -> None:
        self.encoder, self.read, self.max_tokens = encoder, read, max_tokens
        self.layout: Layout | None = None
        self.n_bytes = 0  # that the layout holds

    def prepare(self) -> Outline:
        pixels = self.read()
        self.layout, self.n_bytes = self.encoder.prepare(pixels, self.max_tokens), pixels.nbytes
        return _outline(self.layout, pixels, self.max_tokens)

    def release(self) -> None:
        self.layout, self.n_bytes = None, 0

    def _encode(self, index: int) -> Encoding:
        layout = self.layout
        if layout is None:
            layout = self.layout = self.encoder.prepare(self.read(), self.max_tokens)
            yield None
        piece = layout[index]
        assert not isinstance(piece, str)
        rows = yield from piece.encode()
        if all(isinstance(item, str) for item in layout[index + 1 :]):
            self.release()
        return rows

    def runs(self, outline: Outline) -> list[str | PictureRun]:
        return [
            item if isinstance(item, str) else PictureRun(item, functools.partial(self._encode, index))
            for index, item in enumerate(outline)
        ]


class PictureReader(Guarded):
    """A model's. It keeps no file and no pixels: those belong to the requests."""

    def __init__(self, encoder: "VisionEncoder") -> None:
        super().__init__()
        self.encoder = encoder
        self._outlines: dict[tuple[bytes, int | None], Outline] = {}  # the least recently used first
        self._holders: weakref.WeakSet[WaitingPicture] = weakref.WeakSet()

    def _of_file(self, file: bytes | DataUrl, name: str, max_tokens: int | None) -> list[str | PictureRun]:
        picture = WaitingPicture(self.encoder, functools.partial(_decoded, file, name), max_tokens)
        key = _hash_of(file), max_tokens
        outline = self._outlines.get(key) or picture.prepare()  # outside the lock, as it is slow
        with self._lock:
            self._outlines.pop(key, None)
            self._outlines[key] = outline
            if len(self._outlines) > MAX_REMEMBERED:
                del self._outlines[next(iter(self._outlines))]
            if picture.n_bytes:
                self._holders.add(picture)
                if sum(one.n_bytes for one in self._holders) > MAX_HELD_BYTES:
                    picture.release()
                    self._holders.remove(picture)
        return picture.runs(outline)

    def _of_pixels(self, source: Any, max_tokens: int | None) -> list[str | PictureRun]:
        pixels = np.array(read_image(source, LIMITS), order="C")  # a copy, as a camera's buffer is soon written again
        picture = WaitingPicture(self.encoder, lambda: pixels, max_tokens)
        return picture.runs(picture.prepare())

    def lay_out(self, part: ImagePart, max_tokens: int | None) -> list[str | PictureRun]:
        """What replaces the picture's placeholder. Nothing is encoded yet."""
        with blaming(part.place):
            if isinstance(part.source, DataUrl):
                return self._of_file(part.source, "the file", max_tokens)
            if is_file(part.source):
                return self._of_file(file_bytes(part.source), name_of(part.source), max_tokens)
            return self._of_pixels(part.source, max_tokens)
