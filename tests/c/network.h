// A small network that reaches most of the core: packing, fusion, attention over a cache, Winograd and gradients.
// Any step may fail, and then the result is NAN.
#pragma once

#include "ggml-cpu.h"
#include "ggml-ext.h"

#include <math.h>

enum { WIDTH = 64, TOKENS = 40 };

struct weights {
    struct ggml_context *ctx;
    struct ggml_tensor *gate, *up, *filters;
};

static inline struct ggml_tensor *waves(struct ggml_context *ctx, enum ggml_type type, int ne0, int ne1, int ne2,
                                        int ne3) {
    float row[WIDTH];
    struct ggml_tensor *t = ggml_new_tensor_4d(ctx, type, ne0, ne1, ne2, ne3);
    for (int i = 0; t && i < ne1 * ne2 * ne3; i++) {
        for (int j = 0; j < ne0; j++) row[j] = sinf((float)(i * ne0 + j)) / 4;
        ggml_quantize_chunk(type, row, (char *)t->data + i * t->nb[1], 0, 1, ne0, NULL);
    }
    return t;
}

static inline bool make_weights(struct weights *w) {
    w->ctx = ggml_init((struct ggml_init_params){.mem_size = 1 << 20});
    return ggml_set_constant(w->gate = waves(w->ctx, GGML_TYPE_Q4_0, WIDTH, 1024, 1, 1), GGML_CONSTANT_DISCARDABLE) &&
           ggml_set_constant(w->up = waves(w->ctx, GGML_TYPE_Q8_0, WIDTH, 1024, 1, 1), GGML_CONSTANT_DISCARDABLE) &&
           ggml_set_constant(w->filters = waves(w->ctx, GGML_TYPE_F32, 3, 3, 16, 16), GGML_CONSTANT_KEEP);
}

static inline struct ggml_tensor *loss_of(struct ggml_context *ctx, const struct weights *w, struct ggml_tensor *x,
                                          struct ggml_tensor *cache) {
    struct ggml_tensor *rows = ggml_cast(ctx, ggml_arange(ctx, 0, TOKENS, 1), GGML_TYPE_I32);
    struct ggml_tensor *q =
        ggml_rope(ctx, ggml_reshape_3d(ctx, ggml_rms_norm(ctx, x, 1e-5f), WIDTH, 1, TOKENS), rows, WIDTH, 0);
    struct ggml_tensor *keys = ggml_set_rows(ctx, cache, ggml_detach(ctx, x), rows);
    struct ggml_tensor *h =
        ggml_flash_attn_range(ctx, ggml_reshape_2d(ctx, q, WIDTH, TOKENS), keys, keys, NULL, NULL, rows, 1, 0, 0);
    h = ggml_reshape_2d(ctx, h, WIDTH, TOKENS);
    h = ggml_swiglu_split(ctx, ggml_mul_mat(ctx, w->gate, h), ggml_mul_mat(ctx, w->up, h));
    h = ggml_conv_2d(ctx, w->filters, ggml_reshape_3d(ctx, h, 64, TOKENS, 16), 1, 1, 1, 1, 1, 1);
    return ggml_sum(ctx, ggml_sqr(ctx, ggml_relu(ctx, h)));
}

// The squared length of the loss's gradient. `device` may be the CPU.
static inline float run_network(const struct weights *w, const char *device, int n_threads) {
    struct ggml_context *ctx = ggml_init((struct ggml_init_params){.mem_size = 16 << 20});
    struct ggml_tensor *x = waves(ctx, GGML_TYPE_F32, WIDTH, TOKENS, 1, 1), *gradient = NULL;
    struct ggml_tensor *cache = waves(ctx, GGML_TYPE_F16, WIDTH, TOKENS, 1, 1);
    bool ok =
        ggml_set_resident(cache, false) && ggml_gradients(ctx, loss_of(ctx, w, x, cache), &x, 1, false, &gradient);
    struct ggml_tensor *length = ok ? ggml_sum(ctx, ggml_sqr(ctx, gradient)) : NULL;
    struct ggml_cgraph *graph = ggml_graph_from_outputs(&length, 1);
    ggml_backend_t backends[2] = {ggml_backend_init_by_name(device, NULL), ggml_backend_cpu_init()};
    if (backends[1]) ggml_backend_cpu_set_n_threads(backends[1], n_threads);
    if (ggml_backend_is_cpu(backends[0])) ggml_backend_cpu_set_n_threads(backends[0], n_threads);
    ggml_backend_sched_t sched = ggml_backend_sched_new(backends, NULL, 2, 0, false, false);
    ggml_backend_graph_plan_t plan = ggml_backend_sched_plan_create(sched, graph);
    ok = ggml_backend_graph_plan_compute(backends[0], plan) == GGML_STATUS_SUCCESS;
    float result = ok ? *(float *)ggml_backend_graph_plan_tensor(plan, length)->data : NAN;
    ggml_backend_graph_plan_free(backends[0], plan);
    ggml_backend_sched_free(sched);
    ggml_backend_free(backends[0]), ggml_backend_free(backends[1]);
    ggml_graph_free(graph);
    ggml_free(ctx);
    return result;
}
