# Element types: their names, their NumPy counterparts and their promotion.

cdef list DTYPES = [None] * c.GGML_TYPE_LIMIT  # by id
cdef list NUMPY_DTYPES = [None] * c.GGML_TYPE_LIMIT
cdef dict TYPE_IDS = {}  # by name or NumPy dtype


cdef list_types():
    cdef const c.ggml_type_traits *traits
    for type_id in range(<int>c.GGML_TYPE_LIMIT):
        traits = c.ggml_get_type_traits(<c.ggml_type>type_id) if c.ggml_blck_size(<c.ggml_type>type_id) else NULL
        if not traits:
            continue
        name = DTYPES[type_id] = DType(text_of(traits.type_name).lower())
        TYPE_IDS[name] = type_id
        if not c.ggml_is_quantized(<c.ggml_type>type_id) and type_id != c.GGML_TYPE_BF16:
            code = f"{name[0]}{c.ggml_type_size(<c.ggml_type>type_id)}"  # such as f4, and b1 for bool
            NUMPY_DTYPES[type_id] = np.dtype(code)
            TYPE_IDS[NUMPY_DTYPES[type_id].name] = type_id
    TYPE_IDS["bfloat16"] = c.GGML_TYPE_BF16


list_types()


cdef c.ggml_type type_id_of(dtype) except c.GGML_TYPE_LIMIT:
    # A string is always our name: "i8" has 8 bits here, and 8 bytes in NumPy.
    if isinstance(dtype, str):
        name = dtype.lower()
    elif isinstance(dtype, (np.dtype, type)):
        name = np.dtype(dtype).name
    else:
        raise errors.DTypeError(f"expected a type name, a DType or a NumPy dtype, got {dtype!r}")
    if name not in TYPE_IDS:
        raise errors.DTypeError(f"there is no type {name!r}; the types are {', '.join(DType)}")
    return TYPE_IDS[name]


cdef inline bint is_float(c.ggml_type kind) noexcept:
    return kind == c.GGML_TYPE_F32 or kind == c.GGML_TYPE_F16 or kind == c.GGML_TYPE_BF16


cdef inline bint is_unsigned(c.ggml_type kind) noexcept:
    return c.GGML_TYPE_BOOL <= kind <= c.GGML_TYPE_U32


cdef inline bint is_integer(c.ggml_type kind) noexcept:
    return c.GGML_TYPE_I8 <= kind <= c.GGML_TYPE_I64 or is_unsigned(kind)


cdef c.ggml_type promoted(c.ggml_type a, c.ggml_type b) except c.GGML_TYPE_LIMIT:
    if a == b or (is_float(a) and b == c.GGML_TYPE_BOOL):
        return a
    if a == c.GGML_TYPE_BOOL and is_float(b):
        return b
    if is_integer(a) and is_integer(b):
        return TYPE_IDS[np.promote_types(NUMPY_DTYPES[a], NUMPY_DTYPES[b]).name]
    return c.GGML_TYPE_F32


cdef c.ggml_type natural_type(array) except c.GGML_TYPE_LIMIT:
    """The type that an array gets unless told otherwise."""
    if array.dtype.kind == "f":
        return c.GGML_TYPE_F16 if array.itemsize == 2 else c.GGML_TYPE_F32
    return TYPE_IDS["i64" if array.dtype.name == "uint64" else array.dtype.name]


cdef object converted(array, dtype, str what):
    """The array in a NumPy dtype, C-contiguous. Values that an integer type cannot hold raise."""
    if dtype.kind in "iu" and array.size and not np.can_cast(array.dtype, dtype):
        limits = np.iinfo(dtype)
        if not (limits.min <= array.min().item() and array.max().item() <= limits.max):
            raise errors.ArgumentError(f"{what} has values that {dtype.name} cannot hold")
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return np.asarray(array)
    return copied(array, dtype)
