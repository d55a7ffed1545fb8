# Where leaves come from.

cdef enum:
    LAZY_ZEROS = 1 << 20  # from this size on, zeros take memory only as they are written


@cython.final
cdef class Context:
    """Makes constants, variables and inputs. Tensors outlive it, and those of different contexts mix freely.

    `mem_size` is a budget in bytes for the live constants and zeros that it made; by default there is none.
    """

    cdef object budget
    cdef int64_t used
    cdef bint is_closed

    def __init__(self, mem_size: int | None = None) -> None:
        self.budget = None if mem_size is None else integer(mem_size, "mem_size", 0)

    def __enter__(self) -> Context:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        budget = "" if self.budget is None else f" of {self.budget}"
        return f"<Context {'closed, ' if self.is_closed else ''}{self.used}{budget} bytes used>"

    def __reduce__(self) -> Any:
        raise errors.DTypeError("a context cannot be pickled or copied; make a new one where it is needed")

    def close(self) -> None:
        """Refuse to make more tensors. Those already made stay valid, and so do ops on them."""
        self.is_closed = True

    @property
    def closed(self) -> bool:
        """Whether `close` was called."""
        return self.is_closed

    @property
    def mem_size(self) -> int | None:
        """The budget in bytes."""
        return self.budget

    @property
    def used_mem(self) -> int:
        """The bytes that count against the budget now."""
        return self.used

    cdef object reserve(self, size):
        if self.is_closed:
            raise errors.StateError("the context is closed")
        if self.budget is not None and self.used + size > self.budget:
            raise errors.AllocationError(
                f"the context is full: {size} bytes are needed and {self.budget - self.used} of {self.budget} are left")
        return Charge(self, size)

    def tensor(self, data: ArrayLike, dtype: DTypeLike | None = None, *, name: str = "") -> Tensor:
        """A constant: a copy of `data` that never changes, so plans can pack it for speed.

        Without `dtype`, float64 becomes f32 and uint64 becomes i64.
        """
        array = checked_array(data)
        cdef c.ggml_type kind = natural_type(array) if dtype is None else type_id_of(dtype)
        charge = self.reserve(math.prod(raw_shape(kind, array.shape)))
        return labelled(constant_from(array, kind), name, charge)

    def from_bytes(self, raw: NDArray[np.uint8] | bytes, dtype: DTypeLike, *, name: str = "") -> Tensor:
        """A constant from bytes that are already encoded, with shape (..., bytes per row), as `quantize` gives."""
        cdef c.ggml_type kind = type_id_of(dtype)
        blocks = bytes_from(raw)
        charge = self.reserve(blocks.size)
        cdef Tensor t = blank_constant(kind, (*blocks.shape[:-1], elements_in(blocks, kind)))
        copy_bytes(t.node.data, address_of(blocks), blocks.size)
        return labelled(t, name, charge)

    def from_numpy(self, array: NDArray[Any], *, name: str = "") -> Tensor:
        """A variable that shares the array's memory. Each compute sees the values of that moment."""
        if not isinstance(array, np.ndarray):
            raise errors.DTypeError(f"from_numpy needs an array, got {type(array).__name__}; tensor() takes anything")
        if array.dtype.name not in TYPE_IDS or not array.dtype.isnative or array.dtype.kind not in "biuf":
            raise errors.DTypeError(f"an array of dtype {array.dtype} cannot be shared; tensor() converts a copy")
        charge = self.reserve(0)
        cdef Tensor t = new_leaf(VARIABLE, type_id_of(array.dtype), array.shape)
        if not array.flags.c_contiguous or not array.flags.aligned:
            share_strides(t, array)
        t.storage = memoryview(array)  # an export, which also keeps the array from being resized
        t.node.data = <void *><uintptr_t>array.__array_interface__["data"][0]
        t.is_writable = array.flags.writeable
        return labelled(t, name, charge)

    def from_dlpack(self, source: Any, *, name: str = "") -> Tensor:
        """A variable that shares the CPU memory of any DLPack producer, such as a PyTorch tensor."""
        try:
            array = np.from_dlpack(source)
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            raise errors.DTypeError(f"cannot share this {type(source).__name__} through DLPack: {error}") from error
        return self.from_numpy(array, name=name)

    def zeros(self, shape: Shape, dtype: DTypeLike = "f32", *, name: str = "") -> Tensor:
        """A variable of zeros, in any type. A large one takes memory only where it is written.

        It stays on the device that uses it, except while an array from its `numpy()` is alive.
        """
        cdef Tensor t = new_leaf(VARIABLE, type_id_of(dtype), shape_from(shape))
        size = c.ggml_nbytes(&t.node)
        charge = self.reserve(size)
        t.storage = untouched_memory(size) if size >= LAZY_ZEROS else np.zeros(size // 8 + 1)
        t.node.data = address_of(t.storage)
        t.is_writable = True
        if not ext.ggml_set_resident(&t.node, True):
            raise core_error()
        return labelled(t, name, charge)

    def variable(self, data: ArrayLike, dtype: DTypeLike | None = None, *, name: str = "") -> Tensor:
        """A variable that starts as a copy of `data`, such as a parameter. Otherwise it is like one from `zeros`."""
        cdef Tensor values = Context().tensor(data, dtype), t = self.zeros(values.shape, values.dtype, name=name)
        copy_bytes(address_of(LeafBytes(t)), values.node.data, c.ggml_nbytes(&t.node))
        return t

    def input(self, shape: Shape, dtype: DTypeLike = "f32", *, name: str = "") -> Tensor:
        """A placeholder that each compute fills."""
        cdef c.ggml_type kind = type_id_of(dtype)
        if NUMPY_DTYPES[kind] is None:
            raise errors.DTypeError(f"an input needs a type that NumPy has; make it f32 and cast it to {DTYPES[kind]}")
        charge = self.reserve(0)
        cdef Tensor t = new_leaf(INPUT, kind, shape_from(shape))
        c.ggml_set_input(&t.node)
        return labelled(t, name, charge)


@cython.final
@cython.no_gc
@cython.internal
cdef class Charge:
    """Bytes that count against a context for as long as a tensor holds this."""

    cdef Context context
    cdef int64_t size

    def __cinit__(self, Context context not None, int64_t size):
        self.context, self.size = context, size
        context.used += size

    def __dealloc__(self):
        if self.context is not None:
            self.context.used -= self.size


cdef Tensor labelled(Tensor t, name, charge):
    t.name = name
    t.charge = charge
    return t


cdef share_strides(Tensor t, array):
    strides = [stride if size > 1 else array.itemsize for size, stride in zip(array.shape, array.strides)]
    if t.rank > 4 or not array.flags.aligned or any([stride < 0 or stride % array.itemsize for stride in strides]):
        raise errors.ArgumentError(
            "an array that is reversed, misaligned, or strided with over 4 axes cannot be shared; pass a copy")
    for i in range(t.rank):
        t.node.nb[i] = strides[-1 - i]
