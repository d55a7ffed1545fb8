# Declarations from ggml-cpu.h.
from ggml cimport c_bool, ggml_from_float_t, ggml_type
from ggml_backend cimport ggml_backend_t


cdef extern from "ggml-cpu.h" nogil:
    ctypedef void (*ggml_vec_dot_t)(
        int n, float *out, size_t, const void *x, size_t, const void *y, size_t, int n_rows) noexcept nogil

    struct ggml_type_traits_cpu:
        ggml_from_float_t from_float
        ggml_vec_dot_t vec_dot
        ggml_type vec_dot_type

    const ggml_type_traits_cpu *ggml_get_type_traits_cpu(ggml_type type)
    void ggml_backend_cpu_set_use_ref(ggml_backend_t backend, c_bool use_ref)
