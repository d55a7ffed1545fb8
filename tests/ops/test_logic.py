"""Bools, comparisons, bits and `where`, against NumPy."""

import itertools
import operator

import numpy as np
import pytest
from support import LAYOUTS, check, constant, normal, variable

import ggml_cy as gg

SPECIAL = np.array([0, -0.0, 1, -1, 2.5, -2.5, 7, 1e-3, np.inf, -np.inf, np.nan], np.float32)
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
BITS = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift, operator.floordiv, operator.mod]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def same(tensor, expected):
    assert tensor.numpy().dtype == expected.dtype
    check(tensor, expected.astype(np.int64) if expected.dtype.kind != "f" else expected, tolerance=0)


def edges(dtype):
    limits = np.iinfo(dtype)
    return np.array(
        [n for n in (limits.min, -7, -1, 0, 1, 3, 8, 65, limits.max - 1, limits.max) if n >= limits.min], dtype
    )


@pytest.mark.parametrize("compare", COMPARISONS)
def test_comparisons(compare):
    for a, b in [(SPECIAL, SPECIAL.astype("f2")), (edges("i8"), edges("i8")), (edges("i1"), edges("u4"))]:
        same(compare(constant(a)[:, None], b), compare(a[:, None], b))
    x = normal(3, 2, 1031).round(1)
    for layout, other in itertools.product(LAYOUTS, (0, 0.1, x[0], x[..., :1])):
        same(compare(variable(x, layout), other), compare(x, other))
        same(compare(other, variable(x, layout)), compare(other, x))
    for array, number in [(edges("u1"), -1), (edges("u1"), 300), (edges("i2"), 2.5), (x.astype("f2"), 0.1)]:
        same(compare(constant(array), number), compare(array, number))


@pytest.mark.parametrize("operation", BITS)
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8"])
def test_integers(operation, dtype):
    x = edges(dtype)
    same(operation(constant(x)[:, None], x), operation(x[:, None], x))
    same(operation(3, constant(x)), operation(3, x))
    same(~constant(x), ~x)
    cube = np.resize(x, (3, 2, 7))
    same(operation(variable(cube, "sliced"), cube[::-1]), operation(cube, cube[::-1]))


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "arctan2"])
def test_floats(name):
    for a, b in [(SPECIAL[:, None], SPECIAL), (normal(5, 37) * 9, normal(37))]:
        check(getattr(gg, name)(a, b), getattr(np, name)(a, b))


def test_bools():
    a, b = np.array([[False], [True]]), np.array([False, True])
    for operation in BITS[:3]:
        same(operation(variable(a), b), operation(a, b))
        same(operation(variable(a), True), operation(a, True))
    same(~constant(a), ~a)
    for source in (SPECIAL, edges("i8"), np.array([256, 0], "i4")):
        same(constant(source).astype(bool), source.astype(bool))
    same(gg.concatenate([a, a]), np.concatenate([a, a]))
    with pytest.raises(gg.DTypeError, match="integers"):
        constant(SPECIAL) & 1


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f4", "f2", "i1", "i8", "?"])
def test_where(layout, dtype):
    flags, a, b = normal(2, 1, 1031) > 0, (normal(3, 1031) * 9).astype(dtype), (normal(3, 1) * 9).astype(dtype)
    same(gg.where(variable(flags, layout), variable(a, layout), b), np.where(flags, a, b))
    same(gg.where(flags, False, a), np.where(flags, False, a))
    same(gg.where(SPECIAL, np.nan, 1), np.where(SPECIAL, np.nan, 1).astype("f4"))


def test_equality_is_element_wise_and_has_no_truth_value():
    ids, pad, alike = constant([5, 7, 0]), constant(0), constant([5, 7, 0])
    same(constant([1.0, 1, 1]) * (ids != pad), np.float32([1, 1, 0]))
    with pytest.raises(gg.ShapeError, match="broadcast"):
        operator.eq(ids, constant([1, 2]))
    for lazy in (ids == alike, ids != alike, ids == ids, ids == [5, 7, 0], ids == 5, ids < alike, ids):
        with pytest.raises(gg.DTypeError, match="truth value"):
            bool(lazy)
    assert ids not in (None, "text")


def test_dicts_and_sets_go_by_identity():
    alike = [constant(1) for _ in range(1000)]
    places = {tensor: place for place, tensor in enumerate(alike)}
    assert [places[tensor] for tensor in alike] == list(range(1000))
    assert constant(1) not in places and len(set(alike + alike)) == 1000


def test_a_mask_of_bools_hides(ctx):
    x, flags = normal(3, 9), normal(9) > 0
    check(gg.softmax(x, mask=variable(flags)), gg.softmax(np.where(flags, x, -np.inf)).numpy())
