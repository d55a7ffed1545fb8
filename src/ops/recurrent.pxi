# Recurrent layers. They take several sequences of one length at once.

cdef Tensor with_axes(value, str name, tuple axes):
    cdef Tensor t = float_operand(value)
    if t.rank != len(axes):
        raise errors.ShapeError(f"expected {name} of shape ({', '.join(axes)}), got {t.shape}")
    return t


cdef Tensor with_key_axis(value, str name, tuple axes):
    """For decays, which may have one more axis, along the key."""
    cdef Tensor t = float_operand(value)
    return t if t.rank == len(axes) + 1 else with_axes(t, name, axes)[..., None]


cdef tuple output_and_state(Tensor both, tuple shape, tuple state_shape):
    size = math.prod(shape)
    flat = both.flatten()
    return flat[:size].reshape(shape), flat[size:].reshape(state_shape)


def ssm_conv(x: Operand, weight: Operand) -> Tensor:
    """Convolve each channel with its own `weight`, of shape (channels, taps), giving f32 (sequences, tokens, channels).

    `x` is (sequences, taps - 1 + tokens, channels): it starts with the inputs that came before the first token.
    """
    cdef Tensor t = swapaxes(with_axes(x, "x", ("sequences", "tokens", "channels")), 1, 2)
    cdef Tensor taps = with_axes(weight, "weight", ("channels", "taps"))
    return adopt(c.ggml_ssm_conv(draft_context, &t.node, &taps.node), 3)


def ssm_scan(state: Operand, x: Operand, dt: Operand, A: Operand, B: Operand, C: Operand) -> tuple[Tensor, Tensor]:
    """Mamba's scan. It returns `y`, in the shape of `x`, and the last state.

    With `d = softplus(dt)`, each token makes a head's state `state * exp(d * A) + d * outer(x, B)`, and its `y` is
    `state @ C`. `state` is (sequences, heads, head size, state size), `x` is (sequences, tokens, heads, head size) and
    `dt` is (sequences, tokens, heads). `A` is (heads,) or (heads, state size). `B` and `C` are (sequences, tokens,
    groups, state size), and each group serves consecutive heads.
    """
    cdef Tensor first = with_axes(state, "state", ("sequences", "heads", "head size", "state size"))
    cdef Tensor values = with_axes(x, "x", ("sequences", "tokens", "heads", "head size"))
    cdef Tensor steps = with_axes(dt, "dt", ("sequences", "tokens", "heads")), rates = with_key_axis(A, "A", ("heads",))
    cdef Tensor keys = with_axes(B, "B", ("sequences", "tokens", "groups", "state size"))
    cdef Tensor queries = with_axes(C, "C", ("sequences", "tokens", "groups", "state size"))
    if len(first) != len(values):
        raise errors.ShapeError(f"ssm_scan: state {first.shape} and x {values.shape} differ in their sequences")
    cdef Tensor slots = operand(np.arange(len(first), dtype=np.int32))
    cdef Tensor both = adopt(c.ggml_ssm_scan(
        draft_context, &first.node, &values.node, &steps.node, &rates.node, &keys.node, &queries.node, &slots.node, 1),
        1)
    return output_and_state(both, values.shape, first.shape)


def gated_delta_net(
    state: Operand, q: Operand, k: Operand, v: Operand, g: Operand, beta: Operand
) -> tuple[Tensor, Tensor]:
    """Linear attention by the gated delta rule. It returns `y`, in the shape of `v`, and the last state.

    Each token multiplies a head's state by `exp(g)` and adds `beta * outer(v - state @ k, k)`. Its `y` is
    `state @ q / sqrt(size)`. `state` is (sequences, heads, size, size) and `v` is (sequences, tokens, heads, size).
    `q` and `k` may have fewer heads, which are used in turn: head h reads `h % groups`. `beta` is (sequences, tokens,
    heads), and so is `g`, unless it has a last axis along the key.
    """
    cdef Tensor first = with_axes(state, "state", ("sequences", "heads", "size", "size"))
    cdef Tensor queries = with_axes(q, "q", ("sequences", "tokens", "groups", "size"))
    cdef Tensor keys = with_axes(k, "k", ("sequences", "tokens", "groups", "size"))
    cdef Tensor values = with_axes(v, "v", ("sequences", "tokens", "heads", "size"))
    cdef Tensor rates = with_key_axis(g, "g", ("sequences", "tokens", "heads"))
    cdef Tensor gains = with_axes(beta, "beta", ("sequences", "tokens", "heads"))[..., None]
    cdef Tensor both = adopt(c.ggml_gated_delta_net(
        draft_context, &queries.node, &keys.node, &values.node, &rates.node, &gains.node, &first.node, 1), 2)
    return output_and_state(both, values.shape, first.shape)
