"""A file's 8-bit weights, for our integer kernels."""

import numpy as np

from ggml_cy._core import Context, Tensor
from ggml_cy.importers.onnx.draft import Codes

BLOCK = np.dtype([("scale", np.float16), ("codes", np.int8, 32)])  # of Q8_0


def as_blocks(matrix: Codes) -> Tensor:
    """The codes stay as they are where Q8_0 can hold them, and the scale is rounded to f16."""
    centred = matrix.codes.astype(np.float32) - matrix.zero.astype(np.float32)
    n_rows, length = centred.shape
    values = (centred * matrix.scale).astype(np.float32)
    if length % 32 or not values.size or not np.isfinite(values).all():
        return Context().tensor(values)
    are_scales_normal = ((abs(matrix.scale) >= 2**-14) & (abs(matrix.scale) <= 2**15)).all()
    if matrix.scale.shape[1] > 1 or not are_scales_normal or centred.min() < -128 or centred.max() > 127:
        return Context().tensor(values, "q8_0")
    blocks = np.empty((n_rows, length // 32), BLOCK)
    blocks["scale"], blocks["codes"] = matrix.scale, centred.reshape(n_rows, -1, 32)
    return Context().from_bytes(blocks.view(np.uint8), "q8_0")
