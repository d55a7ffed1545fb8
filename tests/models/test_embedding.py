"""Using embedders and rerankers, on a tiny BERT."""

import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracles import prose
from support import EXAMPLES, python, run

import ggml_cy as gg
from ggml_cy.models.embedding import job, runner
from ggml_cy.models.embedding.packing import PACK_TOKENS, packs_of

TEXTS = [prose()[99 * i :][: 1 + 7 * i % 400] for i in range(150)]


@pytest.fixture
def embedder(embedder_folder):
    return gg.load(embedder_folder)


@pytest.mark.parametrize("n_threads", [1, 3])  # with several, each takes packs of its own
def test_company_changes_nothing(embedder_folder, monkeypatch, n_threads):
    embedder = gg.load(embedder_folder, n_threads=n_threads)
    monkeypatch.setattr(job, "TOKENS_AT_ONCE", 3000)
    texts = TEXTS + ["a"] * 200
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(embedder.embed, texts))
    np.testing.assert_array_equal(embedder.embed(iter(texts)), alone)
    assert len(embedder._runners.shared._plans) <= runner.MAX_PLANS


def test_packs_are_full():
    lengths = np.random.default_rng(0).integers(3, 200, 500)
    packs = list(packs_of(lengths.tolist(), PACK_TOKENS))
    assert sorted(index for pack in packs for index in pack) == list(range(500))
    assert max(lengths[pack].sum() for pack in packs) <= PACK_TOKENS < 1.03 * lengths.sum() / len(packs)


def test_shapes(embedder):
    assert embedder.embed([]).shape == (0, 64) and embedder.embed("").shape == (64,)
    whole, short = embedder.embed(np.array(TEXTS[:3])), embedder.embed(TEXTS[:3], dimensions=9)
    assert whole.dtype == short.dtype == np.float32
    np.testing.assert_allclose(short, whole[:, :9] / np.linalg.norm(whole[:, :9], axis=1, keepdims=True), atol=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(embedder)).embed(TEXTS[:3]), whole)


def test_long_texts(embedder, caplog):
    vectors = embedder.embed([prose()[:3000], "short", " " * 50_000 + prose() * 9])
    np.testing.assert_array_equal(vectors[0], vectors[2])
    assert caplog.messages == ["2 of 3 texts were cut to the model's 256 tokens"]
    with pytest.raises(gg.ArgumentError, match="text 1 is over the limit of 256"):
        embedder.embed(["short", prose()], truncate=False)


@pytest.mark.parametrize("filler", ["word ", " ", "x", "\0", " " * 3001 + "seldom", "\u4e2d"])
def test_a_huge_text_is_read_in_parts(embedder_folder, reranker_folder, monkeypatch, filler):
    embedder, reranker = gg.load(embedder_folder), gg.load(reranker_folder)
    text = "A start, " + filler * (150_000 // len(filler)) + " and an end"
    whole = embedder.tokenizer.encode(text)
    lengths, encode = [], gg.Tokenizer.encode
    monkeypatch.setattr(
        gg.Tokenizer, "encode", lambda self, text, **options: lengths.append(len(text)) or encode(self, text, **options)
    )
    assert embedder.job([text]).prepared(0).ids == whole[:-1][:255] + whole[-1:]
    reranker.rerank(text, [text])
    assert max(lengths) < 40_000


def test_reranking(reranker_folder):
    model = gg.load(reranker_folder)
    ranked = model.rerank("a query", TEXTS[:9])
    assert [one.score for one in ranked] == sorted(
        (model.rerank("a query", [text])[0].score for text in TEXTS[:9]), reverse=True
    )
    assert model.rerank("a query", TEXTS[:9], top_k=2) == ranked[:2] and model.rerank("", []) == []
    with pytest.raises(gg.DTypeError, match="list of strings"):
        model.rerank("a query", "one document")


def test_mistakes(embedder):
    for texts, options, message in [
        (["a", None], {}, r"texts\[1\]"),
        (b"bytes", {}, "list of strings"),
        (["a", "\ud800"], {}, "text 1"),
        ("a", {"dimensions": 65}, "dimensions"),
        ("a", {"prompt_name": "passage"}, "it has query"),
        ("a", {"prompt": prose()}, "no room"),
    ]:
        with pytest.raises(gg.Error, match=message):
            embedder.embed(texts, **options)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "max_tokens"),
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "truncation_side"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("modules.json", [{"path": "", "type": "custom_st.Transformer"}], "custom_st"),
        ("modules.json", [{"path": "../other", "type": "Pooling"}], "outside its folder"),
    ],
)
def test_what_is_not_obeyed_is_refused(embedder_folder, tmp_path, name, values, message):
    folder = shutil.copytree(embedder_folder, tmp_path / "model")
    gg.load(folder)  # the change must make it convert again
    old = json.loads((folder / name).read_text())
    (folder / name).write_text(json.dumps(old | values if isinstance(old, dict) else values))
    with pytest.raises(gg.Error, match=message):
        gg.load(folder)


def test_a_file_that_lost_its_pooler(reranker_folder, tmp_path):
    with gg.GGUF(gg.load(reranker_folder).path) as file:
        kept = {name: tensor for name, tensor in file.tensors.items() if name not in ("cls.weight", "cls.bias")}
        gg.write_gguf(tmp_path / "a.gguf", kept, file.typed_metadata())
    with pytest.raises(gg.FormatError, match="pooler"):
        gg.load(tmp_path / "a.gguf")


def test_ollamas_key_for_normalizing(embedder, tmp_path, caplog):
    with gg.GGUF(embedder.path) as file:
        metadata = {key: value for key, value in file.typed_metadata().items() if key != "bert.normalize"}
        gg.write_gguf(tmp_path / "a.gguf", file.tensors, metadata | {"bert.normalize_embeddings": False})
    np.testing.assert_array_equal(gg.load(tmp_path / "a.gguf").embed("a"), embedder.embed("a", normalize=False))
    assert not caplog.messages


def test_the_command(embedder, embedder_folder, tmp_path):
    expected = embedder.embed(["one", "", "café\u2028two"], prompt_name="query")
    (tmp_path / "a.txt").write_bytes("one\r\n\r\ncafé\u2028two\r\n".encode("utf-8-sig"))
    run(
        "embed",
        embedder_folder,
        "-f",
        tmp_path / "a.txt",
        "-o",
        tmp_path / "a.npy",
        "--prompt-name",
        "query",
        check=True,
    )
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), expected)
    printed = run("embed", embedder_folder, "query: one", check=True).stdout
    np.testing.assert_array_equal(np.float32(json.loads(printed)), expected[0])


def test_the_example(embedder_folder, reranker_folder, tiny_gguf, tmp_path):
    (tmp_path / "a.md").write_text("The key is under the mat.")
    (tmp_path / "b.txt").write_bytes(b"\xff\xfe not UTF-8")
    models = "--embedder", embedder_folder, "--reranker", reranker_folder, "--model", tiny_gguf
    done = python("-X", "utf8", EXAMPLES / "ask_folder.py", tmp_path, "Where is the key?", *models, check=True)
    assert done.stdout.endswith("Sources: a.md\n") and "b.txt" in done.stderr


def test_the_pipeline_owns_every_weight(reranker_folder):
    reranker = gg.load(reranker_folder)
    names = reranker._pipeline.parameters()
    with gg.GGUF(reranker.path) as file:
        assert len(names) == len(file.tensors)
    assert "head.layers.0.weight" in names and "network.decoder.blocks.0.mlp.up.weight" in names
