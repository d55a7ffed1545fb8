"""Vocabularies from GGUF against llama.cpp, and those of older checkpoints against transformers."""

import contextlib
import functools
import io
import json
import pickle
import random

import pytest
import tokenizers
from oracles import need, prose
from support import AWKWARD_TEXTS

import ggml_cy as gg
from ggml_cy._base.settings import Settings
from ggml_cy.formats.conversion.vocabulary import import_vocabulary
from ggml_cy.text import pretokenizers
from ggml_cy.text.end_tokens import END_OF_FILE, END_OF_TURN

PIECES = [
    *"aAbZ019 .,!?'`$+|(_/\n\t",
    *["  ", "\r\n", "'s", "'LL", "the", "123", "é", "中", "ひ", "한", "。", "²", "🙂"],
]
TEXTS = [*AWKWARD_TEXTS, *("".join(random.Random(seed).choices(PIECES, k=30)) for seed in range(60))]
NAMES = [name for splitter in pretokenizers.SPLITTERS for name in splitter.names.split()]


@functools.cache
def merged_freely(is_byte_level):
    """Tokens and merges that were learned without splitting, so that any wrong split shows in the ids."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet() if is_byte_level else []
    if is_byte_level:
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    texts = TEXTS if is_byte_level else [line for text in TEXTS[8:] for line in text.replace(" ", "▁").split("\n")]
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [" ".join(pair) for pair in model["merges"]]


def metadata(**values):
    return {"general.architecture": "llama", **{f"tokenizer.ggml.{key}": value for key, value in values.items()}}


def byte_level(pre="gpt-2", extra=(), extra_type=1, **values):
    tokens, merges = merged_freely(True)
    tokens = ["<bos>", "<last>", *extra, *tokens]
    types = [3, 3] + [extra_type] * len(extra) + [1] * (len(tokens) - 2 - len(extra))
    return metadata(
        model="gpt2", pre=pre, tokens=tokens, token_type=types, merges=merges, bos_token_id=0, eos_token_id=1, **values
    )


@contextlib.contextmanager
def their_vocabulary(values, folder):
    llama_cpp = need("llama_cpp")
    gg.write_gguf(folder / "vocabulary.gguf", {}, values)
    options = llama_cpp.llama_model_default_params()
    options.vocab_only = True
    model = llama_cpp._internals.LlamaModel(path_model=str(folder / "vocabulary.gguf"), params=options, verbose=False)
    with contextlib.closing(model):
        yield model


def check_against_llama_cpp(values, folder, texts=TEXTS):
    ours = pickle.loads(pickle.dumps(gg.Tokenizer(values)))
    with their_vocabulary(values, folder) as theirs:
        for text in texts:
            assert ours.encode(text) == theirs.tokenize(text.encode(), add_bos=True, special=True), repr(text)
            assert ours.decode(ours.encode(text, add_special=False)) == text


@pytest.mark.parametrize("pre", NAMES)
def test_pre_tokenizers(pre, tmp_path):
    # For Aya, llama.cpp ignores letters' case, and leaves a run of spaces with the digits that follow it.
    is_approximate = pretokenizers.splitter_named(pre).patterns == pretokenizers.AYA
    check_against_llama_cpp(byte_level(pre), tmp_path, ["the 1234567 1123,000 a's\n/"] if is_approximate else TEXTS)


@pytest.mark.parametrize("pre", pretokenizers.RAW_TEXT)
def test_bpe_over_characters(pre, tmp_path):
    tokens, merges = merged_freely(False)
    types = [3, 3, 2] + [6] * 256 + [1] * (1 + len(tokens))
    tokens = ["<bos>", "<eos>", "<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), "\n", *tokens]
    ids = {"bos_token_id": 0, "eos_token_id": 1, "unknown_token_id": 2, "add_bos_token": False}
    kind = "gemma4" if pre == "gemma4" else "gpt2"
    check_against_llama_cpp(
        metadata(model=kind, pre=pre, tokens=tokens, token_type=types, merges=merges, **ids), tmp_path
    )


def test_an_unknown_pre_tokenizer_is_refused_at_once():
    with pytest.raises(gg.UnsupportedError, match="pre-tokenizer 'future'"):
        gg.Tokenizer(byte_level("future"))


@pytest.mark.parametrize("pre", [None, "default"])
def test_a_file_that_names_no_split(pre, caplog):
    named, unnamed = (
        gg.Tokenizer(byte_level("gpt-4o")),
        gg.Tokenizer(byte_level(pre) | {"general.architecture": "gptoss"}),
    )
    assert list(map(unnamed.encode, TEXTS)) == list(map(named.encode, TEXTS)) and not caplog.text
    gg.Tokenizer(byte_level(pre))
    assert "does not say how its text is split" in caplog.text


def test_nfc():
    tokenizer = gg.Tokenizer(byte_level(**{"normalizer.nfc": True}))
    assert tokenizer.encode("e\u0301") == tokenizer.encode("é")


@pytest.mark.parametrize("splitter", pretokenizers.SPLITTERS, ids=lambda splitter: splitter.names.split()[0])
def test_the_probe_tells_the_splitters_apart(splitter):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=splitter.keeps_whole_tokens))
    tokenizer.pre_tokenizer = pretokenizers.pre_tokenizer(splitter)
    assert pretokenizers.closest(tokenizer)[1:3] == splitter[1:3]


def test_we_stop_where_llama_cpp_stops(tmp_path):
    sets = [[name] for name in sorted(END_OF_TURN | END_OF_FILE | {"<|eom|>", "<|user|>"})]
    sets += [
        ["<|end|>", "<|call|>", "<|return|>"],
        ["<|end|>", "<|call|>"],
        ["</s>", "<eos>", "<turn|>", "<|tool_response>"],
    ]
    files = [byte_level(extra=names, extra_type=3) for names in sets]
    files += [byte_level(extra=[name]) for name in ("<|im_end|>", "<end_of_turn>", "<|endoftext|>")]
    files += [
        byte_level(**{f"{key}_token_id": 9}) for key in ("eot", "eom", "fim_pad", "fim_rep", "fim_sep", "fim_pre")
    ]
    for values in files:
        with their_vocabulary(values, tmp_path) as theirs:
            expected = {i for i in range(12) if need("llama_cpp").llama_vocab_is_eog(theirs.vocab, i)}
        assert gg.Tokenizer(values).end_ids == expected, values["tokenizer.ggml.tokens"][:5]
    assert gg.Tokenizer(byte_level(eos_token_ids=[7, 8])).end_ids == {1, 7, 8}


@pytest.mark.parametrize("kind", [1, 4])
def test_ordinary_text_does_not_end_a_text(kind):
    texts = ["</s>", "<eos>", "[PAD]", "<REPO>", "### End"]
    tokenizer = gg.Tokenizer(byte_level(extra=["<|im_end|>", *texts], extra_type=kind))
    assert tokenizer.end_ids == {1, 2}
    assert tokenizer.encode("<|im_end|>") == [2] and 2 not in tokenizer.encode("<|im_end|>", parse_special=False)
    gemma = gg.Tokenizer(byte_level(extra=["<eos>", "<end_of_turn>", "</s>"], extra_type=3))
    assert gemma.end_ids == {1, 2, 3}


# ---- Checkpoints


def check_against_transformers(folder, model_type, texts, vocab_size):
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    theirs = need("transformers").AutoTokenizer.from_pretrained(folder)
    ours = gg.Tokenizer(import_vocabulary(folder, Settings({"model_type": model_type}, folder), vocab_size))
    assert (ours.bos_id, ours.eos_id) == (theirs.bos_token_id, theirs.eos_token_id)
    for text in texts:
        assert ours.encode(text) == theirs.encode(text), repr(text)
    return ours


@pytest.mark.parametrize("model_type", ["gpt2", "qwen2"])
@pytest.mark.parametrize("is_described", [False, True])
def test_only_a_vocabulary_and_merges(model_type, is_described, tmp_path):
    tokens, merges = merged_freely(True)
    n = len(tokens := [*tokens, "<|endoftext|>"])
    (tmp_path / "vocab.json").write_text(json.dumps(dict(zip(tokens, range(n), strict=True))))
    (tmp_path / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]), "utf-8", newline="\r\n")
    if is_described:
        added = {n - 1: "<|endoftext|>", n: "<|im_start|>", n + 1: "<|im_end|>"}
        decoder = {i: {"content": token, "special": True} for i, token in added.items()}
        options = {"added_tokens_decoder": decoder, "eos_token": "<|im_end|>", "bos_token": "<|im_start|>"}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(options))
    else:
        (tmp_path / "added_tokens.json").write_text(json.dumps({"<|im_start|>": n, "<|im_end|>": n + 1}))
    ours = check_against_transformers(tmp_path, model_type, TEXTS, n + 5)
    assert ours.decode(ours.encode(AWKWARD_TEXTS[5])) == AWKWARD_TEXTS[5]


@pytest.mark.parametrize("legacy", [False, True, None])
def test_only_a_sentencepiece_model_and_added_tokens(legacy, tmp_path):
    options = {"byte_fallback": True, "normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    trained, lines = io.BytesIO(), iter(prose()[:30000].splitlines())
    need("sentencepiece").SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=trained, model_type="bpe", vocab_size=600, minloglevel=2, **options
    )
    (tmp_path / "tokenizer.model").write_bytes(trained.getvalue())
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<|im_end|>": 600, "[note]": 601}))
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"eos_token": "<|im_end|>"}))
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps({"add_bos_token": True} | ({} if legacy is None else {"legacy": legacy}))
    )
    texts = [prose()[:500], "a<|im_end|>the b", "a[note]the end", "the[note] the<|im_end|> the", *AWKWARD_TEXTS]
    ours = check_against_transformers(tmp_path, "llama", texts, 602)
    for text in texts:
        # That tokenizer gives a text the same ids with and without one leading space.
        assert ours.decode(ours.encode(text, add_special=False)) == (
            text.removeprefix(" ") if legacy is False else text
        )


def test_every_end_of_the_generation_config_stops(checkpoint, tmp_path):
    (tmp_path / "tokenizer.json").write_bytes((checkpoint / "tokenizer.json").read_bytes())
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [20, 21, 22, 23, 24]}))
    values = import_vocabulary(tmp_path, Settings({}, tmp_path), 400)
    assert gg.Tokenizer(values).end_ids >= {20, 21, 22, 23, 24}
