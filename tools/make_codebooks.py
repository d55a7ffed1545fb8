"""Write the codebooks of the IQ1, IQ2 and IQ3 types, which are constants of the format.

They are recovered by giving the `gguf` package's decoder one crafted block for each index.
"""

import argparse
import sys
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

HEADER = Path(__file__).parent.parent / "vendor/ggml/src/quants/codebooks.h"
PER_LINE = 9

# For each type: its entries, their length, and the byte of a block that holds the high bits of the first index.
CODEBOOKS = {
    "IQ1_S": (2048, 8, 34),
    "IQ2_XXS": (256, 8, None),
    "IQ2_XS": (512, 8, 3),
    "IQ2_S": (1024, 8, 66),
    "IQ3_XXS": (256, 4, None),
    "IQ3_S": (512, 4, 66),
}

INTRODUCTION = """\
// The codebooks of the IQ1, IQ2 and IQ3 types, one after another. Written by tools/make_codebooks.py.
//
// An entry gives each of its elements a rank among the type's levels, which are in layouts.h. Byte j holds element j in
// its low nibble and, if there are eight, element j + 4 in its high one.
#pragma once

// clang-format off
"""


def recover(name: str, n_entries: int, length: int, high_byte: int | None) -> NDArray[np.uint32]:
    dtype = gguf.GGMLQuantizationType[name]
    blocks = np.zeros((n_entries, gguf.GGML_QUANT_SIZES[dtype][1]), np.uint8)
    blocks[:, :2] = np.ones(1, "<f2").view(np.uint8)  # the scale
    blocks[:, 2] = np.arange(n_entries) % 256
    if high_byte:
        blocks[:, high_byte] = np.arange(n_entries) // 256
    values = gguf.dequantize(blocks, dtype)[:, :length]
    ranks = np.searchsorted(np.unique(values), values)
    shifts = np.array([0, 8, 16, 24, 4, 12, 20, 28][:length])
    return np.asarray((ranks << shifts).sum(axis=1), np.uint32)


def header() -> str:
    starts, entries = [], list[int]()
    for name, layout in CODEBOOKS.items():
        starts.append(f"    {name}_CODEBOOK = {len(entries)},\n")
        entries += recover(name, *layout).tolist()
    words = [f"0x{entry:08x}" for entry in entries]
    lines = [", ".join(words[i : i + PER_LINE]) for i in range(0, len(words), PER_LINE)]
    places = f"enum {{\n{''.join(starts)}    CODEBOOK_ENTRIES = {len(entries)},\n}};\n"
    table = "#define CODEBOOKS \\\n    " + ", \\\n    ".join(lines)
    return f"{INTRODUCTION}{places}\n{table}\n// clang-format on\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the header differs, and write nothing")
    if not parser.parse_args().check:
        HEADER.write_text(header(), encoding="utf-8")
    elif HEADER.read_text(encoding="utf-8") != header():
        sys.exit(f"{HEADER} is out of date; run {sys.argv[0]}")
