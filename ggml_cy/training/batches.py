"""From a batch of sequences to the inputs of one or more passes through the network."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggml_cy.training.examples import Sequence

PASS_TOKENS = 512  # unless one sequence is longer. More would save no time


class Pass(NamedTuple):
    """Sequences end to end. Each is without its last token, which is only predicted."""

    tokens: NDArray[np.int32]
    positions: NDArray[np.int32]
    wanted: NDArray[np.int32]  # the tokens whose successors count
    labels: NDArray[np.int32]  # those successors
    weights: NDArray[np.float32]  # of each in the loss; 0 for padding


class Packing(NamedTuple):
    shares_passes: bool  # a recurrent layer cannot tell where a sequence starts
    multiple: int  # of a pass's tokens


def _rounded_up(count: int, multiple: int, n_bits: int) -> int:
    """To a number with `n_bits` significant bits, so that few shapes need a plan."""
    unit = max(multiple, 1 << max(count.bit_length() - n_bits, 0))
    return -(-count // unit) * unit


def _laid_out(sequences: list[Sequence], packing: Packing, weight: float) -> Pass:
    tokens = np.concatenate([sequence.ids[:-1] for sequence in sequences])
    positions = np.concatenate([np.arange(len(sequence.ids) - 1, dtype=np.int32) for sequence in sequences])
    wanted = np.flatnonzero(np.concatenate([sequence.counts[1:] for sequence in sequences])).astype(np.int32)
    labels = np.concatenate([sequence.ids[sequence.counts] for sequence in sequences])

    # Padding comes last, and each of its tokens is a sequence of its own.
    n_tokens = _rounded_up(len(tokens), packing.multiple, 4)
    n_wanted = min(n_tokens, _rounded_up(len(wanted), 32, 2))
    per_token = (np.pad(values, (0, n_tokens - len(tokens))) for values in (tokens, positions))
    weights = np.full(len(wanted), weight, np.float32)
    return Pass(*per_token, *(np.pad(values, (0, n_wanted - len(wanted))) for values in (wanted, labels, weights)))


def passes_of(batch: Iterable[Sequence], packing: Packing) -> list[Pass]:
    """The mean of their losses is the mean over all the tokens that count."""
    groups: list[list[Sequence]] = []
    sizes: list[int] = []
    for sequence in sorted(batch, key=lambda one: -len(one.ids)):
        size = len(sequence.ids) - 1
        fitting = (i for i, used in enumerate(sizes) if packing.shares_passes and used + size <= PASS_TOKENS)
        if (i := next(fitting, len(groups))) == len(groups):
            groups.append([])
            sizes.append(0)
        groups[i].append(sequence)
        sizes[i] += size
    n_counted = sum(int(sequence.counts.sum()) for group in groups for sequence in group)
    return [_laid_out(group, packing, len(groups) / n_counted) for group in groups]
