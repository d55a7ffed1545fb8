"""Reading a transformers checkpoint, one tensor at a time."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._core import dequantize
from ggml_cy._errors import FormatError, MissingFileError, UnsupportedError, file_error
from ggml_cy._locks import delays_fork
from ggml_cy._settings import Settings

ELEMENT_SIZES = {"F32": 4, "F16": 2, "BF16": 2}


@dataclass(frozen=True)
class Weight:
    """A tensor that is not in memory yet. `read` gives its values, and `raw` its bytes if it comes from GGUF."""

    shape: tuple[int, ...]
    dtype: str
    read: Callable[[], NDArray[Any]]
    raw: Callable[[], NDArray[Any]] | None = None

    def rearranged(self, change: Callable[[NDArray[Any]], NDArray[Any]], shape: tuple[int, ...]) -> "Weight":
        """The weight whose values are `change` of this one's, in the given shape."""
        return replace(self, shape=shape, read=lambda: change(self.read()).reshape(shape))


Contents = tuple[dict[str, Any], dict[str, Weight]]  # GGUF metadata, and weights under their names in GGUF


def regrouped(weight: Weight, groups: tuple[int, int, int, int], name: str) -> Weight:
    """Counts the rows along four axes, one of size -1, and exchanges the middle two."""
    if not (weight.shape and all(groups) and weight.shape[0] % -math.prod(groups) == 0):
        raise FormatError(f"{name} has shape {weight.shape}, which is not whole heads")
    return weight.rearranged(lambda values: values.reshape(groups + weight.shape[1:]).swapaxes(1, 2), weight.shape)


def _weight(path: Path, name: str, entry: dict[str, Any], data_start: int) -> Weight:
    shape, dtype = tuple(entry["shape"]), entry["dtype"]

    def read() -> NDArray[Any]:
        if dtype not in ELEMENT_SIZES:
            raise UnsupportedError(f"{path}: tensor {name!r} has type {dtype}; expected F32, F16 or BF16")
        size = math.prod(shape) * ELEMENT_SIZES[dtype]
        raw = np.fromfile(path, np.uint8, size, offset=data_start + entry["data_offsets"][0])
        return (raw.view(np.float32) if dtype == "F32" else dequantize(raw, dtype)).reshape(shape)

    return Weight(shape, dtype.lower(), read)


def _read_shard(path: Path) -> dict[str, Weight]:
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
    return {name: _weight(path, name, entry, 8 + size) for name, entry in header.items() if name != "__metadata__"}


def shards_of(index: Path) -> list[str]:
    shards = sorted(set(map(str, Settings._read(index).get("weight_map", dict).values())))
    if any(Path(shard).name != shard or not shard.isprintable() for shard in shards):
        raise FormatError(f"{index} names a shard outside its folder")
    return shards


def read_weights(folder: Path) -> dict[str, Weight]:
    if (folder / "model.safetensors").exists():
        return _read_shard(folder / "model.safetensors")
    index = folder / "model.safetensors.index.json"
    if not index.exists():
        raise MissingFileError(
            f"{folder} has no model.safetensors, and a pickled pytorch_model.bin is never opened, because it can run "
            "code. If you trust it, convert it with transformers: load the model and its tokenizer with "
            "from_pretrained, and write both to a folder with save_pretrained"
        )
    return {name: weight for shard in shards_of(index) for name, weight in _read_shard(folder / shard).items()}
