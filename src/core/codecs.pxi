# Encoding and decoding arrays, outside any graph.


cdef const c.ggml_type_traits *codec_of(c.ggml_type kind) except NULL:
    cdef const c.ggml_type_traits *traits = ext.ggml_get_type_codecs(kind)
    if traits.to_float:
        return traits
    raise errors.DTypeError(f"expected a quantized type, f32, f16 or bf16, got {DTYPES[kind]}")


def _has_encoder(dtype: DTypeLike) -> bool:
    """Whether values can be encoded without importance."""
    return ext.ggml_get_type_codecs(type_id_of(dtype)).from_float_ref != NULL


cdef tuple raw_shape(c.ggml_type kind, tuple shape):
    """The shape of the bytes: (..., bytes per row)."""
    cdef int64_t length = shape[-1] if shape else 1, block = c.ggml_blck_size(kind)
    if length % block:
        raise errors.ShapeError(f"{DTYPES[kind]} needs rows that are a multiple of {block} long, got {length}")
    return (*shape[:-1], c.ggml_row_size(kind, length))


cdef object floats_from(data):
    return converted(checked_array(data), NUMPY_DTYPES[c.GGML_TYPE_F32], "the array")


cdef object bytes_from(raw):
    array = raw if isinstance(raw, np.ndarray) else None
    if isinstance(raw, (bytes, bytearray, memoryview)):
        array = np.frombuffer(raw, np.uint8)
    if array is None or array.dtype != np.uint8 or not array.ndim:
        raise errors.DTypeError("expected bytes, or a uint8 array with a row of bytes along its last axis")
    array = np.ascontiguousarray(array)
    return array.copy() if <uintptr_t>address_of(array) % 4 else array


cdef encode_into(void *raw, values, c.ggml_type kind, importance, int n_threads):
    cdef int64_t length = values.shape[-1] if values.ndim else 1
    cdef int64_t n_rows = values.size // length if length else 0
    cdef const float *source = <float *>address_of(values)
    cdef const float *weights = NULL
    cdef SignalWatch watch = SignalWatch()
    cdef c.ggml_status status
    if importance is not None:
        importance = floats_from(importance)
        if importance.shape != (length,):
            raise errors.ShapeError(f"expected one importance per column, shape ({length},), got {importance.shape}")
        weights = <float *>address_of(importance)
    with nogil:
        status = ext.ggml_cpu_quantize(
            kind, source, raw, n_rows, length, weights, n_threads, signal_raised, <void *>watch)
    watch.check(status)


def quantize(
    array: ArrayLike, dtype: DTypeLike, *, importance: ArrayLike | None = None, n_threads: int | None = None
) -> NDArray[np.uint8]:
    """Encode an array's rows. The result has shape (..., bytes per row), as in the `gguf` package.

    `importance` has one weight per column, for the error that the encoder minimises; iq1_s, iq2_xxs and iq2_xs
    require it. Quantized types refuse NaN, infinity and rows that are not whole blocks.
    """
    cdef c.ggml_type kind = type_id_of(dtype)
    codec_of(kind)
    values = floats_from(array)
    raw = new_array(raw_shape(kind, values.shape), np.uint8)
    encode_into(address_of(raw), values, kind, importance, thread_count(n_threads))
    return raw


cdef int64_t elements_in(raw, c.ggml_type kind) except -1:
    blocks, rest = divmod(raw.shape[-1], c.ggml_type_size(kind))
    if rest:
        raise errors.ShapeError(
            f"{DTYPES[kind]} needs rows that are a multiple of {c.ggml_type_size(kind)} bytes, got {raw.shape[-1]}")
    return blocks * c.ggml_blck_size(kind)


def dequantize(raw: NDArray[np.uint8] | bytes, dtype: DTypeLike) -> NDArray[np.float32]:
    """Decode bytes of shape (..., bytes per row) to float32."""
    cdef c.ggml_type kind = type_id_of(dtype)
    cdef c.ggml_to_float_t decode = codec_of(kind).to_float
    blocks = bytes_from(raw)
    values = new_array((*blocks.shape[:-1], elements_in(blocks, kind)), np.float32)
    cdef const void *source = address_of(blocks)
    cdef float *target = <float *>address_of(values)
    cdef int64_t count = values.size
    with nogil:
        decode(source, target, count)
    return values


@cython.final
cdef class TypeTraits:
    """One type's row in the table of types, from `type_traits`. Its functions run on one thread."""

    cdef c.ggml_type kind

    def __init__(self, dtype: DTypeLike) -> None:
        self.kind = type_id_of(dtype)

    def __repr__(self) -> str:
        return f"<TypeTraits {self.dtype}: {self.block_size} elements in {self.type_size} bytes>"

    def __reduce__(self) -> Any:
        return TypeTraits, (self.dtype,)

    cdef const cpu_api.ggml_type_traits_cpu *on_cpu(self) except NULL:
        codec_of(self.kind)
        cdef const cpu_api.ggml_type_traits_cpu *traits = cpu_api.ggml_get_type_traits_cpu(self.kind)
        if not traits:
            raise core_error()
        return traits

    @property
    def dtype(self) -> DType:
        """The type."""
        return DTYPES[self.kind]

    @property
    def id(self) -> int:
        """The number that stands for the type in files."""
        return self.kind

    @property
    def block_size(self) -> int:
        """Elements per block."""
        return c.ggml_blck_size(self.kind)

    @property
    def type_size(self) -> int:
        """Bytes per block."""
        return c.ggml_type_size(self.kind)

    @property
    def is_quantized(self) -> bool:
        """Whether elements are stored in blocks."""
        return c.ggml_is_quantized(self.kind)

    @property
    def vec_dot_type(self) -> DType | None:
        """The type of `vec_dot`'s second operand, or None if this type has no codec."""
        return DTYPES[self.on_cpu().vec_dot_type] if ext.ggml_get_type_codecs(self.kind).to_float else None

    def from_float(self, array: ArrayLike) -> NDArray[np.uint8]:
        """Encode with this CPU's kernel. Quantized types have only the reference encoder."""
        if self.is_quantized:
            return self.from_float_ref(array)
        cdef c.ggml_from_float_t encode = self.on_cpu().from_float
        values = floats_from(array)
        raw = new_array(raw_shape(self.kind, values.shape), np.uint8)
        encode(<float *>address_of(values), address_of(raw), values.size)
        return raw

    def from_float_ref(self, array: ArrayLike) -> NDArray[np.uint8]:
        """Encode with the reference encoder."""
        return quantize(array, self.dtype, n_threads=1)

    def to_float(self, raw: NDArray[np.uint8] | bytes) -> NDArray[np.float32]:
        """Decode."""
        return dequantize(raw, self.dtype)

    def vec_dot(self, x: NDArray[np.uint8] | bytes, y: NDArray[np.uint8] | bytes) -> float:
        """The dot product of one encoded row of this type with one of `vec_dot_type`."""
        cdef const cpu_api.ggml_type_traits_cpu *traits = self.on_cpu()
        cdef float result
        left, right = bytes_from(x).ravel(), bytes_from(y).ravel()
        length, other_length = elements_in(left, self.kind), elements_in(right, traits.vec_dot_type)
        if length != other_length:
            raise errors.ShapeError(f"vec_dot: the rows have {length} and {other_length} elements")
        cdef int n = integer(length, "the length", 0, 2**31 - 1)
        traits.vec_dot(n, &result, 0, address_of(left), 0, address_of(right), 0, 1)
        return result


def type_traits(dtype: DTypeLike) -> TypeTraits:
    """The sizes and the codec of a type."""
    return TypeTraits(dtype)
