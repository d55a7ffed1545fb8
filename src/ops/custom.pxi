# Ops that call a function of the user's.

@cython.final
@cython.internal
cdef class Callback:
    """A Python function, with the shapes in which it takes and gives arrays."""

    cdef object function
    cdef list operand_shapes
    cdef tuple shape


cdef object array_at(const c.ggml_tensor *node, tuple shape):
    """Over the plan's memory, so it must not reach the user."""
    cdef size_t span = c.ggml_nbytes(node)
    return array_over(PyMemoryView_FromMemory(<char *>node.data, span, PyBUF_WRITE) if span else None, node, shape, 0)


cdef int run_callback(Callback callback, c.ggml_tensor *node) except -1:
    operands = []
    for i, shape in enumerate(callback.operand_shapes):
        operands.append(copied(array_at(node.src[i], shape), NUMPY_DTYPES[node.src[i].type]))
    result, dtype = checked_array(callback.function(*operands)), NUMPY_DTYPES[node.type]
    if result.shape != callback.shape:
        raise errors.ShapeError(f"custom: expected a result of shape {callback.shape}, got {result.shape}")
    if dtype.kind in "iu" and result.dtype.kind == "f" and result.size:
        raise errors.DTypeError(f"custom: expected a result of type {DTYPES[node.type]}, got floats")
    result = converted(result, dtype, "the result of a custom op")
    np.copyto(array_at(node, callback.shape), result)
    return 0


cdef void call_with_gil(c.ggml_tensor *node, void *callback) noexcept with gil:
    try:
        run_callback(<Callback>callback, node)
    except BaseException as error:
        custom_failure.exception = error
        ext.ggml_custom_fail(NULL)


# With one task, the core calls this on the thread that asked for the compute.
cdef void call_python(c.ggml_tensor *node, int ith, int nth, void *callback) noexcept nogil:
    if Py_IsInitialized():
        call_with_gil(node, callback)


cdef Tensor with_numpy_type(Tensor t):
    return t if NUMPY_DTYPES[t.node.type] is not None else cast_to(t, c.GGML_TYPE_F32)


def custom(function: Any, *operands: Operand, shape: Shape | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """An op that calls your function on the CPU, at each compute. It has no gradient, and cannot be saved.

    A Python function gets a copy of each operand as an array, and returns an array. Its exception reaches the caller
    of `compute`. A ctypes function is called as ggml's `ggml_custom_op_t`, once for each thread and without the GIL.
    The result's `shape` and `dtype` default to those of the first operand.
    """
    import ctypes
    if not callable(function):
        raise errors.DTypeError(f"custom: expected a Python or ctypes function, got {type(function).__name__}")
    if len(operands) > c.GGML_MAX_SRC or (not operands and shape is None):
        raise errors.ArgumentError(f"custom: expected a shape or an operand, and at most {c.GGML_MAX_SRC} operands")
    cdef bint is_compiled = isinstance(function, ctypes._CFuncPtr)
    tensors = [any_tensor(x) if is_compiled else with_numpy_type(any_tensor(x)) for x in operands]
    sizes = tensors[0].shape if shape is None else shape_from(shape)
    cdef c.ggml_type kind = type_id_of(dtype if dtype is not None else tensors[0].dtype if tensors else "f32")
    cdef c.ggml_custom_op_t address = call_python
    cdef Callback callback = None
    if is_compiled:
        address = <c.ggml_custom_op_t><uintptr_t>(ctypes.cast(function, ctypes.c_void_p).value or 0)
    elif NUMPY_DTYPES[kind] is None:
        raise errors.DTypeError(f"custom: NumPy has no {DTYPES[kind]}; give f32 and cast it")
    else:
        callback = Callback()
        callback.function, callback.operand_shapes, callback.shape = function, [x.shape for x in tensors], sizes

    cdef int64_t[4] ne
    cdef c.ggml_tensor *nodes[c.GGML_MAX_SRC]
    fill_ne(sizes, ne)
    for i, tensor in enumerate(tensors):
        nodes[i] = &(<Tensor>tensor).node
    cdef Tensor t = with_shape(c.ggml_custom_4d(
        draft_context, kind, ne[0], ne[1], ne[2], ne[3], nodes, len(tensors), address,
        c.GGML_N_TASKS_MAX if is_compiled else 1, NULL if is_compiled else <void *>callback), sizes)
    t.storage = function if is_compiled else callback
    return t
