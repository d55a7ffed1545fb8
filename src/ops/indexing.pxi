# Reading by index, and writing into variables.

cdef bint is_index_array(item) except -1:
    return isinstance(item, (Tensor, list)) or (isinstance(item, np.ndarray) and item.ndim > 0)


cdef list index_items(Tensor t, index):
    """One item per axis, with None where a new axis goes."""
    items = without_masks(t, list(index) if isinstance(index, tuple) else [index])
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    missing = t.rank - len([item for item in items if item is not None and item is not Ellipsis])
    if missing < 0 or len(ellipses) > 1:
        raise errors.BoundsError(f"too many indices for a tensor of shape {t.shape}")
    place = ellipses[0] if ellipses else len(items)
    items[place:place + 1] = [slice(None)] * missing
    return items


cdef object slice_range(item, size):
    try:
        return range(size)[item]
    except TypeError:
        raise errors.DTypeError(f"the bounds of a slice must be integers, got {item}") from None
    except ValueError:
        raise errors.ArgumentError("the step of a slice cannot be 0") from None


cdef Tensor indexed(Tensor t, index):
    items = index_items(t, index)
    picks = [i for i, item in enumerate(items) if item is not None and not isinstance(item, slice)]
    arrays = [item for item in items if is_index_array(item)]
    if c.ggml_is_quantized(t.node.type) and not (isinstance(items[-1], slice) and items[-1] == slice(None)):
        raise errors.DTypeError(f"the last axis of a {t.dtype} tensor cannot be indexed; cast it first")
    is_wide = t.rank > 4 or len(items) - len(picks) + len(arrays) > 4
    if len(arrays) > 1 or (arrays and (is_wide or not are_adjacent(index))):
        return indexed_by_arrays(t, items, are_adjacent(index))
    if is_wide:
        return wide_indexed(t, items)

    axes = zip(t.shape, strides_of(t))
    shape, strides, reversed_axes, offset, array_axis = [], [], [], 0, 0
    for item in items:
        size, stride = (1, 0) if item is None else next(axes)
        if is_index_array(item):
            array_axis = len(shape)
        elif isinstance(item, slice):
            taken = slice_range(item, size)
            if taken.step < 0 and len(taken) > 1:
                reversed_axes.append(len(shape))
                taken = taken[::-1]
            offset += taken.start * stride if taken else 0
            size, stride = len(taken), stride * (taken.step if len(taken) > 1 else 1)
        elif item is not None:
            if isinstance(item, (bool, np.bool_)):
                raise errors.DTypeError("an index must be an integer, got bool")
            position = integer(item, "an index")
            if not -size <= position < size:
                raise errors.BoundsError(f"index {position} is out of range for an axis of size {size}")
            offset += position % size * stride
            continue
        shape.append(size)
        strides.append(stride)

    if tuple(shape) != t.shape or offset or strides != strides_of(t):
        t = strided(t, shape, strides, offset)
    if reversed_axes:
        t = flip(t, reversed_axes)
    return take(t, arrays[0], array_axis) if arrays else t


cdef Tensor index_operand(indices, int64_t size):
    """Indices that are known now are checked now; the others, when they are read."""
    if isinstance(indices, Tensor):
        if indices.dtype == "bool":
            raise errors.DTypeError("indices must be integers, got bool")
        return any_tensor(indices)
    array = checked_array(indices)
    if array.size and array.dtype.kind not in "iu":
        raise errors.DTypeError(f"indices must be integers, got {array.dtype}")
    if array.size and not (-size <= array.min().item() and array.max().item() < size):
        raise errors.BoundsError(f"indices from {array.min()} to {array.max()} are out of range for size {size}")
    return constant_from(array, c.GGML_TYPE_I64)


cdef Tensor gathered(Tensor t, indices, axis):
    cdef int along = axis_in(axis, t.rank)
    shape = t.shape
    cdef Tensor picks = index_operand(indices, shape[along])
    before, after = shape[:along], shape[along + 1:]
    slices = (math.prod(before),) if before else ()
    cdef Tensor table = reshaped(t, (*slices, shape[along], math.prod(after)))
    cdef Tensor lists = stretched(reshaped(picks, (picks.size,)), (*slices, picks.size))
    cdef Tensor rows = adopt(c.ggml_get_rows(draft_context, &table.node, &lists.node), table.rank)
    return reshaped(rows, shape_from((*before, *picks.shape, *after)))


def get_rows(table: Operand, indices: Operand) -> Tensor:
    """Look up rows, as an embedding does: `table[indices]`, but f16, bf16 and quantized rows come as f32."""
    return gathered(operand(table), indices, 0)


def take(x: Operand, indices: Operand, axis: int | None = None) -> Tensor:
    """Pick along an axis, or from the flattened tensor. Negative indices count from the end.

    Quantized tensors give f32.
    """
    cdef Tensor t = any_tensor(x)
    cdef Tensor rows = gathered(t.flatten(), indices, 0) if axis is None else gathered(t, indices, axis)
    if not is_float(t.node.type):
        return rows
    return reshaped(cast_to(reshaped(rows, (rows.size,)), t.node.type), rows.shape)


cdef Tensor writable(target):
    if not isinstance(target, Tensor) or owner_of(target).kind != VARIABLE:
        raise errors.ArgumentError("only a variable, or a view of one, can be written; Context.variable makes one")
    if not owner_of(target).is_writable:
        raise errors.ArgumentError("this variable shares a read-only array, so it cannot be written")
    return any_tensor(target)


cdef Tensor new_values(Tensor target, values, tuple shape):
    cdef Tensor t = operand(values)
    if owner_of(t) is owner_of(target):
        t = t.copy()  # the write must not read what it has already replaced
    return stretched(t, shape)


def assign(target: Tensor, values: Operand) -> Tensor:
    """Write into a variable or a view of one, and return its new version.

    The write happens when the result is computed, after everything that reads the old version.
    """
    cdef Tensor t = operand(writable(target))
    cdef Tensor source = new_values(t, values, t.shape)
    expect_encodable(source, t.node.type)
    return adopt(c.ggml_cpy(draft_context, &source.node, &t.node), t.rank)


def set_rows(target: Tensor, indices: Operand, rows: Operand) -> Tensor:
    """`target[..., indices, :] = rows` for a variable; returns its new version, as `assign` does.

    `indices` has one axis. If an index repeats, the last row wins.
    """
    cdef Tensor t = operand(writable(target))
    if t.rank < 2:
        raise errors.ShapeError(f"set_rows needs a target with rows, got shape {t.shape}")
    cdef Tensor places = index_operand(indices, t.node.ne[1])
    if places.rank != 1:
        raise errors.ShapeError(f"set_rows needs indices with one axis, got shape {places.shape}")
    cdef Tensor source = new_values(t, rows, (*t.shape[:-2], places.size, t.node.ne[0]))
    expect_encodable(source, t.node.type)
    return adopt(c.ggml_set_rows(draft_context, &t.node, &source.node, &places.node), t.rank)
