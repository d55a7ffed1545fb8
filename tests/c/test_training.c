// Gradients and optimizer steps through upstream's names. The oracle is central differences.
#include "check.h"
#include "ggml-cpu.h"
#include "ggml-ext.h"

#include <math.h>

typedef struct ggml_tensor tensor;

static struct ggml_context *new_context(void) { return ggml_init((struct ggml_init_params){.mem_size = 8 << 20}); }

static tensor *waves(struct ggml_context *ctx, int ne0, int ne1, int ne2, int ne3) {
    tensor *t = ggml_new_tensor_4d(ctx, GGML_TYPE_F32, ne0, ne1, ne2, ne3);
    for (int i = 0; i < ggml_nelements(t); i++) ggml_set_f32_1d(t, i, sinf(1.7f * i + ne0));
    return t;
}

static struct ggml_cgraph *backward_graph(struct ggml_context *ctx, tensor *loss, tensor *param) {
    struct ggml_cgraph *forward = ggml_new_graph_custom(ctx, GGML_DEFAULT_GRAPH_SIZE, true);
    ggml_set_param(param), ggml_set_loss(loss);
    ggml_build_forward_expand(forward, loss);
    struct ggml_cgraph *graph = ggml_graph_dup(ctx, forward, true);
    ggml_build_backward_expand(ctx, graph, NULL);
    return graph;
}

// What Python cannot ask for: tiling, uneven groups, overlapping views and resizing along the outer axes.
static tensor *build(struct ggml_context *ctx, int which, tensor *x) {
    switch (which) {
    case 0: return ggml_scale_bias(ctx, ggml_dup(ctx, ggml_permute(ctx, x, 2, 0, 3, 1)), 2, 1);
    case 1: return ggml_mul(ctx, waves(ctx, 8, 6, 5, 2), x);
    case 2: return ggml_group_norm(ctx, x, 2, 0.1f);
    case 3: return ggml_view_2d(ctx, ggml_view_2d(ctx, x, 6, 5, 8, 4), 3, 3, 16, 4);
    case 4: return ggml_interpolate(ctx, x, 4, 3, 7, 2, GGML_SCALE_MODE_BILINEAR);
    case 5: return ggml_swiglu_swapped(ctx, x);
    case 6: return ggml_soft_max_ext(ctx, waves(ctx, 4, 1, 10, 1), x, 1, 4);
    case 7: return ggml_tanh_inplace(ctx, ggml_add_inplace(ctx, ggml_sqr(ctx, x), x));
    case 8: return ggml_cross_entropy_loss(ctx, x, ggml_soft_max(ctx, waves(ctx, 4, 2, 5, 1)));
    default: return NULL;
    }
}

static void test_against_differences(void) {
    for (int which = 0; which <= 8; which++) {
        struct ggml_context *ctx = new_context();
        tensor *x = waves(ctx, 4, 2, 5, 1), *y = build(ctx, which, x);
        tensor *loss =
            ggml_mean(ctx, ggml_sum(ctx, ggml_mul(ctx, y, waves(ctx, y->ne[0], y->ne[1], y->ne[2], y->ne[3]))));
        struct ggml_cgraph *graph = backward_graph(ctx, loss, x);
        for (int i = 0; i < ggml_nelements(x); i++) {
            float middle = ggml_get_f32_1d(x, i), losses[3];
            for (int side = 0; side < 3; side++) {
                ggml_set_f32_1d(x, i, middle + (side == 0) * 0.01f - (side == 1) * 0.01f);
                CHECK(ggml_graph_compute_with_ctx(ctx, graph, 1) == GGML_STATUS_SUCCESS);
                losses[side] = ggml_get_f32_1d(loss, 0);
            }
            CHECK(fabsf(ggml_get_f32_1d(ggml_graph_get_grad(graph, x), i) - (losses[0] - losses[1]) / 0.02f) < 5e-3f);
        }
        ggml_free(ctx);
    }
}

static void test_optimizer_steps(void) {
    for (int is_adamw = 0; is_adamw < 2; is_adamw++) {
        struct ggml_context *ctx = new_context();
        tensor *w = waves(ctx, 5, 1, 1, 1), *settings = ggml_set_zero(waves(ctx, is_adamw ? 7 : 2, 1, 1, 1));
        tensor *m = ggml_set_zero(ggml_dup_tensor(ctx, w)), *v = ggml_set_zero(ggml_dup_tensor(ctx, w));
        struct ggml_cgraph *graph =
            backward_graph(ctx, ggml_sum(ctx, ggml_sqr(ctx, ggml_sub(ctx, w, ggml_arange(ctx, 0, 2.5f, 0.5f)))), w);
        tensor *gradient = ggml_graph_get_grad(graph, w);
        ggml_build_forward_expand(graph, is_adamw ? ggml_opt_step_adamw(ctx, w, gradient, m, v, settings)
                                                  : ggml_opt_step_sgd(ctx, w, gradient, settings));
        for (int t = 1; t <= 300; t++) {
            float adamw[] = {0.05f, 0.9f, 0.999f, 1e-8f, 0, 1 / (1 - powf(0.9f, t)), 1 / (1 - powf(0.999f, t))};
            ggml_backend_tensor_set(settings, adamw, 0, is_adamw ? sizeof adamw : sizeof *adamw);
            CHECK(ggml_graph_compute_with_ctx(ctx, graph, 2) == GGML_STATUS_SUCCESS);
        }
        for (int i = 0; i < 5; i++) CHECK(fabsf(ggml_get_f32_1d(w, i) - 0.5f * i) < 1e-3f);
        ggml_free(ctx);
    }
}

static void test_a_gradient_that_needs_an_overwritten_value_is_refused(void) {
    struct ggml_context *ctx = new_context();
    tensor *x = waves(ctx, 4, 1, 1, 1);
    struct ggml_cgraph *graph =
        backward_graph(ctx, ggml_sum(ctx, ggml_sqr(ctx, ggml_mul_inplace(ctx, ggml_exp(ctx, x), x))), x);
    CHECK(!ggml_graph_get_grad(graph, x) && ggml_graph_compute_with_ctx(ctx, graph, 1) == GGML_STATUS_FAILED);
    ggml_free(ctx);
}

int main(void) {
    for (int op = 0; op < GGML_OP_COUNT; op++) CHECK(ggml_op_has_gradient(op) == !ggml_op_why_no_gradient(op));
    test_against_differences();
    test_optimizer_steps();
    test_a_gradient_that_needs_an_overwritten_value_is_refused();
    return 0;
}
