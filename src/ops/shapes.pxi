# Ops that rearrange elements. Shapes, strides and axes are in NumPy's order here.

cdef list strides_of(Tensor t):
    return [t.node.nb[i] for i in range(t.rank - 1, -1, -1)]


cdef Tensor strided(Tensor t, shape, list strides, size_t offset):
    cdef int64_t[4] ne
    cdef size_t[4] nb
    cdef int rank = len(shape)
    if rank > 4:
        raise errors.ShapeError(f"the result would have shape {tuple(shape)}, but ops give at most 4 axes")
    fill_ne(tuple(shape), ne)
    for i in range(4):
        nb[i] = strides[-1 - i] if i < rank else 0
    if ne[0] == 1:
        nb[0] = c.ggml_type_size(t.node.type)
    return adopt(ext.ggml_view_strided(draft_context, &t.node, ne, nb, offset), rank)


cdef int axis_in(axis, int rank) except -1:
    cdef int64_t number = integer(axis, "an axis")
    if not -rank <= number < rank:
        raise errors.ShapeError(f"axis {number} is out of range for a tensor with {rank} axes")
    return number % rank


cdef list axes_in(axes, int rank):
    """An axis, several, or None for all."""
    if axes is None:
        return list(range(rank))
    found = [axis_in(axis, rank) for axis in (axes if isinstance(axes, (tuple, list)) else (axes,))]
    if len(set(found)) < len(found):
        raise errors.ShapeError(f"axes {axes} name an axis twice")
    return found


cdef Tensor permuted(Tensor t, list order):
    if order == list(range(t.rank)):
        return t
    if c.ggml_is_quantized(t.node.type) and order[-1] != t.rank - 1:
        raise errors.DTypeError(f"the last axis of a {t.dtype} tensor cannot be moved; cast it first")
    if t.rank > 4:
        return wide_permuted(t, order)
    shape, strides = t.shape, strides_of(t)
    return strided(t, [shape[axis] for axis in order], [strides[axis] for axis in order], 0)


cdef Tensor moved(Tensor t, int source, int destination):
    order = [axis for axis in range(t.rank) if axis != source]
    order.insert(destination, source)
    return permuted(t, order)


cdef Tensor stretched(Tensor t, tuple shape):
    """`t` broadcast to `shape`."""
    own = t.shape
    if own == shape:
        return t
    cdef int extra = len(shape) - t.rank
    if extra < 0 or any([size not in (1, wanted) for size, wanted in zip(own, shape[extra:])]):
        raise errors.ShapeError(f"shape {own} cannot be broadcast to {shape}")
    if len(shape) > 4:
        return wide_stretched(t, shape)
    return strided(t, shape, [0] * extra + [0 if size == 1 else step for size, step in zip(own, strides_of(t))], 0)


cdef object strides_for(Tensor t, tuple shape):
    """Strides that give a strided tensor a new shape in place, or None."""
    axes = [(size, stride) for size, stride in zip(t.shape, strides_of(t)) if size != 1]
    strides = []
    left, step = 1, 0  # of the stretch of evenly spaced elements that is being divided among the new axes
    for size in reversed(shape):
        while left % size:
            old_size, old_stride = axes.pop()
            if left > 1 and old_stride != step * left:
                return None
            left, step = left * old_size, (step if left > 1 else old_stride)
        strides.insert(0, step)
        left, step = left // size, step * size
    return strides


cdef Tensor reshaped(Tensor t, tuple shape):
    cdef int64_t[4] ne
    if shape == t.shape:
        return t
    if not c.ggml_is_contiguous(&t.node):
        strides = None if len(shape) > 4 or c.ggml_is_quantized(t.node.type) else strides_for(t, shape)
        if strides is not None:
            return strided(t, shape, strides, 0)
        t = t.copy()
    fill_ne(shape, ne)
    return with_shape(c.ggml_reshape_4d(draft_context, &t.node, ne[0], ne[1], ne[2], ne[3]), shape)


def reshape(x: Operand, shape: Shape) -> Tensor:
    """The same elements in a new shape, of up to 8 axes. One size may be -1. It is a view where strides allow."""
    cdef Tensor t = any_tensor(x)
    sizes = wanted = shape_from(shape)
    known = math.prod([size for size in wanted if size != -1])
    if wanted.count(-1) == 1 and known > 0:
        sizes = tuple([t.size // known if size == -1 else size for size in wanted])
    if builtins.min(sizes, default=0) < 0 or math.prod(sizes) != t.size:
        raise errors.ShapeError(f"reshape: shape {t.shape} cannot become {wanted}")
    return reshaped(t, sizes)


def transpose(x: Operand, axes: int | Sequence[int] | None = None) -> Tensor:
    """A view whose axis i is the old `axes[i]`. By default the axes are reversed."""
    cdef Tensor t = any_tensor(x)
    order = axes_in(axes, t.rank)
    if len(order) != t.rank:
        raise errors.ShapeError(f"transpose: expected {t.rank} axes, got {axes}")
    return permuted(t, order[::-1] if axes is None else order)


def swapaxes(x: Operand, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged."""
    cdef Tensor t = any_tensor(x)
    first, second = axis_in(axis1, t.rank), axis_in(axis2, t.rank)
    return permuted(t, [second if axis == first else first if axis == second else axis for axis in range(t.rank)])


def expand_dims(x: Operand, axis: int) -> Tensor:
    """A view with a new axis of size 1."""
    cdef Tensor t = any_tensor(x)
    place = axis_in(axis, t.rank + 1)
    return reshaped(t, shape_from((*t.shape[:place], 1, *t.shape[place:])))


def squeeze(x: Operand, axis: Axes = None) -> Tensor:
    """A view without the given axes of size 1, or without all such axes."""
    cdef Tensor t = any_tensor(x)
    shape, axes = t.shape, axes_in(axis, t.rank)
    if axis is not None and any([shape[i] != 1 for i in axes]):
        raise errors.ShapeError(f"squeeze: axis {axis} of shape {shape} does not have size 1")
    return reshaped(t, tuple([size for i, size in enumerate(shape) if size != 1 or i not in axes]))


def broadcast_to(x: Operand, shape: Shape) -> Tensor:
    """A view that repeats axes of size 1."""
    return stretched(any_tensor(x), shape_from(shape))


def cast(x: Operand, dtype: DTypeLike) -> Tensor:
    """Convert to any type, quantized ones too. Floats are truncated and saturated to integers; NaN gives 0."""
    return cast_to(any_tensor(x), type_id_of(dtype))


def flip(x: Operand, axis: Axes = None) -> Tensor:
    """Reverse the given axes, or all."""
    cdef Tensor t = any_tensor(x)
    if t.rank > 4:
        axes = axes_in(axis, t.rank)
        return wide_indexed(t, [slice(None, None, -1) if i in axes else slice(None) for i in range(t.rank)])
    cdef int mask = builtins.sum([1 << (t.rank - 1 - i) for i in axes_in(axis, t.rank)])
    return adopt(ext.ggml_flip(draft_context, &t.node, mask), t.rank)


def concatenate(tensors: Sequence[Operand], axis: int = 0) -> Tensor:
    """Join tensors along an existing axis."""
    cdef list parts = [any_tensor(x) for x in checks.checked_list(tensors, "tensors")]
    cdef Tensor part, left, right
    if not parts:
        raise errors.ArgumentError("concatenate needs at least one tensor")
    cdef Tensor first = parts[0]
    cdef c.ggml_type dtype = first.node.type
    cdef int along = first.rank - 1 - axis_in(axis, first.rank)
    for part in parts:
        if part.rank != first.rank:
            raise errors.ShapeError(f"concatenate: shapes {first.shape} and {part.shape} differ in rank")
        dtype = promoted(dtype, part.node.type)
    parts = [cast_to(part, dtype) for part in parts]
    if first.rank > 4:
        place = axis_in(axis, first.rank)
        if len({part.shape[:place] + part.shape[place + 1:] for part in parts}) > 1:
            raise errors.ShapeError(f"concatenate: the shapes differ from {first.shape} on another axis than {place}")
        return with_axis_resized(concatenate([around_axis(part, place) for part in parts], 1), first.shape, place)
    while len(parts) > 1:  # in pairs, so that each element is copied only log n times
        joined = []
        for left, right in zip(parts[::2], parts[1::2]):
            joined.append(adopt(c.ggml_concat(draft_context, &left.node, &right.node, along), first.rank))
        parts = joined + parts[2 * len(joined):]
    return parts[0]


def stack(tensors: Sequence[Operand], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return concatenate([expand_dims(x, axis) for x in checks.checked_list(tensors, "tensors")], axis)


def tile(x: Operand, reps: Shape) -> Tensor:
    """Repeat the whole tensor along each axis, as `np.tile` does."""
    cdef Tensor t = operand(x)
    cdef int64_t[4] ne
    counts = shape_from(reps)
    rank = builtins.max(t.rank, len(counts))
    if rank > 4 or builtins.min(counts, default=0) < 0:
        raise errors.ShapeError(f"tile: expected at most 4 counts of 0 or more, got {counts}")
    sizes = zip((1,) * (rank - t.rank) + t.shape, (1,) * (rank - len(counts)) + counts)
    fill_ne(shape_from([size * count for size, count in sizes]), ne)
    return adopt(c.ggml_repeat_4d(draft_context, &t.node, ne[0], ne[1], ne[2], ne[3]), rank)


cdef dict PAD_MODES = {name: name for name in ("constant", "edge", "reflect", "symmetric", "wrap")}


cdef Tensor padded_from_itself(Tensor t, widths, str mode):
    for axis, (size, pair) in enumerate(zip(t.shape, widths.tolist())):
        if any(pair) and not size:
            raise errors.ShapeError(f"pad: an empty axis has no elements to pad with in the mode {mode!r}")
        if any(pair):
            t = take(t, np.pad(_count_to(size), pair, mode), axis)
    return t


def pad(x: Operand, pad_width: ArrayLike, mode: str = "constant", *, constant_values: float = 0) -> Tensor:
    """Add elements around a tensor. `pad_width` is a number, one (before, after) pair, or a pair per axis.

    They are `constant_values`, or come from the tensor as in NumPy's modes "edge", "reflect", "symmetric" and "wrap".
    """
    cdef Tensor t = operand(x)
    cdef int[8] w = [0, 0, 0, 0, 0, 0, 0, 0]
    widths = checked_array(pad_width)
    if widths.shape not in ((), (1,), (2,), (1, 2), (t.rank, 1), (t.rank, 2)):
        raise errors.ShapeError(f"pad: expected a (before, after) pair for each of {t.rank} axes, got {pad_width}")
    for i, width in enumerate(np.broadcast_to(widths, (t.rank, 2))[::-1].flat):
        w[i] = integer(width, "a width", 0, INT32_MAX)
    is_zero = as_float(constant_values, "constant_values") == 0
    if choice(PAD_MODES, mode, "mode") != "constant":
        if not is_zero:
            raise errors.ArgumentError("pad: constant_values is for the mode 'constant'")
        return padded_from_itself(t, np.broadcast_to(widths, (t.rank, 2)), mode)
    padded = adopt(c.ggml_pad_ext(draft_context, &t.node, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]), t.rank)
    if is_zero:
        return padded
    inside = pad(stretched(any_tensor(True), t.shape), widths)
    return where(inside, padded, Context().tensor(constant_values, t.dtype))


def _count_to(size: int) -> NDArray[np.int64]:
    try:
        return np.arange(size, dtype=np.int64)
    except (MemoryError, ValueError) as error:  # the second is for sizes that overflow
        raise errors.AllocationError(str(error)) from None


def _axes_in(axes: Axes, rank: int) -> list[int]:
    return axes_in(axes, rank)


def _shape_from(shape: Shape) -> tuple[int, ...]:
    return shape_from(shape)


def _common_shape(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    return common_shape(shapes)


def _tensor_from(x: Operand) -> Tensor:
    return any_tensor(x)
