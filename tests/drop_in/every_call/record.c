#include "record.h"

#include <sys/wait.h>
#include <unistd.h>

struct ggml_context *ctx;
bool is_ours;
int N, M, n_threads;
enum ggml_type T;

static uint32_t random_state;
static int n_lost;

bool begin_case(const char *source) {
    fflush(stdout);
    if (!fork()) return (ctx = ggml_init((struct ggml_init_params){32 << 20, NULL, false}));
    int status;
    wait(&status);
    if (status) fprintf(stderr, "LOST: %s with %d, %d and %s\n", source, N, M, ggml_type_name(T)), n_lost++;
    return false;
}

void end_case(void) {
    ggml_free(ctx);
    exit(0);
}

static float next_random(float low, float high) {
    random_state = random_state * 1664525 + 1013904223;
    return low + (high - low) * (float)(random_state >> 8) / (1 << 24);
}

// Encoders differ, so each block is random bytes, drawn again until its values are of a usual size.
static void fill_blocks(tensor *t) {
    size_t size = ggml_type_size(t->type);
    float values[256], largest;
    for (uint8_t *block = t->data; block < (uint8_t *)t->data + ggml_nbytes(t); block += size) do {
            for (size_t i = 0; i < size; i++) block[i] = (uint8_t)next_random(0, 256);
            ggml_get_type_traits(t->type)->to_float(block, values, ggml_blck_size(t->type));
            largest = 0;
            for (int i = 0; i < ggml_blck_size(t->type); i++)
                largest = isfinite(values[i]) ? fmaxf(largest, fabsf(values[i])) : INFINITY;
        } while (largest < 0.5f || largest > 8);
}

tensor *uniform(enum ggml_type type, float low, float high, const int64_t ne[4]) {
    tensor *t = ggml_new_tensor(ctx, type, ne[3] ? 4 : ne[2] ? 3 : ne[1] ? 2 : 1, ne);
    bool is_coded = ggml_is_quantized(type) || type == GGML_TYPE_F8_E4M3;
    if (is_coded) fill_blocks(t);
    for (int i = 0; !is_coded && i < ggml_nelements(t); i++) {
        float value = next_random(low, high);
        ggml_set_f32_1d(t, i, type == I32 ? floorf(value) : value);
    }
    return t;
}

void fill(tensor *t) { ggml_backend_tensor_set(t, uniform(t->type, -1, 1, t->ne)->data, 0, ggml_nbytes(t)); }

tensor *distinct(enum ggml_type type, int end, int count, int n_rows) {
    tensor *t = ggml_new_tensor_2d(ctx, type, count, n_rows);
    for (int i = 0; i < count * n_rows; i++) {
        int index = (end - 1 - i % count + i / count * 3) % end;
        if (type == I32)
            ((int32_t *)t->data)[i] = index;
        else
            ((int64_t *)t->data)[i] = index;
    }
    return t;
}

tensor *with_gaps(tensor *t) {
    return ggml_view_4d(ctx, t, t->ne[0] - 1, t->ne[1], t->ne[2], t->ne[3], t->nb[1], t->nb[2], t->nb[3], 0);
}

struct ggml_context *context_without_memory(void) { return ggml_init((struct ggml_init_params){4 << 20, NULL, true}); }

struct ggml_cgraph *graph_of(tensor *t) {
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, t);
    return graph;
}

tensor *computed(tensor *t) {
    GGML_ASSERT(ggml_graph_compute_with_ctx(ctx, graph_of(t), n_threads) == GGML_STATUS_SUCCESS);
    return t;
}

void record_numbers(const char *source, double limit, const char *words, const float *values, int64_t n) {
    printf("%s [%d %d %s]\t%g\t%s\t", source, N, M, ggml_type_name(T), limit, words);
    for (int64_t i = 0; i < n; i++) printf("%.9g ", values[i]);
    putchar('\n');
}

void record_tensor(const char *source, double limit, const tensor *t) {
    char words[200];
    snprintf(words, sizeof words, "%s %d %d %d %d%s", ggml_type_name(t->type), (int)t->ne[0], (int)t->ne[1],
             (int)t->ne[2], (int)t->ne[3], ggml_is_contiguous(t) ? "" : " strided");
    float *values = calloc(ggml_nelements(t) + 1, sizeof *values);
    if (ggml_is_quantized(t->type)) ggml_get_type_traits(t->type)->to_float(t->data, values, ggml_nelements(t));
    for (int i = 0; !ggml_is_quantized(t->type) && i < ggml_nelements(t); i++)
        values[i] = t->type == GGML_TYPE_I64 ? (float)((int64_t *)t->data)[i] : ggml_get_f32_1d(t, i);
    record_numbers(source, limit, words, values, ggml_nelements(t));
    free(values);
}

void say_text(const char *source, const char *text) { record_numbers(source, EXACT, text ? text : "NULL", NULL, 0); }
void say_real(const char *source, double value) { record_numbers(source, USUAL, "", &(float){(float)value}, 1); }

void say_integer(const char *source, long long value) {
    char text[32];
    snprintf(text, sizeof text, "%lld", value);
    say_text(source, text);
}

// It writes files into the current folder.
int main(void) {
    static const int sizes[][2] = {{1, 1}, {37, 5}, {70, 18}};
    is_ours = !strcmp(ggml_commit(), "ggml-cy");
    ggml_time_init(), ggml_cpu_init();
    for (n_threads = 1; n_threads <= (int)COUNT(sizes); n_threads++) {
        N = sizes[n_threads - 1][0], M = sizes[n_threads - 1][1];
        elementwise_ops(), shape_ops(), layer_ops(), image_ops(), gradient_ops(), edge_cases();
    }
    n_threads = 2;
    basics(), backends(), files(), training();
    return n_lost != 0;
}
