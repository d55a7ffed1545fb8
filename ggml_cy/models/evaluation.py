"""Perplexity, and distance from a reference model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import ArgumentError
from ggml_cy._base.progress import progress_bar

LogitsOf = Callable[[Sequence[int]], NDArray[np.float32]]


@dataclass(frozen=True)
class Quality:
    """Means over the scored tokens. The divergence is KL(reference || model), in nats."""

    n_tokens: int
    perplexity: float
    reference_perplexity: float | None = None
    kl_divergence: float | None = None
    top1_agreement: float | None = None


def log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True, dtype=np.float64)).astype(np.float32)


def evaluate(
    model: LogitsOf, tokens: Sequence[int], *, window: int, reference: LogitsOf | None = None, progress: bool = False
) -> Quality:
    """Cut the text into whole windows and score the second half of each, as llama.cpp's tool does."""
    if window < 4 or len(tokens) < window:
        raise ArgumentError(f"the text has {len(tokens)} tokens, and needs one whole window of {max(window, 4)}")
    totals, n_scored = np.zeros(4), 0
    scored = slice(window // 2, window - 1)
    starts = range(0, len(tokens) - window + 1, window)
    with progress_bar("scoring", len(starts), progress, unit=" windows") as advance:
        for start in starts:
            chunk = tokens[start : start + window]
            truth = np.arange(window - 1 - scored.start), np.array(chunk[scored.start + 1 :])
            ours = log_softmax(model(chunk)[scored])
            totals[0] -= ours[truth].sum(dtype=np.float64)
            n_scored += len(ours)
            if reference:
                theirs = log_softmax(reference(chunk)[scored])
                totals[1] -= theirs[truth].sum(dtype=np.float64)
                totals[2] += (np.exp(theirs) * (theirs - ours)).sum(dtype=np.float64)
                totals[3] += (theirs.argmax(-1) == ours.argmax(-1)).sum()
            advance(1)
    loss, reference_loss, divergence, agreement = (totals / n_scored).tolist()
    if not reference:
        return Quality(n_scored, math.exp(loss))
    return Quality(n_scored, math.exp(loss), math.exp(reference_loss), divergence, agreement)
