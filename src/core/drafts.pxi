# For the core's functions that make many nodes at once.

@cython.final
@cython.internal
cdef class Drafts:
    """A context to build in, whose nodes then move into tensors. A draft's `extra` says where it went."""

    cdef c.ggml_context *context
    cdef size_t size
    cdef list tensors

    def __cinit__(self, size_t n_tensors):
        self.tensors = []
        self.replace_context(c.ggml_init(c.ggml_init_params(n_tensors * c.ggml_tensor_overhead(), NULL, True)))

    cdef int replace_context(self, c.ggml_context *context) except -1:
        if not context:
            raise core_error()
        c.ggml_free(self.context)
        ext.ggml_set_no_names(context)
        self.context, self.size = context, c.ggml_get_mem_size(context)
        return 0

    def __dealloc__(self):
        c.ggml_free(self.context)

    cdef bint is_full(self):
        return c.ggml_used_mem(self.context) + c.ggml_tensor_overhead() > self.size

    cdef c.ggml_tensor *moved(self, c.ggml_tensor *node):
        cdef size_t place = <char *>node - <char *>c.ggml_get_first_tensor(self.context)
        return <c.ggml_tensor *>node.extra if node and place < c.ggml_used_mem(self.context) else node

    cdef Tensor take(self, c.ggml_tensor *draft, Tensor leaf, int rank):
        """Moves a node, or lets `leaf` stand for the draft."""
        cdef Tensor t = leaf
        if leaf is None:
            for i in range(<int>c.GGML_MAX_SRC):
                draft.src[i] = self.moved(draft.src[i])
            draft.view_src, draft.flags = self.moved(draft.view_src), 0
            if draft.view_src:
                draft.data = <char *>draft.view_src.data + draft.view_offs if draft.view_src.data else NULL
            t = adopt(draft, rank)
        ext.ggml_constant_release(draft)
        draft.extra = &t.node
        self.tensors.append(t)
        return t

    cdef int take_all(self) except -1:
        cdef c.ggml_tensor *draft = c.ggml_get_first_tensor(self.context)
        while draft:
            self.take(draft, None, c.ggml_n_dims(draft))
            draft = c.ggml_get_next_tensor(self.context, draft)
        return 0

    cdef Tensor result(self, c.ggml_tensor *draft, tuple shape):
        return reshaped(tensor_at(self.moved(draft)), shape)
