"""What the scheduler works on.

Ctrl-C or a fork may cut a step short anywhere, and the step is then run again. So `accept` must be safe to repeat.
"""

import abc
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import StateError
from ggml_cy.generation.draft_layers import HiddenStates
from ggml_cy.generation.engine import Logits, not_finite
from ggml_cy.generation.prompt import Prompt

Listener = Callable[[], object]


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
    call: object = None  # requests with the same one share that call's turns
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
        self.listeners: set[Listener] = set()  # each is called once, by any thread, when it is ready
        self.ticket = 0  # from when it first gets a place; the lower, the older
        self.has_run = False
        self.n_computed = 0  # the most tokens that it had when it was set aside
        self.checkpoints: set[int] = set()  # lengths at which the cache takes a snapshot
        self.hidden = HiddenStates()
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
        if isinstance(error, StopIteration | StopAsyncIteration):  # which would end a stream in silence
            cause, error = error, StateError(f"a function that this request ran raised {error!r}")
            error.__cause__ = cause
        self.error, self.is_over = error, True

    def notify(self) -> None:
        if self.listeners and self.is_ready():
            for listener in list(self.listeners):
                listener()
                self.listeners.discard(listener)

    def set_aside(self, length: int) -> None:
        """It loses its place or its pages, with this many tokens computed."""
        self.n_computed = max(self.n_computed, length)

    def resume(self, length: int) -> None:
        """It gets pages, with this many tokens found in the cache."""
        if not self.has_run:
            self.n_cached = length

    @abc.abstractmethod
    def accept(self, logits: Logits, end: int, kv_type: str) -> None:
        """Take the rows of logits that end with those after `tokens[:end]`."""


def share_turns(requests: Sequence[Request]) -> None:
    """Make them one call, which gets no more of the places than any other."""
    call = object()
    for request in requests:
        if request.call is None:
            request.call = call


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
            rows = logits[-len(places) :]
            check_finite(rows, kv_type)
            self.result[places] = rows[np.arange(len(places)), self.targets[places]] - log_total(rows)
        self.is_over = end == len(self.tokens)
