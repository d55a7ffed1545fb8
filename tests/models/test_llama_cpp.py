"""Files and tokens, against llama.cpp's programs and SentencePiece."""

import io

import numpy as np
import pytest
from oracles import GPT2, SMOLLM, hub_model, llama_cpp, llama_cpp_tokens, need, program, prose, their_perplexity
from support import AWKWARD_TEXTS, nmse, our_perplexity

import ggml_cy as gg

TEXT = "\n".join(AWKWARD_TEXTS)


@pytest.fixture(autouse=True)
def needs_llama_cpp():
    program("llama-tokenize")


@pytest.mark.parametrize(("name", "mix"), [(SMOLLM, "q8_0"), (GPT2, "q4_k_m")])
def test_llama_cpp_runs_our_files_alike(name, mix, tmp_path):
    model, text = gg.load(hub_model(name), quantize=mix), prose()[:2000]
    assert llama_cpp_tokens(model.path, TEXT, tmp_path) == model.tokenizer.encode(TEXT)
    assert their_perplexity(model.path, text, tmp_path) == pytest.approx(our_perplexity(model.path, text), rel=0.03)


@pytest.mark.parametrize("mix", ["q8_0", "q4_0", "q4_k_m", "q3_k_m", "iq4_xs"])
def test_each_runs_the_others_quantization(tiny_gguf, tmp_path, mix):
    llama_cpp("quantize", tiny_gguf, tmp_path / "theirs.gguf", mix)
    gg.convert(tiny_gguf, tmp_path / "ours.gguf", quantize=mix)
    for path in (tmp_path / "theirs.gguf", tmp_path / "ours.gguf"):
        text = prose()[:2000]
        assert our_perplexity(path, text) == pytest.approx(their_perplexity(path, text, tmp_path), rel=0.01)


def test_their_split_files(tiny_gguf, tmp_path, model):
    llama_cpp("gguf-split", "--split-max-tensors", 8, tiny_gguf, tmp_path / "part")
    assert nmse(gg.load(min(tmp_path.iterdir())).logits("a text"), model.logits("a text")) == 0


def with_metadata(source, path, changes):
    with gg.GGUF(source) as file:
        metadata = {key: value for key, value in (file.typed_metadata() | changes).items() if value is not None}
        gg.write_gguf(path, file.tensors, metadata)
    return gg.Tokenizer(gg.GGUF(path).metadata)


def test_sentencepiece(tiny_gguf, tmp_path):
    sentencepiece, trained = need("sentencepiece"), io.BytesIO()
    options = {"byte_fallback": True, "normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    lines = iter(prose()[:50000].splitlines())
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=trained, model_type="bpe", vocab_size=900, minloglevel=2, **options
    )
    theirs, ids = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue()), list(range(900))
    vocabulary = {
        "model": "llama",
        "tokens": theirs.id_to_piece(ids),
        "scores": np.float32(theirs.get_score(ids)),
        "token_type": [2, 3, 3] + [6] * 256 + [1] * 641,
        "add_bos_token": None,
    }
    changes = {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
    tokenizer = with_metadata(tiny_gguf, tmp_path / "a.gguf", changes)
    for text in [*AWKWARD_TEXTS, prose()[60000:70000]]:
        assert tokenizer.encode(text) == [1, *theirs.encode(text)]
        assert tokenizer.decode(tokenizer.encode(text), skip_special=True) == text
    assert tokenizer.encode(TEXT + "</s>after") == llama_cpp_tokens(tmp_path / "a.gguf", TEXT + "</s>after", tmp_path)
