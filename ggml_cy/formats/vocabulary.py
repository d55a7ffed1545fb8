"""From a checkpoint's tokenizer files to GGUF metadata."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

from ggml_cy._errors import FormatError, UnsupportedError
from ggml_cy._locks import delays_fork
from ggml_cy._settings import Settings
from ggml_cy.formats.sentencepiece import FILE_NAMES, read_sentencepiece
from ggml_cy.text.pretokenizers import recognise
from ggml_cy.text.tokenizer import BYTE_TOKEN, SPACE_MARK, TokenType

logger = logging.getLogger("ggml_cy")


def _open_tokenizer(path: Path, vocab_size: int) -> Any:
    with delays_fork:
        import tokenizers

    description = Settings._read(path)
    # A text model may share its tokenizer with a multimodal one, as Gemma 3 1B does, and lack the last markers.
    added = [
        token
        for token in description.list_of("added_tokens", dict, [])
        if not (token.get("special") and Settings(token, path).get("id", int) >= vocab_size)
    ]
    text = json.dumps({**description.values, "added_tokens": added})
    try:
        return tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # the library raises the base class
        raise FormatError(f"{path} is not a valid tokenizer: {error}") from None


def _special_ids(folder: Path, config: Settings, options: Settings, ids: dict[str, int]) -> dict[str, int]:
    found = {}
    for ours, theirs in {"bos": "bos", "eos": "eos", "unknown": "unk", "padding": "pad"}.items():
        token = options.values.get(f"{theirs}_token")
        token_id = ids.get(str(token.get("content") if isinstance(token, dict) else token)) if token else None
        token_id = config.values.get(f"{theirs}_token_id") if token_id is None else token_id
        if isinstance(token_id, int) and 0 <= token_id < len(ids):
            found[ours] = token_id
    ends = Settings._read(folder / "generation_config.json", optional=True).values.get("eos_token_id")
    others = [
        end for end in (ends if isinstance(ends, list) else [ends]) if isinstance(end, int) and end != found.get("eos")
    ]
    return found | dict(zip([name for name in ("eos", "eot", "eom") if name not in found], others, strict=False))


def _chat_template(folder: Path, options: Settings) -> str:
    path = folder / "chat_template.jinja"
    if path.exists():
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise FormatError(f"{path} is not UTF-8 text") from None
    if isinstance(options.values.get("chat_template"), list):
        return next(
            (str(t.get("template")) for t in options.list_of("chat_template", dict) if t.get("name") == "default"), ""
        )
    return options.get("chat_template", str, "")


def _add_tokens(values: dict[str, Any], folder: Path, options: Settings) -> None:
    """Those that transformers keeps beside a SentencePiece model, in tokenizer_config.json or added_tokens.json."""
    listed = Settings._read(folder / "added_tokens.json", optional=True)
    marked = Settings._read(folder / "special_tokens_map.json", optional=True)
    special = {
        str(token.get("content") if isinstance(token, dict) else token)
        for source in (options, marked)
        for key, value in source.values.items()
        if key.endswith(("_token", "special_tokens"))
        for token in (value if isinstance(value, list) else [value])
    }
    added = {str(listed.get(token, int)): (token, token in special) for token in listed.values}
    described = Settings(options.get("added_tokens_decoder", dict, {}), options.source)
    for number in described.values:
        entry = Settings(described.get(number, dict), options.source)
        added[number] = entry.get("content", str), entry.get("special", bool, False)

    tokens, types = values["tokens"], values["token_type"]
    for number, (token, is_special) in added.items():
        if not (number.isascii() and number.isdigit() and len(number) < 10 and int(number) < len(tokens)):
            raise FormatError(
                f"{folder}: the added token {token!r:.40} is not among the embedding's {len(tokens)} rows"
            )
        if types[int(number)] != TokenType.UNKNOWN:
            tokens[int(number)], types[int(number)] = token, TokenType.CONTROL if is_special else TokenType.USER_DEFINED


def import_vocabulary(folder: Path, config: Settings, vocab_size: int) -> dict[str, Any]:
    """`vocab_size` is the embedding's, which may be padded beyond the last token."""
    options = Settings._read(folder / "tokenizer_config.json", optional=True)
    fallback = next((folder / name for name in FILE_NAMES if (folder / name).exists()), None)
    if fallback and not (folder / "tokenizer.json").exists():
        values = read_sentencepiece(fallback, vocab_size)
        _add_tokens(values, folder, options)
        special = _special_ids(folder, config, options, {token: i for i, token in enumerate(values["tokens"])})
        values |= {f"{name}_token_id": token_id for name, token_id in special.items()}
        values |= {key: options.get(key, bool) for key in ("add_bos_token", "add_eos_token") if key in options}
        metadata = {f"tokenizer.ggml.{key}": value for key, value in values.items()}
    else:
        metadata = _import_tokenizer_json(folder, config, options, vocab_size)
    template = _chat_template(folder, options)
    return metadata | ({"tokenizer.chat_template": template} if template else {})


def _import_tokenizer_json(folder: Path, config: Settings, options: Settings, vocab_size: int) -> dict[str, Any]:
    tokenizer = _open_tokenizer(folder / "tokenizer.json", vocab_size)
    description = json.loads(tokenizer.to_str())
    model, ids = description["model"], tokenizer.get_vocab()
    if model["type"] != "BPE":
        raise UnsupportedError(
            f"{folder} has a {model['type']} tokenizer; only BPE and SentencePiece BPE are supported"
        )
    if max(ids.values(), default=0) >= vocab_size:
        raise FormatError(f"{folder}: the tokenizer has more tokens than the embedding's {vocab_size} rows")

    is_sentencepiece = bool(model.get("byte_fallback"))
    tokens, types = [f"[PAD{i}]" for i in range(vocab_size)], np.full(vocab_size, TokenType.UNUSED, np.int32)
    for token, i in ids.items():
        tokens[i], types[i] = (
            token,
            TokenType.BYTE if is_sentencepiece and BYTE_TOKEN.fullmatch(token) else TokenType.NORMAL,
        )
    for added in description["added_tokens"]:
        types[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    values: dict[str, Any] = {"model": "llama" if is_sentencepiece else "gpt2", "tokens": tokens, "token_type": types}

    splitter = None if is_sentencepiece else recognise(description)
    values["pre"] = splitter.names[0] if splitter else "default"
    if is_sentencepiece:
        values["scores"] = np.zeros(vocab_size, np.float32)
        for rank, pair in reversed(list(enumerate(model["merges"]))):
            values["scores"][ids["".join(pair)]] = -rank
        values["add_space_prefix"] = tokenizer.encode("a", add_special_tokens=False).tokens[0].startswith(SPACE_MARK)
    else:
        values["merges"] = [" ".join(pair) for pair in model["merges"]]
        if not splitter:
            logger.warning("GGUF has no name for this model's pre-tokenizer: other programs may split text differently")

    special = _special_ids(folder, config, options, ids)
    values |= {f"{name}_token_id": token_id for name, token_id in special.items()}
    framed = tokenizer.encode("a").ids
    values["add_bos_token"] = options.get("add_bos_token", bool, len(framed) > 1 and framed[0] == special.get("bos"))
    values["add_eos_token"] = options.get("add_eos_token", bool, len(framed) > 1 and framed[-1] == special.get("eos"))

    metadata = {f"tokenizer.ggml.{key}": value for key, value in values.items()}
    has_options = any(
        token[option] for token in description["added_tokens"] for option in ("lstrip", "rstrip", "single_word")
    )
    if not splitter or description["normalizer"] or has_options:  # more than GGUF's own keys can say
        metadata["tokenizer.huggingface.json"] = tokenizer.to_str()
    return metadata
