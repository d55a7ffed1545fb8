// The ops of backward passes, and the optimizers' steps.
#include "record.h"

#define ANY X(N, M, 2)
#define LABELS ggml_soft_max(ctx, ANY)
#define YARN 64, 1000, 0.25f, 1, 1.1f, 32, 1

static tensor *param(tensor *t) {
    ggml_set_param(t);
    return t;
}

static void a_backward_pass(void) {
    tensor *w = param(X(N, M)), *b = param(X(M)),
           *hidden = ggml_silu(ctx, ggml_add(ctx, ggml_mul_mat(ctx, w, X(N, 4)), b));
    hidden = ggml_set_1d(ctx, hidden, b, hidden->nb[1]);
    tensor *loss =
        ggml_sum(ctx, ggml_sqr(ctx, ggml_acc(ctx, hidden, b, hidden->nb[1], hidden->nb[2], hidden->nb[3], 0)));
    struct ggml_cgraph *graph = ggml_new_graph_custom(ctx, 300, true);
    ggml_set_loss(loss);
    ggml_build_forward_expand(graph, loss);
    ggml_build_backward_expand(ctx, graph, NULL);
    ggml_graph_reset(graph);
    ggml_graph_compute_with_ctx(ctx, graph, n_threads);
    SHOW(USUAL, ggml_graph_get_grad(graph, w));
    SHOW(USUAL, ggml_graph_get_grad(graph, b));
    SAY(!ggml_graph_get_grad_acc(graph, w));
}

void gradient_ops(void) {
    OP(USUAL, ggml_cross_entropy_loss(ctx, ANY, LABELS));
    OP(USUAL, ggml_cross_entropy_loss_back(ctx, X(1), ANY, LABELS));
    OP(USUAL, ggml_silu_back(ctx, ANY, ANY));
    OP(USUAL, ggml_sigmoid_back(ctx, ANY, ANY));
    OP(USUAL, ggml_rms_norm_back(ctx, ANY, ANY, 0.1f));
    OP(SOFTMAX, ggml_soft_max_ext_back(ctx, ANY, LABELS, 0.4f, 0));
    OP(SOFTMAX, ggml_soft_max_ext_back_inplace(ctx, ANY, LABELS, 0.4f, 0));
    OP(USUAL, ggml_repeat_back(ctx, X(2 * N, M, 6), X(N, 1, 3)));
    OP(USUAL, ggml_get_rows_back(ctx, X(N, M), INDICES(4, M), X(N, 4)));
    OP(USUAL, ggml_rope_ext_back(ctx, X(24, 3, M), INDICES(99, M), NULL, 16, GGML_ROPE_TYPE_NEOX, YARN));
    OP(USUAL, ggml_rope_multi_back(ctx, X(24, 3, M), INDICES(99, 4 * M), NULL, 16, (int[]){3, 2, 2, 1},
                                   GGML_ROPE_TYPE_MROPE, YARN));
    OP(USUAL,
       ggml_im2col_back(ctx, X(3 * 3 * 2, N, M, 2), X(3, 3, 2, 4), (int64_t[]){N, M, 2, 2}, 1, 1, 1, 1, 1, 1, true));
    for (int op = GGML_OP_POOL_MAX; op <= GGML_OP_POOL_AVG; op++)
        OP(USUAL, ggml_pool_2d_back(ctx, ANY, X(2 * N, 2 * M, 2), op, 2, 2, 2, 2, 0, 0));
    OP(USUAL, ggml_opt_step_adamw(ctx, param(ANY), ANY, ANY, POSITIVE(N, M, 2), POSITIVE(7)));
    OP(USUAL, ggml_opt_step_sgd(ctx, param(ANY), ANY, POSITIVE(2)));
    CASE("a backward pass") a_backward_pass();
    CASE("attention's backward op") OWN(!ggml_flash_attn_back(ctx, ANY, ANY, ANY, ANY, false));
}
