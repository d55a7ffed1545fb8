// Makes nodes of every op from random operands and parameters, as a damaged saved graph could, and computes those that
// pass their op's check. Each tensor has an allocation of its own, so that the sanitizers see any stray access.
#include "check.h"
#include "ggml-cpu.h"
#include "ops/op.h"

enum { ATTEMPTS = 40000, ENOUGH = 150, MAX_BYTES = 1 << 16 };

static uint64_t state = 1;

static size_t below(size_t count) {
    state = state * UINT64_C(6364136223846793005) + 1;
    return (state >> 33) % count;
}

#define ONE_OF(type, ...) ((type[]){__VA_ARGS__})[below(sizeof((type[]){__VA_ARGS__}) / sizeof(type))]

// Lengths come from a few, so that those of different operands often agree.
static ggml_tensor *operand(ggml_context *ctx, const int64_t *lengths) {
    int64_t ne[GGML_MAX_DIMS];
    for (int i = 0; i < GGML_MAX_DIMS; i++) ne[i] = lengths[below(3)];
    enum ggml_type type = below(3)
                              ? GGML_TYPE_F32
                              : ONE_OF(int, GGML_TYPE_F16, GGML_TYPE_I32, GGML_TYPE_I32, GGML_TYPE_I8, GGML_TYPE_BOOL);
    ggml_tensor *t = ggml_new_tensor(ctx, type, 1 + (int)below(GGML_MAX_DIMS), ne);
    return below(5) ? t : ggml_transpose(ctx, t);
}

static ggml_tensor *random_node(ggml_context *ctx, enum ggml_op op) {
    const struct ggml_op_row *row = ggml_op_row(op);
    const int64_t lengths[] = {1, ONE_OF(int, 1, 1, 2, 3), ONE_OF(int, 0, 1, 2, 3, 4, 8, 9)};
    ggml_tensor draft = {.op = op, .type = ONE_OF(int, GGML_TYPE_F32, GGML_TYPE_F16)};
    for (int i = 0; i < GGML_MAX_DIMS; i++) draft.ne[i] = lengths[below(3)];
    for (int s = 0; s < row->n_operands + row->n_optional; s++)
        if (s < row->n_operands || below(2)) draft.src[s] = operand(ctx, lengths);
    for (int i = 0; i < row->n_parameters; i++)
        draft.op_params[i] = below(4)
                                 ? (int32_t)below(2)
                                 : ONE_OF(int32_t, 1, 2, 2, 3, 4, 8, -1, 256, 513, INT32_MIN, 0x3F800000, INT32_MAX);
    return ggml_emit(ctx, &draft, (row->flags & OP_ALWAYS_WRITES) != 0);
}

static void compute(ggml_context *ctx, ggml_tensor *node) {
    for (ggml_tensor *t = ggml_get_first_tensor(ctx); t; t = ggml_get_next_tensor(ctx, t)) {
        t->data = t->view_src ? (char *)t->view_src->data + t->view_offs : calloc(MAX(ggml_nbytes(t), 1), 1);
        for (int i = 0; t->op == GGML_OP_NONE && i < ggml_nelements(t); i++)
            ggml_set_i32_1d(t, i, below(9) ? (int)below(2) : ONE_OF(int, -2, -1, 3, 99));
    }
    ggml_cgraph *graph = ggml_graph_from_outputs(&node, 1);
    ggml_clear_error();
    CHECK(ggml_graph_compute_with_ctx(ctx, graph, 1) == GGML_STATUS_SUCCESS || ggml_last_error());
    ggml_graph_free(graph);
    for (ggml_tensor *t = ggml_get_first_tensor(ctx); t; t = ggml_get_next_tensor(ctx, t))
        if (!t->view_src) free(t->data);
}

static bool may_be_slow(const ggml_tensor *node) {
    bool counts_rounds = node->op == GGML_OP_SLEEP || node->op == GGML_OP_DSV4_HC_COMB;
    return ggml_nbytes(node) > MAX_BYTES || (counts_rounds && MAX(node->op_params[0], node->op_params[1]) > 999);
}

int main(void) {
    ggml_log_set(log_nothing, NULL);
    ggml_context *ctx = ggml_init((struct ggml_init_params){1 << 16, NULL, true});
    int n_reached = 0;
    for (int op = 1; op < GGML_OP_COUNT; op++) {
        bool holds_a_function = op >= GGML_OP_MAP_CUSTOM1 && op <= GGML_OP_CUSTOM;
        if (!ggml_op_row(op)->check || holds_a_function) continue;
        int n_computed = 0;
        for (int i = 0; i < ATTEMPTS && n_computed < ENOUGH; i++, ggml_reset(ctx)) {
            ggml_tensor *node = random_node(ctx, op);
            if (node && !may_be_slow(node)) compute(ctx, node), n_computed++;
        }
        n_reached += n_computed > 0;
    }
    CHECK(n_reached > 90);
    ggml_free(ctx);
    return 0;
}
