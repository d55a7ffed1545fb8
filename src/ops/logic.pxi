# Comparisons, bits, and choosing by a condition.

cdef tuple of_one_type(left, right):
    """A number takes the type of the tensor beside it, as far as it is of the same kind."""
    cdef Tensor a, b
    cdef c.ggml_type dtype
    if is_number(left) and not is_number(right):
        return of_one_type(right, left)[::-1]
    a = any_tensor(left)
    if is_number(right) and not is_number(left) and type(right) is not bool:
        a = widened_for(a, right)
        b = number_beside(right, a, False)
        dtype = a.node.type if is_integer(a.node.type) == is_integer(b.node.type) else c.GGML_TYPE_F32
    else:
        b = any_tensor(right)
        dtype = a.node.type if type(right) is bool else promoted(a.node.type, b.node.type)
    if not ((is_float(a.node.type) or is_integer(a.node.type)) and (is_float(b.node.type) or is_integer(b.node.type))):
        raise errors.DTypeError(f"expected f32, f16, bf16, integers or bools, got {a.dtype} and {b.dtype}; cast first")
    return cast_to(a, dtype), cast_to(b, dtype)


cdef Tensor compared(ext.ggml_comparison comparison, left, right):
    cdef Tensor a, b
    a, b = comparable(left), comparable(right)
    if not (is_integer(a.node.type) and is_integer(b.node.type)):  # those are compared exactly, whatever their types
        a, b = of_one_type(left if is_number(left) else a, right if is_number(right) else b)
    shape = common_shape([a.shape, b.shape])
    if len(shape) > 4:
        a, b = narrowed([a, b], shape)
        return reshaped(compared(comparison, a, b), shape)
    a = stretched(a, shape)
    return adopt(ext.ggml_compare(draft_context, &a.node, &b.node, comparison), len(shape))


cdef Tensor comparable(value):
    if not is_number(value):
        return any_tensor(value)
    is_whole = not isinstance(value, (float, np.floating)) and INT64_MIN <= int(value) <= INT64_MAX
    return scalar(value, c.GGML_TYPE_I64) if is_whole else scalar(as_float(value, "a number"), c.GGML_TYPE_F32)


cdef object equality(ext.ggml_comparison comparison, Tensor t, other):
    """For == and !=. Python answers for what could be no operand, such as None or a string."""
    if isinstance(other, (Tensor, int, float, list, tuple, np.ndarray, np.number, np.bool_)):
        return compared(comparison, t, other)
    return NotImplemented


def equal(a: Operand, b: Operand) -> Tensor:
    """`a == b`, as bools."""
    return compared(ext.GGML_EQUAL, a, b)


def not_equal(a: Operand, b: Operand) -> Tensor:
    """`a != b`."""
    return compared(ext.GGML_NOT_EQUAL, a, b)


def less(a: Operand, b: Operand) -> Tensor:
    """`a < b`."""
    return compared(ext.GGML_LESS, a, b)


def less_equal(a: Operand, b: Operand) -> Tensor:
    """`a <= b`."""
    return compared(ext.GGML_LESS_EQUAL, a, b)


def greater(a: Operand, b: Operand) -> Tensor:
    """`a > b`."""
    return compared(ext.GGML_LESS, b, a)


def greater_equal(a: Operand, b: Operand) -> Tensor:
    """`a >= b`."""
    return compared(ext.GGML_LESS_EQUAL, b, a)


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """`a` where the condition is true or not zero, and `b` elsewhere."""
    cdef Tensor flags = cast_to(any_tensor(condition), c.GGML_TYPE_BOOL), chosen, other
    chosen, other = of_one_type(a, b)
    shape = common_shape([flags.shape, chosen.shape, other.shape])
    if len(shape) > 4:
        return reshaped(where(*narrowed([flags, chosen, other], shape)), shape)
    flags, chosen, other = stretched(flags, shape), stretched(chosen, shape), stretched(other, shape)
    return adopt(ext.ggml_where(draft_context, &flags.node, &chosen.node, &other.node), len(shape))


# ---- Bits

cdef Tensor bitwise(BinaryOp op, left, right):
    """Two bools give a bool."""
    cdef Tensor a, b
    a, b = of_one_type(left, right)
    shape = common_shape([a.shape, b.shape])
    if len(shape) > 4:
        a, b = narrowed([a, b], shape)
        return reshaped(bitwise(op, a, b), shape)
    a = stretched(a, shape)
    return adopt(op(draft_context, &a.node, &b.node), len(shape))


def bitwise_and(a: Operand, b: Operand) -> Tensor:
    """`a & b`, for integers and bools."""
    return bitwise(ext.ggml_bit_and, a, b)


def bitwise_or(a: Operand, b: Operand) -> Tensor:
    """`a | b`."""
    return bitwise(ext.ggml_bit_or, a, b)


def bitwise_xor(a: Operand, b: Operand) -> Tensor:
    """`a ^ b`."""
    return bitwise(ext.ggml_bit_xor, a, b)


def invert(x: Operand) -> Tensor:
    """`~x`: each bit of an integer flipped, or the opposite of a bool."""
    cdef Tensor t = any_tensor(x)
    if not is_integer(t.node.type):
        raise errors.DTypeError(f"invert: expected integers or bools, got {t.dtype}")
    return bitwise(ext.ggml_bit_xor, t, cast_to(scalar(-1, c.GGML_TYPE_I64), t.node.type))


def left_shift(a: Operand, b: Operand) -> Tensor:
    """`a << b`."""
    return combine(ext.ggml_shift_left, a, b)


def right_shift(a: Operand, b: Operand) -> Tensor:
    """`a >> b`."""
    return combine(ext.ggml_shift_right, a, b)
