"""The vocabularies of published models that llama.cpp keeps, with the ids that each model's own tokenizer gave."""

import contextlib

import pytest
import tokenizers
from oracles import llama_cpp_files, need
from support import AWKWARD_TEXTS

import ggml_cy as gg
from ggml_cy.text.pretokenizers import implied_name
from ggml_cy.text.tokenizer import TokenType

SEPARATOR = "\n__ggml_vocab_test__\n"
LARGE = ("command-r", "gemma-4", "nomic-bert-moe", "qwen35")
PATHS = {path.stem.removeprefix("ggml-vocab-"): path for path in llama_cpp_files("models/ggml-vocab-*.gguf")}
NAMES = [pytest.param(name, marks=[pytest.mark.slow] if name in LARGE else []) for name in PATHS]
WITH_SAMPLES = [one for one in NAMES if PATHS[one.values[0]].with_suffix(".gguf.inp").exists()]


def metadata_of(name):
    with gg.GGUF(PATHS[name]) as file:
        return dict(file.metadata)


def samples_of(name):
    texts, lines = (PATHS[name].with_suffix(f".gguf.{kind}").read_bytes().decode() for kind in ("inp", "out"))
    texts = texts.removesuffix(SEPARATOR).split(SEPARATOR)
    return list(zip(texts, ([*map(int, line.split())] for line in lines.splitlines()), strict=True))


@pytest.mark.parametrize("name", WITH_SAMPLES)
def test_the_recorded_ids(name):
    tokenizer = gg.Tokenizer(metadata_of(name))
    for text, ids in samples_of(name):
        assert tokenizer.encode(text, add_special=False, parse_special=False) == ids, repr(text)
        if name != "bert-bge":  # which loses case and spaces
            assert tokenizer.decode(ids) == text


@pytest.mark.slow
@pytest.mark.parametrize("name", PATHS)
def test_against_llama_cpp(name):
    llama_cpp = need("llama_cpp")
    ours, options = gg.Tokenizer(metadata_of(name)), llama_cpp.llama_model_default_params()
    options.vocab_only = True
    theirs = llama_cpp._internals.LlamaModel(path_model=str(PATHS[name]), params=options, verbose=False)
    with contextlib.closing(theirs):
        ends = {token for token in range(ours.vocab_size) if llama_cpp.llama_vocab_is_eog(theirs.vocab, token)}
        assert ours.end_ids <= ends | {ours.eos_id}  # BERT's is [SEP], which llama.cpp keeps apart
        assert {ours.decode([token]) for token in ends - ours.end_ids} <= {"</s>"}
        if name == "gpt-neox":  # it names no split, and llama.cpp does not know it by its tokens
            return
        for text in AWKWARD_TEXTS:
            if not (name == "bert-bge" and "한" in text):  # llama.cpp drops a part of each Korean syllable
                assert ours.encode(text) == theirs.tokenize(text.encode(), add_bos=True, special=True), repr(text)


def test_tokens_outside_the_byte_level_alphabet():
    metadata, alphabet = metadata_of("command-r"), set(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer, decoder = gg.Tokenizer(metadata), tokenizers.decoders.ByteLevel()
    outside = {i: token for i, token in enumerate(metadata["tokenizer.ggml.tokens"]) if not alphabet.issuperset(token)}
    assert len(outside) > 1000
    for token_id, token in outside.items():
        assert tokenizer.decode([token_id]) == decoder.decode([token])


@pytest.mark.parametrize(
    "name", ["llama-bpe", "qwen2", "command-r", "deepseek-llm", "deepseek-coder", "falcon", "gpt-2", "mpt", "starcoder"]
)
def test_a_vocabulary_tells_its_split(name):
    metadata = metadata_of(name)
    assert implied_name(metadata["tokenizer.ggml.tokens"], "llama") == metadata["tokenizer.ggml.pre"]


@pytest.mark.parametrize(("name", "ends"), [("qwen2", {"<|endoftext|>", "<|im_end|>"}), ("llama-spm", {"</s>"})])
def test_an_ordinary_token_does_not_end_a_text(name, ends):
    metadata = metadata_of(name)
    assert "</s>" in metadata["tokenizer.ggml.tokens"]
    tokenizer = gg.Tokenizer(metadata)
    assert {tokenizer.decode([token]) for token in tokenizer.end_ids} == ends


@pytest.mark.slow
def test_gemma4_as_ollama_writes_it():
    metadata = metadata_of("gemma-4")
    types = [TokenType.NORMAL if kind == TokenType.BYTE else kind for kind in metadata["tokenizer.ggml.token_type"]]
    changes = {"model": "llama", "pre": "gemma4", "add_bos_token": False, "add_space_prefix": None}
    changes["token_type"] = list(map(int, types))
    tokenizer = gg.Tokenizer(metadata | {f"tokenizer.ggml.{key}": value for key, value in changes.items()})
    for text, ids in samples_of("gemma-4"):
        assert tokenizer.encode(text, parse_special=False) == [tokenizer.bos_id, *ids]
        assert tokenizer.decode(ids) == text
    assert tokenizer.decode(tokenizer.encode("\U0010fffd", add_special=False)) == "\U0010fffd"
