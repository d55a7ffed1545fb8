"""The type and the values of each op on bools and on pairs of types, against NumPy."""

import itertools

import numpy as np
import pytest
from support import constant, variable

import ggml_cy as gg

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8"]
TYPES = ["?", *INTEGERS, "f2", "f4"]
NUMBERS = [True, False, 100, 300, -7, 2**40, 0.1, np.True_, np.uint8(200), np.int16(-3), np.float16(2.5), np.float64(3)]
MASK = np.array([[True, False, True, True], [False, False, True, False]])

EXACT = """add subtract multiply floor_divide remainder maximum minimum left_shift right_shift bitwise_and bitwise_or
    bitwise_xor equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor"""
GIVE_FLOATS = "divide power arctan2 hypot copysign logaddexp"


def values(dtype):
    return np.array([0, 1, 100, 3]).astype(dtype)


def tensor(operand):
    return variable(operand.copy()) if isinstance(operand, np.ndarray) else operand


def without_f64(array):
    array = np.asarray(array)
    return array.astype("f4") if array.dtype == "f8" else array


def assert_same(result, expected, case):
    result, expected = result.numpy(), without_f64(expected)
    assert result.dtype == expected.dtype, case
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(result, expected, rtol=2e-3 if expected.dtype == "f2" else 1e-5, err_msg=str(case))
    else:
        np.testing.assert_array_equal(result, expected, str(case))


def compare(name, *operands):
    """What NumPy refuses, we refuse."""
    try:
        expected = getattr(np, name)(*operands)
    except TypeError:
        with pytest.raises(gg.DTypeError):
            getattr(gg, name)(*map(tensor, operands))
    else:
        assert_same(getattr(gg, name)(*map(tensor, operands)), expected, operands)


def partners():
    return [*map(values, TYPES), *NUMBERS]


def test_terms_of_masks_do_not_wrap():
    x = constant([-1.0, 0.5, 2.0])
    assert ((x > 0) * 100 + (x > 1) * 100).numpy().tolist() == [0, 100, 200]
    assert ((x > 0) * 255).numpy().tolist() == [0, 255, 255]
    assert sum([x > 0] * 200).numpy().tolist() == [0, 200, 200]


@pytest.mark.parametrize("name", EXACT.split())
def test_bools_with_each_type_and_number(name):
    for other in partners():
        compare(name, MASK, other)
        compare(name, other, MASK)


@pytest.mark.parametrize("name", EXACT.split())
def test_pairs_of_integers(name):
    for a, b in itertools.product(INTEGERS, repeat=2):
        compare(name, values(a)[:, None], values(b))
    for dtype, number in itertools.product(TYPES, [True, 3]):
        compare(name, values(dtype), number)
    for dtype, number in itertools.product(INTEGERS, [np.int64(300), np.int8(-3), np.uint16(5)]):
        compare(name, values(dtype), number)
        compare(name, number, values(dtype))


@pytest.mark.parametrize("name", GIVE_FLOATS.split())
def test_functions_that_give_floats(name):
    """Without a float to take the type from, it is f32."""
    for other in partners():
        dtype = "f2" if np.result_type(other) == "f2" else "f4"
        for operands in (MASK, other), (other, MASK):
            expected = getattr(np, name)(*map(np.float64, operands)).astype(dtype)
            assert_same(getattr(gg, name)(*map(tensor, operands)), expected, operands)


def test_choosing_limiting_and_joining():
    for other in partners():
        compare("where", MASK[::-1], MASK, other)
        compare("where", MASK[::-1], other, MASK)
        compare("clip", MASK, other, None)
        compare("clip", MASK, False, other)
    for other in map(values, TYPES):
        compare("clip", other, MASK, None)
        assert_same(gg.concatenate([variable(MASK[0]), other]), np.concatenate([MASK[0], other]), other)
        assert_same(gg.stack([other, variable(MASK[0])]), np.stack([other, MASK[0]]), other)
    assert (variable(MASK) * constant([1, 2, 3, 4], "bf16")).dtype == "bf16"


@pytest.mark.parametrize(
    "name",
    """negative absolute square invert logical_not floor ceil trunc isnan isinf isfinite sum prod max min any all mean
    var std cumsum cumprod count_nonzero diff sort tril triu flip""".split(),  # noqa: SIM905
)
def test_functions_of_bools(name):
    if name in ("floor", "ceil", "trunc"):  # NumPy keeps the type only from 2.1 on
        assert_same(getattr(gg, name)(variable(MASK)), MASK, name)
    else:
        compare(name, MASK)


def test_sums_of_products():
    many = np.ones(256, bool)  # their count is 0 in 8 bits
    for a, b in (MASK, MASK[::-1]), (many, many):
        assert_same(gg.einsum("...i,...i", variable(a), b), np.einsum("...i,...i", a, b), "einsum")
        assert_same(gg.vecdot(variable(a), b), np.einsum("...i,...i", a, b), "vecdot")
    assert gg.vecdot(np.int8([100, 100]), np.int8([100, 2])).item() == 10200
    assert (variable(many) @ np.full(256, 100.0)).item() == 25600


@pytest.mark.parametrize(("rule", "ufunc"), [("add", np.add), ("max", np.maximum), ("min", np.minimum)])
def test_scattering_bools(rule, ufunc):
    places, updates = np.array([0, 0, 1, 1, 3]), np.array([True, True, False, True, False])
    for dtype in "?", "i2", "f4":
        data = MASK[0].astype(dtype)
        expected = data.copy()
        ufunc.at(expected, places, updates)
        for inplace in False, True:
            result = gg.scatter_nd(variable(data.copy()), places[:, None], updates, reduce=rule, inplace=inplace)
            assert gg.compute(result)[0].tobytes() == expected.tobytes()
    with pytest.raises(gg.DTypeError, match="subtracted"):
        gg.scatter_nd(MASK[0], places[:, None], updates, reduce="sub")
