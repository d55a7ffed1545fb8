// What the Metal driver uses of Foundation, so that its syntax and ownership can be checked without Apple's SDK.
#pragma once

typedef signed char BOOL;
typedef long NSInteger;
typedef unsigned long NSUInteger;

#define NO ((BOOL)0)
#define nil ((void *)0)

void CFRelease(const void *object);

__attribute__((objc_root_class))
@interface NSObject
+ (instancetype)new;
@end

@interface NSString : NSObject
@property(readonly) const char *UTF8String;
+ (instancetype)stringWithUTF8String:(const char *)text;
- (BOOL)isEqualToString:(NSString *)other;
@end

@interface NSError : NSObject
@property(readonly) NSString *domain, *localizedDescription;
@property(readonly) NSInteger code;
@end

@interface NSArray<Item> : NSObject
@property(readonly) NSUInteger count;
- (Item)objectAtIndex:(NSUInteger)index;
- (NSUInteger)countByEnumeratingWithState:(void *)state
                                  objects:(id __unsafe_unretained[])buffer
                                    count:(NSUInteger)count;
@end

@interface NSMutableArray<Item> : NSArray <Item>
- (void)addObject:(Item)object;
- (void)removeAllObjects;
@end
