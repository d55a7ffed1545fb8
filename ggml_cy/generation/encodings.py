"""Running the encoders of spans a slice at a time, and keeping the rows that they give."""

from collections import OrderedDict
from collections.abc import Iterable

import numpy as np

from ggml_cy._base.errors import ShapeError, StateError
from ggml_cy.generation.prompt import Encoding, Rows, Span

# Rows that no running request needs are kept up to this size. They serve a picture whose keys and values are gone or
# cannot be resumed from, or which comes again after another text.
MAX_KEPT_BYTES = 256 * 2**20

Identity = tuple[bytes, int]


def identity_of(span: Span) -> Identity:
    return span.digest, span.length


def _checked_rows(rows: object, span: Span) -> Rows:
    if not (isinstance(rows, np.ndarray) and rows.dtype == np.float32 and rows.ndim == 3 and len(rows) == span.length):
        got = f"{rows.dtype} of shape {rows.shape}" if isinstance(rows, np.ndarray) else type(rows).__name__
        raise ShapeError(f"a picture's encoder must give float32 of shape ({span.length}, n, width), got {got}")
    if not np.isfinite(rows).all():
        raise StateError("the picture's encoder gave numbers that are not finite; its weights may be damaged")
    return rows if rows.base is None else rows.copy()  # a view would keep more memory than it counts for


class Encodings:
    """Spans with one digest share the work and the rows, whatever their requests."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.under_way: dict[Identity, Encoding] = {}
        self.rows: OrderedDict[Identity, Rows] = OrderedDict()  # the least recently used first
        self.n_bytes = 0

    def mend(self) -> None:
        """After an update that was cut short."""
        self.n_bytes = sum(rows.nbytes for rows in self.rows.values())

    def has(self, span: Span) -> bool:
        return identity_of(span) in self.rows

    def rows_of(self, span: Span) -> Rows:
        self.rows.move_to_end(identity_of(span))
        return self.rows[identity_of(span)]

    def work_on(self, span: Span) -> None:
        """One slice. Its generator is taken out meanwhile, so after an error, Ctrl-C or a fork it starts again."""
        identity = identity_of(span)
        encoding = self.under_way.pop(identity, None) or span.encode()
        try:
            next(encoding)
        except StopIteration as end:
            rows = self.rows[identity] = _checked_rows(end.value, span)
            self.n_bytes += rows.nbytes
        else:
            self.under_way[identity] = encoding

    def may_have_surplus(self) -> bool:
        return bool(self.under_way) or self.n_bytes > MAX_KEPT_BYTES

    def drop_surplus(self, needed: Iterable[Span]) -> None:
        """Stop the encodings that nobody waits for, and drop the oldest rows that are past the bound."""
        identities = set(map(identity_of, needed))
        self.under_way = {key: encoding for key, encoding in self.under_way.items() if key in identities}
        n_spare_bytes = self.n_bytes - sum(self.rows[key].nbytes for key in identities if key in self.rows)
        while n_spare_bytes > MAX_KEPT_BYTES:
            oldest = next(key for key in self.rows if key not in identities)
            n_freed = self.rows.pop(oldest).nbytes
            self.n_bytes -= n_freed
            n_spare_bytes -= n_freed
