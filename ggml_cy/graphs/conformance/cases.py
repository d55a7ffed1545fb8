"""The cases for array ops, images and training."""

import numpy as np

import ggml_cy._core as ops
from ggml_cy._core import Tensor, _adamw_step, _random_uniform, _sgd_step
from ggml_cy.graphs.conformance.operands import ENCODED, FLOATS, INTEGERS, LAYOUTS, QUANTIZED, Operands, Shape, cases

ODD = (2, 3, 5, 37)
FUNCTIONS = [
    *("negative", "absolute", "square", "sqrt", "exp", "expm1", "log", "sin", "cos", "tanh", "sign", "step"),
    *("floor", "ceil", "round", "trunc", "relu", "leaky_relu", "elu", "sigmoid", "silu", "softplus"),
    *("hardsigmoid", "hardswish", "gelu", "gelu_erf", "gelu_quick", "erf", "log1p"),
]
ARITHMETIC = ("add", "subtract", "multiply", "maximum", "minimum", "divide", "power")
SCATTERS = [
    ((10,), (2, 1)),
    ((4, 3, 9), (2, 1)),
    ((2, 2, 3, 4, 35), (4, 4)),
    ((4, 2, 3, 3, 11), (4, 2)),
    ((2, 5, 6), (2, 2, 2)),
]
SCATTER_TYPES = ("f32", "f16", "i32", "i16", "i8", "u32", "u16", "u8")
SCATTER_RULES = ("update", "add", "sub", "max", "min")


# ---- Element-wise


@cases(name=FUNCTIONS, dtype=["f32", "f16"], layout=["contiguous"])
@cases(name=["gelu"], dtype=FLOATS, layout=LAYOUTS[1:])
def function(make: Operands, name: str, dtype: str, layout: str) -> Tensor:
    return getattr(ops, name)(make(ODD, dtype, layout, low=0.01 if name in ("sqrt", "log", "log1p") else None))


@cases(name=FUNCTIONS)
def function_of_special_values(make: Operands, name: str) -> Tensor:
    return getattr(ops, name)(make.special())


@cases(dtype=FLOATS)
def clip(make: Operands, dtype: str) -> Tensor:
    return ops.clip(make(ODD, dtype), -1, 2)


@cases(name=ARITHMETIC, dtype=FLOATS, other=[ODD, (3, 1, 1)], layout=["contiguous"])
@cases(name=ARITHMETIC[:5], dtype=INTEGERS, other=[(37,)], layout=["contiguous"])
@cases(name=["subtract", "divide"], dtype=["f32"], other=[(), (2, 1, 5, 1), ODD], layout=LAYOUTS[1:])
def arithmetic(make: Operands, name: str, dtype: str, other: Shape, layout: str) -> Tensor:
    low = 0.5 if name in ("divide", "power") else None
    return getattr(ops, name)(make(ODD, dtype, layout, low), make(other, dtype, low=low))


@cases(name=ARITHMETIC[:6])
def arithmetic_of_special_values(make: Operands, name: str) -> Tensor:
    return getattr(ops, name)(make.special()[:, None], make.special("f16"))


@cases(activation=["silu", "relu", "gelu", "gelu_erf", "gelu_quick"], dtype=["f32", "f16"], is_split=[False, True])
def glu(make: Operands, activation: str, dtype: str, is_split: bool) -> Tensor:
    gate = make((3, 5, 74), dtype, "sliced")
    return ops.glu(gate, make(gate.shape, dtype) if is_split else None, activation=activation)


@cases(dtype=["f32", "f16"], layout=LAYOUTS[:2])
def swiglu_oai(make: Operands, dtype: str, layout: str) -> Tensor:
    return ops.swiglu_oai(make(ODD, dtype, layout), make(ODD, dtype), alpha=1.5, limit=2)


# ---- Copies


@cases(source=FLOATS, dtype=FLOATS, layout=LAYOUTS)
@cases(source=["f32", "i32", "u8"], dtype=INTEGERS, layout=["sliced"])
@cases(source=INTEGERS, dtype=["f32"], layout=["transposed"])
@cases(source=QUANTIZED, dtype=["f32"], layout=["sliced"])
@cases(source=["f32", "f16"], dtype=ENCODED, layout=["contiguous", "transposed"])
@cases(source=["q4_k", "f64"], dtype=["same"], layout=["sliced"])
@cases(source=["f32"], dtype=["q4_k", "iq4_nl", "f64"], layout=["contiguous"])
def copy(make: Operands, source: str, dtype: str, layout: str) -> Tensor:
    x = make((2, 3, 256), source, layout)
    return x.copy() if dtype in (source, "same") else x.astype(dtype)


@cases(dtype=["i8", "u16", "i64", "f16", "bf16"])
def cast_of_special_values(make: Operands, dtype: str) -> Tensor:
    return make.special().astype(dtype)


@cases(dtype=[*FLOATS, "i16"])
def assign(make: Operands, dtype: str) -> Tensor:
    return ops.assign(make.context.zeros((7, 9, 20), dtype)[1::2, :, 3:].swapaxes(0, 1), make((9, 3, 17)))


@cases(dtype=["f32", "f16", "i8", "q8_0"], axis=range(4))
def concatenate(make: Operands, dtype: str, axis: int) -> Tensor:
    shape = (2, 3, 5, 32)
    return ops.concatenate(
        [make(shape, dtype, "sliced"), make((*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]), dtype)], axis
    )


@cases(name=["tile", "pad", "flip"], dtype=["f32", "f16", "i64"], layout=LAYOUTS)
def rearrange(make: Operands, name: str, dtype: str, layout: str) -> Tensor:
    how = {"tile": (2, 1, 2, 3), "pad": [(1, 0), (0, 2), (1, 1), (3, 2)], "flip": (0, 2, 3)}[name]
    return getattr(ops, name)(make((2, 3, 5, 7), dtype, layout), how)


# ---- By index


@cases(dtype=[*FLOATS, *QUANTIZED, "i32"], index_type=["i32"], layout=["contiguous"])
@cases(dtype=["f32", "q4_0"], index_type=["i64", "i8"], layout=["sliced"])
def get_rows(make: Operands, dtype: str, index_type: str, layout: str) -> Tensor:
    return ops.get_rows(make((5, 256), dtype, layout), make.indices((2, 3), -5, 5, index_type))


@cases(axis=[1, 2])
def take(make: Operands, axis: int) -> Tensor:
    return ops.take(make((3, 5, 7)), make.indices((4,), 0, 5), axis)


@cases(dtype=[*FLOATS, *ENCODED, "i32"], n_rows=[1, 19], index_type=["i32"])
@cases(dtype=["f16"], n_rows=[7], index_type=["i64"])
@cases(dtype=["iq4_nl"], n_rows=[1], index_type=["i32"])
def set_rows(make: Operands, dtype: str, n_rows: int, index_type: str) -> Tensor:
    rows = make((2, 3, n_rows, 64), layout="transposed")
    return ops.set_rows(make.context.zeros((2, 3, 9, 64), dtype), make.indices((n_rows,), -9, 9, index_type), rows)


def scatter_operands(make: Operands, shapes: tuple[Shape, Shape], dtype: str, index_type: str) -> tuple[Tensor, Tensor]:
    """Indices of both signs. Of four or more, one is out of range and one repeats."""
    shape, (*leading, k) = shapes
    indices = make.random.integers(-np.array(shape[:k]), shape[:k], (*leading, k))
    if len(rows := indices.reshape(-1, k)) > 3:
        rows[1, -1], rows[2] = shape[k - 1], rows[0]
    return make.context.tensor(indices, index_type), make((*leading, *shape[k:]), dtype)


@cases(dtype=SCATTER_TYPES, reduce=SCATTER_RULES, shapes=SCATTERS, zero_init=[False])
@cases(dtype=SCATTER_TYPES, reduce=SCATTER_RULES, shapes=[((2, 3, 2, 2, 3, 7), (3, 9, 5))], zero_init=[True])
@cases(dtype=["f32", "bf16", "i64"], reduce=["update", "add"], shapes=[((5, 3), (300, 1))], zero_init=[False])
def scatter_nd(make: Operands, dtype: str, reduce: str, shapes: tuple[Shape, Shape], zero_init: bool) -> Tensor:
    indices, updates = scatter_operands(make, shapes, dtype, "i64" if zero_init else "i32")
    return ops.scatter_nd(make(shapes[0], dtype), indices, updates, reduce=reduce, zero_init=zero_init)


@cases(dtype=["f32", "u8"], reduce=SCATTER_RULES, zero_init=[False, True])
def scatter_nd_in_place(make: Operands, dtype: str, reduce: str, zero_init: bool) -> Tensor:
    view = ops.assign(make.context.zeros((4, 6, 9), dtype), make((4, 6, 9), dtype))[:, 1::2].swapaxes(0, 2)
    indices, updates = scatter_operands(make, (view.shape, (7, 2)), dtype, "i32")
    return ops.scatter_nd(view, indices, updates, reduce=reduce, zero_init=zero_init, inplace=True)


# ---- Reductions and norms


@cases(
    name=["sum", "mean", "max", "min", "argmax", "cumsum"],
    dtype=["f32", "i32"],
    shape=[(3, 1), (2, 3, 301)],
    axis=[-1, 0],
)
@cases(name=["sum", "max", "argmax", "cumsum"], dtype=["f32", "i8"], shape=[(7, 1301)], axis=[None])
@cases(name=["sum", "min"], dtype=["f16", "bf16"], shape=[(40, 9)], axis=[-1])
@cases(name=["sum"], dtype=["f32"], shape=[(3, 0)], axis=[-1, None])
def reduce(make: Operands, name: str, dtype: str, shape: Shape, axis: int | None) -> Tensor:
    return getattr(ops, name)(make(shape, dtype, low=-2), axis)


@cases(name=["max", "min", "argmax", "argsort"])
def order_of_special_values(make: Operands, name: str) -> Tensor:
    return getattr(ops, name)(make.special())


@cases(dtype=["f32", "f16", "i8"], shape=[(2, 3, 1), (2, 150)], descending=[False, True])
@cases(dtype=["f32"], shape=[(10000,)], descending=[False])
def argsort(make: Operands, dtype: str, shape: Shape, descending: bool) -> Tensor:
    return ops.argsort(make(shape, dtype, "sliced"), descending=descending)


@cases(dtype=["f32", "i8"], shape=[(3, 200)], k=[1, 40])
@cases(dtype=["f32"], shape=[(50000,)], k=[40])
def top_k(make: Operands, dtype: str, shape: Shape, k: int) -> Tensor:
    return ops.top_k(make(shape, dtype), k)


@cases(
    name=["layer_norm", "rms_norm", "l2_norm", "softmax", "log_softmax", "causal_mask"],
    dtype=FLOATS,
    shape=[(2, 2, 3, 301)],
    layout=["contiguous"],
)
@cases(name=["layer_norm", "rms_norm", "softmax"], dtype=["f32"], shape=[(5, 3), (2, 1025)], layout=LAYOUTS[1:])
def along_rows(make: Operands, name: str, dtype: str, shape: Shape, layout: str) -> Tensor:
    return getattr(ops, name)(make(shape, dtype, layout))


@cases(name=["layer_norm", "rms_norm"], size=[301, 1100, 8192])
def norm_with_weights(make: Operands, name: str, size: int) -> Tensor:
    return getattr(ops, name)(make((3, size)), make((size,))) + make((size,))


@cases(dtype=["f32", "f16"], groups=[1, 3], layout=LAYOUTS[::2])
def group_norm(make: Operands, dtype: str, groups: int, layout: str) -> Tensor:
    return ops.group_norm(make((2, 6, 9, 11), dtype, layout), groups)


@cases(mask_type=["f32", "f16"], max_bias=[0, 8])
def masked_softmax(make: Operands, mask_type: str, max_bias: float) -> Tensor:
    return ops.softmax(make((5, 2, 150)), mask=make.mask((2, 150), mask_type), scale=0.3, max_bias=max_bias)


@cases(length=[3, 150])
def softmax_with_sinks(make: Operands, length: int) -> Tensor:
    return ops.softmax(make((5, 2, length)), scale=0.3, sinks=make((5,)))


# ---- Images


WINDOWS = [(3, 1, 1, 1), (1, 1, 0, 1), (3, 2, 2, 2), (2, 3, 0, 1)]  # size, stride, padding, dilation


@cases(n_axes=[1, 2], dtype=["f32", "f16"], window=WINDOWS, channels=[(3, 9, 1)], layout=["contiguous"])
@cases(
    n_axes=[1, 2], dtype=["f32"], window=WINDOWS[:1], channels=[(4, 4, 4), (4, 16, 2), (5, 67, 1)], layout=LAYOUTS[1:]
)
def convolution(make: Operands, n_axes: int, dtype: str, window: Shape, channels: Shape, layout: str) -> Tensor:
    (size, stride, padding, dilation), (n_inputs, n_outputs, groups) = window, channels
    x, weight = (
        make((2, n_inputs, *(7, 11)[-n_axes:]), "f32", layout),
        make((n_outputs, n_inputs // groups, *[size] * n_axes), dtype),
    )
    convolve = ops.conv_1d if n_axes == 1 else ops.conv_2d
    return convolve(x, weight, stride=stride, padding=padding, dilation=dilation, groups=groups)


@cases(n_axes=[1, 2], dtype=["f32", "f16"], stride=[1, 2], n_outputs=[2, 9])
def transposed_convolution(make: Operands, n_axes: int, dtype: str, stride: int, n_outputs: int) -> Tensor:
    x, weight = make((2, 3, *(3, 5)[-n_axes:])), make((3, n_outputs, *[3] * n_axes), dtype)
    spread = ops.conv_transpose_1d if n_axes == 1 else ops.conv_transpose_2d
    return spread(x, weight, stride=stride, padding=1, output_padding=stride - 1)


@cases(n_axes=[1, 2], source=["f32", "f16"], dtype=["f32", "f16"], window=WINDOWS[::2])
def im2col(make: Operands, n_axes: int, source: str, dtype: str, window: Shape) -> Tensor:
    size, stride, padding, dilation = window
    x = make((2, 3, *(7, 11)[-n_axes:]), source, "sliced")
    return ops.im2col(x, (size, size - 1)[:n_axes], stride=stride, padding=padding, dilation=dilation, dtype=dtype)


@cases(
    name=["max_pool_1d", "max_pool_2d", "avg_pool_1d", "avg_pool_2d"],
    dtype=["f32", "f16"],
    window=[(2, 2, 0), (3, 2, 1), (2, 1, 0.5)],
)
def pool(make: Operands, name: str, dtype: str, window: tuple[int, int, float]) -> Tensor:
    x = make((2, 3, 7, 11)[name.endswith("1d") :], dtype, "transposed")
    options = {"count_padding": window[0] == 2} if name.startswith("avg") else {}
    return getattr(ops, name)(x, window[0], stride=window[1], padding=window[2], **options)


@cases(dtype=["f32", "f16"], size=[(14, 22), (5, 30), (1, 4)], mode=["nearest", "bilinear", "corners"])
def interpolate(make: Operands, dtype: str, size: tuple[int, int], mode: str) -> Tensor:
    x = make((2, 3, 7, 11), dtype, "sliced")
    return ops.interpolate(x, size, mode="bilinear" if mode == "corners" else mode, align_corners=mode == "corners")


# ---- Training


@cases(name=["max_pool_2d", "avg_pool_2d"], dtype=["f32", "f16"], window=[(2, 2, 0), (3, 2, 1), (3, 1, 1), (2, 3, 0)])
def pool_gradient(make: Operands, name: str, dtype: str, window: Shape) -> Tensor:
    x = make((2, 3, 7, 11), dtype, "sliced")
    y = getattr(ops, name)(x, window[0], stride=window[1], padding=window[2])
    return ops.grad((y * make(y.shape)).sum(), [x])[0]


@cases(dtype=["f32", "f16"], name=["sgd", "adamw"])
def optimizer_step(make: Operands, dtype: str, name: str) -> Tensor:
    w, mean, variance = (make.context.variable(make.values(ODD, dtype, low), dtype) for low in (None, None, 0))
    if name == "sgd":
        return _sgd_step(w, make(ODD, layout="transposed"), make.context.tensor([0.1, 0.5]))
    return _adamw_step(w, make(ODD), mean, variance, make.context.tensor([0.5, 0.9, 0.99, 0.1, 0.3, 1.5, 2]))


@cases(count=[0, -7], size=[1, 2500])
def random(make: Operands, count: int, size: int) -> Tensor:
    return _random_uniform(make.context.variable(count, "i32"), size, 12345, 2**32 - 2)
