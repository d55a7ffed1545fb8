// Convolutions, pooling and resizing.
#include "record.h"

#define IMAGE X(N + 4, M + 4, 3, 2)
#define VOLUME X(M + 3, 5, 6, 3 * 2)
#define WINDOWS 2, 1, 1, 1, 0, 2, 1, 2, 2 // strides, padding and dilations

static void convolutions(void) {
    OP(PRODUCT, ggml_conv_1d(ctx, R(T, 3, 4, 5), X(N + 4, 4), 2, 1, 2));
    OP(PRODUCT, ggml_conv_1d_ph(ctx, R(T, 3, 4, 5), X(N, 4), 2, 1));
    OP(PRODUCT, ggml_conv_1d_dw(ctx, R(T, 3, 1, 4), X(N + 4, 4), 2, 1, 2));
    OP(PRODUCT, ggml_conv_1d_dw_ph(ctx, R(T, 5, 1, 4), X(N, 4), 1, 1));
    OP(PRODUCT, ggml_conv_2d(ctx, R(T, 3, 2, 3, 5), IMAGE, 2, 1, 1, 0, 1, 2));
    OP(PRODUCT, ggml_conv_2d_direct(ctx, R(T, 3, 3, 3, 5), IMAGE, 1, 1, 1, 1, 1, 1));
    OP(PRODUCT, ggml_conv_2d_dw(ctx, R(T, 3, 2, 1, 3), IMAGE, 2, 1, 1, 0, 1, 2));
    OP(PRODUCT, ggml_conv_2d_dw_direct(ctx, R(T, 3, 2, 1, 3), IMAGE, 2, 1, 1, 0, 1, 2));
    OP(PRODUCT, ggml_conv_2d_sk_p0(ctx, R(T, 4, 2, 3, 5), IMAGE));
    OP(PRODUCT, ggml_conv_2d_s1_ph(ctx, R(T, 3, 5, 3, 2), IMAGE));
    OP(PRODUCT, ggml_conv_transpose_1d(ctx, R(T, 3, 5, 4), X(N, 4), 2, 0, 1));
    OP(PRODUCT, ggml_conv_transpose_2d_p0(ctx, R(T, 3, 2, 2, 3), X(N, M, 3), 2));
    OP(PRODUCT, ggml_conv_3d(ctx, R(T, 3, 2, 2, 3 * 4), VOLUME, 3, WINDOWS));
    OP(PRODUCT, ggml_conv_3d_direct(ctx, R(T, 3, 2, 2, 3 * 4), VOLUME, WINDOWS, 3, 2, 4));
    OP(EXACT, ggml_im2col(ctx, R(T, 3, 2, 3, 5), IMAGE, 2, 1, 1, 0, 1, 2, true, T));
    OP(EXACT, ggml_im2col(ctx, R(T, 3, 4, 5), X(N + 4, 4, 2), 2, 0, 1, 0, 2, 0, false, T));
    OP(EXACT, ggml_im2col_3d(ctx, R(T, 3, 2, 2, 3 * 4), VOLUME, 3, WINDOWS, T));
    OP(T == F16 ? SOFTMAX : USUAL, ggml_col2im_1d(ctx, R(T, 5 * 3, N), 2, 3, 1));
}

void image_ops(void) {
    T = F16, convolutions();
    T = F32, convolutions();
    for (int op = GGML_OP_POOL_MAX; op <= GGML_OP_POOL_AVG; op++) {
        OP(USUAL, ggml_pool_1d(ctx, IMAGE, op, 3, 2, 1));
        OP(USUAL, ggml_pool_2d(ctx, IMAGE, op, 3, 2, 2, 1, 1, 0));
    }
    for (int mode = 0; mode < GGML_SCALE_MODE_COUNT; mode++) {
        OP(USUAL, ggml_upscale(ctx, X(N, M, 2), 2, mode));
        OP(USUAL, ggml_interpolate(ctx, IMAGE, 16, 32, 3, 2, mode));
        OP(USUAL, ggml_interpolate(ctx, IMAGE, 16, 32, 3, 2, mode | GGML_SCALE_FLAG_ALIGN_CORNERS));
    }
    // At these sizes, rounding the ratio to F32 changes which element is the nearest.
    OP(USUAL, ggml_interpolate(ctx, X(224, 14), 32, 64, 1, 1, GGML_SCALE_MODE_NEAREST));
    OP(USUAL, ggml_interpolate(ctx, X(225, 15), 33, 65, 1, 1, GGML_SCALE_FLAG_ALIGN_CORNERS));
    OP(USUAL, ggml_interpolate(ctx, X(1, 1, 14, 2), 1, 1, 32, 3, GGML_SCALE_MODE_NEAREST));
    OP(USUAL, ggml_interpolate(ctx, IMAGE, 16, 7, 3, 2, GGML_SCALE_MODE_BILINEAR | GGML_SCALE_FLAG_ANTIALIAS));
}
