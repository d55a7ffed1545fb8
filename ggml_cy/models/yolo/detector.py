"""The object detector that `load` returns."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.checks import checked_fraction, checked_non_negative
from ggml_cy._base.errors import ArgumentError
from ggml_cy._core import GGUF, Backend, Context, Graph, Plan
from ggml_cy.models.model import Model
from ggml_cy.models.weights import Weights
from ggml_cy.models.yolo.detection import Detection, Detections
from ggml_cy.models.yolo.images import Picture, letterbox, read_picture
from ggml_cy.models.yolo.labels import COCO
from ggml_cy.models.yolo.network import HEADS, SIDE, read_network
from ggml_cy.models.yolo.sources import Frame, frames_of_many, frames_of_one, is_folder

Floats = NDArray[np.floating[Any]]


def _sigmoid(x: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(x / 2)


def candidates(head: Floats, anchors: list[tuple[int, int]], threshold: float) -> tuple[Floats, Floats]:
    """Boxes, (n, 4) on the square, and their scores, (n, classes), for the cells that may hold an object."""
    cells = head.reshape(len(anchors), -1, *head.shape[-2:])
    anchor, row, column = (_sigmoid(cells[:, 4]) > threshold).nonzero()
    values = cells[anchor, :, row, column].astype(np.float64)
    centres = (np.stack([column, row], 1) + _sigmoid(values[:, :2])) * SIDE / head.shape[-1]
    halves = np.exp(values[:, 2:4]) * np.array(anchors)[anchor] / 2
    return np.hstack([centres - halves, centres + halves]), _sigmoid(values[:, 4:5]) * _sigmoid(values[:, 5:])


def without_overlaps(boxes: Floats, scores: Floats, threshold: float, max_iou: float) -> list[int]:
    """The boxes above the threshold, less each that overlaps a better one that was kept."""
    left = (scores > threshold).nonzero()[0]
    left, kept = left[np.argsort(-scores[left], kind="stable")], []
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    while left.size:
        best, left = left[0], left[1:]
        kept.append(int(best))
        sides = np.minimum(boxes[left, 2:], boxes[best, 2:]) - np.maximum(boxes[left, :2], boxes[best, :2])
        shared = sides.clip(0).prod(1)
        left = left[shared <= max_iou * (areas[left] + areas[best] - shared)]
    return kept


class Detector(Model):
    """A model that finds objects in images."""

    _kind = "an object detector"
    _layer_names = (r"l([0-9]+)_",)

    def __init__(
        self,
        file: GGUF,
        *,
        n_threads: int | None = None,
        backend: str | Backend = "auto",
        gpu_layers: int | None = None,
    ) -> None:
        super().__init__(file, n_threads, backend, gpu_layers)
        self.labels: tuple[str, ...] = COCO
        self._network = read_network(Weights(file.tensors, file.path))
        # Every picture is letterboxed to one size, so one plan serves them all.
        image = Context().input((1, SIDE, SIDE, 3), name="image")
        self._plan = self._planner.plan(Graph(*self._network(image.transpose((0, 3, 1, 2)))))

    def _main_plans(self) -> list[Plan]:
        return [self._plan]

    def raw_outputs(self, image: Any) -> tuple[NDArray[np.float32], ...]:
        """The two heads before any sigmoid, (1, 255, 13, 13) and (1, 255, 26, 26), for the letterboxed image."""
        return self._plan.compute({"image": letterbox(read_picture(image).pixels, SIDE)[0][None]})

    def detect(self, image: Any, threshold: float = 0.5, *, iou: float = 0.45, every: float = 0.0) -> Any:
        """The `Detections` in a file, a Pillow image or an array of (height, width, 3) uint8.

        A file is a path, bytes or an open binary file. A list, a folder of photos or a video gives a list with the
        `Detections` of each picture. There, a file that cannot be read gets a warning and an `error`, and does not
        raise. `every` is the seconds between the frames of a video; 0 takes all.

        Each object scores above `threshold`. Of two boxes of one class whose intersection over union exceeds `iou`,
        only the better is kept.
        """
        results = list(self.stream(image, threshold, iou=iou, every=every))
        is_several = isinstance(image, list | tuple) or is_folder(image) or not results or results[0].time is not None
        return results if is_several else results[0]

    def stream(
        self, image: Any, threshold: float = 0.5, *, iou: float = 0.45, every: float = 0.0
    ) -> Iterator[Detections]:
        """The `Detections` of each picture as they come. For the arguments, see `detect`."""
        threshold, iou = checked_fraction(threshold, "threshold"), checked_fraction(iou, "iou")
        if 0 < (every := checked_non_negative(every, "every")) < 1e-6:
            raise ArgumentError(f"every must be 0, or at least a microsecond; got {every}")
        if isinstance(image, list | tuple):
            frames = frames_of_many(list(image), every)
        else:
            frames = frames_of_many([image], every) if is_folder(image) else frames_of_one(image, every)
        return (self._result(frame, threshold, iou) for frame in frames)

    def _result(self, frame: Frame, threshold: float, iou: float) -> Detections:
        if frame.picture is None:
            logging.getLogger("ggml_cy").warning("%s", frame.error)
            return Detections((), frame.source, error=str(frame.error))
        return Detections(self._objects(frame.picture, threshold, iou), frame.source, frame.time)

    def _objects(self, picture: Picture, threshold: float, iou: float) -> list[Detection]:
        square, (left, top, width, height) = letterbox(picture.pixels, SIDE)
        outputs = zip(self._plan.compute({"image": square[None]}), HEADS.values(), strict=True)
        boxes, scores = map(np.vstack, zip(*(candidates(*output, threshold) for output in outputs), strict=True))
        placed = ((boxes - [left, top] * 2) / ([width, height] * 2)).clip(0, 1) * (picture.size * 2)
        is_inside = (placed[:, 2:] > placed[:, :2]).all(1)
        found = [
            Detection(self.labels[class_id], float(scores[i, class_id]), tuple(placed[i].tolist()), class_id)
            for class_id in np.flatnonzero((scores > threshold).any(0)).tolist()
            for i in without_overlaps(boxes, scores[:, class_id] * is_inside, threshold, iou)
        ]
        return sorted(found, key=lambda detection: -detection.score)
