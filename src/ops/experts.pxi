# Mixtures of experts.

def mul_mat_id(experts: Operand, x: Operand, ids: Operand) -> Tensor:
    """Multiply each token by the experts that it chose, giving f32 (tokens, chosen, outputs).

    `experts` is (experts, outputs, inputs) in any type, and `ids` is (tokens, chosen). `x` is (tokens, inputs) or, with
    an input for each choice, (tokens, chosen, inputs). Only the chosen experts are read, and an id of -1 gives zeros.
    """
    cdef Tensor weights = operand(experts), inputs = float_operand(x), choices = operand(ids)
    if weights.rank != 3 or inputs.rank not in (2, 3) or choices.rank != 2:
        raise errors.ShapeError(
            "mul_mat_id: expected (experts, outputs, inputs), (tokens, ..., inputs) and (tokens, chosen), "
            f"got {weights.shape}, {inputs.shape} and {choices.shape}")
    if inputs.rank == 2:
        inputs = inputs[:, None]
    return adopt(c.ggml_mul_mat_id(draft_context, &weights.node, &inputs.node, &choices.node), 3)


def add_id(x: Operand, biases: Operand, ids: Operand) -> Tensor:
    """`x + biases[ids]` for (tokens, chosen, size), (experts, size) and (tokens, chosen). An id of -1 adds nothing."""
    cdef Tensor t = float_operand(x), rows = float_operand(biases), choices = operand(ids)
    return adopt(c.ggml_add_id(draft_context, &t.node, &rows.node, &choices.node), t.rank)
