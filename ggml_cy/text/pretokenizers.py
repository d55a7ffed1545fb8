"""The splits that come before byte-level BPE, by their names in GGUF."""

from typing import Any, NamedTuple

_CONTRACTIONS = "'s|'t|'re|'ve|'m|'ll|'d"
GPT2 = _CONTRACTIONS + r"| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3 = (
    f"(?i:{_CONTRACTIONS})" + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DIGIT = r"\p{N}"


class Splitter(NamedTuple):
    names: tuple[str, ...]  # the first is the one that conversion writes
    patterns: tuple[str, ...]  # applied in order
    keeps_whole_tokens: bool = False  # a piece that is already a token skips merging
    adds_bos: bool = False


SPLITTERS = [
    Splitter(("gpt-2", "phi-2", "mpt", "olmo"), (GPT2,)),
    Splitter(("smollm", "starcoder", "refact", "command-r"), (DIGIT, GPT2)),
    Splitter(("llama-bpe", "llama3", "llama-v3"), (LLAMA3,), keeps_whole_tokens=True, adds_bos=True),
    Splitter(("dbrx", "smaug-bpe", "chatglm-bpe"), (LLAMA3,)),
    Splitter(("qwen2", "stablelm2", "deepseek-r1-qwen"), (LLAMA3.replace("{1,3}", ""),)),
    Splitter(("default",), (r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9][0-9][0-9]")),
]


def _patterns_of(step: dict[str, Any]) -> list[str | None]:
    """What a pre-tokenizer of tokenizer.json splits by. None stands for a step that GGUF cannot describe."""
    match step:
        case {"type": "Sequence", "pretokenizers": steps}:
            return [pattern for inner in steps for pattern in _patterns_of(inner)]
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return [GPT2] if step.get("use_regex", True) else []
        case {"type": "Digits", "individual_digits": True}:
            return [DIGIT]
        case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}:
            return [pattern]
    return [None]


def recognise(description: dict[str, Any]) -> Splitter | None:
    """The splitter that does what a tokenizer.json says."""
    wanted = (
        tuple(_patterns_of(description.get("pre_tokenizer") or {})),
        bool(description["model"].get("ignore_merges")),
    )
    return next((known for known in SPLITTERS if (known.patterns, known.keeps_whole_tokens) == wanted), None)
