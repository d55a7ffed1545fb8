"""Ops that choose some elements by their values."""

import numpy as np

from ggml_cy.graphs.onnx.operators import Array, between_plans, onnx


@onnx("NonZero")
@between_plans
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T


@onnx("Unique")
@between_plans
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    values, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
    return values.take(order, axis), firsts[order], np.argsort(order)[inverse.ravel()], counts[order]


def _best_boxes(lows: Array, highs: Array, candidates: Array, most: int, threshold: float) -> list[int]:
    areas, kept = (highs - lows).prod(-1), list[int]()
    while len(candidates) and len(kept) < most:
        best, others = candidates[0], candidates[1:]
        kept.append(best)
        shared = (np.minimum(highs[best], highs[others]) - np.maximum(lows[best], lows[others])).clip(0).prod(-1)
        with np.errstate(invalid="ignore"):
            candidates = others[~(shared / (areas[best] + areas[others] - shared) > threshold)]
    return kept


@onnx("NonMaxSuppression")
@between_plans
def suppress_overlaps(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    iou: Array | None = None,
    least_score: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    """The batch, class and box of each that is kept."""
    a, b = boxes[..., :2], boxes[..., 2:]
    lows, highs = (a - b / 2, a + b / 2) if center_point_box else (np.minimum(a, b), np.maximum(a, b))
    limits = 0 if most is None else most.item(), 0 if iou is None else iou.item()
    chosen = []
    for batch, label in np.ndindex(scores.shape[:2]):
        own = scores[batch, label]
        passing = np.arange(len(own)) if least_score is None else np.flatnonzero(own > least_score.item())
        ranked = passing[np.argsort(-own[passing], kind="stable")]
        chosen += [(batch, label, box) for box in _best_boxes(lows[batch], highs[batch], ranked, *limits)]
    return np.array(chosen, np.int64).reshape(-1, 3)
