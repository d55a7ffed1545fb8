"""From a checkpoint's tokenizer files to GGUF metadata."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

from ggml_cy._base.errors import FormatError, UnsupportedError, file_error
from ggml_cy._base.locks import delays_fork
from ggml_cy._base.settings import Settings
from ggml_cy.formats.conversion.chat_templates import import_chat_templates
from ggml_cy.formats.conversion.sentencepiece import read_sentencepiece
from ggml_cy.formats.folders import SENTENCEPIECE_FILES
from ggml_cy.text.pretokenizers import closest, pre_tokenizer, recognise, splitter_named
from ggml_cy.text.tokenizer import BYTE_TOKEN, SPACE_MARK, TokenType

logger = logging.getLogger("ggml_cy")

SPLITS_BY_CLASS = {
    "GPT2Tokenizer": "gpt-2",
    "CodeGenTokenizer": "gpt-2",
    "GPTNeoXTokenizer": "gpt-2",
    "Qwen2Tokenizer": "qwen2",
}
CLASSES_WITHOUT_FLAGS = ("PreTrainedTokenizerFast", "TokenizersBackend")  # add_bos_token means nothing to these


def open_tokenizer(description: Settings, vocab_size: int) -> Any:
    with delays_fork:
        import tokenizers

    path = description.source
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


def _text_of(token: Any) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)


def special_ids(folder: Path, config: Settings, options: Settings, ids: dict[str, int]) -> dict[str, Any]:
    """Under their keys in GGUF."""

    def valid(given: Any) -> list[int]:
        listed = given if isinstance(given, list) else [given]
        return [i for i in listed if isinstance(i, int) and 0 <= i < len(ids)]

    found = {}
    for ours, theirs in {"bos": "bos", "eos": "eos", "unknown": "unk", "padding": "pad"}.items():
        token = options.values.get(f"{theirs}_token")
        token_id = ids.get(_text_of(token)) if token else None
        if candidates := valid(token_id) or valid(config.values.get(f"{theirs}_token_id")):
            found[ours] = candidates[0]
    generation = Settings.read(folder / "generation_config.json", optional=True)
    ends = valid(generation.values.get("eos_token_id"))
    in_config = config.values.get("eos_token_id")
    if not ends or isinstance(in_config, list):  # a lone id there may be no more than the default of the model's class
        ends += valid(in_config)
    if marker := options.values.get("eot_token"):
        ends += valid(ids.get(_text_of(marker)))
    ends = list(dict.fromkeys(ends))
    others = [end for end in ends if end != found.get("eos")]
    free_names = [name for name in ("eos", "eot", "eom") if name not in found]
    found |= dict(zip(free_names, others, strict=False))
    values: dict[str, Any] = {f"{name}_token_id": i for name, i in found.items()}
    if len(others) > 2:  # more than GGUF has names for
        values["eos_token_ids"] = ends
    return values


def _added_tokens(folder: Path, options: Settings, ids: dict[str, int], vocab_size: int) -> dict[int, dict[str, Any]]:
    """What transformers keeps beside a vocabulary that has no tokenizer.json, by id, as that file would list it."""
    special = {
        _text_of(token)
        for key, value in options.values.items()
        if key.endswith(("_token", "special_tokens")) and isinstance(value, str | list | dict)
        for token in (value if isinstance(value, list) else [value])
    }
    listed = Settings.read(folder / "added_tokens.json", optional=True)
    numbers = {token: ids[token] for token in special & ids.keys()}
    numbers |= {token: listed.get(token, int) for token in listed.values}
    added = {str(number): {"content": token, "special": token in special} for token, number in numbers.items()}
    described = Settings(options.get("added_tokens_decoder", dict, {}), options.source)
    added |= {number: described.get(number, dict) for number in described.values}

    checked = {}
    for number, values in added.items():
        entry = Settings(values, options.source)
        token = entry.get("content", str)
        if not (number.isascii() and number.isdigit() and len(number) < 10 and int(number) < vocab_size):
            raise FormatError(f"{folder}: the added token {token!r:.40} is not among the embedding's {vocab_size} rows")
        flags = {flag: entry.get(flag, bool, False) for flag in ("special", "lstrip", "rstrip", "single_word")}
        checked[int(number)] = {"id": int(number), "content": token, "normalized": False, **flags}
    return checked


def _add_tokens(values: dict[str, Any], folder: Path, options: Settings) -> None:
    """To a SentencePiece model."""
    tokens, types = values["tokens"], values["token_type"]
    for i, added in _added_tokens(folder, options, {token: i for i, token in enumerate(tokens)}, len(tokens)).items():
        if types[i] != TokenType.UNKNOWN:
            tokens[i] = added["content"]
            types[i] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED


def _from_merges(folder: Path, kind: str, options: Settings, vocab_size: int) -> Any:
    """vocab.json and merges.txt do not say how text is split. That goes with `kind`, a class in transformers."""
    with delays_fork:
        from tokenizers import Tokenizer, models, normalizers

    if not (splitter := splitter_named(SPLITS_BY_CLASS.get(kind, ""))):
        raise UnsupportedError(f"{folder} has no tokenizer.json, and its tokenizer_class {kind!r:.40} is not supported")
    options.require("add_prefix_space", False)
    ids = Settings.read(folder / "vocab.json").values
    try:
        lines = (folder / "merges.txt").read_text(encoding="utf-8-sig").split("\n")
        merges = [line.partition(" ")[::2] for line in lines if line and not line.startswith("#version")]
        tokenizer = Tokenizer(models.BPE(dict(ids), merges))
    except OSError as error:
        raise file_error(error, "read", folder / "merges.txt") from None
    except Exception as error:  # the library raises the base class
        raise FormatError(f"{folder}: vocab.json and merges.txt are not a valid tokenizer: {error}") from None
    tokenizer.pre_tokenizer = pre_tokenizer(splitter)
    if kind in ("Qwen2Tokenizer", "GPTNeoXTokenizer"):
        tokenizer.normalizer = normalizers.NFC()

    description = json.loads(tokenizer.to_str())
    added = _added_tokens(folder, options, dict(ids), vocab_size)
    for i, token in added.items():  # or the library would number them itself
        description["model"]["vocab"][token["content"]] = i
    return open_tokenizer(Settings(description | {"added_tokens": list(added.values())}, folder), vocab_size)


def import_vocabulary(folder: Path, config: Settings, vocab_size: int) -> dict[str, Any]:
    """`vocab_size` is the embedding's, which may be padded beyond the last token."""
    options = Settings.read(folder / "tokenizer_config.json", optional=True)
    if "added_tokens_decoder" not in options:  # older checkpoints name their special tokens in another file
        options = options.replace(**Settings.read(folder / "special_tokens_map.json", optional=True).values)
    fallback = next((folder / name for name in SENTENCEPIECE_FILES if (folder / name).exists()), None)
    if fallback and not (folder / "tokenizer.json").exists():
        values = read_sentencepiece(fallback, vocab_size)
        _add_tokens(values, folder, options)
        values["add_space_prefix"] = options.get("add_prefix_space", bool, values["add_space_prefix"])
        if not options.get("legacy", bool, True):
            values["add_space_only_first"] = True
        values |= special_ids(folder, config, options, {token: i for i, token in enumerate(values["tokens"])})
        values |= {key: options.get(key, bool) for key in ("add_bos_token", "add_eos_token") if key in options}
        metadata = {f"tokenizer.ggml.{key}": value for key, value in values.items()}
    else:
        metadata = _import_tokenizer_json(folder, config, options, vocab_size)
    return metadata | import_chat_templates(folder, options)


def listed_tokens(folder: Path, description: dict[str, Any], ids: dict[str, int], vocab_size: int) -> dict[str, Any]:
    """The tokens of a tokenizer.json and their types, under their keys in GGUF."""
    if max(ids.values(), default=0) >= vocab_size:
        raise FormatError(f"{folder}: the tokenizer has more tokens than the embedding's {vocab_size} rows")
    has_bytes = description["model"].get("byte_fallback")
    tokens = [f"[PAD{i}]" for i in range(vocab_size)]
    types = np.full(vocab_size, TokenType.UNUSED, np.int32)
    for token, i in ids.items():
        tokens[i] = token
        types[i] = TokenType.BYTE if has_bytes and BYTE_TOKEN.fullmatch(token) else TokenType.NORMAL
    for added in description["added_tokens"]:
        types[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    return {"tokens": tokens, "token_type": types}


def _framing(tokenizer: Any, options: Settings, bos_id: int | None, eos_id: int | None) -> dict[str, Any]:
    """What goes around a text: what the tokenizer's post-processor adds, unless its class takes flags that differ."""
    framed = tokenizer.encode("a")
    own = [i for i, sequence in enumerate(framed.sequence_ids) if sequence is not None]
    before, after = (framed.ids[: own[0]], framed.ids[own[-1] + 1 :]) if own else ([], [])
    values: dict[str, Any] = {"add_bos_token": before == [bos_id], "add_eos_token": after[-1:] == [eos_id]}
    if options.get("tokenizer_class", str, "") not in CLASSES_WITHOUT_FLAGS:
        values = {key: options.get(key, bool, is_added) for key, is_added in values.items()}
    if before not in ([], [bos_id]):
        values["opening_token_ids"] = before
    return values


def _import_tokenizer_json(folder: Path, config: Settings, options: Settings, vocab_size: int) -> dict[str, Any]:
    if (folder / "vocab.json").exists() and not (folder / "tokenizer.json").exists():
        usual = "Qwen2Tokenizer" if config.get("model_type", str, "").startswith("qwen") else "GPT2Tokenizer"
        kind = options.get("tokenizer_class", str, usual).removesuffix("Fast")
        roles = ("eos_token",) if kind == "Qwen2Tokenizer" else ("bos_token", "eos_token")
        options = Settings({**dict.fromkeys(roles, "<|endoftext|>"), **options.values}, options.source)
        tokenizer = _from_merges(folder, kind, options, vocab_size)
    else:
        tokenizer = open_tokenizer(Settings.read(folder / "tokenizer.json"), vocab_size)
    tokenizer.no_padding()  # which would look like markers around a text
    tokenizer.no_truncation()
    description = json.loads(tokenizer.to_str())
    model, ids = description["model"], tokenizer.get_vocab()
    if model["type"] != "BPE":
        raise UnsupportedError(
            f"{folder} has a {model['type']} tokenizer; only BPE and SentencePiece BPE are supported"
        )
    is_sentencepiece = bool(model.get("byte_fallback"))
    values = {"model": "llama" if is_sentencepiece else "gpt2", **listed_tokens(folder, description, ids, vocab_size)}

    splitter = None if is_sentencepiece else recognise(description)
    named = None if is_sentencepiece else splitter or closest(tokenizer)
    values["pre"] = named.names.split()[0] if named else "default"
    if is_sentencepiece and config.get("model_type", str, "").startswith("gemma4"):
        values |= {"model": "gemma4", "pre": "gemma4", "merges": [" ".join(pair) for pair in model["merges"]]}
    elif is_sentencepiece:
        values["scores"] = np.zeros(vocab_size, np.float32)
        for rank, pair in reversed(list(enumerate(model["merges"]))):
            values["scores"][ids["".join(pair)]] = -rank
        values["add_space_prefix"] = tokenizer.encode("a", add_special_tokens=False).tokens[0].startswith(SPACE_MARK)
    else:
        values["merges"] = [" ".join(pair) for pair in model["merges"]]
        if not named:
            logger.warning("GGUF has no name for this model's pre-tokenizer: other programs may split text differently")

    values |= special_ids(folder, config, options, ids)
    values |= _framing(tokenizer, options, values.get("bos_token_id"), values.get("eos_token_id"))

    metadata = {f"tokenizer.ggml.{key}": value for key, value in values.items()}
    has_options = any(
        token[option] for token in description["added_tokens"] for option in ("lstrip", "rstrip", "single_word")
    )
    if not splitter or description["normalizer"] or has_options:  # more than GGUF's own keys can say
        metadata["tokenizer.huggingface.json"] = tokenizer.to_str()
    return metadata
