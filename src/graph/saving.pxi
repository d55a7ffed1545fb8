# Graphs to the lists that a file stores, and back. The file itself is graphs/files.py's.

_GRAPH_FORMAT_VERSION = ext.GGML_GRAPH_FORMAT_VERSION

cdef object save_graph, load_graph


def _use_graph_files(save: Any, load: Any) -> None:
    """The layer above hands these to `Graph`, so that the extension need not import it."""
    global save_graph, load_graph
    save_graph, load_graph = save, load


cdef tuple entry_of(Tensor t, dict numbers):
    cdef int64_t[ext.GGML_MAX_STORED_PARAMETERS] parameters
    if t.op == "custom":
        raise errors.UnsupportedError("a graph with a custom op cannot be saved, because a file holds no code")
    cdef int n_parameters = ext.ggml_stored_parameters(&t.node, parameters)
    operands = [numbers[tensor_at(t.node.src[i])] if t.node.src[i] else -1 for i in range(<int>c.GGML_MAX_SRC)]
    while operands and operands[-1] < 0:
        operands.pop()
    return (
        t.op.upper(), text_of(c.ggml_get_type_traits(t.node.type).type_name), t.name,
        ext.ggml_write_target(&t.node) != NULL, t.shape, operands, [parameters[i] for i in range(n_parameters)])


def _graph_entries(graph: Graph) -> tuple[list[tuple[Any, ...]], list[Tensor], list[int]]:
    """Per tensor its op, type, name, whether it writes, shape, operands and parameters; the stored leaves; the ends.

    A strided variable becomes a flat one with zeros in its gaps, and a view of that.
    """
    cdef Tensor t, flat
    entries, stored, numbers = [], [], {}
    for t in graph.leaves + graph.nodes:
        if t.kind == VARIABLE and not c.ggml_is_contiguous(&t.node):
            memory = np.zeros(c.ggml_nbytes(&t.node) // t.numpy().itemsize, t.numpy().dtype)
            array_over(memory, &t.node, t.shape, 0)[...] = t.numpy()
            flat = Context().from_numpy(memory, name=t.name)
            numbers[flat] = len(entries)
            entries += [entry_of(flat, numbers), entry_of(strided(flat, t.shape, strides_of(t), 0), numbers)]
            stored.append(flat)
        else:
            entries.append(entry_of(t, numbers))
            stored += [t] * (t.kind in (CONSTANT, VARIABLE))
        numbers[t] = len(entries) - 1
    return entries, stored, [numbers[end] for end in (<Graph?>graph).ends]


cdef Tensor restored_leaf(c.ggml_tensor *draft, str op, tuple shape):
    cdef Tensor t
    if op == "INPUT":
        return Context().input(shape, DTYPES[draft.type], name=text_of(draft.name))
    if op == "VARIABLE":
        t = Context().zeros(shape, DTYPES[draft.type])
        copy_bytes(address_of(LeafBytes(t)), draft.data, c.ggml_nbytes(draft))
    else:
        t = constant_copied_from(draft.data, draft.type, shape)
    c.ggml_set_name(&t.node, draft.name)
    return t


def _restore_graph(file: GGUF, n_effects: int = 0) -> Graph:
    """The core checks every list that this reads. The last of the outputs stand for effects."""
    cdef c.ggml_cgraph *graph
    cdef Drafts drafts = Drafts(0)
    cdef Tensor t
    drafts.replace_context(ext.ggml_restore_graph((<GGUF?>file).handle(), &graph))
    ranks, sizes = file.metadata["graph.ranks"].tolist(), iter(file.metadata["graph.sizes"].tolist())
    cdef c.ggml_tensor *draft = c.ggml_get_first_tensor(drafts.context)
    for op, rank in zip(file.metadata["graph.ops"], ranks):
        shape = tuple([next(sizes) for _ in range(rank)])
        is_leaf = draft.op == c.GGML_OP_NONE
        t = drafts.take(draft, restored_leaf(draft, op, shape) if is_leaf else None, rank)
        t.wide_shape = shape if rank > 4 else None
        draft = c.ggml_get_next_tensor(drafts.context, draft)
    ends = [drafts.tensors[i] for i in file.metadata["graph.outputs"].tolist()]
    if not 0 <= n_effects <= len(ends):
        raise errors.FormatError(f"it has {len(ends)} outputs, of which {n_effects} cannot be effects")
    n_outputs = len(ends) - n_effects
    return Graph(*ends[:n_outputs], effects=ends[n_outputs:])
