"""The exceptions. Each derives from `Error` and from the built-in that a caller would expect."""


def one_line(text: str) -> str:
    """With control characters written out, so that a name from a file cannot drive a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


class Error(Exception):
    """The base of everything that ggml-cy raises."""

    def __str__(self) -> str:
        return "\n".join(map(one_line, super().__str__().split("\n")))


class ShapeError(Error, ValueError):
    """Shapes or axes do not fit."""


class DTypeError(Error, TypeError):
    """An element type, or the Python type of an argument, does not fit."""


class BoundsError(Error, IndexError):
    """An index is out of range."""


class ArgumentError(Error, ValueError):
    """An argument has a value that makes no sense."""


class ContextOverflow(ArgumentError):
    """A prompt is longer than the model's context."""


class AllocationError(Error, MemoryError):
    """There is not enough memory, or a context's budget is spent."""


class FormatError(Error, ValueError):
    """A file is damaged, or is not what it should be."""


class FileError(Error, OSError):
    """A file cannot be read, written or downloaded."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or a model does not exist."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but not something that ggml-cy can do."""


class StateError(Error, RuntimeError):
    """An object is not ready: a tensor was not computed, or a context is closed."""


def file_error(error: OSError, action: str, path: object) -> FileError:
    kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
    return with_errno(kind(f"cannot {action} {path}: {error.strerror or error}"), error.errno)


def with_errno(error: FileError, errno: int | None) -> FileError:
    error.errno = errno  # not an argument, which would put "[Errno 2]" into the message
    return error
