# Ops on signals, (batch, channels, width), and on images, (batch, channels, height, width). The batch axis is optional.

cdef list per_axis(value, int n_axes, str what):
    """One value for all axes, or one for each, in ggml's order."""
    if not isinstance(value, (tuple, list)):
        return [value] * n_axes
    if len(value) != n_axes:
        raise errors.ArgumentError(f"{what} must be one number or {n_axes}, got {value!r:.60}")
    return list(value)[::-1]


cdef ext.ggml_window window_from(int n_axes, stride, padding, dilation) except *:
    cdef ext.ggml_window window
    window.stride[1], window.dilation[1], window.before[1], window.after[1] = 1, 1, 0, 0
    strides, dilations = per_axis(stride, n_axes, "stride"), per_axis(dilation, n_axes, "dilation")
    for i, sides in enumerate(per_axis(padding, n_axes, "padding")):
        window.stride[i] = integer(strides[i], "stride", 1, 2**31 - 1)
        window.dilation[i] = integer(dilations[i], "dilation", 1, 2**31 - 1)
        if isinstance(sides, float) and (2 * sides).is_integer():
            sides = math.floor(sides), math.ceil(sides)
        after, before = per_axis(sides, 2, "the padding of an axis")
        window.before[i] = integer(before, "padding", 0, 2**31 - 1)
        window.after[i] = integer(after, "padding", 0, 2**31 - 1)
    return window


cdef Tensor with_channels(value, int n_axes, str op):
    cdef Tensor t = float_operand(value)
    if t.rank not in (n_axes + 1, n_axes + 2):
        axes = "width" if n_axes == 1 else "height, width"
        raise errors.ShapeError(f"{op}: expected shape (batch, channels, {axes}) or (channels, {axes}), got {t.shape}")
    return t


cdef Tensor filters_of(value, int n_axes, str op):
    cdef Tensor t = float_operand(value)
    if t.rank != n_axes + 2:
        raise errors.ShapeError(f"{op}: expected weights with {n_axes + 2} axes, got shape {t.shape}")
    return t


cdef Tensor per_channel(values, Tensor x, int n_axes, str what):
    """A vector, shaped to meet the axis of `x` that comes before its last `n_axes`."""
    cdef Tensor t = float_operand(values)
    if t.shape != (x.node.ne[n_axes],):
        raise errors.ShapeError(f"{what} must have shape ({x.node.ne[n_axes]},), one per channel, got {t.shape}")
    return reshaped(t, t.shape + (1,) * n_axes)


cdef Tensor convolved(int n_axes, x, weight, bias, stride, padding, dilation, groups):
    op = f"conv_{n_axes}d"
    cdef Tensor t = with_channels(x, n_axes, op), w = filters_of(weight, n_axes, op)
    cdef ext.ggml_window window = window_from(n_axes, stride, padding, dilation)
    cdef int n_groups = integer(groups, "groups", 1, 2**31 - 1)
    t = adopt(ext.ggml_conv_ext(draft_context, &w.node, &t.node, n_axes, window, n_groups), t.rank)
    return t if bias is None else t + per_channel(bias, t, n_axes, "bias")


def conv_1d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """`conv_2d` along one axis: `x` is (batch, channels, width), and `weight` (outputs, channels / groups, size)."""
    return convolved(1, x, weight, bias, stride, padding, dilation, groups)


def conv_2d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Slide `weight`, (outputs, channels / groups, height, width), over `x`, (batch, channels, height, width).

    As in PyTorch, the weights are not flipped. `stride`, `padding` and `dilation` are one number or one per axis, and
    an axis's padding may be a (before, after) pair. With as many groups as channels, the convolution is depthwise.
    """
    return convolved(2, x, weight, bias, stride, padding, dilation, groups)


cdef Tensor spread_out(int n_axes, x, weight, bias, stride, padding, output_padding):
    op = f"conv_transpose_{n_axes}d"
    cdef Tensor t = with_channels(x, n_axes, op), w = filters_of(weight, n_axes, op)
    cdef ext.ggml_window window = window_from(n_axes, stride, padding, 1)
    for i, extra in enumerate(per_axis(output_padding, n_axes, "output_padding")):
        window.after[i] -= integer(extra, "output_padding", 0, window.stride[i] - 1)
    t = adopt(ext.ggml_conv_transpose_ext(draft_context, &w.node, &t.node, n_axes, window), t.rank)
    return t if bias is None else t + per_channel(bias, t, n_axes, "bias")


def conv_transpose_1d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
) -> Tensor:
    """`conv_transpose_2d` along one axis, with `weight` of shape (channels, outputs, size)."""
    return spread_out(1, x, weight, bias, stride, padding, output_padding)


def conv_transpose_2d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
) -> Tensor:
    """The transpose of `conv_2d`, with `weight` of shape (channels, outputs, height, width).

    `padding` crops the result, and `output_padding` extends its far edges.
    """
    return spread_out(2, x, weight, bias, stride, padding, output_padding)


def im2col(
    x: Operand,
    size: Shape,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    dtype: DTypeLike = "f32",
) -> Tensor:
    """Each window of a convolution as a row: (batch, places..., channels * taps).

    `size` is a width for a signal, and (height, width) for an image. The convolutions are faster without this.
    """
    sizes = shape_from(size)
    cdef int n_axes = len(sizes)
    if n_axes not in (1, 2):
        raise errors.ArgumentError(f"im2col: size must be a width or (height, width), got {sizes}")
    cdef Tensor t = with_channels(x, n_axes, "im2col")
    cdef Tensor kernel = strided(scalar(0, c.GGML_TYPE_F32), (t.node.ne[n_axes], *sizes), [0] * 3, 0)
    cdef ext.ggml_window window = window_from(n_axes, stride, padding, dilation)
    cdef c.ggml_type result_type = type_id_of(dtype)
    return adopt(ext.ggml_im2col_ext(draft_context, &kernel.node, &t.node, n_axes, window, result_type), t.rank)


cdef Tensor spatial(value, int n_axes, str op):
    cdef Tensor t = float_operand(value)
    if t.rank < n_axes:
        raise errors.ShapeError(f"{op}: expected at least {n_axes} axes, got shape {t.shape}")
    return t


cdef Tensor pooled(c.ggml_op_pool op, int n_axes, x, size, stride, padding, count_padding):
    cdef bint counts_padding = flag(count_padding, "count_padding")
    cdef Tensor t = spatial(x, n_axes, f"pool_{n_axes}d")
    cdef int[2] taps = [1, 1]
    for i, count in enumerate(per_axis(size, n_axes, "size")):
        taps[i] = integer(count, "size", 1, 2**31 - 1)
    cdef ext.ggml_window window = window_from(n_axes, size if stride is None else stride, padding, 1)
    return adopt(ext.ggml_pool_ext(draft_context, &t.node, op, n_axes, taps, window, counts_padding), t.rank)


def max_pool_1d(x: Operand, size: PerAxis, *, stride: PerAxis | None = None, padding: Padding = 0) -> Tensor:
    """`max_pool_2d` along the last axis alone."""
    return pooled(c.GGML_OP_POOL_MAX, 1, x, size, stride, padding, True)


def max_pool_2d(x: Operand, size: PerAxis, *, stride: PerAxis | None = None, padding: Padding = 0) -> Tensor:
    """The largest value of each window over the last two axes. `stride` defaults to `size`.

    Padding never wins. ggml's half padding of 0.5 is the pair (0, 1): it pads the far edge only.
    """
    return pooled(c.GGML_OP_POOL_MAX, 2, x, size, stride, padding, True)


def avg_pool_1d(
    x: Operand, size: PerAxis, *, stride: PerAxis | None = None, padding: Padding = 0, count_padding: bool = True
) -> Tensor:
    """`avg_pool_2d` along the last axis alone."""
    return pooled(c.GGML_OP_POOL_AVG, 1, x, size, stride, padding, count_padding)


def avg_pool_2d(
    x: Operand, size: PerAxis, *, stride: PerAxis | None = None, padding: Padding = 0, count_padding: bool = True
) -> Tensor:
    """The mean of each window, placed as in `max_pool_2d`. Padding counts as zeros, unless `count_padding` is off."""
    return pooled(c.GGML_OP_POOL_AVG, 2, x, size, stride, padding, count_padding)


cdef dict SCALE_MODES = {"nearest": c.GGML_SCALE_MODE_NEAREST, "bilinear": c.GGML_SCALE_MODE_BILINEAR}


def interpolate(x: Operand, size: PerAxis, *, mode: str = "nearest", align_corners: bool = False) -> Tensor:
    """Resize the last two axes to `size`, by "nearest" or "bilinear", as PyTorch does without antialiasing."""
    cdef Tensor t = spatial(x, 2, "interpolate")
    cdef int64_t width, height
    width, height = [integer(length, "size", 0) for length in per_axis(size, 2, "size")]
    cdef unsigned flags = choice(SCALE_MODES, mode, "mode")
    if flag(align_corners, "align_corners") and mode == "nearest":
        raise errors.ArgumentError("interpolate: align_corners needs mode='bilinear'")
    flags |= c.GGML_SCALE_FLAG_ALIGN_CORNERS if align_corners else 0
    return adopt(c.ggml_interpolate(draft_context, &t.node, width, height, t.node.ne[2], t.node.ne[3], flags), t.rank)


def upscale(x: Operand, factor: PerAxis, *, mode: str = "nearest", align_corners: bool = False) -> Tensor:
    """`interpolate` by a whole factor."""
    cdef Tensor t = spatial(x, 2, "upscale")
    factors = [integer(count, "factor", 1) for count in per_axis(factor, 2, "factor")]
    return interpolate(t, (t.shape[-2] * factors[1], t.shape[-1] * factors[0]), mode=mode, align_corners=align_corners)


cdef Tensor scaled_and_shifted(Tensor t, weight, bias):
    t = t if weight is None else t * per_channel(weight, t, t.rank - 2, "weight")
    return t if bias is None else t + per_channel(bias, t, t.rank - 2, "bias")


def group_norm(
    x: Operand, groups: int, weight: Operand | None = None, bias: Operand | None = None, *, eps: float = 1e-5
) -> Tensor:
    """Bring each group of channels of (batch, channels, ...) to mean 0 and variance 1, then scale and shift it."""
    cdef Tensor t = spatial(x, 2, "group_norm")
    cdef int n_groups = integer(groups, "groups", 1, 2**31 - 1)
    cdef float floor = real(eps, "eps")
    shape = t.shape
    if shape[1] % n_groups:
        raise errors.ShapeError(f"group_norm: {shape[1]} channels do not make {n_groups} groups")
    t = reshaped(t, (*shape[:2], *[1] * (4 - t.rank), *shape[2:]))
    t = adopt(c.ggml_group_norm(draft_context, &t.node, n_groups, floor), 4)
    return scaled_and_shifted(reshaped(t, shape), weight, bias)


def batch_norm(
    x: Operand,
    mean: Operand,
    variance: Operand,
    weight: Operand | None = None,
    bias: Operand | None = None,
    *,
    eps: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` for each channel of (batch, channels, ...).

    After a convolution, a plan folds it in at no cost.
    """
    cdef Tensor t = spatial(x, 2, "batch_norm")
    deviation = sqrt(per_channel(variance, t, t.rank - 2, "variance") + real(eps, "eps"))
    return scaled_and_shifted((t - per_channel(mean, t, t.rank - 2, "mean")) / deviation, weight, bias)
