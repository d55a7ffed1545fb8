// Views, copies, and ops that move elements.
#include "record.h"

#define ANY R(T, N, M, 3, 2)

static void in_any_type(void) {
    size_t unit = ggml_type_size(T);
    OP(EXACT, ggml_reshape(ctx, ANY, X(6, N * M)));
    OP(EXACT, ggml_reshape_1d(ctx, ANY, 6 * N * M));
    OP(EXACT, ggml_reshape_2d(ctx, ANY, 2 * M, 3 * N));
    OP(EXACT, ggml_reshape_3d(ctx, ANY, M, 6, N));
    OP(EXACT, ggml_reshape_4d(ctx, ANY, 2, 3, M, N));
    OP(EXACT, ggml_view_1d(ctx, ANY, N, 2 * unit));
    OP(EXACT, ggml_view_2d(ctx, ANY, N, M, 2 * N * unit, unit));
    OP(EXACT, ggml_view_3d(ctx, ANY, N, M, 2, N * unit, 3 * N * M * unit, unit));
    OP(EXACT, ggml_transpose(ctx, ANY));
    OP(EXACT, ggml_permute(ctx, ANY, 2, 0, 3, 1));
    OP(EXACT, ggml_dup(ctx, ggml_permute(ctx, ANY, 0, 2, 1, 3)));
    OP(EXACT, ggml_dup_inplace(ctx, ANY));
    OP(EXACT, ggml_cont(ctx, ggml_permute(ctx, ANY, 3, 1, 0, 2)));
    OP(EXACT, ggml_cont_1d(ctx, ggml_transpose(ctx, ANY), 6 * N * M));
    OP(EXACT, ggml_cont_2d(ctx, ggml_transpose(ctx, ANY), 6 * N, M));
    OP(EXACT, ggml_cont_3d(ctx, ggml_transpose(ctx, ANY), 6, N, M));
    OP(EXACT, ggml_cont_4d(ctx, ggml_transpose(ctx, ANY), 3, N, 2, M));
    OP(EXACT, ggml_cast(ctx, ggml_transpose(ctx, ANY), F32));
    OP(EXACT, ggml_cpy(ctx, X(M, N, 6), ANY));
    OP(EXACT, ggml_concat(ctx, ANY, R(T, 3, M, 3, 2), 0));
    OP(EXACT, ggml_concat(ctx, ggml_transpose(ctx, R(T, M, N, 1, 2)), ANY, 2));
    OP(EXACT, ggml_repeat(ctx, R(T, N, 1, 3), X(2 * N, M, 3, 2)));
    OP(EXACT, ggml_repeat_4d(ctx, R(T, 1, M), N, 2 * M, 1, 3));
    OP(EXACT, ggml_get_rows(ctx, ANY, INDICES(M, 4, 3, 2)));
    OP(EXACT, ggml_sleep(ctx, ANY, 10));
}

static void patches(void) {
    size_t row = 2 * N * sizeof(float), matrix = 2 * M * row;
#define WHOLE X(2 * N, 2 * M, 3)
    OP(USUAL, ggml_acc(ctx, WHOLE, X(N, M, 2), row, matrix, 3 * matrix, row + 4));
    OP(USUAL, ggml_acc_inplace(ctx, WHOLE, X(N, M), 2 * row, matrix, 3 * matrix, matrix));
    OP(EXACT, ggml_set(ctx, WHOLE, X(N, M, 2), row, matrix, 3 * matrix, row + 4));
    OP(EXACT, ggml_set_inplace(ctx, INDICES(99, 2 * N, 2 * M), INDICES(9, N, M), 2 * row, matrix, matrix, 4));
    OP(EXACT, ggml_set_1d(ctx, WHOLE, X(N), 8));
    OP(EXACT, ggml_set_1d_inplace(ctx, WHOLE, X(N), row));
    OP(EXACT, ggml_set_2d(ctx, WHOLE, X(N, M), 2 * row, 4));
    OP(EXACT, ggml_set_2d_inplace(ctx, WHOLE, X(N, M), row, matrix));
}

void shape_ops(void) {
    T = I32, in_any_type();
    T = BF16, in_any_type();
    T = F16, in_any_type();
    T = F32, in_any_type();
    patches();
    OP(EXACT, ggml_pad(ctx, ANY, 2, 0, 1, 1));
    OP(EXACT, ggml_pad_ext(ctx, ggml_transpose(ctx, ANY), 1, 2, 3, 0, 0, 1, 1, 0));
    OP(EXACT, ggml_pad_circular(ctx, ANY, 1, 1, 2, 0));
    OP(EXACT, ggml_pad_ext_circular(ctx, ANY, N, 1, 0, M, 2, 1, 1, 0));
    OP(EXACT, ggml_pad_reflect_1d(ctx, ANY, N / 2, N - 1));
    OP(EXACT, ggml_roll(ctx, ANY, N / 3, 1 - M, -2, 1));
    for (int kind = GGML_TRI_TYPE_UPPER_DIAG; kind <= GGML_TRI_TYPE_LOWER; kind++)
        OP(EXACT, ggml_tri(ctx, X(M, M, 3, 2), kind));
    OP(EXACT, ggml_diag(ctx, X(M, 1, 3, 2)));
    OP(USUAL, ggml_arange(ctx, -1.5f, N, 0.7f));
    OP(USUAL, ggml_timestep_embedding(ctx, BETWEEN(F32, 0, 100, M), N + 1, 10000));
    OP(EXACT, ggml_set_rows(ctx, R(F16, N, M + 2, 2), X(N, M, 2), distinct(GGML_TYPE_I64, M + 2, M, 2)));
    OP(EXACT, ggml_set_rows(ctx, X(N, M + 2, 2), X(N, M, 2), distinct(I32, M + 2, M, 1)));
    OP(SOFTMAX, ggml_set_rows(ctx, R(GGML_TYPE_Q8_0, 64, M + 2), X(64, M), distinct(I32, M + 2, M, 1)));
    OP(SOFTMAX, ggml_cast(ctx, X(64, M), GGML_TYPE_Q8_0));
    OP(EXACT, ggml_cast(ctx, R(GGML_TYPE_Q5_K, 256, M), F32));
    OP(EXACT, ggml_win_part(ctx, X(3, N, M), 4));
    OP(EXACT, ggml_win_unpart(ctx, X(3, 4, 4, (N + 3) / 4 * ((M + 3) / 4)), N, M, 4));
    OP(EXACT, ggml_get_rel_pos(ctx, R(F16, N, 2 * M - 1), M, M));
    OP(USUAL, ggml_add_rel_pos(ctx, X(M * M, 6, 2), X(M, 3, 2, 2), X(M, 3, 2, 2)));
    OP(USUAL, ggml_add_rel_pos_inplace(ctx, X(M * M, 4, 2), X(M, 2, 2, 2), X(M, 2, 2, 2)));
}
