// A warp's matrix operations, all done by its first lane. It traps on what CUDA's guide leaves undefined.
#pragma once

#include "cuda_fp16.h"
#include "cuda_runtime.h"

#include <type_traits>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

template <typename Use, int M, int N, int K, typename T, typename Layout = void> struct fragment {
    static_assert(M == 16 && N == 16 && K == 16);
    float at[16][16];
};

template <typename T> void check_alignment(const T *memory, unsigned pitch) {
    if ((uintptr_t)memory % 32 || pitch * sizeof(T) % 16) __builtin_trap();
}

template <typename Work> void for_each_element(Work work) {
    for (int i = 0; threadIdx.x % 32 == 0 && i < 256; i++) work(i / 16, i % 16);
}

using sums = fragment<accumulator, 16, 16, 16, float>;

inline void fill_fragment(sums &to, float value) {
    for_each_element([&](int row, int column) { to.at[row][column] = value; });
}

template <typename Use, typename Layout>
void load_matrix_sync(fragment<Use, 16, 16, 16, __half, Layout> &to, const __half *memory, unsigned pitch) {
    check_alignment(memory, pitch);
    for_each_element([&](int row, int column) {
        to.at[row][column] = memory[std::is_same_v<Layout, row_major> ? row * pitch + column : column * pitch + row];
    });
}

template <typename A, typename B>
void mma_sync(sums &to, const fragment<matrix_a, 16, 16, 16, __half, A> &a,
              const fragment<matrix_b, 16, 16, 16, __half, B> &b, const sums &c) {
    for_each_element([&](int row, int column) {
        float sum = c.at[row][column];
        for (int k = 0; k < 16; k++) sum += a.at[row][k] * b.at[k][column];
        to.at[row][column] = sum;
    });
}

inline void store_matrix_sync(float *memory, const sums &from, unsigned pitch, layout_t) {
    check_alignment(memory, pitch);
    for_each_element([&](int row, int column) { memory[row * pitch + column] = from.at[row][column]; });
}

} // namespace nvcuda::wmma
