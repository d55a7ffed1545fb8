"""What the names of files say about the model that an mmproj belongs to.

An mmproj is a second GGUF file, with a model's encoder of pictures. Publishers call it mmproj-MODEL-f16.gguf,
MODEL.mmproj-Q8_0.gguf or just mmproj-F16.gguf, and one of them serves every quantization of its model.
"""

import re
from pathlib import Path

from ggml_cy.formats.folders import SPLIT_SUFFIX

# These words of a name do not tell models apart: a weight type or mix, and the kind of file.
_TYPE = r"ud|i1|b?fp?(16|32)|[it]?q\d(_(k|[01]|x{0,2}[sml]|nl))*|mxfp4(_moe)?"
NOT_THE_MODEL = re.compile(rf"(?<![^\W_])({_TYPE}|mmproj|model|ggml|gguf)(?![^\W_])")
PREFERRED_TYPES = ("f16", "bf16", "f32", "q8_0")  # the first is what the others are made from, at half the size of f32


def is_mmproj(name: str) -> bool:
    """As llama.cpp decides it. A hidden file, such as macOS's ._NAME, is none."""
    return "mmproj" in name.lower() and name.lower().endswith(".gguf") and not name.startswith(".")


def mmproj_beside(model: Path) -> Path:
    """Where we write a model's mmproj."""
    return model.with_name(f"mmproj-{model.name.removesuffix('.gguf')}.gguf")


def words_of(name: str) -> list[str]:
    """Those that name the model, in a file's name, a Hub id or a general.name."""
    name = SPLIT_SUFFIX.sub("", name.rpartition("/")[2]).lower()
    return re.findall(r"[^\W_]+", NOT_THE_MODEL.sub(" ", name))


def model_in(name: str) -> str:
    """The same for every way to spell a model, such as "Qwen3VL-8B-Q4_K_M.gguf" and "Qwen3 VL 8B". It may be empty."""
    return "".join(words_of(name))


def names_same_model(one: str, other: str) -> bool:
    return model_in(one) == model_in(other) != ""


def names_no_other_model(mmproj: str, model: str) -> bool:
    """As with mmproj-F16.gguf, or mmproj-model-f16-4B.gguf beside a model of that size."""
    return set(words_of(mmproj)) <= set(words_of(model))


def preferred(names: list[str]) -> str:
    """Of one encoder in several types."""

    def rank(name: str) -> int:
        for i, dtype in enumerate(PREFERRED_TYPES):
            if re.search(rf"(?<![a-z0-9]){dtype}(?![a-z0-9])", name.lower()):
                return i
        return len(PREFERRED_TYPES)

    return min(sorted(names), key=rank)
