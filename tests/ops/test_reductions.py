import numpy as np
import pytest
from support import LAYOUTS, SHAPES, check, normal, variable

import ggml_cy as gg

pytestmark = [pytest.mark.parametrize("layout", LAYOUTS), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "argmax"])
def test_reductions(name, layout):
    for shape in SHAPES:
        x = normal(*shape)
        several = [(0, -1), ()] if len(shape) > 1 and name != "argmax" else []
        for axis in [None, *range(-len(shape), 0), *several]:
            for keepdims in (False, True):
                try:
                    expected = getattr(np, name)(np.float64(x), axis, keepdims=keepdims)
                except ValueError:
                    with pytest.raises(gg.ShapeError, match="empty"):
                        getattr(gg, name)(variable(x), axis)
                    continue
                check(getattr(variable(x, layout), name)(axis, keepdims=keepdims), expected, tolerance=3e-5)


def test_integer_reductions_are_exact(layout):
    big, small = np.random.default_rng(0).integers(-(2**55), 2**55, (5, 33)), np.full((3, 1100), 100, np.int8)
    for name in ("sum", "max", "min", "argmax", "cumsum", "argsort"):
        check(getattr(gg, name)(variable(big, layout), 0), getattr(np, name)(big, 0))
    check(variable(small, layout).sum(), small.sum())


def test_nan_and_ties(layout):
    x = np.float32([[1, np.nan, 3, np.nan], [2, 2, -0.0, 0], [-np.inf, -np.inf, -np.inf, -np.inf]])
    for name in ("max", "min", "argmax"):
        check(getattr(gg, name)(variable(x, layout), 1), getattr(np, name)(x, 1))
    check(gg.argsort(variable(x, layout)), np.argsort(x, kind="stable"))


def test_sorting_and_running_sums(layout):
    for shape in SHAPES[1:]:
        x = normal(*shape).round(1)
        check(gg.cumsum(variable(x, layout)), np.cumsum(np.float64(x)))
        for axis, size in enumerate(shape):
            descending = np.argsort(-x, axis, kind="stable")
            check(gg.cumsum(variable(x, layout), axis), np.cumsum(np.float64(x), axis))
            check(gg.argsort(variable(x, layout), axis), np.argsort(x, axis, kind="stable"))
            check(gg.argsort(variable(x, layout), axis, descending=True), descending)
            check(gg.top_k(variable(x, layout), size // 2, axis), descending.take(range(size // 2), axis))


@pytest.mark.parametrize("k", [1, 40])
def test_a_few_of_a_long_row_with_ties_and_nan(k, layout):
    x = np.stack([normal(9001), np.sort(normal(9001)), normal(9001).round(), np.full(9001, -np.inf, "f"), normal(9001)])
    x[4, [0, 4500, 9000]] = np.nan
    check(gg.top_k(variable(x, layout), k), np.argsort(-np.nan_to_num(x, nan=np.inf), kind="stable")[:, :k])
