"""The splits that come before byte-level BPE, by their names in GGUF."""

import re
from collections.abc import Sequence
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
FALCON = (r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9][0-9][0-9]")
BLOOM = r" ?[^(\s|.,!?\x{2026}\x{3002}\x{FF0C}\x{3001}\x{964}\x{6D4}\x{60C})]+"
AYA = (r"\d{1,3}(?=(?:\d{3})*\b)", GPT4O)  # digits in threes, from the right

# The code points of most letters that have a case.
_CASED = (
    "41-5A 61-7A B5 C0-D6 D8-F6 F8-1BA 1BC-1BF 1C4-293 295-2AF 370-373 376 377 37B-37D 37F 386 388-38A 38C 38E-3A1 "
    "3A3-3F5 3F7-481 48A-52F 531-556 10A0-10C5 13A0-13F5 13F8-13FD 1C90-1CBA 1CBD-1CBF 1D00-1D2B 1D6B-1D77 "
    "1D79-1D9A 1E00-1F15 1F18-1F1D 1F20-1F45 1F48-1F4D 1F50-1F57 1F59 1F5B 1F5D 1F5F-1F7D 1F80-1FB4 1FB6-1FBC 1FBE "
    "1FC2-1FC4 1FC6-1FCC 1FD0-1FD3 1FD6-1FDB 1FE0-1FEC 1FF2-1FF4 1FF6-1FFC 2102 2107 210A-2113 2115 2119-211D 2124 "
    "2126 2128 212A-212D 212F-2134 2139 213C-213F 2145-2149 214E 2183 2184 2C00-2C7B 2C7E-2CE4 2CEB-2CEE 2CF2 2CF3 "
    "A640-A66D A680-A69B A722-A76F A771-A787 A78B-A78E AB70-ABBF FB00-FB06 FB13-FB17 FF21-FF3A FF41-FF5A "
    "10400-1044F 104B0-104D3 104D8-104FB 10C80-10CB2 10CC0-10CF2 118A0-118DF 1E900-1E943 "
)
_CASED_CLASS = re.sub(r"(\w+) ?", r"\\x{\1}", _CASED)
_ASIAN = r"[\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+"
DEEPSEEK_CODER = (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _ASIAN, DIGIT)
DEEPSEEK_LLM = (
    r"[\r\n]",
    rf"\s?[{_CASED_CLASS}]+",
    r"\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+",
    r"\s+$",
    _ASIAN,
    r"\p{N}+",
)

# These merge characters, not bytes, and do not split the text at all.
GEMMA4 = ("gemma4", "granite-embed-multi-311m")
RAW_TEXT = (*GEMMA4, "sarvam-moe", "domyn-small")

# Each pattern above cuts this differently.
PROBE = (
    "I'm HERE, they'LL say:  camelCase 1234567 12 x/\n/ $5+`a` (b|c)...\r\n\n  \n\tend ?\n"
    "cafe\u0301 \u0939\u093f\u0902\u0926\u0940 \u4e2d\u6587a\u3002\u3072\u3089 \ud55c \u00b2\u0663 \U0001f642 _x   "
)


class Splitter(NamedTuple):
    names: str  # with spaces between. The first is the one that conversion writes
    patterns: tuple[str, ...]  # applied in order
    keeps_whole_tokens: bool = False  # a piece that is already a token skips merging
    adds_bos: bool = False


SPLITTERS = [
    Splitter(
        "gpt-2 phi-2 mpt olmo modern-bert roberta-bpe jais trillion granite-docling exaone4 gigachat mellum a.x-4.0 "
        "jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code",
        (GPT2,),
    ),
    Splitter("smollm starcoder refact command-r codeshell exaone minerva-7b mellum2", (DIGIT, GPT2)),
    Splitter(
        "llama-bpe llama3 llama-v3 lfm2 falcon3 falcon-h1 midm-2.0 jina-v5-nano",
        (LLAMA3,),
        keeps_whole_tokens=True,
        adds_bos=True,
    ),
    Splitter("glm4 glm5", (LLAMA3,), keeps_whole_tokens=True),
    Splitter("dbrx smaug-bpe chatglm-bpe", (LLAMA3,)),
    Splitter(
        "qwen2 stablelm2 deepseek-r1-qwen hunyuan solar-open grok-2 megrez kormo f2llmv2 domyn-edge "
        "bailingmoe bailingmoe2 llada-moe",
        (QWEN2,),
    ),
    Splitter("qwen35", (QWEN35,)),
    Splitter("gpt-4o llama4 minimax-m2 kanana2 talkie", (GPT4O,)),
    Splitter("inkling2 granite-embed-multi-97m", (GPT4O,), keeps_whole_tokens=True),
    Splitter("tekken pixtral", (TEKKEN,), keeps_whole_tokens=True, adds_bos=True),
    Splitter("deepseek-v3 hunyuan-dense joyai-llm hy_v4", DEEPSEEK3),
    Splitter("deepseek-llm", DEEPSEEK_LLM),
    Splitter("deepseek-coder", DEEPSEEK_CODER),
    Splitter("falcon", FALCON),
    Splitter("bloom poro-chat gpt3-finnish", (BLOOM,)),
    Splitter("tiny_aya cohere2moe", AYA),
    Splitter("default", (r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9][0-9][0-9]")),
]


# A file that names no split is known by a token that its vocabulary has at a fixed id, or else by its architecture.
LANDMARKS = [
    (128_000, "<|begin_of_text|>", "llama-bpe"),
    (128_006, "<|start_header_id|>", "llama-bpe"),
    (151_643, "<|endoftext|>", "qwen2"),
    (199_999, "<|endoftext|>", "gpt-4o"),
    (100_257, "<|endoftext|>", "dbrx"),
    (100_257, "<|end_of_text|>", "dbrx"),
    (255_000, "<|START_OF_TURN_TOKEN|>", "command-r"),
    (100_000, "<\uff5cbegin\u2581of\u2581sentence\uff5c>", "deepseek-llm"),
    (32_013, "<\uff5cbegin\u2581of\u2581sentence\uff5c>", "deepseek-coder"),
    (50_256, "<|endoftext|>", "gpt-2"),
    (1, "<|padding|>", "mpt"),  # GPT-NeoX's vocabulary
    (1, "<fim_prefix>", "starcoder"),
    (3, "<repo_name>", "smollm"),
    (3, "[INST]", "tekken"),
    (0, ">>TITLE<<", "falcon"),
]
ARCHITECTURES = {
    "qwen2": ("qwen2", "qwen2moe", "qwen2vl", "qwen25vl", "qwen3", "qwen3moe", "qwen3next", "qwen3vl", "qwen3vlmoe"),
    "qwen35": ("qwen35", "qwen35moe"),
    "gpt-4o": ("gpt-oss", "gptoss"),
    "tekken": ("mistral3",),
    "dbrx": ("olmo2", "olmo3"),
    "glm4": ("glm4", "glm4moe", "glm4moelite"),
    "lfm2": ("lfm2", "lfm2moe"),
    "gpt-2": ("gpt2", "gptj", "gptneox", "mpt", "whisper"),
}


def implied_name(tokens: Sequence[str], architecture: str) -> str | None:
    """Older files name no split, and Ollama writes "default" for one that it does not recognise."""
    for token_id, token, name in LANDMARKS:
        if token_id < len(tokens) and tokens[token_id] == token:
            return name
    return next((name for name, users in ARCHITECTURES.items() if architecture in users), None)


def splitter_named(name: str) -> Splitter | None:
    return next((splitter for splitter in SPLITTERS if name in splitter.names.split()), None)


def pre_tokenizer(splitter: Splitter) -> Any:
    from tokenizers import Regex, pre_tokenizers

    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splitter.patterns]
    return pre_tokenizers.Sequence([*splits, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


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


def closest(tokenizer: Any) -> Splitter | None:
    """For a tokenizer whose patterns are spelled differently: a splitter that cuts a varied text as it does."""
    pieces = tokenizer.pre_tokenizer and tokenizer.pre_tokenizer.pre_tokenize_str(PROBE)
    alike = [known for known in SPLITTERS if pre_tokenizer(known).pre_tokenize_str(PROBE) == pieces]
    return min(alike, key=lambda known: known.keeps_whole_tokens != tokenizer.model.ignore_merges, default=None)
