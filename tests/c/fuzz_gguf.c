// Any bytes are refused with a message, or give a file that can be walked, decoded, and written out as it was read.
#include "check.h"
#include "ggml-ext.h"

#include <string.h>

static void decode(const struct ggml_tensor *t) {
    const struct ggml_type_traits *traits = ggml_get_type_traits(t->type);
    if (!traits->to_float || !ggml_nelements(t) || (uintptr_t)t->data % 4) return;
    float *values = malloc(ggml_nelements(t) * sizeof *values);
    traits->to_float(t->data, values, ggml_nelements(t));
    free(values);
}

// The header, followed by zeros for the tensors.
static uint8_t *rewritten(const struct gguf_context *file, size_t *size) {
    *size = gguf_get_meta_size(file);
    for (int64_t i = 0; i < gguf_get_n_tensors(file); i++)
        *size += GGML_PAD(gguf_get_tensor_size(file, i), gguf_get_alignment(file));
    uint8_t *bytes = calloc(*size, 1);
    gguf_get_meta_data(file, bytes);
    return bytes;
}

static void check_round_trip(const struct gguf_context *file) {
    size_t size, second_size;
    uint8_t *bytes = rewritten(file, &size);
    struct gguf_context *again = gguf_init_from_buffer(bytes, size, (struct gguf_init_params){0});
    CHECK(again && gguf_get_n_kv(again) == gguf_get_n_kv(file));
    uint8_t *second = rewritten(again, &second_size);
    CHECK(size == second_size && !memcmp(bytes, second, size));
    free(bytes), free(second);
    gguf_free(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ggml_log_set(log_nothing, NULL), ggml_clear_error();
    struct ggml_context *tensors = NULL;
    struct gguf_context *file = gguf_init_from_buffer(data, size, (struct gguf_init_params){.ctx = &tensors});
    if (!file) {
        CHECK(ggml_last_error() == GGML_ERROR_FORMAT && *ggml_last_error_message());
        return 0;
    }
    for (int64_t i = 0; i < gguf_get_n_kv(file); i++) CHECK(gguf_find_key(file, gguf_get_key(file, i)) == i);
    for (struct ggml_tensor *t = ggml_get_first_tensor(tensors); t; t = ggml_get_next_tensor(tensors, t)) {
        CHECK(gguf_get_tensor_size(file, gguf_find_tensor(file, t->name)) == ggml_nbytes(t));
        decode(t);
    }
    if (gguf_get_alignment(file) <= 4096) check_round_trip(file);
    gguf_free(file);
    ggml_free(tensors);
    return 0;
}
