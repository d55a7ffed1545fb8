"""Where "auto" puts a model."""

import pytest
from devices import NAMES, on_each_gpu, require

import ggml_cy as gg
from ggml_cy import _core
from ggml_cy.models import placement
from ggml_cy.nn import KVState, SharedState


@pytest.fixture(autouse=True)
def as_if_cuda_were_proven(monkeypatch):
    monkeypatch.delenv("GGML_CY_BACKEND")
    monkeypatch.setattr(_core, "_PROVEN_BACKENDS", ("cuda",))


@on_each_gpu
def test_it_is_only_a_proven_gpu(gpu, monkeypatch):
    monkeypatch.setattr(_core, "_PROVEN_BACKENDS", ("tpu",))
    assert gg.Backend("auto").name == "cpu"
    monkeypatch.setattr(_core, "_PROVEN_BACKENDS", ("tpu", gpu))
    assert gg.Backend("auto").name == (gpu if gg.Backend(gpu).is_gpu else "cpu")


@pytest.mark.parametrize("name", NAMES)
def test_the_environment_can_name_it(name, monkeypatch):
    monkeypatch.setenv("GGML_CY_BACKEND", name.upper())
    assert gg.Backend("auto").name == name
    monkeypatch.setenv("GGML_CY_BACKEND", "my gpu")
    with pytest.raises(gg.UnsupportedError, match="there is no backend 'my gpu'"):
        gg.Backend("auto")


def test_a_model_that_fits_runs_on_the_gpu(tiny_gguf):
    require("cuda")
    assert set(gg.load(tiny_gguf).placement) == {"cuda"}


def test_a_prompt_cache_keeps_a_model_on_the_cpu(tiny_gguf, tmp_path):
    require("cuda")
    assert set(gg.load(tiny_gguf, prompt_cache=tmp_path).placement) == {"cpu"}


def test_a_model_whose_cache_would_not_fit_runs_on_the_cpu(tiny_gguf, monkeypatch, caplog):
    require("cuda")
    _, total = gg.Backend("cuda").memory
    monkeypatch.setattr("ggml_cy.models.language.model.cache_bytes", lambda *_: total)
    assert set(gg.load(tiny_gguf).placement) == {"cpu"}
    assert caplog.text.count("so it runs on the CPU") == 1
    assert set(gg.load(tiny_gguf, backend="cuda").placement) == {"cuda"}
    assert set(gg.load(tiny_gguf, gpu_layers=1).placement) == {"cpu", "cuda"}


def test_the_size_of_a_cache():
    states = [KVState(8, 128), KVState(8, 128, window=100), KVState(1, 576, latent_size=512), SharedState(0)]
    n_elements = 2 * 1024 * 1000 + 2 * 1024 * 100 + 576 * 1000
    assert placement.cache_bytes(states, 1000, "f16") == 2 * n_elements
    assert placement.cache_bytes(states, 1000, "q8_0") == n_elements // 32 * 34
