# Getting at the values of a tensor that nobody has computed.

cdef enum:
    MAX_PRINTED_SIZE = 1 << 28  # elements


cdef object computed_now(Tensor t):
    """It is not kept as the result, so that it follows the variables."""
    cdef Graph graph = Graph(t)
    if graph.inputs or any([ext.ggml_write_target(&(<Tensor>node).node) != NULL for node in graph.nodes]):
        reason = "an input keeps no value" if t.kind == INPUT else "it needs inputs or writes, so compute it first"
        raise errors.StateError(f"{t!r} has no value: {reason}")
    (values,) = graph.compute()
    contents, t.result = t.result, None
    return values if contents is None else contents


cdef str printed(Tensor t):
    try:
        return repr(t) if t.size > MAX_PRINTED_SIZE else str(t.numpy())
    except errors.StateError:
        return repr(t)


cdef object numpy_call(function, arguments, options):
    """Some of NumPy's functions work on a lazy tensor through its methods. The others get its values."""
    plain_call = np.empty(0).__array_function__
    try:
        return plain_call(function, (np.ndarray,), arguments, options)
    except TypeError:
        arguments = tuple([one.numpy() if isinstance(one, Tensor) else one for one in arguments])
    return plain_call(function, (np.ndarray,), arguments, options)
