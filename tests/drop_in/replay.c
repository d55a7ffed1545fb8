// Compares the cases of ggml's test-backend-ops between two libraries. .ci/upstream links that program with this file
// twice, with the linker's --wrap for each function below.
//
// With RECORD_TO set, a case computes on ggml's library, and its inputs and results go to that pipe. With REPLAY_FROM
// set, it takes those inputs, computes on ours, and the program judges both results by its own limits.
#include "ggml-alloc.h"
#include "ggml-backend.h"

#include <stdlib.h>
#include <string.h>

typedef struct ggml_tensor tensor;

struct ggml_context *__real_ggml_init(struct ggml_init_params params);
ggml_backend_buffer_t __real_ggml_backend_alloc_ctx_tensors(struct ggml_context *ctx, ggml_backend_t backend);
size_t __real_ggml_quantize_chunk(enum ggml_type type, const float *src, void *dst, int64_t start, int64_t n_rows,
                                  int64_t n_per_row, const float *importance);

enum { MAX_TENSORS = 4096 };

// A record is this header, and then each tensor's struct and bytes.
struct header {
    int64_t case_number, n_inputs, n_results;
};

static int64_t case_number; // both programs make the same contexts, even for a case that they then skip
static tensor *inputs[MAX_TENSORS];
static int n_inputs;

struct ggml_context *__wrap_ggml_init(struct ggml_init_params params) {
    case_number++;
    n_inputs = 0;
    return __real_ggml_init(params);
}

ggml_backend_buffer_t __wrap_ggml_backend_alloc_ctx_tensors(struct ggml_context *ctx, ggml_backend_t backend) {
    for (tensor *t = ggml_get_first_tensor(ctx); t; t = ggml_get_next_tensor(ctx, t)) {
        GGML_ASSERT(n_inputs < MAX_TENSORS);
        if (t->op == GGML_OP_NONE && !t->view_src) inputs[n_inputs++] = t;
    }
    return __real_ggml_backend_alloc_ctx_tensors(ctx, backend);
}

// A replay replaces the inputs, so it need not spend time on encoding its own.
size_t __wrap_ggml_quantize_chunk(enum ggml_type type, const float *src, void *dst, int64_t start, int64_t n_rows,
                                  int64_t n_per_row, const float *importance) {
    if (getenv("REPLAY_FROM")) return n_rows * ggml_row_size(type, n_per_row);
    return __real_ggml_quantize_chunk(type, src, dst, start, n_rows, n_per_row, importance);
}

static FILE *open_pipe(const char *variable, const char *mode) {
    static FILE *pipe;
    if (!pipe) pipe = fopen(getenv(variable), mode);
    GGML_ASSERT(pipe);
    return pipe;
}

// ---- Recording

static void write_bytes(const void *data, size_t size) {
    GGML_ASSERT(!size || fwrite(data, size, 1, open_pipe("RECORD_TO", "wb")) == 1);
}

static void write_tensor(const tensor *t) {
    write_bytes(t, sizeof *t);
    write_bytes(t->data, ggml_nbytes(t));
}

static bool record(ggml_backend_t backend, struct ggml_cgraph *graph, const tensor *const *results, int n_results) {
    write_bytes(&(struct header){case_number, n_inputs, n_results}, sizeof(struct header));
    for (int i = 0; i < n_inputs; i++) write_tensor(inputs[i]);
    bool ok = ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS;
    for (int i = 0; i < n_results; i++) write_tensor(results[i]);
    return ok;
}

// ---- Replaying

static bool read_bytes(void *data, size_t size) {
    return !size || fread(data, size, 1, open_pipe("REPLAY_FROM", "rb")) == 1;
}

// The caller frees its buffer.
static tensor read_tensor(void) {
    tensor recorded;
    GGML_ASSERT(read_bytes(&recorded, sizeof recorded));
    tensor t = {.type = recorded.type, .op = recorded.op};
    memcpy(t.ne, recorded.ne, sizeof t.ne);
    memcpy(t.nb, recorded.nb, sizeof t.nb);
    t.buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), ggml_nbytes(&t));
    t.data = ggml_backend_buffer_get_base(t.buffer);
    GGML_ASSERT(read_bytes(t.data, ggml_nbytes(&t)));
    return t;
}

// The header of this case, or one with no results if ggml skipped it.
static struct header find_record(void) {
    static struct header next; // its tensors are the next thing in the pipe
    while (next.case_number < case_number) {
        if (next.n_results) printf("ONLY GGML COMPUTES an earlier case\n");
        for (int64_t i = 0; i < next.n_inputs + next.n_results; i++) ggml_backend_buffer_free(read_tensor().buffer);
        if (!read_bytes(&next, sizeof next)) next = (struct header){.case_number = INT64_MAX};
    }
    if (next.case_number > case_number) return (struct header){0};
    struct header found = next;
    next = (struct header){0};
    return found;
}

static bool are_alike(const tensor *ours, const tensor *theirs) {
    return ours->type == theirs->type && ggml_are_same_shape(ours, theirs);
}

static bool replay(ggml_backend_t backend, struct ggml_cgraph *graph, const tensor *const *results, int n_results,
                   ggml_backend_eval_callback judge, void *user_data) {
    struct header header = find_record();
    if (!header.n_results) return printf("NOT IN GGML");
    bool ok = header.n_inputs == n_inputs && header.n_results == n_results;
    for (int i = 0; i < header.n_inputs; i++) {
        tensor theirs = read_tensor();
        ok = ok && are_alike(inputs[i], &theirs);
        if (ok) ggml_backend_tensor_set(inputs[i], theirs.data, 0, ggml_nbytes(&theirs));
        ggml_backend_buffer_free(theirs.buffer);
    }
    ok = ok && ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS;
    for (int i = 0; i < header.n_results; i++) {
        tensor theirs = read_tensor();
        ok = ok && are_alike(results[i], &theirs);
        if (ok) judge(i, (tensor *)results[i], &theirs, user_data);
        ggml_backend_buffer_free(theirs.buffer);
    }
    return ok;
}

// The libraries may build with different nodes, so only the last is compared, unless the case names some.
bool __wrap_ggml_backend_compare_graph_backend(ggml_backend_t backend, ggml_backend_t reference,
                                               struct ggml_cgraph *graph, ggml_backend_eval_callback judge,
                                               void *user_data, const tensor *const *results, size_t n_results) {
    const tensor *last = NULL;
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++)
        if (ggml_graph_node(graph, i)->op != GGML_OP_NONE) last = ggml_graph_node(graph, i);
    if (!n_results) results = &last, n_results = 1;
    return getenv("RECORD_TO") ? record(reference, graph, results, (int)n_results)
                               : replay(backend, graph, results, (int)n_results, judge, user_data);
}
