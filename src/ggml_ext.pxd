# Declarations from ggml-ext.h.
from ggml cimport (
    c_bool, ggml_abort_callback, ggml_cgraph, ggml_context, ggml_op, ggml_op_pool, ggml_status, ggml_tensor, ggml_type,
    ggml_type_traits)
from ggml_backend cimport ggml_backend_dev_t, ggml_backend_graph_plan_t, ggml_backend_sched_t, ggml_backend_t
from gguf cimport gguf_context, gguf_type
from libc.stdint cimport int64_t, uint32_t


cdef extern from "ggml-ext.h" nogil:
    enum ggml_error:
        GGML_ERROR_SHAPE
        GGML_ERROR_TYPE
        GGML_ERROR_INDEX
        GGML_ERROR_VALUE
        GGML_ERROR_MEMORY
        GGML_ERROR_FORMAT
        GGML_ERROR_IO
        GGML_ERROR_UNSUPPORTED

    ggml_error ggml_last_error()
    const char *ggml_last_error_message()
    int ggml_last_error_errno()
    void ggml_clear_error()
    void ggml_set_no_names(ggml_context *ctx)
    void ggml_custom_fail(const char *message)
    void ggml_set_rank(ggml_tensor *tensor, int rank)

    enum ggml_constant_storage:
        GGML_CONSTANT_KEEP
        GGML_CONSTANT_MAPPED
        GGML_CONSTANT_DISCARDABLE

    c_bool ggml_set_constant(ggml_tensor *tensor, ggml_constant_storage storage)
    c_bool ggml_keep_in_place(ggml_tensor *tensor)
    c_bool ggml_set_constant_from(ggml_tensor *tensor, const void *source)
    c_bool ggml_constant_detach(const ggml_tensor *tensor, ggml_abort_callback callback, void *data)
    c_bool ggml_constant_pin_abortable(const ggml_tensor *tensor, ggml_abort_callback callback, void *data)
    void ggml_constant_unpin(const ggml_tensor *tensor)
    void ggml_constant_trim(const ggml_tensor *tensor)
    void ggml_constant_release(ggml_tensor *tensor)

    c_bool ggml_set_resident(ggml_tensor *tensor, c_bool is_zero)
    c_bool ggml_resident_pin(const ggml_tensor *tensor)
    void ggml_resident_unpin(const ggml_tensor *tensor)
    void ggml_resident_release(ggml_tensor *tensor)

    ggml_backend_dev_t ggml_backend_find_device(const char *backend, size_t index)
    void ggml_backend_set_abort_callback(ggml_backend_t backend, ggml_abort_callback callback, void *data)

    ggml_tensor *ggml_pow(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_floor_div(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_remainder(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_atan2(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_bit_and(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_bit_or(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_bit_xor(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_shift_left(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_shift_right(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)

    enum ggml_comparison:
        GGML_EQUAL
        GGML_NOT_EQUAL
        GGML_LESS
        GGML_LESS_EQUAL

    ggml_tensor *ggml_compare(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b, ggml_comparison comparison)
    ggml_tensor *ggml_where(ggml_context *ctx, ggml_tensor *condition, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_maximum(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_minimum(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_max_rows(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_min_rows(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_flip(ggml_context *ctx, ggml_tensor *a, int axes)
    ggml_tensor *ggml_view_strided(
        ggml_context *ctx, ggml_tensor *a, const int64_t *ne, const size_t *nb, size_t offset)
    ggml_tensor *ggml_flash_attn_paged(
        ggml_context *ctx, ggml_tensor *q, ggml_tensor *k, ggml_tensor *v, ggml_tensor *mask, ggml_tensor *first,
        ggml_tensor *last, ggml_tensor *pages, float scale, float max_bias, float softcap)
    ggml_tensor *ggml_log_soft_max(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_detach(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_write_target(const ggml_tensor *node)

    enum:
        GGML_GRADIENT_ALLOW_UNUSED, GGML_GRADIENT_ROUNDED, GGML_GRADIENT_RECOMPUTED
    ggml_tensor *ggml_random_uniform(ggml_context *ctx, ggml_tensor *round, int64_t n, uint32_t key0, uint32_t key1)
    c_bool ggml_gradients_ext(
        ggml_context *ctx, ggml_tensor *loss, ggml_tensor **tensors, size_t n_tensors, int flags,
        ggml_tensor **gradients)
    c_bool ggml_op_has_gradient(ggml_op op)
    const char *ggml_op_why_no_gradient(ggml_op op)

    enum ggml_scatter_rule:
        GGML_SCATTER_UPDATE
        GGML_SCATTER_ADD
        GGML_SCATTER_SUB
        GGML_SCATTER_MAX
        GGML_SCATTER_MIN

    ggml_tensor *ggml_scatter_nd(
        ggml_context *ctx, ggml_tensor *data, ggml_tensor *indices, ggml_tensor *updates, const int64_t *sizes,
        ggml_scatter_rule rule, c_bool zero_init)
    ggml_tensor *ggml_scatter_nd_inplace(
        ggml_context *ctx, ggml_tensor *data, ggml_tensor *indices, ggml_tensor *updates, const int64_t *sizes,
        ggml_scatter_rule rule, c_bool zero_init)

    struct ggml_window:
        int stride[2]
        int dilation[2]
        int before[2]
        int after[2]

    ggml_tensor *ggml_conv_ext(
        ggml_context *ctx, ggml_tensor *kernel, ggml_tensor *data, int n_axes, ggml_window window, int groups)
    ggml_tensor *ggml_conv_transpose_ext(
        ggml_context *ctx, ggml_tensor *kernel, ggml_tensor *data, int n_axes, ggml_window window)
    ggml_tensor *ggml_im2col_ext(
        ggml_context *ctx, ggml_tensor *kernel, ggml_tensor *data, int n_axes, ggml_window window, ggml_type type)
    ggml_tensor *ggml_interpolate_exact(
        ggml_context *ctx, ggml_tensor *a, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3, unsigned mode)
    ggml_tensor *ggml_pool_ext(
        ggml_context *ctx, ggml_tensor *a, ggml_op_pool op, int n_axes, const int *size, ggml_window window,
        c_bool counts_padding)

    ggml_cgraph *ggml_graph_from_outputs(ggml_tensor **outputs, size_t n_outputs)
    void ggml_graph_free(ggml_cgraph *graph)
    int ggml_graph_n_leafs(const ggml_cgraph *graph)
    ggml_tensor *ggml_graph_leaf(const ggml_cgraph *graph, int i)

    struct ggml_plan_info:
        int n_steps
        int n_splits
        int n_transfers
        size_t work_size
        size_t buffer_size

    ggml_backend_graph_plan_t ggml_backend_sched_plan_create(ggml_backend_sched_t sched, ggml_cgraph *graph)
    ggml_backend_t ggml_backend_graph_plan_backend(ggml_backend_graph_plan_t plan, int i)
    ggml_tensor *ggml_backend_graph_plan_tensor(ggml_backend_graph_plan_t plan, const ggml_tensor *tensor)
    void *ggml_backend_graph_plan_bind(ggml_backend_graph_plan_t plan, const ggml_tensor *tensor, void *data)
    ggml_plan_info ggml_backend_graph_plan_info(ggml_backend_graph_plan_t plan)
    ggml_cgraph *ggml_backend_graph_plan_graph(ggml_backend_graph_plan_t plan)

    struct ggml_step_cost:
        int64_t nanoseconds
        double bytes
        double operations

    ggml_status ggml_backend_graph_plan_profile(
        ggml_backend_t backend, ggml_backend_graph_plan_t plan, ggml_step_cost *costs)

    struct ggml_cpu_limits:
        double bytes_read
        double float_operations
        double int8_operations

    c_bool ggml_cpu_measure_limits(int n_threads, ggml_cpu_limits *limits)
    const char *ggml_cpu_isa()
    int ggml_cpu_default_n_threads()
    const ggml_type_traits *ggml_get_type_codecs(ggml_type type)
    ggml_status ggml_cpu_quantize(
        ggml_type type, const float *src, void *dst, int64_t nrows, int64_t n_per_row, const float *imatrix,
        int n_threads, ggml_abort_callback abort_callback, void *abort_data)

    enum:
        GGUF_MAX_NESTING
        GGML_GRAPH_FORMAT_VERSION
        GGML_PAGE_ROWS
        GGML_MAX_STORED_PARAMETERS

    struct gguf_value:
        gguf_type type
        c_bool is_array
        size_t count
        void *data

    struct gguf_string:
        const char *text
        size_t size

    const gguf_value *gguf_get_value(const gguf_context *ctx, int64_t key_id)
    c_bool gguf_set_value(gguf_context *ctx, const char *key, const gguf_value *value)
    int ggml_stored_parameters(const ggml_tensor *node, int64_t *parameters)
    ggml_context *ggml_restore_graph(const gguf_context *file, ggml_cgraph **graph)
    gguf_context *gguf_map_file(const char *path)
    bint gguf_knows_type(ggml_type type)
    const void *gguf_get_tensor_data(const gguf_context *ctx, int64_t tensor_id)
    int gguf_get_tensor_n_dims(const gguf_context *ctx, int64_t tensor_id)
    ggml_constant_storage gguf_get_storage(const gguf_context *ctx)
