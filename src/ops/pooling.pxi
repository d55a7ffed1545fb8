# Pooling and resizing, over the last axis of a signal or the last two of an image.

cdef enum:
    MAX_RESIZED = 1 << 20  # elements along an axis, where each needs a place in a table
    MAX_WHOLE_F32 = 1 << 24  # up to here, f32 has every whole number


cdef int64_t overhang(int64_t length, int taps, ext.ggml_window window, int axis) noexcept:
    """The padding that one more window would need, if that covers new elements and starts before the far padding."""
    cdef int64_t rest = length + window.before[axis] + window.after[axis] - taps, stride = window.stride[axis]
    cdef int64_t last_start = (rest + stride - 1) // stride * stride
    return last_start - rest if 0 <= last_start < length + window.before[axis] else 0


cdef Tensor pooled(c.ggml_op_pool op, int n_axes, x, size, stride, padding, count_padding, ceil_mode):
    cdef bint counts_padding = flag(count_padding, "count_padding")
    cdef Tensor t = spatial(x, n_axes, f"pool_{n_axes}d")
    cdef int[2] taps = [1, 1]
    for i, count in enumerate(per_axis(size, n_axes, "size")):
        taps[i] = integer(count, "size", 1, INT32_MAX)
    cdef ext.ggml_window window = window_from(n_axes, size if stride is None else stride, padding, 1)
    extras = [overhang(t.node.ne[i], taps[i], window, i) for i in range(n_axes)]
    if flag(ceil_mode, "ceil_mode") and any(extras):
        if op == c.GGML_OP_POOL_AVG and counts_padding:  # the padding counts, and the overhang does not
            widths = [(window.before[i], window.after[i]) for i in reversed(range(n_axes))]
            t, counts_padding = pad(t, [(0, 0)] * (t.rank - n_axes) + widths), False
            window.before[0] = window.before[1] = window.after[0] = window.after[1] = 0
        for i, extra in enumerate(extras):
            window.after[i] = integer(window.after[i] + extra, "padding", 0, INT32_MAX)
    return adopt(ext.ggml_pool_ext(draft_context, &t.node, op, n_axes, taps, window, counts_padding), t.rank)


def max_pool_1d(
    x: Operand, size: PerAxis, *, stride: PerAxis | None = None, padding: Padding = 0, ceil_mode: bool = False
) -> Tensor:
    """`max_pool_2d` along the last axis alone."""
    return pooled(c.GGML_OP_POOL_MAX, 1, x, size, stride, padding, True, ceil_mode)


def max_pool_2d(
    x: Operand, size: PerAxis, *, stride: PerAxis | None = None, padding: Padding = 0, ceil_mode: bool = False
) -> Tensor:
    """The largest value of each window over the last two axes. `stride` defaults to `size`.

    Padding is ignored. ggml's half padding of 0.5 is the pair (0, 1): it pads the far edge only. With `ceil_mode`, a
    last window may hang over the far edge.
    """
    return pooled(c.GGML_OP_POOL_MAX, 2, x, size, stride, padding, True, ceil_mode)


def avg_pool_1d(
    x: Operand,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    count_padding: bool = True,
    ceil_mode: bool = False,
) -> Tensor:
    """`avg_pool_2d` along the last axis alone."""
    return pooled(c.GGML_OP_POOL_AVG, 1, x, size, stride, padding, count_padding, ceil_mode)


def avg_pool_2d(
    x: Operand,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    count_padding: bool = True,
    ceil_mode: bool = False,
) -> Tensor:
    """The mean of each window, placed as in `max_pool_2d`. Padding counts as zeros, unless `count_padding` is off."""
    return pooled(c.GGML_OP_POOL_AVG, 2, x, size, stride, padding, count_padding, ceil_mode)


cdef Tensor adaptively_pooled(c.ggml_op_pool op, int n_axes, x, size):
    cdef Tensor t = spatial(x, n_axes, f"adaptive_pool_{n_axes}d")
    sizes = [integer(count, "size", 1, MAX_RESIZED) for count in per_axis(size, n_axes, "size")][::-1]
    lengths = t.shape[-n_axes:]
    if not all(lengths):
        raise errors.ShapeError(f"adaptive_pool_{n_axes}d: shape {t.shape} has nothing to pool")
    if not any([length % count for length, count in zip(lengths, sizes)]):
        return pooled(op, n_axes, t, [length // count for length, count in zip(lengths, sizes)], None, 0, True, False)
    # The last axis goes first. So of equal maxima, the first in row order gets the gradient, as in PyTorch.
    for axis, length, count in reversed(list(zip(range(t.rank - n_axes, t.rank), lengths, sizes))):
        starts, ends = _count_to(count) * length // count, -(-(_count_to(count) + 1) * length // count)
        places = starts[:, None] + _count_to((ends - starts).max())  # (windows, taps)
        windows = take(around_axis(t, axis), np.minimum(places, ends[:, None] - 1), 1)
        trailing = (1,) * (windows.ndim - 3)
        if op == c.GGML_OP_POOL_MAX:
            window = (places.shape[1], 1) if trailing else (1, places.shape[1])
            values = pooled(op, 2, windows, window, None, 0, True, False).squeeze(2)
        else:
            is_inside = (places < ends[:, None]).reshape(places.shape + trailing)
            values = where(is_inside, windows, 0).sum(2) / (ends - starts).reshape(-1, *trailing)
        t = with_axis_resized(values.astype(t.dtype), t.shape, axis)
    return t


def adaptive_avg_pool_1d(x: Operand, size: PerAxis) -> Tensor:
    """`adaptive_avg_pool_2d` along the last axis alone."""
    return adaptively_pooled(c.GGML_OP_POOL_AVG, 1, x, size)


def adaptive_avg_pool_2d(x: Operand, size: PerAxis) -> Tensor:
    """Shrink the last two axes to `size`, by the means of windows that are placed as in PyTorch."""
    return adaptively_pooled(c.GGML_OP_POOL_AVG, 2, x, size)


def adaptive_max_pool_1d(x: Operand, size: PerAxis) -> Tensor:
    """`adaptive_max_pool_2d` along the last axis alone."""
    return adaptively_pooled(c.GGML_OP_POOL_MAX, 1, x, size)


def adaptive_max_pool_2d(x: Operand, size: PerAxis) -> Tensor:
    """`adaptive_avg_pool_2d` with the largest value of each window."""
    return adaptively_pooled(c.GGML_OP_POOL_MAX, 2, x, size)


# ---- Resizing

cdef dict SCALE_MODES = {
    "nearest": c.GGML_SCALE_MODE_NEAREST, "bilinear": c.GGML_SCALE_MODE_BILINEAR, "bicubic": None}


def _resampled(x: Tensor, axis: int, places: NDArray[np.float32], mode: str) -> Tensor:
    """The values at fractional places along an axis. Beyond the edge, the element at the edge repeats."""
    if mode == "bilinear":
        places = np.maximum(places, 0)
    below, total = np.floor(places), None
    for offset in range(-1, 3) if mode == "bicubic" else range(2):
        gap = np.abs(places - below - offset)
        weights = 1 - gap
        if mode == "bicubic":  # Keys' kernel, with a = -0.75
            weights = np.where(gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
        tap = take(x, np.clip(below.astype(np.int64) + offset, 0, x.shape[axis] - 1), axis)
        term = tap * weights.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
        total = term if total is None else total + term
    return total.astype(x.dtype)


cdef object source_places(int64_t length, int64_t count, bint aligns_corners):
    steps = _count_to(integer(count, "size", 0, MAX_RESIZED)).astype(np.float32)
    if aligns_corners:
        return steps * np.float32((length - 1) / builtins.max(count - 1, 1))
    return (steps + 0.5) * np.float32(length / builtins.max(count, 1)) - 0.5


cdef object nearest_places(int64_t length, int64_t count):
    """The elements that PyTorch picks, or None if they are those of the core, `i * length // count`.

    PyTorch rounds `length / count` to f32, and so may fall one short where a place is a whole number.
    """
    if count == length or count == 2 * length or not 0 < count <= MAX_WHOLE_F32 or length > MAX_WHOLE_F32:
        return None
    steps = _count_to(count)
    scale = np.float32(length) / np.float32(count)
    places = np.minimum((steps.astype(np.float32) * scale).astype(np.int64), length - 1)
    return None if np.array_equal(places, steps * length // count) else places


cdef Tensor resized(Tensor t, int64_t width, int64_t height, unsigned mode):
    node = ext.ggml_interpolate_exact(draft_context, &t.node, width, height, t.node.ne[2], t.node.ne[3], mode)
    return adopt(node, t.rank)


cdef Tensor resized_by_nearest(Tensor t, int64_t width, int64_t height):
    cdef Tensor by_core = resized(t, width, height, c.GGML_SCALE_MODE_NEAREST)  # which checks the sizes
    if not by_core.size:
        return by_core
    rows, columns = nearest_places(t.node.ne[1], height), nearest_places(t.node.ne[0], width)
    if rows is None and columns is None:
        return by_core
    if rows is not None:
        t = take(t, rows, -2)
    if columns is not None:
        t = take(t.mT, columns, -2).mT  # taking whole rows is fast
    return resized(t, width, height, c.GGML_SCALE_MODE_NEAREST)


def interpolate(x: Operand, size: PerAxis, *, mode: str = "nearest", align_corners: bool = False) -> Tensor:
    """Resize the last two axes to `size` by "nearest", "bilinear" or "bicubic", like PyTorch without antialiasing."""
    cdef Tensor t = spatial(x, 2, "interpolate")
    cdef int64_t width, height
    width, height = [integer(length, "size", 0) for length in per_axis(size, 2, "size")]
    core_mode = choice(SCALE_MODES, mode, "mode")
    if flag(align_corners, "align_corners") and mode == "nearest":
        raise errors.ArgumentError("interpolate: align_corners needs mode='bilinear' or 'bicubic'")
    if core_mode is None:  # both passes take whole rows, which is fast
        columns = _resampled(t.mT, -2, source_places(t.node.ne[0], width, align_corners), mode)
        return _resampled(columns.mT, -2, source_places(t.node.ne[1], height, align_corners), mode)
    if mode == "nearest":
        return resized_by_nearest(t, width, height)
    return resized(t, width, height, core_mode | (c.GGML_SCALE_FLAG_ALIGN_CORNERS if align_corners else 0))


def upscale(x: Operand, factor: PerAxis, *, mode: str = "nearest", align_corners: bool = False) -> Tensor:
    """`interpolate` by a whole factor."""
    cdef Tensor t = spatial(x, 2, "upscale")
    factors = [integer(count, "factor", 1) for count in per_axis(factor, 2, "factor")]
    return interpolate(t, (t.shape[-2] * factors[1], t.shape[-1] * factors[0]), mode=mode, align_corners=align_corners)
