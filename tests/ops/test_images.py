"""Convolutions, pooling, resizing and the norms of images, against PyTorch in float64."""

import itertools

import numpy as np
import pytest
from devices import on_each_gpu
from oracles import need
from support import LAYOUTS, check, constant, normal, variable

import ggml_cy as gg


def pytorch(name, *arguments, **options):
    torch = need("torch")
    arguments = [torch.tensor(value.astype(float)) if isinstance(value, np.ndarray) else value for value in arguments]
    return getattr(torch.nn.functional, name)(*arguments, **options).numpy()


def random_window(rng, n_axes):
    def draw(low, high):
        return tuple(rng.integers(low, high, n_axes).tolist())

    return draw(1, 6), {"stride": draw(1, 5), "padding": draw(0, 4), "dilation": draw(1, 4)}, draw(13, 40)


@pytest.mark.parametrize("seed", range(48))
def test_convolution(seed):
    rng, n_axes = np.random.default_rng(seed), 1 + seed % 2
    taps, window, size = random_window(rng, n_axes)
    groups, inputs, outputs = [(1, 3, 16), (1, 19, 45), (3, 5, 7), (37, 1, 1), (4, 1, 3), (1, 1, 1)][seed // 2 % 6]
    x, w = normal(2, groups * inputs, *size), normal(groups * outputs, inputs, *taps)
    bias, layout = normal(groups * outputs), rng.choice(LAYOUTS)
    weight = constant(w) if rng.integers(2) else variable(w, layout)
    result = getattr(gg, f"conv_{n_axes}d")(variable(x, layout), weight, bias, groups=groups, **window)
    check(result, pytorch(f"conv{n_axes}d", x, w, bias, groups=groups, **window), max_nmse=1e-12)


@pytest.mark.parametrize(
    "shape", [(1, 16, 32, 52, 52), (2, 19, 45, 13, 17), (1, 256, 40, 13, 13), (1, 17, 16, 3, 301), (1, 130, 70, 37, 41)]
)
@pytest.mark.parametrize("padding", [0, 1, 3])
def test_the_common_3x3_convolution(shape, padding):
    batch, inputs, outputs, *size = shape
    x, w = normal(batch, inputs, *size), normal(outputs, inputs, 3, 3)
    result = gg.conv_2d(variable(x), constant(w), padding=padding)
    check(result, pytorch("conv2d", x, w, padding=padding), max_nmse=2e-11)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_half_floats(dtype):
    x, w = constant(normal(5, 9, 11), dtype), constant(normal(6, 5, 3, 2), dtype)
    values = x.numpy().astype(np.float32), w.numpy().astype(np.float32)
    check(gg.conv_2d(x, w), pytorch("conv2d", *values), max_nmse=1e-12)
    np.testing.assert_array_equal(w.numpy(), values[1])


def test_uneven_padding():
    x, w = normal(1, 3, 8, 9), normal(4, 3, 2, 4)
    padded = np.pad(x, [(0, 0), (0, 0), (0, 1), (3, 2)])
    check(gg.conv_2d(variable(x), w, padding=[(0, 1), (3, 2)]), pytorch("conv2d", padded, w), max_nmse=1e-12)


@pytest.mark.parametrize("size", [(26, 30), (27, 31)])
@pytest.mark.parametrize("exposed", [None, 0, 1, 2])
def test_a_small_network_whatever_is_fused(size, exposed):
    x, w1, w2, w3 = normal(2, 3, *size), normal(20, 3, 3, 3), normal(24, 20, 3, 3) / 9, normal(5, 44, 1, 1)
    mean, variance, gain, bias = normal(24), normal(24, seed=1) ** 2 + 0.1, normal(24, seed=2), normal(24, seed=3)
    first = gg.relu(gg.conv_2d(variable(x), constant(w1), padding=1))
    normed = gg.batch_norm(gg.conv_2d(first, constant(w2), padding=1), mean, variance, gain, bias)
    pooled = gg.max_pool_2d(gg.leaky_relu(normed, 0.1), 2)
    result = gg.conv_2d(gg.concatenate([gg.interpolate(pooled, size), first], axis=1), constant(w3))

    steps = [pytorch("conv2d", x, w1, padding=1).clip(0)]
    steps.append(pytorch("batch_norm", pytorch("conv2d", steps[0], w2, padding=1), mean, variance, gain, bias))
    steps.append(pytorch("max_pool2d", pytorch("leaky_relu", steps[1], 0.1), 2))
    expected = pytorch("conv2d", np.concatenate([pytorch("interpolate", steps[2], size), steps[0]], 1), w3)
    if exposed is None:
        check(result, expected, max_nmse=2e-11)
        assert gg.Graph(result).plan().n_steps < 10
    else:
        outputs = gg.Graph(result, [first, normed, pooled][exposed]).plan().compute()
        for actual, wanted in zip(outputs, [expected, steps[exposed]], strict=True):
            np.testing.assert_allclose(actual, wanted, atol=2e-3)


@pytest.mark.parametrize("seed", range(20))
def test_transposed_convolution(seed):
    rng, n_axes = np.random.default_rng(seed), 1 + seed % 2
    taps, window, size = random_window(rng, n_axes)
    del window["dilation"]
    window["output_padding"] = tuple(int(rng.integers(stride)) for stride in window["stride"])
    x, w, bias, layout = normal(2, 7, *size), normal(7, 35, *taps), normal(35), rng.choice(LAYOUTS)
    weight = constant(w) if rng.integers(2) else variable(w, layout)
    result = getattr(gg, f"conv_transpose_{n_axes}d")(variable(x, layout), weight, bias, **window)
    check(result, pytorch(f"conv_transpose{n_axes}d", x, w, bias, **window), max_nmse=1e-12)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_im2col(seed, dtype):
    taps, window, size = random_window(np.random.default_rng(seed), 2)
    x = normal(2, 3, *size).astype(np.float16).astype(np.float32)
    result = gg.im2col(variable(x, LAYOUTS[seed % 3]), taps, dtype=dtype, **window)
    check(result, pytorch("unfold", x, taps, **window).swapaxes(1, 2).reshape(result.shape), tolerance=0)
    line = {name: values[1] for name, values in window.items()}
    as_image = {name: (int(name != "padding"), value) for name, value in line.items()}
    expected = pytorch("unfold", x[:, :, :1], (1, taps[1]), **as_image).swapaxes(1, 2)
    check(gg.im2col(variable(x[:, :, 0]), taps[1], dtype=dtype, **line), expected, tolerance=0)


@pytest.mark.parametrize("seed", range(18))
def test_pooling(seed):
    rng, n_axes = np.random.default_rng(seed), 1 + seed % 2
    taps, window, size = random_window(rng, n_axes)
    window = {"stride": window["stride"], "padding": tuple(int(rng.integers(n // 2 + 1)) for n in taps)}
    x = normal(2, 19, *size)
    tensors = [variable(x, LAYOUTS[seed % 3])]
    if n_axes == 2:  # a convolution hands over its channels last
        tensors.append(gg.conv_2d(tensors[0], np.eye(19)[:, :, None, None]))
    for t in tensors:
        expected = pytorch(f"max_pool{n_axes}d", x, taps, **window)
        check(getattr(gg, f"max_pool_{n_axes}d")(t, taps, **window), expected, tolerance=0)
        for counts in (True, False):
            expected = pytorch(f"avg_pool{n_axes}d", x, taps, count_include_pad=counts, **window)
            check(getattr(gg, f"avg_pool_{n_axes}d")(t, taps, count_padding=counts, **window), expected)


def test_half_padding_keeps_the_size():
    x = normal(3, 13, 13) - 5
    padded = np.pad(x, [(0, 0), (0, 1), (0, 1)], constant_values=-np.inf)
    check(gg.max_pool_2d(variable(x), 2, stride=1, padding=0.5), pytorch("max_pool2d", padded, 2, 1), tolerance=0)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [(14, 33), (3, 4), (1, 1), (7, 50)])
@pytest.mark.parametrize(
    "options", [{"mode": "nearest"}, {"mode": "bilinear"}, {"mode": "bilinear", "align_corners": True}]
)
def test_interpolate(layout, size, options):
    x = normal(2, 3, 7, 11)
    check(
        gg.interpolate(variable(x, layout), size, **options), pytorch("interpolate", x, size, **options), tolerance=1e-5
    )


def test_large_packed_filters_are_read_back_whole(ctx):
    values = normal(301, 67, 3, 5)
    filters = constant(values)
    gg.Graph(gg.conv_2d(ctx.input((67, 8, 8)), filters)).plan(1)
    assert np.array_equal(filters.numpy(), values)


SIDES = [1, 2, 7, 14, 32, 82, 224, 300, 416, 720, 1080]


def nearest_in_f32(x, size):
    """For f64, PyTorch rounds the places otherwise."""
    torch = need("torch")
    return torch.nn.functional.interpolate(torch.from_numpy(x), size).numpy()


def test_nearest_picks_pytorchs_pixels():
    for old, new in itertools.product(SIDES, repeat=2):
        line = np.arange(old, dtype=np.float32)
        for x, size in (line.reshape(1, 1, 1, -1), (2, new)), (line.reshape(1, 1, -1, 1), (new, 2)):
            np.testing.assert_array_equal(gg.interpolate(x, size).numpy(), nearest_in_f32(x, size), f"{old} to {new}")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nearest_where_both_axes_round_down(layout):
    x = normal(2, 3, 26, 14)
    check(gg.interpolate(variable(x, layout), (22, 46)), nearest_in_f32(x, (22, 46)), tolerance=0)


@on_each_gpu
def test_nearest_on_a_device(gpu):
    x = normal(2, 3, 26, 14)
    plan = gg.Graph(gg.interpolate(variable(x), (22, 46))).plan(backend=gpu)
    assert set(plan.placement.values()) == {gpu}
    np.testing.assert_array_equal(plan.compute()[0], nearest_in_f32(x, (22, 46)))


def test_upscale():
    x = normal(3, 4, 5)
    check(gg.upscale(variable(x), (2, 3)), x.repeat(2, 1).repeat(3, 2), tolerance=0)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(3, 12), (2, 12, 37), (2, 12, 5, 19)])
def test_norms(layout, shape):
    x, gain, bias, mean, variance = (
        normal(*shape) + 3,
        normal(12),
        normal(12, seed=1),
        normal(12, seed=2),
        np.arange(12.0),
    )
    t = variable(x, layout)
    check(gg.group_norm(t, 3, gain, bias), pytorch("group_norm", x, 3, gain, bias), tolerance=1e-5)
    expected = pytorch("batch_norm", x, mean, variance, gain, bias, eps=0.1)
    check(gg.batch_norm(t, mean, variance, gain, bias, eps=0.1), expected, tolerance=1e-5)


def test_empty_axes():
    check(gg.conv_2d(variable(normal(0, 3, 5, 5)), normal(4, 3, 3, 3)), np.zeros((0, 4, 3, 3)))
    check(gg.conv_2d(variable(normal(1, 0, 5, 5)), normal(4, 0, 3, 3)), np.zeros((1, 4, 3, 3)))
    check(gg.conv_2d(variable(normal(1, 3, 5, 5)), normal(0, 3, 3, 3)), np.zeros((1, 0, 3, 3)))
    check(gg.conv_1d(variable(normal(3, 0)), normal(2, 3, 1), padding=1), np.zeros((2, 2)))
    check(gg.max_pool_2d(variable(normal(0, 4, 4)), 2), np.zeros((0, 2, 2)))
    check(gg.interpolate(variable(normal(2, 4, 4)), (0, 3)), np.zeros((2, 0, 3)))


def test_huge_steps():
    x, w, huge = normal(1, 2, 3, 3), normal(4, 2, 1, 1), 2**31 - 1
    check(gg.conv_2d(variable(x), w, stride=huge, dilation=huge), pytorch("conv2d", x[:, :, :1, :1], w))
    expected = np.zeros((1, 4, 3, 3))
    expected[:, :, 1, 1] = w[:, :, 0, 0] @ x[0, :, 0, 0]
    check(gg.conv_2d(variable(x), w, stride=huge, padding=huge), expected)


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda x: gg.conv_2d(x, normal(4, 5, 3, 3)), gg.ShapeError),
        (lambda x: gg.conv_2d(x, normal(4, 6, 9, 3)), gg.ShapeError),
        (lambda x: gg.conv_2d(x, normal(4, 6, 0, 3)), gg.ShapeError),
        (lambda x: gg.conv_2d(x, normal(4, 6, 3)), gg.ShapeError),
        (lambda x: gg.conv_2d(x, normal(4, 6, 3, 3), normal(6)), gg.ShapeError),
        (lambda x: gg.conv_2d(x, normal(4, 2, 3, 3), groups=3), gg.ShapeError),
        (lambda x: gg.conv_2d(x, normal(4, 6, 3, 3), stride=0), gg.ArgumentError),
        (lambda x: gg.conv_2d(x, normal(4, 6, 3, 3), padding=(1, 2, 3)), gg.ArgumentError),
        (lambda x: gg.conv_2d(x, normal(4, 6, 3, 3), padding=2**31 - 1), gg.AllocationError),
        (lambda x: gg.conv_2d(x, constant(normal(4, 6, 1, 32), "q8_0"), padding=20), gg.DTypeError),
        (lambda x: gg.conv_1d(x, normal(4, 6, 3)), gg.ShapeError),
        (lambda x: gg.conv_transpose_2d(x, normal(4, 6, 3, 3)), gg.ShapeError),
        (lambda x: gg.conv_transpose_2d(x, normal(6, 4, 3, 3), padding=9), gg.ShapeError),
        (lambda x: gg.max_pool_2d(x, 9), gg.ShapeError),
        (lambda x: gg.max_pool_2d(x, 2, padding=2), gg.ArgumentError),
        (lambda x: gg.interpolate(x[:, :, :0], 3), gg.ShapeError),
        (lambda x: gg.interpolate(x, 3, mode="cubic"), gg.ArgumentError),
        (lambda x: gg.upscale(x, 2**40), gg.AllocationError),
        (lambda x: gg.group_norm(x, 4), gg.ShapeError),
        (lambda x: gg.im2col(x, (2, 2), dtype="q8_0"), gg.DTypeError),
    ],
)
def test_mistakes(mistake, error):
    with pytest.raises(error):
        mistake(variable(normal(1, 6, 8, 8)))


@pytest.mark.parametrize("seed", range(16))
def test_transposed_convolution_with_groups_and_dilation(seed):
    rng, n_axes, groups = np.random.default_rng(seed), 1 + seed % 2, 1 + seed % 3
    taps, window, size = random_window(rng, n_axes)
    window |= {"groups": groups, "output_padding": min(window["stride"]) - 1}
    x, w, bias = normal(2, 2 * groups, *size), normal(2 * groups, 3, *taps), normal(3 * groups)
    result = getattr(gg, f"conv_transpose_{n_axes}d")(variable(x, rng.choice(LAYOUTS)), w, bias, **window)
    check(result, pytorch(f"conv_transpose{n_axes}d", x, w, bias, **window), max_nmse=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_quantized_convolution_weights(seed):
    n_axes, groups = 1 + seed % 2, 1 + seed // 4
    taps, window, size = random_window(np.random.default_rng(seed), n_axes)
    x, bias = normal(2, 32 * groups, *size), normal(6)
    w = constant(normal(6, 32 * int(np.prod(taps))), "q8_0")
    expected = pytorch(f"conv{n_axes}d", x, w.numpy().reshape(6, 32, *taps), bias, groups=groups, **window)
    batch = slice(None) if seed % 4 < 2 else 0
    result = getattr(gg, f"conv_{n_axes}d")(x[batch], w, bias, groups=groups, size=taps, **window)
    check(result, expected[batch], max_nmse=1e-4)


@pytest.mark.parametrize("seed", range(24))
def test_pooling_with_ceil_mode_and_adaptive_windows(seed):
    rng, n_axes = np.random.default_rng(seed), 1 + seed % 2
    taps, window, size = random_window(rng, n_axes)
    window = {"stride": window["stride"], "padding": [int(rng.integers(n // 2 + 1)) for n in taps], "ceil_mode": True}
    x, counts = normal(2, 3, *size), seed % 4 < 2
    tensor = variable(x, rng.choice(LAYOUTS))
    check(getattr(gg, f"max_pool_{n_axes}d")(tensor, taps, **window), pytorch(f"max_pool{n_axes}d", x, taps, **window))
    expected = pytorch(f"avg_pool{n_axes}d", x, taps, count_include_pad=counts, **window)
    check(getattr(gg, f"avg_pool_{n_axes}d")(tensor, taps, count_padding=counts, **window), expected)
    for kind in ("max", "avg"):
        check(
            getattr(gg, f"adaptive_{kind}_pool_{n_axes}d")(tensor, taps),
            pytorch(f"adaptive_{kind}_pool{n_axes}d", x, taps),
        )


@pytest.mark.parametrize("size", [(1, 1), (5, 23), (14, 4)])
@pytest.mark.parametrize("corners", [False, True])
def test_bicubic_resizing(size, corners):
    x, options = normal(2, 3, 7, 9), {"mode": "bicubic", "align_corners": corners}
    check(
        gg.interpolate(variable(x, "sliced"), size, **options),
        pytorch("interpolate", x, size, **options),
        max_nmse=1e-11,
    )


@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_residual_joins_its_convolution(taps, layout):
    x, w = normal(2, 19, 21, 17), normal(19, 19, taps, taps) / 9
    given, window = variable(x, layout), {"padding": taps // 2}
    first = gg.relu(gg.conv_2d(given, w, **window) + given)
    second = gg.relu(first + gg.conv_2d(first, w, **window))
    expected = np.maximum(pytorch("conv2d", x, w, **window) + x, 0)
    check(second, np.maximum(expected + pytorch("conv2d", expected, w, **window), 0), max_nmse=1e-10)
    assert gg.Graph(second).plan().n_steps == 2


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(
    "options", [{}, {"stride": (2, 1, 3), "padding": (2, 0, 1), "dilation": (2, 1, 1)}, {"groups": 2, "padding": 1}]
)
def test_conv_3d(batch, options):
    x, w, bias = normal(*batch, 4, 5, 6, 7), normal(6, 4 // options.get("groups", 1), 3, 2, 3), normal(6)
    check(gg.conv_3d(variable(x), constant(w), bias, **options), pytorch("conv3d", x, w, bias, **options))
