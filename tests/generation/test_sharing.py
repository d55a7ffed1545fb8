"""How requests share the cache, the places and the threads. Cost is counted in tokens or in calls."""

import asyncio
import gc
import itertools
import signal
import sys
import threading
import weakref

import numpy as np
import pytest
from hybrid import write_hybrid
from support import soon
from tiny_models import VOCAB

import ggml_cy as gg
from ggml_cy.generation.engine import Engine
from ggml_cy.generation.request import Request
from ggml_cy.generation.stream import as_one_call

GREEDY = {"temperature": 0, "ignore_eos": True, "speculate": False}


def random_ids(*shape):
    return np.random.default_rng(0).integers(10, VOCAB - 5, shape).tolist()


@pytest.fixture
def load(tiny_gguf, tmp_path):
    layouts = {"full": "full", "windowed": "window full", "recurrent": "full recurrent"}
    return lambda name, **options: gg.load(write_hybrid(tmp_path / "m.gguf", layouts[name], tiny_gguf), **options)


@pytest.fixture
def steps(monkeypatch):
    """The chunks of each step."""
    seen, run = [], Engine.run
    monkeypatch.setattr(Engine, "run", lambda self, chunks: seen.append(chunks) or run(self, chunks))
    return seen


def n_lines(work):
    """Of the package's Python that it runs on this thread."""
    count = itertools.count()

    def trace(frame, event, _):
        if "generation" in frame.f_code.co_filename:
            next(count)
            return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return next(count)


# ---- The cache


@pytest.mark.parametrize(("layout", "most"), [("full", 2), ("windowed", 3), ("recurrent", 3)])
def test_streams_that_do_not_fit_together_seldom_change_over(layout, most, load, steps):
    model, prompts = load(layout, cache_tokens=640), random_ids(2, 330)
    streams = [model.stream(prompt, max_tokens=48, logprobs=0, **GREEDY) for prompt in prompts]
    assert len(list(zip(*(stream.deltas() for stream in streams), strict=True))) == 48
    n_computed = sum(len(chunk.tokens) for step in steps for chunk in step)
    assert n_computed < most * 2 * (330 + 48)
    assert [stream.result for stream in streams] == model.generate(prompts, max_tokens=48, **GREEDY)


@pytest.mark.parametrize("layout", ["full", "windowed", "recurrent"])
def test_conversations_stay_while_there_is_room(layout, load):
    model, conversations = load(layout, cache_tokens=20_000, parallel=2), random_ids(60, 20)
    for n_cached in (0, 21):
        for ids in conversations:
            reply = model.generate(ids, max_tokens=2, **GREEDY)
            assert reply.n_cached_tokens >= n_cached
            ids += [*reply.tokens, 5]


def test_the_oldest_conversation_gives_up_only_the_room_that_is_needed(load):
    model, (old, recent, new) = load("full", cache_tokens=640), random_ids(3, 256)
    for ids in old, recent, new[:150]:
        model.next_logits(ids)
    assert [model.generate(ids, max_tokens=1).n_cached_tokens for ids in (recent, old)] == [255, 192]


@pytest.mark.parametrize("layout", ["full", "recurrent"])
def test_a_request_costs_the_same_among_many_conversations(layout, load):
    model, prompts = load(layout, cache_tokens=200_000, parallel=32), iter(random_ids(400, 4))
    costs = []
    for count in (32, 320):
        model.generate([[5] * 20 + ids for ids in itertools.islice(prompts, count)], max_tokens=1)
        model.generate([5] * 20 + next(prompts), max_tokens=4, **GREEDY)  # which builds the plans
        costs.append(n_lines(lambda: model.generate([5] * 20 + next(prompts), max_tokens=4, **GREEDY)))
    assert len(model._scheduler.cache.idle) > 300 and costs[1] < 1.2 * costs[0]


# ---- Places


@pytest.mark.parametrize("is_one_call", [False, True])
def test_a_step_costs_the_same_whatever_the_queue(is_one_call, load):
    def cost(n_waiting):
        model = load("full")
        background, scheduler = model._background(), model._scheduler
        requests = model._maker.for_prompts([[5, 6]] * n_waiting, {"max_tokens": 3} | GREEDY)
        for request in requests:
            request.call = "all" if is_one_call else None
        background.is_running = True  # this thread does its work
        background.start(requests)
        scheduler.wait_for(requests[15])
        return n_lines(lambda: scheduler.wait_until(lambda: background.is_idle() or requests[39].is_over))

    assert cost(1000) < 1.1 * cost(60)


def test_a_call_does_not_wait_for_the_many_prompts_of_another(load, steps):
    model, options = load("full", parallel=4), {"max_tokens": 30} | GREEDY
    prompts = random_ids(8, 3)
    many = model._maker.for_prompts(prompts, options)
    for request in many:
        request.call = "many"
    model._scheduler.submit(many)
    model._scheduler.wait_until(lambda: len(steps) == 5)

    model.generate([[7], [8]], max_tokens=3, **GREEDY)
    assert [len(step) for step in steps] == [4] * 8  # it had half of the places at once
    model._scheduler.complete(many)
    n_computed = sum(len(chunk.tokens) for step in steps for chunk in step)
    assert n_computed == 8 * (3 + 29) + 2 * 3  # those that made way lost nothing
    assert [request.result() for request in many] == model.generate(prompts, **options)


def test_long_lists_take_turns_with_a_later_call(load, steps):
    model = load("full", parallel=2)
    for call in "ab":
        requests = model._maker.for_prompts([[5]] * 50, {"max_tokens": 3} | GREEDY)
        for request in requests:
            request.call = call
        model._scheduler.submit(requests)
    model.generate([7], max_tokens=1)
    assert len(steps) == 4


def test_streams_can_count_as_one_call(load, steps):
    model, has_begun, may_go_on = load("full", parallel=2), threading.Event(), threading.Event()

    def hold(tokens, logits):
        has_begun.set()
        assert may_go_on.wait(30)
        return logits

    async def read(stream):
        async for _ in stream:
            pass

    async def main():
        streams = [model.astream([5], max_tokens=9, logits_processors=[hold], **GREEDY) for _ in range(6)]
        as_one_call(streams)
        tasks = [asyncio.create_task(read(stream)) for stream in streams]
        await asyncio.to_thread(soon, lambda: has_begun.is_set() and model._scheduler.stats().n_requests == 6)
        tasks.append(asyncio.create_task(model.agenerate([7, 7], max_tokens=1)))
        await asyncio.to_thread(soon, lambda: model._scheduler.stats().n_requests == 7)
        may_go_on.set()
        await asyncio.gather(*tasks)

    asyncio.run(main())
    assert [7, 7] in [list(chunk.tokens) for chunk in steps[1]]


# ---- Users' functions


RAISED = [asyncio.CancelledError, SystemExit, KeyboardInterrupt, GeneratorExit, StopIteration, StopAsyncIteration]


def raising(kind):
    def process(tokens, logits):
        raise kind

    return {"logits_processors": [process]}


@pytest.mark.parametrize("kind", RAISED)
def test_whatever_a_processor_raises_is_for_its_own_request(kind, model):
    broken = model.stream("a", **raising(kind))
    model._scheduler.submit([broken._request])
    assert len(model.generate("b", max_tokens=3, **GREEDY).tokens) == 3
    with pytest.raises(gg.StateError if issubclass(kind, Exception) else kind):
        next(broken)

    async def main():
        calls = [model.agenerate("a", **raising(kind)), anext(model.astream("a", **raising(kind)))]
        return await asyncio.gather(*calls, model.agenerate("b", max_tokens=3, **GREEDY), return_exceptions=True)

    *errors, result = asyncio.run(main())
    assert all(isinstance(error.__cause__, kind) for error in errors) and len(result.tokens) == 3


@pytest.mark.parametrize(
    ("handler", "kind"), [(signal.default_int_handler, KeyboardInterrupt), (lambda *_: sys.exit(), SystemExit)]
)
def test_a_signal_within_a_processor_is_for_the_thread_that_runs_it(handler, kind, model):
    signals = [signal.SIGINT]

    def process(tokens, logits):
        if signals:
            signal.raise_signal(signals.pop())
        return logits

    other = model.stream("a", max_tokens=3, logits_processors=[process], **GREEDY)
    model._scheduler.submit([other._request])
    before = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(kind):
            model.generate("b")
    finally:
        signal.signal(signal.SIGINT, before)
    assert "".join(other) == model.generate("a", max_tokens=3, **GREEDY).text


def test_requests_are_made_off_the_event_loop(model, monkeypatch):
    threads, init = [], Request.__init__
    monkeypatch.setattr(Request, "__init__", lambda *given: threads.append(threading.current_thread()) or init(*given))
    messages = [{"role": "user", "content": "Hello"}]
    expected = model.chat(messages, max_tokens=5, **GREEDY)
    threads.clear()

    async def main():
        stream = model.astream_chat(messages, max_tokens=5, **GREEDY)
        messages.append({"role": "assistant", "content": ""})  # for the reply, and not for the prompt
        assert "".join([piece async for piece in stream]) == expected.text
        assert await anext(model.astream("a", **GREEDY))
        with pytest.raises(gg.ArgumentError, match="empty"):
            await model.astream([]).prepare()
        unread = model.astream("a")
        unread.close()
        assert [piece async for piece in unread] == unread.result.tokens == []

    asyncio.run(main())
    assert len(threads) == 2 and threading.current_thread() not in threads


def test_a_dropped_model_needs_no_collector(load):
    gc.disable()
    try:
        model = load("windowed")
        model.generate(random_ids(3, 40), max_tokens=3)
        next(model.stream("a", **GREEDY))
        engine = weakref.ref(model._engine)
        del model
        assert engine() is None
    finally:
        gc.enable()


def test_closing_fails_all_requests_and_ends_the_thread(load):
    model = load("full", parallel=1)
    scheduler, background = model._scheduler, model._background()
    has_begun = threading.Event()

    def hold(tokens, logits):
        has_begun.set()
        assert soon(lambda: scheduler.pausers)
        return logits

    async def main():
        tasks = [asyncio.create_task(model.agenerate("a", logits_processors=[hold], **GREEDY)) for _ in range(3)]
        await asyncio.to_thread(soon, lambda: has_begun.is_set() and scheduler.stats().n_requests == 3)
        assert scheduler.stats() == (3, 1, 1)
        await asyncio.to_thread(scheduler.close)
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert [str(error) for error in asyncio.run(main())] == ["the model is closed"] * 3
    assert soon(lambda: not background.is_running) and scheduler.stats() == (0, 0, 1)
