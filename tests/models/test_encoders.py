"""Each family of embedders and rerankers, against sentence-transformers and llama.cpp."""

import json

import numpy as np
import pytest
from encoders import ENCODERS, RERANK_TEMPLATE, scores_of, write_encoder
from oracles import MARCO, MINILM, MODERNBERT, hub_model, need, prose
from support import AWKWARD_TEXTS, nmse
from tiny_models import write_tokenizer

import ggml_cy as gg

TEXTS = [*(prose()[900 * i :][: 3**i].strip() for i in range(1, 9)), *AWKWARD_TEXTS[:5], ""]
QUERY = "What does a class definition do?"


def parts():
    return need("sentence_transformers.sentence_transformer.modules")


def save_embedder(folder, kind, pooling, *more, **options):
    """Gives what sentence-transformers loads from it."""
    library = need("sentence_transformers")
    network = parts().Transformer(str(write_encoder(folder / "plain", kind)), max_seq_length=600)
    library.SentenceTransformer(modules=[network, pooling, *more], **options).save(str(folder), create_model_card=False)
    return library.SentenceTransformer(str(folder))


def foreign_copy(path):
    """As llama.cpp's converter would write it, without the keys that are our own."""
    own = ("huggingface", "prompt.", "normalize", "max_length", "_activation", ".activation", "qwen3.template")
    with gg.GGUF(path) as file:
        metadata = {key: value for key, value in file.typed_metadata().items() if not any(word in key for word in own)}
        gg.write_gguf(copy := path.with_name("foreign.gguf"), file.tensors, metadata)
    return copy


@pytest.mark.parametrize("kind", ENCODERS)
def test_embedders(kind, tmp_path):
    mode = {"qwen3": "lasttoken", "modernbert": "cls"}.get(kind, "mean")
    expected = save_embedder(tmp_path, kind, parts().Pooling(96, mode), parts().Normalize()).encode(TEXTS)
    gg.convert(tmp_path, path := tmp_path / "model.gguf", quantize="f32")
    model = gg.load(path)
    vectors = model.embed(TEXTS)
    assert model.context_length == 600 and nmse(vectors, expected) < 1e-9
    np.testing.assert_array_equal([model.embed(text) for text in TEXTS], vectors)
    # A real Unigram vocabulary has a table that makes spaces of tabs and line breaks. Ours has none.
    texts = [" ".join(text.split()) for text in TEXTS] if kind == "xlm-roberta" else TEXTS
    assert nmse(gg.load(foreign_copy(path), context_length=600).embed(texts), expected) < 1e-9
    assert nmse(gg.load(tmp_path).embed(TEXTS), expected) < 3e-3

    options = {"n_ctx": 512, "n_threads": 1, "n_threads_batch": 1, "verbose": False}
    theirs = need("llama_cpp").Llama(str(path), embedding=True, **options)
    assert nmse(np.array([theirs.embed(text, normalize=True) for text in texts[:6]]), expected[:6]) < 1e-4


@pytest.mark.parametrize("mode", ["mean", "cls"])
def test_dense_layers_and_prompts(tmp_path, mode):
    torch, prompts = need("torch"), {"query": "find this: ", "document": "a text: "}
    layers = parts().Dense(96, 40), parts().Dense(40, 24, bias=False, activation_function=torch.nn.Identity())
    pooling = parts().Pooling(96, mode, include_prompt=False)
    theirs = save_embedder(tmp_path, "bert", pooling, *layers, prompts=prompts, default_prompt_name="document")
    model = gg.load(tmp_path, quantize="f32")
    assert (model.dimensions, model.prompts) == (24, prompts)
    for options in ({}, {"prompt_name": "query"}, {"prompt": "own: "}, {"prompt": ""}):
        assert nmse(model.embed(TEXTS, **options), theirs.encode(TEXTS, **options)) < 1e-9
    expected = theirs.encode(TEXTS, truncate_dim=7, normalize_embeddings=True)
    assert nmse(model.embed(TEXTS, dimensions=7, normalize=True), expected) < 1e-9


def test_llama_cpp_has_gemmas_dense_layers(tmp_path):
    plain = {"bias": False, "activation_function": need("torch").nn.Identity()}
    steps = parts().Pooling(96), parts().Dense(96, 128, **plain), parts().Dense(128, 96, **plain), parts().Normalize()
    expected = save_embedder(tmp_path, "gemma3_text", *steps).encode(TEXTS[4])
    gg.convert(tmp_path, path := tmp_path / "model.gguf", quantize="f32")
    theirs = need("llama_cpp").Llama(str(path), embedding=True, n_threads=1, n_threads_batch=1, verbose=False)
    assert nmse(gg.load(foreign_copy(path)).embed(TEXTS[4]), expected) < 1e-9
    assert nmse(np.array(theirs.embed(TEXTS[4], normalize=True)), expected) < 1e-4


@pytest.mark.parametrize(
    ("kind", "changes"),
    [(kind, {}) for kind in ("bert", "roberta", "xlm-roberta", "nomic_bert", "modernbert")]
    + [("modernbert", {"classifier_pooling": "mean", "classifier_activation": "silu", "norm_bias": True})],
)
def test_cross_encoders(kind, changes, tmp_path):
    write_encoder(tmp_path, kind, "AutoModelForSequenceClassification", num_labels=1, **changes)
    theirs = need("sentence_transformers").CrossEncoder(str(tmp_path), max_length=101)
    model, documents = gg.load(tmp_path, quantize="f32", context_length=101), TEXTS[:-1]
    for query in (QUERY, prose()[:260]):  # with the second, both texts are cut
        assert nmse(scores_of(model, query, documents), theirs.predict([(query, one) for one in documents])) < 1e-9


def test_qwen3s_reranker(tmp_path):
    library, plain = need("sentence_transformers"), write_encoder(tmp_path / "plain", "qwen3", "AutoModelForCausalLM")
    write_tokenizer(plain, RERANK_TEMPLATE)
    options = json.loads((plain / "tokenizer_config.json").read_text())
    options |= {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<|endoftext|>"}
    (plain / "tokenizer_config.json").write_text(json.dumps(options))
    assert isinstance(gg.load(plain), gg.LanguageModel)
    network = parts().Transformer(str(plain), transformer_task="text-generation")
    verdict = need("sentence_transformers.cross_encoder.modules").LogitScore(77, 99)
    library.CrossEncoder(modules=[network, verdict]).save(str(tmp_path), create_model_card=False)

    theirs, model, documents = library.CrossEncoder(str(tmp_path)), gg.load(tmp_path, quantize="f32"), TEXTS[:6]
    for prompt in (None, "Is it about {query}?"):
        expected = theirs.predict([(QUERY, one) for one in documents], prompt=prompt)
        assert nmse(scores_of(model, QUERY, documents, prompt=prompt), expected) < 1e-9
    job = model.job("<|im_end|>", ["<|im_end|>" * 999])
    plain_text, hostile = job.prepare("a").ids, job.prepared(0).ids
    assert hostile.count(2) == 1 and len(hostile) == 640 and hostile[-6:] == plain_text[-6:]
    gg.convert(tmp_path, path := tmp_path / "model.gguf", quantize="f32")
    for prompt in (None, "Is it so?"):  # a file from llama.cpp's converter, or from our first release
        expected = scores_of(model, QUERY, documents, prompt=prompt)
        np.testing.assert_array_equal(scores_of(gg.load(foreign_copy(path)), QUERY, documents, prompt=prompt), expected)


@pytest.mark.parametrize("name", [MINILM, pytest.param(MODERNBERT, marks=pytest.mark.slow)])
def test_real_embedders(name):
    texts = [text[:1500] for text in TEXTS]
    expected = need("sentence_transformers").SentenceTransformer(hub_model(name)).encode(texts, batch_size=1)
    assert nmse(gg.load(name, quantize="f32").embed(texts), expected) < 1e-9
    if name == MINILM:
        cosines = (gg.load(name).embed(texts) * expected).sum(1)
        assert cosines.mean() > 0.999 and cosines.min() > 0.998


def test_a_real_reranker():
    expected = need("sentence_transformers").CrossEncoder(hub_model(MARCO)).predict([(QUERY, one) for one in TEXTS])
    assert nmse(scores_of(gg.load(MARCO, quantize="f32"), QUERY, TEXTS), expected) < 1e-9
