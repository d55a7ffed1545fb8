"""Random numbers in graphs, and the methods of a tensor that NumPy's arrays have."""

import numpy as np
import pytest
from devices import GPUS
from support import constant, normal

import ggml_cy as gg
from ggml_cy import _core


def test_the_generator_is_threefry():
    """The first word of the published answer for a key and a counter of zeros is 0x6B200159."""
    for reference in (False, True):
        (numbers,) = gg.Graph(_core._random_uniform(constant(0), 40, 0, 0)).plan(reference=reference).compute()
        assert numbers[0] * 2**24 == 0x6B2001


def draws(seed, n_computes=3, **options):
    random = gg.Random(seed)
    plan = gg.Graph(random.uniform((7, 3001)), random.uniform((7, 3001))).plan(**options)
    return np.array([plan.compute() for _ in range(n_computes)])


def test_numbers_are_new_for_each_seed_tensor_and_compute():
    rows = np.concatenate([draws(0), draws(1)]).reshape(12, -1)
    assert np.abs(np.corrcoef(rows) - np.eye(12)).max() < 0.03
    assert abs(np.corrcoef(rows[0, 1:], rows[0, :-1])[0, 1]) < 0.03
    assert np.abs(np.sort(rows.ravel()) - np.linspace(0, 1, rows.size)).max() < 0.004


@pytest.mark.parametrize("options", [{"n_threads": 5}, {"reference": True}, *({"backend": gpu} for gpu in GPUS)])
def test_threads_and_backends_change_nothing(options):
    assert np.array_equal(draws(3, **options), draws(3, n_threads=1))


def test_distributions():
    random, n = gg.Random(0), 200_000
    tensors = random.normal(n, 2, 3), random.uniform(n, -1, 5), random.integers(n, -2, 5), random.bernoulli(n, 0.2)
    bell, flat, whole, flags = gg.compute(*tensors)
    np.testing.assert_allclose(np.quantile(bell, [0.02275, 0.5, 0.84134]), [-4, 2, 5], atol=0.06)
    np.testing.assert_allclose(np.quantile(flat, [0, 0.5, 1]), [-1, 2, 5], atol=0.03)
    np.testing.assert_allclose(np.bincount(whole + 2) / n, [1 / 7] * 7, atol=0.004)
    assert flags.dtype == bool and flags.mean() == pytest.approx(0.2, abs=0.004)


def test_a_manual_seed_repeats_what_has_none():
    def run():
        gg.manual_seed(5)
        return gg.nn.Linear.new(3, 4).weight.tolist(), gg.compute(gg.Random().uniform(3))[0].tolist()

    assert run() == run()


def test_a_saved_graph_goes_on_with_the_same_numbers(tmp_path):
    graph = gg.Graph(gg.Random(0).normal(5))
    graph.compute()
    graph.save(tmp_path / "noise.gguf")
    loaded = gg.Graph.load(tmp_path / "noise.gguf")
    assert all(np.array_equal(loaded.compute(), graph.compute()) for _ in range(2))


METHODS = {
    **{name: [(), (1,)] for name in ("std", "var", "any", "all", "prod", "argmin", "cumsum", "cumprod", "argsort")},
    "clip": [(-0.5, 0.3), (None, 0), (0,)],
    "round": [(), (1,), (-1,)],
    "take": [([3, 0],), ([1], 1)],
    "ravel": [()],
    "tolist": [()],
}


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_methods_do_as_numpys(name, dtype):
    values = (normal(2, 3) * 11).astype(dtype).T
    for arguments in METHODS[name]:
        result, expected = (getattr(one, name)(*arguments) for one in (constant(values.T).T, values))
        np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-5)
    if hasattr(np, name) and name not in ("clip", "take"):  # NumPy's functions still give arrays
        assert not isinstance(getattr(np, name)(constant(values)), gg.Tensor)
