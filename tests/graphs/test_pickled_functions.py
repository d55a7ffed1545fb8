import copy
import functools
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import constant, normal, python

import ggml_cy as gg

TESTS = Path(__file__).parents[1]
CALLER = """
import pickle, sys
sys.path[:0] = sys.argv[2:]
with open(sys.argv[1], "rb") as file:
    results = [function(*arguments) for function, arguments in pickle.load(file)]
with open(sys.argv[1], "wb") as file:
    pickle.dump(results, file)
assert "torch" not in sys.modules
"""


@gg.function
def decorated(x):
    return x * 2


def scaled(x, gain):
    return x * gain


def test_every_kind_gives_the_same_values_in_another_process(tmp_path):
    x, weights, saved = normal(2, 4), normal(3, 4), np.load(TESTS / "fixtures" / "function-v2.npz")
    stored = constant(weights)
    closure = gg.function(lambda x: x @ stored.T)
    closure(x)
    closure.save(path := tmp_path / "f.gguf")
    calls = [
        (decorated, [x]),
        (gg.Function(functools.partial(scaled, gain=3), n_threads=1), [x]),
        (closure, [x]),
        (gg.Function.load(path), [x]),
        (gg.Function.load(TESTS / "fixtures" / "function-v2.gguf"), [saved["ids"], saved["image"]]),
    ]
    (tmp_path / "calls").write_bytes(pickle.dumps(calls))
    path.unlink()
    python("-c", CALLER, tmp_path / "calls", TESTS, TESTS / "graphs", check=True)
    *results, imported = pickle.loads((tmp_path / "calls").read_bytes())
    for result, expected in zip(results, [x * 2, x * 3, x @ weights.T, x @ weights.T], strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)
    np.testing.assert_allclose(imported["text"], saved["text"], atol=1e-4)


def test_a_lambda_pickles_for_its_last_call():
    function = gg.function(lambda x: x + 1)
    with pytest.raises(gg.DTypeError, match="call it first"):
        pickle.dumps(function)
    function(np.ones(2))
    with pytest.raises(gg.ShapeError, match="saved for"):
        pickle.loads(pickle.dumps(function))(np.ones(3))
    assert copy.deepcopy(function)(np.ones(3)).tolist() == [2, 2, 2]


def test_a_pickle_has_its_own_variables_as_they_were(ctx):
    total = ctx.variable([1.0])
    function = gg.function(lambda x: gg.assign(total, total + x))
    step = np.float32([10])
    function(step)
    unpickled = pickle.loads(pickle.dumps(function))
    copied = copy.deepcopy(unpickled)
    assert [one(step).item() for one in (function, unpickled, unpickled, copied)] == [21, 21, 31, 21]
