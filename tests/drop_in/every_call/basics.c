// Types, contexts, tensors and graphs.
#include "record.h"

#include <setjmp.h>

static void types(void) {
    for (T = 0; T < GGML_TYPE_COUNT; T++) {
        SAY(ggml_blck_size(T)), SAY(ggml_type_size(T)), SAY(ggml_is_quantized(T) || T == GGML_TYPE_F8_E4M3);
        SAY(ggml_get_type_traits(T)->blck_size), SAY(ggml_quantize_requires_imatrix(T));
        if (ggml_blck_size(T)) SAY(ggml_type_name(T)), SAY(ggml_row_size(T, 512));
    }
    T = F32;
    for (int ftype = 0; ftype <= GGML_FTYPE_MOSTLY_F8_E4M3; ftype++)
        if (ftype < 4 || ftype > 6) SAY(ggml_ftype_to_ggml_type(ftype));
    for (int op = 0; op <= GGML_OP_GLU; op++) SAY(ggml_op_name(op));
    for (int op = 0; op < GGML_UNARY_OP_TRUNC + 1; op++) SAY(ggml_unary_op_name(op));
    for (int op = 0; op < GGML_GLU_OP_COUNT; op++) SAY(ggml_glu_op_name(op));
    SAY(ggml_op_symbol(GGML_OP_ADD)), SAY(ggml_op_symbol(GGML_OP_MUL_MAT));
    OWN(*ggml_status_to_string(GGML_STATUS_ABORTED));
}

#define ROUND_TRIP(stored, encode, decode)                                                                             \
    do {                                                                                                               \
        stored codes[N];                                                                                               \
        encode(x, codes, N), decode(codes, y->data, N);                                                                \
        record_tensor(#encode, EXACT, y);                                                                              \
    } while (0)

static void numbers(void) {
    float *x = ggml_get_data_f32(X(512));
    tensor *y = X(N), *whole = INDICES(1, N);
    SAY(ggml_fp32_to_fp16(0.1f)), SAY(ggml_fp16_to_fp32(0x2E66));
    SAY(ggml_fp32_to_bf16(0.1f).bits), SAY(ggml_bf16_to_fp32((ggml_bf16_t){0x3DCD}));
    ROUND_TRIP(ggml_fp16_t, ggml_fp32_to_fp16_row, ggml_fp16_to_fp32_row);
    ROUND_TRIP(ggml_bf16_t, ggml_fp32_to_bf16_row, ggml_bf16_to_fp32_row);
    ROUND_TRIP(ggml_bf16_t, ggml_fp32_to_bf16_row_ref, ggml_bf16_to_fp32_row);
    ROUND_TRIP(ggml_fp16_t, ggml_cpu_fp32_to_fp16, ggml_cpu_fp16_to_fp32);
    ROUND_TRIP(ggml_bf16_t, ggml_cpu_fp32_to_bf16, ggml_cpu_bf16_to_fp32);
    ROUND_TRIP(float, ggml_cpu_fp32_to_fp32, ggml_cpu_fp32_to_fp32);
    ggml_cpu_fp32_to_i32(x, ggml_get_data(whole), N), SHOW(EXACT, whole);

    tensor *blocks = R(GGML_TYPE_Q8_0, 256, 2);
    ggml_quantize_init(GGML_TYPE_Q8_0);
    SAY(ggml_quantize_chunk(GGML_TYPE_Q8_0, x, blocks->data, 256, 1, 256, NULL));
    ggml_quantize_free();
    ggml_get_type_traits_cpu(GGML_TYPE_Q8_0)->from_float(x, blocks->data, 256);
    SHOW(SOFTMAX, blocks);
    float dot;
    ggml_get_type_traits_cpu(GGML_TYPE_Q8_0)->vec_dot(256, &dot, 0, blocks->data, 0, blocks->data, 0, 1);
    SAY(dot), SAY(ggml_get_type_traits_cpu(GGML_TYPE_Q4_K)->vec_dot_type);
    SAY(ggml_validate_row_data(GGML_TYPE_Q8_0, blocks->data, ggml_nbytes(blocks)));
    memset(blocks->data, 0x7E, 2);
    SAY(ggml_validate_row_data(GGML_TYPE_Q8_0, blocks->data, ggml_nbytes(blocks)));
}

static int n_messages;
static jmp_buf before_abort;

static void count_message(enum ggml_log_level level, const char *text, void *user_data) {
    GGML_UNUSED(level), GGML_UNUSED(text), ++*(int *)user_data;
}

static void survive(const char *message) {
    SAY(strstr(message, "a.c:7: 12 is enough") != NULL);
    longjmp(before_abort, 1);
}

static void the_process(void) {
    ggml_log_callback callback;
    void *user_data;
    ggml_log_set(count_message, &n_messages), ggml_log_get(&callback, &user_data);
    SAY(callback == count_message && user_data == &n_messages);
    ggml_graph_print(graph_of(ggml_sqr(ctx, X(3)))), SAY(n_messages > 0);
    n_messages = 0, ggml_print_objects(ctx), SAY(n_messages > 0);
    n_messages = 0, ggml_print_object(ggml_get_mem_buffer(ctx)), SAY(n_messages > 0);
    SAY(!ggml_set_abort_callback(survive));
    if (!setjmp(before_abort)) ggml_abort("a.c", 7, "%d is enough", 12);
    ggml_set_abort_callback(NULL);
    SAY(ggml_version()), SAY(ggml_cycles() > 0), SAY(ggml_cycles_per_ms());
    SAY(llabs(ggml_time_us() / 1000 - ggml_time_ms()) < 1000);
    ggml_guid a = {1}, b = {1, 2};
    SAY(ggml_guid_matches(&a, &a)), SAY(ggml_guid_matches(&a, &b));
    ggml_numa_init(GGML_NUMA_STRATEGY_DISABLED), OWN(!ggml_is_numa());
}

// They tell of the kernels in use, so they depend on how a library was built.
static void features(void) {
    int x86 =
        ggml_cpu_has_sse3() + ggml_cpu_has_ssse3() + ggml_cpu_has_avx() + ggml_cpu_has_f16c() + ggml_cpu_has_fma();
    int wide = ggml_cpu_has_avx_vnni() + ggml_cpu_has_avx512(), arm = ggml_cpu_has_neon() + ggml_cpu_has_arm_fma();
    OWN(x86 == 5 * ggml_cpu_has_avx2() && wide <= ggml_cpu_has_avx2() && !(x86 && arm));
    OWN(ggml_cpu_has_avx512_vnni() <= ggml_cpu_has_avx512() && ggml_cpu_has_matmul_int8() <= ggml_cpu_has_dotprod());
    OWN(ggml_cpu_has_avx512_bf16() <= ggml_cpu_has_avx512_vnni());
    OWN(!(ggml_cpu_has_bmi2() + ggml_cpu_has_avx512_vbmi() + ggml_cpu_has_amx_int8()));
    OWN(!(ggml_cpu_has_fp16_va() + ggml_cpu_has_sve() + ggml_cpu_has_sme() + ggml_cpu_has_sme2() +
          ggml_cpu_get_sve_cnt()));
    OWN(!(ggml_cpu_has_riscv_v() + ggml_cpu_get_rvv_vlen() + ggml_cpu_has_vsx() + ggml_cpu_has_vxe()));
    OWN(!(ggml_cpu_has_wasm_simd() + ggml_cpu_has_llamafile()));
}

static void contexts(void) {
    void *memory = malloc(9600);
    struct ggml_context *own = ggml_init((struct ggml_init_params){9600, memory, false});
    SAY(ggml_get_mem_size(own)), SAY(ggml_get_mem_buffer(own) == memory), SAY(ggml_get_no_alloc(own));
    tensor *first = ggml_set_name(ggml_new_tensor_1d(own, F32, 7), "first");
    SAY(ggml_new_buffer(own, 100) != NULL);
    ggml_set_no_alloc(own, true);
    tensor *second = ggml_format_name(ggml_new_tensor_3d(own, GGML_TYPE_Q4_0, 64, 3, 2), "number %d", 2);
    SAY(second->data == NULL), SAY(ggml_get_max_tensor_size(own)), SAY(ggml_get_tensor(own, "number 2") == second);
    SAY(ggml_get_first_tensor(own) == first), SAY(ggml_get_next_tensor(own, first) == second);
    SAY(ggml_used_mem(own) <= 2 * ggml_tensor_overhead() + 200), SAY(!ggml_get_tensor(own, "third"));
    ggml_reset(own), SAY(ggml_used_mem(own));
    ggml_new_tensor_4d(own, F32, 1, 2, 3, 4);
    free(memory), ggml_free(own); // in this order, as llama.cpp does

    // A small graph needs little of its context.
    own = ggml_init((struct ggml_init_params){3 * ggml_tensor_overhead() + ggml_graph_overhead() + 1024, NULL, false});
    tensor *x = ggml_set_f32(ggml_new_tensor_2d(own, F32, 2, 4), 3), *y = ggml_mul_mat(own, x, x);
    struct ggml_cgraph *graph = ggml_new_graph(own);
    ggml_build_forward_expand(graph, y), ggml_graph_compute_with_ctx(own, graph, 1), SHOW(EXACT, y);
    ggml_free(own);
}

static void describe(tensor *t) {
    SAY(ggml_get_name(t)), SAY(ggml_op_desc(t)), SAY(ggml_n_dims(t)), SAY(ggml_nrows(t)), SAY(ggml_element_size(t));
    SAY(ggml_nbytes(t)), SAY(ggml_nbytes_pad(t)), SAY(t->view_offs), SAY(ggml_is_view(t)), SAY(ggml_is_empty(t));
    for (int axis = 0; axis < GGML_MAX_DIMS; axis++) SAY(t->nb[axis]);
    SAY(ggml_is_scalar(t)), SAY(ggml_is_vector(t)), SAY(ggml_is_matrix(t)), SAY(ggml_is_3d(t));
    SAY(ggml_is_transposed(t)), SAY(ggml_is_permuted(t)), SAY(ggml_is_contiguously_allocated(t));
    SAY(ggml_is_contiguous_0(t)), SAY(ggml_is_contiguous_1(t)), SAY(ggml_is_contiguous_2(t));
    SAY(ggml_is_contiguous_to_1(t)), SAY(ggml_is_contiguous_to_2(t)), SAY(ggml_is_contiguous_to_3(t));
    SAY(ggml_is_contiguous_rows(t)), SAY(ggml_is_contiguous_channels(t));
}

static void tensors(void) {
    tensor *x = ggml_set_name(X(5, 4, 3, 2), "x"), *y = ggml_set_name(ggml_dup_tensor(ctx, x), "y");
    tensor *all[] = {x,
                     ggml_new_f32(ctx, 1),
                     ggml_new_i32(ctx, 1),
                     R(GGML_TYPE_Q4_K, 512, 3),
                     ggml_new_tensor_2d(ctx, F16, 0, 3),
                     ggml_view_tensor(ctx, x),
                     with_gaps(x),
                     ggml_view_2d(ctx, x, 5, 3, x->nb[2], 20),
                     ggml_view_3d(ctx, x, 5, 2, 3, x->nb[1], x->nb[2], 0),
                     ggml_transpose(ctx, x),
                     ggml_permute(ctx, x, 2, 0, 1, 3),
                     ggml_permute(ctx, x, 0, 2, 1, 3),
                     ggml_reshape_1d(ctx, x, 120),
                     ggml_cont(ctx, x),
                     ggml_cast(ctx, x, F16),
                     ggml_cpy(ctx, x, y),
                     ggml_relu_inplace(ctx, x),
                     ggml_swiglu_split(ctx, x, y)};
    for (size_t i = 0; i < COUNT(all); i++) M = (int)i, describe(all[i]);
    SAY(ggml_get_unary_op(ggml_tanh(ctx, x))), SAY(ggml_get_glu_op(ggml_geglu_erf_split(ctx, x, y)));
    SAY(ggml_are_same_shape(x, y)), SAY(ggml_are_same_stride(x, ggml_transpose(ctx, x)));
    SAY(ggml_can_repeat(X(5, 2), x)), SAY(ggml_can_repeat(x, X(5, 2)));
    int64_t at[4];
    ggml_unravel_index(x, 117, &at[0], &at[1], &at[2], &at[3]);
    for (int axis = 0; axis < 4; axis++) SAY(at[axis]);
    ggml_set_input(y), ggml_set_output(y), SAY(y->flags);
    ggml_set_i32(y, 7), ggml_set_i32_nd(y, 1, 2, 0, 1, -3), ggml_set_f32_nd(y, 4, 0, 2, 0, 2.5f), SHOW(EXACT, y);
    SAY(ggml_get_i32_1d(y, 44)), SAY(ggml_get_i32_nd(y, 1, 2, 0, 1)), SAY(ggml_get_f32_nd(x, 1, 2, 0, 1));
    SHOW(EXACT, ggml_set_zero(x));
}

static void list(struct ggml_cgraph *graph) {
    SAY(ggml_graph_size(graph)), SAY(ggml_graph_n_nodes(graph));
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++)
        SAY(ggml_graph_nodes(graph)[i]->name), SAY(ggml_graph_node(graph, i)->flags);
}

static void graphs(void) {
    tensor *x = X(4), *square = ggml_sqr(ctx, x), *choices[] = {ggml_neg(ctx, square), ggml_abs(ctx, x)};
    tensor *ordered = ggml_exp(ctx, x);
    ggml_set_zero(choices[1]), ggml_set_zero(ordered);
    struct ggml_cgraph *graph = ggml_new_graph_custom(ctx, 20, false), *copy = ggml_new_graph_custom(ctx, 30, false);
    ggml_build_forward_order(graph, ordered);
    SAY(ggml_build_forward_select(graph, choices, 2, 0) == choices[0]);
    list(graph), SAY(x->name), SAY(ggml_graph_node(graph, -1) == choices[1]),
        SAY(ggml_graph_get_tensor(graph, "leaf_0") == x);
    ggml_graph_compute_with_ctx(ctx, graph, 1);
    SHOW(EXACT, choices[0]), SHOW(EXACT, choices[1]), SHOW(EXACT, ordered);
    ggml_graph_cpy(graph, copy), ggml_graph_add_node(copy, ggml_set_name(ggml_sin(ctx, x), "added"));
    SAY(ggml_graph_n_nodes(copy)), list(ggml_graph_dup(ctx, graph, false));
    ggml_graph_clear(copy), list(copy), SAY(ggml_graph_overhead_custom(20, false) < ggml_graph_overhead());

    ggml_graph_dump_dot(graph, NULL, "graph.dot");
    FILE *file = ggml_fopen("graph.dot", "r");
    char word[8];
    SAY(fgets(word, sizeof word, file)), fclose(file);

    // A graph that starts from a view of a result does not compute that again.
    tensor *next = ggml_neg(ctx, ggml_view_tensor(ctx, square));
    ggml_set_f32(x, 5), list(graph_of(next)), SHOW(EXACT, computed(next));
}

#pragma weak ggml_threadpool_get_n_threads // ggml declares it, but does not export it

static bool at_once(void *user_data) { return !user_data; }

static void pools(void) {
    struct ggml_threadpool_params params = ggml_threadpool_params_default(3), other;
    ggml_threadpool_params_init(&other, 2);
    SAY(params.poll), SAY(params.prio), SAY(params.paused), SAY(ggml_threadpool_params_match(&params, &other));
    other.n_threads = 3, SAY(ggml_threadpool_params_match(&params, &other));
    ggml_threadpool_t pool = ggml_threadpool_new(&params);
    OWN(ggml_threadpool_get_n_threads(pool) == 3);
    tensor *y = ggml_mul_mat(ctx, X(300, 100), X(300, 20));
    struct ggml_cgraph *graph = graph_of(ggml_sqr(ctx, y));
    struct ggml_cplan plan = ggml_graph_plan(graph, 3, pool);
    plan.work_data = ggml_new_buffer(ctx, plan.work_size + 1);
    ggml_threadpool_pause(pool), ggml_threadpool_resume(pool), ggml_threadpool_pause(pool);
    SAY(ggml_graph_compute(graph, &plan)), SHOW(USUAL, y);
    plan.abort_callback = at_once, SAY(ggml_graph_compute(graph, &plan));
    ggml_threadpool_free(pool);
    params.cpumask[0] = true, OWN(!ggml_threadpool_new(&params));
}

void basics(void) {
    CASE("types") types();
    CASE("numbers") numbers();
    CASE("the process") the_process();
    CASE("features") features();
    CASE("contexts") contexts();
    CASE("tensors") tensors();
    CASE("graphs") graphs();
    CASE("pools") pools();
}
