# How threads take turns on plans, and on the variables that those write.
#
# The GIL makes each check and change here one step, so all of a plan's locks are taken together or none is.

cdef set running_claims = set()
cdef dict waiting_claims = {}  # with their threads, by the queue on which each of those sleeps
cdef double LONGEST_SLEEP = 0.1  # seconds; on Windows, Ctrl-C ends no sleep


cdef int wake_waiters() except -1:
    """A SimpleQueue, unlike a Condition, has no lock that a fork or a signal handler could find taken."""
    for wakeups in waiting_claims:
        wakeups.put(None)
    return 0


cdef check_apart(list written, list read):
    """Writes are ordered by the variable that they name, so a second one over the same memory would see them early."""
    cdef Tensor t
    spans = []
    for t in written + read if written else ():
        spans.append((<uintptr_t>t.node.data, <uintptr_t>t.node.data + c.ggml_nbytes(&t.node), len(spans), t))
    open_spans = []
    for span in sorted(spans):
        open_spans = [other for other in open_spans if other[1] > span[0]]
        for other in open_spans:
            is_written = builtins.min(span[2], other[2]) < len(written)
            if is_written and np.shares_memory((<Tensor>span[3]).contents(), (<Tensor>other[3]).contents()):
                raise errors.ArgumentError(
                    f"{span[3]!r} and {other[3]!r} share memory, and one is written; use views of one variable")
        open_spans.append(span)


@cython.final
@cython.internal
cdef class Claim:
    """What one plan needs to itself while it runs."""

    cdef list read, written
    cdef unsigned long thread  # that holds it, or 0

    def __cinit__(self, Graph graph not None):
        written = {owner_of(node) for node in graph.nodes if ext.ggml_write_target(&(<Tensor>node).node)}
        self.written = list(written)
        self.read = [leaf for leaf in graph.leaves if (<Tensor>leaf).kind == VARIABLE and leaf not in written]
        check_apart(self.written, self.read)

    cdef bint writes_to(self, array) except -1:
        """Whether a variable that it writes lies in a contiguous array's memory."""
        cdef Tensor variable
        cdef char *start = <char *>address_of(array)
        cdef char *end = start + <size_t>array.nbytes
        for variable in self.written:
            if <char *>variable.node.data < end and start < <char *>variable.node.data + c.ggml_nbytes(&variable.node):
                return True
        return False

    cdef bint is_free(self) except -1:
        cdef Tensor variable
        for variable in self.written:
            if variable.n_readers:
                return False
        for variable in self.read:
            if variable.n_readers < 0:
                return False
        return not self.thread

    cdef bint conflicts_with(self, Claim other) except -1:
        return (other is self or not set(self.written).isdisjoint(other.read + other.written)
                or not set(self.read).isdisjoint(other.written))

    cdef int wait(self, unsigned long thread) except -1:
        """In the order of arrival, or a thread that computes in a loop would keep the others out for good."""
        for claim in list(running_claims):
            if (<Claim>claim).thread == thread and self.conflicts_with(claim):
                raise errors.StateError("this plan, or one that shares a variable, is already running on this thread")
        wakeups, earlier = queue.SimpleQueue(), waiting_claims.copy()
        try:
            waiting_claims[wakeups] = self, thread
            ahead = [key for key, (claim, owner) in earlier.items() if owner != thread and self.conflicts_with(claim)]
            while not (waiting_claims.keys().isdisjoint(ahead) and self.is_free()):
                try:
                    wakeups.get(timeout=LONGEST_SLEEP)
                except queue.Empty:
                    pass
        finally:
            waiting_claims.pop(wakeups, None)
            wake_waiters()
        return 0

    cdef void count_readers(self, int change) noexcept:
        cdef Tensor variable
        for variable in self.written:
            variable.n_readers -= change
        for variable in self.read:
            variable.n_readers += change

    cdef int take(self) except -1:
        cdef unsigned long thread = PyThread_get_thread_ident()
        if waiting_claims or not self.is_free():
            self.wait(thread)
        running_claims.add(self)
        self.thread = thread
        self.count_readers(1)
        return 0

    cdef int release(self) except -1:
        self.count_readers(-1)
        self.thread = 0
        running_claims.discard(self)
        return wake_waiters()


def _release_other_threads():
    """In a forked child, where they will never finish."""
    waiting_claims.clear()
    for claim in list(running_claims):
        if (<Claim>claim).thread != PyThread_get_thread_ident():
            (<Claim>claim).release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_other_threads)
