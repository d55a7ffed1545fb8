# The devices that plans can run on.

def backends() -> list[str]:
    """The names of the backends that start on this machine."""
    cdef backend_api.ggml_backend_dev_t device
    cdef backend_api.ggml_backend_t started
    names = []
    for i in range(backend_api.ggml_backend_dev_count()):
        device = backend_api.ggml_backend_dev_get(i)
        started = backend_api.ggml_backend_dev_init(device, NULL)
        if started:
            names.append(text_of(backend_api.ggml_backend_dev_name(device)).lower())
        backend_api.ggml_backend_free(started)
    ext.ggml_clear_error()
    return names


def cpu_isa() -> str:
    """The CPU kernels in use, such as "avx2". The environment variable GGML_CY_ISA can lower the level."""
    cdef const char *name = ext.ggml_cpu_isa()
    if not name:
        raise core_error()
    return text_of(name)


def default_n_threads() -> int:
    """One thread per physical core that affinity and the cgroup quota leave to this process."""
    return ext.ggml_cpu_default_n_threads()


def _cpu_limits(n_threads: int | None = None) -> dict[str, float]:
    """Measured bytes read, float operations and int8 operations per second."""
    cdef ext.ggml_cpu_limits limits = ext.ggml_cpu_limits(0, 0, 0)
    cdef int count = thread_count(n_threads)
    cdef bint ok
    with nogil:
        ok = ext.ggml_cpu_measure_limits(count, &limits)
    if not ok:
        raise core_error()
    return limits


@cython.final
cdef class Backend:
    """A device to compute on, by name. "auto" is the best one here. A backend that cannot start raises."""

    cdef backend_api.ggml_backend_dev_t device

    def __cinit__(self, name="cpu"):
        wanted = encoded_name(name, "a backend's name", 64).lower()
        self.device = backend_api.ggml_backend_dev_by_name(b"cpu" if wanted == b"auto" else wanted)
        if not self.device:
            ext.ggml_clear_error()
            raise errors.UnsupportedError(f"there is no backend {name!r} in this build; it has {', '.join(backends())}")
        backend_api.ggml_backend_free(self.start())

    def __init__(self, name: str = "cpu") -> None:
        pass

    def __repr__(self) -> str:
        return f"<Backend {self.name}: {self.description}>"

    cdef backend_api.ggml_backend_t start(self) except NULL:
        cdef backend_api.ggml_backend_t started = backend_api.ggml_backend_dev_init(self.device, NULL)
        if not started:
            raise core_error()
        return started

    @property
    def name(self) -> str:
        """The name, as in `backends()`."""
        return text_of(backend_api.ggml_backend_dev_name(self.device)).lower()

    @property
    def description(self) -> str:
        """The device; for the CPU, its kernel level."""
        return text_of(backend_api.ggml_backend_dev_description(self.device))

    @property
    def memory(self) -> tuple[int, int]:
        """The device's free and total bytes."""
        cdef size_t free, total
        backend_api.ggml_backend_dev_memory(self.device, &free, &total)
        return free, total

    def supports(self, tensor: Tensor) -> bool:
        """Whether this backend has a kernel for the op that makes `tensor`."""
        if not isinstance(tensor, Tensor):
            raise errors.DTypeError(f"expected a Tensor, got {type(tensor).__name__}")
        return backend_api.ggml_backend_dev_supports_op(self.device, &(<Tensor>tensor).node)

    def allocate(self, size: int) -> Buffer:
        """Zeroed memory on the device."""
        buffer = new_buffer(backend_api.ggml_backend_dev_buffer_type(self.device), integer(size, "size", 0))
        buffer.clear()
        return buffer
