"""Reading a transformers checkpoint, one tensor at a time."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import DTypeError, FormatError, MissingFileError, UnsupportedError, file_error
from ggml_cy._base.locks import delays_fork
from ggml_cy._base.settings import Settings
from ggml_cy._base.system import system
from ggml_cy._core import dequantize

ELEMENT_SIZES = {"F32": 4, "F16": 2, "BF16": 2, "F8_E4M3": 1, "U8": 1, "I64": 8}
AS_IN_NUMPY = {"F32": np.float32, "U8": np.uint8, "I64": np.int64}
LARGEST_PART = 1 << 26  # elements


@dataclass(frozen=True)
class Weight:
    """A tensor that is not in memory yet. `read` gives its values, and `raw` its bytes if it is quantized."""

    shape: tuple[int, ...]
    dtype: str
    read: Callable[[], NDArray[Any]]
    raw: Callable[[], NDArray[Any]] | None = None
    parts: tuple["Weight", ...] = ()  # if it is large: the same along its first axis, to be encoded one at a time

    def __reduce__(self) -> Any:
        raise DTypeError("a weight cannot be pickled or copied; store what its read() gives")

    def rearranged(self, change: Callable[[NDArray[Any]], NDArray[Any]], shape: tuple[int, ...]) -> "Weight":
        """The weight whose values are `change` of this one's, in the given shape."""
        return Weight(shape, self.dtype, lambda: change(self.read()).reshape(shape))

    def each_rearranged(self, change: Callable[[NDArray[Any]], NDArray[Any]], inner: tuple[int, ...]) -> "Weight":
        """`rearranged`, for a change that treats each step of the first axis, such as an expert, on its own."""
        parts = tuple(part.each_rearranged(change, inner) for part in self.parts)
        return replace(self.rearranged(change, (*self.shape[:1], *inner)), parts=parts)


Contents = tuple[dict[str, Any], dict[str, Weight]]  # GGUF metadata, and weights under their names in GGUF


def stacked(weights: Sequence[Weight]) -> Weight:
    """Along a new first axis. They have one shape."""
    parts = tuple(weight.rearranged(np.asarray, (1, *weight.shape)) for weight in weights)
    shape = (len(weights), *weights[0].shape)
    return Weight(shape, weights[0].dtype, lambda: np.concatenate([part.read() for part in parts]), parts=parts)


def regrouped(weight: Weight, groups: tuple[int, int, int, int], name: str) -> Weight:
    """Counts the rows along four axes, one of size -1, and exchanges the middle two."""
    if not (weight.shape and all(groups) and weight.shape[0] % -math.prod(groups) == 0):
        raise FormatError(f"{name} has shape {weight.shape}, which is not whole heads")
    return weight.rearranged(lambda values: values.reshape(groups + weight.shape[1:]).swapaxes(1, 2), weight.shape)


def _weight(path: Path, name: str, shape: tuple[int, ...], dtype: str, offset: int) -> Weight:
    def read() -> NDArray[Any]:
        if dtype not in ELEMENT_SIZES:
            raise UnsupportedError(f"{path}: tensor {name!r} has type {dtype}; expected F32, F16, BF16 or F8_E4M3")
        raw = np.fromfile(path, np.uint8, math.prod(shape) * ELEMENT_SIZES[dtype], offset=offset)
        if dtype in AS_IN_NUMPY:
            return raw.view(AS_IN_NUMPY[dtype]).reshape(shape)
        return dequantize(raw, dtype).reshape(shape)

    parts = []
    per_step = math.prod(shape[1:])  # elements in one step along the first axis
    n_steps = max(1, LARGEST_PART // max(per_step, 1))
    if len(shape) > 1 and per_step and shape[0] > n_steps:
        step_size = per_step * ELEMENT_SIZES.get(dtype, 0)
        for start in range(0, shape[0], n_steps):
            part_shape = (min(n_steps, shape[0] - start), *shape[1:])
            parts.append(_weight(path, name, part_shape, dtype, offset + start * step_size))
    return Weight(shape, dtype.lower(), read, parts=tuple(parts))


def read_shard(path: Path) -> dict[str, Weight]:
    with delays_fork:
        import safetensors

    try:
        with path.open("rb") as file:
            if file.read(16) == b"version https://":
                raise FormatError(f"{path} is a Git LFS pointer, not the weights; run `git lfs pull`")
            # The library validates the file. It cannot give NumPy a BF16 tensor, so the offsets are read here.
            safetensors.safe_open(path, "numpy")
            file.seek(0)
            size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(size))
    except safetensors.SafetensorError as error:
        raise FormatError(f"{path} is damaged or incomplete: {error}") from None
    except OSError as error:
        raise file_error(error, "read", path) from None
    return {
        name: _weight(path, name, tuple(entry["shape"]), entry["dtype"], 8 + size + entry["data_offsets"][0])
        for name, entry in header.items()
        if name != "__metadata__"
    }


def shards_of(index: Path) -> list[str]:
    shards = sorted(set(map(str, Settings.read(index).get("weight_map", dict).values())))
    if any(not (system.is_valid_name(shard) and shard.isprintable()) for shard in shards):
        raise FormatError(f"{index} names a shard outside its folder")
    return shards


def read_weights(folder: Path) -> dict[str, Weight]:
    if (folder / "model.safetensors").exists():
        return read_shard(folder / "model.safetensors")
    index = folder / "model.safetensors.index.json"
    if not index.exists():
        raise MissingFileError(
            f"{folder} has no model.safetensors, and a pickled pytorch_model.bin is never opened, because it can run "
            "code. If you trust it, convert it with transformers: load the model and its tokenizer with "
            "from_pretrained, and write both to a folder with save_pretrained"
        )
    return {name: weight for shard in shards_of(index) for name, weight in read_shard(folder / shard).items()}
