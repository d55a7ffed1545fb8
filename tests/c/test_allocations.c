// Makes each allocation of the core fail in turn. The work must then give its usual result or report the lack of
// memory, and leak nothing. The arguments are a saved graph, and a device if not the CPU.
#include "check.h"
#include "ggml-alloc.h"
#include "network.h"

#include <errno.h>
#include <pthread.h>

static long countdown = -1, n_live;
static const char *saved_graph, *device;

// ---- The linker sends the core's calls here.

void *__real_calloc(size_t count, size_t size), *__real_realloc(void *memory, size_t size), __real_free(void *memory);
int __real_posix_memalign(void **memory, size_t alignment, size_t size);
int __real_pthread_create(pthread_t *thread, const pthread_attr_t *options, void *(*run)(void *), void *argument);

static bool grant(int n_new) { return countdown-- != 0 && (n_live += n_new, true); }

void *__wrap_calloc(size_t count, size_t size) { return grant(1) ? __real_calloc(count, size) : NULL; }
void *__wrap_realloc(void *memory, size_t size) { return grant(!memory) ? __real_realloc(memory, size) : NULL; }
void __wrap_free(void *memory) { n_live -= memory != NULL, __real_free(memory); }

int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
    return grant(1) ? __real_posix_memalign(memory, alignment, size) : ENOMEM;
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *options, void *(*run)(void *), void *argument) {
    return grant(0) ? __real_pthread_create(thread, options, run, argument) : EAGAIN;
}

// ---- The work. Each kind gives NAN if it fails.

static float network(void) {
    struct weights weights;
    float result = make_weights(&weights) ? run_network(&weights, device, 1) : NAN;
    ggml_free(weights.ctx);
    return result;
}

// Pools are kept by their size, so a new size needs a new pool.
static float new_threads(void) {
    static int n_calls;
    static float values[4096][32] = {{1}};
    static uint8_t blocks[4096][34];
    int n_threads = 2 + n_calls++ % 12;
    return ggml_cpu_quantize(GGML_TYPE_Q8_0, *values, blocks, 4096, 32, NULL, n_threads, NULL, NULL) ? NAN
                                                                                                     : blocks[0][2];
}

// As ggml's examples do it: buffers, an allocator or a scheduler, and a backward graph.
static float allocated_graph(bool is_scheduled) {
    struct ggml_init_params params = {.mem_size = 1 << 20, .no_alloc = true};
    struct ggml_context *model = ggml_init(params), *ctx = ggml_init(params);
    ggml_backend_t backends[2] = {ggml_backend_init_by_name(device, NULL), ggml_backend_cpu_init()};
    struct ggml_tensor *w = ggml_new_tensor_1d(model, GGML_TYPE_F32, 1);
    struct ggml_tensor *loss = ggml_sum(ctx, ggml_sqr(ctx, ggml_mul(ctx, ggml_arange(ctx, 0, 9, 1), w)));
    struct ggml_cgraph *graph = ggml_new_graph_custom(ctx, 64, true);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(model, backends[0]);
    ggml_set_param(w), ggml_set_loss(loss);
    ggml_build_forward_expand(graph, loss), ggml_build_backward_expand(ctx, graph, NULL);
    ggml_set_output(ggml_graph_get_grad(graph, w));
    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_get_default_buffer_type(backends[0]));
    ggml_backend_sched_t sched = ggml_backend_sched_new(backends, NULL, 2, 64, false, false);
    if (is_scheduled) ggml_backend_sched_set_tensor_backend(sched, loss, backends[1]);
    float result = NAN;
    if (buffer &&
        (is_scheduled ? ggml_backend_sched_alloc_graph(sched, graph) : ggml_gallocr_alloc_graph(allocator, graph))) {
        ggml_backend_tensor_set(w, &(float){2}, 0, sizeof(float));
        if (!(is_scheduled ? ggml_backend_sched_graph_compute(sched, graph)
                           : ggml_backend_graph_compute(backends[0], graph)))
            ggml_backend_tensor_get(ggml_graph_get_grad(graph, w), &result, 0, sizeof result);
    }
    ggml_backend_sched_free(sched), ggml_gallocr_free(allocator), ggml_backend_buffer_free(buffer);
    ggml_backend_free(backends[0]), ggml_backend_free(backends[1]);
    ggml_free(ctx), ggml_free(model);
    return result;
}

static float allocator(void) { return allocated_graph(false); }
static float scheduler(void) { return allocated_graph(true); }

static float copied_file(void) {
    struct ggml_context *tensors = NULL;
    struct gguf_context *file = gguf_init_from_file(saved_graph, (struct gguf_init_params){.ctx = &tensors});
    struct gguf_context *copy = gguf_init_empty();
    gguf_set_kv(copy, file);
    gguf_set_arr_str(copy, "words", (const char *[]){"a", "b"}, 2);
    for (struct ggml_tensor *t = ggml_get_first_tensor(tensors); t; t = ggml_get_next_tensor(tensors, t))
        gguf_add_tensor(copy, t);
    bool ok = file && gguf_write_to_file(copy, "test_allocations.gguf", false) && !remove("test_allocations.gguf");
    float result = ok ? (float)gguf_get_meta_size(copy) : NAN;
    gguf_free(copy), gguf_free(file);
    ggml_free(tensors);
    return result;
}

static float restored_graph(void) {
    struct ggml_cgraph *graph;
    struct gguf_context *file = gguf_map_file(saved_graph);
    struct ggml_context *ctx = ggml_restore_graph(file, &graph);
    float result = ctx ? (float)ggml_graph_n_nodes(graph) : NAN;
    ggml_free(ctx);
    gguf_free(file);
    return result;
}

static bool saw_lack_of_memory;

static void note_error(enum ggml_log_level level, const char *text, void *unused) {
    log_nothing(level, text, unused);
    saw_lack_of_memory |= ggml_last_error() == GGML_ERROR_MEMORY;
}

static void fail_each(const char *name, float (*work)(void), bool keeps_memory) {
    float usual = work();
    CHECK(usual > 0);
    for (long n = 0, before = n_live;; n++) {
        ggml_clear_error();
        countdown = n, saw_lack_of_memory = false;
        float result = work();
        bool was_refused = countdown < 0;
        countdown = -1;
        if (result != usual && !(isnan(result) && was_refused && saw_lack_of_memory && ggml_last_error())) {
            fprintf(stderr, "%s, allocation %ld: got %g, not %g; %s\n", name, n, result, usual,
                    ggml_last_error_message());
            exit(1);
        }
        if (was_refused && !keeps_memory && n_live > before)
            CHECK(work() == usual && n_live <= before); // caches settle
        if (was_refused) continue;
        CHECK(n > 0 && printf("%s: %ld allocations failed in turn\n", name, n));
        return;
    }
}

#define FAIL_EACH(work, keeps_memory) fail_each(#work, work, keeps_memory)

int main(int argc, char **argv) {
    CHECK(argc > 1);
    saved_graph = argv[1], device = argc > 2 ? argv[2] : "CPU";
    ggml_log_set(note_error, NULL);
    FAIL_EACH(network, false), FAIL_EACH(allocator, false), FAIL_EACH(scheduler, false);
    FAIL_EACH(copied_file, false), FAIL_EACH(restored_graph, false), FAIL_EACH(new_threads, true);
    return 0;
}
