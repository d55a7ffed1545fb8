"""How many guessed tokens a step should check.

Decoding waits for the weights, so a step over a few tokens takes little longer than one over a single token. A guess
counts only if it is the very token that the request samples there. So guesses change the speed, and never the text.
"""

import itertools
from collections.abc import Sequence

from ggml_cy.generation.continuation import Continuation
from ggml_cy.generation.drafters import Drafter, DraftModel, Lookup, ModelDrafter
from ggml_cy.generation.request import Request

STEP_SIZES = (2, 3, 4, 6, 8, 12, 16)  # few, because each has a plan of its own
LARGEST_STEP = STEP_SIZES[-1]
SMALLEST_GAIN = 1.1  # the chances are rough, so a draft must promise this much


class StepCosts:
    """The time of a step by its number of tokens, as a multiple of one token's. It is learnt as the model runs."""

    def __init__(self) -> None:
        self.relative = {n_tokens: 1 + 0.15 * (n_tokens - 1) for n_tokens in range(1, LARGEST_STEP + 1)}
        self.seconds_for_one = 0.0

    def record(self, n_tokens: int, seconds: float) -> None:
        if n_tokens == 1:
            self.seconds_for_one = self._updated(self.seconds_for_one or seconds, seconds)
        elif self.seconds_for_one and n_tokens in self.relative:
            measured = max(seconds / self.seconds_for_one, 1)
            self.relative[n_tokens] = self._updated(self.relative[n_tokens], measured)

    @staticmethod
    def _updated(estimate: float, measured: float) -> float:
        """One slow step, such as a plan's first, moves it only a little."""
        return estimate + 0.3 * (min(measured, 1.5 * estimate) - estimate)


class Speculator:
    def __init__(self, draft_model: DraftModel | None) -> None:
        self.draft_model = draft_model
        self.costs = StepCosts()
        self.drafters: dict[Request, list[Drafter]] = {}

    def forget(self, request: Request) -> None:
        self.drafters.pop(request, None)

    def _drafters_of(self, request: Continuation) -> list[Drafter]:
        if request not in self.drafters:
            asks_model = [ModelDrafter(request, self.draft_model)] if self.draft_model else []
            self.drafters[request] = [Lookup(request), *asks_model]
        return self.drafters[request]

    def drafts(self, requests: Sequence[Request], n_tokens: int) -> dict[Request, list[int]]:
        """The guesses that promise most tokens a second, for a step in which the requests have `n_tokens` in all."""
        drafts: dict[Request, list[int]] = {}
        n_expected = float(len(requests))
        for i, request in enumerate(requests):
            if not (isinstance(request, Continuation) and request.speculates) or n_tokens >= LARGEST_STEP:
                continue
            room = min((LARGEST_STEP - n_tokens) // (len(requests) - i), request.n_left() - 1)
            best_rate, best = SMALLEST_GAIN * n_expected / self.costs.relative[n_tokens], None
            for drafter in self._drafters_of(request):
                gains = list(itertools.accumulate(drafter.chances(room)))
                for size in STEP_SIZES:
                    count = size - n_tokens
                    if not 0 < count <= len(gains):
                        continue
                    cost = self.costs.relative[size] + count * drafter.cost
                    rate = (n_expected + gains[count - 1]) / cost
                    if rate > best_rate:
                        best_rate, best = rate, (drafter, count, gains[count - 1])
            if best:
                drafter, count, gain = best
                drafts[request] = drafter.draft(count)
                n_tokens, n_expected = n_tokens + count, n_expected + gain
        return drafts
