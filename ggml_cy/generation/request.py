"""What the scheduler works on.

Ctrl-C or a fork may cut a step short anywhere, and the step is then run again. So `accept` must be safe to repeat.
"""

import abc
import array
import math
import queue

import numpy as np

from ggml_cy.generation.engine import Logits, not_finite


def _check_finite(logits: Logits, kv_type: str) -> None:
    if not math.isfinite(logits.item(logits.argmax())):  # which finds NaN too, and is quicker than `max`
        raise not_finite("logits", kv_type)


class Request(abc.ABC):
    """Tokens that want logits. Unless a subclass says otherwise, its caller waits until it is over."""

    wants_all_logits = False  # or only those after the last token
    is_streamed = False

    def __init__(self, prompt: "array.array[int]", scope: object = None) -> None:
        self.tokens = prompt  # only ever appended to, as cached sequences share it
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
        _check_finite(logits, kv_type)
        self.result, self.is_over = logits[0], True


class AllLogits(Request):
    wants_all_logits = True

    def __init__(self, prompt: "array.array[int]", vocab_size: int) -> None:
        super().__init__(prompt, scope=object())
        self.result = np.empty((len(prompt), vocab_size), np.float32)

    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        _check_finite(logits, kv_type)
        self.result[end - len(logits) : end] = logits
        self.is_over = end == len(self.tokens)
