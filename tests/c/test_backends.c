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

// Half of these values lie midway between two codes of Q4_0, where a fused multiply-add would pick the other one.
static void test_encoding_ties(ggml_backend_t backend) {
    enum { COUNT = 1 << 14 };
    static float values[COUNT];
    static uint8_t expected[COUNT], found[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = (float)((i % 32 - 16) * (1 + i / 32));
    const enum ggml_type types[] = {GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0, GGML_TYPE_Q5_1};
    for (size_t t = 0; t < sizeof types / sizeof *types; t++) {
        struct ggml_context *ctx = new_context();
        struct ggml_cgraph *graph = ggml_new_graph(ctx);
        struct ggml_tensor *x = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, COUNT), *y = ggml_cast(ctx, x, types[t]);
        ggml_build_forward_expand(graph, y);
        ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(ctx, backend);
        ggml_backend_tensor_set(x, values, 0, sizeof values);
        CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
        ggml_backend_tensor_get(y, found, 0, ggml_nbytes(y));
        CHECK(ggml_quantize_chunk(types[t], values, expected, 0, 1, COUNT, NULL));
        CHECK(!memcmp(found, expected, ggml_nbytes(y)));
        ggml_backend_buffer_free(buffer);
        ggml_free(ctx);
    }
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

// ---- More than a device allows in one buffer

// Three tensors that take two buffers. Only their ends are used, so the rest need never be touched.
static void test_large_tensors(ggml_backend_t backend, bool uses_graph_allocator) {
    size_t limit = ggml_backend_get_max_size(backend), size = limit / 5 * 2 / 1024 * 1024;
    struct ggml_context *ctx = new_context();
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    struct ggml_tensor *large[3], *ends[3];
    for (int i = 0; i < 3; i++) {
        large[i] = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, size / sizeof(float));
        ends[i] = ggml_view_2d(ctx, large[i], N, N, N * sizeof(float), size - N * N * sizeof(float));
    }
    struct ggml_tensor *y = ggml_mul(ctx, ggml_add(ctx, ends[0], ends[1]), ends[2]);
    ggml_build_forward_expand(graph, y);

    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend));
    ggml_backend_buffer_t buffer = NULL;
    if (uses_graph_allocator) {
        size_t measured = 0;
        ggml_gallocr_reserve_n_size(allocator, graph, NULL, NULL, &measured);
        CHECK(ggml_gallocr_alloc_graph(allocator, graph) && ggml_gallocr_alloc_graph(allocator, graph));
        CHECK(measured > 3 * size && ggml_gallocr_get_buffer_size(allocator, 0) == measured);
    } else {
        size_t measured =
            ggml_backend_alloc_ctx_tensors_from_buft_size(ctx, ggml_backend_get_default_buffer_type(backend));
        CHECK((buffer = ggml_backend_alloc_ctx_tensors(ctx, backend)));
        CHECK(measured > 3 * size && ggml_backend_buffer_get_size(buffer) == measured);
    }
    CHECK(large[0]->buffer == large[1]->buffer && large[1]->buffer != large[2]->buffer);
    for (int i = 0; i < 3; i++) fill(ends[i], 1 + i, 4);
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS && holds(y, 9, 32));

    if (buffer) { // what is done to the whole reaches each part
        ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        ggml_backend_buffer_clear(buffer, 0);
        for (int i = 0; i < 3; i++)
            CHECK(holds(ends[i], 0, 0) &&
                  ggml_backend_buffer_get_usage(large[i]->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        struct ggml_tallocr in_whole = ggml_tallocr_new(buffer);
        CHECK(ggml_tallocr_alloc(&in_whole, square(ctx)) == GGML_STATUS_FAILED);
    }
    ggml_gallocr_free(allocator);
    ggml_backend_buffer_free(buffer);
    ggml_free(ctx);
}

// It cannot be split, and the tensors before it are left without memory too.
static void test_one_tensor_over_the_limit(ggml_backend_t backend) {
    struct ggml_context *ctx = new_context();
    struct ggml_tensor *small = square(ctx);
    ggml_new_tensor_1d(ctx, GGML_TYPE_I8, ggml_backend_get_max_size(backend) + 1);
    CHECK(!ggml_backend_alloc_ctx_tensors(ctx, backend) && !small->data);
    CHECK(ggml_last_error() == GGML_ERROR_MEMORY && strstr(ggml_last_error_message(), "in one piece"));
    ggml_free(ctx);
}

static void test_the_largest_allocation(ggml_backend_t backend) {
    size_t free_before, free_after, total, limit = ggml_backend_get_max_size(backend);
    ggml_backend_dev_memory(ggml_backend_get_device(backend), &free_before, &total);
    if (!strncmp(ggml_backend_name(backend), "OpenCL", 6)) CHECK(limit <= total);
    if (limit > free_before / 2) return;
    test_large_tensors(backend, false);
    test_large_tensors(backend, true);
    test_one_tensor_over_the_limit(backend);
    ggml_backend_dev_memory(ggml_backend_get_device(backend), &free_after, &total);
    CHECK(free_after + limit / 4 > free_before);
}

// ---- Aborting the work on one large constant

enum { ROWS = 1536, COLUMNS = 1024, SIZE = ROWS * COLUMNS * sizeof(float) };

struct countdown {
    int left;
    const struct ggml_tensor *other; // a constant that the callback uses, as a signal handler might
};

static bool stops_at_zero(void *data) {
    struct countdown *countdown = data;
    CHECK(ggml_constant_pin(countdown->other));
    ggml_constant_unpin(countdown->other);
    return countdown->left-- <= 0;
}

static void check_bytes(const struct ggml_tensor *weights, const void *values) {
    CHECK(ggml_constant_pin(weights) && !memcmp(weights->data, values, SIZE));
    ggml_constant_unpin(weights);
}

// Aborts planning at each poll in turn, until there are no more.
static void plan_with_aborts(ggml_backend_t backend, struct ggml_tensor *product, struct countdown *countdown) {
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(cpu, 1);
    ggml_backend_t both[] = {ggml_backend_is_cpu(backend) ? cpu : backend, cpu};
    ggml_backend_sched_t sched = ggml_backend_sched_new(both, NULL, both[0] == cpu ? 1 : 2, 0, false, false);
    struct ggml_cgraph *graph = ggml_graph_from_outputs(&product, 1);
    ggml_backend_set_abort_callback(both[0], stops_at_zero, countdown);
    ggml_backend_graph_plan_t plan = NULL;
    for (int n_polls = 0; !plan; n_polls++) {
        countdown->left = n_polls;
        plan = ggml_backend_sched_plan_create(sched, graph);
        CHECK(plan || ggml_last_error() == GGML_ERROR_ABORTED);
        ggml_clear_error();
    }
    ggml_backend_set_abort_callback(both[0], NULL, NULL);
    CHECK(ggml_backend_graph_plan_compute(both[0], plan) == GGML_STATUS_SUCCESS);
    const float *sums = ggml_backend_graph_plan_tensor(plan, product)->data;
    for (int row = 0; row < ROWS; row++) CHECK(sums[row] == (float)(row * COLUMNS + COLUMNS / 2));
    ggml_backend_graph_plan_free(both[0], plan);
    ggml_backend_sched_free(sched);
    ggml_graph_free(graph);
    ggml_backend_free(cpu);
}

static void test_a_constant_from_a_file(ggml_backend_t backend, bool detaches_first) {
    struct ggml_context *ctx = ggml_init((struct ggml_init_params){.mem_size = 2 * SIZE + (1 << 20)});
    struct ggml_tensor *values = ggml_set_name(ggml_new_tensor_2d(ctx, GGML_TYPE_F32, COLUMNS, ROWS), "w");
    struct ggml_tensor *weights = ggml_dup_tensor(ctx, values);
    struct ggml_tensor *ones = ggml_set_f32(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, COLUMNS), 1);
    for (int i = 0; i < ROWS * COLUMNS; i++) ((float *)values->data)[i] = (float)(i / COLUMNS + i % 2);
    struct gguf_context *file = gguf_init_empty();
    gguf_add_tensor(file, values);
    CHECK(gguf_write_to_file(file, "test_constant.gguf", false));
    gguf_free(file);
    file = gguf_map_file("test_constant.gguf");
    CHECK(ggml_set_constant_from(weights, gguf_get_tensor_data(file, 0)) &&
          ggml_set_constant(ones, GGML_CONSTANT_KEEP));

    struct countdown countdown = {2, ones};
    if (detaches_first) {
        CHECK(!ggml_constant_detach(weights, stops_at_zero, &countdown) && ggml_last_error() == GGML_ERROR_ABORTED);
        CHECK(ggml_constant_detach(weights, NULL, NULL));
    }
    plan_with_aborts(backend, ggml_mul_mat(ctx, weights, ones), &countdown);
    CHECK(ggml_constant_detach(weights, NULL, NULL));
    gguf_free(file);
    CHECK(!remove("test_constant.gguf"));

    // The values are now only in the packed copy, or on the device.
    countdown.left = 2;
    CHECK(!ggml_constant_pin_abortable(weights, stops_at_zero, &countdown) && ggml_last_error() == GGML_ERROR_ABORTED);
    ggml_clear_error();
    check_bytes(weights, values->data);
    check_bytes(weights, values->data);
    ggml_free(ctx);
}

int main(int argc, char **argv) {
    static char pocl_limit[] = "POCL_MEMORY_LIMIT=1"; // in GiB, of which one buffer may have a quarter
    putenv(pocl_limit);
    ggml_backend_t backends[8] = {ggml_backend_cpu_init()};
    CHECK(argc <= 8);
    for (int i = 1; i < argc; i++) CHECK((backends[i] = ggml_backend_init_by_name(argv[i], NULL)));
    for (int i = 0; i < argc; i++) {
        test_one_backend(backends[i]);
        test_reading_twice(backends[i]);
        if (strcmp(ggml_backend_name(backends[i]), "BLAS")) test_encoding_ties(backends[i]);
        test_the_largest_allocation(backends[i]);
        test_a_constant_from_a_file(backends[i], false);
        test_a_constant_from_a_file(backends[i], true);
        for (int j = 0; j < argc; j++) test_scheduler(backends[i], backends[j]);
        CHECK(!ggml_backend_sched_new(&backends[i], NULL, i ? 1 : 0, 0, false, false));
    }
    for (int i = 0; i < argc; i++) ggml_backend_free(backends[i]);
    return 0;
}
