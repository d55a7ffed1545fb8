# From the core's errors, log and abort callback to Python's.

cdef dict ERROR_CLASSES = {
    ext.GGML_ERROR_SHAPE: errors.ShapeError,
    ext.GGML_ERROR_TYPE: errors.DTypeError,
    ext.GGML_ERROR_INDEX: errors.BoundsError,
    ext.GGML_ERROR_VALUE: errors.ArgumentError,
    ext.GGML_ERROR_MEMORY: errors.AllocationError,
    ext.GGML_ERROR_FORMAT: errors.FormatError,
    ext.GGML_ERROR_UNSUPPORTED: errors.UnsupportedError,
}


cdef str text_of(const char *text):
    return (<bytes>text).decode("utf-8", "surrogateescape")


cdef bytes bytes_of(text, str what):
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        raise errors.ArgumentError(f"{what} is not valid Unicode at character {error.start}") from None


cdef object core_error():
    """The calling thread's error as an exception."""
    cdef ext.ggml_error kind = ext.ggml_last_error()
    cdef int number = ext.ggml_last_error_errno()
    message = (<bytes>ext.ggml_last_error_message()).decode("utf-8", "replace")
    ext.ggml_clear_error()
    if kind == ext.GGML_ERROR_IO:
        file_error = errors.MissingFileError if number == errno.ENOENT else errors.FileError
        return errors.with_errno(file_error(message), number)
    return ERROR_CLASSES.get(kind, errors.StateError)(message)


cdef object logger = logging.getLogger("ggml_cy")


cdef void log_in_python(c.ggml_log_level level, const char *text) noexcept with gil:
    # The core logs each error too, but here those become exceptions.
    severity = {c.GGML_LOG_LEVEL_INFO: logging.INFO, c.GGML_LOG_LEVEL_WARN: logging.WARNING}.get(level, logging.DEBUG)
    logger.log(severity, "%s", errors.one_line((<bytes>text).decode("utf-8", "replace").rstrip()))


# While Python exits, a daemon thread that asks for the GIL is ended on the spot, though our pool may be reading its
# stack. So the core's callbacks ask for the GIL only where that cannot happen.
cdef void log_message(c.ggml_log_level level, const char *text, void *unused) noexcept nogil:
    if Py_IsInitialized():
        log_in_python(level, text)


c.ggml_log_set(log_message, NULL)

cdef unsigned long main_thread = threading.main_thread().ident  # the only one that runs signal handlers


def _become_main_thread():
    global main_thread
    main_thread = PyThread_get_thread_ident()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_become_main_thread)


cdef enum:
    SIGNAL_INTERVAL_US = 50000  # a look at the signals needs the GIL, which may be slow to get


cdef object custom_failure = threading.local()  # has `exception` from when a custom op raises until its compute ends


@cython.final
@cython.internal
cdef class SignalWatch:
    """Lets Ctrl-C, or any signal handler that raises, stop work that runs without the GIL."""

    cdef int64_t next_look
    cdef object raised

    cdef int check(self, c.ggml_status status) except -1:
        self.next_look = 0
        if status == c.GGML_STATUS_SUCCESS:
            return 0
        raised, self.raised = self.raised, None
        error, raised = core_error(), vars(custom_failure).pop("exception", raised)
        raise error if raised is None else raised


cdef bint run_signal_handlers(void *watch) noexcept with gil:
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        (<SignalWatch>watch).raised = error
        return True
    return False


# The core calls this very often. It has no `with gil` block, which would make every call take the GIL on its way out.
cdef c.c_bool signal_raised(void *watch) noexcept nogil:
    cdef int64_t now = c.ggml_time_us(), due = (<SignalWatch>watch).next_look
    if now < due:
        return False
    (<SignalWatch>watch).next_look = now + SIGNAL_INTERVAL_US
    return due != 0 and PyThread_get_thread_ident() == main_thread and run_signal_handlers(watch)


cdef int64_t integer(value, str what, int64_t low=INT64_MIN, int64_t high=INT64_MAX) except? -1:
    try:
        number = operator.index(value)
    except TypeError:
        raise errors.DTypeError(f"{what} must be an integer, got {type(value).__name__}") from None
    if not low <= number <= high:
        raise errors.ArgumentError(f"{what} must be from {low} to {high}, got {number}")
    return number


cdef double as_float(value, str what) except? -1:
    is_plain = type(value) is float or (type(value) is int and -1e300 < value < 1e300)
    return value if is_plain else checks.as_float(value, what)


cdef double real(value, str what) except? -1:
    cdef double number = as_float(value, what)
    if number != number:
        raise errors.ArgumentError(f"{what} must not be NaN")
    return number


cdef bint flag(value, str what) except -1:
    return value if type(value) is bool else checks.checked_flag(value, what)


cdef int thread_count(n_threads) except -1:
    if n_threads is None:
        return ext.ggml_cpu_default_n_threads()
    return integer(n_threads, "n_threads", 1, c.GGML_MAX_N_THREADS)
