// Enough of CUDA to run our driver and kernels on a CPU. It checks their logic, and says nothing about real hardware.
#pragma once

#include <cstdint>
#include <cstring>

#define CUDART_VERSION 13000
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static // groups run one after another
#define __align__(bytes) __attribute__((aligned(bytes)))

struct dim3 {
    unsigned x, y;
    explicit dim3(unsigned width = 1, unsigned height = 1) : x(width), y(height) {}
};

struct alignas(16) int4 {
    int x, y, z, w;
};

struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
struct alignas(8) uint2 {
    uint32_t x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(8) float2 {
    float x, y;
};

extern dim3 blockIdx, threadIdx;

bool is_on_a_device(const void *memory, size_t size); // for kernels

void __syncthreads();
int __syncthreads_or(int is_true);
float __shfl_xor_sync(unsigned mask, float value, unsigned distance);

inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }
inline int __float2int_rn(float value) { return value == value ? (int)__builtin_rintf(value) : 0; }

inline float __fdividef(float a, float b) { return a / b; }

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
    uint32_t result = 0;
    for (int i = 0; i < 4; i++)
        result |= (uint32_t)(uint8_t)(((uint64_t)high << 32 | low) >> 8 * (selectors >> 4 * i & 7)) << 8 * i;
    return result;
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t n) {
    return ((uint64_t)high << 32 | low) >> n % 32;
}

inline int __dp4a(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    return sum;
}

enum cudaError_t {
    cudaSuccess,
    cudaErrorInvalidValue,
    cudaErrorMemoryAllocation,
    cudaErrorInsufficientDriver,
    cudaErrorSymbolNotFound,
    cudaErrorIllegalAddress,
    cudaErrorLaunchOutOfResources,
    cudaErrorStreamCaptureInvalidated
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum {
    cudaEnableDefault,
    cudaStreamNonBlocking,
    cudaStreamCaptureModeThreadLocal,
    cudaLaunchAttributeProgrammaticStreamSerialization
};

typedef struct emulated_stream *cudaStream_t, *cudaGraph_t, *cudaGraphExec_t;

struct cudaFuncAttributes {
    int ptxVersion = 90;
};
struct cudaLaunchAttribute {
    int id;
    struct {
        int programmaticStreamSerializationAllowed;
    } val;
};
struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute *attrs;
    unsigned numAttrs;
};
struct cudaDeviceProp {
    char name[256];
    size_t totalGlobalMem;
    int multiProcessorCount;
};

const char *cudaGetErrorString(cudaError_t code);
cudaError_t cudaGetLastError();
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int index);
cudaError_t cudaSetDevice(int index);
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags);
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *kernel);
cudaError_t cudaMemGetInfo(size_t *free, size_t *total);
cudaError_t cudaMalloc(void **memory, size_t size);
cudaError_t cudaFree(void *memory);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void *memory, int value, size_t size, cudaStream_t stream);
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *settings, const void *kernel, void **arguments);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *recording, cudaGraph_t graph, unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t recording, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t recording);
