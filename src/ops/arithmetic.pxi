# Ops on two tensors, with NumPy's broadcasting.

ctypedef c.ggml_tensor *(*BinaryOp)(c.ggml_context *, c.ggml_tensor *, c.ggml_tensor *) noexcept nogil


cdef inline bint is_number(value) except -1:
    return type(value) is not Tensor and isinstance(value, (int, float, np.integer, np.floating))


cdef Tensor number_beside(value, Tensor other, bint needs_floats):
    """A number takes the kind of the tensor that it meets."""
    if not is_integer(other.node.type) or needs_floats or isinstance(value, (float, np.floating)):
        return scalar(as_float(value, "a number"), c.GGML_TYPE_F32)
    limits = np.iinfo(NUMPY_DTYPES[other.node.type])
    return scalar(integer(value, f"a number beside {other.dtype}", limits.min, limits.max), c.GGML_TYPE_I64)


cdef inline bint is_mask(value) except -1:
    return type(value) is Tensor and (<Tensor>value).node.type == c.GGML_TYPE_BOOL


cdef c.ggml_type own_type(value) except c.GGML_TYPE_LIMIT:
    """Of a tensor, or of a number that takes none from the tensor beside it."""
    if type(value) is Tensor:
        return (<Tensor>value).node.type
    if isinstance(value, np.generic):
        return natural_type(value)
    if isinstance(value, float):
        return c.GGML_TYPE_F32
    return c.GGML_TYPE_BOOL if isinstance(value, bool) else c.GGML_TYPE_I64


cdef Tensor widened_for(Tensor t, number):
    """As in NumPy, one of its integers brings its own width to other integers, and a Python integer does not."""
    if is_mask(t) or (is_integer(t.node.type) and isinstance(number, np.integer)):
        return cast_to(t, promoted(t.node.type, own_type(number)))
    return t


cdef bint covers(Tensor a, Tensor b, int first_axis) except -1:
    """Whether broadcasting leaves a's sizes as they are, from ggml's `first_axis` on. Raises if it is impossible."""
    cdef bint result = True
    for i in range(first_axis, 4):
        if a.node.ne[i] != b.node.ne[i] and b.node.ne[i] != 1:
            if a.node.ne[i] != 1:
                raise errors.ShapeError(f"shapes {a.shape} and {b.shape} cannot be broadcast together")
            result = False
    return result


cdef inline int wider_rank(Tensor a, Tensor b) noexcept:
    return a.rank if a.rank > b.rank else b.rank


cdef inline bint gives_floats(BinaryOp op) noexcept:
    return op == c.ggml_div or op == ext.ggml_pow or op == ext.ggml_atan2


cdef Tensor combine_with_mask(BinaryOp op, left, right):
    """As in NumPy, bools take the type of the other operand, and the sum or product of two is their `or` or `and`."""
    cdef c.ggml_type dtype = promoted(own_type(left), own_type(right))
    if dtype == c.GGML_TYPE_BOOL:
        if op == c.ggml_add or op == ext.ggml_maximum:
            return bitwise(ext.ggml_bit_or, left, right)
        if op == c.ggml_mul or op == ext.ggml_minimum:
            return bitwise(ext.ggml_bit_and, left, right)
        if op == c.ggml_sub:
            raise errors.DTypeError("bools cannot be subtracted from bools; use `^`, or cast one to a type of numbers")
        dtype = c.GGML_TYPE_I8
    if gives_floats(op) and is_integer(dtype):
        dtype = c.GGML_TYPE_F32
    if is_mask(left):
        left = cast_to(left, dtype)
    if is_mask(right):
        right = cast_to(right, dtype)
    return combine(op, left, right)


cdef Tensor combine(BinaryOp op, left, right):
    if not is_number(right):
        right = any_tensor(right)
    if not is_number(left) or is_number(right):
        left = any_tensor(left)
    if is_mask(left) or is_mask(right):
        return combine_with_mask(op, left, right)

    cdef bint needs_floats = gives_floats(op)
    cdef Tensor a, b
    cdef c.ggml_type dtype
    if is_number(right):
        a = widened_for(left, right)
        b = number_beside(right, a, needs_floats)
        dtype = a.node.type if is_integer(a.node.type) == is_integer(b.node.type) else c.GGML_TYPE_F32
    elif is_number(left):
        b = widened_for(right, left)
        a = number_beside(left, b, needs_floats)
        dtype = b.node.type if is_integer(a.node.type) == is_integer(b.node.type) else c.GGML_TYPE_F32
    else:
        a, b = left, right
        dtype = promoted(a.node.type, b.node.type)
    if not ((is_float(a.node.type) or is_integer(a.node.type)) and (is_float(b.node.type) or is_integer(b.node.type))):
        raise errors.DTypeError(f"expected f32, f16, bf16 or integers, got {a.dtype} and {b.dtype}; cast first")
    if needs_floats and is_integer(dtype):
        dtype = c.GGML_TYPE_F32

    if a.rank > 4 or b.rank > 4:
        shape = common_shape([a.shape, b.shape])
        a, b = narrowed([a, b], shape)
        return reshaped(combine(op, left if is_number(left) else a, right if is_number(right) else b), shape)

    # The core gives the result the type and shape of its first operand.
    cdef bint commutes = op == c.ggml_add or op == c.ggml_mul or op == ext.ggml_maximum or op == ext.ggml_minimum
    if commutes and b.node.type == dtype and (a.node.type != dtype or not covers(a, b, 0)):
        a, b = b, a
    cdef int rank = wider_rank(a, b)
    if not (is_number(left) and is_float(dtype) and a.node.type == c.GGML_TYPE_F32):
        a = cast_to(a, dtype)  # a float on the left keeps its precision until the result is rounded
    if is_integer(b.node.type) and not is_integer(dtype):
        b = cast_to(b, c.GGML_TYPE_F32)
    if not covers(a, b, 0):
        a = stretched(a, np.broadcast_shapes(a.shape, b.shape))
    return cast_to(adopt(op(draft_context, &a.node, &b.node), rank), dtype)


def add(a: Operand, b: Operand) -> Tensor:
    """`a + b`. For two bools it is `a | b`, as in NumPy."""
    return combine(c.ggml_add, a, b)


def subtract(a: Operand, b: Operand) -> Tensor:
    """`a - b`."""
    return combine(c.ggml_sub, a, b)


def multiply(a: Operand, b: Operand) -> Tensor:
    """`a * b`."""
    return combine(c.ggml_mul, a, b)


def divide(a: Operand, b: Operand) -> Tensor:
    """`a / b`. Integers give f32."""
    return combine(c.ggml_div, a, b)


def power(a: Operand, b: Operand) -> Tensor:
    """`a ** b`. Integers give f32."""
    return square(floats(a)) if is_number(b) and b == 2 else combine(ext.ggml_pow, a, b)


def floor_divide(a: Operand, b: Operand) -> Tensor:
    """`a // b`, rounded down. An integer divided by 0 gives 0."""
    return combine(ext.ggml_floor_div, a, b)


def remainder(a: Operand, b: Operand) -> Tensor:
    """`a % b`, with the sign of b. An integer modulo 0 gives 0."""
    return combine(ext.ggml_remainder, a, b)


def arctan2(y: Operand, x: Operand) -> Tensor:
    """The angle of the point (x, y), from -pi to pi."""
    return combine(ext.ggml_atan2, y, x)


def maximum(a: Operand, b: Operand) -> Tensor:
    """The larger of each pair of elements. Any NaN gives NaN."""
    return combine(ext.ggml_maximum, a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    """The smaller of each pair of elements. Any NaN gives NaN."""
    return combine(ext.ggml_minimum, a, b)


# ---- Products

cdef Tensor transposed(Tensor t):
    """The last two axes exchanged."""
    if t.is_marked_transposed or (t.node.op == c.GGML_OP_TRANSPOSE and tensor_at(t.node.src[0]).rank == t.rank):
        return tensor_at(t.node.src[0])
    if c.ggml_is_quantized(t.node.type):
        raise errors.DTypeError(f"a {t.dtype} matrix is summed along its rows: write `x @ w.T` or `w @ x`, or cast it")
    return adopt(c.ggml_transpose(draft_context, &t.node), t.rank)


cdef Tensor rows_by_rows(Tensor x, Tensor weights):
    """`x @ weights.T` over the last two axes, with the others broadcast."""
    if not covers(x, weights, 2):
        rows = (1, *x.shape)[-2:]
        x = stretched(x, np.broadcast_shapes(x.shape[:-2], weights.shape[:-2]) + rows)
    cdef int rank = x.rank if weights.rank <= 2 else wider_rank(x, weights)
    return adopt(c.ggml_mul_mat(draft_context, &weights.node, &x.node), rank)


cdef Tensor matrix_product(left, right):
    cdef Tensor a = any_tensor(left), result
    cdef Tensor b = right if type(right) is Tensor and (<Tensor>right).is_marked_transposed else any_tensor(right)
    cdef int summed = 0 if b.rank == 1 or b.is_marked_transposed else 1
    if not a.rank or not b.rank or a.node.ne[0] != b.node.ne[summed]:
        raise errors.ShapeError(f"matmul: shapes {a.shape} and {b.shape} do not fit")
    if is_integer(a.node.type) and is_integer(b.node.type):
        raise errors.DTypeError("matmul: products of two integer tensors would be rounded; cast one to f32 first")
    if a.rank > 4 or b.rank > 4:
        return wide_product(a, b)
    a, b = float_operand(a), (b if b.is_marked_transposed else float_operand(b))
    cdef Tensor activations = b if b.rank == 1 else transposed(b)

    # The core packs its first operand, so that is where a constant or quantized one goes.
    cdef bint a_is_weight = c.ggml_is_quantized(a.node.type) or (
        a.rank == 2 and owner_of(a).kind == CONSTANT and owner_of(b).kind != CONSTANT and is_float(b.node.type))
    if a_is_weight:
        result = rows_by_rows(activations, a)
        if a.rank > 1 and b.rank > 1:
            return transposed(result)
    else:
        result = rows_by_rows(a, activations)
        if b.rank > 1 and (a.rank > 1 or b.rank == 2):
            return result
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return reshaped(result, batch + a.shape[-2:-1] + (b.shape[-1:] if b.rank > 1 else ()))


def matmul(a: Operand, b: Operand) -> Tensor:
    """`a @ b`, in f32. A quantized matrix `w` can be used as `x @ w.T` or `w @ x`."""
    return matrix_product(a, b)


def mul_mat(weights: Operand, x: Operand, *, precise: bool = False) -> Tensor:
    """ggml's product: (..., M, K) and (..., N, K) give f32 (..., N, M).

    The batch sizes of `x` may be multiples of those of `weights`; consecutive slices then share one. With
    quantized weights, `x` is rounded to 8 bits in blocks of 32, and with BF16 weights some CPUs round it to BF16.
    If `precise`, it keeps about 16 bits, at twice the arithmetic.
    """
    cdef Tensor a = operand(weights), b = operand(x)
    cdef int rank = wider_rank(a, b) if a.rank > 2 else b.rank or 1
    cdef Tensor result = adopt(c.ggml_mul_mat(draft_context, &a.node, &b.node), rank)
    if flag(precise, "precise"):
        c.ggml_mul_mat_set_prec(&result.node, c.GGML_PREC_F32)
    return result


def solve_triangular(a: Operand, b: Operand, *, lower: bool = False, unit_diagonal: bool = False) -> Tensor:
    """The f32 `x` with `a @ x == b`, for triangular matrices `a`, (..., N, N), and `b` of shape (..., N, K) or (N,).

    Only the upper or the `lower` triangle is read. With `unit_diagonal`, the diagonal counts as ones.
    """
    cdef Tensor matrices = float_operand(a), given = float_operand(b)
    cdef Tensor sides = given[:, None] if given.rank == 1 else given
    if sides.rank < 2 or matrices.shape != sides.shape[:-1] + sides.shape[-2:-1]:
        raise errors.ShapeError(f"solve_triangular: shape {matrices.shape} is not square matrices for {given.shape}")
    cdef bint is_lower = flag(lower, "lower"), has_ones = flag(unit_diagonal, "unit_diagonal")
    node = c.ggml_solve_tri(draft_context, &matrices.node, &sides.node, True, is_lower, has_ones)
    return with_shape(node, sides.shape).reshape(given.shape)


def out_prod(a: Operand, b: Operand) -> Tensor:
    """ggml's sum of outer products: (..., K, M) and (..., K, N) give f32 (..., N, M)."""
    cdef Tensor first = operand(a), second = operand(b)
    if c.ggml_is_quantized(first.node.type):  # the core would add a cast of its own, which `adopt` cannot take
        first = cast_to(first, c.GGML_TYPE_F32)
    cdef int rank = builtins.max(wider_rank(first, second), 2)
    return adopt(c.ggml_out_prod(draft_context, &first.node, &second.node), rank)
