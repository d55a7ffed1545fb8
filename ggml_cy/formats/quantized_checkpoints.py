"""Checkpoints that are published in FP8 or MXFP4, and keep their scales in tensors of their own."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import dequantize
from ggml_cy.formats.checkpoint import Weight


def _scaled(weight: Weight, scales: Weight, block: list[int], name: str) -> Weight:
    """There is one scale in all, or one for each block of a matrix."""
    is_single = scales.shape in ((), (1,))
    n_blocks = None  # along each axis
    if len(block) == len(weight.shape) == 2 and min(block) > 0:
        n_blocks = tuple(-(-n // b) for n, b in zip(weight.shape, block, strict=True))
    if not is_single and scales.shape != n_blocks:
        raise FormatError(f"{name} has shape {weight.shape}, which its scales {scales.shape} do not cover")

    def read() -> NDArray[Any]:
        if is_single:
            return weight.read() * scales.read()
        rows, columns = (np.arange(n) // b for n, b in zip(weight.shape, block, strict=True))
        return weight.read() * scales.read()[:, columns][rows]

    return Weight(weight.shape, "f32", read)


def mxfp4_weight(shape: tuple[int, ...], raw: Callable[[], NDArray[np.uint8]]) -> Weight:
    return Weight(shape, "mxfp4", lambda: dequantize(raw(), "mxfp4"), raw)


def _from_blocks(blocks: Weight, scales: Weight, name: str) -> Weight:
    if not (blocks.dtype == scales.dtype == "u8" and len(scales.shape) > 1 and blocks.shape == (*scales.shape, 16)):
        raise FormatError(f"{name} of shape {blocks.shape} and its scales {scales.shape} are not blocks of MXFP4")

    def raw() -> NDArray[np.uint8]:
        """The checkpoint's byte j has elements 2j and 2j + 1, and GGUF's has j and j + 16."""
        pairs, packed = blocks.read(), np.empty((*scales.shape, 17), np.uint8)
        first, second = pairs[..., :8], pairs[..., 8:]
        packed[..., 0] = scales.read()
        packed[..., 1::2] = (first & 15) | (second << 4)
        packed[..., 2::2] = (first >> 4) | (second & 240)
        return packed.reshape(*scales.shape[:-1], -1)

    return mxfp4_weight((*scales.shape[:-1], 32 * scales.shape[-1]), raw)


def decoded(config: Settings, tensors: dict[str, Weight]) -> dict[str, Weight]:
    """Each tensor joined with its scales. Those for activations are dropped, since ours are not rounded to FP8."""
    method = Settings(config.get("quantization_config", dict, {}), config.source)
    if method.values and (name := method.get("quant_method", str, "unnamed")) not in ("fp8", "mxfp4"):
        raise UnsupportedError(
            f"{config.source}: quantization_config with quant_method {name!r:.40} is not supported; "
            "use the original checkpoint, or a GGUF file"
        )
    weights = {name: t for name, t in tensors.items() if not name.endswith((".activation_scale", ".input_scale"))}
    for name, tensor in list(weights.items()):
        if f"{name}_scale_inv" in weights:
            block = method.list_of("weight_block_size", int, [128, 128])
            weights[name] = _scaled(tensor, weights.pop(f"{name}_scale_inv"), block, f"{config.source}: {name}")
        elif name.endswith("_blocks") and (stem := name.removesuffix("_blocks")) + "_scales" in weights:
            weights[stem] = _from_blocks(weights.pop(name), weights.pop(f"{stem}_scales"), f"{config.source}: {name}")
    return weights
