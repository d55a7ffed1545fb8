# Written by tools/make_stubs.py.
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ggml_cy._base.dtypes import DType
from ggml_cy._base.profile import Profile

Operand: TypeAlias = Tensor | ArrayLike
DTypeLike: TypeAlias = str | np.dtype[Any] | type
Shape: TypeAlias = int | Sequence[int]
Axes: TypeAlias = int | Sequence[int] | None
PerAxis: TypeAlias = int | tuple[int, ...] | list[int]
Padding: TypeAlias = float | Sequence[float | Sequence[int]]
Inputs: TypeAlias = Mapping[Any, ArrayLike]

_GRAPH_FORMAT_VERSION: int

class Buffer:
    """Memory that a backend owns, from `Backend.allocate`.

    Host memory supports the buffer protocol, so `np.frombuffer(buffer, ...)` shares it.
    """
    def __init__(self) -> None: ...
    def __reduce__(self) -> Any: ...
    @property
    def size(self) -> int:
        """The size in bytes."""
    @property
    def is_host(self) -> bool:
        """Whether the CPU can address this memory."""
    def clear(self, value: int = 0) -> None:
        """Set every byte."""

def _has_encoder(dtype: DTypeLike) -> bool:
    """Whether values can be encoded without importance."""

def quantize(
    array: ArrayLike, dtype: DTypeLike, *, importance: ArrayLike | None = None, n_threads: int | None = None
) -> NDArray[np.uint8]:
    """Encode an array's rows. The result has shape (..., bytes per row), as in the `gguf` package.

    `importance` has one weight per column, for the error that the encoder minimises; iq1_s, iq2_xxs and iq2_xs
    require it. Quantized types refuse NaN, infinity and rows that are not whole blocks.
    """

def dequantize(raw: NDArray[np.uint8] | bytes, dtype: DTypeLike) -> NDArray[np.float32]:
    """Decode bytes of shape (..., bytes per row) to float32."""

class TypeTraits:
    """One type's row in the table of types, from `type_traits`. Its functions run on one thread."""
    def __init__(self, dtype: DTypeLike) -> None: ...
    def __reduce__(self) -> Any: ...
    @property
    def dtype(self) -> DType:
        """The type."""
    @property
    def id(self) -> int:
        """The number that stands for the type in files."""
    @property
    def block_size(self) -> int:
        """Elements per block."""
    @property
    def type_size(self) -> int:
        """Bytes per block."""
    @property
    def is_quantized(self) -> bool:
        """Whether elements are stored in blocks."""
    @property
    def vec_dot_type(self) -> DType | None:
        """The type of `vec_dot`'s second operand, or None if this type has no codec."""
    def from_float(self, array: ArrayLike) -> NDArray[np.uint8]:
        """Encode with this CPU's kernel. Quantized types have only the reference encoder."""
    def from_float_ref(self, array: ArrayLike) -> NDArray[np.uint8]:
        """Encode with the reference encoder."""
    def to_float(self, raw: NDArray[np.uint8] | bytes) -> NDArray[np.float32]:
        """Decode."""
    def vec_dot(self, x: NDArray[np.uint8] | bytes, y: NDArray[np.uint8] | bytes) -> float:
        """The dot product of one encoded row of this type with one of `vec_dot_type`."""

def type_traits(dtype: DTypeLike) -> TypeTraits:
    """The sizes and the codec of a type."""

def _use_statistics(module: Any) -> None:
    """The layer above hands this to `Tensor`, so that the extension need not import it."""

class Tensor:
    """A lazy n-dimensional array: a constant, a variable, an input, or the result of an op.

    Tensors come from a `Context`, a `GGUF` file or an op. `==` is element-wise, and no tensor has a truth value.
    Dicts and sets go by identity; to search a list, use `is`.
    """
    def __init__(self) -> None: ...
    def __str__(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes, in NumPy's order."""
    @property
    def ndim(self) -> int:
        """The number of axes."""
    @property
    def size(self) -> int:
        """The number of elements."""
    @property
    def nbytes(self) -> int:
        """The bytes that the elements take."""
    @property
    def dtype(self) -> DType:
        """The element type."""
    @property
    def ne(self) -> tuple[int, ...]:
        """ggml's four sizes, the contiguous axis first."""
    @property
    def nb(self) -> tuple[int, ...]:
        """ggml's four strides, in bytes."""
    @property
    def op(self) -> str:
        """The op that makes this tensor, or "constant", "variable" or "input"."""
    @property
    def sources(self) -> tuple[Tensor, ...]:
        """The op's operands, in ggml's order."""
    @property
    def name(self) -> str:
        """A label of at most 63 bytes. An input can be fed by its name."""
    @name.setter
    def name(self, name: str) -> None: ...
    @property
    def trainable(self) -> bool:
        """Whether optimizers change it. That is so for an f32 variable, until this is set to False."""
    @trainable.setter
    def trainable(self, trainable: bool) -> None: ...
    def numpy(self) -> NDArray[Any]:
        """The values, without a copy: a constant's (read-only), a variable's, or the last computed result.

        A tensor that has no result yet is computed now, if it needs no input and writes nothing.
        bf16 and quantized types are decoded to a new float32 array.
        """
    def raw(self) -> NDArray[np.uint8]:
        """The stored bytes, with shape (..., bytes per row)."""
    def item(self) -> Any:
        """The only element, as a Python number."""
    def tolist(self) -> Any:
        """The values of `numpy`, as nested lists of Python numbers."""
    def __float__(self) -> float: ...
    def __int__(self) -> int: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __dlpack__(self, **options: Any) -> Any: ...
    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __reduce__(self) -> Any: ...
    def __bool__(self) -> bool: ...
    def __eq__(self, other: object) -> Any: ...
    def __ne__(self, other: object) -> Any: ...
    def __hash__(self) -> int: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def __add__(self, other: Operand) -> Tensor: ...
    def __radd__(self, other: Operand) -> Tensor: ...
    def __sub__(self, other: Operand) -> Tensor: ...
    def __rsub__(self, other: Operand) -> Tensor: ...
    def __mul__(self, other: Operand) -> Tensor: ...
    def __rmul__(self, other: Operand) -> Tensor: ...
    def __truediv__(self, other: Operand) -> Tensor: ...
    def __rtruediv__(self, other: Operand) -> Tensor: ...
    def __pow__(self, other: Operand) -> Tensor: ...
    def __rpow__(self, other: Operand) -> Tensor: ...
    def __matmul__(self, other: Operand) -> Tensor: ...
    def __rmatmul__(self, other: Operand) -> Tensor: ...
    def __lt__(self, other: Operand) -> Tensor: ...
    def __le__(self, other: Operand) -> Tensor: ...
    def __gt__(self, other: Operand) -> Tensor: ...
    def __ge__(self, other: Operand) -> Tensor: ...
    def __floordiv__(self, other: Operand) -> Tensor: ...
    def __rfloordiv__(self, other: Operand) -> Tensor: ...
    def __mod__(self, other: Operand) -> Tensor: ...
    def __rmod__(self, other: Operand) -> Tensor: ...
    def __and__(self, other: Operand) -> Tensor: ...
    def __rand__(self, other: Operand) -> Tensor: ...
    def __or__(self, other: Operand) -> Tensor: ...
    def __ror__(self, other: Operand) -> Tensor: ...
    def __xor__(self, other: Operand) -> Tensor: ...
    def __rxor__(self, other: Operand) -> Tensor: ...
    def __lshift__(self, other: Operand) -> Tensor: ...
    def __rlshift__(self, other: Operand) -> Tensor: ...
    def __rshift__(self, other: Operand) -> Tensor: ...
    def __rrshift__(self, other: Operand) -> Tensor: ...
    def __invert__(self) -> Tensor: ...
    def __neg__(self) -> Tensor: ...
    def __pos__(self) -> Tensor: ...
    def __abs__(self) -> Tensor: ...
    def __getitem__(self, index: Any) -> Tensor: ...
    @property
    def T(self) -> Tensor:
        """The axes reversed. That of a quantized matrix can be used only with `@`."""
    @property
    def mT(self) -> Tensor:
        """The last two axes exchanged."""
    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """See `reshape`. The sizes may be given one by one."""
    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        """See `transpose`. The axes may be given one by one."""
    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        """See `swapaxes`."""
    def squeeze(self, axis: Axes = None) -> Tensor:
        """See `squeeze`."""
    def flatten(self) -> Tensor:
        """All elements along one axis."""
    def ravel(self) -> Tensor:
        """The same as `flatten`."""
    def take(self, indices: Operand, axis: int | None = None) -> Tensor:
        """See `take`."""
    def astype(self, dtype: DTypeLike) -> Tensor:
        """See `cast`."""
    def copy(self) -> Tensor:
        """A contiguous copy, which later writes to a variable do not change."""
    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """See `sum`."""
    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """See `mean`."""
    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """See `max`."""
    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """See `min`."""
    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """See `argmax`."""
    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """See `argmin`."""
    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """See `prod`."""
    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """See `any`."""
    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """See `all`."""
    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        """See `var`."""
    def std(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        """See `std`."""
    def cumsum(self, axis: int | None = None) -> Tensor:
        """See `cumsum`."""
    def cumprod(self, axis: int | None = None) -> Tensor:
        """See `cumprod`."""
    def argsort(self, axis: int = -1, *, descending: bool = False) -> Tensor:
        """See `argsort`."""
    def clip(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        """See `clip`."""
    def round(self, decimals: int = 0) -> Tensor:
        """To the nearest multiple of `10 ** -decimals`, with ties to even."""

class Context:
    """Makes constants, variables and inputs. Tensors outlive it, and those of different contexts mix freely.

    `mem_size` is a budget in bytes for the live constants and zeros that it made; by default there is none.
    """
    def __init__(self, mem_size: int | None = None) -> None: ...
    def __enter__(self) -> Context: ...
    def __exit__(self, *exception: object) -> None: ...
    def __reduce__(self) -> Any: ...
    def close(self) -> None:
        """Refuse to make more tensors. Those already made stay valid, and so do ops on them."""
    @property
    def closed(self) -> bool:
        """Whether `close` was called."""
    @property
    def mem_size(self) -> int | None:
        """The budget in bytes."""
    @property
    def used_mem(self) -> int:
        """The bytes that count against the budget now."""
    def tensor(self, data: ArrayLike, dtype: DTypeLike | None = None, *, name: str = "") -> Tensor:
        """A constant: a copy of `data` that never changes, so plans can pack it for speed.

        Without `dtype`, float64 becomes f32 and uint64 becomes i64.
        """
    def from_bytes(self, raw: NDArray[np.uint8] | bytes, dtype: DTypeLike, *, name: str = "") -> Tensor:
        """A constant from bytes that are already encoded, with shape (..., bytes per row), as `quantize` gives."""
    def from_numpy(self, array: NDArray[Any], *, name: str = "") -> Tensor:
        """A variable that shares the array's memory. Each compute sees the values of that moment."""
    def from_dlpack(self, source: Any, *, name: str = "") -> Tensor:
        """A variable that shares the CPU memory of any DLPack producer, such as a PyTorch tensor."""
    def zeros(self, shape: Shape, dtype: DTypeLike = "f32", *, name: str = "") -> Tensor:
        """A variable of zeros, in any type. A large one takes memory only where it is written.

        It stays on the device that uses it, except while an array from its `numpy()` is alive.
        """
    def variable(self, data: ArrayLike, dtype: DTypeLike | None = None, *, name: str = "") -> Tensor:
        """A variable that starts as a copy of `data`, such as a parameter. Otherwise it is like one from `zeros`."""
    def input(self, shape: Shape, dtype: DTypeLike = "f32", *, name: str = "") -> Tensor:
        """A placeholder that each compute fills."""

def reshape(x: Operand, shape: Shape) -> Tensor:
    """The same elements in a new shape, of up to 8 axes. One size may be -1. It is a view where strides allow."""

def transpose(x: Operand, axes: int | Sequence[int] | None = None) -> Tensor:
    """A view whose axis i is the old `axes[i]`. By default the axes are reversed."""

def swapaxes(x: Operand, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged."""

def expand_dims(x: Operand, axis: int) -> Tensor:
    """A view with a new axis of size 1."""

def squeeze(x: Operand, axis: Axes = None) -> Tensor:
    """A view without the given axes of size 1, or without all such axes."""

def broadcast_to(x: Operand, shape: Shape) -> Tensor:
    """A view that repeats axes of size 1."""

def cast(x: Operand, dtype: DTypeLike) -> Tensor:
    """Convert to any type, quantized ones too. Floats are truncated and saturated to integers; NaN gives 0."""

def flip(x: Operand, axis: Axes = None) -> Tensor:
    """Reverse the given axes, or all."""

def concatenate(tensors: Sequence[Operand], axis: int = 0) -> Tensor:
    """Join tensors along an existing axis."""

def stack(tensors: Sequence[Operand], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""

def tile(x: Operand, reps: Shape) -> Tensor:
    """Repeat the whole tensor along each axis, as `np.tile` does."""

def pad(x: Operand, pad_width: ArrayLike, mode: str = "constant", *, constant_values: float = 0) -> Tensor:
    """Add elements around a tensor. `pad_width` is a number, one (before, after) pair, or a pair per axis.

    They are `constant_values`, or come from the tensor as in NumPy's modes "edge", "reflect", "symmetric" and "wrap".
    """

def _count_to(size: int) -> NDArray[np.int64]: ...
def _axes_in(axes: Axes, rank: int) -> list[int]: ...
def _shape_from(shape: Shape) -> tuple[int, ...]: ...
def _common_shape(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]: ...
def _tensor_from(x: Operand) -> Tensor: ...
def get_rows(table: Operand, indices: Operand) -> Tensor:
    """Look up rows, as an embedding does: `table[indices]`, but f16, bf16 and quantized rows come as f32."""

def take(x: Operand, indices: Operand, axis: int | None = None) -> Tensor:
    """Pick along an axis, or from the flattened tensor. Negative indices count from the end.

    Quantized tensors give f32.
    """

def assign(target: Tensor, values: Operand) -> Tensor:
    """Write into a variable or a view of one, and return its new version.

    The write happens when the result is computed, after everything that reads the old version.
    """

def set_rows(target: Tensor, indices: Operand, rows: Operand) -> Tensor:
    """`target[..., indices, :] = rows` for a variable; returns its new version, as `assign` does.

    `indices` has one axis. If an index repeats, the last row wins.
    """

def add(a: Operand, b: Operand) -> Tensor:
    """`a + b`. For two bools it is `a | b`, as in NumPy."""

def subtract(a: Operand, b: Operand) -> Tensor:
    """`a - b`."""

def multiply(a: Operand, b: Operand) -> Tensor:
    """`a * b`."""

def divide(a: Operand, b: Operand) -> Tensor:
    """`a / b`. Integers give f32."""

def power(a: Operand, b: Operand) -> Tensor:
    """`a ** b`. Integers give f32."""

def floor_divide(a: Operand, b: Operand) -> Tensor:
    """`a // b`, rounded down. An integer divided by 0 gives 0."""

def remainder(a: Operand, b: Operand) -> Tensor:
    """`a % b`, with the sign of b. An integer modulo 0 gives 0."""

def arctan2(y: Operand, x: Operand) -> Tensor:
    """The angle of the point (x, y), from -pi to pi."""

def maximum(a: Operand, b: Operand) -> Tensor:
    """The larger of each pair of elements. Any NaN gives NaN."""

def minimum(a: Operand, b: Operand) -> Tensor:
    """The smaller of each pair of elements. Any NaN gives NaN."""

def matmul(a: Operand, b: Operand) -> Tensor:
    """`a @ b`, in f32. A quantized matrix `w` can be used as `x @ w.T` or `w @ x`."""

def mul_mat(weights: Operand, x: Operand, *, precise: bool = False) -> Tensor:
    """ggml's product: (..., M, K) and (..., N, K) give f32 (..., N, M).

    The batch sizes of `x` may be multiples of those of `weights`; consecutive slices then share one. With
    quantized weights, `x` is rounded to 8 bits in blocks of 32, and with BF16 weights some CPUs round it to BF16.
    If `precise`, it keeps about 16 bits, at twice the arithmetic.
    """

def solve_triangular(a: Operand, b: Operand, *, lower: bool = False, unit_diagonal: bool = False) -> Tensor:
    """The f32 `x` with `a @ x == b`, for triangular matrices `a`, (..., N, N), and `b` of shape (..., N, K) or (N,).

    Only the upper or the `lower` triangle is read. With `unit_diagonal`, the diagonal counts as ones.
    """

def out_prod(a: Operand, b: Operand) -> Tensor:
    """ggml's sum of outer products: (..., K, M) and (..., K, N) give f32 (..., N, M)."""

def equal(a: Operand, b: Operand) -> Tensor:
    """`a == b`, as bools."""

def not_equal(a: Operand, b: Operand) -> Tensor:
    """`a != b`."""

def less(a: Operand, b: Operand) -> Tensor:
    """`a < b`."""

def less_equal(a: Operand, b: Operand) -> Tensor:
    """`a <= b`."""

def greater(a: Operand, b: Operand) -> Tensor:
    """`a > b`."""

def greater_equal(a: Operand, b: Operand) -> Tensor:
    """`a >= b`."""

def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """`a` where the condition is true or not zero, and `b` elsewhere."""

def bitwise_and(a: Operand, b: Operand) -> Tensor:
    """`a & b`, for integers and bools."""

def bitwise_or(a: Operand, b: Operand) -> Tensor:
    """`a | b`."""

def bitwise_xor(a: Operand, b: Operand) -> Tensor:
    """`a ^ b`."""

def invert(x: Operand) -> Tensor:
    """`~x`: each bit of an integer flipped, or the opposite of a bool."""

def left_shift(a: Operand, b: Operand) -> Tensor:
    """`a << b`."""

def right_shift(a: Operand, b: Operand) -> Tensor:
    """`a >> b`."""

def negative(x: Operand) -> Tensor:
    """`-x`."""

def absolute(x: Operand) -> Tensor:
    """`abs(x)`."""

def sign(x: Operand) -> Tensor:
    """-1, 0 or 1."""

def step(x: Operand) -> Tensor:
    """1 where x > 0, and 0 elsewhere."""

def square(x: Operand) -> Tensor:
    """`x * x`."""

def relu(x: Operand) -> Tensor:
    """`maximum(x, 0)`."""

def floor(x: Operand) -> Tensor:
    """Round down."""

def ceil(x: Operand) -> Tensor:
    """Round up."""

def trunc(x: Operand) -> Tensor:
    """Round toward zero."""

def round(x: Operand) -> Tensor:
    """Round to the nearest whole number, and halves to the even one, as NumPy does."""

def sqrt(x: Operand) -> Tensor:
    """The square root."""

def log(x: Operand) -> Tensor:
    """The natural logarithm."""

def log1p(x: Operand) -> Tensor:
    """`log(1 + x)`, accurate near 0."""

def erf(x: Operand) -> Tensor:
    """The error function."""

def sin(x: Operand) -> Tensor:
    """The sine."""

def cos(x: Operand) -> Tensor:
    """The cosine."""

def exp(x: Operand) -> Tensor:
    """`e ** x`."""

def expm1(x: Operand) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""

def tanh(x: Operand) -> Tensor:
    """The hyperbolic tangent."""

def sigmoid(x: Operand) -> Tensor:
    """`1 / (1 + exp(-x))`."""

def silu(x: Operand) -> Tensor:
    """`x * sigmoid(x)`."""

def elu(x: Operand) -> Tensor:
    """x where it is positive, and `expm1(x)` elsewhere."""

def softplus(x: Operand) -> Tensor:
    """`log(1 + exp(x))`."""

def hardsigmoid(x: Operand) -> Tensor:
    """`clip(x / 6 + 0.5, 0, 1)`."""

def hardswish(x: Operand) -> Tensor:
    """`x * hardsigmoid(x)`."""

def gelu(x: Operand) -> Tensor:
    """GELU in its tanh form, as in ggml."""

def gelu_erf(x: Operand) -> Tensor:
    """The exact GELU, which is PyTorch's default."""

def gelu_quick(x: Operand) -> Tensor:
    """`x * sigmoid(1.702 * x)`."""

def leaky_relu(x: Operand, negative_slope: float = 0.01) -> Tensor:
    """x where it is positive, and `negative_slope * x` elsewhere."""

def clip(x: Operand, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    """Limit to a range. A bound may be None, a number or a tensor."""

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

def sum(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The sum over the given axes, or all. Integers give i64."""

def mean(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The mean over the given axes, or all."""

def max(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element over the given axes, or all. Any NaN gives NaN."""

def min(x: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element over the given axes, or all. Any NaN gives NaN."""

def argmax(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The i32 index of the first largest element along an axis, or in the flattened tensor."""

def cumsum(x: Operand, axis: int | None = None) -> Tensor:
    """Running sums along an axis, or through the flattened tensor. Integers give i64."""

def argsort(x: Operand, axis: int = -1, *, descending: bool = False) -> Tensor:
    """The i32 indices that sort along an axis. The sort is stable, and NaN counts as largest."""

def top_k(x: Operand, k: int, axis: int = -1) -> Tensor:
    """The i32 indices of the k largest elements along an axis, the largest first."""

def layer_norm(x: Operand, weight: Operand | None = None, bias: Operand | None = None, *, eps: float = 1e-5) -> Tensor:
    """Bring the last axis to mean 0 and variance 1, then scale and shift it."""

def rms_norm(x: Operand, weight: Operand | None = None, *, eps: float = 1e-5) -> Tensor:
    """Divide the last axis by its root mean square, then scale it."""

def l2_norm(x: Operand, *, eps: float = 1e-12) -> Tensor:
    """Divide the last axis by its length, or by `eps` if that is larger."""

def glu(gate: Operand, up: Operand | None = None, *, activation: str = "silu") -> Tensor:
    """`activation(gate) * up`. Without `up`, the two are the first and second half of the last axis.

    The activation is "silu" (SwiGLU), "relu", "gelu", "gelu_erf" or "gelu_quick".
    """

def swiglu_oai(gate: Operand, up: Operand, *, alpha: float = 1.702, limit: float = 7.0) -> Tensor:
    """gpt-oss's gate: `g * sigmoid(alpha * g) * (clip(up, -limit, limit) + 1)`, with `g = minimum(gate, limit)`."""

def softmax(
    x: Operand,
    axis: int = -1,
    *,
    mask: Operand | None = None,
    scale: float = 1.0,
    max_bias: float = 0.0,
    sinks: Operand | None = None,
) -> Tensor:
    """`softmax(x * scale + slope * mask)` along an axis.

    The slope is 1 or, if `max_bias` is positive, the ALiBi slope of each head along axis -3. `sinks` gives each head
    one more logit, neither scaled nor masked, which takes its share and is left out of the result.
    """

def causal_mask(scores: Operand, n_past: int = 0) -> Tensor:
    """Set `scores[..., i, j]` to -inf where `j > i + n_past`."""

def rope(
    x: Operand,
    positions: Operand,
    *,
    pairing: str = "adjacent",
    n_dims: int | None = None,
    freq_base: float = 10000.0,
    freq_scale: float = 1.0,
    freq_factors: Operand | None = None,
    yarn_context: int | None = None,
    attn_factor: float = 1.0,
    beta_fast: float = 32.0,
    beta_slow: float = 1.0,
    sections: Sequence[int] | None = None,
    interleaved: bool = False,
) -> Tensor:
    """Rotate (..., tokens, heads, size) by one integer position per token.

    Only the first `n_dims` elements of a head turn. `pairing` is "adjacent" (GPT-J, and Llama in GGUF) or "halves"
    (GPT-NeoX, and Llama in transformers). Pair i has the frequency
    `freq_scale * freq_base ** (-2 * i / n_dims) / freq_factors[i]`. Giving `yarn_context`, the length that the model
    was trained on, turns on YaRN.

    With four `sections`, `positions` is (4, tokens), such as time, height, width and one more, and `pairing` is
    "halves". Each section is a stretch of that many pairs, which takes its own row of positions. If `interleaved`, the
    pairs take the first three rows in turn, and the last where a section is used up.
    """

def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    mask: Operand | None = None,
    causal: bool = False,
    positions: Operand | None = None,
    starts: Operand | None = None,
    pages: Operand | None = None,
    scale: float | None = None,
    max_bias: float = 0.0,
    softcap: float = 0.0,
    sinks: Operand | None = None,
) -> Tensor:
    """Fused `softmax(q @ k.T * scale + mask) @ v` on (batch, heads, tokens, size); leading axes are optional.

    `k` and `v` may be quantized, and may have fewer heads, each serving consecutive heads of `q`. Query i sees keys
    `starts[i]` to `positions[i]`, so one plan serves a cache at every length. `causal` lines the last query up with
    the last key. A query that sees no key gives zeros. `scale` defaults to `size ** -0.5`. `max_bias` turns on ALiBi,
    which scales the mask or, without one, minus the distance to the query's position. `softcap` bounds the scores.
    `sinks` has one logit for each head of `q`, as in `softmax`.

    With a page table, `k` and `v` hold pages of 64 rows, and key j is row `j % 64` of page `pages[j // 64]`. Only the
    entries that some query sees must name a page.
    """

def mul_mat_id(experts: Operand, x: Operand, ids: Operand) -> Tensor:
    """Multiply each token by the experts that it chose, giving f32 (tokens, chosen, outputs).

    `experts` is (experts, outputs, inputs) in any type, and `ids` is (tokens, chosen). `x` is (tokens, inputs) or, with
    an input for each choice, (tokens, chosen, inputs). Only the chosen experts are read, and an id of -1 gives zeros.
    """

def add_id(x: Operand, biases: Operand, ids: Operand) -> Tensor:
    """`x + biases[ids]` for (tokens, chosen, size), (experts, size) and (tokens, chosen). An id of -1 adds nothing."""

def ssm_conv(x: Operand, weight: Operand) -> Tensor:
    """Convolve each channel with its own `weight`, of shape (channels, taps), giving f32 (sequences, tokens, channels).

    `x` is (sequences, taps - 1 + tokens, channels): it starts with the inputs that came before the first token.
    """

def ssm_scan(state: Operand, x: Operand, dt: Operand, A: Operand, B: Operand, C: Operand) -> tuple[Tensor, Tensor]:
    """Mamba's scan. It returns `y`, in the shape of `x`, and the last state.

    With `d = softplus(dt)`, each token makes a head's state `state * exp(d * A) + d * outer(x, B)`, and its `y` is
    `state @ C`. `state` is (sequences, heads, head size, state size), `x` is (sequences, tokens, heads, head size) and
    `dt` is (sequences, tokens, heads). `A` is (heads,) or (heads, state size). `B` and `C` are (sequences, tokens,
    groups, state size), and each group serves consecutive heads.
    """

def gated_delta_net(
    state: Operand, q: Operand, k: Operand, v: Operand, g: Operand, beta: Operand
) -> tuple[Tensor, Tensor]:
    """Linear attention by the gated delta rule. It returns `y`, in the shape of `v`, and the last state.

    Each token multiplies a head's state by `exp(g)` and adds `beta * outer(v - state @ k, k)`. Its `y` is
    `state @ q / sqrt(size)`. `state` is (sequences, heads, size, size) and `v` is (sequences, tokens, heads, size).
    `q` and `k` may have fewer heads, which are used in turn: head h reads `h % groups`. `beta` is (sequences, tokens,
    heads), and so is `g`, unless it has a last axis along the key.
    """

def conv_1d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    size: PerAxis | None = None,
) -> Tensor:
    """`conv_2d` along one axis: `x` is (batch, channels, width), and `weight` (outputs, channels / groups, size)."""

def conv_2d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    size: PerAxis | None = None,
) -> Tensor:
    """Slide `weight`, (outputs, channels / groups, height, width), over `x`, (batch, channels, height, width).

    As in PyTorch, the weights are not flipped. `stride`, `padding` and `dilation` are one number or one per axis, and
    an axis's padding may be a (before, after) pair. With as many groups as channels, the convolution is depthwise.

    Given the window's `size`, `weight` is a matrix with each output's weights in a row, and so may be quantized.
    """

def conv_transpose_1d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """`conv_transpose_2d` along one axis, with `weight` of shape (channels, outputs / groups, size)."""

def conv_transpose_2d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """The transpose of `conv_2d`, with `weight` of shape (channels, outputs / groups, height, width).

    `padding` crops the result, and `output_padding` extends its far edges.
    """

def im2col(
    x: Operand,
    size: Shape,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    dtype: DTypeLike = "f32",
) -> Tensor:
    """Each window of a convolution as a row: (batch, places..., channels * taps).

    `size` is a width for a signal, and (height, width) for an image. The convolutions are faster without this.
    """

def group_norm(
    x: Operand, groups: int, weight: Operand | None = None, bias: Operand | None = None, *, eps: float = 1e-5
) -> Tensor:
    """Bring each group of channels of (batch, channels, ...) to mean 0 and variance 1, then scale and shift it."""

def batch_norm(
    x: Operand,
    mean: Operand,
    variance: Operand,
    weight: Operand | None = None,
    bias: Operand | None = None,
    *,
    eps: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` for each channel of (batch, channels, ...).

    After a convolution, a plan folds it in at no cost.
    """

def max_pool_1d(
    x: Operand, size: PerAxis, *, stride: PerAxis | None = None, padding: Padding = 0, ceil_mode: bool = False
) -> Tensor:
    """`max_pool_2d` along the last axis alone."""

def max_pool_2d(
    x: Operand, size: PerAxis, *, stride: PerAxis | None = None, padding: Padding = 0, ceil_mode: bool = False
) -> Tensor:
    """The largest value of each window over the last two axes. `stride` defaults to `size`.

    Padding is ignored. ggml's half padding of 0.5 is the pair (0, 1): it pads the far edge only. With `ceil_mode`, a
    last window may hang over the far edge.
    """

def avg_pool_1d(
    x: Operand,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    count_padding: bool = True,
    ceil_mode: bool = False,
) -> Tensor:
    """`avg_pool_2d` along the last axis alone."""

def avg_pool_2d(
    x: Operand,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    count_padding: bool = True,
    ceil_mode: bool = False,
) -> Tensor:
    """The mean of each window, placed as in `max_pool_2d`. Padding counts as zeros, unless `count_padding` is off."""

def adaptive_avg_pool_1d(x: Operand, size: PerAxis) -> Tensor:
    """`adaptive_avg_pool_2d` along the last axis alone."""

def adaptive_avg_pool_2d(x: Operand, size: PerAxis) -> Tensor:
    """Shrink the last two axes to `size`, by the means of windows that are placed as in PyTorch."""

def adaptive_max_pool_1d(x: Operand, size: PerAxis) -> Tensor:
    """`adaptive_max_pool_2d` along the last axis alone."""

def adaptive_max_pool_2d(x: Operand, size: PerAxis) -> Tensor:
    """`adaptive_avg_pool_2d` with the largest value of each window."""

def _resampled(x: Tensor, axis: int, places: NDArray[np.float32], mode: str) -> Tensor:
    """The values at fractional places along an axis. Beyond the edge, the element at the edge repeats."""

def interpolate(x: Operand, size: PerAxis, *, mode: str = "nearest", align_corners: bool = False) -> Tensor:
    """Resize the last two axes to `size` by "nearest", "bilinear" or "bicubic", like PyTorch without antialiasing."""

def upscale(x: Operand, factor: PerAxis, *, mode: str = "nearest", align_corners: bool = False) -> Tensor:
    """`interpolate` by a whole factor."""

def custom(function: Any, *operands: Operand, shape: Shape | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """An op that calls your function on the CPU, at each compute. It has no gradient, and cannot be saved.

    A Python function gets a copy of each operand as an array, and returns an array. Its exception reaches the caller
    of `compute`. A ctypes function is called as ggml's `ggml_custom_op_t`, once for each thread and without the GIL.
    The result's `shape` and `dtype` default to those of the first operand.
    """

def grad(
    loss: Tensor,
    tensors: Iterable[Tensor],
    *,
    allow_unused: bool = False,
    precise: bool = True,
    recompute: bool = False,
) -> tuple[Tensor, ...]:
    """The f32 gradient of a loss of one element with respect to each of the tensors, in its shape.

    They are lazy tensors like any other, and have gradients in turn. A tensor that the loss does not vary with raises
    or, with `allow_unused`, gets zeros.

    Without `precise`, products with quantized or bf16 weights round on the way back as they do on the way forward,
    which is several times faster. With `recompute`, most activations are computed again instead of being kept. That
    saves memory if the graph lists the gradients from the last layer to the first, as an optimizer's does.
    """

def stop_gradient(x: Operand) -> Tensor:
    """The same values, which `grad` treats as constants."""

def log_softmax(x: Operand, axis: int = -1) -> Tensor:
    """`log(softmax(x))`, without the underflow."""

def cross_entropy(logits: Operand, labels: Operand, *, reduction: str = "mean") -> Tensor:
    """The loss of logits of shape (..., classes), given integer labels of shape (...) or probabilities like the logits.

    A negative label, such as -100, is left out. `reduction` is "mean", "sum" or "none".
    """

def _random_uniform(count: Tensor, shape: Shape, key0: int, key1: int) -> Tensor:
    """See ggml_random_uniform."""

def _gradient_rules() -> dict[str, bool | str]:
    """For each op: True, or the reason why it has no gradient. False means that it has neither."""

def _sgd_step(parameter: Tensor, gradient: Tensor, settings: Tensor) -> Tensor:
    """The parameter's new version. The settings are the learning rate and the decay."""

def _adamw_step(parameter: Tensor, gradient: Tensor, mean: Tensor, variance: Tensor, settings: Tensor) -> Tensor:
    """The parameter's new version. The settings are those of ggml_opt_step_adamw."""

def backends() -> list[str]:
    """The names of the devices that start on this machine: "cpu", and others such as "cuda" and "cuda:1"."""

def cpu_isa() -> str:
    """The CPU kernels in use, such as "avx2". The environment variable GGML_CY_ISA can lower the level."""

def default_n_threads() -> int:
    """One thread per physical core that affinity and the cgroup quota leave to this process. Slow ones are left out."""

def _cpu_limits(n_threads: int | None = None) -> dict[str, float]:
    """Measured bytes read, float operations and int8 operations per second."""

class Backend:
    """A device to compute on, such as "cpu", "cuda" or "cuda:1". It raises if it cannot start.

    Options follow after commas, as in "cuda:1,dp4a=0". "auto" is what the environment variable GGML_CY_BACKEND
    names. Without that, it is a GPU only if its backend has been run on one.
    """
    def __init__(self, name: str = "cpu") -> None: ...
    def __reduce__(self) -> Any: ...
    @property
    def name(self) -> str:
        """The name, as in `backends()`."""
    @property
    def description(self) -> str:
        """The device; for the CPU, its kernel level."""
    @property
    def is_gpu(self) -> bool:
        """False for BLAS, and for an OpenCL or SYCL device that is really the CPU."""
    @property
    def memory(self) -> tuple[int, int]:
        """The device's free and total bytes."""
    def supports(self, tensor: Tensor) -> bool:
        """Whether this backend has a kernel for the op that makes `tensor`."""
    def allocate(self, size: int) -> Buffer:
        """Zeroed memory on the device."""

class Graph:
    """Everything that the given outputs depend on.

    `effects` are writes into variables. They run at each compute, and nothing of them is copied out.
    """
    def __init__(self, *outputs: Tensor, effects: Iterable[Tensor] = ()) -> None: ...
    def __reduce__(self) -> Any: ...
    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """The outputs, as given."""
    @property
    def nodes(self) -> tuple[Tensor, ...]:
        """The results of ops, each after those that it needs."""
    @property
    def leaves(self) -> tuple[Tensor, ...]:
        """The constants, variables and inputs."""
    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The leaves that each compute needs values for."""
    def plan(
        self,
        n_threads: int | None = None,
        backend: str | Backend = "cpu",
        *,
        reference: bool = False,
        keep_on_cpu: Iterable[Tensor] = (),
    ) -> Plan:
        """Fuse the ops, pack the constants and allocate the memory, once for any number of computes.

        With `reference`, the plan uses the plain kernels that the fast ones are tested against. The CPU runs what
        the backend has no kernel for, and the nodes in `keep_on_cpu`. Nodes that read a leaf in `keep_on_cpu` run
        on the CPU too. A node without weights runs where its last computed operand did.
        """
    def compute(
        self, inputs: Inputs | None = None, *, n_threads: int | None = None, backend: str | Backend = "cpu"
    ) -> tuple[NDArray[Any], ...]:
        """Plan and compute once."""
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the structure, the names, and the present values of constants and variables to one GGUF file."""
    @staticmethod
    def load(path: str | os.PathLike[str]) -> Graph:
        """A graph from `save`. Feed its inputs by name. A damaged file raises `FormatError`."""
    def _repr_svg_(self) -> str | None:
        """For notebooks: a drawing, if Graphviz is installed and the graph is small enough to read."""
    def to_dot(self) -> str:
        """The graph in Graphviz's language."""

def compute(
    *outputs: Tensor, inputs: Inputs | None = None, n_threads: int | None = None, backend: str | Backend = "cpu"
) -> tuple[NDArray[Any], ...]:
    """Build a graph, plan it and compute it. Returns one array per output."""

class Plan:
    """A graph that is fused, packed and allocated, from `Graph.plan`.

    `compute` frees the GIL. Threads take turns on one plan, and on a variable that a plan writes.
    """
    def __init__(
        self,
        graph: Graph,
        n_threads: int | None = None,
        backend: str | Backend = "cpu",
        *,
        reference: bool = False,
        keep_on_cpu: Iterable[Tensor] = (),
    ) -> None: ...
    def __reduce__(self) -> Any: ...
    @property
    def graph(self) -> Graph:
        """The graph that was planned."""
    @property
    def backend(self) -> Backend:
        """Where it runs, apart from what `placement` shows on the CPU."""
    @property
    def placement(self) -> dict[Tensor, str]:
        """The name of the backend that computes each node. Views compute nothing, and are left out."""
    @property
    def n_splits(self) -> int:
        """The graph splits: groups of consecutive nodes on one backend. Each on a device costs one wait."""
    @property
    def n_transfers(self) -> int:
        """The copies to and from the device in one compute."""
    @property
    def n_threads(self) -> int:
        """The number of CPU threads."""
    @property
    def n_steps(self) -> int:
        """The kernels that one compute runs, after fusion."""
    @property
    def work_size(self) -> int:
        """The bytes of scratch memory."""
    @property
    def buffer_size(self) -> int:
        """The bytes that inputs, intermediates and outputs share."""
    def compute(self, inputs: Inputs | None = None) -> tuple[NDArray[Any], ...]:
        """Run with a value for each input, keyed by tensor or name. Returns one new array per output."""
    def profile(self, inputs: Inputs | None = None) -> Profile:
        """Compute once, and report the time, bytes and operations of each step."""

def _gguf_header(metadata: Mapping[str, Any], tensors: Mapping[str, tuple[Shape, DTypeLike]]) -> tuple[bytes, int]:
    """What precedes the tensor data in a file, and the alignment of each tensor after it."""

class GGUF:
    """A GGUF file, mapped into memory. Given any part of a split file, it opens them all.

    The tensors are constants, and stay valid after `close`. The file must not be overwritten in place while they live.
    """
    def use_private_tensors(self) -> None:
        """From now on, `tensors` gives ones that no longer need the file once it is closed.

        Those that a plan has packed or put on a device by then live in that copy alone. `close` copies the others.
        """
    def use_mapped_tensors(self) -> None:
        """From now on, `tensors` gives ones that plans multiply by straight from the file, with no packed copy."""
    def __init__(self, path: str | os.PathLike[str]) -> None: ...
    def __enter__(self) -> GGUF: ...
    def __exit__(self, *exception: object) -> None: ...
    def __reduce__(self) -> Any: ...
    def close(self) -> None:
        """Let go of the file. It is unmapped when its last tensor is gone."""
    @property
    def path(self) -> str:
        """The path that was opened."""
    @property
    def version(self) -> int:
        """The version of the format."""
    @property
    def alignment(self) -> int:
        """The alignment of the tensor data, in bytes."""
    @property
    def tensors(self) -> Mapping[str, Tensor]:
        """The tensors by name, in the file's order. A type that this release does not know raises."""
    def listing(self) -> list[Any]:
        """The tensors, with a description in place of each whose type is not known."""
    @property
    def metadata(self) -> Mapping[str, Any]:
        """The metadata: strings, Python numbers, lists of strings or of arrays, and NumPy arrays of numbers."""
    def typed_metadata(self) -> dict[str, Any]:
        """A copy of the metadata with single numbers as NumPy scalars, so that `write_gguf` keeps their types."""

def _keep_in_place(constant: Tensor) -> None:
    """Later plans multiply by a constant's own bytes, and make no packed copy."""

def _use_graph_files(save: Any, load: Any) -> None:
    """The layer above hands these to `Graph`, so that the extension need not import it."""

def _graph_entries(graph: Graph) -> tuple[list[tuple[Any, ...]], list[Tensor], list[int]]:
    """Per tensor its op, type, name, whether it writes, shape, operands and parameters; the stored leaves; the ends.

    A strided variable becomes a flat one with zeros in its gaps, and a view of that.
    """

def _restore_graph(file: GGUF, n_effects: int = 0) -> Graph:
    """The core checks every list that this reads. The last of the outputs stand for effects."""
