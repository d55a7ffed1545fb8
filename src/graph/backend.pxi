# The devices that plans can run on.

cdef object BACKEND_NAME = re.compile(r"([a-z]+)(?::([0-9]{1,6}))?(?:,(.*))?", re.DOTALL)

# What "auto" tries before the CPU. A backend is listed here once it has passed the conformance list on a real GPU.
_PROVEN_BACKENDS = ()


def backends() -> list[str]:
    """The names of the devices that start on this machine: "cpu", and others such as "cuda" and "cuda:1"."""
    cdef backend_api.ggml_backend_reg_t reg
    cdef size_t count
    names = []
    for i in range(backend_api.ggml_backend_reg_count()):
        reg = backend_api.ggml_backend_reg_get(i)
        with nogil:
            count = backend_api.ggml_backend_reg_dev_count(reg)
        for index in range(count):
            with contextlib.suppress(errors.Error):
                names.append(Backend(f"{text_of(backend_api.ggml_backend_reg_name(reg))}:{index}").name)
    return sorted(names, key=lambda name: name != "cpu")  # the core lists it last


cdef bint passes_self_check(Backend backend) except -1:
    ctx, x = Context(), np.cos(np.arange(512, dtype=np.float32))
    graph = Graph(softmax(mul_mat(ctx.tensor(x.reshape(2, -1), "q8_0"), rms_norm(x[:256])) / 256))
    return np.allclose(graph.compute(backend=backend)[0], graph.compute()[0], atol=0.01)


cdef str best_backend():
    cdef Backend backend
    named = os.environ.get("GGML_CY_BACKEND", "").lower()
    if named not in ("", "auto"):
        return named
    for name in _PROVEN_BACKENDS:
        with contextlib.suppress(errors.Error):
            backend = Backend(name)
            if backend.is_gpu and passes_self_check(backend):
                return name
    return "cpu"


def cpu_isa() -> str:
    """The CPU kernels in use, such as "avx2". The environment variable GGML_CY_ISA can lower the level."""
    cdef const char *name = ext.ggml_cpu_isa()
    if not name:
        raise core_error()
    return text_of(name)


def default_n_threads() -> int:
    """One thread per physical core that affinity and the cgroup quota leave to this process. Slow ones are left out."""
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
    """A device to compute on, such as "cpu", "cuda" or "cuda:1". It raises if it cannot start.

    Options follow after commas, as in "cuda:1,dp4a=0". "auto" is what the environment variable GGML_CY_BACKEND
    names. Without that, it is a GPU only if its backend has been run on one.
    """

    cdef backend_api.ggml_backend_dev_t device
    cdef str label
    cdef bytes options

    def __cinit__(self, name="cpu"):
        wanted = text_of(encoded_name(name, "a backend's name", 255)).lower()
        if wanted == "auto":
            name = wanted = best_backend()
        parts = BACKEND_NAME.fullmatch(wanted)
        if not parts or not (wanted.isascii() and wanted.isprintable()):
            raise errors.UnsupportedError(f'there is no backend {name!r}; expected a name such as "cpu" or "cuda:1"')
        cdef bytes family = parts[1].encode()
        cdef const char *text = family
        cdef size_t index = int(parts[2] or 0)
        with nogil:
            self.device = ext.ggml_backend_find_device(text, index)
        if not self.device:
            raise core_error()
        self.label, self.options = f"{parts[1]}:{index}" if index else parts[1], (parts[3] or "").encode()
        backend_api.ggml_backend_free(self.start(1))

    def __init__(self, name: str = "cpu") -> None:
        pass

    def __repr__(self) -> str:
        return f"<Backend {self.name}: {self.description}>"

    def __reduce__(self) -> Any:
        return Backend, (f"{self.label},{self.options.decode()}" if self.options else self.label,)

    cdef backend_api.ggml_backend_t start(self, int n_threads) except NULL:
        cdef backend_api.ggml_backend_t started
        cdef const char *options = self.options
        with nogil:
            started = backend_api.ggml_backend_dev_init(self.device, options)
        if not started:
            raise core_error()
        cdef void *set_n_threads = backend_api.ggml_backend_reg_get_proc_address(
            backend_api.ggml_backend_dev_backend_reg(self.device), "ggml_backend_set_n_threads")
        if set_n_threads:
            (<backend_api.ggml_backend_set_n_threads_t>set_n_threads)(started, n_threads)
        return started

    @property
    def name(self) -> str:
        """The name, as in `backends()`."""
        return self.label

    @property
    def description(self) -> str:
        """The device; for the CPU, its kernel level."""
        return text_of(backend_api.ggml_backend_dev_description(self.device))

    @property
    def is_gpu(self) -> bool:
        """False for BLAS, and for an OpenCL or SYCL device that is really the CPU."""
        return backend_api.device_type(self.device) == backend_api.GGML_BACKEND_DEVICE_TYPE_GPU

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


cdef Backend cpu_backend = None  # made on first use, since a wrong GGML_CY_ISA must not break the import


cdef Backend backend_from(backend):
    global cpu_backend
    if isinstance(backend, Backend):
        return backend
    if type(backend) is not str or backend != "cpu":
        return Backend(backend)
    if cpu_backend is None:
        cpu_backend = Backend()
    return cpu_backend
