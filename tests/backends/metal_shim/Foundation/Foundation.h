// What the Metal driver uses of Foundation, so that it can be compiled without Apple's SDK. A test compares these
// declarations with Apple's metal-cpp.
#pragma once

typedef signed char BOOL;
typedef long NSInteger;
typedef unsigned long NSUInteger;

#define NO ((BOOL)0)
#define nil ((void *)0)

typedef enum : NSUInteger { NSUTF8StringEncoding = 4 } NSStringEncoding;

void CFRelease(const void *object);

__attribute__((objc_root_class))
@interface NSObject {
    Class isa;
}
+ (instancetype)new;
@end

@interface NSString : NSObject
@property(readonly) const char *UTF8String;
+ (NSString *)stringWithCString:(const char *)text encoding:(NSStringEncoding)encoding;
- (BOOL)isEqualToString:(NSString *)other;
@end

@interface NSError : NSObject
@property(readonly) NSString *domain, *localizedDescription;
@property(readonly) NSInteger code;
@end

@interface NSArray<Item> : NSObject
@property(readonly) NSUInteger count;
- (Item)objectAtIndex:(NSUInteger)index;
@end
