"""The vocabulary of a SentencePiece model file, for checkpoints that have no tokenizer.json, such as Replit's."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ggml_cy._base.errors import FormatError, UnsupportedError, file_error
from ggml_cy.text.tokenizer import TokenType


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """The numbers and values of a protobuf message: integers, or else bytes."""
    at = 0

    def integer() -> int:
        nonlocal at
        length = 1 + next(i for i in range(11) if i == 10 or data[at + i] < 128)
        at += length
        return sum((byte & 127) << 7 * i for i, byte in enumerate(data[at - length : at]))

    while at < len(data):
        number, wire = divmod(integer(), 8)
        if wire == 0:
            yield number, integer()
            continue
        size = integer() if wire == 2 else {1: 8, 5: 4}[wire]
        if (at := at + size) > len(data):
            raise IndexError(at)
        yield number, data[at - size : at]


def read_sentencepiece(path: Path, vocab_size: int) -> dict[str, Any]:
    """Values for GGUF's tokenizer.ggml keys. The field numbers are those of sentencepiece_model.proto."""
    try:
        fields = list(_fields(path.read_bytes()))
        pieces = [dict(_fields(value)) for number, value in fields if number == 1]
        trainer, normalizer = (dict(_fields(dict(fields)[number])) for number in (2, 3))
        tokens = [piece[1].decode() for piece in pieces]
        scores = [struct.unpack("<f", piece.get(2, bytes(4)))[0] for piece in pieces]
        types = [TokenType(piece.get(3, TokenType.NORMAL)) for piece in pieces]
    except OSError as error:
        raise file_error(error, "read", path) from None
    except (LookupError, TypeError, ValueError, AttributeError, struct.error):
        raise FormatError(f"{path} is not a SentencePiece model, or is damaged") from None
    kind = {1: "t5", 2: "llama"}.get(trainer.get(3, 1))  # GGUF's names for Unigram and BPE
    if not kind:
        raise UnsupportedError(f"{path} is neither a Unigram nor a BPE model")
    if len(tokens) > vocab_size:
        raise FormatError(f"{path} has more tokens than the embedding's {vocab_size} rows")
    padding = range(len(tokens), vocab_size)
    values = {
        "model": kind,
        "pre": "default",
        "tokens": tokens + [f"[PAD{i}]" for i in padding],
        "scores": np.array(scores + [0] * len(padding), np.float32),
        "token_type": np.array(types + [TokenType.UNUSED] * len(padding), np.int32),
        "add_space_prefix": bool(normalizer.get(3, True)),
        "remove_extra_whitespaces": bool(normalizer.get(4, True)),
    }
    if TokenType.UNKNOWN in types:
        values["unknown_token_id"] = types.index(TokenType.UNKNOWN)
    return values | ({"precompiled_charsmap": np.frombuffer(normalizer[2], np.uint8)} if normalizer.get(2) else {})
