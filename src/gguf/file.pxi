# Reading GGUF files.

cdef object PART_NAME = re.compile(r"(.*)-\d{5}-of-\d{5}\.gguf", re.DOTALL)
cdef tuple SPLIT_KEYS = ("split.no", "split.count", "split.tensors.count")

cdef enum:
    SMALLEST_BORROWED = 1 << 16  # bytes. A smaller tensor that is to be private is copied at once

# All that can be said of a tensor whose type we do not know.
cdef object UnknownTensor = namedtuple("UnknownTensor", "name dtype shape size nbytes")

# The storage of a private tensor, while its bytes may be only in the file.
cdef object Loan = namedtuple("Loan", "memory file")


@cython.final
@cython.internal
cdef class OpenFile:
    """One mapped file, which lives as long as any of its tensors."""

    cdef gguf_api.gguf_context *handle

    def __dealloc__(self):
        gguf_api.gguf_free(self.handle)

    cdef object value(self, int64_t index):
        return python_value(ext.gguf_get_value(self.handle, index))

    cdef object lookup(self, bytes key, default):
        cdef int64_t index = gguf_api.gguf_find_key(self.handle, key)
        return default if index < 0 else self.value(index)

    cdef tuple shape(self, int64_t index):
        cdef const int64_t *ne = gguf_api.gguf_get_tensor_ne(self.handle, index)
        return tuple([ne[i] for i in range(ext.gguf_get_tensor_n_dims(self.handle, index) - 1, -1, -1)])

    cdef object tensor(self, int64_t index, bint is_private):
        """A private tensor has memory of its own. A large one borrows the file's bytes until `detach`."""
        cdef void *data = <void *>ext.gguf_get_tensor_data(self.handle, index)
        cdef c.ggml_type dtype = gguf_api.gguf_get_tensor_type(self.handle, index)
        shape = self.shape(index)
        if not ext.gguf_knows_type(dtype):
            name = text_of(gguf_api.gguf_get_tensor_name(self.handle, index))
            return UnknownTensor(name, f"type {<unsigned>dtype}", shape, math.prod(shape), 0)
        cdef ext.ggml_constant_storage storage = ext.gguf_get_storage(self.handle)
        cdef Tensor t = new_leaf(CONSTANT, dtype, shape)
        cdef bint is_aligned = <uintptr_t>data % 8 == 0  # the file's alignment may be smaller than some types need
        if is_aligned and not is_private:
            make_constant(t, self, data, storage)
        elif is_aligned and storage == ext.GGML_CONSTANT_MAPPED and t.nbytes >= SMALLEST_BORROWED:
            t.storage = Loan(untouched_memory(t.nbytes), self)
            t.node.data = address_of(t.storage.memory)
            if not ext.ggml_set_constant_from(&t.node, data):
                raise core_error()
        else:
            t = constant_copied_from(data, dtype, shape)
        c.ggml_set_name(&t.node, gguf_api.gguf_get_tensor_name(self.handle, index))
        return t


cdef bint is_borrowing(tensor) except -1:
    return isinstance(tensor, Tensor) and isinstance((<Tensor>tensor).storage, Loan)


cdef int detach(Tensor t) except -1:
    """From now on, a tensor that borrowed a file's bytes does without it."""
    cdef SignalWatch watch = SignalWatch()
    cdef bint is_detached
    memory = t.storage.memory
    with nogil:
        is_detached = ext.ggml_constant_detach(&t.node, signal_raised, <void *>watch)
    watch.check(c.GGML_STATUS_SUCCESS if is_detached else c.GGML_STATUS_FAILED)
    t.storage = memory
    return 0


class _Metadata(Mapping):
    """Converts a value when it is first read, since vocabularies are long."""

    def __init__(self, OpenFile file not None):
        keys = [text_of(gguf_api.gguf_get_key(file.handle, i)) for i in range(gguf_api.gguf_get_n_kv(file.handle))]
        self._indices = {key: i for i, key in enumerate(keys) if key not in SPLIT_KEYS}
        self._file, self._values = file, {}

    def __getitem__(self, key):
        file, index = self._file, self._indices[key]  # first, as another thread may be in `_let_go_of_file`
        if key not in self._values:
            value = (<OpenFile?>file).value(index)
            self._values[key] = value.item() if isinstance(value, np.generic) else value
        return self._values[key]

    def _let_go_of_file(self):
        self._values = dict(self)
        self._file = None

    def __iter__(self):
        return iter(self._indices)

    def __len__(self):
        return len(self._indices)

    def __repr__(self):
        return f"<metadata with the keys {list(self)}>"


cdef OpenFile open_file(str path):
    cdef OpenFile file = OpenFile()
    cdef bytes encoded = os.fsencode(path)
    cdef const char *name = encoded
    with nogil:
        file.handle = ext.gguf_map_file(name)
    if not file.handle:
        raise core_error()
    return file


cdef list open_parts(str path):
    """The file or, if it is a part of a split one, all the parts."""
    cdef OpenFile part = open_file(path)
    count = part.lookup(b"split.count", 1)
    if not isinstance(count, (int, np.integer)) or count <= 1:
        return [part]
    match = PART_NAME.fullmatch(path)
    if not match:
        raise errors.FormatError(f"{path} is one of {count} parts, so its name must end in -0000N-of-{count:05}.gguf")
    parts = []
    for number in range(count):
        name = f"{match[1]}-{number + 1:05}-of-{count:05}.gguf"
        if not os.path.exists(name):
            raise errors.MissingFileError(f"part {number + 1} of {count} is missing: {name}")
        part = open_file(name)
        if not np.array_equal(part.lookup(b"split.no", -1), number):
            raise errors.FormatError(f"{name} is not part {number + 1} of this model")
        parts.append(part)
    return parts


@cython.final
cdef class GGUF:
    """A GGUF file, mapped into memory. Given any part of a split file, it opens them all.

    The tensors are constants, and stay valid after `close`. The file must not be overwritten in place while they live.
    """

    cdef str location
    cdef OpenFile first
    cdef list parts
    cdef dict constants
    cdef object values, unknown
    cdef bint is_private
    cdef list borrowers  # weak references, so that a tensor that nobody took is never copied

    def __cinit__(self, path):
        self.location = checks.checked_path(path)
        self.parts = open_parts(self.location)
        self.first = self.parts[0]
        self.values = _Metadata(self.first)
        self.borrowers = []
        count = self.make_tensors(False)
        self.unknown = ([tensor for tensor in self.constants.values() if not isinstance(tensor, Tensor)] or [None])[0]
        expected = self.first.lookup(b"split.tensors.count", count) if len(self.parts) > 1 else count
        if not np.array_equal([count, len(self.constants)], [expected] * 2):
            raise errors.FormatError(f"the tensors in the parts of {self.location} do not add up to one model")

    cdef Py_ssize_t make_tensors(self, bint is_private) except -1:
        """Returns how many there are, with any that share a name."""
        cdef OpenFile part
        tensors = []
        for part in self.parts:
            for i in range(gguf_api.gguf_get_n_tensors(part.handle)):
                tensors.append(part.tensor(i, is_private))
                PyErr_CheckSignals()
        self.constants = {tensor.name: tensor for tensor in tensors}
        self.borrowers += [weakref.ref(tensor) for tensor in tensors if is_borrowing(tensor)]
        self.is_private = is_private
        return len(tensors)

    def use_private_tensors(self) -> None:
        """From now on, `tensors` gives ones that no longer need the file once it is closed.

        Those that a plan has packed or put on a device by then live in that copy alone. `close` copies the others.
        """
        self.handle()
        if not self.is_private:
            self.make_tensors(True)

    def use_mapped_tensors(self) -> None:
        """From now on, `tensors` gives ones that plans multiply by straight from the file, with no packed copy."""
        self.handle()
        if self.is_private:
            self.make_tensors(False)
        for tensor in self.tensors.values():
            _keep_in_place(tensor)

    def __init__(self, path: str | os.PathLike[str]) -> None:
        pass

    def __enter__(self) -> GGUF:
        return self

    def __exit__(self, *exception: object) -> None:
        if exception and exception[0] is not None:
            self.borrowers = []  # what was being built is lost, so copying would only delay the error
        self.close()

    def __repr__(self) -> str:
        return f"<GGUF {self.location!r}, {'closed' if self.first is None else f'{len(self.constants)} tensors'}>"

    def __reduce__(self) -> Any:
        return GGUF, (os.path.abspath(self.location),)

    cdef gguf_api.gguf_context *handle(self) except NULL:
        if self.first is None:
            raise errors.StateError(f"{self.location} is closed")
        return self.first.handle

    def close(self) -> None:
        """Let go of the file. It is unmapped when its last tensor is gone."""
        if self.is_private and self.values is not None:
            self.values._let_go_of_file()
        self.first = self.parts = self.constants = self.values = None
        for borrower in self.borrowers:
            tensor = borrower()
            if is_borrowing(tensor):
                detach(tensor)
                PyErr_CheckSignals()
        self.borrowers = []

    @property
    def path(self) -> str:
        """The path that was opened."""
        return self.location

    @property
    def version(self) -> int:
        """The version of the format."""
        return gguf_api.gguf_get_version(self.handle())

    @property
    def alignment(self) -> int:
        """The alignment of the tensor data, in bytes."""
        return gguf_api.gguf_get_alignment(self.handle())

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        """The tensors by name, in the file's order. A type that this release does not know raises."""
        self.handle()
        if self.unknown is not None:
            raise errors.UnsupportedError(
                f"{self.location}: tensor {self.unknown.name!r} has {self.unknown.dtype}, which is retired or newer "
                "than this release; `ggml-cy inspect` can still list the file")
        return MappingProxyType(self.constants)

    def listing(self) -> list[Any]:
        """The tensors, with a description in place of each whose type is not known."""
        self.handle()
        return list(self.constants.values())

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The metadata: strings, Python numbers, lists of strings or of arrays, and NumPy arrays of numbers."""
        self.handle()
        return self.values

    def typed_metadata(self) -> dict[str, Any]:
        """A copy of the metadata with single numbers as NumPy scalars, so that `write_gguf` keeps their types."""
        return {key: self.first.value(index) for key, index in self.metadata._indices.items()}


def _keep_in_place(constant: Tensor) -> None:
    """Later plans multiply by a constant's own bytes, and make no packed copy."""
    if not ext.ggml_keep_in_place(&(<Tensor?>constant).node):
        raise core_error()
