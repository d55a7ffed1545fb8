// Arguments that look like mistakes, but that ggml accepts.
#include "record.h"

#define F8 GGML_TYPE_F8_E4M3

static void odd_rows(void) {
    for (int gate = GGML_GLU_OP_REGLU; gate <= GGML_GLU_OP_SWIGLU; gate++) {
        OP(SOFTMAX, ggml_glu(ctx, R(T, 2 * N + 1, M, 2), gate, false));
        OP(SOFTMAX, ggml_glu(ctx, with_gaps(R(T, 2 * N + 2, M, 2)), gate, true));
    }
}

static void yarn_without_a_context_length(void) {
    OP(T == F16 ? SOFTMAX : USUAL, ggml_rope_ext(ctx, R(T, 24, 3, M), INDICES(99, M), NULL, 16, GGML_ROPE_TYPE_NEOX, 0,
                                                 1000, 1.4f, 0.7f, 1.1f, 1, 1));
}

// A window of 9 has one place on 5 padded elements, as it overhangs them by less than the stride.
static void overhanging_windows(void) {
    OP(PRODUCT, ggml_conv_1d(ctx, R(T, 3, 4, 5), X(3, 4), 5, 1, 4));
    OP(PRODUCT, ggml_conv_1d_dw(ctx, R(T, 3, 1, 4), X(3, 4), 5, 1, 4));
    OP(PRODUCT, ggml_conv_2d(ctx, R(T, 2, 3, 3, 5), X(N + 1, 3, 3, 2), 1, 5, 0, 1, 1, 4));
    OP(PRODUCT, ggml_conv_2d_direct(ctx, R(T, 3, 2, 3, 5), X(3, M + 1, 3, 2), 5, 1, 1, 0, 4, 1));
    OP(PRODUCT, ggml_conv_2d_dw_direct(ctx, R(T, 3, 2, 1, 3), X(3, M + 1, 3, 2), 5, 1, 1, 0, 4, 1));
    OP(PRODUCT, ggml_conv_3d_direct(ctx, R(T, 2, 2, 3, 4), X(M + 1, 3, 3, 2), 1, 1, 5, 0, 0, 1, 1, 1, 4, 2, 1, 2));
    OP(EXACT, ggml_im2col(ctx, R(T, 2, 3, 3, 5), X(N + 1, 3, 3, 2), 1, 5, 0, 1, 1, 4, true, T));
}

static void volumes(void) {
    OP(EXACT, ggml_conv_3d_direct(ctx, ggml_new_tensor_4d(ctx, T, 2, 0, 2, 1), X(2, 2, 2), 1, 1, 1, 0, 0, 0, 1, 1, 1, 1,
                                  1, 1));
    OP(EXACT, ggml_im2col_3d(ctx, R(T, 3, 2, 2), X(M + 2, 4, 3, 6), 3, 1, 1, 1, 1, 0, 0, 1, 1, 1, T));
    OP(EXACT, ggml_im2col_3d(ctx, R(T, 3, 2, 2), X(M + 2, 4, 3, 2), 3, 1, 1, 1, 1, 0, 0, 1, 1, 1, T));
}

// The lowest float stands for the maximum of nothing, and would drown the other elements in an NMSE.
static void windows_of_padding(void) {
    OP(EXACT, ggml_pool_1d(ctx, X(N, M), GGML_OP_POOL_MAX, 2, 1, 3));
    OP(USUAL, ggml_pool_1d(ctx, X(N, M), GGML_OP_POOL_AVG, 2, 1, 3));
    OP(EXACT, ggml_pool_2d(ctx, X(N, M, 3), GGML_OP_POOL_MAX, 1, 2, 1, 2, 2, 3));
    OP(USUAL, ggml_pool_2d(ctx, X(N, M, 3), GGML_OP_POOL_AVG, 1, 2, 1, 2, 2, 3));
    for (int op = GGML_OP_POOL_MAX; op <= GGML_OP_POOL_AVG; op++)
        OP(USUAL, ggml_pool_2d_back(ctx, X(N + 4, M + 2, 3), X(N, M, 3), op, 1, 1, 1, 1, 2, 1));
}

static void narrow_floats(void) {
    OP(EXACT, ggml_cast(ctx, ggml_permute(ctx, R(F8, N, M, 3), 2, 0, 1, 3), F32));
    OP(EXACT, ggml_cpy(ctx, ggml_transpose(ctx, R(F8, N, M, 3)), X(3 * N, M)));
    OP(EXACT, ggml_cast(ctx, ggml_cont(ctx, ggml_transpose(ctx, R(F8, N, M, 3))), F32));
    OP(EXACT, ggml_cast(ctx, ggml_add(ctx, R(F8, N, M), X(N, M)), F32));
    OP(EXACT, ggml_cast(ctx, ggml_cpy(ctx, X(M, N), ggml_transpose(ctx, R(F8, N, M))), F32));
    CASE("a product of strided F8") OWN(!ggml_mul_mat(ctx, ggml_transpose(ctx, R(F8, 4, 4)), X(4, 4)));
}

// The encoders of these types give the same bytes in both libraries.
static void quantized_sums(void) {
    OP(SOFTMAX, ggml_add(ctx, R(GGML_TYPE_Q8_0, 64, M), X(64, M)));
    OP(SOFTMAX, ggml_add_inplace(ctx, R(GGML_TYPE_Q4_0, 64, M), X(64, M)));
}

static void copies_that_need_importance_weights(void) {
    ggml_backend_t cpu = ggml_backend_cpu_init();
    tensor *target = ggml_new_tensor_2d(ctx, GGML_TYPE_IQ2_XXS, 256, M);
    tensor *nodes[] = {ggml_cpy(ctx, X(256, M), target), ggml_set_rows(ctx, target, X(256, 1), INDICES(M, 1))};
    for (size_t i = 0; i < COUNT(nodes); i++) {
        SAY(nodes[i] != NULL), SAY(ggml_backend_supports_op(cpu, nodes[i]));
        OWN(ggml_backend_graph_compute(cpu, graph_of(nodes[i])) == GGML_STATUS_FAILED);
    }
    ggml_backend_free(cpu);
}

// A program that fills every tensor of its context stops at a type that it does not know.
static void only_known_types(void) {
    tensor *x = X(N, M), *loss = ggml_sum(ctx, ggml_sqr(ctx, is_ours ? ggml_clamp(ctx, x, -1, 1) : x));
    struct ggml_cgraph *graph = ggml_new_graph_custom(ctx, 100, true);
    ggml_set_param(x), ggml_set_loss(loss), ggml_build_forward_expand(graph, loss);
    ggml_build_backward_expand(ctx, graph, NULL);
    SAY(ggml_graph_get_grad(graph, x) && ggml_count_equal(ctx, INDICES(3, N), INDICES(3, N)));
    int n_unknown = 0;
    for (tensor *t = ggml_get_first_tensor(ctx); t; t = ggml_get_next_tensor(ctx, t))
        n_unknown += t->type >= GGML_TYPE_COUNT;
    SAY(n_unknown);
}

// Each of these is one tensor in ggml, and several in ours.
static void a_context_with_no_room_to_spare(bool no_alloc) {
    tensor *w = X(N, M), *labels = ggml_soft_max(ctx, X(N, M));
    ggml_set_param(w);
    size_t size = 4 * ggml_tensor_overhead() + (no_alloc ? 0 : 2 * ggml_nbytes_pad(w) + GGML_MEM_ALIGN);
    struct ggml_context *own = ggml_init((struct ggml_init_params){size, NULL, no_alloc});
    tensor *results[4];
    results[0] = ggml_cross_entropy_loss(own, X(N, M), computed(labels));
    results[1] = ggml_rms_norm_back(own, labels, X(N, M), 0.1f);
    tensor *mean = X(N, M), *variance = POSITIVE(N, M);
    results[2] = ggml_opt_step_adamw(own, w, results[1], mean, variance, POSITIVE(7));
    results[3] = ggml_sqr(own, results[2]);
    SAY(results[0] && results[3]), SAY(ggml_get_tensor(own, ggml_set_name(results[3], "last")->name) == results[3]);
    if (!no_alloc) SHOW(USUAL, computed(results[0])), SHOW(USUAL, computed(results[3]));
    OWN(!ggml_new_tensor_1d(own, F32, 1)); // it is full, as it would be in ggml
    ggml_free(own);
}

void edge_cases(void) {
    for (int i = 0; i < 2; i++) {
        T = i ? F32 : F16;
        odd_rows(), yarn_without_a_context_length(), overhanging_windows(), volumes();
    }
    windows_of_padding(), narrow_floats(), quantized_sums();
    OP(USUAL, ggml_get_rows_back(ctx, X(N, M + 2), INDICES(4, M), X(N, 4)));
    CASE("copies that need importance weights") copies_that_need_importance_weights();
    CASE("only known types") only_known_types();
    CASE("no room to spare") a_context_with_no_room_to_spare(false), a_context_with_no_room_to_spare(true);
}
