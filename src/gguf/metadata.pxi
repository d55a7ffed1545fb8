# GGUF metadata values, to Python and back.

# By GGUF type id. Strings (8) and arrays (9) have none.
cdef dict VALUE_DTYPES = {
    0: np.dtype("uint8"), 1: np.dtype("int8"), 2: np.dtype("uint16"), 3: np.dtype("int16"), 4: np.dtype("uint32"),
    5: np.dtype("int32"), 6: np.dtype("float32"), 7: np.dtype("bool"), 10: np.dtype("uint64"), 11: np.dtype("int64"),
    12: np.dtype("float64"),
}
cdef dict VALUE_TYPES = {dtype.name: type_id for type_id, dtype in VALUE_DTYPES.items()}


cdef object python_value(const ext.gguf_value *value):
    """Numbers come as NumPy scalars and arrays, which keep their type."""
    cdef const ext.gguf_string *strings = <ext.gguf_string *>value.data
    cdef size_t i
    if value.type == gguf_api.GGUF_TYPE_STRING:
        items = [PyUnicode_DecodeUTF8(strings[i].text, strings[i].size, "surrogateescape") for i in range(value.count)]
    elif value.type == gguf_api.GGUF_TYPE_ARRAY:
        items = [python_value(<ext.gguf_value *>value.data + i) for i in range(value.count)]
    else:
        items = new_array(value.count, VALUE_DTYPES[value.type])
        if value.count:
            memcpy(address_of(items), value.data, items.nbytes)
    return items if value.is_array else items[0]


cdef object stored_numbers(value):
    """Python's numbers get the 32-bit types that llama.cpp expects, where they fit."""
    if isinstance(value, Tensor):
        raise errors.DTypeError("a tensor is not metadata; pass its numpy()")
    array = checked_array(value)
    is_typed = isinstance(value, (np.ndarray, np.generic)) or (array.ndim and isinstance(value[0], np.generic))
    if is_typed or array.dtype.kind == "b":
        return converted(array, np.dtype("f4") if array.dtype == np.float16 else array.dtype.newbyteorder("="), "it")
    if array.dtype.kind == "f":
        return array.astype("f4") if (np.abs(array[np.isfinite(array)]) < 3e38).all() else array
    for code in ("i4", "u4") if array.ndim else ("u4", "i4"):
        if (array.astype(code) == array).all():
            return array.astype(code)
    return array


cdef int fill_value(ext.gguf_value *out, value, list keep, int depth) except -1:
    """Describes `value` in memory that `keep` holds."""
    cdef Py_ssize_t i
    if isinstance(value, np.ndarray) and (value.ndim > 1 or value.dtype.kind in "UO"):
        value = list(value) if value.ndim else value.item()
    if depth > ext.GGUF_MAX_NESTING:
        raise errors.ArgumentError(f"arrays may be nested at most {ext.GGUF_MAX_NESTING} deep")
    cdef bint is_list = isinstance(value, (list, tuple))
    items = value if is_list else [value]
    out.is_array, out.count = is_list, len(items)
    if all([isinstance(item, str) for item in items]):
        texts = [bytes_of(item, "a string") for item in items]
        memory = new_array(len(items) * sizeof(ext.gguf_string), np.uint8)
        out.type, out.data = gguf_api.GGUF_TYPE_STRING, address_of(memory)
        for i in range(len(texts)):
            (<ext.gguf_string *>out.data)[i] = ext.gguf_string(<bytes>texts[i], len(texts[i]))
        keep.append(texts)
    elif is_list and all([isinstance(item, (list, tuple)) or getattr(item, "ndim", 0) for item in items]):
        memory = new_array(len(items) * sizeof(ext.gguf_value), np.uint8)
        out.type, out.data = gguf_api.GGUF_TYPE_ARRAY, address_of(memory)
        for i in range(len(items)):
            fill_value(<ext.gguf_value *>out.data + i, items[i], keep, depth + 1)
    else:
        memory = stored_numbers(value)
        if memory.dtype.name not in VALUE_TYPES:
            raise errors.DTypeError(f"GGUF has no {memory.dtype}")
        out.type, out.data = VALUE_TYPES[memory.dtype.name], address_of(memory)
        out.is_array, out.count = memory.ndim > 0, memory.size
    keep.append(memory)
    return 0


def _gguf_header(metadata: Mapping[str, Any], tensors: Mapping[str, tuple[Shape, DTypeLike]]) -> tuple[bytes, int]:
    """What precedes the tensor data in a file, and the alignment of each tensor after it."""
    cdef ext.gguf_value value
    cdef Tensor t
    cdef OpenFile draft = OpenFile()
    draft.handle = gguf_api.gguf_init_empty()
    if not draft.handle:
        raise core_error()
    for key, item in metadata.items():
        name, keep = encoded_name(key, "a metadata key", 65535), []
        try:
            fill_value(&value, item, keep, 1)
        except errors.Error as error:
            raise type(error)(f"metadata {key!r}: {error}") from None
        if not ext.gguf_set_value(draft.handle, name, &value):
            raise core_error()
    for key, (shape, dtype) in tensors.items():
        t = operand(new_leaf(INPUT, type_id_of(dtype), shape_from(shape)))
        t.name = key
        gguf_api.gguf_add_tensor(draft.handle, &t.node)
    if gguf_api.gguf_get_n_tensors(draft.handle) != len(tensors):
        raise core_error()
    header = bytearray(gguf_api.gguf_get_meta_size(draft.handle))
    gguf_api.gguf_get_meta_data(draft.handle, address_of(header))
    return bytes(header), gguf_api.gguf_get_alignment(draft.handle)
