"""The vocabularies of encoders, which may be WordPiece or Unigram, and the markers around their texts."""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np

from ggml_cy._base.errors import FormatError, UnsupportedError, file_error
from ggml_cy._base.locks import delays_fork
from ggml_cy._base.settings import Settings
from ggml_cy.formats.conversion.vocabulary import import_vocabulary, listed_tokens, open_tokenizer, special_ids
from ggml_cy.text.tokenizer import SPACE_MARK, Tokenizer, TokenType


def _from_word_list(path: Path, options: Settings) -> Any:
    """vocab.txt, which is all that older BERTs have."""
    with delays_fork:
        from tokenizers import BertWordPieceTokenizer

    try:
        words = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
        lowercase = options.get("do_lower_case", bool, True)
        return BertWordPieceTokenizer(
            {word: i for i, word in enumerate(words)},
            handle_chinese_chars=options.get("tokenize_chinese_chars", bool, True),
            strip_accents=options.get("strip_accents", bool, lowercase),
            lowercase=lowercase,
        )
    except OSError as error:
        raise file_error(error, "read", path) from None
    except (UnicodeDecodeError, TypeError) as error:  # the second is for a missing [CLS] or [SEP]
        raise FormatError(f"{path} is not a WordPiece vocabulary in UTF-8: {error}") from None


def _normalizer_step(description: dict[str, Any], kind: str) -> dict[str, Any]:
    normalizer = description["normalizer"] or {}
    return next((step for step in normalizer.get("normalizers", [normalizer]) if step.get("type") == kind), {})


def _wordpiece(description: dict[str, Any], listed: dict[str, Any]) -> dict[str, Any]:
    tokens = [
        token if kind != TokenType.NORMAL else token[2:] if token.startswith("##") and token[2:] else SPACE_MARK + token
        for token, kind in zip(listed["tokens"], listed["token_type"], strict=True)
    ]
    normalizer = Settings(_normalizer_step(description, "BertNormalizer"), "the normalizer")
    lowercase = normalizer.get("lowercase", bool, False)
    return {
        "model": "bert",
        "tokens": tokens,
        "normalizer.lowercase": lowercase,
        "normalizer.strip_accents": normalizer.get("strip_accents", bool, lowercase),
    }


def _unigram(description: dict[str, Any], listed: dict[str, Any]) -> dict[str, Any]:
    model, scores = description["model"], np.zeros(len(listed["tokens"]), np.float32)
    scores[: len(model["vocab"])] = [score for _, score in model["vocab"]]
    values = {"model": "t5", "scores": scores, "add_space_prefix": True, "remove_extra_whitespaces": True}
    if model["unk_id"] is not None:
        values["unknown_token_id"] = model["unk_id"]
        listed["token_type"][model["unk_id"]] = TokenType.UNKNOWN
    if table := _normalizer_step(description, "Precompiled").get("precompiled_charsmap"):
        values["precompiled_charsmap"] = np.frombuffer(base64.b64decode(table), np.uint8)
    return values


def _markers(tokenizer: Any) -> dict[str, Any]:
    """GGUF can put one marker before a text, one after it, and one more between the texts of a pair."""
    single, pair = tokenizer.encode("a"), tokenizer.encode("a", "a")
    own = [i for i, sequence in enumerate(single.sequence_ids) if sequence is not None]
    if not own or own[0] > 1 or len(single.ids) - own[-1] > 2:
        raise UnsupportedError("its post_processor puts several markers around a text")
    before, after = single.ids[: own[0]], single.ids[own[-1] + 1 :]
    is_doubled = len(pair.ids) == 2 * len(single.ids) and bool(before and after)
    values: dict[str, Any] = {"add_bos_token": bool(before), "add_eos_token": bool(after), "add_sep_token": is_doubled}
    if before:
        values["bos_token_id"] = before[0]
    if after:
        values["eos_token_id"] = after[0]
        values["seperator_token_id"] = pair.ids[len(single.ids)] if is_doubled else after[0]
    return values


def _check_pairs(ours: Tokenizer, theirs: Any, folder: Path) -> None:
    (before, after), text = ours.framing(), theirs.encode("a", add_special_tokens=False).ids
    first, second, pair = before + text + ours.pair_separator(), text + after, theirs.encode("a", "a")
    if pair.ids != first + second or (ours.is_wordpiece and pair.type_ids[-1] != 1):
        raise UnsupportedError(f"{folder}: GGUF cannot describe how the tokenizer's post_processor joins two texts")


def import_encoder_vocabulary(folder: Path, config: Settings, vocab_size: int, joins_pairs: bool) -> dict[str, Any]:
    options = Settings.read(folder / "tokenizer_config.json", optional=True)
    options.require("truncation_side", "right")
    if (folder / "vocab.txt").exists() and not (folder / "tokenizer.json").exists():
        tokenizer = _from_word_list(folder / "vocab.txt", options)
    else:
        tokenizer = open_tokenizer(Settings.read(folder / "tokenizer.json"), vocab_size)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    description, ids = json.loads(tokenizer.to_str()), tokenizer.get_vocab()

    values: dict[str, Any] = {}
    if reader := {"WordPiece": _wordpiece, "Unigram": _unigram}.get(description["model"]["type"]):
        listed = listed_tokens(folder, description, ids, vocab_size)
        options = Settings({"unk_token": description["model"].get("unk_token"), **options.values}, options.source)
        values = {"pre": "default", **listed, **special_ids(folder, config, options, ids)} | reader(description, listed)
        metadata = {"tokenizer.huggingface.json": tokenizer.to_str()}
    else:
        metadata = import_vocabulary(folder, config, vocab_size)
        if _normalizer_step(description, "NFC"):
            values["normalizer.nfc"] = True
    try:
        values |= _markers(tokenizer)
    except Exception as error:  # the library raises the base class
        raise UnsupportedError(f"{folder} has a tokenizer that cannot be used: {error}") from None
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in values.items()}
    if joins_pairs:
        _check_pairs(Tokenizer(metadata, folder), tokenizer, folder)
    return metadata
