// Element-wise ops, and those along rows.
#include "record.h"

// An op in place must also leave its result in the operand.
static tensor *in_place(tensor *node) {
    GGML_ASSERT(node->view_src && node->data == node->view_src->data);
    return node;
}

#define BOTH(limit, op, ...)                                                                                           \
    OP(limit, op(ctx, __VA_ARGS__));                                                                                   \
    OP(limit, in_place(op##_inplace(ctx, __VA_ARGS__)))
#define ANY R(T, N, M, 2)
#define GATES(name)                                                                                                    \
    OP(SOFTMAX, name(ctx, R(T, 2 * N, M, 2)));                                                                         \
    OP(SOFTMAX, name##_swapped(ctx, R(T, 2 * N, M, 2)));                                                               \
    OP(SOFTMAX, name##_split(ctx, with_gaps(R(T, N + 1, M, 2)), ANY))

static void in_any_float_type(void) {
    double usual = T == F16 ? SOFTMAX : USUAL; // two roundings of a last bit
    BOTH(usual, ggml_add, ANY, R(T, N, 1, 2));
    BOTH(usual, ggml_sub, ANY, R(T, N, M));
    BOTH(usual, ggml_mul, ANY, R(T, 1, M));
    BOTH(usual, ggml_div, ANY, BETWEEN(T, 1, 2, N));
    OP(usual, ggml_add(ctx, with_gaps(R(T, N + 1, M, 4, 2)), X(N, 1, 2)));
    BOTH(usual, ggml_sqr, ANY);
    BOTH(usual, ggml_sqrt, BETWEEN(T, 0, 9, N, M));
    BOTH(usual, ggml_log, BETWEEN(T, 2, 9, N, M));
    BOTH(usual, ggml_sin, ANY);
    BOTH(usual, ggml_cos, ANY);
    BOTH(EXACT, ggml_abs, ANY);
    BOTH(EXACT, ggml_sgn, ANY);
    BOTH(EXACT, ggml_neg, ANY);
    BOTH(EXACT, ggml_step, ANY);
    BOTH(EXACT, ggml_relu, ANY);
    BOTH(EXACT, ggml_floor, ANY);
    BOTH(EXACT, ggml_ceil, ANY);
    BOTH(EXACT, ggml_round, ANY);
    BOTH(EXACT, ggml_trunc, ANY);
    BOTH(usual, ggml_tanh, ANY);
    BOTH(usual, ggml_elu, ANY);
    BOTH(usual, ggml_sigmoid, ANY);
    BOTH(SOFTMAX, ggml_gelu, ANY);
    BOTH(SOFTMAX, ggml_gelu_quick, ANY);
    BOTH(usual, ggml_gelu_erf, ANY);
    BOTH(usual, ggml_silu, ANY);
    BOTH(usual, ggml_exp, ANY);
    BOTH(usual, ggml_expm1, ANY);
    BOTH(usual, ggml_softplus, ANY);
    BOTH(usual, ggml_unary, ANY, GGML_UNARY_OP_HARDSWISH);
    BOTH(usual, ggml_clamp, ANY, -0.5f, 1.25f);
    BOTH(EXACT, ggml_fill, ANY, 2.5f);
    OP(usual, ggml_hardswish(ctx, ANY));
    OP(usual, ggml_hardsigmoid(ctx, ANY));
    OP(usual, ggml_leaky_relu(ctx, ANY, 0.1f, N > 50));
    OP(usual, ggml_xielu(ctx, ANY, 0.8f, -0.3f, 0.5f, -1e-3f));
    GATES(ggml_reglu);
    GATES(ggml_geglu);
    GATES(ggml_swiglu);
    GATES(ggml_geglu_erf);
    GATES(ggml_geglu_quick);
    OP(SOFTMAX, ggml_glu(ctx, R(T, 2 * N, M), GGML_GLU_OP_GEGLU_ERF, true));
    OP(SOFTMAX, ggml_glu_split(ctx, ANY, ANY, GGML_GLU_OP_GEGLU_QUICK));
    OP(SOFTMAX, ggml_swiglu_clamp(ctx, ANY, ANY, 1.2f));
}

static tensor *with_sinks(tensor *softmax) {
    ggml_soft_max_add_sinks(softmax, X(softmax->ne[2]));
    return softmax;
}

static tensor *sorted(tensor *indices) { return ggml_argsort(ctx, ggml_cast(ctx, indices, F32), GGML_SORT_ORDER_ASC); }

// The order of top_k's results is free.
static tensor *in_order(tensor *indices) {
    tensor *column = ggml_reshape_3d(ctx, ggml_cast(ctx, indices, F32), 1, indices->ne[0], indices->ne[1]);
    return ggml_get_rows(ctx, column, sorted(indices));
}

static void along_rows(void) {
    OP(SOFTMAX, ggml_sum(ctx, POSITIVE(N, M, 2)));
    OP(USUAL, ggml_sum_rows(ctx, with_gaps(X(N + 1, M, 2, 2))));
    OP(USUAL, ggml_mean(ctx, ANY));
    OP(USUAL, ggml_cumsum(ctx, ANY));
    OP(EXACT, ggml_argmax(ctx, X(N, M)));
    OP(EXACT, ggml_argsort(ctx, ANY, GGML_SORT_ORDER_DESC));
    OP(EXACT, in_order(ggml_top_k(ctx, X(N, M), M)));
    OP(EXACT, ggml_cont(ctx, ggml_argsort_top_k(ctx, ANY, M)));
    OP(EXACT, ggml_count_equal(ctx, INDICES(3, N, M), INDICES(3, N, M)));
    BOTH(USUAL, ggml_norm, ANY, 1e-5f);
    BOTH(USUAL, ggml_rms_norm, ANY, 0.1f);
    BOTH(USUAL, ggml_l2_norm, ANY, 1.5f);
    OP(USUAL, ggml_rms_norm(ctx, with_gaps(X(N + 1, M, 2, 2)), 0));
    BOTH(USUAL, ggml_group_norm, X(N, M, 6, 2), 3, 1e-5f);
    OP(USUAL, ggml_group_norm(ctx, X(N, M, 7), 4, 1e-5f));
    BOTH(SOFTMAX, ggml_soft_max, ANY);
    BOTH(SOFTMAX, ggml_soft_max_ext, X(N, M, 6, 2), R(F16, N, M + 3), 0.3f, 8);
    OP(SOFTMAX, with_sinks(ggml_soft_max_ext(ctx, X(N, M, 4), X(N, M, 2), 0.5f, 0)));
}

static void add_userdata(tensor *dst, const tensor *a, int thread, int count, void *userdata) {
    for (int i = thread; i < ggml_nelements(dst); i += count)
        ggml_set_f32_1d(dst, i, ggml_get_f32_1d(a, i) + *(float *)userdata);
}

static void multiply(tensor *dst, const tensor *a, const tensor *b, int thread, int count, void *userdata) {
    GGML_UNUSED(userdata);
    for (int i = thread; i < ggml_nelements(dst); i += count)
        ggml_set_f32_1d(dst, i, ggml_get_f32_1d(a, i) * ggml_get_f32_1d(b, i));
}

static void multiply_three(tensor *dst, const tensor *a, const tensor *b, const tensor *c, int thread, int count,
                           void *userdata) {
    multiply(dst, a, b, thread, count, userdata), multiply(dst, dst, c, thread, count, userdata);
}

static void multiply_sources(tensor *dst, int thread, int count, void *userdata) {
    multiply(dst, dst->src[0], dst->src[1], thread, count, userdata);
}

void elementwise_ops(void) {
    T = F16, in_any_float_type();
    T = F32, in_any_float_type();
    along_rows();
    BOTH(USUAL, ggml_scale, ANY, 0.3f);
    BOTH(USUAL, ggml_scale_bias, ANY, 0.3f, 2);
    OP(USUAL, ggml_swiglu_oai(ctx, ANY, ANY, 1.7f, 1.2f));
    OP(USUAL, ggml_add_cast(ctx, R(GGML_TYPE_Q8_0, 64, M), X(64, M), F32));
    OP(USUAL, ggml_add_cast(ctx, R(F16, N, M), X(N, M), F32));
    BOTH(EXACT, ggml_map_custom1, ANY, add_userdata, GGML_N_TASKS_MAX, &(float){3});
    BOTH(EXACT, ggml_map_custom2, ANY, ANY, multiply, 2, NULL);
    BOTH(EXACT, ggml_map_custom3, ANY, ANY, ANY, multiply_three, 1, NULL);
    OP(EXACT, ggml_custom_4d(ctx, F16, N, M, 2, 1, (tensor *[]){ANY, ANY}, 2, multiply_sources, 2, NULL));
    OP(EXACT, ggml_custom_inplace(ctx, ANY, (tensor *[]){ANY}, 1, multiply_sources, GGML_N_TASKS_MAX, NULL));
}
