// The driver, and a way to break one of its kernels.
#include "gpu/cuda/driver.cu"

#include <cstdlib>

// The override that EMULATED_BROKEN_KERNEL names does nothing.
bool is_broken(const void *kernel) {
    const char *broken = getenv("EMULATED_BROKEN_KERNEL");
#define IS_BROKEN(name) || (kernel == (const void *)kernel_##name && !strcmp(broken, #name))
    return broken && (false GPU_OVERRIDE_LIST(IS_BROKEN));
}
