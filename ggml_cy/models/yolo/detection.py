"""What a detector finds."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Detection:
    """One object. `box` is (x0, y0, x1, y1) in the pixels of the upright image, and `label` is `labels[class_id]`."""

    label: str
    score: float
    box: tuple[float, float, float, float]
    class_id: int


class Detections(list[Detection]):
    """What was found in one picture: a list of `Detection`, with the likeliest first.

    `source` is the picture's path, or None if it has none. `time` is that of a video's frame, in seconds. If the
    picture could not be read, the list is empty and `error` says why.
    """

    def __init__(
        self,
        found: Iterable[Detection] = (),
        source: str | None = None,
        time: float | None = None,
        error: str | None = None,
    ) -> None:
        super().__init__(found)
        self.source: str | None = source
        self.time: float | None = time
        self.error: str | None = error
