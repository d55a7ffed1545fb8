// Stands in for the file of this name in the core. A copy lands only when it is waited for.
#pragma once

#include <deque>
#include <vector>

inline void let_next_kernel_start() {}
inline void wait_for_previous_kernel() {}

inline void prefetch_bytes(const void *start, uint32_t size) {
    if ((uintptr_t)start % 16 || size % 16 || !is_on_a_device(start, size)) __builtin_trap();
}

struct pending_copy {
    int4 *to, value;
};

static std::vector<pending_copy> open_batch[GROUP_SIZE];
static std::deque<std::vector<pending_copy>> batches[GROUP_SIZE];

inline void start_copy(int4 *to, const void *from, bool is_wanted = true) {
    open_batch[threadIdx.x].push_back({to, is_wanted ? *(const int4 *)from : int4{}});
    *to = {-1, -1, -1, -1}; // NaN, for whoever reads too early or too late
}

inline void end_batch() { batches[threadIdx.x].emplace_back().swap(open_batch[threadIdx.x]); }

template <int N_LATEST> void wait_for_batches() {
    for (auto &own = batches[threadIdx.x]; own.size() > N_LATEST; own.pop_front())
        for (pending_copy copy : own.front()) *copy.to = copy.value;
}

// What each lane of this warp offers.
template <typename T> const T *exchange(const T &offer) {
    static T offers[2][GROUP_SIZE];
    static bool turns[GROUP_SIZE];
    T *all = offers[turns[threadIdx.x] ^= true];
    all[threadIdx.x] = offer;
    __syncthreads();
    return all + threadIdx.x / 32 * 32;
}

template <bool TRANSPOSES> void load_matrices(uint32_t (&m)[4], const int4 *row) {
    const int4 *rows = exchange(*row);
    unsigned down = threadIdx.x % 32 / 4, across = threadIdx.x % 4 * 2;
    for (int i = 0; i < 4; i++) {
        auto at = [&](unsigned a, unsigned b) -> uint32_t {
            return ((const uint16_t *)&rows[8 * i + (TRANSPOSES ? b : a)])[TRANSPOSES ? a : b];
        };
        m[i] = at(down, across) | at(down, across + 1) << 16;
    }
}

void multiply_matrices(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1); // in runtime.cpp

inline uint32_t pack_halves(float low, float high) {
    return __half_as_ushort(__float2half_rn(low)) | (uint32_t)__half_as_ushort(__float2half_rn(high)) << 16;
}
