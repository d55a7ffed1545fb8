// Any bytes are refused, or give a graph that can be planned and computed with both kinds of kernels.
#include "check.h"
#include "ggml-cpu.h"
#include "ggml-ext.h"

#include <string.h>

enum { MAX_ELEMENTS = 1 << 13, MAX_BYTES = 16 << 20 }; // a larger graph is valid, and only slow

static bool is_small(struct ggml_context *ctx) {
    for (struct ggml_tensor *t = ggml_get_first_tensor(ctx); t; t = ggml_get_next_tensor(ctx, t))
        if (ggml_nelements(t) > MAX_ELEMENTS) return false;
    return true;
}

static void compute(struct ggml_cgraph *graph, bool uses_reference) {
    ggml_backend_t backend = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(backend, 1), ggml_backend_cpu_set_use_ref(backend, uses_reference);
    ggml_backend_graph_plan_t plan = ggml_backend_graph_plan_create(backend, graph);
    for (int i = 0; plan && i < ggml_graph_n_leafs(graph); i++) {
        struct ggml_tensor *leaf = ggml_backend_graph_plan_tensor(plan, ggml_graph_leaf(graph, i));
        if ((leaf->flags & GGML_TENSOR_FLAG_INPUT) && leaf->data) memset(leaf->data, 0, ggml_nbytes(leaf));
    }
    if (plan && ggml_backend_graph_plan_info(plan).work_size < MAX_BYTES)
        CHECK(ggml_backend_graph_plan_compute(backend, plan) == GGML_STATUS_SUCCESS || *ggml_last_error_message());
    ggml_backend_graph_plan_free(backend, plan);
    ggml_backend_free(backend);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ggml_log_set(log_nothing, NULL), ggml_clear_error();
    struct ggml_context *values = NULL;
    struct ggml_cgraph *graph;
    struct gguf_context *file = gguf_init_from_buffer(data, size, (struct gguf_init_params){.ctx = &values});
    struct ggml_context *ctx = file ? ggml_restore_graph(file, &graph) : NULL;
    CHECK(ctx || *ggml_last_error_message());
    if (ctx && is_small(ctx)) compute(graph, false), compute(graph, true);
    ggml_free(ctx);
    gguf_free(file);
    ggml_free(values);
    return 0;
}
