// Two small devices. A stream does nothing until it is waited for, so a missing wait gives a wrong result.
// Each lane is a fiber, and a barrier passes on to the next.
//
// EMULATED_FAULT says what goes wrong:
//   crash, refusal      a broken kernel (see module.cpp) uses an illegal address, or cannot be launched. Otherwise it
//                       does nothing
//   capture             a capture is invalidated, as when another thread synchronizes the device
//   replay              a graph does nothing after its first launch
//   early_in_graph      in a graph, an early launch does not wait for the kernel before it
#include "cuda_fp16.h"
#include "cuda_runtime.h"
#include "gpu/driver.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <mutex>
#include <ucontext.h>
#include <utility>
#include <vector>

extern "C" {
__attribute__((visibility("default"))) struct {
    int64_t waits, bytes_up, bytes_down, launches, graph_launches, shuffles, early_launches, captures;
} emulated_counts;
__attribute__((visibility("default"))) bool emulated_contexts[2]; // whether each device has one

// As cuCtxGetCurrent and cuCtxSetCurrent. A device's primary context is the address of its flag above.
__attribute__((visibility("default"))) int emulated_get_context(void **context);
__attribute__((visibility("default"))) int emulated_set_context(void *context);
}

dim3 blockIdx, threadIdx;

struct emulated_stream {
    int device;
    std::vector<std::function<void()>> work;
    bool is_capturing = false, was_launched = false;
};

namespace {

constexpr size_t MEMORY = 256 << 20, STACK = 64 << 10;

std::mutex mutex;
thread_local void *context;
bool has_crashed;
std::map<const char *, std::pair<size_t, int>> blocks; // sizes and devices
size_t used[2];
emulated_stream *first_streams[2]; // which a cudaFree waits for

bool has_fault(const char *name) {
    const char *fault = getenv("EMULATED_FAULT");
    return fault && !strcmp(fault, name);
}

// As in CUDA, a thread without a context gets that of the first device.
int current() {
    if (!context) cudaSetDevice(0);
    return context == &emulated_contexts[1];
}

cudaError_t sticky_error() { return has_crashed ? cudaErrorIllegalAddress : cudaSuccess; }

std::function<void()> body;
void *scheduler[5], *lanes[GROUP_SIZE][5]; // for the compiler's jumps, which are several times faster than libc's
bool is_done[GROUP_SIZE];

[[gnu::noipa]] void jump_to(void **place) { __builtin_longjmp(place, 1); }

[[noreturn]] void serve() {
    for (;;) {
        __syncthreads();
        body();
        is_done[threadIdx.x] = true;
    }
}

[[gnu::noipa]] void start_lane() {
    ucontext_t fiber;
    getcontext(&fiber);
    fiber.uc_stack.ss_sp = malloc(STACK), fiber.uc_stack.ss_size = STACK;
    makecontext(&fiber, serve, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&fiber);
}

[[gnu::noipa]] void resume() {
    if (!__builtin_setjmp(scheduler)) jump_to(lanes[threadIdx.x]);
}

void run_group() {
    static bool has_started;
    for (threadIdx.x = 0; !has_started && threadIdx.x < GROUP_SIZE; threadIdx.x++) start_lane();
    has_started = true;
    std::fill_n(is_done, GROUP_SIZE, false);
    while (std::count(is_done, is_done + GROUP_SIZE, false))
        for (threadIdx.x = 0; threadIdx.x < GROUP_SIZE; threadIdx.x++)
            if (!is_done[threadIdx.x]) resume();
}

void drain(emulated_stream *stream) {
    for (auto &work : stream->work) work();
    stream->work.clear();
}

bool is_on_device(const void *memory, size_t size) {
    auto block = blocks.upper_bound((const char *)memory);
    return block-- != blocks.begin() && block->second.second == current() &&
           (const char *)memory + size <= block->first + block->second.first;
}

cudaError_t enqueue(cudaStream_t stream, bool is_valid, std::function<void()> work) {
    if (has_crashed) return sticky_error();
    if (!is_valid || stream->device != current()) return cudaErrorInvalidValue;
    stream->work.push_back(work);
    return cudaSuccess;
}

} // namespace

bool is_on_a_device(const void *memory, size_t size) { return is_on_device(memory, size); }

// Other lanes run meanwhile, so the compiler must assume nothing about what this changes.
[[gnu::noipa]] void __syncthreads() {
    if (!__builtin_setjmp(lanes[threadIdx.x])) jump_to(scheduler);
}

int __syncthreads_or(int is_true) {
    static bool votes[GROUP_SIZE];
    votes[threadIdx.x] = is_true;
    __syncthreads();
    is_true = std::count(votes, votes + GROUP_SIZE, true) > 0;
    __syncthreads();
    return is_true;
}

// The lanes of a warp put their parts into whole matrices. Two sets take turns, as a lane may be one call ahead.
void multiply_matrices(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    static const std::vector<float> floats = [] {
        std::vector<float> all(1 << 16);
        for (size_t bits = 0; bits < all.size(); bits++) all[bits] = __half2float(__ushort_as_half(bits));
        return all;
    }();
    static struct {
        float left[16][16], right[8][16];
    } sets[2][GROUP_SIZE / 32];
    static bool turns[GROUP_SIZE];
    auto &[left, right] = sets[turns[threadIdx.x] ^= true][threadIdx.x / 32];
    const unsigned down = threadIdx.x % 32 / 4, across = threadIdx.x % 4 * 2;
    auto put = [table = floats.data()](float *place, uint32_t pair) {
        place[0] = table[pair & 0xFFFF], place[1] = table[pair >> 16];
    };
    for (int i = 0; i < 4; i++) put(&left[down + i % 2 * 8][across + i / 2 * 8], a[i]);
    put(&right[down][across], b0), put(&right[down][across + 8], b1);
    __syncthreads();
    const float *upper = left[down], *lower = left[down + 8], *first = right[across], *second = right[across + 1];
    float own[4] = {sums[0], sums[1], sums[2], sums[3]};
    for (int k = 0; k < 16; k++) {
        own[0] += upper[k] * first[k], own[1] += upper[k] * second[k];
        own[2] += lower[k] * first[k], own[3] += lower[k] * second[k];
    }
    std::copy_n(own, 4, sums);
}

float __shfl_xor_sync(unsigned, float value, unsigned distance) {
    static float offered[GROUP_SIZE];
    emulated_counts.shuffles++;
    offered[threadIdx.x] = value;
    __syncthreads();
    value = offered[threadIdx.x ^ distance % 32];
    __syncthreads();
    return value;
}

#define LOCKED std::lock_guard<std::mutex> lock(mutex)

const char *cudaGetErrorString(cudaError_t code) {
    switch (code) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
    case cudaErrorLaunchOutOfResources: return "too many resources requested for launch";
    case cudaErrorStreamCaptureInvalidated: return "operation failed due to a previous error during capture";
    default: return "invalid argument";
    }
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaGetDeviceCount(int *count) { return *count = 2, cudaSuccess; }
cudaError_t cudaSetDevice(int index) {
    context = &emulated_contexts[index];
    emulated_contexts[index] = true;
    return cudaSuccess;
}

int emulated_get_context(void **found) { return *found = context, 0; }
int emulated_set_context(void *wanted) { return context = wanted, 0; }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned, unsigned long long) {
    *function = nullptr;
    if (!strcmp(name, "cuCtxGetCurrent")) *function = (void *)emulated_get_context;
    if (!strcmp(name, "cuCtxSetCurrent")) *function = (void *)emulated_set_context;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *, const void *) { return cudaSuccess; }
cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    return *total = MEMORY, *free = MEMORY - used[current()], cudaSuccess;
}

// It claims more memory than it gives, as a GPU that others use does.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int) {
    return *properties = {"emulated", 2 * MEMORY, 4}, cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t size) {
    LOCKED;
    if (has_crashed) return sticky_error();
    if (used[current()] + size > MEMORY || posix_memalign(memory, 256, size)) return cudaErrorMemoryAllocation;
    memset(*memory, 0xFF, size); // NaN
    blocks[(char *)*memory] = {size, current()};
    used[current()] += size;
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory) {
    LOCKED;
    if (has_crashed) return sticky_error();
    if (!is_on_device(memory, 0)) return cudaErrorInvalidValue;
    if (first_streams[current()]) drain(first_streams[current()]);
    used[current()] -= blocks[(char *)memory].first;
    blocks.erase((char *)memory);
    free(memory);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
    LOCKED;
    (kind == cudaMemcpyHostToDevice ? emulated_counts.bytes_up : emulated_counts.bytes_down) += size;
    return enqueue(stream, is_on_device(kind == cudaMemcpyHostToDevice ? to : from, size),
                   [=] { memcpy(to, from, size); });
}

cudaError_t cudaMemsetAsync(void *memory, int value, size_t size, cudaStream_t stream) {
    LOCKED;
    return enqueue(stream, is_on_device(memory, size), [=] { memset(memory, value, size); });
}

bool is_broken(const void *kernel);

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *settings, const void *kernel, void **arguments) {
    LOCKED;
    dim3 groups = settings->gridDim;
    gpu_bundle all = {};
    auto &first = all.members[0];
    if (groups.y > 1) {
        all = *(gpu_bundle *)arguments[0];
    } else {
        for (int i = 0; i < GPU_OPERANDS; i++) first.buffers[i] = *(uint8_t **)arguments[i];
        first.arguments = *(gpu_arguments *)arguments[GPU_OPERANDS];
    }
    bool is_valid = kernel && groups.x > 0 && settings->blockDim.x == GROUP_SIZE;
    for (unsigned member = 0; member < groups.y; member++)
        for (uint8_t *buffer : all.members[member].buffers) is_valid &= is_on_device(buffer, 1);
    emulated_counts.launches++, emulated_counts.early_launches += settings->numAttrs;
    if (is_broken(kernel) && has_fault("refusal")) return cudaErrorLaunchOutOfResources;
    if (is_broken(kernel)) return enqueue(settings->stream, true, [] { has_crashed = has_fault("crash"); });
    cudaError_t code = enqueue(settings->stream, is_valid, [=] {
#define BUFFER_TYPE(slot) uint8_t *
#define BUFFER_VALUE(slot) first.buffers[slot]
        using Kernel = void (*)(GPU_EACH_SLOT(BUFFER_TYPE), gpu_arguments);
        body = [&] {
            if (groups.y > 1) return ((void (*)(gpu_bundle))kernel)(all);
            ((Kernel)kernel)(GPU_EACH_SLOT(BUFFER_VALUE), first.arguments);
        };
        // The last member goes first, so that one that depends on another gives a wrong result.
        for (blockIdx.y = groups.y; blockIdx.y--;)
            for (blockIdx.x = 0; blockIdx.x < groups.x; blockIdx.x++) run_group();
    });
    auto &work = settings->stream->work;
    if (settings->numAttrs && settings->stream->is_capturing && has_fault("early_in_graph"))
        std::swap(work.end()[-1], work.end()[-2]);
    return code;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    LOCKED;
    *stream = new emulated_stream{current(), {}};
    if (!first_streams[current()]) first_streams[current()] = *stream;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    LOCKED;
    emulated_counts.waits++;
    drain(stream);
    return sticky_error();
}

// A graph is a stream that is never drained.
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int) {
    stream->is_capturing = true;
    return stream->work.empty() ? cudaSuccess : cudaErrorInvalidValue;
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    emulated_counts.captures++;
    if (has_fault("capture")) return *graph = nullptr, cudaErrorStreamCaptureInvalidated;
    return cudaGraphInstantiateWithFlags(graph, stream, 0);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *recording, cudaGraph_t graph, unsigned long long) {
    return *recording = new emulated_stream(*graph), cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t recording, cudaStream_t stream) {
    LOCKED;
    emulated_counts.graph_launches++;
    if (std::exchange(recording->was_launched, true) && has_fault("replay")) return cudaSuccess;
    return enqueue(stream, recording->device == current(), [graph = *recording]() mutable { drain(&graph); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return cudaStreamDestroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t recording) {
    current();
    return cudaStreamDestroy(recording);
}
