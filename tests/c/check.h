#pragma once

#include "ggml.h"

#define CHECK(condition)                                                                                               \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            fprintf(stderr, "%s:%d: %s is false\n", __FILE__, __LINE__, #condition);                                   \
            exit(1);                                                                                                   \
        }                                                                                                              \
    } while (0)

static inline void log_nothing(enum ggml_log_level level, const char *text, void *unused) {
    GGML_UNUSED(level), GGML_UNUSED(text), GGML_UNUSED(unused);
}
