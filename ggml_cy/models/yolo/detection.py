"""What a detector finds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Detection:
    """One object. `box` is (x0, y0, x1, y1) in the pixels of the upright image, and `label` is `labels[class_id]`."""

    label: str
    score: float
    box: tuple[float, float, float, float]
    class_id: int
