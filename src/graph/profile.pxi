# What each step of a plan costs.

cdef str STEP_COST = "i8,f8,f8"  # ggml_step_cost, as a NumPy dtype


cdef object profile_of(c.ggml_cgraph *fused, list costs):
    cdef c.ggml_tensor *node
    steps = []
    for i, (nanoseconds, n_bytes, operations) in enumerate(costs):
        if nanoseconds < 0:
            continue
        node = c.ggml_graph_node(fused, i)
        shape = tuple(map(int, np.trim_zeros(np.array(node.ne)[::-1] - 1, "f") + 1))
        op = text_of(c.ggml_op_desc(node)).lower()
        steps.append(ProfileStep(op, text_of(node.name), shape, nanoseconds / 1e9, int(n_bytes), int(operations)))
    return Profile(tuple(steps))
