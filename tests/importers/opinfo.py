"""PyTorch's own samples of its ops (OpInfo), imported and compared with what PyTorch computes.

    python tests/importers/opinfo.py [op ...] [--dtypes float32 bool] [--limit 6]

An export takes most of a second however small the module is. So many samples are exported as one module, and each
is then cut out of the program, and finished, run and judged alone.
"""

import argparse
import collections
import dataclasses
import itertools
import random
import sys
import warnings
from typing import Any

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import ggml_cy as gg
from ggml_cy.graphs.trees import Ref, leaves
from ggml_cy.importers.torch.export import export
from ggml_cy.importers.torch.importing import finished

OPS = {op.full_name: op for op in op_db}
DTYPES = ["float32", "int64", "uint8", "bool"]
BATCH = 100  # samples in one export
UNDEFINED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}

# Results that may differ, by op, type, sample and place among the results. docs/pytorch.md has the causes.
EXCEPTIONS = {
    "topk int64 0 1": "ties",
    "topk int64 1 1": "ties",
    "topk int64 2 1": "ties",
    "topk int64 3 1": "ties",
    "topk int64 4 1": "ties",
    "topk int64 5 1": "ties",
    "topk int64 6 1": "ties",
    "topk uint8 0 1": "ties",
    "topk uint8 1 1": "ties",
    "topk uint8 2 1": "ties",
    "topk uint8 3 1": "ties",
    "topk uint8 4 1": "ties",
    "topk uint8 5 1": "ties",
    "topk uint8 6 1": "ties",
    "sort uint8 0 1": "ties",
    "sort bool 0 1": "ties",
    "argsort uint8 0 0": "ties",
    "argsort bool 0 0": "ties",
}


@dataclasses.dataclass(eq=False)
class Sample:
    op: str
    dtype: str
    number: int
    flat: list  # the arguments
    structure: Any
    expected: Any = None
    writes: bool = False  # into its arguments, as export supposes of any batch norm

    def __str__(self):
        return f"{self.op} {self.dtype} {self.number}"

    @property
    def tensors(self):
        return [item for item in self.flat if isinstance(item, torch.Tensor)]

    def call(self, tensors):
        tensors = iter(tensors)
        flat = [next(tensors) if isinstance(item, torch.Tensor) else item for item in self.flat]
        first, args, kwargs = tree_unflatten(flat, self.structure)
        return tree_leaves(OPS[self.op](first, *args, **kwargs))


class Calls(torch.nn.Module):
    def __init__(self, samples):
        super().__init__()
        self.samples = samples

    def forward(self, groups):
        return [self.traced(sample, tensors) for sample, tensors in zip(self.samples, groups, strict=True)]

    def traced(self, sample, tensors):
        try:
            return sample.call([tensor.clone() for tensor in tensors] if sample.writes else tensors)
        except Exception as error:  # `export` would refuse the whole module with this, and the other samples too
            return f"torch.export cannot trace the module: {error}"


def samples_of(name, dtype, limit=None):
    """All that PyTorch itself can compute, or a seeded choice of them."""
    op, samples = OPS[name], []
    if getattr(torch, dtype) not in op.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    numbered = list(enumerate(op.sample_inputs_func(op, "cpu", getattr(torch, dtype), False)))
    random.Random(f"{name} {dtype}").shuffle(numbered)
    for number, given in numbered[:limit]:
        sample = Sample(name, dtype, number, *tree_flatten((given.input, given.args, given.kwargs)))
        if any(tensor.layout != torch.strided for tensor in sample.tensors):
            continue  # a function takes arrays
        copies = [tensor.clone() for tensor in sample.tensors]
        try:
            sample.expected = sample.call(copies)
        except Exception:
            continue
        sample.writes = "batch_norm" in name or not all(map(torch.equal, copies, sample.tensors))
        samples.append(sample)
    return samples


def _names_in(value):
    return {leaf.name for leaf in leaves(value) if isinstance(leaf, Ref)}


def cut_out(draft, place):
    """The part of a draft that reads one sample's arguments, or makes its results."""
    program = draft.program
    group, result = program.parameters["groups"][place], program.result[place]
    if isinstance(result, str):
        return gg.UnsupportedError(result)
    operands = {step.name: _names_in([step.arguments, step.options]) for step in program.steps}
    names = _names_in(group)
    for name in operands:
        if operands[name] & names:
            names.add(name)
    names |= _names_in(result)
    for name in reversed(operands):
        if name in names:
            names |= operands[name]
    own = dataclasses.replace(
        program,
        parameters={"groups": [group]},
        inputs={ref.name: program.inputs[ref.name] for ref in group},
        steps=[step for step in program.steps if step.name in names],
        result=[result],
        constants={},
    )
    arrays = {name: array for name, array in draft.arrays.items() if name in names}
    assertions = [ref for ref in draft.assertions if ref.name in names]
    return dataclasses.replace(draft, program=own, arrays=arrays, assertions=assertions)


def drafts_of(samples):
    """A draft for each sample, or the error that exporting it raises."""
    try:
        whole = export(Calls(samples).eval(), ([sample.tensors for sample in samples],), {}, None)
        return [cut_out(whole, place) for place in range(len(samples))]
    except Exception as error:
        if len(samples) == 1:
            return [error]
        suspects = [sample for sample in samples if f"aten.{OPS[sample.op].name.split('.')[-1]}." in str(error)]
    middle = len(samples) // 2
    parts = [samples[:middle], samples[middle:]]
    if suspects:
        parts = [*([sample] for sample in suspects), [sample for sample in samples if sample not in suspects]]
    drafts = {sample: draft for part in parts if part for sample, draft in zip(part, drafts_of(part), strict=True)}
    return [drafts[sample] for sample in samples]


def difference(ours, theirs, has_values):
    """In words, or None."""
    if not isinstance(theirs, torch.Tensor):
        return None if ours == theirs else f"{ours} for {theirs}"
    is_float = theirs.is_floating_point()
    tolerance = max(1e-4, 2 * torch.finfo(theirs.dtype).eps) if is_float else 0  # f16 is computed in f32
    theirs = (theirs.float() if is_float else theirs).detach().numpy()
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return f"{ours.dtype}{ours.shape} for {theirs.dtype}{theirs.shape}"
    if is_float:
        # A sum that cancels is only as exact as its largest terms.
        floor = tolerance * max(1, np.median(np.abs(theirs[np.isfinite(theirs)])) if np.isfinite(theirs).any() else 1)
        is_wrong = ~np.isclose(ours, theirs, rtol=tolerance, atol=floor, equal_nan=True)
    else:
        is_wrong = ours != theirs
    if has_values and is_wrong.any():
        return f"{is_wrong.sum()} of {ours.size} values, such as {ours[is_wrong][:3]} for {theirs[is_wrong][:3]}"
    return None


def verdict(sample, draft):
    """One of "same", "refused", "differs", "raw error" and an exception's cause, with the details."""
    try:
        if isinstance(draft, Exception):
            raise draft
        function = gg.Function(finished(draft, None), n_threads=1)
        arrays = [
            (tensor.float() if tensor.is_floating_point() else tensor).detach().numpy() for tensor in sample.tensors
        ]
        (results,) = function([arrays])
    except gg.Error as error:
        return "refused", str(error).split("\n")[0]
    except Exception as error:
        return "raw error", repr(error)
    if len(results) != len(sample.expected):
        return "differs", f"{len(results)} results for {len(sample.expected)}"
    outcome = "same", ""
    for place, (ours, theirs) in enumerate(zip(results, sample.expected, strict=True)):
        if found := difference(ours, theirs, sample.op not in UNDEFINED):
            if f"{sample} {place}" not in EXCEPTIONS:
                return "differs", f"result {place} has {found}"
            outcome = EXCEPTIONS[f"{sample} {place}"], found
    return outcome


def judged(samples):
    """Each sample, with its verdict and the details."""
    samples = iter(samples)
    while batch := list(itertools.islice(samples, BATCH)):
        for sample, draft in zip(batch, drafts_of(batch), strict=True):
            yield sample, *verdict(sample, draft)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ops", nargs="*", default=list(OPS))
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    parser.add_argument("--limit", type=int, help="the most samples of one op in one type")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    counts = {dtype: collections.Counter() for dtype in options.dtypes}
    samples = (
        one for name in options.ops for dtype in options.dtypes for one in samples_of(name, dtype, options.limit)
    )
    for sample, outcome, details in judged(samples):
        counts[sample.dtype][outcome] += 1
        if outcome not in ("same", "refused"):
            print(f"{sample}: {outcome}: {details}", flush=True)
    for dtype, counted in counts.items():
        print(f"{dtype}: {counted.total()} samples;", ", ".join(f"{n} {what}" for what, n in counted.most_common()))
    return any(counted["differs"] or counted["raw error"] for counted in counts.values())


if __name__ == "__main__":
    sys.exit(main())
