import numpy as np
import pytest
from support import ENCODED, FLOATS, LAYOUTS, SHAPES, check, constant, normal, variable

import ggml_cy as gg

layouts = pytest.mark.parametrize("layout", LAYOUTS)


def random_index(random, shape):
    def item(size):
        if size and random.random() < 0.3:
            return int(random.integers(-size, size))
        start, stop = (random.choice([None, *range(-size - 2, size + 2)]) for _ in range(2))
        return slice(start, stop, random.choice([None, None, 2, 3, -1, -2]))

    items = [item(size) for size in shape]
    cut = random.integers(len(items) + 1)
    return random.choice(np.array([(*items,), (*items[:cut],), (..., *items[cut:]), (None, 0, *items[1:])], object))


@layouts
def test_random_slices_and_reshapes(layout):
    random, x = np.random.default_rng(1), normal(4, 6, 2, 9)
    for _ in range(150):
        index = random_index(random, x.shape)
        tensor, expected = variable(x, layout)[index], x[index]
        order = random.permutation(expected.ndim).tolist()
        tensor, expected = tensor.transpose(order), expected.transpose(order)
        factor = random.choice([n for n in range(1, 13) if expected.size % n == 0])
        shape = random.permutation([factor, 1, expected.size // factor]).tolist()
        check(tensor, expected, tolerance=0)
        check(tensor.reshape(shape) + 0, expected.reshape(shape), tolerance=0)


@layouts
def test_rearrangements(layout):
    for shape in SHAPES[1:]:
        x = normal(*shape)
        t = variable(x, layout)
        check(t.T.copy(), x.T, tolerance=0)
        check(t.flatten(), x.flatten(), tolerance=0)
        check(t.squeeze(), x.squeeze(), tolerance=0)
        check(t.swapaxes(0, -1), x.swapaxes(0, -1), tolerance=0)
        check(gg.flip(t), np.flip(x), tolerance=0)
        check(gg.tile(t, (2, 3)), np.tile(x, (2, 3)), tolerance=0)
        check(gg.pad(t, (1, 2)), np.pad(x, (1, 2)), tolerance=0)
        widths = [(axis, 1) for axis in range(x.ndim)]
        check(gg.pad(t, widths), np.pad(x, widths), tolerance=0)
        for axis in range(x.ndim):
            check(gg.concatenate([t, -x, t], axis), np.concatenate([x, -x, x], axis), tolerance=0)
        if x.ndim < 4:
            check(gg.stack([t, -x], -1), np.stack([x, -x], -1), tolerance=0)
            check(gg.broadcast_to(t, (3, *shape)), np.broadcast_to(x, (3, *shape)), tolerance=0)


def test_high_ranks_can_be_stored_and_reshaped():
    x = normal(2, 3, 1, 2, 2, 5)
    for t in (constant(x), variable(x)):
        np.testing.assert_array_equal(t.numpy(), x)
        check(t, x, tolerance=0)
        check((t.reshape(6, -1) * 2).reshape(x.shape), 2 * x, tolerance=0)
        with pytest.raises(gg.ShapeError, match="at most 4 axes"):
            gg.rms_norm(t)


@layouts
def test_index_arrays(layout, ctx):
    x, picks = normal(5, 6, 7), np.array([[4, -1, 0], [2, 2, -5]])
    t, lazy = variable(x, layout), ctx.input(picks.shape, "i32")
    for axis in (None, 0, 1, 2):
        check(gg.take(t, lazy, axis), x.take(picks, axis), tolerance=0, inputs={lazy: picks})
    for index in [picks, (slice(1, 4), [5, 0]), (1, [2, 3]), (..., picks), (slice(None, None, -1), 2, [1]), []]:
        check(t[index], x[index], tolerance=0)
    check(variable(np.arange(9) + 2**60)[[8, 0]], [2**60 + 8, 2**60])


@pytest.mark.parametrize("dtype", FLOATS + ENCODED)
def test_every_weight_type_in_get_rows_and_casts(dtype):
    x = normal(37, 512)
    w, decoded = constant(x, dtype), gg.dequantize(gg.quantize(x, dtype), dtype)
    check(w.astype("f32"), decoded, tolerance=0)
    check(variable(x, "transposed").astype(dtype), decoded, tolerance=0)
    check(gg.concatenate([w[30:], w[:9:2]]).astype("f32"), np.concatenate([decoded[30:], decoded[:9:2]]), tolerance=0)
    check(gg.get_rows(w, [36, 0, 17]), decoded[[36, 0, 17]], tolerance=0)
    gg.compute(x @ w.T)  # from here on, only the packed copy is in memory
    check(gg.get_rows(w, range(37)), decoded, tolerance=0)
    np.testing.assert_array_equal(w.raw(), gg.quantize(x, dtype))


@layouts
def test_casts_between_numpy_types(layout):
    types = [np.float16, np.float32, np.float64, np.int8, np.int16, np.int32, np.int64]
    for source in types:
        x = (20 * normal(7, 45)).astype(source)
        for target in types:
            check(variable(x, layout).astype(target), x.astype(target), tolerance=0)
    check(variable(np.float32([np.nan, 1e20, -np.inf]), layout).astype("i8"), [0, 127, -128])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_half_and_every_tie_between_two():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    check(variable(halves).astype("f32"), np.float32(halves), tolerance=0)
    ties = np.float32(halves[:-1]) / 2 + np.float32(halves[1:]) / 2
    near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.float32([65519, 65520, 1e9])])
    check(variable(near).astype("f16"), np.float16(near), tolerance=0)


@layouts
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
def test_writes(layout, dtype):
    x, rows = (9 * normal(3, 40, 130)).astype(dtype), 9 * normal(3, 4, 130)
    for indices in ([1, 5, 6, 39], [7, -1, 7, 0]):
        expected = x.copy()
        expected[:, indices] = rows
        check(gg.set_rows(variable(x.copy(), layout), indices, variable(rows, layout)), expected, tolerance=0)
    check(gg.set_rows(variable(x, layout), [], rows[:, :0]), x, tolerance=0)
    target = variable(x.copy(), layout)
    check(gg.assign(target[1, ::2], rows[0, 0]), np.tile(rows[0, 0].astype(dtype), (20, 1)), tolerance=0)
    np.testing.assert_array_equal(target.numpy()[:, 1::2], x[:, 1::2])
