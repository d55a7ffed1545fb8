"""The routes for embedding, reranking and speech."""

import json
import shutil

import numpy as np
import pytest
from oracles import WHISPER, need
from serving import on_a_thread, openai_client, serving
from speech import RATE, write_random_whisper, write_sound
from support import normal, run

import ggml_cy as gg
from ggml_cy.serve import create_app

TEXTS = ["one", "", "and a longer third one"]


@pytest.fixture(scope="module")
def server(tiny_gguf, embedder_folder, reranker_folder, tmp_path_factory):
    speech = write_random_whisper(tmp_path_factory.mktemp("speech") / "speech")
    with serving(tiny_gguf, embedder_folder, reranker_folder, speech, "--max-upload-bytes", 100_000) as server:
        yield server


def form(sound, **fields):
    parts = [f'name="{name}"\r\n\r\n{value}'.encode() for name, value in fields.items()]
    parts += [b'name="file"; filename="../a.wav"\r\n\r\n' + sound] if sound is not None else []
    body = b"".join(b"--edge\r\nContent-Disposition: form-data; " + part + b"\r\n" for part in parts) + b"--edge--\r\n"
    return body, {"Content-Type": "multipart/form-data; boundary=edge"}


def test_embeddings(server, embedder_folder):
    model = gg.load(embedder_folder)
    status, body = server.ask("/v1/embeddings", {"input": TEXTS, "dimensions": 9})
    assert status == 200 and body["usage"]["prompt_tokens"] == sum(len(model.tokenizer.encode(text)) for text in TEXTS)
    np.testing.assert_array_equal([one["embedding"] for one in body["data"]], model.embed(TEXTS, dimensions=9))
    assert server.ask("/v1/embeddings", {"input": "word " * 999})[1]["usage"]["truncated_texts"] == 1

    with need("openai").OpenAI(base_url=server.url, api_key="none") as client:  # which asks for base64
        data = client.embeddings.create(model="embedder", input=TEXTS).data
    np.testing.assert_array_equal([one.embedding for one in data], model.embed(TEXTS))
    options = {"base_url": server.url, "api_key": "none", "check_embedding_ctx_length": False}
    vector = need("langchain_openai").OpenAIEmbeddings(model="embedder", **options).embed_query("one")
    np.testing.assert_array_equal(vector, model.embed("one"))


def test_reranking(server, reranker_folder):
    request = {"query": "q", "documents": [{"text": TEXTS[0]}, *TEXTS[1:]], "top_n": 2, "return_documents": True}
    assert server.ask("/v1/rerank", request)[1]["results"] == [
        {"index": one.index, "relevance_score": one.score, "document": {"text": TEXTS[one.index]}}
        for one in gg.load(reranker_folder).rerank("q", TEXTS, top_k=2)
    ]


def test_a_logit_becomes_a_score_between_0_and_1(reranker_folder, tmp_path):
    config = shutil.copytree(reranker_folder, tmp_path / "logits") / "config.json"
    identity = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    config.write_text(json.dumps(json.loads(config.read_text()) | identity))
    model, expected = gg.load(config.parent), [one.score for one in gg.load(reranker_folder).rerank("q", TEXTS)]
    assert model.rerank("q", TEXTS)[0].score != pytest.approx(expected[0])
    with on_a_thread(create_app({"logits": model})) as server:
        results = server.ask("/v1/rerank", {"query": "q", "documents": TEXTS})[1]["results"]
    assert [one["relevance_score"] for one in results] == pytest.approx(expected, rel=1e-5)


def test_ollamas_embeddings(server, embedder_folder):
    model, client = gg.load(embedder_folder), need("ollama").Client(server.root)
    answer = client.embed("embedder:latest", TEXTS, dimensions=9, keep_alive="1m")
    np.testing.assert_array_equal(answer.embeddings, model.embed(TEXTS, dimensions=9, normalize=True))
    np.testing.assert_array_equal(client.embeddings("embedder", "one").embedding, model.embed("one"))
    assert client.show("embedder").capabilities == ["embedding"]


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("embeddings", {}, "input is missing"),
        ("embeddings", {"input": [[1, 2]]}, "token ids"),
        ("embeddings", {"input": ["a", {}]}, "must be a string"),
        ("embeddings", {"input": ["a"] * 2049}, "2048"),
        ("embeddings", {"input": "\ud800"}, "Unicode"),
        ("embeddings", {"input": "a", "normalize": False}, "normalize"),
        ("embeddings", {"input": "a", "encoding_format": []}, "encoding_format"),
        ("embeddings", {"input": "word " * 999, "truncate": False}, "256 tokens"),
        ("embeddings", {"input": "a", "model": "tiny"}, "needs an embedding model"),
        ("completions", {"prompt": "a", "model": "embedder"}, "needs a language model"),
        ("rerank", {"query": 1, "documents": []}, "query"),
        ("rerank", {"query": "a", "documents": ["a"], "top_n": 0}, "top_n"),
        ("audio/transcriptions", {"file": "/etc/passwd"}, "multipart"),
    ],
)
def test_bad_requests(server, route, body, message):
    status, answer = server.ask(f"/v1/{route}", body)
    assert status == 400 and message in answer["error"]["message"]


def test_bad_uploads(server, tmp_path):
    sound = write_sound(tmp_path / "a.wav", normal(RATE) / 9, "pcm_s16le", RATE, "mono").read_bytes()
    body, headers = form(bytes(100_000))
    for request, expected, message in [
        (form(None), 400, "file is missing"),
        (form(None, file=tmp_path / "a.wav"), 400, "not an uploaded file"),
        (form(b"no sound"), 400, "not a sound"),
        (form(sound, language="English"), 400, "language"),
        (form(sound, temperature="warm"), 400, "temperature"),
        (form(sound, response_format="srt", stream="true"), 400, "response_format"),
        (form(sound, **{"include[]": "logprobs"}), 400, "include"),
        ((b"no parts", headers), 400, "form"),
        ((body, headers), 413, "100000 bytes"),
        ((iter([body]), headers), 413, "100000 bytes"),
    ]:
        status, answer = server.ask("/v1/audio/transcriptions", *request)
        assert status == expected and message in json.dumps(answer)
    assert server.ask("/v1/audio/transcriptions", *form(sound, chunking_strategy="auto"))[0] == 200


def test_an_option_that_no_model_obeys(embedder_folder):
    assert "--kv-type is for language models" in run("serve", embedder_folder, "--kv-type", "f32", "--port", 0).stderr


def test_speech_through_the_openai_client(whisper, opening, tmp_path):
    path = write_sound(tmp_path / "a.mp3", opening, "mp3", RATE, "mono")
    expected, timed = whisper.transcribe(path), whisper.transcribe(path, word_timestamps=True)
    with serving(WHISPER) as server, openai_client(server) as client:
        request, create = {"model": WHISPER, "file": path}, client.audio.transcriptions.create
        assert create(**request).text == expected.text
        assert create(**request, response_format="srt") == expected.to_srt()
        verbose = create(**request, response_format="verbose_json", timestamp_granularities=["word", "segment"])
        assert (verbose.language, verbose.duration, len(verbose.segments)) == (
            "english",
            timed.duration,
            len(timed.segments),
        )
        assert [(one.word, one.start) for one in verbose.words] == [(w.text, w.start) for s in timed for w in s.words]
        *deltas, done = create(**request, stream=True)
        assert "".join(one.delta for one in deltas) == done.text == expected.text
        assert client.audio.translations.create(**request).text == whisper.transcribe(path, translate=True).text
