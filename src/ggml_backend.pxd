# Declarations from ggml-backend.h.
from ggml cimport c_bool, ggml_tensor
from libc.stdint cimport uint8_t


cdef extern from "ggml-backend.h" nogil:
    ctypedef void *ggml_backend_t
    ctypedef void *ggml_backend_dev_t
    ctypedef void *ggml_backend_buffer_t
    ctypedef void *ggml_backend_buffer_type_t
    ctypedef void *ggml_backend_graph_plan_t
    ctypedef void *ggml_backend_reg_t
    ctypedef void *ggml_backend_sched_t
    ctypedef void (*ggml_backend_set_n_threads_t)(ggml_backend_t backend, int n_threads) noexcept nogil

    enum ggml_backend_dev_type:
        GGML_BACKEND_DEVICE_TYPE_GPU

    size_t ggml_backend_reg_count()
    ggml_backend_reg_t ggml_backend_reg_get(size_t index)
    const char *ggml_backend_reg_name(ggml_backend_reg_t reg)
    size_t ggml_backend_reg_dev_count(ggml_backend_reg_t reg)
    void *ggml_backend_reg_get_proc_address(ggml_backend_reg_t reg, const char *name)
    ggml_backend_reg_t ggml_backend_dev_backend_reg(ggml_backend_dev_t device)
    ggml_backend_dev_type device_type "ggml_backend_dev_type"(ggml_backend_dev_t device)
    const char *ggml_backend_dev_description(ggml_backend_dev_t device)
    void ggml_backend_dev_memory(ggml_backend_dev_t device, size_t *free, size_t *total)
    c_bool ggml_backend_dev_supports_op(ggml_backend_dev_t device, const ggml_tensor *node)
    ggml_backend_t ggml_backend_dev_init(ggml_backend_dev_t device, const char *params)
    ggml_backend_buffer_type_t ggml_backend_dev_buffer_type(ggml_backend_dev_t device)
    void ggml_backend_free(ggml_backend_t backend)

    ggml_backend_buffer_type_t ggml_backend_cpu_buffer_type()
    ggml_backend_buffer_t ggml_backend_buft_alloc_buffer(ggml_backend_buffer_type_t buft, size_t size)
    void ggml_backend_buffer_free(ggml_backend_buffer_t buffer)
    void *ggml_backend_buffer_get_base(ggml_backend_buffer_t buffer)
    size_t ggml_backend_buffer_get_size(ggml_backend_buffer_t buffer)
    c_bool ggml_backend_buffer_is_host(ggml_backend_buffer_t buffer)
    void ggml_backend_buffer_clear(ggml_backend_buffer_t buffer, uint8_t value)

    ggml_backend_sched_t ggml_backend_sched_new(
        ggml_backend_t *backends, ggml_backend_buffer_type_t *bufts, int n_backends, size_t, c_bool, c_bool)
    void ggml_backend_sched_set_tensor_backend(ggml_backend_sched_t sched, ggml_tensor *tensor, ggml_backend_t backend)
    void ggml_backend_sched_free(ggml_backend_sched_t sched)
    void ggml_backend_graph_plan_free(ggml_backend_t backend, ggml_backend_graph_plan_t plan)
