// Devices and the scheduler, through upstream's names. The arguments name devices that must be there, such as OpenCL0.
#include "check.h"
#include "ggml-cpu.h"
#include "ggml-ext.h"

#include <math.h>
#include <string.h>

enum { N = 40 };

static struct ggml_context *new_context(void) {
    return ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true});
}

static void fill(struct ggml_tensor *t, float diagonal, float elsewhere) {
    float values[N * N];
    for (int i = 0; i < N * N; i++) values[i] = i % (N + 1) ? elsewhere : diagonal;
    ggml_backend_tensor_set(t, values, 0, sizeof values);
}

static bool holds(const struct ggml_tensor *t, float diagonal, float elsewhere) {
    float values[N * N] = {NAN};
    ggml_backend_tensor_get(t, values, 0, sizeof values);
    for (int i = 0; i < N * N; i++)
        if (values[i] != (i % (N + 1) ? elsewhere : diagonal)) return false;
    return true;
}

static struct ggml_tensor *square(struct ggml_context *ctx) { return ggml_new_tensor_2d(ctx, GGML_TYPE_F32, N, N); }

// A graph that lies wholly in the backend's memory, with the ops that Python never makes.
static void test_one_backend(ggml_backend_t backend) {
    struct ggml_context *ctx = new_context();
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    struct ggml_tensor *x = square(ctx), *copy = square(ctx);
    struct ggml_tensor *rounded = ggml_round(ctx, ggml_scale_bias_inplace(ctx, ggml_dup(ctx, x), 2, 0.5f));
    struct ggml_tensor *halves = ggml_reshape_3d(ctx, ggml_concat(ctx, rounded, x, 0), 2 * N, N / 2, 2);
    struct ggml_tensor *y = ggml_cont_2d(ctx, ggml_reglu_swapped(ctx, halves), N, N);
    ggml_build_forward_expand(graph, y);
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_FAILED);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(ctx, backend);
    fill(x, 1, 2);
    bool is_blas = !strcmp(ggml_backend_name(backend), "BLAS");
    CHECK(ggml_backend_graph_compute(backend, graph) == (is_blas ? GGML_STATUS_FAILED : GGML_STATUS_SUCCESS));
    ggml_backend_tensor_copy(is_blas ? x : y, copy);
    CHECK(is_blas ? holds(copy, 1, 2) : holds(copy, 3, 10));
    if (!ggml_backend_buffer_is_host(buffer)) {
        CHECK(ggml_graph_compute_with_ctx(ctx, graph, 1) == GGML_STATUS_FAILED);
        CHECK(ggml_get_f32_1d(x, 0) == 0 && ggml_last_error() == GGML_ERROR_STATE);
    }
    ggml_backend_buffer_free(buffer);
    ggml_free(ctx);
}

// In C, a tensor can be read both before and after a write to its memory.
static void test_reading_twice(ggml_backend_t backend) {
    if (!strcmp(ggml_backend_name(backend), "BLAS")) return;
    struct ggml_context *ctx = new_context();
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    struct ggml_tensor *ones = square(ctx), *w = ggml_cast(ctx, ones, GGML_TYPE_F16), *x = square(ctx);
    struct ggml_tensor *rows = ggml_cast(ctx, ggml_arange(ctx, 0, N, 1), GGML_TYPE_I32);
    struct ggml_tensor *steps[] = {rows, ggml_mul_mat(ctx, w, x), ggml_set_rows(ctx, x, ones, rows),
                                   ggml_mul_mat(ctx, w, x)};
    for (int i = 0; i < 4; i++) ggml_build_forward_expand(graph, steps[i]);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(ctx, backend);
    fill(ones, 1, 1), fill(x, 2, 2);
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
    CHECK(holds(steps[1], 2 * N, 2 * N) && holds(steps[3], N, N));
    ggml_backend_buffer_free(buffer);
    ggml_free(ctx);
}

// Weights on each side, and a sum that is kept with the first. Each round builds its graph anew, as ggml's examples do.
static void test_scheduler(ggml_backend_t first, ggml_backend_t second) {
    ggml_backend_t cpu = ggml_backend_cpu_init(), backends[] = {first, second, cpu};
    struct ggml_context *near = new_context(), *far = new_context();
    struct ggml_tensor *a = square(near), *total = square(near), *b = square(far);
    ggml_backend_buffer_t buffers[] = {ggml_backend_alloc_ctx_tensors(near, first),
                                       ggml_backend_alloc_ctx_tensors(far, second)};
    for (int i = 0; i < 2; i++) ggml_backend_buffer_set_usage(buffers[i], GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    fill(a, 2, 0), fill(b, 3, 0), fill(total, 0, 0);
    ggml_backend_sched_t sched = ggml_backend_sched_new(backends, NULL, 3, GGML_DEFAULT_GRAPH_SIZE, false, true);
    CHECK(ggml_backend_sched_get_n_backends(sched) == 3 && ggml_backend_sched_get_backend(sched, 2) == cpu);
    for (int round = 1; round <= 3; round++) {
        struct ggml_context *ctx = new_context();
        struct ggml_cgraph *graph = ggml_new_graph(ctx);
        struct ggml_tensor *x = square(ctx), *inner = ggml_mul_mat(ctx, a, x), *negated = ggml_neg(ctx, inner);
        struct ggml_tensor *outer = ggml_mul_mat(ctx, b, negated), *sum = ggml_add_inplace(ctx, total, outer);
        struct ggml_tensor *y = ggml_scale(ctx, sum, -1);
        ggml_set_input(x);
        ggml_build_forward_expand(graph, y);
        if (round == 1)
            CHECK(ggml_backend_sched_reserve(sched, graph) && !x->data &&
                  ggml_backend_sched_get_buffer_size(sched, cpu) > 0);
        ggml_backend_sched_set_tensor_backend(sched, negated, cpu);
        if (round == 2) ggml_backend_sched_set_tensor_backend(sched, sum, cpu);
        for (int again = 0; again < round; again++) CHECK(ggml_backend_sched_alloc_graph(sched, graph));
        fill(x, 1, 2);
        CHECK(ggml_backend_sched_graph_compute(sched, graph) == GGML_STATUS_SUCCESS);
        CHECK(holds(y, 6 * round, 12 * round) && holds(total, -6 * round, -12 * round));
        CHECK(ggml_backend_sched_get_tensor_backend(sched, inner) == first);
        CHECK(ggml_backend_sched_get_tensor_backend(sched, negated) == cpu);
        bool shares_memory = ggml_backend_buffer_get_type(buffers[0]) == ggml_backend_buffer_get_type(buffers[1]);
        CHECK(ggml_backend_sched_get_tensor_backend(sched, outer) == (shares_memory ? first : second));
        CHECK(ggml_backend_sched_get_n_splits(sched) >= 3);
        ggml_backend_sched_reset(sched);
        ggml_free(ctx);
    }
    ggml_backend_sched_free(sched);
    ggml_backend_buffer_free(buffers[0]), ggml_backend_buffer_free(buffers[1]);
    ggml_free(near), ggml_free(far);
    ggml_backend_free(cpu);
}

int main(int argc, char **argv) {
    ggml_backend_t backends[8] = {ggml_backend_cpu_init()};
    CHECK(argc <= 8);
    for (int i = 1; i < argc; i++) CHECK((backends[i] = ggml_backend_init_by_name(argv[i], NULL)));
    for (int i = 0; i < argc; i++) {
        test_one_backend(backends[i]);
        test_reading_twice(backends[i]);
        for (int j = 0; j < argc; j++) test_scheduler(backends[i], backends[j]);
        CHECK(!ggml_backend_sched_new(&backends[i], NULL, i ? 1 : 0, 0, false, false));
    }
    for (int i = 0; i < argc; i++) ggml_backend_free(backends[i]);
    return 0;
}
