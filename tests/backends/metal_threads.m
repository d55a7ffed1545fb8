// Runs the Metal driver from two threads, against objects that compute nothing. The first command buffer fails.
// There is no reference counting here, so nothing is freed.
#include "gpu/driver.h"

#import <Metal/Metal.h>

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

id class_createInstance(Class kind, size_t extra_bytes);

NSString *const MTLCommandBufferErrorDomain = nil;
void CFRelease(const void *object) {}
MTLSize MTLSizeMake(NSUInteger width, NSUInteger height, NSUInteger depth) { return (MTLSize){width, height, depth}; }

@implementation NSObject
+ (instancetype)new {
    return class_createInstance(self, 0);
}
@end

// It plays every part.
@interface StandIn : NSObject {
    MTLCommandBufferStatus status;
    bool fails;
}
@end

// clang-format off
@implementation StandIn
+ (id)alloc { return [self new]; }
- (id)init { return self; }
- (void)drain {}

- (NSUInteger)count { return 1; }
- (id)objectAtIndex:(NSUInteger)index { return self; }
- (id)name { return self; }
- (uint64_t)recommendedMaxWorkingSetSize { return 4000; }
- (NSUInteger)maxBufferLength { return 1000; }
- (id)newCommandQueue { return self; }
- (id)newLibraryWithSource:(id)source options:(id)options error:(id *)error { return self; }
- (id)newFunctionWithName:(id)name { return self; }
- (id)newComputePipelineStateWithFunction:(id)function error:(id *)error { return self; }
- (NSUInteger)maxTotalThreadsPerThreadgroup { return 1024; }

- (id)commandBuffer { return [StandIn new]; }
- (id)computeCommandEncoder { return self; }
- (void)setComputePipelineState:(id)state {}
- (void)setBuffer:(id)buffer offset:(NSUInteger)offset atIndex:(NSUInteger)index {}
- (void)setBytes:(const void *)bytes length:(NSUInteger)length atIndex:(NSUInteger)index {}
- (void)dispatchThreadgroups:(MTLSize)groups threadsPerThreadgroup:(MTLSize)threads {}
- (void)endEncoding {}
- (void)commit { static int n_committed; fails = !n_committed++; }
- (void)waitUntilCompleted { status = fails ? MTLCommandBufferStatusError : MTLCommandBufferStatusCompleted; }
- (MTLCommandBufferStatus)status { return status; }

- (id)error { return self; }
- (id)domain { return nil; }
- (id)localizedDescription { return self; }
- (const char *)UTF8String { return "page fault"; }
@end

@interface NSAutoreleasePool : StandIn @end
@implementation NSAutoreleasePool @end

@implementation MTLCompileOptions
@dynamic languageVersion, fastMathEnabled;
- (void)setLanguageVersion:(MTLLanguageVersion)version {}
- (void)setFastMathEnabled:(BOOL)is_enabled {}
@end

@implementation NSString
@dynamic UTF8String;
+ (NSString *)stringWithCString:(const char *)text encoding:(NSStringEncoding)encoding { return nil; }
- (BOOL)isEqualToString:(NSString *)other { return NO; }
@end
// clang-format on

NSArray *MTLCopyAllDevices(void) { return (NSArray *)[StandIn new]; }

static const struct gpu_driver *driver;
static const struct gpu_launch launches[2] = {{.n_groups = 1}, {.n_groups = 1}};

static bool print_failure(bool is_out_of_memory, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    puts("");
    return false;
}

static void wait_as(const char *name, void *device) {
    printf("%s: %s\n", name, driver->wait(device) ? "success" : "failure");
}

static void *other_thread(void *device) {
    driver->launch(device, launches, 1, 1);
    wait_as("the other thread", device);
    return NULL;
}

int main(void) {
    driver = GPU_ENTRY(print_failure);
    struct gpu_properties properties;
    if (driver->count() != 1 || !driver->describe(0, &properties)) return 1;
    printf("one buffer may have %zu bytes\n", properties.largest_allocation);

    void *device = driver->open(0);
    pthread_t other;
    if (!driver->launch(device, launches, 2, 2) || pthread_create(&other, NULL, other_thread, device)) return 1;
    pthread_join(other, NULL);
    wait_as("the owner", device);
    driver->launch(device, launches, 1, 1);
    wait_as("the owner, again", device);
    return 0;
}
