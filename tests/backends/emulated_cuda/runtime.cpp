// Two small devices. A stream does nothing until it is waited for, so a missing wait gives a wrong result.
// Each lane is a fiber, and a barrier passes on to the next.
#undef _FORTIFY_SOURCE // which forbids jumps between stacks
#include "cuda_runtime.h"
#include "gpu/driver.h"

#include <algorithm>
#include <csetjmp>
#include <cstdlib>
#include <functional>
#include <map>
#include <mutex>
#include <ucontext.h>
#include <vector>

extern "C" {
__attribute__((visibility("default"))) struct {
    int64_t waits, bytes_up, bytes_down, launches, graph_launches, shuffles, early_launches;
} emulated_counts;
__attribute__((visibility("default"))) bool emulated_contexts[2]; // whether each device has one
}

dim3 blockIdx, threadIdx;

struct emulated_stream {
    int device;
    std::vector<std::function<void()>> work;
};

namespace {

constexpr size_t MEMORY = 256 << 20, STACK = 64 << 10;

std::mutex mutex;
thread_local int current;
thread_local bool has_context;
std::map<const char *, std::pair<size_t, int>> blocks; // sizes and devices
size_t used[2];
emulated_stream *first_streams[2]; // which a cudaFree waits for

std::function<void()> body;
jmp_buf scheduler, lanes[GROUP_SIZE];
bool is_done[GROUP_SIZE];

[[noreturn]] void serve() {
    for (;;) {
        __syncthreads();
        body();
        is_done[threadIdx.x] = true;
    }
}

void start_lane() {
    ucontext_t fiber;
    getcontext(&fiber);
    fiber.uc_stack.ss_sp = malloc(STACK), fiber.uc_stack.ss_size = STACK;
    makecontext(&fiber, serve, 0);
    if (!_setjmp(scheduler)) setcontext(&fiber);
}

void resume() {
    if (!_setjmp(scheduler)) _longjmp(lanes[threadIdx.x], 1);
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
    return block-- != blocks.begin() && block->second.second == current &&
           (const char *)memory + size <= block->first + block->second.first;
}

cudaError_t enqueue(cudaStream_t stream, bool is_valid, std::function<void()> work) {
    if (!is_valid || stream->device != current) return cudaErrorInvalidValue;
    stream->work.push_back(work);
    return cudaSuccess;
}

} // namespace

bool is_on_a_device(const void *memory, size_t size) { return is_on_device(memory, size); }

void __syncthreads() {
    if (!_setjmp(lanes[threadIdx.x])) _longjmp(scheduler, 1);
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
    return code == cudaErrorMemoryAllocation ? "out of memory" : "invalid argument";
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaGetDeviceCount(int *count) { return *count = 2, cudaSuccess; }
cudaError_t cudaGetDevice(int *index) { return *index = current, cudaSuccess; }
cudaError_t cudaSetDevice(int index) {
    return current = index, emulated_contexts[index] = has_context = true, cudaSuccess;
}
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned, unsigned long long) {
    int (*get_current)(void **) = [](void **context) { return *context = has_context ? &current : nullptr, 0; };
    return strcmp(name, "cuCtxGetCurrent") ? cudaErrorInvalidValue : (*function = (void *)get_current, cudaSuccess);
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *, const void *) { return cudaSuccess; }
cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    return *total = MEMORY, *free = MEMORY - used[current], cudaSuccess;
}

// It claims more memory than it gives, as a GPU that others use does.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int) {
    return *properties = {"emulated", 2 * MEMORY, 4}, cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t size) {
    LOCKED;
    if (used[current] + size > MEMORY || posix_memalign(memory, 256, size)) return cudaErrorMemoryAllocation;
    memset(*memory, 0xFF, size); // NaN
    blocks[(char *)*memory] = {size, current};
    used[current] += size;
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory) {
    LOCKED;
    if (!is_on_device(memory, 0)) return cudaErrorInvalidValue;
    if (first_streams[current]) drain(first_streams[current]);
    used[current] -= blocks[(char *)memory].first;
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
    if (is_broken(kernel)) return cudaSuccess;
    return enqueue(settings->stream, is_valid, [=] {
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
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    LOCKED;
    *stream = new emulated_stream{current, {}};
    if (!first_streams[current]) first_streams[current] = *stream;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    LOCKED;
    emulated_counts.waits++;
    drain(stream);
    return cudaSuccess;
}

// A graph is a stream that is never drained.
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int) {
    return stream->work.empty() ? cudaSuccess : cudaErrorInvalidValue;
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    return cudaGraphInstantiateWithFlags(graph, stream, 0);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *recording, cudaGraph_t graph, unsigned long long) {
    return *recording = new emulated_stream(*graph), cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t recording, cudaStream_t stream) {
    LOCKED;
    emulated_counts.graph_launches++;
    return enqueue(stream, recording->device == current, [graph = *recording]() mutable { drain(&graph); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return cudaStreamDestroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t recording) { return cudaStreamDestroy(recording); }
