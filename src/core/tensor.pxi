# The Tensor class. Its methods are thin: the work is in the files of functions.

cdef object statistics  # the module arrays/statistics.py


def _use_statistics(module: Any) -> None:
    """The layer above hands this to `Tensor`, so that the extension need not import it."""
    global statistics
    statistics = module


@cython.final
@cython.no_gc  # it refers only to older tensors and to memory, so it is in no cycle
cdef class Tensor:
    """A lazy n-dimensional array: a constant, a variable, an input, or the result of an op.

    Tensors come from a `Context`, a `GGUF` file or an op. `==` is element-wise, and no tensor has a truth value.
    Dicts and sets go by identity; to search a list, use `is`.
    """

    cdef c.ggml_tensor node
    cdef int rank
    cdef Kind kind
    cdef bint is_built
    cdef bint is_stored  # its values can be read without computing
    cdef bint is_writable
    cdef bint is_frozen
    cdef bint is_marked_transposed  # a quantized tensor's .T: the node itself is not transposed
    cdef bint is_dying
    cdef PyObject *next_dying
    cdef int n_readers  # of a variable, among running plans; -1 while one writes it
    cdef int64_t number  # the storage of a scalar
    cdef tuple wide_shape
    cdef object storage
    cdef object charge  # against a context's budget
    cdef object __weakref__
    cdef object result  # an array, or the bytes of a type that NumPy lacks

    __array_ufunc__ = None  # so that `array @ tensor` comes to the tensor, and stays lazy

    def __init__(self) -> None:
        raise errors.DTypeError("tensors come from a Context, such as Context().tensor(data), or from an op")

    def __dealloc__(self):
        if self.kind == CONSTANT:
            ext.ggml_constant_release(&self.node)
        elif self.kind == VARIABLE:
            ext.ggml_resident_release(&self.node)
        elif self.node.op != c.GGML_OP_NONE:
            release_sources(&self.node)

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"<Tensor{name} {self.op} {self.dtype}{list(self.shape)}>"

    def __str__(self) -> str:
        return printed(self)

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes, in NumPy's order."""
        if self.rank > 4:
            return self.wide_shape
        sizes = [self.node.ne[i] for i in range(self.rank - 1, -1, -1)]
        return tuple(sizes[::-1] if self.is_marked_transposed else sizes)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.rank

    @property
    def size(self) -> int:
        """The number of elements."""
        return c.ggml_nelements(&self.node)

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take."""
        return c.ggml_row_size(self.node.type, c.ggml_nelements(&self.node))

    @property
    def dtype(self) -> DType:
        """The element type."""
        return DTYPES[self.node.type]

    @property
    def ne(self) -> tuple[int, ...]:
        """ggml's four sizes, the contiguous axis first."""
        return tuple(self.node.ne)

    @property
    def nb(self) -> tuple[int, ...]:
        """ggml's four strides, in bytes."""
        return tuple(self.node.nb)

    @property
    def op(self) -> str:
        """The op that makes this tensor, or "constant", "variable" or "input"."""
        if self.kind == RESULT:
            return text_of(c.ggml_op_desc(&self.node)).lower()
        return ("constant", "variable", "input")[self.kind - CONSTANT]

    @property
    def sources(self) -> tuple[Tensor, ...]:
        """The op's operands, in ggml's order."""
        return tuple([tensor_at(self.node.src[i]) for i in range(<int>c.GGML_MAX_SRC) if self.node.src[i]])

    @property
    def name(self) -> str:
        """A label of at most 63 bytes. An input can be fed by its name."""
        return text_of(self.node.name)

    @name.setter
    def name(self, name: str) -> None:
        c.ggml_set_name(&self.node, encoded_name(name, "a tensor's name", c.GGML_MAX_NAME - 1))

    @property
    def trainable(self) -> bool:
        """Whether optimizers change it. That is so for an f32 variable, until this is set to False."""
        return self.kind == VARIABLE and self.node.type == c.GGML_TYPE_F32 and not self.is_frozen

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        if flag(trainable, "trainable") and not (self.kind == VARIABLE and self.node.type == c.GGML_TYPE_F32):
            raise errors.DTypeError(f"only an f32 variable can be trained, and this is {self!r}")
        self.is_frozen = not trainable

    # ---- Values

    cdef object contents(self):
        if self.is_stored:
            return array_over(LeafBytes(owner_of(self)), &self.node, self.shape, self.node.view_offs)
        return computed_now(self) if self.result is None else self.result

    def numpy(self) -> NDArray[Any]:
        """The values, without a copy: a constant's (read-only), a variable's, or the last computed result.

        A tensor that has no result yet is computed now, if it needs no input and writes nothing.
        bf16 and quantized types are decoded to a new float32 array.
        """
        if self.is_marked_transposed:
            return self.T.numpy().T
        if NUMPY_DTYPES[self.node.type] is None:
            return dequantize(self.raw(), self.dtype).reshape(self.shape)
        return self.contents()

    def raw(self) -> NDArray[np.uint8]:
        """The stored bytes, with shape (..., bytes per row)."""
        array = any_tensor(self).contents()
        elements = converted(array, array.dtype, "the tensor").reshape(-1)
        return elements.view(np.uint8).reshape(raw_shape(self.node.type, self.shape))

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise errors.ShapeError(f"item needs a tensor of one element, got shape {self.shape}")
        return self.numpy().item()

    def tolist(self) -> Any:
        """The values of `numpy`, as nested lists of Python numbers."""
        return self.numpy().tolist()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and NUMPY_DTYPES[self.node.type] is None:
            raise errors.ArgumentError(f"NumPy has no {self.dtype}, so a copy is needed")
        return self.numpy().__array__(dtype, **({} if copy is None else {"copy": copy}))

    def __getbuffer__(self, Py_buffer *view, int flags):
        if NUMPY_DTYPES[self.node.type] is None:
            raise BufferError(f"the buffer protocol has no {self.dtype}; use numpy() or raw()")
        cdef Py_buffer lent
        PyObject_GetBuffer(self.contents(), &lent, flags)
        Py_XDECREF(<PyObject *>view.obj)
        memcpy(view, &lent, sizeof(lent))

    def __dlpack__(self, **options: Any) -> Any:
        array = self.numpy()
        if not array.flags.writeable:  # PyTorch ignores the flag that says so, and a write could end the process
            if options.get("copy") is False:
                raise BufferError("a constant is exported through DLPack only as a copy")
            array = copied(array, array.dtype)
        return array.__dlpack__(**options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return numpy_call(function, arguments, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)

    def __reduce__(self) -> Any:
        raise errors.DTypeError("a tensor cannot be pickled or copied; store its numpy(), or use write_gguf")

    # ---- Identity

    def __bool__(self) -> bool:
        raise errors.DTypeError(
            "a tensor is lazy and has no truth value; test its item(), use `where`, or tell tensors apart with `is`")

    def __eq__(self, other: object) -> Any:
        return equality(ext.GGML_EQUAL, self, other)

    def __ne__(self, other: object) -> Any:
        return equality(ext.GGML_NOT_EQUAL, self, other)

    def __hash__(self) -> int:
        # No two live tensors have the same hash, so a dict never has to ask whether they are equal.
        return <Py_ssize_t>(<uintptr_t><PyObject *>self >> 4)

    def __len__(self) -> int:
        if not self.rank:
            raise errors.DTypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    # ---- Operators

    def __add__(self, other: Operand) -> Tensor:
        return combine(c.ggml_add, self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return combine(c.ggml_add, other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return combine(c.ggml_sub, self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return combine(c.ggml_sub, other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return combine(c.ggml_mul, self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return combine(c.ggml_mul, other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return combine(c.ggml_div, self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return combine(c.ggml_div, other, self)

    def __pow__(self, other: Operand) -> Tensor:
        return power(self, other)

    def __rpow__(self, other: Operand) -> Tensor:
        return power(other, self)

    def __matmul__(self, other: Operand) -> Tensor:
        return matrix_product(self, other)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return matrix_product(other, self)

    def __lt__(self, other: Operand) -> Tensor:
        return less(self, other)

    def __le__(self, other: Operand) -> Tensor:
        return less_equal(self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return greater(self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return greater_equal(self, other)

    def __floordiv__(self, other: Operand) -> Tensor:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Operand) -> Tensor:
        return floor_divide(other, self)

    def __mod__(self, other: Operand) -> Tensor:
        return remainder(self, other)

    def __rmod__(self, other: Operand) -> Tensor:
        return remainder(other, self)

    def __and__(self, other: Operand) -> Tensor:
        return bitwise_and(self, other)

    def __rand__(self, other: Operand) -> Tensor:
        return bitwise_and(other, self)

    def __or__(self, other: Operand) -> Tensor:
        return bitwise_or(self, other)

    def __ror__(self, other: Operand) -> Tensor:
        return bitwise_or(other, self)

    def __xor__(self, other: Operand) -> Tensor:
        return bitwise_xor(self, other)

    def __rxor__(self, other: Operand) -> Tensor:
        return bitwise_xor(other, self)

    def __lshift__(self, other: Operand) -> Tensor:
        return left_shift(self, other)

    def __rlshift__(self, other: Operand) -> Tensor:
        return left_shift(other, self)

    def __rshift__(self, other: Operand) -> Tensor:
        return right_shift(self, other)

    def __rrshift__(self, other: Operand) -> Tensor:
        return right_shift(other, self)

    def __invert__(self) -> Tensor:
        return invert(self)

    def __neg__(self) -> Tensor:
        return negative(self)

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return absolute(self)

    def __getitem__(self, index: Any) -> Tensor:
        return indexed(any_tensor(self), index)

    # ---- Shapes and types

    @property
    def T(self) -> Tensor:
        """The axes reversed. That of a quantized matrix can be used only with `@`."""
        cdef Tensor marker
        if self.is_marked_transposed:
            return tensor_at(self.node.src[0])
        if self.rank != 2:
            return transpose(self)
        if not c.ggml_is_quantized(self.node.type):
            return adopt(c.ggml_transpose(draft_context, &self.node), 2)
        marker = strided(self, self.shape, strides_of(self), 0)
        marker.is_marked_transposed = True
        return marker

    @property
    def mT(self) -> Tensor:
        """The last two axes exchanged."""
        return self.T if self.rank == 2 else swapaxes(self, -1, -2)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """See `reshape`. The sizes may be given one by one."""
        return reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        """See `transpose`. The axes may be given one by one."""
        return transpose(self, axes[0] if len(axes) == 1 else axes) if axes else self.T

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        """See `swapaxes`."""
        return swapaxes(self, axis1, axis2)

    def squeeze(self, axis: Axes = None) -> Tensor:
        """See `squeeze`."""
        return squeeze(self, axis)

    def flatten(self) -> Tensor:
        """All elements along one axis."""
        return reshape(self, -1)

    def ravel(self) -> Tensor:
        """The same as `flatten`."""
        return reshape(self, -1)

    def take(self, indices: Operand, axis: int | None = None) -> Tensor:
        """See `take`."""
        return take(self, indices, axis)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """See `cast`."""
        return cast(self, dtype)

    def copy(self) -> Tensor:
        """A contiguous copy, which later writes to a variable do not change."""
        return shaped_like(c.ggml_cont(draft_context, &any_tensor(self).node), self)

    # ---- Reductions

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """See `sum`."""
        return sum(self, axis, keepdims=keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """See `mean`."""
        return mean(self, axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """See `max`."""
        return max(self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """See `min`."""
        return min(self, axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """See `argmax`."""
        return argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """See `argmin`."""
        return statistics.argmin(self, axis, keepdims=keepdims)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """See `prod`."""
        return statistics.prod(self, axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """See `any`."""
        return statistics.any(self, axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """See `all`."""
        return statistics.all(self, axis, keepdims=keepdims)

    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        """See `var`."""
        return statistics.var(self, axis, ddof=ddof, keepdims=keepdims)

    def std(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        """See `std`."""
        return statistics.std(self, axis, ddof=ddof, keepdims=keepdims)

    def cumsum(self, axis: int | None = None) -> Tensor:
        """See `cumsum`."""
        return cumsum(self, axis)

    def cumprod(self, axis: int | None = None) -> Tensor:
        """See `cumprod`."""
        return statistics.cumprod(self, axis)

    def argsort(self, axis: int = -1, *, descending: bool = False) -> Tensor:
        """See `argsort`."""
        return argsort(self, axis, descending=descending)

    # ---- Element by element

    def clip(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        """See `clip`."""
        return clip(self, min, max)

    def round(self, decimals: int = 0) -> Tensor:
        """To the nearest multiple of `10 ** -decimals`, with ties to even."""
        factor = 10.0 ** abs(checks.checked_count(decimals, "decimals", -30, 30))
        if not decimals or (decimals > 0 and is_integer(self.node.type)):
            return round(self)
        scaled = cast(self, "f32")
        rounded = round(scaled * factor) / factor if decimals > 0 else round(scaled / factor) * factor
        return rounded if c.ggml_is_quantized(self.node.type) else cast(rounded, self.dtype)


cdef bytes encoded_name(name, str what, Py_ssize_t limit):
    if not isinstance(name, str):
        raise errors.DTypeError(f"{what} must be a string, got {type(name).__name__}")
    encoded = bytes_of(name, what)
    if len(encoded) > limit or b"\0" in encoded:
        raise errors.ArgumentError(f"{what} must have at most {limit} bytes and no NUL, got {name[:100]!r}")
    return encoded
