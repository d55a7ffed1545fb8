"""The base of every encoder of pictures, and the registry of them."""

import abc
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import ArgumentError, FileError, ShapeError, StateError
from ggml_cy._base.settings import Settings
from ggml_cy._core import GGUF, Tensor
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.vision.pixels import RGB, Pixels
from ggml_cy.models.vision.runner import Runner, Work
from ggml_cy.models.weights import Weights
from ggml_cy.nn import Module

PREFIX = "clip.vision."  # of an encoder's settings in an mmproj file


@dataclass(frozen=True, eq=False)
class Piece:
    """A run of `filler` tokens, whose embeddings come from a picture or from one of its tiles.

    `encode()` gives a generator that yields between slices of work, and returns f32 rows of shape (n_tokens, n, width).
    Of each token's n rows, the first replaces its embedding, and the others are DeepStack's. `grid` is (rows, columns)
    if the text model gives the tokens positions on several axes. With `is_two_way`, they all see each other.
    """

    n_tokens: int
    filler: str
    encode: Callable[[], Work]
    grid: tuple[int, int] | None = None
    is_two_way: bool = False


Layout = list[str | Piece]  # what stands for a picture in a prompt: texts of markers, and pieces


class OpenFile:
    """The file that an encoder's weights stay in until the first picture."""

    def __init__(self, file: GGUF) -> None:
        self.file = file
        self.path = os.path.abspath(file.path)
        self.state = os.stat(self.path)

    def check_unchanged(self) -> None:
        """A file that was deleted or replaced is still mapped. One that was written over would give garbage."""
        try:
            now = os.stat(self.path)
        except OSError:
            return
        is_changed = (now.st_size, now.st_mtime_ns) != (self.state.st_size, self.state.st_mtime_ns)
        if is_changed and os.path.samestat(now, self.state):
            raise FileError(f"{self.path} has changed since the model was loaded; load it again")


class VisionEncoder(Module, abc.ABC):
    """Turns a picture into embeddings for a language model. There is a subclass for each type of projector.

    `settings` are an mmproj file's keys under "clip.vision.", and `weights` its tensors. Building an encoder reads no
    weight, and so takes no memory.
    """

    projector_type: ClassVar[str]  # clip.projector_type in an mmproj file
    model_types: ClassVar[tuple[str, ...]]  # in the config.json of checkpoints that have this encoder
    ollama_names: ClassVar[tuple[str, ...]] = ()  # general.architecture of Ollama's files that have it
    placeholder: ClassVar[str]  # what the chat template writes for a picture
    usual_resampling: ClassVar[str]  # Pillow's filter, unless the file names one
    # Patterns of the checkpoint's names, less "model." and ".weight" or ".bias", and their names in an mmproj file.
    # None drops a tensor.
    renames: ClassVar[dict[str, str | None]]

    def __init__(self, settings: Settings, weights: Weights, runner: Runner) -> None:
        self.runner = runner
        self.file: OpenFile | None = None
        self.pixels = Pixels.read(settings, self.usual_resampling)
        self.patch_size: int = settings.count("patch_size")
        self.width: int = settings.count("embedding_length")
        self.text_width: int = settings.count("projection_dim")

    @abc.abstractmethod
    def lay_out(self, rgb: RGB, max_tokens: int | None) -> Layout:
        """What `prepare` gives. It is quick: even resizing waits for `encode`, which a cached picture never needs.

        If no layout is within `max_tokens`, it gives the smallest, which `prepare` then refuses. A piece's rows may
        have the shape (n_tokens, width).
        """

    @classmethod
    @abc.abstractmethod
    def import_checkpoint(cls, config: Settings, processor: Settings, weights: dict[str, Weight]) -> dict[str, Any]:
        """Rearrange the weights, which already have their new names, and return the settings, without their prefix.

        `config` is the whole config.json, and `processor` has the settings of the processor and its image processor.
        """

    @classmethod
    def import_ollama(cls, settings: Settings, tensors: dict[str, Tensor]) -> dict[str, Any]:
        """The same for Ollama's file, whose `settings` are the keys under its architecture's name."""
        raise NotImplementedError

    def prepare(self, rgb: RGB, max_tokens: int | None = None) -> Layout:
        """The layout of a picture, which is uint8 of shape (height, width, 3) and must not change afterwards.

        `max_tokens` bounds the tokens of all its pieces together. The markers around them do not count.
        """
        if not (isinstance(rgb, np.ndarray) and rgb.dtype == np.uint8 and rgb.shape[2:] == (3,) and rgb.size):
            raise ShapeError("a picture must be an array of uint8 with the shape (height, width, 3), and not empty")
        if max_tokens is not None:
            max_tokens = checked_count(max_tokens, "max_image_tokens", 1)
        layout = self.lay_out(rgb, max_tokens)

        n_tokens = sum(part.n_tokens for part in layout if isinstance(part, Piece))
        if max_tokens is not None and n_tokens > max_tokens:
            raise ArgumentError(
                f"max_image_tokens is {max_tokens}, but this model needs at least {n_tokens} tokens for a picture of "
                f"{rgb.shape[1]}x{rgb.shape[0]}"
            )
        return [
            dataclasses.replace(part, encode=functools.partial(self._encode, part)) if isinstance(part, Piece) else part
            for part in layout
        ]

    def _encode(self, piece: Piece) -> Work:
        if file := self.file:
            file.check_unchanged()
        rows = yield from piece.encode()
        if file:
            file.file.close()  # the weights are packed by now, and this copies the few others
            self.file = None
        if not np.isfinite(rows).all():
            raise StateError("the encoder of pictures gave numbers that are not finite; its weights may be damaged")
        return rows.reshape(piece.n_tokens, -1, self.text_width)

    def close(self) -> None:
        """Frees the plans. The weights and the file go with the last reference to the encoder."""
        self.runner.plans.clear()


ENCODERS: dict[str, type[VisionEncoder]] = {}  # by type of projector

Registered = TypeVar("Registered", bound=type[VisionEncoder])


def register_encoder(encoder: Registered) -> Registered:
    """A class decorator."""
    ENCODERS[encoder.projector_type] = encoder
    return encoder


def vision_settings(keys: Mapping[str, Any], source: object) -> Settings:
    """From keys without their prefix."""
    return Settings({PREFIX + key: value for key, value in keys.items()}, source, PREFIX)
