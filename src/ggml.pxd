# Declarations from ggml.h.
from libc.stdint cimport int32_t, int64_t


cdef extern from "ggml.h" nogil:
    ctypedef bint c_bool "bool"

    enum:
        GGML_MAX_SRC
        GGML_MAX_NAME
        GGML_MAX_N_THREADS
        GGML_ROPE_TYPE_NORMAL
        GGML_ROPE_TYPE_NEOX
        GGML_ROPE_TYPE_MROPE
        GGML_ROPE_TYPE_IMROPE

    enum ggml_status:
        GGML_STATUS_FAILED
        GGML_STATUS_SUCCESS

    enum ggml_type:
        GGML_TYPE_F32
        GGML_TYPE_F16
        GGML_TYPE_BF16
        GGML_TYPE_F64
        GGML_TYPE_I8
        GGML_TYPE_I16
        GGML_TYPE_I32
        GGML_TYPE_I64
        GGML_TYPE_BOOL
        GGML_TYPE_U32
        GGML_TYPE_LIMIT

    enum ggml_op:
        GGML_OP_NONE
        GGML_OP_RESHAPE
        GGML_OP_VIEW
        GGML_OP_PERMUTE
        GGML_OP_TRANSPOSE
        GGML_OP_MUL_MAT
        GGML_OP_GET_ROWS
        GGML_OP_SET_ROWS
        GGML_OP_COUNT

    enum ggml_op_pool:
        GGML_OP_POOL_MAX
        GGML_OP_POOL_AVG

    enum:
        GGML_SCALE_MODE_NEAREST
        GGML_SCALE_MODE_BILINEAR
        GGML_SCALE_FLAG_ALIGN_CORNERS

    enum ggml_unary_op:
        GGML_UNARY_OP_ABS
        GGML_UNARY_OP_SGN
        GGML_UNARY_OP_NEG
        GGML_UNARY_OP_STEP
        GGML_UNARY_OP_TANH
        GGML_UNARY_OP_ELU
        GGML_UNARY_OP_RELU
        GGML_UNARY_OP_SIGMOID
        GGML_UNARY_OP_GELU
        GGML_UNARY_OP_GELU_QUICK
        GGML_UNARY_OP_SILU
        GGML_UNARY_OP_HARDSWISH
        GGML_UNARY_OP_HARDSIGMOID
        GGML_UNARY_OP_EXP
        GGML_UNARY_OP_EXPM1
        GGML_UNARY_OP_SOFTPLUS
        GGML_UNARY_OP_GELU_ERF
        GGML_UNARY_OP_FLOOR
        GGML_UNARY_OP_CEIL
        GGML_UNARY_OP_ROUND_EVEN
        GGML_UNARY_OP_ERF
        GGML_UNARY_OP_LOG1P
        GGML_UNARY_OP_TRUNC

    enum ggml_glu_op:
        GGML_GLU_OP_REGLU
        GGML_GLU_OP_GEGLU
        GGML_GLU_OP_SWIGLU
        GGML_GLU_OP_GEGLU_ERF
        GGML_GLU_OP_GEGLU_QUICK

    enum ggml_prec:
        GGML_PREC_F32

    enum ggml_sort_order:
        GGML_SORT_ORDER_ASC
        GGML_SORT_ORDER_DESC

    enum ggml_log_level:
        GGML_LOG_LEVEL_INFO
        GGML_LOG_LEVEL_WARN

    struct ggml_context
    struct ggml_cgraph

    struct ggml_init_params:
        size_t mem_size
        void *mem_buffer
        c_bool no_alloc

    struct ggml_tensor:
        ggml_type type
        int64_t ne[4]
        size_t nb[4]
        ggml_op op
        int32_t flags
        ggml_tensor *src[10]
        ggml_tensor *view_src
        size_t view_offs
        void *data
        char name[64]
        void *extra

    ctypedef c_bool (*ggml_abort_callback)(void *data) noexcept nogil
    ctypedef void (*ggml_log_callback)(ggml_log_level level, const char *text, void *user_data) noexcept nogil
    ctypedef void (*ggml_to_float_t)(const void *src, float *dst, int64_t n) noexcept nogil
    ctypedef void (*ggml_from_float_t)(const float *src, void *dst, int64_t n) noexcept nogil

    struct ggml_type_traits:
        const char *type_name
        int64_t blck_size
        size_t type_size
        c_bool is_quantized
        ggml_to_float_t to_float
        ggml_from_float_t from_float_ref

    int64_t ggml_time_us()
    void ggml_log_set(ggml_log_callback callback, void *user_data)

    const ggml_type_traits *ggml_get_type_traits(ggml_type type)
    int64_t ggml_blck_size(ggml_type type)
    size_t ggml_type_size(ggml_type type)
    size_t ggml_row_size(ggml_type type, int64_t ne)
    c_bool ggml_is_quantized(ggml_type type)
    c_bool ggml_quantize_requires_imatrix(ggml_type type)
    const char *ggml_type_name(ggml_type type)

    ggml_context *ggml_init(ggml_init_params params)
    void ggml_reset(ggml_context *ctx)
    void ggml_free(ggml_context *ctx)
    size_t ggml_get_mem_size(const ggml_context *ctx)
    size_t ggml_used_mem(const ggml_context *ctx)
    ggml_tensor *ggml_get_first_tensor(const ggml_context *ctx)
    ggml_tensor *ggml_get_next_tensor(const ggml_context *ctx, ggml_tensor *tensor)
    size_t ggml_tensor_overhead()
    ggml_tensor *ggml_new_tensor(ggml_context *ctx, ggml_type type, int n_dims, const int64_t *ne)

    int64_t ggml_nelements(const ggml_tensor *tensor)
    size_t ggml_nbytes(const ggml_tensor *tensor)
    c_bool ggml_is_contiguous(const ggml_tensor *tensor)
    int ggml_n_dims(const ggml_tensor *tensor)
    const char *ggml_op_name(ggml_op op)
    const char *ggml_op_desc(const ggml_tensor *tensor)
    ggml_tensor *ggml_set_name(ggml_tensor *tensor, const char *name)
    void ggml_mul_mat_set_prec(ggml_tensor *tensor, ggml_prec prec)
    void ggml_set_input(ggml_tensor *tensor)

    int ggml_graph_n_nodes(ggml_cgraph *graph)
    ggml_tensor *ggml_graph_node(ggml_cgraph *graph, int i)

    ggml_tensor *ggml_opt_step_sgd(ggml_context *ctx, ggml_tensor *w, ggml_tensor *grad, ggml_tensor *params)
    ggml_tensor *ggml_opt_step_adamw(
        ggml_context *ctx, ggml_tensor *w, ggml_tensor *grad, ggml_tensor *m, ggml_tensor *v, ggml_tensor *params)
    ggml_tensor *ggml_sqr(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_sqrt(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_log(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_sin(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_cos(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_cont(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_transpose(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_sum_rows(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_mean(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_cumsum(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_argmax(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_sum(ggml_context *ctx, ggml_tensor *a)
    ggml_tensor *ggml_add(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_sub(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_mul(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_div(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_mul_mat(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_out_prod(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_cpy(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_get_rows(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b)
    ggml_tensor *ggml_norm(ggml_context *ctx, ggml_tensor *a, float eps)
    ggml_tensor *ggml_rms_norm(ggml_context *ctx, ggml_tensor *a, float eps)
    ggml_tensor *ggml_l2_norm(ggml_context *ctx, ggml_tensor *a, float eps)
    ggml_tensor *ggml_unary(ggml_context *ctx, ggml_tensor *a, ggml_unary_op op)
    ggml_tensor *ggml_clamp(ggml_context *ctx, ggml_tensor *a, float low, float high)
    ggml_tensor *ggml_leaky_relu(ggml_context *ctx, ggml_tensor *a, float slope, c_bool inplace)
    ggml_tensor *ggml_glu(ggml_context *ctx, ggml_tensor *a, ggml_glu_op op, c_bool swapped)
    ggml_tensor *ggml_glu_split(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b, ggml_glu_op op)
    ggml_tensor *ggml_swiglu_oai(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b, float alpha, float limit)
    ggml_tensor *ggml_mul_mat_id(ggml_context *ctx, ggml_tensor *experts, ggml_tensor *b, ggml_tensor *ids)
    ggml_tensor *ggml_add_id(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b, ggml_tensor *ids)
    ggml_tensor *ggml_solve_tri(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b, bint left, bint lower, bint uni)
    ggml_tensor *ggml_ssm_conv(ggml_context *ctx, ggml_tensor *sx, ggml_tensor *c)
    ggml_tensor *ggml_ssm_scan(
        ggml_context *ctx, ggml_tensor *s, ggml_tensor *x, ggml_tensor *dt, ggml_tensor *A, ggml_tensor *B,
        ggml_tensor *C, ggml_tensor *ids, int64_t n_states)
    ggml_tensor *ggml_gated_delta_net(
        ggml_context *ctx, ggml_tensor *q, ggml_tensor *k, ggml_tensor *v, ggml_tensor *g, ggml_tensor *beta,
        ggml_tensor *state, int64_t n_states)
    void ggml_soft_max_add_sinks(ggml_tensor *a, ggml_tensor *sinks)
    void ggml_flash_attn_ext_add_sinks(ggml_tensor *a, ggml_tensor *sinks)
    ggml_tensor *ggml_argsort(ggml_context *ctx, ggml_tensor *a, ggml_sort_order order)
    ggml_tensor *ggml_top_k(ggml_context *ctx, ggml_tensor *a, int k)
    ggml_tensor *ggml_soft_max_ext(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b, float scale, float max_bias)
    ggml_tensor *ggml_diag_mask_inf(ggml_context *ctx, ggml_tensor *a, int n_past)
    ggml_tensor *ggml_cast(ggml_context *ctx, ggml_tensor *a, ggml_type type)
    ggml_tensor *ggml_concat(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b, int dim)
    ggml_tensor *ggml_set_rows(ggml_context *ctx, ggml_tensor *a, ggml_tensor *b, ggml_tensor *c)
    ggml_tensor *ggml_repeat_4d(ggml_context *ctx, ggml_tensor *a, int64_t, int64_t, int64_t, int64_t)
    ggml_tensor *ggml_reshape_4d(ggml_context *ctx, ggml_tensor *a, int64_t, int64_t, int64_t, int64_t)
    ggml_tensor *ggml_pad_ext(ggml_context *ctx, ggml_tensor *a, int, int, int, int, int, int, int, int)
    ggml_tensor *ggml_group_norm(ggml_context *ctx, ggml_tensor *a, int n_groups, float eps)
    ggml_tensor *ggml_rope_multi(
        ggml_context *ctx, ggml_tensor *a, ggml_tensor *positions, ggml_tensor *factors, int n_dims, int *sections,
        int mode, int n_ctx_orig, float base, float scale, float ext_factor, float attn_factor, float beta_fast,
        float beta_slow)

    enum: GGML_N_TASKS_MAX
    ctypedef void (*ggml_custom_op_t)(ggml_tensor *dst, int ith, int nth, void *userdata) noexcept nogil
    ggml_tensor *ggml_custom_4d(
        ggml_context *, ggml_type, int64_t, int64_t, int64_t, int64_t, ggml_tensor **args, int n_args,
        ggml_custom_op_t, int n_tasks, void *userdata)
