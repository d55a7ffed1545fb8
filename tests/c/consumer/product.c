// Multiplies a matrix by a vector, and fails unless the result is right.
#include <ggml-cpu.h>
#include <ggml-ext.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    struct ggml_context *ctx = ggml_init((struct ggml_init_params){.mem_size = 1 << 20});
    struct ggml_tensor *weights = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2);
    struct ggml_tensor *x = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 3);
    struct ggml_tensor *y = ggml_mul_mat(ctx, weights, x);
    if (!y) return puts(ggml_last_error_message()), 1;
    memcpy(weights->data, (float[]){1, 2, 3, 4, 5, 6}, ggml_nbytes(weights));
    memcpy(x->data, (float[]){1, 0, 2}, ggml_nbytes(x));

    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, y);
    if (ggml_graph_compute_with_ctx(ctx, graph, 2) != GGML_STATUS_SUCCESS) return puts(ggml_last_error_message()), 1;
    bool is_right = !memcmp(y->data, (float[]){7, 16}, ggml_nbytes(y));
    ggml_free(ctx);
    return !is_right;
}
