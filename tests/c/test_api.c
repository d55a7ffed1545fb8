// The core alone, through nothing but upstream's headers and names.
#include "check.h"
#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "ggml.h"
#include "gguf.h"

#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const float weights[] = {1, 2, 3, 4, 5, 6}; // three rows of two
static const float columns[] = {1, 0, -1, 2};
static const float product[] = {1, 3, 5, 3, 5, 7};

static struct ggml_context *new_context(bool no_alloc) {
    return ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = no_alloc});
}

static struct ggml_tensor *matrix(struct ggml_context *ctx, const float *values, int n_rows) {
    struct ggml_tensor *t = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 2, n_rows);
    memcpy(t->data, values, ggml_nbytes(t));
    return t;
}

static struct ggml_cgraph *graph_of(struct ggml_context *ctx, struct ggml_tensor *output) {
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, output);
    return graph;
}

static bool always(void *calls) { return ++*(int *)calls > 0; }

static void test_plan_with_a_callers_buffer(void) {
    struct ggml_context *ctx = new_context(false);
    struct ggml_tensor *y = ggml_mul_mat(ctx, matrix(ctx, weights, 3), matrix(ctx, columns, 2));
    struct ggml_cgraph *graph = graph_of(ctx, y);
    struct ggml_cplan plan = ggml_graph_plan(graph, 3, NULL);
    CHECK(plan.n_threads == 3 && plan.work_size > 0 && ggml_graph_node(graph, -1) == y);
    CHECK(ggml_graph_compute(graph, &plan) == GGML_STATUS_FAILED);
    plan.work_data = malloc(plan.work_size);
    CHECK(ggml_graph_compute(graph, &plan) == GGML_STATUS_SUCCESS && !memcmp(y->data, product, sizeof product));

    int calls = 0;
    plan.abort_callback = always, plan.abort_callback_data = &calls;
    CHECK(ggml_graph_compute(graph, &plan) == GGML_STATUS_ABORTED && calls == 1);
    free(plan.work_data);
    ggml_free(ctx);
}

static void test_views_and_writes(void) {
    struct ggml_context *ctx = new_context(false);
    struct ggml_tensor *a = matrix(ctx, weights, 3),
                       *cache = ggml_set_f32(ggml_new_tensor_1d(ctx, GGML_TYPE_F16, 8), 9);
    struct ggml_tensor *tiled = ggml_add_inplace(ctx, ggml_repeat_4d(ctx, a, 4, 3, 1, 1), ggml_view_1d(ctx, a, 2, 0));
    struct ggml_cgraph *graph = graph_of(ctx, ggml_cpy(ctx, ggml_transpose(ctx, a), ggml_view_1d(ctx, cache, 6, 2)));
    ggml_build_forward_expand(graph, tiled);
    CHECK(ggml_graph_compute_with_ctx(ctx, graph, 2) == GGML_STATUS_SUCCESS);
    const float expected[] = {9, 1, 3, 5, 2, 4, 6, 9};
    for (int i = 0; i < 8; i++) CHECK(ggml_get_f32_1d(cache, i) == expected[i]);
    CHECK(ggml_get_f32_nd(tiled, 3, 2, 0, 0) == 8 && ggml_get_f32_nd(tiled, 2, 1, 0, 0) == 4);
    ggml_free(ctx);
}

static void test_backend_and_allocator(void) {
    ggml_backend_load_all();
    ggml_backend_t backend = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
    CHECK(ggml_backend_is_cpu(backend) && !strcmp(ggml_backend_name(backend), "CPU"));
    struct ggml_context *model = new_context(true), *ctx = new_context(true);
    struct ggml_tensor *w = ggml_new_tensor_2d(model, GGML_TYPE_F32, 2, 3),
                       *x = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 2, 2);
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(model, backend);
    ggml_backend_tensor_set(w, weights, 0, sizeof weights);
    ggml_set_input(x);
    struct ggml_tensor *y = ggml_mul_mat(ctx, w, ggml_neg(ctx, x));
    for (int i = 0; i < 21; i++) y = ggml_neg(ctx, y);
    struct ggml_cgraph *graph = graph_of(ctx, y);
    CHECK(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_FAILED); // nothing is allocated yet

    ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend));
    CHECK(ggml_gallocr_alloc_graph(allocator, graph));
    CHECK(ggml_gallocr_get_buffer_size(allocator, 0) <= 3 * ggml_backend_get_alignment(backend));
    ggml_backend_tensor_set(x, columns, 0, sizeof columns);
    ggml_backend_graph_plan_t plan = ggml_backend_graph_plan_create(backend, graph);
    for (int round = 0; round < 3; round++) { // the input is set once, and must survive
        float result[6];
        ggml_set_zero(y);
        CHECK((round == 1 ? ggml_backend_graph_plan_compute(backend, plan)
                          : ggml_backend_graph_compute(backend, graph)) == GGML_STATUS_SUCCESS);
        ggml_backend_tensor_get(y, result, 0, sizeof result);
        CHECK(!memcmp(result, product, sizeof product));
    }
    ggml_backend_graph_plan_free(backend, plan);
    ggml_gallocr_free(allocator);
    ggml_backend_buffer_free(buffer);
    ggml_free(ctx), ggml_free(model);
    ggml_backend_free(backend);
}

static void test_quantized_tensor_through_a_file(void) {
    float values[64], decoded[64];
    for (int i = 0; i < 64; i++) values[i] = sinf((float)i);
    struct ggml_context *ctx = new_context(false), *loaded = NULL;
    struct ggml_tensor *w = ggml_set_name(ggml_new_tensor_2d(ctx, GGML_TYPE_Q8_0, 32, 2), "w");
    CHECK(ggml_quantize_chunk(GGML_TYPE_Q8_0, values, w->data, 0, 2, 32, NULL) == 68);
    struct gguf_context *file = gguf_init_empty();
    gguf_set_val_u32(file, "answer", 42);
    gguf_add_tensor(file, w);
    CHECK(gguf_write_to_file(file, "test_api.gguf", false));
    gguf_free(file);

    file = gguf_init_from_file("test_api.gguf", (struct gguf_init_params){.ctx = &loaded});
    CHECK(file && gguf_get_val_u32(file, gguf_find_key(file, "answer")) == 42 && !remove("test_api.gguf"));
    ggml_get_type_traits(GGML_TYPE_Q8_0)->to_float(ggml_get_tensor(loaded, "w")->data, decoded, 64);
    for (int i = 0; i < 64; i++) CHECK(fabsf(decoded[i] - values[i]) < 0.005f);
    gguf_free(file);
    ggml_free(loaded), ggml_free(ctx);
}

static void test_writing_keeps_a_mode_and_a_pipe(void) {
#ifndef _WIN32
    struct gguf_context *file = gguf_init_empty();
    struct stat status;
    CHECK(gguf_write_to_file(file, "test_mode.gguf", false) && !chmod("test_mode.gguf", 0600));
    CHECK(gguf_write_to_file(file, "test_mode.gguf", false) && !stat("test_mode.gguf", &status));
    CHECK((status.st_mode & 0777) == 0600 && !remove("test_mode.gguf"));

    char magic[4];
    CHECK(!mkfifo("test_pipe.gguf", 0600));
    int reader = open("test_pipe.gguf", O_RDONLY | O_NONBLOCK);
    CHECK(gguf_write_to_file(file, "test_pipe.gguf", false) && read(reader, magic, 4) == 4 &&
          !memcmp(magic, "GGUF", 4));
    CHECK(!close(reader) && !remove("test_pipe.gguf"));
    gguf_free(file);
#endif
}

static void test_writing_clears_what_a_killed_writer_left(void) {
#ifndef _WIN32
    const char *live = "test_kill.gguf.0.ggml-part", *dead = "test_kill.gguf.3.ggml-part";
    int writer = open(live, O_WRONLY | O_CREAT, 0600);
    CHECK(!flock(writer, LOCK_EX) && !close(open(dead, O_WRONLY | O_CREAT, 0600)));
    struct gguf_context *file = gguf_init_empty();
    CHECK(gguf_write_to_file(file, "test_kill.gguf", false) && !access(live, F_OK) && access(dead, F_OK));
    CHECK(!close(writer) && gguf_write_to_file(file, "test_kill.gguf", false) && access(live, F_OK));
    CHECK(!remove("test_kill.gguf"));
    gguf_free(file);
#endif
}

static void test_clamp_leaves_its_operand_alone(void) {
    struct ggml_context *ctx = new_context(false);
    struct ggml_tensor *a = matrix(ctx, weights, 3), *limited = ggml_clamp(ctx, a, 2, 4);
    CHECK(ggml_graph_compute_with_ctx(ctx, graph_of(ctx, limited), 1) == GGML_STATUS_SUCCESS);
    CHECK(!memcmp(limited->data, (float[]){2, 2, 3, 4, 4, 4}, sizeof weights));
    CHECK(!memcmp(a->data, weights, sizeof weights));
    ggml_free(ctx);
}

// Upstream would end the process at each of these.
static void test_mistakes_return(void) {
    struct ggml_context *ctx = new_context(false);
    struct ggml_tensor *a = matrix(ctx, weights, 3);
    CHECK(!ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 1 << 20));
    CHECK(!ggml_new_tensor_2d(ctx, GGML_TYPE_F32, INT64_MAX, INT64_MAX));
    CHECK(!ggml_view_1d(ctx, a, 6, 4));
    struct ggml_tensor *wrong = ggml_relu(ctx, ggml_mul_mat(ctx, a, ggml_transpose(ctx, a)));
    CHECK(!wrong && ggml_graph_compute_with_ctx(ctx, graph_of(ctx, wrong), 1) == GGML_STATUS_FAILED);
    CHECK(ggml_graph_compute_with_ctx(ctx, graph_of(ctx, ggml_get_rows(ctx, a, ggml_new_i32(ctx, 3))), 2) ==
          GGML_STATUS_FAILED);
    ggml_free(ctx);
}

int main(void) {
    test_plan_with_a_callers_buffer();
    test_views_and_writes();
    test_backend_and_allocator();
    test_quantized_tensor_through_a_file();
    test_writing_keeps_a_mode_and_a_pipe();
    test_writing_clears_what_a_killed_writer_left();
    test_clamp_leaves_its_operand_alone();
    test_mistakes_return();
    return 0;
}
