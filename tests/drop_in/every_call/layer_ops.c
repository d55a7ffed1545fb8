// Products, attention and recurrent layers.
#include "record.h"

static tensor *with_an_idle_choice(tensor *ids) {
    ggml_set_i32_1d(ids, 1, -1);
    return ids;
}

static void products(void) {
    for (T = 0; T < GGML_TYPE_COUNT; T++) {
        if (!ggml_blck_size(T) || !(T == F32 || ggml_get_type_traits(T)->to_float) || T == GGML_TYPE_Q8_1 ||
            T == GGML_TYPE_Q8_K)
            continue;
        if (T >= GGML_TYPE_I8 && T <= GGML_TYPE_F64) continue;
        OP(PRODUCT, ggml_mul_mat(ctx, R(T, 256, N + 8), X(256, M, 2)));
        if (M == 5) OP(USUAL, ggml_get_rows(ctx, R(T, 256, 3), INDICES(3, 2)));
        if (M == 5) OP(PRODUCT, ggml_mul_mat_id(ctx, R(T, 256, 9, 4), X(256, 1, M), distinct(I32, 4, 2, M)));
    }
    T = F32;
    OP(USUAL, ggml_mul_mat(ctx, with_gaps(X(N + 1, 7, 2, 1)), ggml_permute(ctx, X(N, 4, M, 2), 0, 2, 1, 3)));
    OP(USUAL, ggml_mul_mat_id(ctx, X(N, 9, 4), X(N, 2, M), with_an_idle_choice(distinct(I32, 4, 2, M))));
    OP(USUAL, ggml_add_id(ctx, X(N, 2, M), X(N, 4), with_an_idle_choice(distinct(I32, 4, 2, M))));
    OP(PRODUCT, ggml_out_prod(ctx, X(N, M, 2), X(7, M, 4)));
    OP(PRODUCT, ggml_out_prod(ctx, R(GGML_TYPE_Q4_0, 64, M), ggml_transpose(ctx, X(M, N))));
    OP(SOFTMAX, ggml_solve_tri(ctx, ggml_tri(ctx, BETWEEN(F32, 0.8f, 1, M, M, 2), GGML_TRI_TYPE_LOWER_DIAG), X(N, M, 2),
                               true, true, false));
}

#define YARN 64, 1000, 0.25f, 1, 1.1f, 32, 1

static void rotations(void) {
    int sections[] = {3, 2, 2, 1};
#define HEADS R(T, 24, 3, M, 2)
    double limit = T == F16 ? SOFTMAX : USUAL;
    OP(limit, ggml_rope(ctx, HEADS, INDICES(99, M), 24, GGML_ROPE_TYPE_NORMAL));
    OP(limit, ggml_rope_inplace(ctx, HEADS, INDICES(99, M), 16, GGML_ROPE_TYPE_NEOX));
    OP(limit, ggml_rope_ext(ctx, HEADS, INDICES(99, M), POSITIVE(8), 16, GGML_ROPE_TYPE_NEOX, YARN));
    OP(limit, ggml_rope_ext_inplace(ctx, HEADS, INDICES(99, M), NULL, 16, GGML_ROPE_TYPE_NORMAL, YARN));
    OP(limit, ggml_rope_multi(ctx, HEADS, INDICES(99, 4 * M), NULL, 16, sections, GGML_ROPE_TYPE_MROPE, YARN));
    OP(limit, ggml_rope_multi_inplace(ctx, HEADS, INDICES(99, 4 * M), NULL, 24, sections, GGML_ROPE_TYPE_IMROPE, YARN));
    OP(limit,
       ggml_rope_multi(ctx, HEADS, INDICES(99, 4 * M), NULL, 12, (int[]){6, 6, 0, 0}, GGML_ROPE_TYPE_VISION, YARN));
    OP(limit, ggml_rope_set_offset(ggml_rope(ctx, HEADS, INDICES(99, M), 12, GGML_ROPE_TYPE_NEOX), 8));
    OP(limit, ggml_rope_set_truncate(ggml_rope_ext(ctx, HEADS, INDICES(99, M), NULL, 24, 0, YARN), false));
}

// Each token sees a window of keys that ends at its own.
static tensor *window(enum ggml_type type, int width) {
    tensor *mask = ggml_new_tensor_2d(ctx, type, N, M);
    for (int i = 0; i < N * M; i++) {
        int distance = N - M + i / N - i % N;
        ggml_set_f32_1d(mask, i, distance >= 0 && distance < width ? 0 : -INFINITY);
    }
    return mask;
}

static tensor *with_settings(tensor *attention) {
    ggml_flash_attn_ext_add_sinks(attention, X(attention->ne[1]));
    ggml_flash_attn_ext_set_n_kv_max(attention, N);
    SAY(ggml_prec_set_acc(attention, GGML_PREC_F32));
    SAY(ggml_flash_attn_ext_get_prec(attention));
    return attention;
}

static tensor *with_precision(tensor *product) {
    SAY(ggml_prec_get_acc(product));
    SAY(ggml_prec_set_acc(product, GGML_PREC_F32));
    SAY(ggml_prec_set_src(product, GGML_PREC_Q8, 1));
    SAY(ggml_prec_get_acc(product));
    SAY(ggml_prec_get_src(product, 1));
    ggml_mul_mat_set_hint(product, GGML_HINT_NONE);
    return product;
}

static void attention(void) {
#define QKV X(32, M, 4, 2), R(T, 32, N, 2, 2), R(T, 64, N, 2, 2)
    const enum ggml_type types[] = {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, BF16, F16, F32};
    for (size_t i = 0; i < COUNT(types); i++) {
        T = types[i];
        OP(PRODUCT, ggml_flash_attn_ext(ctx, QKV, window(F16, 20), 0.1f, 0, 0));
    }
    OP(PRODUCT, ggml_flash_attn_ext(ctx, QKV, NULL, 0.2f, 0, 3));
    OP(PRODUCT, ggml_flash_attn_ext(ctx, QKV, R(F16, N, M, 1, 2), 0.2f, 8, 0));
    OP(PRODUCT, with_settings(ggml_flash_attn_ext(ctx, QKV, window(F16, N), 0.2f, 0, 0)));
    OP(PRODUCT, ggml_flash_attn_ext_rows(ctx, X(32, M, 4, 2), R(F16, 32, N + 9, 2), R(F16, 32, N + 9, 2),
                                         R(F16, N, M, 1, 2), distinct(I32, N + 9, N, 2), 0.2f, 0, 0));
    OP(USUAL, with_precision(ggml_mul_mat(ctx, X(N, 3), X(N, M))));
    OP(SOFTMAX, ggml_lightning_indexer(ctx, X(32, 3, M, 2), R(F16, 32, 1, N, 2), X(3, M, 1, 2), window(F16, 30)));
    OP(EXACT, ggml_top_k_mask(ctx, R(F16, N, M), distinct(I32, N, M, M), NULL, NULL, NULL));
    OP(EXACT,
       ggml_top_k_mask(ctx, R(F16, N, M), distinct(I32, N, M, M), window(F32, 9), INDICES(N, 2, N), INDICES(N, 2, M)));
}

static void recurrent(void) {
    OP(USUAL, ggml_ssm_conv(ctx, X(3 + M, N, 2), X(4, N)));
    OP(2e-7, ggml_ssm_scan(ctx, X(16, 8, 4, 3), X(8, 4, M, 2), X(4, M, 2), BETWEEN(F32, -2, 0, 1, 4), X(16, 2, M, 2),
                           X(16, 2, M, 2), distinct(I32, 3, 2, 1), 1));
    OP(USUAL, ggml_ssm_scan(ctx, X(16, 1, N, 3), X(1, N, M, 2), X(N, M, 2), BETWEEN(F32, -2, 0, 16, N), X(16, 1, M, 2),
                            X(16, 1, M, 2), distinct(I32, 3, 2, 1), 1));
    for (int width = 1; width <= 16; width *= 16)
        OP(USUAL, ggml_gated_delta_net(ctx, X(16, 2, M, 2), BETWEEN(F32, -0.3f, 0.3f, 16, 2, M, 2), X(16, 4, M, 2),
                                       BETWEEN(F32, -1, 0, width, 4, M, 2), POSITIVE(1, 4, M, 2), X(16, 16, 4, 2), 1));
#define VECTORS BETWEEN(F32, -0.3f, 0.3f, 64, 3, 2 * M)
#define DECAY POSITIVE(64, 3, 2 * M)
#define STATE X(64 * 64 * 3, 2)
    OP(USUAL, ggml_rwkv_wkv6(ctx, VECTORS, VECTORS, VECTORS, X(64, 3), DECAY, STATE));
    OP(USUAL, ggml_gated_linear_attn(ctx, VECTORS, VECTORS, VECTORS, DECAY, STATE, 0.3f));
    OP(USUAL, ggml_rwkv_wkv7(ctx, VECTORS, DECAY, VECTORS, VECTORS, VECTORS, VECTORS, STATE));
    OP(USUAL, ggml_dsv4_hc_comb(ctx, X(24, M), X(3), X(24), 1e-3f, M));
    OP(USUAL, ggml_dsv4_hc_pre(ctx, X(N, 4, M), X(4, M)));
    OP(USUAL, ggml_dsv4_hc_pre_gated(ctx, X(N, 4, M), X(N, 4, M), 0.7f));
    OP(USUAL, ggml_dsv4_hc_post(ctx, X(N, M), X(N, 4, M), X(4, M), X(4, 4, M)));
    OP(USUAL, ggml_dsv4_hc_post(ctx, X(N, M), X(N, 4, M), X(4, M), NULL));
}

void layer_ops(void) {
    products();
    T = F16, rotations();
    T = F32, rotations();
    attention();
    recurrent();
}
