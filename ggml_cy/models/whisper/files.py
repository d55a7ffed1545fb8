"""Whisper's transformers checkpoints and whisper.cpp's .bin files, as GGUF metadata and weights."""

import math
import mmap
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from ggml_cy._base.dtypes import DType
from ggml_cy._base.errors import FormatError, UnsupportedError, file_error
from ggml_cy._base.settings import Settings
from ggml_cy._core import dequantize, type_traits
from ggml_cy.formats.checkpoint import Weight
from ggml_cy.models.whisper.network import NAME
from ggml_cy.models.whisper.tokens import SpecialTokens
from ggml_cy.text.tokenizer import TokenType, visible_bytes

RENAMES = {
    r"^model\.": "",
    r"embed_positions\.weight": "positional_embedding",
    r"embed_tokens": "token_embedding",
    r"^proj_out": "decoder.token_embedding",  # the two are tied
    r"encoder\.layer_norm": "encoder.ln_post",
    r"decoder\.layer_norm": "decoder.ln",
    r"\.layers\.": ".blocks.",
    "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}
# The format is older than the types after Q6_K, and Q8_1 is not for weights.
LEGACY_TYPES = {
    traits.id: str(traits.dtype)
    for traits in map(type_traits, DType)
    if traits.id <= type_traits("q6_k").id and traits.dtype != "q8_1"
}


def _metadata(encoder_heads: int, encoder_layers: int, decoder_heads: int, decoder_layers: int) -> dict[str, Any]:
    return {
        "general.architecture": NAME,
        f"{NAME}.encoder.head_count": encoder_heads,
        f"{NAME}.encoder.block_count": encoder_layers,
        f"{NAME}.decoder.head_count": decoder_heads,
        f"{NAME}.decoder.block_count": decoder_layers,
    }


def import_checkpoint(config: Settings, theirs: dict[str, Weight]) -> tuple[dict[str, Any], dict[str, Weight]]:
    config.require("activation_function", "gelu")
    config.require("tie_word_embeddings", True)
    weights = {}
    for name, weight in theirs.items():
        for pattern, replacement in RENAMES.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = weight
    counts = (config.count(f"{side}_{key}") for side in ("encoder", "decoder") for key in ("attention_heads", "layers"))
    return _metadata(*counts), weights


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path, self.at = path, 0
        try:
            with path.open("rb") as file:
                self.data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError as error:
            raise file_error(error, "read", path) from None

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self.data) - self.at:
            raise FormatError(f"{self.path} is damaged or incomplete: it ends within the data at byte {self.at}")
        self.at += size
        return self.data[self.at - size : self.at]

    def counts(self, n: int) -> tuple[int, ...]:
        return struct.unpack(f"<{n}I", self.take(4 * n))

    def tensor(self) -> tuple[str, Weight]:
        n_axes, name_length, type_id = self.counts(3)
        if not 1 <= n_axes <= 4 or name_length > 63 or type_id not in LEGACY_TYPES:
            raise FormatError(f"{self.path} is damaged: there is no valid tensor at byte {self.at - 12}")
        shape, name = self.counts(n_axes)[::-1], str(self.take(name_length), "ascii", "replace")
        shape, traits = (math.prod(shape),) if name.endswith(".bias") else shape, type_traits(LEGACY_TYPES[type_id])
        if shape[-1] % traits.block_size:
            raise FormatError(f"{self.path} is damaged: the rows of {name!r} are not whole blocks")
        raw = np.frombuffer(self.take(math.prod(shape) // traits.block_size * traits.type_size), np.uint8)
        return name, Weight(
            shape, traits.dtype, lambda: dequantize(raw.copy(), traits.dtype).reshape(shape), lambda: raw
        )


def is_whisper_cpp(start: bytes) -> bool:
    """Other legacy files have the same magic, but not a vocabulary of this size."""
    return start[:4] == b"lmgg" and 51864 <= int.from_bytes(start[4:8], "little") <= 51866


def read_whisper_cpp(path: Path) -> tuple[dict[str, Any], dict[str, Weight]]:
    reader = _Reader(path)
    _, vocab_size, _, _, encoder_heads, encoder_layers, _, _, decoder_heads, decoder_layers, _, kind = reader.counts(12)
    reader.take(4 * math.prod(reader.counts(2)))  # the mel filters, which follow from their number
    n_text, (n_tokens,) = SpecialTokens(vocab_size, path).end, reader.counts(1)
    if not n_text <= n_tokens <= vocab_size:
        raise FormatError(f"{path} is damaged: it lists {n_tokens} tokens for a vocabulary of {vocab_size}")
    tokens = [visible_bytes(bytes(reader.take(*reader.counts(1)))) for _ in range(n_tokens)][:n_text]
    weights: dict[str, Weight] = {}
    while reader.at < len(reader.data):
        weights.update([reader.tensor()])
    if kind // 1000 != 2 and any(type_traits(weight.dtype).is_quantized for weight in weights.values()):
        raise UnsupportedError(f"{path} has the block layouts from before May 2023; start from an f16 file")
    return _metadata(encoder_heads, encoder_layers, decoder_heads, decoder_layers) | {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.tokens": tokens + [f"<|{i}|>" for i in range(n_text, vocab_size)],
        "tokenizer.ggml.token_type": [int(TokenType.NORMAL)] * n_text
        + [int(TokenType.CONTROL)] * (vocab_size - n_text),
    }, weights
