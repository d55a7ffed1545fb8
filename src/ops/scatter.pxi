# ScatterND, the one op that takes tensors of any rank.

cdef dict SCATTER_RULES = {
    "update": ext.GGML_SCATTER_UPDATE,
    "add": ext.GGML_SCATTER_ADD,
    "sub": ext.GGML_SCATTER_SUB,
    "max": ext.GGML_SCATTER_MAX,
    "min": ext.GGML_SCATTER_MIN,
}


cdef Tensor update_operand(updates, c.ggml_type dtype):
    """Numbers and lists take the data's type, unless that would cut off fractions. Arrays keep their own."""
    if isinstance(updates, (Tensor, np.ndarray)):
        return any_tensor(updates)
    array = checked_array(updates)
    return constant_from(array, dtype if is_float(dtype) or array.dtype.kind != "f" else natural_type(array))


cdef Tensor apart_from(Tensor t, Tensor target):
    return with_shape(c.ggml_cont(draft_context, &t.node), t.shape) if owner_of(t) is owner_of(target) else t


def scatter_nd(
    data: Operand,
    indices: Operand,
    updates: Operand,
    *,
    reduce: str = "update",
    zero_init: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`data`, with the slices that `indices` picks along its first k axes replaced by or combined with `updates`.

    `indices` is i32 or i64 of shape (..., k). `updates` has the type of `data` and the shape
    `indices.shape[:-1] + data.shape[k:]`. `reduce` is "update", "add", "sub", "max" or "min". Repeated indices apply in
    order, and integers wrap. A negative index counts from the end, and one that is still out of range is skipped.
    `zero_init` starts from zeros. `inplace` writes into a variable and returns its new version, as `assign` does.
    """
    cdef ext.ggml_scatter_rule rule = choice(SCATTER_RULES, reduce, "reduce")
    cdef bint from_zeros = flag(zero_init, "zero_init")
    cdef Tensor t = writable(data) if flag(inplace, "inplace") else any_tensor(data)
    cdef Tensor places = any_tensor(indices), values = update_operand(updates, t.node.type)
    if is_mask(values):
        values = cast_to(values, t.node.type)
    if is_mask(t) and rule == ext.GGML_SCATTER_SUB:
        raise errors.DTypeError("scatter_nd: bools cannot be subtracted from bools; cast them to a type of numbers")
    if is_mask(t) and rule == ext.GGML_SCATTER_ADD:
        rule = ext.GGML_SCATTER_MAX  # a sum of bools is their `or`
    cdef int64_t[MAX_RANK] sizes
    shape, k = t.shape, places.node.ne[0]
    if not places.rank or not 1 <= k <= t.rank:
        raise errors.ShapeError(
            f"scatter_nd: expected indices of shape (..., k) with k from 1 to {t.rank}, got {places.shape}")
    if values.shape != places.shape[:-1] + shape[k:]:
        raise errors.ShapeError(
            f"scatter_nd: data {shape} and indices {places.shape} need updates of shape "
            f"{places.shape[:-1] + shape[k:]}, got {values.shape}")
    for axis in range(k):
        sizes[axis] = shape[axis]
    if not inplace:
        return with_shape(
            ext.ggml_scatter_nd(draft_context, &t.node, &places.node, &values.node, sizes, rule, from_zeros), shape)
    places, values = apart_from(places, t), apart_from(values, t)
    return with_shape(
        ext.ggml_scatter_nd_inplace(draft_context, &t.node, &places.node, &values.node, sizes, rule, from_zeros), shape)
