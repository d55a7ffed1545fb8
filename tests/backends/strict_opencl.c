// Preloaded in front of a real OpenCL, to make it do what the specification allows and PoCL seldom does.
//
//   STRICT_LARGEST     the most bytes in one buffer
//   STRICT_TERMINATED  a kind of command (kernel, write, read or fill) that is terminated, as by a fault on the device
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static cl_ulong largest(void) {
    const char *text = getenv("STRICT_LARGEST");
    return text ? strtoull(text, NULL, 10) : CL_ULONG_MAX;
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t size, void *answer, size_t *answer_size) {
    cl_int code = REAL(clGetDeviceInfo)(device, what, size, answer, answer_size);
    if (what == CL_DEVICE_MAX_MEM_ALLOC_SIZE && answer && *(cl_ulong *)answer > largest())
        *(cl_ulong *)answer = largest();
    return code;
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *code) {
    if (size <= largest()) return REAL(clCreateBuffer)(context, flags, size, host, code);
    *code = CL_INVALID_BUFFER_SIZE;
    return NULL;
}

// Such a command is accepted and does nothing. Its event, if one was asked for, gets a negative status.
static bool terminates(const char *kind, cl_command_queue queue, cl_event *event) {
    const char *named = getenv("STRICT_TERMINATED");
    if (!named || strcmp(named, kind)) return false;
    if (!event) return true;
    cl_context context;
    clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL);
    *event = clCreateUserEvent(context, NULL);
    clSetUserEventStatus(*event, CL_OUT_OF_RESOURCES);
    return true;
}

#define EVENTS cl_uint n_earlier, const cl_event *earlier, cl_event *event
#define ENQUEUE(kind, name, ...)                                                                                       \
    (terminates(kind, queue, event) ? CL_SUCCESS : REAL(name)(queue, __VA_ARGS__, n_earlier, earlier, event))

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                              const size_t *all, const size_t *group, EVENTS) {
    return ENQUEUE("kernel", clEnqueueNDRangeKernel, kernel, rank, offset, all, group);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocks, size_t offset, size_t size,
                            const void *data, EVENTS) {
    return ENQUEUE("write", clEnqueueWriteBuffer, memory, blocks, offset, size, data);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocks, size_t offset, size_t size,
                           void *data, EVENTS) {
    return ENQUEUE("read", clEnqueueReadBuffer, memory, blocks, offset, size, data);
}

cl_int clEnqueueFillBuffer(cl_command_queue queue, cl_mem memory, const void *pattern, size_t pattern_size,
                           size_t offset, size_t size, EVENTS) {
    return ENQUEUE("fill", clEnqueueFillBuffer, memory, pattern, pattern_size, offset, size);
}
