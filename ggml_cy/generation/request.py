"""What the scheduler works on.

Ctrl-C or a fork may cut a step short anywhere, and the step is then run again. So `accept` must be safe to repeat.
"""

import abc
import math
import queue
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ggml_cy.generation.engine import Logits, not_finite
from ggml_cy.generation.prompt import Prompt


def check_finite(logits: Logits, kv_type: str) -> None:
    if not math.isfinite(logits.item(logits.argmax())):  # which finds NaN too, and is quicker than `max`
        raise not_finite("logits", kv_type)


def log_total(logits: Logits) -> NDArray[np.float64]:
    """What makes log-probabilities of each row when it is taken away."""
    largest = logits.max(-1)
    return largest + np.log(np.exp(logits - largest[..., None]).sum(-1, np.float64))


class Request(abc.ABC):
    """Tokens that want logits. Unless a subclass says otherwise, its caller waits until it is over."""

    wants_all_logits = False  # or only those after the last token
    is_streamed = False
    is_kept = True  # whether its sequence stays in the cache when it is over
    adapter: str | None = None
    cross_page: int | None = None  # of the encoder's output that it attends to

    def __init__(self, prompt: Prompt | Sequence[int], scope: object = None) -> None:
        self.prompt = prompt.extended() if isinstance(prompt, Prompt) else Prompt(prompt)
        self.tokens = self.prompt.tokens  # only ever appended to
        self.n_prompt = len(prompt)
        self.scope = scope  # unless None, it reuses only what requests of the same scope have computed
        self.is_over = False  # finished, failed or cancelled
        self.error: BaseException | None = None
        self.n_cached = 0  # tokens of the prompt that it found in the cache
        self.n_drafted = self.n_accepted = 0  # guesses that were checked, and those that were right
        self.seconds = 0.0  # of the steps that it took part in

        # The scheduler's notes.
        self.wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.checkpoints: set[int] = set()  # lengths at which the cache takes a snapshot
        self.runs_alone = False
        self.has_had_all_memory = False

    def wants_step(self) -> bool:
        return not self.is_over

    def most_reused(self) -> int:
        """Of its tokens, from the cache. The last must be run for its logits."""
        return len(self.tokens) - 1

    def is_decoding(self) -> bool:
        return len(self.tokens) > self.n_prompt

    def is_ready(self) -> bool:
        """Whether its caller has something to return."""
        return self.is_over

    def fail(self, error: BaseException) -> None:
        self.error, self.is_over = error, True

    @abc.abstractmethod
    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        """Take the rows of logits that end with those after `tokens[:end]`."""


class NextLogits(Request):
    result: Logits

    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        check_finite(logits, kv_type)
        self.result, self.is_over = logits[0], True


class AllLogits(Request):
    wants_all_logits = True
    is_kept = False

    def __init__(self, prompt: Prompt | Sequence[int], vocab_size: int) -> None:
        super().__init__(prompt, scope=object())
        self.result = np.empty((len(prompt), vocab_size), np.float32)

    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        check_finite(logits, kv_type)
        self.result[end - len(logits) : end] = logits
        self.is_over = end == len(self.tokens)


class Scoring(Request):
    """The log-probability of each of `targets`, the last of which follows the prompt."""

    wants_all_logits = True
    is_kept = False

    def __init__(self, prompt: Prompt | Sequence[int], targets: Sequence[int]) -> None:
        super().__init__(prompt)
        self.targets, self.first = np.array(targets), len(prompt) - len(targets)
        self.result = np.empty(len(targets))

    def most_reused(self) -> int:
        return self.first

    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        places = np.arange(max(end - len(logits) - self.first, 0), end - self.first)
        if len(places):
            check_finite(rows := logits[-len(places) :], kv_type)
            self.result[places] = rows[np.arange(len(places)), self.targets[places]] - log_total(rows)
        self.is_over = end == len(self.tokens)
