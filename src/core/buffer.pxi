# Memory, and its way into NumPy.

cdef void *address_of(data) except? NULL:
    """Where a contiguous buffer starts. The caller keeps `data` alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
    cdef void *address = view.buf
    PyBuffer_Release(&view)
    return address


cdef object new_array(shape, dtype):
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError) as error:  # the second is for sizes that overflow
        raise errors.AllocationError(str(error)) from None


cdef object untouched_memory(size):
    """Zeros that take memory only as they are written."""
    # A forked child needs its own copy. Windows has no fork, and would charge for the copy as well as for the zeros.
    access = mmap.ACCESS_COPY if hasattr(os, "fork") else mmap.ACCESS_WRITE
    try:
        return mmap.mmap(-1, size, access=access)
    except (MemoryError, OSError):
        raise errors.AllocationError(f"cannot allocate {size} bytes") from None


cdef enum:
    COPY_STEP = 1 << 24  # bytes or elements between two looks for Ctrl-C


cdef int copy_bytes(void *target, const void *source, size_t size) except -1:
    cdef size_t done = 0
    while size - done > COPY_STEP:
        memcpy(<char *>target + done, <const char *>source + done, COPY_STEP)
        done += COPY_STEP
        PyErr_CheckSignals()
    memcpy(<char *>target + done, <const char *>source + done, size - done)
    return 0


cdef int copy_elements(target, source) except -1:
    if target.size <= COPY_STEP:
        np.copyto(target, source, "unsafe")
        return 0
    step = COPY_STEP * len(target) // target.size  # 0 if one slice is already too large
    for start in range(0, len(target), step or 1):
        part = slice(start, start + step) if step else start
        copy_elements(target[part], source[part])
        PyErr_CheckSignals()
    return 0


cdef object copied(array, dtype):
    copy = new_array(array.shape, dtype)
    copy_elements(copy, np.asarray(array))
    return copy


@cython.final
cdef class Buffer:
    """Memory that a backend owns, from `Backend.allocate`.

    Host memory supports the buffer protocol, so `np.frombuffer(buffer, ...)` shares it.
    """

    cdef backend_api.ggml_backend_buffer_t handle

    def __init__(self) -> None:
        raise errors.DTypeError("buffers come from Backend.allocate")

    def __dealloc__(self):
        backend_api.ggml_backend_buffer_free(self.handle)

    def __getbuffer__(self, Py_buffer *view, int flags):
        if not self.is_host:
            raise BufferError("this buffer is not in host memory")
        PyBuffer_FillInfo(view, self, backend_api.ggml_backend_buffer_get_base(self.handle), self.size, False, flags)

    def __repr__(self) -> str:
        return f"<Buffer of {self.size} bytes>"

    def __reduce__(self) -> Any:
        raise errors.DTypeError("a buffer cannot be pickled or copied; store its bytes, and allocate a new one")

    @property
    def size(self) -> int:
        """The size in bytes."""
        return backend_api.ggml_backend_buffer_get_size(self.handle)

    @property
    def is_host(self) -> bool:
        """Whether the CPU can address this memory."""
        return backend_api.ggml_backend_buffer_is_host(self.handle)

    def clear(self, value: int = 0) -> None:
        """Set every byte."""
        backend_api.ggml_backend_buffer_clear(self.handle, integer(value, "value", 0, 255))


cdef Buffer new_buffer(backend_api.ggml_backend_buffer_type_t kind, size_t size):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.handle = backend_api.ggml_backend_buft_alloc_buffer(kind, size)
    if not buffer.handle:
        raise core_error()
    return buffer


@cython.final
@cython.no_gc
@cython.internal
cdef class LeafBytes:
    """A leaf's bytes as the base of an array. They stay in place and current, whatever other copies there are."""

    cdef Tensor leaf

    def __cinit__(self, Tensor leaf not None):
        cdef SignalWatch watch = SignalWatch()
        cdef bint is_pinned
        with nogil:  # at most one of the two applies
            is_pinned = (ext.ggml_resident_pin(&leaf.node)
                         and ext.ggml_constant_pin_abortable(&leaf.node, signal_raised, <void *>watch))
        watch.check(c.GGML_STATUS_SUCCESS if is_pinned else c.GGML_STATUS_FAILED)
        self.leaf = leaf

    def __dealloc__(self):
        if self.leaf is not None:
            with nogil:
                ext.ggml_resident_unpin(&self.leaf.node)
                ext.ggml_constant_unpin(&self.leaf.node)
                ext.ggml_constant_trim(&self.leaf.node)  # so a pass over a file holds one tensor at a time

    def __getbuffer__(self, Py_buffer *view, int flags):
        cdef c.ggml_tensor *node = &self.leaf.node
        PyBuffer_FillInfo(view, self, node.data, c.ggml_nbytes(node), not self.leaf.is_writable, flags)
