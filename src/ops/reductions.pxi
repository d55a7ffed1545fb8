# Reductions and sorting. The core works along the last axis, so the wanted axes are moved there.

cdef Tensor reduced(UnaryOp op, Tensor t, axis, keepdims):
    shape, axes = t.shape, sorted(axes_in(axis, t.rank))
    kept, keepdims = [i for i in range(t.rank) if i not in axes], flag(keepdims, "keepdims")
    cdef Tensor rows = permuted(t, kept + axes)
    if op == c.ggml_sum_rows and not kept:
        op = c.ggml_sum
    else:
        leading = [shape[i] for i in kept]
        length = math.prod([shape[i] for i in axes])
        rows = reshaped(rows, (*leading, length) if len(leading) < 4 else (math.prod(leading), length))
    result_shape = [1 if i in axes else size for i, size in enumerate(shape) if keepdims or i not in axes]
    cdef Tensor result = adopt(op(draft_context, &rows.node), builtins.min(rows.rank, 4) - (op == c.ggml_argmax))
    return reshaped(result, tuple(result_shape))


cdef Tensor summand(x):
    cdef Tensor t = any_tensor(x)
    return cast_to(t, c.GGML_TYPE_I64) if is_integer(t.node.type) else t


def sum(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The sum over the given axes, or all. Integers give i64."""
    return reduced(c.ggml_sum_rows, summand(x), axis, keepdims)


def mean(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The mean over the given axes, or all."""
    return reduced(c.ggml_mean, floats(x), axis, keepdims)


def max(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element over the given axes, or all. Any NaN gives NaN."""
    return reduced(ext.ggml_max_rows, any_tensor(x), axis, keepdims)


def min(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element over the given axes, or all. Any NaN gives NaN."""
    return reduced(ext.ggml_min_rows, any_tensor(x), axis, keepdims)


def argmax(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The i32 index of the first largest element along an axis, or in the flattened tensor."""
    return reduced(c.ggml_argmax, any_tensor(x), None if axis is None else integer(axis, "axis"), keepdims)


cdef inline Tensor axis_last(Tensor t, axis):
    return moved(t, axis_in(axis, t.rank), t.rank - 1)


cdef inline Tensor axis_back(c.ggml_tensor *draft, Tensor source, axis):
    cdef Tensor t = adopt(draft, source.rank)
    if t.rank > 4:
        t.wide_shape = (*source.shape[:-1], t.node.ne[0])
    return moved(t, t.rank - 1, axis_in(axis, t.rank))


def cumsum(x: Operand, axis: int | None = None) -> Tensor:
    """Running sums along an axis, or through the flattened tensor. Integers give i64."""
    cdef Tensor t = summand(x).flatten() if axis is None else axis_last(summand(x), axis)
    return axis_back(c.ggml_cumsum(draft_context, &t.node), t, 0 if axis is None else axis)


def argsort(x: Operand, axis: int = -1, *, descending: bool = False) -> Tensor:
    """The i32 indices that sort along an axis. The sort is stable, and NaN counts as largest."""
    cdef Tensor t = axis_last(any_tensor(x), axis)
    cdef c.ggml_sort_order order = c.GGML_SORT_ORDER_DESC if flag(descending, "descending") else c.GGML_SORT_ORDER_ASC
    return axis_back(c.ggml_argsort(draft_context, &t.node, order), t, axis)


def top_k(x: Operand, k: int, axis: int = -1) -> Tensor:
    """The i32 indices of the k largest elements along an axis, the largest first."""
    cdef Tensor t = axis_last(any_tensor(x), axis)
    cdef int count = integer(k, "k", 0, INT32_MAX)
    return axis_back(c.ggml_top_k(draft_context, &t.node, count), t, axis)
