# What each step of a plan costs.

cdef object stored_size(const c.ggml_tensor *node):
    return builtins.min(c.ggml_nbytes(node), c.ggml_row_size(node.type, c.ggml_nelements(node))) if node else 0


cdef tuple cost_of(const c.ggml_tensor *node):
    """Bytes read and written, and arithmetic operations."""
    cdef const c.ggml_tensor *first = node.src[0]
    if node.op == c.GGML_OP_GET_ROWS:
        n_bytes = c.ggml_row_size(first.type, c.ggml_nelements(node)) + stored_size(node)
    elif node.op == c.GGML_OP_SET_ROWS:
        n_bytes = c.ggml_row_size(node.type, c.ggml_nelements(first)) + stored_size(first)
    else:
        n_bytes = stored_size(node) + builtins.sum([stored_size(node.src[i]) for i in range(<int>c.GGML_MAX_SRC)])
    return n_bytes, int(ext.ggml_count_operations(node))


cdef object profile_of(c.ggml_cgraph *fused, list times):
    cdef c.ggml_tensor *node
    steps = []
    for i, nanoseconds in enumerate(times):
        node = c.ggml_graph_node(fused, i)
        if nanoseconds >= 0:
            shape = tuple(np.trim_zeros(np.array(node.ne)[::-1] - 1, "f") + 1)
            op = text_of(c.ggml_op_desc(node)).lower()
            steps.append(ProfileStep(op, text_of(node.name), tuple(map(int, shape)), nanoseconds / 1e9, *cost_of(node)))
        elif node.op == c.GGML_OP_MUL_MAT and c.ggml_nelements(node):  # it ran with the step before
            n_bytes, operations = cost_of(node)
            steps[-1] = steps[-1]._replace(
                n_bytes=steps[-1].n_bytes + n_bytes, operations=steps[-1].operations + operations)
    return Profile(tuple(steps))
