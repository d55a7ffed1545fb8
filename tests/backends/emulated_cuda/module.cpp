// The driver, and a way to break one of its kernels.
#include "gpu/cuda/driver.cu"

#include <cstdlib>

// Whether EMULATED_BROKEN_KERNEL names this override. "bundle" stands for all the forms for bundles.
bool is_broken(const void *kernel) {
    const char *broken = getenv("EMULATED_BROKEN_KERNEL");
#define IS_BROKEN(name) || (kernel == (const void *)kernel_##name && !strcmp(broken, #name))
#define IS_BUNDLE(name) || (kernel == (const void *)bundled_##name<gpu_bundle> && !strcmp(broken, "bundle"))
    return broken && (false GPU_OVERRIDE_LIST(IS_BROKEN) GPU_BUNDLED_LIST(IS_BUNDLE));
}
