# How a node of the core comes to live in a Python object, and how it dies.
#
# A Tensor embeds its node. Constructors build into `draft_context`, and `adopt` moves the result out at once, with no
# Python code in between: so build every operand before calling a constructor.

cdef enum Kind:
    RESULT
    CONSTANT
    VARIABLE
    INPUT

cdef enum:
    MAX_RANK = 8  # above 4, the leading axes are folded into one

cdef c.ggml_context *draft_context = c.ggml_init(c.ggml_init_params(2 * c.ggml_tensor_overhead(), NULL, True))
if not draft_context:
    raise core_error()
ext.ggml_set_no_names(draft_context)

cdef size_t node_offset = 0
cdef PyObject *dying = NULL  # a list of tensors that each still owe the release of a reference
cdef bint is_releasing = False


cdef inline Tensor tensor_at(const c.ggml_tensor *node):
    return <Tensor><PyObject *>(<char *>node - node_offset)


cdef inline Tensor owner_of(Tensor t):
    return tensor_at(t.node.view_src) if t.node.view_src else t


cdef Tensor adopt(c.ggml_tensor *draft, int rank):
    global node_offset
    if not draft:
        raise core_error()
    cdef c.ggml_tensor node = draft[0]
    c.ggml_reset(draft_context)
    cdef Tensor t = Tensor.__new__(Tensor)
    node_offset = <char *>&t.node - <char *><PyObject *>t
    t.node = node
    t.rank = rank
    t.is_built = True
    ext.ggml_set_rank(&t.node, rank)
    for i in range(<int>c.GGML_MAX_SRC):
        if node.src[i]:
            Py_INCREF(tensor_at(node.src[i]))
    if node.view_src and not ext.ggml_write_target(&node):
        t.is_stored = tensor_at(node.src[0]).is_stored
    return t


cdef void release_sources(c.ggml_tensor *node) noexcept:
    """Drops a node's references without recursion, however long the chain behind it."""
    global dying, is_releasing
    cdef PyObject *source
    for i in range(<int>c.GGML_MAX_SRC):
        if not node.src[i]:
            continue
        source = <PyObject *>(<char *>node.src[i] - node_offset)
        if (<Tensor>source).is_dying:
            Py_XDECREF(source)  # the list holds another reference
        else:
            (<Tensor>source).is_dying = True
            (<Tensor>source).next_dying, dying = dying, source
    if is_releasing:
        return
    is_releasing = True
    while dying:
        source = dying
        dying = (<Tensor>source).next_dying
        (<Tensor>source).is_dying = False
        Py_XDECREF(source)
    is_releasing = False


cdef tuple shape_from(shape):
    """A shape argument as a tuple of integers, which may be negative."""
    sizes = shape if isinstance(shape, (tuple, list, range)) or getattr(shape, "ndim", 0) == 1 else (shape,)
    if len(sizes) > MAX_RANK:
        raise errors.ShapeError(f"a tensor has at most {MAX_RANK} axes, got {len(sizes)}")
    return tuple([integer(size, "a size") for size in sizes])


cdef int fill_ne(tuple shape, int64_t *ne) except -1:
    if builtins.min(shape, default=0) < 0:
        raise errors.ShapeError(f"shape {shape} has a negative size")
    if len(shape) > 4:
        shape = (math.prod(shape[:-3]), *shape[-3:])
    if shape and shape[0] > INT64_MAX:
        raise errors.AllocationError(f"shape {shape} is too large")
    for i in range(4):
        ne[i] = shape[-1 - i] if i < len(shape) else 1
    return 0


cdef Tensor with_shape(c.ggml_tensor *draft, tuple shape):
    cdef Tensor t = adopt(draft, len(shape))
    if t.rank > 4:
        t.wide_shape = shape
    return t


cdef inline Tensor shaped_like(c.ggml_tensor *draft, Tensor source):
    """For an op that keeps its operand's shape. It is the same on the folded axes of a wide one."""
    cdef Tensor t = adopt(draft, source.rank)
    t.wide_shape = source.wide_shape
    return t


cdef Tensor new_leaf(Kind kind, c.ggml_type dtype, tuple shape):
    cdef int64_t[4] ne
    fill_ne(shape_from(shape), ne)
    cdef Tensor t = with_shape(c.ggml_new_tensor(draft_context, dtype, 4, ne), shape)
    t.kind = kind
    t.is_stored = kind != INPUT
    return t


cdef Tensor make_constant(Tensor t, storage, void *address, ext.ggml_constant_storage promise):
    t.storage = storage
    t.node.data = address
    if not ext.ggml_set_constant(&t.node, promise):
        raise core_error()
    return t


cdef Tensor blank_constant(c.ggml_type dtype, tuple shape):
    """A constant whose bytes the caller fills at once."""
    cdef Tensor t = new_leaf(CONSTANT, dtype, shape)
    cdef Buffer buffer = new_buffer(backend_api.ggml_backend_cpu_buffer_type(), c.ggml_nbytes(&t.node) or 1)
    return make_constant(t, buffer, address_of(buffer), ext.GGML_CONSTANT_DISCARDABLE)


cdef Tensor constant_copied_from(const void *data, c.ggml_type dtype, tuple shape):
    cdef Tensor t = blank_constant(dtype, shape)
    copy_bytes(t.node.data, data, c.ggml_nbytes(&t.node))
    return t


cdef Tensor constant_from(array, c.ggml_type dtype):
    cdef Tensor t = blank_constant(dtype, array.shape)
    if NUMPY_DTYPES[dtype] is None:
        codec_of(dtype)
        encode_into(t.node.data, floats_from(array), dtype, None, thread_count(None))
    else:
        values = converted(array, NUMPY_DTYPES[dtype], "the array")
        copy_bytes(t.node.data, address_of(values), c.ggml_nbytes(&t.node))
    return t


cdef int64_t[4] ONE_ELEMENT = [1, 1, 1, 1]


cdef Tensor scalar(value, c.ggml_type dtype):
    """A number as a constant of type f32 or i64, held in the tensor itself."""
    cdef Tensor t = adopt(c.ggml_new_tensor(draft_context, dtype, 4, ONE_ELEMENT), 0)
    t.kind, t.is_stored = CONSTANT, True
    if dtype == c.GGML_TYPE_I64:
        t.number = value
    else:
        (<float *>&t.number)[0] = value
    return make_constant(t, None, &t.number, ext.GGML_CONSTANT_KEEP)


cdef Tensor any_tensor(value):
    """A tensor as it is, and anything else as a constant."""
    if type(value) is not Tensor:
        array = checked_array(value)
        return constant_from(array, natural_type(array))
    if not (<Tensor>value).is_built:
        raise errors.StateError("this tensor was not made by a Context or an op")
    if (<Tensor>value).is_marked_transposed:
        raise errors.DTypeError("the transpose of a quantized tensor can only be used in `x @ w.T`; cast it first")
    return <Tensor>value


cdef list tensors_in(collection, str what):
    items = checks.checked_list(collection, what)
    if not all([isinstance(item, Tensor) for item in items]):
        raise errors.DTypeError(f"{what} must be a collection of tensors, such as a list")
    return items


cdef Tensor operand(value):
    cdef Tensor t = any_tensor(value)
    if t.rank > 4:
        raise errors.ShapeError(f"this op takes at most 4 axes, got shape {t.shape}")
    return t


cdef int expect_encodable(Tensor source, c.ggml_type dtype) except -1:
    """The core builds such a copy, as ggml does, and would refuse it only when it is planned."""
    if source.node.type != dtype and c.ggml_quantize_requires_imatrix(dtype):
        name = text_of(c.ggml_type_name(dtype))
        raise errors.UnsupportedError(f"{name} needs importance weights, which only quantize takes")
    return 0


cdef inline Tensor cast_to(Tensor t, c.ggml_type dtype):
    if t.node.type == dtype:
        return t
    expect_encodable(t, dtype)
    return shaped_like(c.ggml_cast(draft_context, &t.node, dtype), t)


cdef Tensor floats(value):
    """Of any rank."""
    cdef Tensor t = any_tensor(value)
    return cast_to(t, c.GGML_TYPE_F32) if is_integer(t.node.type) else t


cdef Tensor float_operand(value):
    cdef Tensor t = operand(value)
    return cast_to(t, c.GGML_TYPE_F32) if is_integer(t.node.type) else t


cdef inline c.ggml_tensor *node_or_null(Tensor t) noexcept:
    return NULL if t is None else &t.node


cdef object array_over(base, const c.ggml_tensor *node, tuple shape, size_t offset):
    """A node's elements in `base`, with its strides. A type that NumPy lacks comes as bytes."""
    cdef int rank = len(shape)
    dtype = NUMPY_DTYPES[node.type]
    strides = [node.nb[i] for i in range(builtins.min(rank, 4) - 1, -1, -1)]
    for size in reversed(shape[1:-3]):
        strides.insert(0, strides[0] * size)
    if dtype is None:
        blocks = (*shape[:-1], node.ne[0] // c.ggml_blck_size(node.type), c.ggml_type_size(node.type))
        shape, dtype, strides = blocks, np.uint8, [*(strides or [0]), 1]
    if not c.ggml_nelements(node):
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, base, offset, strides)
