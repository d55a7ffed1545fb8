"""The vocabulary of a SentencePiece model file, for checkpoints that have no tokenizer.json, such as Replit's."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from ggml_cy._base.errors import FormatError, UnsupportedError, file_error
from ggml_cy._base.locks import delays_fork
from ggml_cy.text.tokenizer import TokenType

# The fields of sentencepiece_model.proto that we read, as a descriptor in protobuf's text format.
SCHEMA = """
name: "sentencepiece.proto"
message_type {
  name: "Piece"
  field { number: 1 name: "piece" type: TYPE_BYTES }
  field { number: 2 name: "score" type: TYPE_FLOAT }
  field { number: 3 name: "type" type: TYPE_INT32 default_value: "1" }
}
message_type {
  name: "Trainer"
  field { number: 3 name: "model_type" type: TYPE_INT32 default_value: "1" }
}
message_type {
  name: "Normalizer"
  field { number: 2 name: "precompiled_charsmap" type: TYPE_BYTES }
  field { number: 3 name: "add_dummy_prefix" type: TYPE_BOOL default_value: "true" }
  field { number: 4 name: "remove_extra_whitespaces" type: TYPE_BOOL default_value: "true" }
}
message_type {
  name: "Model"
  field { number: 1 name: "pieces" type: TYPE_MESSAGE type_name: ".Piece" label: LABEL_REPEATED }
  field { number: 2 name: "trainer" type: TYPE_MESSAGE type_name: ".Trainer" }
  field { number: 3 name: "normalizer" type: TYPE_MESSAGE type_name: ".Normalizer" }
}
"""
KINDS = {1: "t5", 2: "llama"}  # GGUF's names for Unigram and BPE


@functools.cache
def _model_class() -> Any:
    """In a pool of its own, so that it cannot clash with the sentencepiece package's."""
    with delays_fork:
        from google.protobuf import descriptor_pb2, message_factory, text_format

    schema = text_format.Parse(SCHEMA, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([schema])["Model"]


def read_sentencepiece(path: Path, vocab_size: int) -> dict[str, Any]:
    """Values for GGUF's tokenizer.ggml keys."""
    with delays_fork:
        from google.protobuf.message import DecodeError

    damaged = FormatError(f"{path} is not a SentencePiece model, or is damaged")
    try:
        model = _model_class().FromString(path.read_bytes())
        tokens = [piece.piece.decode() for piece in model.pieces]
        types = [TokenType(piece.type) for piece in model.pieces]
    except OSError as error:
        raise file_error(error, "read", path) from None
    except (DecodeError, ValueError):
        raise damaged from None
    # The settings follow the pieces, so a file that is cut between two pieces lacks them.
    if not (all(tokens) and model.HasField("trainer") and model.HasField("normalizer")):
        raise damaged
    if model.trainer.model_type not in KINDS:
        raise UnsupportedError(f"{path} is neither a Unigram nor a BPE model")
    if len(tokens) > vocab_size:
        raise FormatError(f"{path} has more tokens than the embedding's {vocab_size} rows")

    padding = range(len(tokens), vocab_size)
    scores = [piece.score for piece in model.pieces]
    values = {
        "model": KINDS[model.trainer.model_type],
        "pre": "default",
        "tokens": tokens + [f"[PAD{i}]" for i in padding],
        "scores": np.array(scores + [0] * len(padding), np.float32),
        "token_type": np.array(types + [TokenType.UNUSED] * len(padding), np.int32),
        "add_space_prefix": model.normalizer.add_dummy_prefix,
        "remove_extra_whitespaces": model.normalizer.remove_extra_whitespaces,
    }
    if TokenType.UNKNOWN in types:
        values["unknown_token_id"] = types.index(TokenType.UNKNOWN)
    if model.normalizer.precompiled_charsmap:
        values["precompiled_charsmap"] = np.frombuffer(model.normalizer.precompiled_charsmap, np.uint8)
    return values
