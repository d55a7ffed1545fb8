"""Public blocks with each kind of state, against NumPy."""

import dataclasses

import numpy as np
import pytest
from hybrid import LAYOUTS, Hybrid, hybrid_logits, write_hybrid
from support import constant, nmse, normal
from tiny_models import VOCAB

import ggml_cy as gg
from ggml_cy import nn
from ggml_cy.models import architectures

IDS = np.random.default_rng(0).integers(3, VOCAB - 5, 600).tolist()
GREEDY = {"temperature": 0, "max_tokens": 8, "ignore_eos": True}


@pytest.fixture
def load(tiny_gguf, tmp_path):
    return lambda layout, **options: gg.load(write_hybrid(tmp_path / "hybrid.gguf", layout, tiny_gguf), **options)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_logits_match_numpy_going_forward_and_back(layout, load):
    model, expected = load(layout, kv_type="f32"), hybrid_logits(layout, IDS)
    assert nmse(model.logits(IDS), expected) < 1e-10
    for length in [300, 301, 302, 301, 600, 599, 100, 40, 41]:
        assert nmse(model.next_logits(IDS[:length]), expected[length - 1]) < 1e-10
    assert set(model.importance(IDS[:40])) >= {"blk.0.up.weight", "blk.1.down.weight"}


def test_a_window_keeps_only_its_window(load):
    model = load("window full")
    stream = model.stream([5], max_tokens=600, ignore_eos=True, seed=0)
    assert len("".join(stream)) and len(stream.result.tokens) == 600
    (sequence,) = model._scheduler.cache.sequences()
    assert [sum(page >= 0 for page in pages) for pages in sequence.pages] == [2, 10]
    window = model._engine.pools[0].of_layer(0)[0].numpy()
    assert np.count_nonzero(window.any(axis=(0, 2))) == 3 * 64  # the rows that were ever written


@pytest.mark.parametrize("layout", ["window", "recurrent"])
def test_state_that_cannot_be_cut_back_is_reused_from_snapshots(layout, load):
    model, long = load(layout), GREEDY | {"max_tokens": 200}
    assert model.generate(IDS[:300], **long) == (again := model.generate(IDS[:300], **long))
    assert again.n_cached_tokens == 299
    branches = model.generate([[*IDS[100:350], token, token] for token in (5, 6, 7)], **GREEDY)
    assert [one.n_cached_tokens for one in branches] == [0, 250, 250]


class OwnAttention(architectures.Llama):
    """Reads the caches' variables."""

    def __call__(self, step, caches):
        assert caches[0].keys.shape[1] == self.context_length
        return super().__call__(step, caches)


class OwnVariable(architectures.Llama):
    def __init__(self, settings, weights):
        super().__init__(settings, weights)
        self.zero = gg.Context().zeros(())

    def __call__(self, step, caches):
        return super().__call__(step, caches) + self.zero


@pytest.mark.parametrize(("network", "advice"), [(OwnAttention, "use attend"), (OwnVariable, "RecurrentState")])
def test_state_that_the_engine_cannot_track_is_refused(network, advice, tiny_gguf, monkeypatch):
    monkeypatch.setattr(architectures, "ARCHITECTURES", [network])
    with pytest.raises(gg.UnsupportedError, match=advice):
        gg.load(tiny_gguf)


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ([nn.KVState(2, 32, window=10)] * 2, "keeps 10 keys"),
        ([nn.SharedState(1), nn.KVState(2, 32)], "earlier layer"),
        ([None, None], "not one of the kinds"),
        ([nn.KVState(2, 32)], "a cache for each"),
    ],
)
def test_states_that_do_not_fit_the_layers(states, message, load, monkeypatch):
    monkeypatch.setattr(Hybrid, "layer_states", lambda self: states)
    with pytest.raises(gg.ArgumentError, match=message):
        load("full full")


def test_a_latent_cache_cannot_be_quantized(load, monkeypatch):
    monkeypatch.setattr(Hybrid, "layer_states", lambda self: [nn.KVState(1, 64, latent_size=32)])
    with pytest.raises(gg.UnsupportedError, match="latent attention"):
        load("full", kv_type="q8_0")


def test_mistakes_in_an_attention_block():
    square, x, step = nn.Linear(constant(normal(8, 8))), constant(normal(3, 8)), nn.Step.inputs(3, 1)
    block = nn.Attention([square] * 3, square, n_heads=2, n_kv_heads=2, head_size=4)
    assert block(x, step, nn.KVCache(2, 16, 4)).shape == (3, 8)
    mistakes = [{"projections": [square] * 2}, {"projections": [square]}, {"n_heads": 3}, {"window": 0}]
    for change in [*mistakes, {"projections": [square], "kv_layer": 0}, {"rotary": nn.Rotary("neither")}]:
        with pytest.raises(gg.Error):
            dataclasses.replace(block, **change)(x, step, nn.KVCache(2, 16, 4))
