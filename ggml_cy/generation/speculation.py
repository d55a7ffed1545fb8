"""How many guessed tokens a step should check.

Decoding waits for the weights, so a step over a few tokens takes little longer than one over a single token. A guess
counts only if it is the very token that the request samples there. So guesses change the speed, and never the text.
"""

import collections
import time
from collections.abc import Sequence
from typing import NamedTuple

from ggml_cy.generation.cache import SequenceCache
from ggml_cy.generation.continuation import Continuation
from ggml_cy.generation.drafters import Drafter, DraftModel, HitRates, LayerDrafter, Lookup, ModelDrafter
from ggml_cy.generation.request import Request

STEP_SIZES = (2, 3, 4, 5, 6, 7, 8, 12, 16)  # few, because each has a plan of its own
LARGEST_STEP = STEP_SIZES[-1]
SMALLEST_GAIN = 1.1  # the chances are rough, so a draft must promise this much
LAYERS_COST = 0.15  # of a guess from draft layers, until it is measured. Most of that is the output matrix
AGAIN_COST = 0.07  # of a token that is computed again: it makes the next step larger, and that leaves less room
N_OWN_TIMINGS = 10
STALE_AFTER = 48  # steps, after which one token's time is measured again


class StepCosts:
    """Times, as multiples of a step with one token: of a step by its number of tokens, and of a guess by its source.

    They are learnt as the model runs. A work's first timings tell of that work. Later surprises mostly tell of the
    machine's load or the text's length, which slow all works alike.
    """

    def __init__(self, draft_model_cost: float = 0.0) -> None:
        self.usual: dict[int | str, float] = {size: 1 + 0.07 * (size - 1) for size in range(1, LARGEST_STEP + 1)}
        self.usual |= {Lookup.source: 0.0, LayerDrafter.source: LAYERS_COST, ModelDrafter.source: draft_model_cost}
        self.relative = dict(self.usual)
        self.n_timings = collections.Counter[int | str]()
        self.seconds_for_one = 0.0
        self.age = STALE_AFTER - 2  # steps since one had a single token

    def record(self, work: int | str, seconds: float) -> None:
        is_step = isinstance(work, int)
        self.age = 0 if work == 1 and self.seconds_for_one else self.age + is_step
        if work == 1:
            self.seconds_for_one = self.seconds_for_one or seconds
            self.seconds_for_one *= 1 + 0.3 * _surprise(seconds, self.seconds_for_one)
            for other, usual in self.usual.items():  # so that what a busy moment made dear is tried again one day
                self.relative[other] -= 0.002 * max(self.relative[other] - usual, 0)
        elif expected := self.seconds_for_one * self.relative.get(work, 0):
            self.n_timings[work] += 1
            if self.n_timings[work] == 1:  # that includes making a plan
                return
            is_known, surprise = self.n_timings[work] > N_OWN_TIMINGS, _surprise(seconds, expected)
            self.relative[work] = max(self.relative[work] * (1 + (0.05 if is_known else 0.4) * surprise), is_step)
            if isinstance(work, int) and is_known:
                self.seconds_for_one *= 1 + 0.3 * surprise
                for size in range(2, work):  # or else one that has never been tried might stay dearer than this
                    if self.n_timings[size] < 2:
                        self.relative[size] = min(self.relative[size], self.relative[work])


def _surprise(seconds: float, expected: float) -> float:
    """One slow step counts only a little."""
    return min(seconds / expected, 1.5) - 1


class Offer(NamedTuple):
    """Guesses that are worth making. A request that runs alone goes on for as long as its drafter is confident."""

    drafter: Drafter
    most: int
    n_others: int  # tokens in the step
    rate: float  # the tokens that it promises, in the time of a step with one
    is_exact: bool  # the step's size counts on `most`


class Speculator:
    def __init__(self, cache: SequenceCache, draft_model: DraftModel | None) -> None:
        self.cache = cache
        self.draft_model = draft_model
        self.costs = StepCosts(draft_model.cost if draft_model else 0.0)
        self.of_layers, self.of_model = HitRates(), HitRates()
        self.drafters: dict[Request, list[Drafter]] = {}

    def forget(self, request: Request) -> None:
        self.drafters.pop(request, None)

    def _drafters_of(self, request: Continuation) -> list[Drafter]:
        if request not in self.drafters:
            drafters: list[Drafter] = [Lookup(request)]
            if self.cache.engine.has_draft_layers:
                drafters.append(LayerDrafter(request, self.of_layers, self.cache))
            if self.draft_model:
                drafters.append(ModelDrafter(request, self.of_model, self.draft_model))
            self.drafters[request] = drafters
        return self.drafters[request]

    def _checking_cost(self, n_others: int, chances: Sequence[float]) -> float:
        """Of the step. After a wrong guess, recurrent layers compute its right tokens again."""
        size = n_others + len(chances)
        cost = self.costs.relative[size]
        if chances and self.cache.engine.is_recurrent:
            n_again = n_others + sum(chances) - chances[-1] * size
            cost += n_again * AGAIN_COST
        return cost

    def offers(self, requests: Sequence[Request], n_tokens: int) -> dict[Request, Offer]:
        """Those that promise most tokens a second, for a step in which the requests have `n_tokens` in all."""
        is_alone = len(requests) == 1
        if is_alone and self.costs.age >= STALE_AFTER:
            return {}
        offers: dict[Request, Offer] = {}
        n_expected = float(len(requests))
        for i, request in enumerate(requests):
            if not (isinstance(request, Continuation) and request.speculates) or n_tokens >= LARGEST_STEP:
                continue
            room = min((LARGEST_STEP - n_tokens) // (len(requests) - i), request.n_left() - 1)
            best_rate, best = SMALLEST_GAIN * n_expected / self.costs.relative[n_tokens], None
            for drafter in self._drafters_of(request):
                chances = drafter.chances(room)
                for count in _counts(n_tokens, len(chances)):
                    gain = sum(chances[:count])
                    cost = self._checking_cost(n_tokens, chances[:count]) + count * self.costs.relative[drafter.source]
                    rate = (n_expected + gain) / cost
                    if rate > best_rate:
                        best_rate, best = rate, (drafter, count, gain, len(chances))
            if best:
                drafter, count, gain, most = best
                is_exact = not is_alone or isinstance(drafter, Lookup)
                offers[request] = Offer(drafter, count if is_exact else most, n_tokens, best_rate, is_exact)
                n_tokens, n_expected = n_tokens + count, n_expected + gain
        return offers

    def draft(self, offer: Offer) -> list[int]:
        """The request must have its pages for the guesses already."""
        drafter, chances = offer.drafter, list[float]()
        counts = _counts(offer.n_others, offer.most)

        def profit(checked: Sequence[float]) -> float:
            return sum(checked) - offer.rate * self._checking_cost(offer.n_others, checked)

        def best_count(most: int) -> int:
            return max((count for count in (0, *counts) if count <= most), key=lambda count: profit(chances[:count]))

        def wants_more(chance: float, hit_rate: float) -> bool:
            """If the guesses up to the next size of step promise more than they cost."""
            chances.append(chance)
            n_more = next((count - len(chances) for count in counts if count > len(chances)), 0)
            if offer.is_exact or not n_more:
                return bool(n_more)
            hoped = chances + [chance * hit_rate ** (i + 1) for i in range(n_more)]
            price = offer.rate * n_more * self.costs.relative[drafter.source]
            return profit(hoped) - price > profit(chances[: best_count(len(chances))])

        started = time.perf_counter()
        tokens = drafter.draft(wants_more)[: offer.most]  # Ctrl-C in a draft model's step may add one
        if tokens:
            self.costs.record(drafter.source, (time.perf_counter() - started) / len(tokens))
        return tokens if offer.is_exact else tokens[: best_count(len(tokens))]


def _counts(n_others: int, most: int) -> list[int]:
    """Of guesses that give a step one of its sizes."""
    return [size - n_others for size in STEP_SIZES if 0 < size - n_others <= most]
