# Gradients, the loss of a classifier, random numbers, and the nodes with which optimizers update a parameter.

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
    wanted = tensors_in(tensors, "tensors")
    if not isinstance(loss, Tensor):
        raise errors.DTypeError(f"the loss must be a Tensor, got {type(loss).__name__}")
    cdef Tensor total = any_tensor(loss)
    cdef int flags = ext.GGML_GRADIENT_ALLOW_UNUSED if flag(allow_unused, "allow_unused") else 0
    flags |= 0 if flag(precise, "precise") else ext.GGML_GRADIENT_ROUNDED
    flags |= ext.GGML_GRADIENT_RECOMPUTED if flag(recompute, "recompute") else 0
    nodes = np.array([[<uintptr_t>&any_tensor(t).node for t in wanted]] * 2, np.uintp)
    cdef c.ggml_tensor **targets = <c.ggml_tensor **>address_of(nodes)
    cdef c.ggml_tensor **gradients = targets + len(wanted)
    cdef Drafts drafts = Drafts(1024)
    while not ext.ggml_gradients_ext(drafts.context, &total.node, targets, len(wanted), flags, gradients):
        error = core_error()
        if not drafts.is_full():
            raise error
        drafts = Drafts(4 * drafts.size // c.ggml_tensor_overhead())
    drafts.take_all()
    return tuple([drafts.result(gradients[i], wanted[i].shape) for i in range(len(wanted))])


def stop_gradient(x: Operand) -> Tensor:
    """The same values, which `grad` treats as constants."""
    cdef Tensor t = any_tensor(x)
    return with_shape(ext.ggml_detach(draft_context, &t.node), t.shape)


def log_softmax(x: Operand, axis: int = -1) -> Tensor:
    """`log(softmax(x))`, without the underflow."""
    cdef Tensor t = axis_last(floats(x), axis)
    return axis_back(ext.ggml_log_soft_max(draft_context, &t.node), t, axis)


def cross_entropy(logits: Operand, labels: Operand, *, reduction: str = "mean") -> Tensor:
    """The loss of logits of shape (..., classes), given integer labels of shape (...) or probabilities like the logits.

    A negative label, such as -100, is left out. `reduction` is "mean", "sum" or "none".
    """
    choice(dict.fromkeys(("mean", "sum", "none")), reduction, "reduction")
    cdef Tensor scores = log_softmax(cast_to(operand(logits), c.GGML_TYPE_F32)), wanted = operand(labels)
    shape, is_index = scores.shape, is_integer(wanted.node.type)
    if wanted.shape != (shape[:-1] if is_index else shape):
        raise errors.ShapeError(
            f"cross_entropy: logits of shape {shape} need integer labels of shape {shape[:-1]} or probabilities of "
            f"their own shape, got {wanted.dtype}{list(wanted.shape)}")
    weights, count = wanted, math.prod(shape[:-1])
    if is_index:
        weights = step(wanted.astype("f32") + 1)[..., None]
        scores, wanted = reshaped(scores, (count, shape[-1], 1)), reshaped(maximum(wanted, 0), (count, 1))
        scores = adopt(c.ggml_get_rows(draft_context, &scores.node, &wanted.node), 3).reshape(weights.shape)
        count = weights.sum()
    terms = clip(scores, np.finfo(np.float32).min, math.inf) * weights  # a weight of 0 may meet a logit of -inf
    return -terms.sum(-1) if reduction == "none" else -terms.sum() / (count if reduction == "mean" else 1)


def _random_uniform(count: Tensor, shape: Shape, key0: int, key1: int) -> Tensor:
    """See ggml_random_uniform."""
    sizes = shape_from(shape)
    cdef Tensor t = any_tensor(count)
    cdef int64_t n = math.prod(sizes) if math.prod(sizes) < 2 ** 62 else 1 << 62
    return reshaped(adopt(ext.ggml_random_uniform(draft_context, &t.node, n, key0, key1), 1), sizes)


def _gradient_rules() -> dict[str, bool | str]:
    """For each op: True, or the reason why it has no gradient. False means that it has neither."""
    cdef const char *reason
    rules = {}
    for op in range(<int>c.GGML_OP_COUNT):
        reason = ext.ggml_op_why_no_gradient(<c.ggml_op>op)
        name = text_of(c.ggml_op_name(<c.ggml_op>op)).lower()
        rules[name] = text_of(reason) if reason else ext.ggml_op_has_gradient(<c.ggml_op>op)
    return rules


def _sgd_step(parameter: Tensor, gradient: Tensor, settings: Tensor) -> Tensor:
    """The parameter's new version. The settings are the learning rate and the decay."""
    cdef Tensor w = writable(parameter), g = apart_from(any_tensor(gradient), w), s = operand(settings)
    return with_shape(c.ggml_opt_step_sgd(draft_context, &w.node, &g.node, &s.node), w.shape)


def _adamw_step(parameter: Tensor, gradient: Tensor, mean: Tensor, variance: Tensor, settings: Tensor) -> Tensor:
    """The parameter's new version. The settings are those of ggml_opt_step_adamw."""
    cdef Tensor w = writable(parameter), g = any_tensor(gradient), s = operand(settings)
    cdef Tensor m = writable(mean), v = writable(variance)
    cdef Drafts drafts = Drafts(3)
    cdef c.ggml_tensor *written = c.ggml_opt_step_adamw(drafts.context, &w.node, &g.node, &m.node, &v.node, &s.node)
    if not written:
        raise core_error()
    drafts.take_all()
    return tensor_at(drafts.moved(written))
