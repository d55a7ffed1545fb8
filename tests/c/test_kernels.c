// The fast kernels against the reference ones, for CPUs that the Python tests do not reach, such as emulated ones.
// The optional argument is the kernel level that should have been chosen.
#include "check.h"
#include "ggml-cpu.h"
#include "ggml-ext.h"

#include <math.h>
#include <string.h>

static struct ggml_context *ctx;

static float next_random(void) {
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (float)(state >> 8) / (1 << 23) - 1;
}

// For a type that has no from_float_ref: random blocks of about equal size, or a few rows would decide the error.
static void fill_with_blocks(struct ggml_tensor *t) {
    const struct ggml_type_traits *traits = ggml_get_type_traits(t->type);
    for (uint8_t *block = t->data; block < (uint8_t *)t->data + ggml_nbytes(t);) {
        float values[256];
        bool is_small = true, is_tiny = true;
        for (size_t i = 0; i < traits->type_size; i++) block[i] = (uint8_t)(128 * (next_random() + 1));
        traits->to_float(block, values, traits->blck_size);
        for (int i = 0; i < traits->blck_size; i++)
            is_small &= fabsf(values[i]) < 4, is_tiny &= fabsf(values[i]) < 0.5f;
        if (is_small && !is_tiny) block += traits->type_size;
    }
}

static struct ggml_tensor *random_tensor(enum ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2) {
    struct ggml_tensor *t = ggml_new_tensor_3d(ctx, type, ne0, ne1, ne2);
    float *values = ggml_new_buffer(ctx, ggml_nelements(t) * sizeof *values);
    for (int64_t i = 0; i < ggml_nelements(t); i++) values[i] = next_random();
    if (type == GGML_TYPE_F32 || ggml_get_type_traits(type)->from_float_ref)
        CHECK(ggml_quantize_chunk(type, values, t->data, 0, ne1 * ne2, ne0, NULL));
    else
        fill_with_blocks(t);
    CHECK(ggml_set_constant(t, GGML_CONSTANT_KEEP));
    return t;
}

static struct ggml_tensor *floats(int64_t ne0, int64_t ne1, int64_t ne2) {
    return random_tensor(GGML_TYPE_F32, ne0, ne1, ne2);
}

static struct ggml_tensor *counting(int first, int n) {
    struct ggml_tensor *t = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, n);
    for (int i = 0; i < n; i++) ggml_set_i32_1d(t, i, first + i);
    return t;
}

// Computes with the reference kernels, then with the fast ones in both kinds of plan.
static void compare(struct ggml_tensor *y, double max_nmse) {
    struct ggml_cgraph *graph = ggml_new_graph_custom(ctx, 32, false);
    ggml_build_forward_expand(graph, y);
    ggml_backend_t backend = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(backend, 3);
    ggml_backend_graph_plan_t plan = ggml_backend_graph_plan_create(backend, graph);
    ggml_backend_cpu_set_use_ref(backend, true);
    CHECK(plan && ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    const float *expected = memcpy(ggml_new_buffer(ctx, ggml_nbytes(y)), y->data, ggml_nbytes(y)), *actual = y->data;
    ggml_backend_cpu_set_use_ref(backend, false);
    for (int owning = 0; owning < 2; owning++) {
        ggml_set_zero(y);
        CHECK((owning ? ggml_backend_graph_plan_compute(backend, plan) : ggml_backend_graph_compute(backend, graph)) ==
              GGML_STATUS_SUCCESS);
        double error = 0, size = 0;
        for (int64_t i = 0; i < ggml_nelements(y); i++)
            error += pow(actual[i] - expected[i], 2), size += pow(expected[i], 2);
        if (!(error <= max_nmse * size))
            fprintf(stderr, "%s of %s: NMSE %g\n", ggml_op_desc(y), ggml_type_name(y->src[0]->type), error / size);
        CHECK(error <= max_nmse * size);
    }
    ggml_backend_graph_plan_free(backend, plan);
    ggml_backend_free(backend);
}

static void test_products(enum ggml_type type) {
    bool is_quantized = ggml_is_quantized(type);
    bool rounds = is_quantized || (type == GGML_TYPE_BF16 && ggml_cpu_has_avx512_bf16());
    int64_t k = is_quantized ? 512 : 301;
    struct ggml_tensor *w = random_tensor(type, k, 37, 1), *gate = random_tensor(type, k, 37, 1);
    for (int n = 1; n < 40; n = 2 * n + 1) {
        struct ggml_tensor *x = floats(k, n, 1);
        compare(ggml_mul_mat(ctx, w, x), rounds ? 6e-5 : 1e-12);
        compare(ggml_swiglu_split(ctx, ggml_mul_mat(ctx, gate, x),
                                  ggml_add(ctx, ggml_mul_mat(ctx, w, x), floats(37, 1, 1))),
                rounds ? 2e-4 : 1e-11);
    }
}

static void test_rows(void) {
    struct ggml_tensor *x = ggml_scale(ctx, floats(70, 3, 5), 6), *other = floats(70, 1, 1);
    for (int op = 0; op < GGML_UNARY_OP_LIMIT; op++)
        if (op != GGML_UNARY_OP_XIELU)
            compare(ggml_unary(ctx, op == GGML_UNARY_OP_LOG1P ? ggml_abs(ctx, x) : x, op), 1e-12);
    struct ggml_tensor *results[] = {
        ggml_div(ctx, ggml_maximum(ctx, x, other), other),
        ggml_sqrt(ctx, ggml_clamp(ctx, x, 0, 3)),
        ggml_add(ctx, ggml_mul(ctx, ggml_norm(ctx, x, 1e-5f), other), other),
        ggml_soft_max(ctx, x),
        ggml_rope(ctx, x, counting(7, 5), 68, GGML_ROPE_TYPE_NORMAL),
        ggml_rope(ctx, x, counting(7, 5), 68, GGML_ROPE_TYPE_NEOX),
        ggml_cast(ctx, ggml_cast(ctx, x, GGML_TYPE_F16), GGML_TYPE_F32),
    };
    for (size_t i = 0; i < sizeof results / sizeof *results; i++) compare(results[i], 1e-12);
}

static void test_attention(enum ggml_type type, int size) {
    struct ggml_tensor *k = random_tensor(type, size, 300, 2), *v = random_tensor(type, size, 300, 2);
    for (int n = 1; n < 40; n += 34)
        compare(
            ggml_flash_attn_range(ctx, floats(size, n, 6), k, v, NULL, NULL, counting(260, n), 0.5f, n > 1 ? 8 : 0, 20),
            1e-10);
}

static int below(int limit) { return (int)((next_random() + 1) / 2 * limit); }

static struct ggml_tensor *filters(int width, int height, int inputs, int outputs) {
    struct ggml_tensor *t = ggml_new_tensor_4d(ctx, GGML_TYPE_F32, width, height, inputs, outputs);
    for (int64_t i = 0; i < ggml_nelements(t); i++) ((float *)t->data)[i] = next_random();
    CHECK(ggml_set_constant(t, GGML_CONSTANT_KEEP));
    return t;
}

static void test_random_windows(void) {
    int groups = 1 + below(2) * below(20), inputs = 1 + below(groups > 1 ? 2 : 20), outputs = 1 + below(40 / groups);
    struct ggml_window w;
    for (int i = 0; i < 2; i++)
        w.stride[i] = 1 + below(4), w.dilation[i] = 1 + below(3), w.before[i] = below(3), w.after[i] = below(3);
    struct ggml_tensor *x = floats(12 + below(30), 12 + below(5), groups * inputs);
    struct ggml_tensor *kernel = filters(1 + below(4), 1 + below(4), inputs, groups * outputs);
    compare(ggml_conv_ext(ctx, kernel, x, 2, w, groups), 1e-12);
    compare(ggml_im2col_ext(ctx, filters(2, 3, groups * inputs, 1), x, 2, w, GGML_TYPE_F32), 0);
    w.dilation[0] = w.dilation[1] = 1;
    compare(ggml_pool_ext(ctx, x, below(2), 2, (int[]){3, 4}, w, below(2)), 1e-12);
    compare(ggml_conv_transpose_ext(ctx, filters(1 + below(4), 1 + below(4), 3, groups * inputs), x, 2, w), 1e-12);
}

// Winograd, fusion, and images with their channels last.
static void test_image_layers(int width, int height) {
    struct ggml_tensor *x = ggml_conv_2d_s1_ph(ctx, filters(3, 3, 17, 35), floats(width, height, 17));
    x = ggml_leaky_relu(ctx, ggml_add(ctx, x, floats(1, 1, 35)), 0.1f, false);
    x = ggml_pool_2d(ctx, ggml_pool_2d(ctx, x, GGML_OP_POOL_MAX, 2, 2, 2, 2, 0, 0), GGML_OP_POOL_AVG, 2, 2, 1, 1, 0.5f,
                     0.5f);
    x = ggml_conv_2d_dw(ctx, filters(3, 3, 1, 35), ggml_upscale(ctx, x, 2, GGML_SCALE_MODE_BILINEAR), 1, 1, 1, 1, 1, 1);
    compare(ggml_group_norm(ctx, x, 5, 1e-5f), 1e-10);
}

static struct ggml_tensor *floats_4d(int64_t ne0, int64_t ne1, int64_t ne2, float scale) {
    return ggml_scale(ctx, ggml_reshape_4d(ctx, floats(ne0, ne1, 2 * ne2), ne0, ne1, ne2, 2), scale);
}

// Each older state of a scan must be the last one of a shorter scan. Two sequences of two heads, and 5 states of 3
// tokens.
static void test_snapshots(void) {
    enum { SIZE = 21, TOKENS = 3, STATES = 5, OUTPUTS = SIZE * 4, STATE = SIZE * OUTPUTS };
    struct ggml_tensor *k = floats_4d(SIZE, 2, TOKENS, 0.2f), *g = floats_4d(1, 2, TOKENS, 1);
    struct ggml_tensor *state = floats_4d(SIZE, SIZE, 2, 1),
                       *all = ggml_gated_delta_net(ctx, k, k, k, g, g, state, STATES);
    compare(all, 1e-11);
    for (int age = 0; age < STATES; age++) {
        int n = age < TOKENS ? TOKENS - age : 0;
        struct ggml_tensor *keys = ggml_view_4d(ctx, k, SIZE, 2, n, 2, k->nb[1], k->nb[2], k->nb[3], 0);
        struct ggml_tensor *gates = ggml_view_4d(ctx, g, 1, 2, n, 2, g->nb[1], g->nb[2], g->nb[3], 0);
        struct ggml_tensor *shorter = ggml_gated_delta_net(ctx, keys, keys, keys, gates, gates, state, 1);
        compare(shorter, 1e-11);
        CHECK(!memcmp((float *)all->data + OUTPUTS * TOKENS + age * STATE, (float *)shorter->data + OUTPUTS * n,
                      STATE * sizeof(float)));
    }
}

static void test_experts_and_mamba(void) {
    struct ggml_tensor *ids = ggml_reshape_2d(ctx, ggml_repeat_4d(ctx, counting(0, 3), 18, 1, 1, 1), 2, 9);
    compare(ggml_mul_mat_id(ctx, random_tensor(GGML_TYPE_Q4_0, 64, 37, 4), floats(64, 1, 9), ids), 6e-5);
    struct ggml_tensor *b = floats_4d(19, 1, 5, 1);
    compare(ggml_ssm_scan(ctx, floats_4d(19, 7, 2, 1), floats_4d(7, 2, 5, 1), floats(2, 5, 2), floats(1, 2, 1), b, b,
                          counting(0, 2), 2),
            1e-11);
}

static void test_unfit_sinks_fail_the_graph(void) {
    struct ggml_tensor *y = ggml_soft_max(ctx, floats(3, 2, 4));
    struct ggml_cgraph *graph = ggml_new_graph_custom(ctx, 8, false);
    ggml_soft_max_add_sinks(y, floats(3, 1, 1));
    ggml_build_forward_expand(graph, y);
    CHECK(ggml_graph_compute_with_ctx(ctx, graph, 1) == GGML_STATUS_FAILED);
}

int main(int argc, char **argv) {
    CHECK(argc < 2 || !strcmp(ggml_cpu_isa(), argv[1]));
    ctx = ggml_init((struct ggml_init_params){.mem_size = 128 << 20});
    for (int type = 0; type < GGML_TYPE_COUNT; type++)
        if (type == GGML_TYPE_F32 || (ggml_get_type_traits(type) && ggml_get_type_traits(type)->to_float))
            test_products(type);
    test_rows();
    test_snapshots();
    test_experts_and_mamba();
    test_unfit_sinks_fail_the_graph();
    test_attention(GGML_TYPE_F32, 19);
    test_attention(GGML_TYPE_F16, 80);
    test_attention(GGML_TYPE_Q8_0, 32);
    for (int i = 0; i < 12; i++) test_random_windows();
    test_image_layers(14, 13);
    test_image_layers(53, 9);
    ggml_free(ctx);
    printf("%s kernels agree with the reference\n", ggml_cpu_isa());
    return 0;
}
