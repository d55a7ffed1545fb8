# Declarations from gguf.h.
from ggml cimport ggml_tensor, ggml_type
from libc.stdint cimport int64_t, uint32_t


cdef extern from "gguf.h" nogil:
    enum gguf_type:
        GGUF_TYPE_BOOL
        GGUF_TYPE_STRING
        GGUF_TYPE_ARRAY

    struct gguf_context

    gguf_context *gguf_init_empty()
    void gguf_free(gguf_context *ctx)
    uint32_t gguf_get_version(const gguf_context *ctx)
    size_t gguf_get_alignment(const gguf_context *ctx)
    int64_t gguf_get_n_kv(const gguf_context *ctx)
    int64_t gguf_find_key(const gguf_context *ctx, const char *key)
    const char *gguf_get_key(const gguf_context *ctx, int64_t key_id)
    int64_t gguf_get_n_tensors(const gguf_context *ctx)
    const char *gguf_get_tensor_name(const gguf_context *ctx, int64_t tensor_id)
    const int64_t *gguf_get_tensor_ne(const gguf_context *ctx, int64_t tensor_id)
    ggml_type gguf_get_tensor_type(const gguf_context *ctx, int64_t tensor_id)
    void gguf_add_tensor(gguf_context *ctx, const ggml_tensor *tensor)
    size_t gguf_get_meta_size(const gguf_context *ctx)
    void gguf_get_meta_data(const gguf_context *ctx, void *data)
