"""The splits that come before byte-level BPE, by their names in GGUF."""

from typing import Any, NamedTuple

_CONTRACTIONS = "'s|'t|'re|'ve|'m|'ll|'d"
_ENDING = f"(?i:{_CONTRACTIONS})"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

DIGIT = r"\p{N}"
GPT2 = _CONTRACTIONS + r"| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3 = f"{_ENDING}|{_LEAD}" + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = f"{_ENDING}|{_LEAD}" + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + _SPACES
GPT4O = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{_ENDING}?|{_LEAD}{_UPPER}+{_LOWER}*{_ENDING}?|"
    + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + _SPACES
)
TEKKEN = GPT4O.replace(f"{_ENDING}?", "").replace("{1,3}", "")
DEEPSEEK3 = (
    r"\p{N}{1,3}",
    r"[\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + _SPACES,
)


class Splitter(NamedTuple):
    names: tuple[str, ...]  # the first is the one that conversion writes
    patterns: tuple[str, ...]  # applied in order
    keeps_whole_tokens: bool = False  # a piece that is already a token skips merging
    adds_bos: bool = False


SPLITTERS = [
    Splitter(("gpt-2", "phi-2", "mpt", "olmo", "modern-bert", "roberta-bpe", "jais", "trillion", "exaone4"), (GPT2,)),
    Splitter(("smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"), (DIGIT, GPT2)),
    Splitter(
        ("llama-bpe", "llama3", "llama-v3", "lfm2", "falcon3", "falcon-h1"),
        (LLAMA3,),
        keeps_whole_tokens=True,
        adds_bos=True,
    ),
    Splitter(("glm4", "glm5"), (LLAMA3,), keeps_whole_tokens=True),
    Splitter(("dbrx", "smaug-bpe", "chatglm-bpe"), (LLAMA3,)),
    Splitter(("qwen2", "stablelm2", "deepseek-r1-qwen", "hunyuan", "solar-open", "grok-2", "megrez"), (QWEN2,)),
    Splitter(("qwen35",), (QWEN35,)),
    Splitter(("gpt-4o", "llama4", "minimax-m2"), (GPT4O,)),
    Splitter(("tekken", "pixtral"), (TEKKEN,), keeps_whole_tokens=True, adds_bos=True),
    Splitter(("deepseek-v3", "hunyuan-dense"), DEEPSEEK3),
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
        case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": True}:
            return [pattern]  # it keeps only the matches, but a pattern of ours that stands alone matches everything
    return [None]


def recognise(description: dict[str, Any]) -> Splitter | None:
    """The splitter that does what a tokenizer.json says."""
    wanted = (
        tuple(_patterns_of(description.get("pre_tokenizer") or {})),
        bool(description["model"].get("ignore_merges")),
    )
    return next((known for known in SPLITTERS if (known.patterns, known.keeps_whole_tokens) == wanted), None)
