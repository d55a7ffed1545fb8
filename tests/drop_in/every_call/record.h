// A program that calls all of ggml's API and prints what it gets, for test_every_call.py to compare between libraries.
// A line has the source of a call, the NMSE that is allowed, words that must be equal, and numbers, with tabs between.
#pragma once

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "ggml-opt.h"
#include "gguf.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct ggml_tensor tensor;

#define F32 GGML_TYPE_F32
#define F16 GGML_TYPE_F16
#define BF16 GGML_TYPE_BF16
#define I32 GGML_TYPE_I32
#define COUNT(array) (sizeof(array) / sizeof *(array))

// The limits of ggml's own tests. Its CPU looks some activations up in tables of F16.
#define EXACT 0
#define USUAL 1e-7
#define SOFTMAX 1e-6
#define PRODUCT 5e-4

extern struct ggml_context *ctx; // a new one for each case
extern bool is_ours;
extern int N, M, n_threads; // each op is run with several sizes
extern enum ggml_type T;    // and some with several types

// ggml aborts on what it cannot do, so each case has a process of its own. This is true in that one.
bool begin_case(const char *source);
void end_case(void);
#define CASE(name) for (bool runs = begin_case(name); runs; end_case())

// Leaves with random values, of up to four axes.
tensor *uniform(enum ggml_type type, float low, float high, const int64_t ne[4]);
#define BETWEEN(type, low, high, ...) uniform(type, low, high, (int64_t[4]){__VA_ARGS__})
#define R(type, ...) BETWEEN(type, -2, 2, __VA_ARGS__)
#define X(...) R(F32, __VA_ARGS__)
#define POSITIVE(...) BETWEEN(F32, 0.1f, 1, __VA_ARGS__)
#define INDICES(end, ...) BETWEEN(I32, 0, end, __VA_ARGS__)
tensor *distinct(enum ggml_type type, int end, int count, int n_rows); // indices that no row has twice
tensor *with_gaps(tensor *t);                                          // a view without the last element of each row

struct ggml_cgraph *graph_of(tensor *t);
tensor *computed(tensor *t);
void record_numbers(const char *source, double limit, const char *words, const float *values, int64_t n);
void record_tensor(const char *source, double limit, const tensor *t);

#define SHOW(limit, t) record_tensor(#t, limit, t)
#define OP(limit, t) CASE(#t) record_tensor(#t, limit, computed(t))

void say_text(const char *source, const char *text);
void say_integer(const char *source, long long value);
void say_real(const char *source, double value);
#define SAY(value)                                                                                                     \
    _Generic((value),                                                                                                  \
        const char *: say_text,                                                                                        \
        char *: say_text,                                                                                              \
        float: say_real,                                                                                               \
        double: say_real,                                                                                              \
        default: say_integer)(#value, value)

// Where the libraries differ, as the core's README lists, only ours is asked.
#define OWN(condition) (!is_ours || (condition) ? (void)0 : GGML_ABORT("%s is false", #condition))

struct ggml_context *context_without_memory(void);
void fill(tensor *t); // in a buffer

void elementwise_ops(void), shape_ops(void), layer_ops(void), image_ops(void), gradient_ops(void), edge_cases(void);
void basics(void), backends(void), files(void), training(void);
