import math
import operator

import numpy as np
import pytest
from support import LAYOUTS, SHAPES, check, constant, normal, variable

import ggml_cy as gg

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


FUNCTIONS = {
    **{
        name: getattr(np, name)
        for name in ["negative", "absolute", "sign", "square", "sqrt", "log", "sin", "cos", "exp", "expm1", "tanh"]
    },
    **{name: getattr(np, name) for name in ("floor", "ceil", "round", "trunc")},
    "step": lambda x: np.heaviside(x, 0),
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "softplus": lambda x: np.logaddexp(0, x),
    "hardsigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "gelu": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "gelu_erf": lambda x: x / 2 * (1 + np.vectorize(math.erf, [float])(x / math.sqrt(2))),
    "gelu_quick": lambda x: x * sigmoid(1.702 * x),
}
BINARY = ["add", "subtract", "multiply", "divide", "power", "maximum", "minimum"]
EXTREMES = np.float32(
    [
        0,
        -0.0,
        1e-30,
        -1e-6,
        0.5,
        -0.5,
        1.5,
        2.5,
        0.49999997,
        2**23 + 1,
        20,
        -20,
        88,
        -100,
        1e10,
        -1e10,
        np.inf,
        -np.inf,
        np.nan,
    ]
)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    for x in [EXTREMES, *(3 * normal(*shape) for shape in SHAPES)]:
        expected = np.float32(FUNCTIONS[name](np.float64(x)))
        for layout in LAYOUTS:
            check(getattr(gg, name)(variable(x, layout)), expected)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines_are_right_to_the_last_bit_even_near_their_zeros(name):
    x = np.float32(np.r_[np.arange(-70_000, 70_000) * (np.pi / 2), np.geomspace(1e-20, 1e12, 9999), 40 * normal(9999)])
    np.testing.assert_allclose(getattr(gg, name)(variable(x)).numpy(), getattr(np, name)(np.float64(x)), 2e-7, 1e-11)


@pytest.mark.parametrize("name", ["tanh", "expm1", "sigmoid", "exp", "silu"])
def test_small_results_keep_their_precision(name):
    x = -np.geomspace(1e-20, 80, 500, dtype=np.float32)
    np.testing.assert_allclose(gg.compute(getattr(gg, name)(x))[0], FUNCTIONS[name](np.float64(x)), rtol=1e-6)


@pytest.mark.parametrize("name", BINARY)
def test_arithmetic_broadcasts_both_ways(name):
    pairs = [(s, s) for s in SHAPES] + [
        ((5, 1), (1, 7)),
        ((7,), (3, 5, 7)),
        ((2, 1, 3, 1), (4, 1, 33)),
        ((), (9,)),
        ((70, 1031), (70, 1)),
        ((0, 1), (3,)),
    ]
    for left, right in pairs:
        a, b = normal(*left), normal(*right, seed=1)
        for layout in LAYOUTS:
            check(getattr(gg, name)(variable(a, layout), variable(b, "sliced")), getattr(np, name)(a, b))
    check(getattr(gg, name)(EXTREMES[:, None], EXTREMES), getattr(np, name)(EXTREMES[:, None], EXTREMES))


@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow])
@pytest.mark.parametrize("other", [2, 0.3, np.float32(1.5), np.float32([1, 2, 3])])
def test_operators_with_numbers_and_arrays(op, other):
    x = abs(normal(4, 3))
    check(op(variable(x), other), op(x, other))
    check(op(other, variable(x)), op(other, x))


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_integers_are_exact_and_wrap(dtype):
    limits = np.iinfo(dtype)
    a, b = np.random.default_rng(0).integers(limits.min, limits.max, (2, 5, 33), dtype)
    for name in ("add", "subtract", "multiply", "maximum", "minimum"):
        check(getattr(gg, name)(variable(a, "transposed"), variable(b[0])), getattr(np, name)(a, b[0]))
    for name in ("negative", "absolute", "sign", "square"):
        check(getattr(gg, name)(variable(a)), getattr(np, name)(a))
    check(3 - variable(a), 3 - a)
    check(variable(a) / 2, a / 2)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("f16", "f16", "f16"),
        ("f16", "f32", "f32"),
        ("bf16", "f16", "f32"),
        ("i8", "i32", "i32"),
        ("i32", "f16", "f32"),
        ("f16", 2.5, "f16"),
        ("bf16", 2, "bf16"),
        ("i16", 2, "i16"),
        ("i16", 2.5, "f32"),
    ],
)
def test_promotion(left, right, result):
    a = constant([1, 2], left)
    b, values = (constant([4, 8], right), np.array([4, 8])) if isinstance(right, str) else (right, right)
    for tensor, expected in [(a + b, np.add([1, 2], values)), (b - a, np.subtract(values, [1, 2]))]:
        assert tensor.dtype == result
        check(tensor, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_halves_round_once(layout):
    x = normal(5, 37).astype(np.float16)
    check(variable(x, layout) * variable(x), x * x, tolerance=0)
    check(gg.tanh(variable(x, layout)), np.tanh(x), tolerance=1e-3)


def test_clip():
    x = np.append(normal(99), EXTREMES)
    for low, high in [(-0.5, 1), (None, 0.2), (0, None), (1, -1), (-abs(x), 0.5)]:
        check(gg.clip(variable(x, "sliced"), low, high), np.clip(x, low, high))


@pytest.mark.parametrize("activation", ["silu", "relu", "gelu", "gelu_erf", "gelu_quick"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_glu(activation, layout):
    for shape in [(3, 2062), (2, 3, 10), (0, 4)]:
        x = normal(*shape)
        gate, up = np.split(x, 2, -1)
        expected = FUNCTIONS[activation](np.float64(gate)) * up
        check(gg.glu(variable(x, layout), activation=activation), expected)
        check(gg.glu(variable(gate, layout), variable(up), activation=activation), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
def test_unsigned_integers_behave_as_in_numpy(dtype):
    top = np.iinfo(dtype).max
    x = np.array([0, 1, top // 2 + 1, top], dtype)
    t, signed = variable(x), np.int8([-1, 2, -3, 4])
    for ours, theirs in [
        (t + t, x + x),
        (t - 2, x - dtype(2)),
        (-t, -x),
        (t * signed, x * signed),
        (gg.maximum(t, t[::-1]), np.maximum(x, x[::-1])),
        (abs(t), x),
        (gg.sign(t), np.sign(x)),
        (t.max(), x.max()),
        (t.sum(), x.sum(dtype=np.int64)),
        (t.astype("f32"), np.float32(x)),
        (gg.cast([-5.0, 7.9, 1e30, np.nan], dtype), np.array([0, 7, top, 0], dtype)),
    ]:
        assert gg.compute(ours)[0].dtype == theirs.dtype
        check(ours, theirs, tolerance=0)
