# The building blocks of networks: norms, gates, softmax, rotary positions and attention.

ctypedef c.ggml_tensor *(*NormOp)(c.ggml_context *, c.ggml_tensor *, float) noexcept nogil


cdef Tensor normed(NormOp op, x, weight, bias, eps):
    cdef Tensor t = float_operand(x)
    cdef float floor = real(eps, "eps")
    t = adopt(op(draft_context, &t.node, floor), t.rank)
    t = t if weight is None else t * weight
    return t if bias is None else t + bias


def layer_norm(x: Operand, weight: Operand | None = None, bias: Operand | None = None, *, eps: float = 1e-5) -> Tensor:
    """Bring the last axis to mean 0 and variance 1, then scale and shift it."""
    return normed(c.ggml_norm, x, weight, bias, eps)


def rms_norm(x: Operand, weight: Operand | None = None, *, eps: float = 1e-5) -> Tensor:
    """Divide the last axis by its root mean square, then scale it."""
    return normed(c.ggml_rms_norm, x, weight, None, eps)


def l2_norm(x: Operand, *, eps: float = 1e-12) -> Tensor:
    """Divide the last axis by its length, or by `eps` if that is larger."""
    return normed(c.ggml_l2_norm, x, None, None, eps)


cdef dict GATES = {
    "silu": c.GGML_GLU_OP_SWIGLU,
    "relu": c.GGML_GLU_OP_REGLU,
    "gelu": c.GGML_GLU_OP_GEGLU,
    "gelu_erf": c.GGML_GLU_OP_GEGLU_ERF,
    "gelu_quick": c.GGML_GLU_OP_GEGLU_QUICK,
}


def glu(gate: Operand, up: Operand | None = None, *, activation: str = "silu") -> Tensor:
    """`activation(gate) * up`. Without `up`, the two are the first and second half of the last axis.

    The activation is "silu" (SwiGLU), "relu", "gelu", "gelu_erf" or "gelu_quick".
    """
    cdef c.ggml_glu_op op = choice(GATES, activation, "activation")
    cdef Tensor a = float_operand(gate), b
    if up is None:
        if a.node.ne[0] % 2:
            raise errors.ShapeError(f"glu: expected rows of even length, got shape {a.shape}")
        return adopt(c.ggml_glu(draft_context, &a.node, op, False), a.rank)
    b = float_operand(up)
    a = cast_to(a, promoted(a.node.type, b.node.type))
    return adopt(c.ggml_glu_split(draft_context, &a.node, &b.node, op), wider_rank(a, b))


def swiglu_oai(gate: Operand, up: Operand, *, alpha: float = 1.702, limit: float = 7.0) -> Tensor:
    """gpt-oss's gate: `g * sigmoid(alpha * g) * (clip(up, -limit, limit) + 1)`, with `g = minimum(gate, limit)`."""
    cdef Tensor a = float_operand(gate), b = float_operand(up)
    cdef float slope = real(alpha, "alpha"), bound = real(limit, "limit")
    a = cast_to(a, promoted(a.node.type, b.node.type))
    return adopt(c.ggml_swiglu_oai(draft_context, &a.node, &b.node, slope, bound), wider_rank(a, b))


cdef Tensor sinks_operand(sinks, Tensor scores):
    if sinks is None:
        return None
    cdef Tensor t = cast_to(operand(sinks), c.GGML_TYPE_F32)
    if t.shape != (scores.node.ne[2],):
        raise errors.ShapeError(f"expected {scores.node.ne[2]} sinks, one per head along axis -3, got shape {t.shape}")
    return t


cdef Tensor mask_operand(mask, tuple shape):
    if mask is None:
        return None
    if not isinstance(mask, Tensor) and checked_array(mask).dtype == np.bool_:
        mask = np.where(mask, 0, -np.inf)
    cdef Tensor t = any_tensor(mask)
    if t.node.type == c.GGML_TYPE_BOOL:
        t = where(t, 0.0, -math.inf)
    if is_integer(t.node.type):
        raise errors.DTypeError("a mask holds floats to add, with -inf to hide, or bools with False to hide")
    return stretched(t, shape)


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
    cdef Tensor t = floats(x)
    cdef Tensor bias = mask_operand(mask, t.shape)
    cdef float factor = real(scale, "scale"), alibi = real(max_bias, "max_bias")
    cdef Tensor extra = sinks_operand(sinks, t)
    if (alibi > 0 or extra is not None) and axis_in(axis, t.rank) != t.rank - 1:
        raise errors.ArgumentError("softmax: ALiBi and sinks run along the last axis")
    t, bias = axis_last(t, axis), (None if bias is None else axis_last(bias, axis))
    cdef c.ggml_tensor *draft = c.ggml_soft_max_ext(draft_context, &t.node, node_or_null(bias), factor, alibi)
    c.ggml_soft_max_add_sinks(draft, node_or_null(extra))
    return axis_back(draft, t, axis)


def causal_mask(scores: Operand, n_past: int = 0) -> Tensor:
    """Set `scores[..., i, j]` to -inf where `j > i + n_past`."""
    cdef Tensor t = float_operand(scores)
    cdef int offset = integer(n_past, "n_past", 0, INT32_MAX)
    return adopt(c.ggml_diag_mask_inf(draft_context, &t.node, offset), t.rank)


cdef dict PAIRINGS = {"adjacent": c.GGML_ROPE_TYPE_NORMAL, "halves": c.GGML_ROPE_TYPE_NEOX}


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
    cdef Tensor t = float_operand(x), places = operand(positions)
    cdef Tensor factors = None if freq_factors is None else float_operand(freq_factors)
    if t.rank < 3:
        raise errors.ShapeError(f"rope: expected shape (..., tokens, heads, size), got {t.shape}")
    cdef int mode = choice(PAIRINGS, pairing, "pairing")
    cdef int[4] counts = [0, 0, 0, 0]
    if sections is not None:
        if not isinstance(sections, (list, tuple)) or len(sections) != 4 or mode != c.GGML_ROPE_TYPE_NEOX:
            raise errors.ArgumentError("rope: expected a list of four sections, with pairing='halves'")
        if places.rank != 2 or len(places) != 4:
            raise errors.ShapeError(f"rope: with sections, expected positions of shape (4, tokens), got {places.shape}")
        counts, places = [integer(size, "a section", 0, INT32_MAX) for size in sections], places.flatten()
        mode = c.GGML_ROPE_TYPE_IMROPE if flag(interleaved, "interleaved") else c.GGML_ROPE_TYPE_MROPE
    elif flag(interleaved, "interleaved"):
        raise errors.ArgumentError("rope: interleaved needs sections")
    cdef int turning = integer(t.node.ne[0] if n_dims is None else n_dims, "n_dims", 0, INT32_MAX)
    cdef int trained = 0 if yarn_context is None else integer(yarn_context, "yarn_context", 1, INT32_MAX)
    cdef float base = real(freq_base, "freq_base"), scale = real(freq_scale, "freq_scale")
    cdef float gain = real(attn_factor, "attn_factor")
    cdef float fast = real(beta_fast, "beta_fast"), slow = real(beta_slow, "beta_slow")
    return adopt(c.ggml_rope_multi(
        draft_context, &t.node, &places.node, node_or_null(factors), turning, counts, mode, trained, base, scale,
        1 if trained else 0, gain, fast, slow), t.rank)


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
    cdef Tensor queries = float_operand(q), keys = float_operand(k), values = float_operand(v)
    if not 2 <= keys.rank == values.rank <= queries.rank:
        raise errors.ShapeError(
            f"attention: expected (..., tokens, size), got {queries.shape}, {keys.shape} and {values.shape}")
    cdef Tensor table = None if pages is None else operand(pages)
    n_queries = queries.node.ne[1]
    n_keys = keys.node.ne[1] if table is None else table.node.ne[0] * ext.GGML_PAGE_ROWS
    if flag(causal, "causal") and positions is None:
        positions = np.arange(n_keys - n_queries, n_keys).clip(-1)
    cdef Tensor bias = mask_operand(mask, (*queries.shape[:-1], n_keys))
    cdef Tensor first = None if starts is None else operand(starts)
    cdef Tensor last = None if positions is None else operand(positions)
    cdef float factor = 1 / math.sqrt(queries.node.ne[0] or 1) if scale is None else real(scale, "scale")
    cdef float alibi = real(max_bias, "max_bias"), cap = real(softcap, "softcap")
    cdef Tensor extra = sinks_operand(sinks, queries)
    cdef c.ggml_tensor *draft = ext.ggml_flash_attn_paged(
        draft_context, &queries.node, &keys.node, &values.node, node_or_null(bias), node_or_null(first),
        node_or_null(last), node_or_null(table), factor, alibi, cap)
    c.ggml_flash_attn_ext_add_sinks(draft, node_or_null(extra))
    cdef Tensor result = adopt(draft, 4 if queries.rank == 4 else 3)
    return result[:, 0] if queries.rank == 2 else swapaxes(result, -2, -3)
