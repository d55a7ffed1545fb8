"""Models that are loaded at their first request, and closed when they are idle."""

import functools
import math
import shutil

import pytest
from serving import on_a_thread, serving
from support import soon
from tiny_models import write_lora
from traffic import COMPLETIONS

import ggml_cy as gg
from ggml_cy.models.loading import build
from ggml_cy.models.options import LoadOptions
from ggml_cy.serve import catalog, offers
from ggml_cy.serve.app import app_for
from ggml_cy.serve.keep_alive import seconds_in
from ggml_cy.serve.service import Limits, Service

SHORT = {"prompt": "a", "max_tokens": 2, "temperature": 0}


@pytest.fixture
def folder(tmp_path, tiny_gguf, tool_gguf, embedder_folder):
    (folder := tmp_path / "models" / "maker").mkdir(parents=True)
    shutil.copy(tool_gguf, folder)
    shutil.copy(tiny_gguf, folder.parent)
    shutil.copytree(embedder_folder, folder.parent / "embedder")
    write_lora(folder / "lora.gguf")
    (folder / "cut.gguf").write_bytes(tiny_gguf.read_bytes()[:999])
    return folder.parent


def names(server, route):
    return [one["name"].removesuffix(":latest") for one in server.ask(f"/api/{route}")[1]["models"]]


def test_a_folder(folder, tiny_gguf, model):
    with serving(folder, "-t", 1, "--alias", "gpt-*=tiny", expected_errors="'broken' cannot be loaded") as server:
        assert names(server, "tags") == ["embedder", "maker/tools", "tiny"]
        assert server.ask("/api/show", {"model": "maker/tools"})[1]["capabilities"] == [
            "completion",
            "tools",
            "thinking",
        ]
        assert names(server, "ps") == []
        answer = server.ask(COMPLETIONS, SHORT | {"model": "gpt-9"})[1]
        assert answer["choices"][0]["text"] == model.generate("a", max_tokens=2, temperature=0).text
        assert server.ask(COMPLETIONS, SHORT | {"model": "embedder"})[0] == 400
        assert server.ask("/api/embed", {"model": "embedder", "input": "a", "keep_alive": 0})[0] == 200
        assert soon(lambda: names(server, "ps") == ["tiny"])
        assert server.ask("/api/generate", {"model": "tiny", "keep_alive": 0})[1]["done_reason"] == "unload"
        assert server.ask("/api/chat", {"model": "maker/tools", "keep_alive": -1})[1]["done_reason"] == "load"
        assert server.ask(COMPLETIONS, SHORT | {"model": "maker/tools"})[0] == 200
        (running,) = server.ask("/api/ps")[1]["models"]
        assert running["name"] == "maker/tools:latest" and running["expires_at"] > "2200"

        for name in str(tiny_gguf), "tiny.gguf", "maker/../tiny", "../models/tiny", "openai-community/gpt2", None:
            assert server.ask(COMPLETIONS, SHORT | {"model": name})[0] == 404
        with gg.GGUF(tiny_gguf) as file:
            gg.write_gguf(folder / "broken.gguf", dict(list(file.tensors.items())[:3]), file.metadata)
        assert soon(lambda: "broken" in names(server, "tags"))
        status, answer = server.ask(COMPLETIONS, SHORT | {"model": "broken"})
        assert status == 422 and str(folder) not in answer["error"]["message"]


def test_the_caches(tmp_path, checkpoint, tiny_gguf, monkeypatch):
    repository = tmp_path / "hub" / "models--maker--tiny-GGUF"
    (snapshot := repository / "snapshots" / ("0" * 40)).mkdir(parents=True)
    shutil.copy(tiny_gguf, snapshot)
    for name, value in {
        "GGML_CY_CACHE": tmp_path / "ours",
        "HF_HUB_CACHE": tmp_path / "hub",
        "HF_HUB_OFFLINE": 1,
    }.items():
        monkeypatch.setenv(name, str(value))
    texts = [
        gg.load(checkpoint, quantize=mix).generate("a", max_tokens=2, temperature=0).text for mix in (None, "q4_0")
    ]
    with serving("-t", 1) as server:
        assert names(server, "tags") == ["maker/tiny-GGUF:tiny.gguf", "tiny-llama", "tiny-llama:q4_0"]
        answers = [server.ask(COMPLETIONS, SHORT | {"model": name})[1] for name in names(server, "tags")]
    assert [answer["choices"][0]["text"] for answer in answers[1:]] == texts and answers[0]["usage"]


def test_short_memory_closes_the_idle_model_and_not_the_one_in_use(folder, tiny_gguf, monkeypatch):
    shutil.copy(tiny_gguf, folder / "third.gguf")
    options = LoadOptions(n_threads=1, progress=False)
    find = functools.partial(offers.in_folder, folder, options, functools.partial(build, options=options))
    models = catalog.Catalog({}, {}, find)
    with on_a_thread(app_for(Service(models, Limits(9999, 9999, 9)), None, [], [])) as server:
        for name in "tiny", "maker/tools":
            assert server.ask(COMPLETIONS, SHORT | {"model": name})[0] == 200
        used, idle = (models.find(name).entry for name in ("tiny", "maker/tools"))
        closed = idle.model
        with models.holding(used, 1, keep_alive=0):
            monkeypatch.setattr(catalog, "free_memory", lambda: (1000, 2000))
            assert server.ask(COMPLETIONS, SHORT | {"model": "third"})[0] == 200
            assert names(server, "ps") == ["third", "tiny"] and "closed" in repr(closed)
            monkeypatch.setattr(catalog, "free_memory", lambda: (1, 2000))
            assert soon(lambda: names(server, "ps") == ["tiny"])
        assert soon(lambda: names(server, "ps") == [])


def test_times():
    given = [0, 1.5, "90", "5m", "1h30m", "0.5s", "300ms", -1, "-1m"]
    assert list(map(seconds_in, given)) == [0, 1.5, 90, 300, 5400, 0.5, 0.3, math.inf, math.inf]
    for bad in "", "m", "5 m", "1d", True, math.nan, 10**400, "٣s":
        with pytest.raises(gg.ArgumentError):
            seconds_in(bad)
