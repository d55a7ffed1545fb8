// Makes each allocation of the core fail in turn. The work must then give its usual result or report the lack of
// memory, and leak nothing. The arguments are a saved graph, and a device if not the CPU.
#include "check.h"
#include "ggml-alloc.h"
#include "ggml-opt.h"
#include "network.h"

#include <errno.h>
#include <pthread.h>

static long countdown = -1, n_live;
static bool saw_lack_of_memory;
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

// A product with weights in a buffer, and an idle node.
struct layer {
    struct ggml_context *ctx;
    ggml_backend_t cpu;
    ggml_backend_sched_t sched;
    ggml_backend_buffer_t buffer;
    struct ggml_tensor *w, *x, *y;
    struct ggml_cgraph *graph;
};

static float with_layer(bool (*use)(struct layer *layer)) {
    struct layer l = {.ctx = ggml_init((struct ggml_init_params){1 << 20, NULL, true}), .cpu = ggml_backend_cpu_init()};
    l.w = ggml_new_tensor_2d(l.ctx, GGML_TYPE_F32, 32, 40), l.x = ggml_new_tensor_2d(l.ctx, GGML_TYPE_F32, 32, 4);
    l.buffer = ggml_backend_alloc_ctx_tensors(l.ctx, l.cpu);
    ggml_backend_buffer_clear(l.buffer, 0x3E),
        ggml_backend_buffer_set_usage(l.buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    l.y = ggml_relu(l.ctx, ggml_mul_mat(l.ctx, l.w, l.x)), l.graph = ggml_new_graph(l.ctx);
    ggml_build_forward_order(l.graph, ggml_neg(l.ctx, l.x)), ggml_build_forward_expand(l.graph, l.y);
    l.sched = ggml_backend_sched_new(&l.cpu, NULL, 1, 64, false, false);
    float result = l.buffer && l.sched && use(&l) ? ggml_get_f32_1d(l.y, 0) : NAN;
    ggml_backend_sched_free(l.sched), ggml_backend_buffer_free(l.buffer), ggml_backend_free(l.cpu), ggml_free(l.ctx);
    return result;
}

static bool see_all(struct ggml_tensor *node, bool ask, void *user_data) { return node || ask || user_data; }

static bool rewrite_and_observe(struct layer *l) {
    size_t size;
    ggml_backend_sched_reserve_size(l->sched, l->graph, &size);
    if (ggml_backend_sched_graph_compute(l->sched, l->graph)) return false;
    ggml_backend_tensor_memset(l->w, 0, 0, 8), ggml_backend_cpu_set_n_threads(l->cpu, 3);
    if (ggml_backend_sched_graph_compute(l->sched, l->graph)) return false;
    ggml_backend_sched_set_eval_callback(l->sched, see_all, NULL);
    return !ggml_backend_sched_graph_compute(l->sched, l->graph);
}

static bool are_alike(int index, struct ggml_tensor *a, struct ggml_tensor *b, void *user_data) {
    GGML_UNUSED(index), GGML_UNUSED(user_data);
    return ggml_are_same_shape(a, b);
}

static bool allocate_and_compare(struct layer *l) {
    static ggml_gallocr_t allocator; // the result lies in it
    ggml_backend_buffer_type_t bufts[] = {ggml_backend_cpu_buffer_type(), ggml_backend_cpu_buffer_type()};
    ggml_gallocr_free(allocator);
    allocator = ggml_gallocr_new_n(bufts, 2);
    ggml_threadpool_t pool = ggml_threadpool_new(&(struct ggml_threadpool_params){.n_threads = 2});
    ggml_backend_cpu_set_threadpool(l->cpu, pool);
    bool ok = pool && ggml_gallocr_reserve_n(allocator, l->graph, (int[]){0, 1, 0}, NULL) &&
              ggml_gallocr_alloc_graph(allocator, l->graph) &&
              ggml_backend_compare_graph_backend(l->cpu, l->cpu, l->graph, are_alike, NULL, NULL, 0);
    ggml_threadpool_free(pool);
    return ok;
}

static bool train(struct layer *l) {
    ggml_opt_dataset_t dataset = ggml_opt_dataset_init(GGML_TYPE_F32, GGML_TYPE_F32, 32, 40, 8, 1);
    if (!dataset) return false;
    ggml_set_f32(ggml_opt_dataset_data(dataset), 1), ggml_set_f32(ggml_opt_dataset_labels(dataset), 1),
        ggml_set_param(l->w);
    saw_lack_of_memory = false;
    ggml_opt_fit(l->sched, l->ctx, l->x, l->y, dataset, GGML_OPT_LOSS_TYPE_CROSS_ENTROPY, GGML_OPT_OPTIMIZER_TYPE_ADAMW,
                 ggml_opt_get_default_optimizer_params, 1, 8, 0, true);
    ggml_opt_dataset_free(dataset);
    l->y = l->w;
    return !saw_lack_of_memory;
}

static float weights_in_a_buffer(void) { return with_layer(rewrite_and_observe); }
static float compared_graph(void) { return with_layer(allocate_and_compare); }
static float training(void) { return with_layer(train); }

static float streamed_file(void) {
    FILE *stream = fopen(saved_graph, "rb");
    struct ggml_context *tensors = NULL;
    struct gguf_context *file = gguf_init_from_file_ptr(stream, (struct gguf_init_params){.ctx = &tensors});
    float result = file ? (float)gguf_get_n_tensors(file) : NAN;
    gguf_free(file), ggml_free(tensors), fclose(stream);
    return result;
}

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
    FAIL_EACH(weights_in_a_buffer, false), FAIL_EACH(compared_graph, false), FAIL_EACH(training, false);
    FAIL_EACH(streamed_file, false);
    FAIL_EACH(copied_file, false), FAIL_EACH(restored_graph, false), FAIL_EACH(new_threads, true);
    return 0;
}
