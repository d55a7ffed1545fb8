"""Sums of products over named axes."""

import math
import re
import string
from typing import Any, NamedTuple

from ggml_cy import _core as ops
from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import ArgumentError, DTypeError, ShapeError
from ggml_cy._core import Tensor, _axes_in, _count_to
from ggml_cy.arrays import FLOATS, Operand
from ggml_cy.arrays.creation import asarray
from ggml_cy.arrays.manipulation import moveaxis

TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
UNNAMED = "12345678"  # labels for the axes of an ellipsis, which line up at its end


class Labelled(NamedTuple):
    tensor: Tensor
    labels: str

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.tensor.shape, strict=True))

    def grouped(self, *groups: str) -> Tensor:
        """With one axis for each group of labels."""
        ordered = ops.transpose(self.tensor, [self.labels.index(label) for label in "".join(groups)])
        return ordered.reshape([math.prod(self.sizes[label] for label in group) for group in groups])

    def summed_to(self, needed: str) -> "Labelled":
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        kept = "".join(label for label in self.labels if label in needed)
        return Labelled(self.tensor.sum(axes), kept) if axes else self


def _labels(term: str, n_unnamed: int) -> str:
    return term.replace("...", UNNAMED[len(UNNAMED) - n_unnamed :])


def _labelled(term: str, tensor: Tensor) -> Labelled:
    """A label that comes twice takes the diagonal. Axes of size 1 are left out, and so broadcast."""
    labels = _labels(term, max(tensor.ndim - len(term.replace("...", "")), 0))
    if len(labels) != tensor.ndim:
        raise ShapeError(f"einsum: {term!r:.40} does not fit shape {tensor.shape}")
    for label in sorted(set(labels)):
        if len(axes := [axis for axis, own in enumerate(labels) if own == label]) > 1:
            if len({tensor.shape[axis] for axis in axes}) > 1:
                raise ShapeError(f"einsum: the axes {label} of shape {tensor.shape} differ in size")
            diagonal = (_count_to(tensor.shape[axes[0]]),) * len(axes)
            tensor, labels = moveaxis(tensor, axes, list(range(len(axes))))[diagonal], label + labels.replace(label, "")
    kept = "".join(label for label, size in zip(labels, tensor.shape, strict=True) if size != 1)
    return Labelled(tensor.squeeze(), kept)


def _contracted(a: Labelled, b: Labelled, needed: str) -> Labelled:
    a, b = a.summed_to(needed + b.labels), b.summed_to(needed + a.labels)
    shared = [label for label in a.labels if label in b.labels]
    batch, summed = ("".join(label for label in shared if (label in needed) == keeps) for keeps in (True, False))
    rows, columns = ("".join(label for label in one.labels if label not in shared) for one in (a, b))
    leading = [batch] if batch else []
    left, right = a.grouped(*leading, rows, summed), b.grouped(*leading, columns, summed)
    if left.dtype not in FLOATS and right.dtype not in FLOATS:  # a matmul would round integers
        product = (ops.expand_dims(left, -2).astype("i64") * ops.expand_dims(right, -3)).sum(-1)
    else:
        product = left @ right.mT
    labels = batch + rows + columns
    return Labelled(product.reshape([(a.sizes | b.sizes)[label] for label in labels]), labels)


def _parsed(subscripts: str, tensors: list[Tensor]) -> tuple[list[str], str]:
    if not isinstance(subscripts, str):
        raise DTypeError(f"einsum: the subscripts must be a string, got {type(subscripts).__name__}")
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(tensors) or not all(TERM.fullmatch(term[:99]) for term in [*terms, wanted]):
        raise ArgumentError(f"einsum: {subscripts!r:.60} does not describe {len(tensors)} operands")
    if not arrow:
        wanted = "..." + "".join(sorted(label for label in string.ascii_letters if given.count(label) == 1))
    n_unnamed = max(0, *(one.ndim - len(term) + 3 for term, one in zip(terms, tensors, strict=True) if "." in term), 0)
    named = wanted.replace("...", "")
    if len(set(named)) < len(named) or not set(named) <= set(given) or (n_unnamed and "." not in wanted):
        raise ArgumentError(f"einsum: the result {wanted!r:.40} repeats a label, has a new one, or lacks its '...'")
    return terms, _labels(wanted, n_unnamed)


def einsum(subscripts: str, *operands: Operand) -> Tensor:
    """A sum of products in Einstein's notation, such as "bij,bjk->bik". Operands are multiplied from the left.

    Products of floats are f32, and those of integers i64. Bools alone give bools, as in NumPy.
    """
    tensors = list(map(asarray, operands))
    terms, wanted = _parsed(subscripts, tensors)
    parts, sizes = [_labelled(term, tensor) for term, tensor in zip(terms, tensors, strict=True)], dict[str, int]()
    for label, size in (pair for part in parts for pair in part.sizes.items()):
        if sizes.setdefault(label, size) != size:
            raise ShapeError(f"einsum: shapes {', '.join(str(one.shape) for one in tensors)} do not fit {subscripts!r}")
    result = parts[0]
    for done, part in enumerate(parts[1:], 2):
        result = _contracted(result, part, wanted + "".join(later.labels for later in parts[done:]))
    result = result.summed_to(wanted)
    ordered = result.grouped(*(label for label in wanted if label in sizes))
    if all(tensor.dtype == "bool" for tensor in tensors):
        ordered = ordered.astype("bool")
    return ordered.reshape([sizes.get(label, 1) for label in wanted])


def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Tensor:
    """Sum over the last `axes` axes of `a` and the first of `b`, or over a pair of lists of axes."""
    a, b = asarray(a), asarray(b)
    if isinstance(axes, tuple | list) and len(axes) == 2:
        summed = _axes_in(axes[0], a.ndim), _axes_in(axes[1], b.ndim)
    else:
        count = checked_count(axes, "axes", 0, min(a.ndim, b.ndim))
        summed = list(range(a.ndim - count, a.ndim)), list(range(count))
    if [a.shape[axis] for axis in summed[0]] != [b.shape[axis] for axis in summed[1]]:
        raise ShapeError(f"tensordot: shapes {a.shape} and {b.shape} do not fit on the axes {axes}")
    left, right = string.ascii_uppercase[: a.ndim], list(string.ascii_lowercase[: b.ndim])
    for own, other in zip(*summed, strict=True):
        right[other] = left[own]
    return einsum(f"{left},{''.join(right)}", a, b)


def vecdot(a: Operand, b: Operand, axis: int = -1) -> Tensor:
    """The dot products of the vectors along an axis. The other axes broadcast."""
    a, b = (moveaxis(one, axis, -1) for one in (a, b))
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"vecdot: vectors of {a.shape[-1]} and {b.shape[-1]} elements do not fit")
    if a.dtype in FLOATS or b.dtype in FLOATS:
        return (a * b).sum(-1)
    return einsum("...i,...i->...", a, b)
