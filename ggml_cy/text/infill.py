"""Prompts that ask a model for what lies between two texts."""

from ggml_cy._base.errors import UnsupportedError
from ggml_cy.text.tokenizer import Tokenizer

# The markers before the prefix, the suffix and the middle: by their keys in GGUF, and else by their usual names.
KEYS = (("fim_pre", "fim_suf", "fim_mid"), ("prefix", "suffix", "middle"))
NAMES = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),
    ("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),
    ("▁<PRE>", "▁<SUF>", "▁<MID>"),
)


def infill_markers(tokenizer: Tokenizer) -> list[int]:
    """Their three ids, or none."""
    for keys in KEYS:
        ids = [token for token in map(tokenizer.named_id, keys) if token is not None]
        if len(ids) == len(keys):
            return ids
    for names in NAMES:
        if all(name in tokenizer.added_tokens for name in names):
            return [tokenizer.tokens.index(name) for name in names]
    return []


def infill_ids(tokenizer: Tokenizer, prefix: str, suffix: str, limit: int) -> list[int]:
    """The names of control tokens in the two texts stay text."""
    if not (markers := infill_markers(tokenizer)):
        raise UnsupportedError("suffix: this model has no tokens for filling in the middle")
    before, after = (
        tokenizer.encode_within(text, limit, add_special=False, parse_special=False) for text in (prefix, suffix)
    )
    return [*tokenizer.framing()[0], markers[0], *before, markers[1], *after, markers[2]]
