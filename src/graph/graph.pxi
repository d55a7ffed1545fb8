# Graphs: the nodes behind some outputs, in an order that can be computed.

cdef enum:
    MAX_DRAWN_NODES = 500


@cython.final
@cython.no_gc_clear
cdef class Graph:
    """Everything that the given outputs depend on.

    `effects` are writes into variables. They run at each compute, and nothing of them is copied out.
    """

    cdef c.ggml_cgraph *handle
    cdef tuple results
    cdef tuple ends  # the results, and then an empty view of each effect

    def __cinit__(self, *outputs, effects=()):
        for output in outputs:
            if not isinstance(output, Tensor):
                raise errors.DTypeError(f"outputs must be tensors, one per argument; got {type(output).__name__}")
            any_tensor(output)
        self.results = outputs
        self.ends = outputs + tuple([empty_view(effect) for effect in tensors_in(effects, "effects")])
        if not self.ends:
            raise errors.ArgumentError("a graph needs at least one output or effect")
        addresses = np.array([<uintptr_t>&(<Tensor>end).node for end in self.ends], np.uintp)
        self.handle = ext.ggml_graph_from_outputs(<c.ggml_tensor **>address_of(addresses), len(self.ends))
        if not self.handle:
            raise core_error()

    def __init__(self, *outputs: Tensor, effects: Iterable[Tensor] = ()) -> None:
        pass

    def __dealloc__(self):
        ext.ggml_graph_free(self.handle)

    def __repr__(self) -> str:
        n_nodes, n_leaves = c.ggml_graph_n_nodes(self.handle), ext.ggml_graph_n_leafs(self.handle)
        return f"<Graph of {n_nodes} nodes, {n_leaves} leaves and {len(self.results)} outputs>"

    def __reduce__(self) -> Any:
        raise errors.DTypeError("a graph cannot be pickled or copied; use save and Graph.load")

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """The outputs, as given."""
        return self.results

    @property
    def nodes(self) -> tuple[Tensor, ...]:
        """The results of ops, each after those that it needs."""
        return tuple([tensor_at(c.ggml_graph_node(self.handle, i)) for i in range(c.ggml_graph_n_nodes(self.handle))])

    @property
    def leaves(self) -> tuple[Tensor, ...]:
        """The constants, variables and inputs."""
        cdef int count = ext.ggml_graph_n_leafs(self.handle)
        return tuple([tensor_at(ext.ggml_graph_leaf(self.handle, i)) for i in range(count)])

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The leaves that each compute needs values for."""
        return tuple([leaf for leaf in self.leaves if (<Tensor>leaf).kind == INPUT])

    def plan(
        self,
        n_threads: int | None = None,
        backend: str | Backend = "cpu",
        *,
        reference: bool = False,
        keep_on_cpu: Iterable[Tensor] = (),
    ) -> Plan:
        """Fuse the ops, pack the constants and allocate the memory, once for any number of computes.

        With `reference`, the plan uses the plain kernels that the fast ones are tested against. The CPU runs what
        the backend has no kernel for, and the nodes in `keep_on_cpu`. Nodes that read a leaf in `keep_on_cpu` run
        on the CPU too. A node without weights runs where its last computed operand did.
        """
        return Plan(self, n_threads, backend, reference=reference, keep_on_cpu=keep_on_cpu)

    def compute(
        self, inputs: Inputs | None = None, *, n_threads: int | None = None, backend: str | Backend = "cpu"
    ) -> tuple[NDArray[Any], ...]:
        """Plan and compute once."""
        return Plan(self, n_threads, backend).compute(inputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the structure, the names, and the present values of constants and variables to one GGUF file."""
        save_graph(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Graph:
        """A graph from `save`. Feed its inputs by name. A damaged file raises `FormatError`."""
        return load_graph(path)

    def _repr_svg_(self) -> str | None:
        """For notebooks: a drawing, if Graphviz is installed and the graph is small enough to read."""
        import subprocess
        if c.ggml_graph_n_nodes(self.handle) > MAX_DRAWN_NODES:
            return None
        try:
            return subprocess.run(
                ["dot", "-Tsvg"], input=self.to_dot(), capture_output=True, encoding="utf-8", check=True, timeout=20
            ).stdout
        except (OSError, subprocess.SubprocessError):
            return None

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        ids = {tensor: i for i, tensor in enumerate(self.leaves + self.nodes)}
        lines, outputs = ["digraph {"], set(self.results)
        for tensor, i in ids.items():
            label = "\\n".join([dot_text(line) for line in (tensor.name, tensor.op) if line])
            style = "shape=box" if (<Tensor>tensor).kind == RESULT else "shape=ellipse"
            style += ", peripheries=2" if tensor in outputs else ""
            lines.append(f'  n{i} [label="{label}\\n{tensor.dtype}{list(tensor.shape)}", {style}];')
            lines += [f"  n{ids[source]} -> n{i};" for source in tensor.sources]
        return "\n".join([*lines, "}\n"])


cdef Tensor empty_view(Tensor t):
    return t[:0] if 1 <= t.ndim <= 4 else t.reshape(-1)[:0]


cdef str dot_text(str text):
    return errors.one_line(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def compute(
    *outputs: Tensor, inputs: Inputs | None = None, n_threads: int | None = None, backend: str | Backend = "cpu"
) -> tuple[NDArray[Any], ...]:
    """Build a graph, plan it and compute it. Returns one array per output."""
    return Graph(*outputs).compute(inputs, n_threads=n_threads, backend=backend)
