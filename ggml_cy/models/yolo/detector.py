"""The object detector that `load` returns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._checks import checked_fraction
from ggml_cy._core import GGUF, Backend, Context, Graph, Plan
from ggml_cy.models.model import Model
from ggml_cy.models.weights import Weights
from ggml_cy.models.yolo.detection import Detection
from ggml_cy.models.yolo.images import letterbox, read_image
from ggml_cy.models.yolo.labels import COCO
from ggml_cy.models.yolo.network import HEADS, NAME, SIDE, heads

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
        weights, image = Weights(file.tensors, file.path), Context().input((1, SIDE, SIDE, 3), name="image")
        self._plan = self._planner.plan(Graph(*heads(image.transpose((0, 3, 1, 2)), weights)))
        weights._check_all_taken(NAME)

    def _main_plans(self) -> list[Plan]:
        return [self._plan]

    def raw_outputs(self, image: Any) -> tuple[NDArray[np.float32], ...]:
        """The two heads before any sigmoid, (1, 255, 13, 13) and (1, 255, 26, 26), for the letterboxed image."""
        return self._plan.compute({"image": letterbox(read_image(image), SIDE)[0][None]})

    def detect(self, image: Any, threshold: float = 0.5, *, iou: float = 0.45) -> list[Detection]:
        """The objects in a file, a Pillow image or an array of (height, width, 3) uint8, with the likeliest first.

        Each scores above `threshold`. Of two boxes of one class whose intersection over union exceeds `iou`, only the
        better is kept.
        """
        threshold, iou, pixels = (
            checked_fraction(threshold, "threshold"),
            checked_fraction(iou, "iou"),
            read_image(image),
        )
        square, (left, top, width, height) = letterbox(pixels, SIDE)
        outputs = zip(self._plan.compute({"image": square[None]}), HEADS.values(), strict=True)
        boxes, scores = map(np.vstack, zip(*(candidates(*output, threshold) for output in outputs), strict=True))
        placed = ((boxes - [left, top] * 2) / ([width, height] * 2)).clip(0, 1) * (pixels.shape[1::-1] * 2)
        is_inside = (placed[:, 2:] > placed[:, :2]).all(1)
        found = [
            Detection(self.labels[class_id], float(scores[i, class_id]), tuple(placed[i].tolist()), class_id)
            for class_id in np.flatnonzero((scores > threshold).any(0)).tolist()
            for i in without_overlaps(boxes, scores[:, class_id] * is_inside, threshold, iou)
        ]
        return sorted(found, key=lambda detection: -detection.score)
