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
        window.stride[i] = integer(strides[i], "stride", 1, INT32_MAX)
        window.dilation[i] = integer(dilations[i], "dilation", 1, INT32_MAX)
        if isinstance(sides, float) and (2 * sides).is_integer():
            sides = math.floor(sides), math.ceil(sides)
        after, before = per_axis(sides, 2, "the padding of an axis")
        window.before[i] = integer(before, "padding", 0, INT32_MAX)
        window.after[i] = integer(after, "padding", 0, INT32_MAX)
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


cdef Tensor convolved(int n_axes, x, weight, bias, stride, padding, dilation, groups, size):
    op = f"conv_{n_axes}d"
    cdef Tensor t = with_channels(x, n_axes, op), w = float_operand(weight)
    cdef ext.ggml_window window = window_from(n_axes, stride, padding, dilation)
    cdef int n_groups = integer(groups, "groups", 1, INT32_MAX)
    if size is not None:
        taps = [integer(count, "size", 1) for count in per_axis(size, n_axes, "size")][::-1]
        if w.rank != 2 or w.node.ne[0] * n_groups != t.node.ne[n_axes] * math.prod(taps):
            raise errors.ShapeError(
                f"{op}: with size, expected weights of shape (outputs, channels / groups * taps), got {w.shape}")
        if c.ggml_is_quantized(w.node.type) and n_groups == 1:
            rows = mul_mat(w, im2col(t, taps, stride=stride, padding=padding, dilation=dilation))
            return moved(rows if bias is None else rows + per_channel(bias, rows, 0, "bias"), t.rank - 1,
                         t.rank - 1 - n_axes)
        w = reshaped(cast_to(w, c.GGML_TYPE_F32), (len(w), t.node.ne[n_axes] // n_groups, *taps))
    w = filters_of(w, n_axes, op)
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
    size: PerAxis | None = None,
) -> Tensor:
    """`conv_2d` along one axis: `x` is (batch, channels, width), and `weight` (outputs, channels / groups, size)."""
    return convolved(1, x, weight, bias, stride, padding, dilation, groups, size)


def conv_2d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    size: PerAxis | None = None,
) -> Tensor:
    """Slide `weight`, (outputs, channels / groups, height, width), over `x`, (batch, channels, height, width).

    As in PyTorch, the weights are not flipped. `stride`, `padding` and `dilation` are one number or one per axis, and
    an axis's padding may be a (before, after) pair. With as many groups as channels, the convolution is depthwise.

    Given the window's `size`, `weight` is a matrix with each output's weights in a row, and so may be quantized.
    """
    return convolved(2, x, weight, bias, stride, padding, dilation, groups, size)


cdef Tensor with_gaps(Tensor t, int axis, int64_t stride):
    """Puts `stride - 1` zeros between neighbours."""
    shape = t.shape
    single = reshaped(t, (math.prod(shape[:axis + 1]), 1, math.prod(shape[axis + 1:])))
    spaced = pad(single, [(0, 0), (0, stride - 1), (0, 0)])
    spaced = spaced.reshape(*shape[:axis], shape[axis] * stride, *shape[axis + 1:])
    return spaced[(*[slice(None)] * axis, slice((shape[axis] - 1) * stride + 1))]


cdef Tensor spread_by_convolution(int n_axes, Tensor t, Tensor w, ext.ggml_window window, int n_groups):
    """A transposed convolution is a plain one, with flipped weights, over an input with gaps."""
    (channels, outputs), taps = w.shape[:2], w.shape[2:]
    if channels != t.node.ne[n_axes] or channels % n_groups:
        raise errors.ShapeError(f"conv_transpose_{n_axes}d: {n_groups} groups do not fit {t.shape} and {w.shape}")
    grouped = reshaped(w, (n_groups, channels // n_groups, outputs, math.prod(taps)))
    filters = flip(swapaxes(grouped, 1, 2), -1).reshape(n_groups * outputs, channels // n_groups, *taps)
    padding, dilation, crops = [], [], []
    for i in reversed(range(n_axes)):
        t = with_gaps(t, t.rank - 1 - i, window.stride[i])
        reach = window.dilation[i] * (taps[-1 - i] - 1)
        before, after = reach - window.before[i], reach - window.after[i]  # a negative one crops
        padding.append((builtins.max(before, 0), builtins.max(after, 0)))
        dilation.append(window.dilation[i])
        crops.append(slice(builtins.max(-before, 0), after if after < 0 else None))
    return convolved(n_axes, t, filters, None, 1, padding, dilation, n_groups, None)[(..., *crops)]


cdef Tensor spread_out(int n_axes, x, weight, bias, stride, padding, output_padding, dilation, groups):
    op = f"conv_transpose_{n_axes}d"
    cdef Tensor t = with_channels(x, n_axes, op), w = filters_of(weight, n_axes, op)
    cdef ext.ggml_window window = window_from(n_axes, stride, padding, dilation)
    cdef int n_groups = integer(groups, "groups", 1, INT32_MAX)
    for i, extra in enumerate(per_axis(output_padding, n_axes, "output_padding")):
        window.after[i] -= integer(extra, "output_padding", 0, builtins.max(window.stride[i], window.dilation[i]) - 1)
    if n_groups > 1 or window.dilation[0] > 1 or window.dilation[1] > 1:
        t = spread_by_convolution(n_axes, t, w, window, n_groups)
    else:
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
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """`conv_transpose_2d` along one axis, with `weight` of shape (channels, outputs / groups, size)."""
    return spread_out(1, x, weight, bias, stride, padding, output_padding, dilation, groups)


def conv_transpose_2d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """The transpose of `conv_2d`, with `weight` of shape (channels, outputs / groups, height, width).

    `padding` crops the result, and `output_padding` extends its far edges.
    """
    return spread_out(2, x, weight, bias, stride, padding, output_padding, dilation, groups)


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


cdef Tensor scaled_and_shifted(Tensor t, weight, bias):
    t = t if weight is None else t * per_channel(weight, t, t.rank - 2, "weight")
    return t if bias is None else t + per_channel(bias, t, t.rank - 2, "bias")


def group_norm(
    x: Operand, groups: int, weight: Operand | None = None, bias: Operand | None = None, *, eps: float = 1e-5
) -> Tensor:
    """Bring each group of channels of (batch, channels, ...) to mean 0 and variance 1, then scale and shift it."""
    cdef Tensor t = spatial(x, 2, "group_norm")
    cdef int n_groups = integer(groups, "groups", 1, INT32_MAX)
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
