# Plans: a graph made ready to run many times.

cdef enum:
    BIND_SIZE = 1 << 17  # from this size on, the plan works in the caller's array rather than copying it
    LARGEST_SPARE = 1 << 25

# A large result that a later one has replaced and that nobody holds. Using it again spares the faults of new pages.
cdef object spare_result = None


@cython.final
@cython.internal
cdef class Port:
    """An input or an output of a plan."""

    cdef Tensor tensor
    cdef c.ggml_tensor *plan_copy
    cdef tuple shape
    cdef object dtype
    cdef size_t size
    cdef bint is_direct  # its bytes are exactly those of a contiguous array
    cdef bint may_bind
    cdef object array  # during a compute
    cdef void *home  # while bound to the array


@cython.final
@cython.no_gc_clear
cdef class Plan:
    """A graph that is fused, packed and allocated, from `Graph.plan`.

    `compute` frees the GIL. Threads take turns on one plan, and on a variable that a plan writes.
    """

    cdef Graph source
    cdef Backend device
    cdef backend_api.ggml_backend_t[2] runners  # the last is the CPU
    cdef int n_runners
    cdef backend_api.ggml_backend_graph_plan_t handle
    cdef int threads
    cdef SignalWatch watch
    cdef list input_ports, output_ports, ports
    cdef dict ports_by_key
    cdef Claim claim

    def __cinit__(self, graph, n_threads=None, backend="cpu", *, reference=False, keep_on_cpu=()):
        if not isinstance(graph, Graph):
            raise errors.DTypeError(f"expected a Graph, got {type(graph).__name__}")
        self.source = graph
        self.threads = thread_count(n_threads)
        self.device = backend_from(backend)
        self.watch = SignalWatch()
        reference = flag(reference, "reference")
        if reference and self.device.label != "cpu":
            raise errors.ArgumentError(f"the reference kernels run on the CPU, not on {self.device.label}")
        for device in [self.device] if self.device.label == "cpu" else [self.device, backend_from("cpu")]:
            self.runners[self.n_runners] = (<Backend>device).start(self.threads)
            ext.ggml_backend_set_abort_callback(self.runners[self.n_runners], signal_raised, <void *>self.watch)
            self.n_runners += 1
        cpu_api.ggml_backend_cpu_set_use_ref(self.runners[self.n_runners - 1], reference)
        self.schedule(keep_on_cpu)
        self.find_ports()
        self.claim = Claim(graph)

    def __init__(
        self,
        graph: Graph,
        n_threads: int | None = None,
        backend: str | Backend = "cpu",
        *,
        reference: bool = False,
        keep_on_cpu: Iterable[Tensor] = (),
    ) -> None:
        pass

    cdef schedule(self, keep_on_cpu):
        kept = tensors_in(keep_on_cpu, "keep_on_cpu")
        # Weights are packed straight from their files, which another thread may close meanwhile.
        _in_use = [(<Tensor>leaf).storage for leaf in self.source.leaves]
        cdef backend_api.ggml_backend_sched_t scheduler = backend_api.ggml_backend_sched_new(
            self.runners, NULL, self.n_runners, 0, False, False)
        for tensor in kept:
            backend_api.ggml_backend_sched_set_tensor_backend(
                scheduler, &(<Tensor>tensor).node, self.runners[self.n_runners - 1])
        with nogil:
            self.handle = ext.ggml_backend_sched_plan_create(scheduler, self.source.handle)
            backend_api.ggml_backend_sched_free(scheduler)
        self.watch.check(c.GGML_STATUS_SUCCESS if self.handle else c.GGML_STATUS_FAILED)

    def __dealloc__(self):
        with nogil:  # it takes the lock on constants, whose holder may be waiting for the GIL in order to log
            backend_api.ggml_backend_graph_plan_free(self.runners[0], self.handle)
        for i in range(self.n_runners):
            backend_api.ggml_backend_free(self.runners[i])

    def __repr__(self) -> str:
        return f"<Plan of {self.n_steps} steps on {self.device.name}, {self.threads} threads>"

    def __reduce__(self) -> Any:
        raise errors.DTypeError("a plan cannot be pickled or copied; save its graph, and plan that where it is loaded")

    @property
    def graph(self) -> Graph:
        """The graph that was planned."""
        return self.source

    @property
    def backend(self) -> Backend:
        """Where it runs, apart from what `placement` shows on the CPU."""
        return self.device

    @property
    def placement(self) -> dict[Tensor, str]:
        """The name of the backend that computes each node. Views compute nothing, and are left out."""
        cdef backend_api.ggml_backend_t runner
        places = {}
        for i, node in enumerate(self.source.nodes):
            runner = ext.ggml_backend_graph_plan_backend(self.handle, i)
            if runner:
                places[node] = self.device.label if runner == self.runners[0] else "cpu"
        return places

    @property
    def n_splits(self) -> int:
        """The graph splits: groups of consecutive nodes on one backend. Each on a device costs one wait."""
        return ext.ggml_backend_graph_plan_info(self.handle).n_splits

    @property
    def n_transfers(self) -> int:
        """The copies to and from the device in one compute."""
        return ext.ggml_backend_graph_plan_info(self.handle).n_transfers

    @property
    def n_threads(self) -> int:
        """The number of CPU threads."""
        return self.threads

    @property
    def n_steps(self) -> int:
        """The kernels that one compute runs, after fusion."""
        return ext.ggml_backend_graph_plan_info(self.handle).n_steps

    @property
    def work_size(self) -> int:
        """The bytes of scratch memory."""
        return ext.ggml_backend_graph_plan_info(self.handle).work_size

    @property
    def buffer_size(self) -> int:
        """The bytes that inputs, intermediates and outputs share."""
        return ext.ggml_backend_graph_plan_info(self.handle).buffer_size

    cdef Port new_port(self, Tensor t):
        cdef Port port = Port()
        port.tensor, port.shape, port.dtype, port.size = t, t.shape, NUMPY_DTYPES[t.node.type], t.nbytes
        port.plan_copy = ext.ggml_backend_graph_plan_tensor(self.handle, &t.node)
        port.is_direct = port.dtype is not None and c.ggml_is_contiguous(port.plan_copy)
        port.may_bind = port.is_direct and port.size >= BIND_SIZE and not t.node.view_src
        return port

    cdef find_ports(self):
        cdef Port port
        self.input_ports = [self.new_port(leaf) for leaf in self.source.inputs]
        self.output_ports = [self.new_port(output) for output in self.source.results]
        self.ports, seen = self.input_ports + self.output_ports, set()
        for port in self.output_ports:  # a repeated output is copied from the first
            port.may_bind &= port.tensor.kind == RESULT and port.tensor not in seen
            seen.add(port.tensor)
        self.ports_by_key = {port.tensor: port for port in self.input_ports}
        for port in self.input_ports:
            if port.tensor.name:  # a name that two inputs share leads to None
                self.ports_by_key[port.tensor.name] = None if port.tensor.name in self.ports_by_key else port

    cdef int accept(self, inputs) except -1:
        cdef Port port
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise errors.DTypeError(f"inputs must map tensors or names to arrays, got {type(inputs).__name__}")
        for key, value in inputs.items():
            port = self.ports_by_key.get(key)
            if port is None:
                problem = "names several inputs" if key in self.ports_by_key else "is not an input"
                raise errors.ArgumentError(f"{key!r} {problem} of this graph")
            if port.array is not None:
                raise errors.ArgumentError(f"{port.tensor!r} was given twice")
            port.array = input_array(port, value)
            if port.may_bind and self.claim.written and self.claim.writes_to(port.array):
                port.array = copied(port.array, port.dtype)  # an input has the values from before the writes
        for port in self.input_ports:
            if port.array is None:
                raise errors.ArgumentError(f"no value was given for {port.tensor!r}")
        return 0

    cdef tuple run(self, inputs, ext.ggml_step_cost *costs):
        cdef Port port
        cdef c.ggml_status status
        self.claim.take()
        try:
            self.disconnect()  # a thread that was computing at a fork has left its arrays behind
            self.accept({} if inputs is None else inputs)
            for port in self.input_ports:
                if port.may_bind:
                    port.home = ext.ggml_backend_graph_plan_bind(self.handle, &port.tensor.node, address_of(port.array))
                elif port.size:
                    copy_bytes(port.plan_copy.data, address_of(port.array), port.size)
            for port in self.output_ports:
                if port.is_direct:
                    port.array = array_for_result(port)
                if port.may_bind:
                    port.home = ext.ggml_backend_graph_plan_bind(self.handle, &port.tensor.node, address_of(port.array))
            with nogil:
                status = ext.ggml_backend_graph_plan_profile(self.runners[0], self.handle, costs)
            self.watch.check(status)
            return tuple([collect(port) for port in self.output_ports])
        finally:
            self.disconnect()
            self.claim.release()

    cdef int disconnect(self) except -1:
        cdef Port port
        for port in self.ports:
            if port.home:
                ext.ggml_backend_graph_plan_bind(self.handle, &port.tensor.node, port.home)
            port.home, port.array = NULL, None
        return 0

    def compute(self, inputs: Inputs | None = None) -> tuple[NDArray[Any], ...]:
        """Run with a value for each input, keyed by tensor or name. Returns one new array per output."""
        return self.run(inputs, NULL)

    def profile(self, inputs: Inputs | None = None) -> Profile:
        """Compute once, and report the time, bytes and operations of each step."""
        cdef c.ggml_cgraph *fused = ext.ggml_backend_graph_plan_graph(self.handle)
        costs = np.full(c.ggml_graph_n_nodes(fused), -1, STEP_COST)
        self.run(inputs, <ext.ggml_step_cost *>address_of(costs))
        return profile_of(fused, costs.tolist())


cdef object input_array(Port port, value):
    is_ready = type(value) is np.ndarray and value.dtype is port.dtype
    array = value if is_ready else checked_array(value)
    if array.shape != port.shape:
        raise errors.ShapeError(f"{port.tensor!r} was given an array of shape {array.shape}")
    if is_ready and value.flags.carray:
        return value
    if port.dtype.kind in "iu" and array.dtype.kind == "f" and array.size:
        raise errors.DTypeError(f"{port.tensor!r} was given floats")
    return converted(array, port.dtype, repr(port.tensor))


cdef object array_for_result(Port port):
    global spare_result
    array = spare_result
    if array is None or not port.may_bind:
        return new_array(port.shape, port.dtype)
    spare_result = None
    is_alike = array.shape == port.shape and array.dtype is port.dtype and array.flags.carray
    return array if is_alike else new_array(port.shape, port.dtype)


cdef int keep_result(Port port) except -1:
    global spare_result
    replaced, port.tensor.result = port.tensor.result, port.array
    if port.may_bind and port.size <= LARGEST_SPARE and Py_REFCNT(replaced) == 1:
        spare_result = replaced
    return 0


cdef object collect(Port port):
    cdef size_t span = c.ggml_nbytes(port.plan_copy)
    if not port.is_direct:
        memory = PyMemoryView_FromMemory(<char *>port.plan_copy.data, span, PyBUF_READ) if span else None
        view = array_over(memory, port.plan_copy, port.shape, 0)
        port.array = copied(view, view.dtype)
    elif span and not port.home:
        copy_bytes(address_of(port.array), port.plan_copy.data, span)
    if port.tensor.kind == RESULT and not port.tensor.is_stored:
        keep_result(port)
    if port.dtype is None:
        raw = port.array.reshape(raw_shape(port.plan_copy.type, port.shape))
        return dequantize(raw, port.tensor.dtype).reshape(port.shape)
    return port.array
