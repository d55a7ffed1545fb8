# Element-wise functions. Integers become f32, except where the result is a whole number too.

ctypedef c.ggml_tensor *(*UnaryOp)(c.ggml_context *, c.ggml_tensor *) noexcept nogil


cdef Tensor mapped(UnaryOp op, Tensor t):
    return shaped_like(op(draft_context, &t.node), t)


cdef Tensor unary(c.ggml_unary_op op, x):
    cdef Tensor t = floats(x)
    return shaped_like(c.ggml_unary(draft_context, &t.node, op), t)


cdef object choice(dict options, value, str what):
    if not (isinstance(value, str) and value in options):
        raise errors.ArgumentError(f"{what} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return options[value]


def negative(x: Operand) -> Tensor:
    """`-x`."""
    cdef Tensor t = any_tensor(x)
    if is_mask(t):
        raise errors.DTypeError("bools have no negative; use `~`, or cast them to a type of numbers")
    return 0 - t if is_integer(t.node.type) else unary(c.GGML_UNARY_OP_NEG, t)


def absolute(x: Operand) -> Tensor:
    """`abs(x)`."""
    cdef Tensor t = any_tensor(x)
    if is_unsigned(t.node.type):
        return t
    return maximum(t, -t) if is_integer(t.node.type) else unary(c.GGML_UNARY_OP_ABS, t)


def sign(x: Operand) -> Tensor:
    """-1, 0 or 1."""
    cdef Tensor t = any_tensor(x)
    if is_unsigned(t.node.type):
        return step(t)
    return clip(t, -1, 1) if is_integer(t.node.type) else unary(c.GGML_UNARY_OP_SGN, t)


def step(x: Operand) -> Tensor:
    """1 where x > 0, and 0 elsewhere."""
    cdef Tensor t = any_tensor(x)
    if is_mask(t):
        return t
    return clip(t, 0, 1) if is_integer(t.node.type) else unary(c.GGML_UNARY_OP_STEP, t)


def square(x: Operand) -> Tensor:
    """`x * x`."""
    cdef Tensor t = any_tensor(x)
    if is_mask(t):
        return cast_to(t, c.GGML_TYPE_I8)  # as in NumPy
    return t * t if is_integer(t.node.type) else mapped(c.ggml_sqr, t)


def relu(x: Operand) -> Tensor:
    """`maximum(x, 0)`."""
    cdef Tensor t = any_tensor(x)
    return maximum(t, 0) if is_integer(t.node.type) else unary(c.GGML_UNARY_OP_RELU, t)


def floor(x: Operand) -> Tensor:
    """Round down."""
    cdef Tensor t = any_tensor(x)
    return t if is_integer(t.node.type) else unary(c.GGML_UNARY_OP_FLOOR, t)


def ceil(x: Operand) -> Tensor:
    """Round up."""
    cdef Tensor t = any_tensor(x)
    return t if is_integer(t.node.type) else unary(c.GGML_UNARY_OP_CEIL, t)


def trunc(x: Operand) -> Tensor:
    """Round toward zero."""
    cdef Tensor t = any_tensor(x)
    return t if is_integer(t.node.type) else unary(c.GGML_UNARY_OP_TRUNC, t)


def round(x: Operand) -> Tensor:
    """Round to the nearest whole number, and halves to the even one, as NumPy does."""
    cdef Tensor t = any_tensor(x)
    return t if is_integer(t.node.type) else unary(c.GGML_UNARY_OP_ROUND_EVEN, t)


def sqrt(x: Operand) -> Tensor:
    """The square root."""
    return mapped(c.ggml_sqrt, floats(x))


def log(x: Operand) -> Tensor:
    """The natural logarithm."""
    return mapped(c.ggml_log, floats(x))


def log1p(x: Operand) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    return unary(c.GGML_UNARY_OP_LOG1P, x)


def erf(x: Operand) -> Tensor:
    """The error function."""
    return unary(c.GGML_UNARY_OP_ERF, x)


def sin(x: Operand) -> Tensor:
    """The sine."""
    return mapped(c.ggml_sin, floats(x))


def cos(x: Operand) -> Tensor:
    """The cosine."""
    return mapped(c.ggml_cos, floats(x))


def exp(x: Operand) -> Tensor:
    """`e ** x`."""
    return unary(c.GGML_UNARY_OP_EXP, x)


def expm1(x: Operand) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    return unary(c.GGML_UNARY_OP_EXPM1, x)


def tanh(x: Operand) -> Tensor:
    """The hyperbolic tangent."""
    return unary(c.GGML_UNARY_OP_TANH, x)


def sigmoid(x: Operand) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return unary(c.GGML_UNARY_OP_SIGMOID, x)


def silu(x: Operand) -> Tensor:
    """`x * sigmoid(x)`."""
    return unary(c.GGML_UNARY_OP_SILU, x)


def elu(x: Operand) -> Tensor:
    """x where it is positive, and `expm1(x)` elsewhere."""
    return unary(c.GGML_UNARY_OP_ELU, x)


def softplus(x: Operand) -> Tensor:
    """`log(1 + exp(x))`."""
    return unary(c.GGML_UNARY_OP_SOFTPLUS, x)


def hardsigmoid(x: Operand) -> Tensor:
    """`clip(x / 6 + 0.5, 0, 1)`."""
    return unary(c.GGML_UNARY_OP_HARDSIGMOID, x)


def hardswish(x: Operand) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return unary(c.GGML_UNARY_OP_HARDSWISH, x)


def gelu(x: Operand) -> Tensor:
    """GELU in its tanh form, as in ggml."""
    return unary(c.GGML_UNARY_OP_GELU, x)


def gelu_erf(x: Operand) -> Tensor:
    """The exact GELU, which is PyTorch's default."""
    return unary(c.GGML_UNARY_OP_GELU_ERF, x)


def gelu_quick(x: Operand) -> Tensor:
    """`x * sigmoid(1.702 * x)`."""
    return unary(c.GGML_UNARY_OP_GELU_QUICK, x)


def leaky_relu(x: Operand, negative_slope: float = 0.01) -> Tensor:
    """x where it is positive, and `negative_slope * x` elsewhere."""
    cdef Tensor t = floats(x)
    cdef float slope = real(negative_slope, "negative_slope")
    return shaped_like(c.ggml_leaky_relu(draft_context, &t.node, slope, False), t)


cdef inline bint is_plain_bound(bound) except -1:
    return bound is None or (is_number(bound) and bound == bound)


def clip(x: Operand, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    """Limit to a range. A bound may be None, a number or a tensor."""
    cdef Tensor t = any_tensor(x), limited
    cdef float least, most
    if is_float(t.node.type) and is_plain_bound(low) and is_plain_bound(high):
        least = -math.inf if low is None else as_float(low, "low")
        most = math.inf if high is None else as_float(high, "high")
        return shaped_like(c.ggml_clamp(draft_context, &t.node, least, most), t)
    # On a bound, x gets the whole gradient, where `maximum` and `minimum` would give it half.
    if low is not None:
        limited = maximum(t, low)
        t = where(equal(t, limited), t, limited) if is_float(t.node.type) else limited
    if high is not None:
        limited = minimum(t, high)
        t = where(equal(t, limited), t, limited) if is_float(t.node.type) else limited
    return t
