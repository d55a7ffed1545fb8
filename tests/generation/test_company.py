"""Company changes nothing: whatever else the scheduler is doing, a request gets the logits that it gets alone."""

import itertools
import os
import random
import weakref

import numpy as np
import pytest
from hybrid import CONTEXT, LAYOUTS, write_hybrid
from made_up_pictures import Picture, prompt_of
from support import ctrl_c_after
from tiny_models import VOCAB

import ggml_cy as gg
from ggml_cy.generation import encodings, engine, stored_cache
from ggml_cy.generation.continuation import Continuation
from ggml_cy.generation.prompt import Prompt
from ggml_cy.generation.request import AllLogits, NextLogits
from ggml_cy.generation.sequences import ZERO_SLOT
from ggml_cy.generation.speculation import StepCosts

EFFORT = int(os.environ.get("GGML_CY_TEST_EFFORT", "1"))
TYPES = [("f32", "f32"), ("q8_0", "f16"), ("q4_0", "q8_0")]  # of the weights and the cache
GUESSING = {"max_tokens": 40, "temperature": 0, "ignore_eos": True, "speculate": True}


class Recorded(Continuation):
    def __init__(self, model, prompt, options):
        super().__init__(prompt, model.tokenizer, model.context_length, options)
        self.rows = {}

    def accept(self, logits, end, kv_type):
        self.rows[end - 1] = logits[0].copy()
        super().accept(logits, end, kv_type)


class Reader:
    pass


def poison_free_pages(model):
    """Reading a page that was given up, or never written, then spoils the result."""
    pools, sequences = model._engine.pools, model._scheduler.cache.sequences()
    held = [{page for one in sequences for page in one.pages[i]} for i in range(len(pools))]
    held.append({ZERO_SLOT, *(slot for one in sequences for slot in (one.slot, one.next_slot))})
    for pool, pages in zip([*pools, model._engine.slots], held, strict=True):
        is_free = np.repeat([page not in pages for page in range(pool.n_pages)], pool.page_rows)
        for variable in pool.variables.values():
            variable.raw()[..., is_free, :] = 0xFF  # NaN, in every type


def check_counts(cache):
    """They say what the sequences themselves say."""
    sequences = cache.sequences()
    held = [[page for one in sequences for page in one.pages[i] if page >= 0] for i in range(len(cache.pools))]
    held.append([ZERO_SLOT, *(slot for one in sequences for slot in one.slots())])
    for counts, pages in zip([*cache.counts, cache.slot_counts], held, strict=True):
        assert counts.counts == np.bincount(np.array(pages, int), minlength=len(counts.counts)).tolist()
        assert sorted(counts.gaps) == [page for page, count in enumerate(counts.counts) if not count]
    assert set(cache.index.shelves.get((None, None), ())) == set(cache.idle)


class Traffic:
    """Random arrivals, readers and cancellations. Most prompts start as an earlier one did, some with pictures."""

    def __init__(self, model, seed):
        self.model, self.random = model, random.Random(seed)
        self.requests, self.readers = [], {}
        # Those of one size have the same tokens.
        sizes = [(3, 4), (3, 4), (6, 7), (10, 15)]
        self.pictures = [Picture(i, size, is_grid=i % 3 > 0) for i, size in enumerate(sizes * 2)]
        for picture in self.pictures[::2] + self.pictures[-1:]:
            picture.is_two_way = True

    def prompt(self, most=None):
        choose, start, spans = self.random.choice, [], []
        if self.requests and self.random.random() < 0.75:
            earlier = choose(self.requests[-6:])
            cut = choose([earlier.n_prompt, len(earlier.tokens), self.random.randrange(len(earlier.tokens)), 64, 128])
            start = list(earlier.tokens[:cut])
            spans = [span for span in earlier.prompt.spans if span.stop <= cut]
            if spans and self.random.random() < 0.3:  # the same tokens, for another picture
                twins = [one for one in self.pictures if one.length == spans[-1].length]
                spans[-1] = choose(twins).span(spans[-1].start)
        pictures = self.random.choices(self.pictures, k=choose([0, 0, 1, 1, 2]))
        text = self.random.choices(range(VOCAB), k=choose([0, 1, 3, 20, 70, 150]))
        rest = prompt_of(text[: choose([0, 2])], *pictures, text, after=Prompt(start, spans))
        tokens = rest.tokens[: most or self.model.context_length] or [5]
        return Prompt(tokens, [span for span in rest.spans if span.stop <= len(tokens)])

    def arrive(self, call):
        kind = self.random.choice(["generate", "generate", "stream", "stream", "next", "all"])
        if kind == "next":
            request = NextLogits(self.prompt())
        elif kind == "all":
            request = AllLogits(self.prompt(), VOCAB)
        else:
            options = {"max_tokens": self.random.choice([1, 5, 30, 80]), "seed": len(self.requests)}
            options |= {"temperature": self.random.choice([0, 2]), "speculate": self.random.random() < 0.7}
            request = Recorded(self.model, self.prompt(), options)
        if kind == "stream":
            self.readers[request] = Reader()
            request.stream_to(weakref.ref(self.readers[request]))
        request.call = call
        self.add(request)

    def add(self, request):
        self.requests.append(request)
        self.model._scheduler.submit([request])

    def read(self, request):
        request.n_read = len(request.outputs)
        if not request.is_over:
            self.model._scheduler.submit([request])

    def act(self):
        chance = self.random.random()
        waiting = [request for request in self.requests if not request.is_over]
        if chance < 0.12:
            call = object()
            for _ in range(self.random.choice([1, 1, 4])):
                self.arrive(call)
        elif chance < 0.15 and waiting:
            request = self.random.choice(waiting)
            if self.readers.pop(request, None) is None:
                request.is_over = True
        elif chance < 0.3 and self.readers:
            self.read(self.random.choice(list(self.readers)))
        elif chance < 0.305:
            self.model.reset()


def rows_of(request):
    """By position. A cancelled request may have none."""
    if isinstance(request, Recorded):
        return request.rows
    if not getattr(request, "has_finished", False):
        return {}
    return dict(enumerate(request.result)) if request.wants_all_logits else {request.n_prompt - 1: request.result}


@pytest.mark.parametrize("seed", range(3 * EFFORT))
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("where", ["memory", "disk"])
def test_random_traffic(where, layout, seed, tiny_gguf, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "is_address_space_free", lambda: seed % 2 == 1)  # or else the pools grow
    dtype, kv_type = TYPES[seed % 3]
    path = write_hybrid(tmp_path / "hybrid.gguf", LAYOUTS[layout], tiny_gguf, dtype)
    context_length, parallel, cache_tokens = random.Random(seed).choice(
        [(256, 4, 256), (300, 8, 500), (CONTEXT, 3, 900)]
    )
    monkeypatch.setattr(StepCosts, "record", lambda *_: None)
    monkeypatch.setattr(encodings, "MAX_KEPT_BYTES", 50_000)
    draft = gg.load(write_hybrid(tmp_path / "draft.gguf", LAYOUTS[layout], tiny_gguf, "q5_0"))
    draft._n_bytes = 0  # which makes it worth asking
    limits = {"context_length": context_length, "parallel": parallel, "cache_tokens": cache_tokens}
    if where == "disk":
        monkeypatch.setattr(stored_cache, "SHORTEST_GAP", 64)
        limits |= {"prompt_cache": tmp_path, "prompt_cache_bytes": random.Random(seed).choice([10**6, 10**9])}
    model = gg.load(path, kv_type=kv_type, draft=draft, **limits)
    scheduler, traffic = model._scheduler, Traffic(model, f"{layout} {seed}")

    everyone = scheduler.steps.turns.everyone

    def step():
        poison_free_pages(model)
        running = [request for request in traffic.requests if not request.is_over]
        with ctrl_c_after(traffic.random.choice([traffic.random.randrange(300), traffic.random.randrange(2000), None])):
            scheduler.steps.step()
        if not scheduler.steps.is_unfinished:
            check_counts(scheduler.cache)
        for request in running:
            request.has_finished = request.is_over

    for _ in range(140):
        traffic.act()
        step()
    quiet = [Recorded(model, traffic.prompt(200), GUESSING) for _ in range(2)]
    for _ in range(5000):
        for request in traffic.readers:
            traffic.read(request)
        if everyone():
            step()
        elif quiet:  # guesses are checked only in small steps
            traffic.add(quiet.pop())
        else:
            break

    # No page leaks: nothing is held, and one request can have every page.
    assert not everyone() and not scheduler.cache.live
    assert all(pool.n_pages <= max(8, -(-cache_tokens // 64)) for pool in model._engine.pools)
    scheduler.tidy()
    assert scheduler.cache.reserve(*opened(scheduler, cache_tokens))

    alone, n_rows = gg.load(path, kv_type=kv_type, n_threads=1), 0
    for request in traffic.requests:
        assert request.error is None
        if rows := rows_of(request):
            lone = AllLogits(Prompt(request.tokens[: max(rows) + 1], request.prompt.spans), VOCAB)
            alone._scheduler.complete([lone])
            np.testing.assert_array_equal(list(rows.values()), lone.result[list(rows)])
            n_rows += len(rows)
    assert n_rows > 100 and any(request.n_cached for request in traffic.requests)
    assert any(request.prompt.spans and rows_of(request) for request in traffic.requests)
    assert any(request.n_accepted for request in traffic.requests)


def opened(scheduler, n_tokens):
    request = NextLogits([7] * n_tokens)
    scheduler.cache.open(request)
    return request, n_tokens


@pytest.mark.parametrize("layout", ["full", "mixed"])
def test_a_stream_resumes_wherever_ctrl_c_strikes(layout, tiny_gguf, tmp_path):
    model = gg.load(write_hybrid(tmp_path / "hybrid.gguf", LAYOUTS[layout], tiny_gguf))
    options = {"max_tokens": 3, "seed": 0, "temperature": 2, "ignore_eos": True}
    expected = model.generate([5] * 20, **options)
    for n_events in itertools.count():
        stream, was_interrupted = model.stream([5] * 20, **options), True
        with ctrl_c_after(n_events):
            list(stream)
            was_interrupted = False
        list(stream)
        assert stream.result == expected
        if not was_interrupted:
            break
    assert n_events > 100
