"""The eight ways in which a photo or a video may be stored: turned, mirrored, or both."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

EXIF_ORIENTATION = 0x0112


class Orientation(NamedTuple):
    """What makes the stored picture upright, in this order."""

    transposes: bool = False
    reverses_rows: bool = False
    reverses_columns: bool = False

    def upright(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if self.transposes:
            pixels = pixels.swapaxes(0, 1)
        if self.reverses_rows:
            pixels = pixels[::-1]
        if self.reverses_columns:
            pixels = pixels[:, ::-1]
        return pixels


BY_EXIF_VALUE = {
    2: Orientation(reverses_columns=True),
    3: Orientation(reverses_rows=True, reverses_columns=True),
    4: Orientation(reverses_rows=True),
    5: Orientation(transposes=True),
    6: Orientation(transposes=True, reverses_columns=True),
    7: Orientation(transposes=True, reverses_rows=True, reverses_columns=True),
    8: Orientation(transposes=True, reverses_rows=True),
}


def of_photo(image: Any) -> Orientation:
    """Pillow's `exif_transpose` also writes the other tags anew, and fails on any that has a wrong type."""
    try:
        return BY_EXIF_VALUE.get(image.getexif().get(EXIF_ORIENTATION), Orientation())
    except Exception:  # tags that cannot be read do no harm to the pixels, and viewers ignore them too
        return Orientation()


def of_frame(av: Any, frame: Any) -> Orientation:
    """PyAV's `rotation` leaves out mirroring."""
    # `frame.side_data` would make a cycle, which keeps the frame until the garbage collector runs.
    matrix = av.sidedata.sidedata.SideDataContainer(frame).get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    # The stored point (x, y) is shown at (a x + c y, b x + d y).
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32, 9).reshape(3, 3)[:2, :2].tolist()
    if abs(a) + abs(d) >= abs(b) + abs(c):
        return Orientation(reverses_rows=d < 0, reverses_columns=a < 0)
    return Orientation(transposes=True, reverses_rows=b < 0, reverses_columns=c < 0)
