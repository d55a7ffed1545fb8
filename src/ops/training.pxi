# Gradients, the loss of a classifier, and the nodes with which optimizers update a parameter.

def grad(loss: Tensor, tensors: Iterable[Tensor], *, allow_unused: bool = False) -> tuple[Tensor, ...]:
    """The f32 gradient of a loss of one element with respect to each of the tensors, in its shape.

    They are lazy tensors like any other, and have gradients in turn. A tensor that the loss does not vary with raises
    or, with `allow_unused`, gets zeros.
    """
    wanted = tensors_in(tensors, "tensors")
    if not isinstance(loss, Tensor):
        raise errors.DTypeError(f"the loss must be a Tensor, got {type(loss).__name__}")
    cdef Tensor total = any_tensor(loss)
    cdef bint allows_unused = flag(allow_unused, "allow_unused")
    nodes = np.array([[<uintptr_t>&any_tensor(t).node for t in wanted]] * 2, np.uintp)
    cdef c.ggml_tensor **targets = <c.ggml_tensor **>address_of(nodes)
    cdef c.ggml_tensor **gradients = targets + len(wanted)
    cdef Drafts drafts = Drafts(1024)
    while not ext.ggml_gradients(drafts.context, &total.node, targets, len(wanted), allows_unused, gradients):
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
