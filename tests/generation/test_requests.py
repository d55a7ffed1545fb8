"""What requests may expect of each other: order, shared prefixes, and no harm."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import python
from tiny_models import VOCAB

import ggml_cy as gg
from ggml_cy.generation.engine import Engine

IDS = np.random.default_rng(0).integers(10, VOCAB - 5, 700).tolist()
GREEDY = {"temperature": 0, "max_tokens": 4, "ignore_eos": True}


@pytest.fixture
def steps(monkeypatch):
    """The tokens of each chunk of each step."""
    seen, run = [], Engine.run

    def recording(self, chunks):
        seen.append([list(chunk.tokens) for chunk in chunks])
        return run(self, chunks)

    monkeypatch.setattr(Engine, "run", recording)
    return seen


def n_computed(steps):
    return sum(len(chunk) for step in steps for chunk in step)


def test_requests_past_parallel_wait_in_order(tiny_gguf, steps):
    prompts = [[token] * 3 for token in range(10, 17)]
    gg.load(tiny_gguf, parallel=3).generate(prompts, **GREEDY)
    assert [len(step) for step in steps] == [3] * 8 + [1] * 4
    assert [chunk for step in steps for chunk in step if len(chunk) == 3] == prompts


def test_a_long_prompt_does_not_stall_a_stream(model, steps):
    stream = model.stream([5], **GREEDY | {"max_tokens": 99})
    next(stream)
    steps.clear()
    model.next_logits(IDS[:600])
    assert [[len(chunk) for chunk in step] for step in steps] == [[1, 127]] * 4 + [[1, 92]]


def test_a_list_computes_its_common_prefix_once(model, steps):
    results = model.generate([[*IDS[:600], token] for token in range(10)], **GREEDY)
    assert n_computed(steps) == 600 + 10 * 4
    assert [result.n_cached_tokens for result in results] == [0] + [600] * 9


def test_several_conversations_stay_cached(model, steps):
    chats = [IDS[start : start + 100] for start in range(0, 600, 100)]
    for _ in range(3):
        for chat in chats:
            chat += [*model.generate(chat, **GREEDY).tokens, 7, 8]
    assert n_computed(steps) == sum(len(chat) - 3 for chat in chats)  # each token once


def test_a_dropped_stream_frees_its_pages(model):
    stream = model.stream(IDS[:300], max_tokens=200)
    next(stream)
    assert model._scheduler.cache.live
    del stream
    model.generate([5], **GREEDY)
    assert not model._scheduler.cache.live and not model._scheduler.steps.turns.everyone()


def test_threads_that_need_more_than_the_cache_holds(tiny_gguf, model):
    small = gg.load(tiny_gguf, context_length=256, cache_tokens=256)
    prompts, options = [IDS[i * 9 : i * 29 + 1] for i in range(8)], {"max_tokens": 90, "seed": 1, "ignore_eos": True}
    with ThreadPoolExecutor(8) as pool:
        texts = list(pool.map(lambda prompt: "".join(small.stream(prompt, **options)), prompts))
    assert texts == [model.generate(prompt, **options).text for prompt in prompts]


@pytest.mark.parametrize("failure", ["error", "memory", "nan"])
def test_a_failure_leaves_the_others_running(failure, model, monkeypatch):
    options, run = GREEDY | {"max_tokens": 30}, Engine.run
    expected = model.generate([5], **options)

    def failing(self, chunks):
        logits = run(self, chunks)
        for row, chunk in enumerate(chunks):
            if list(chunk.tokens) == [9, 9, 9]:
                if failure != "nan":
                    raise gg.AllocationError("too large") if failure == "memory" else gg.BoundsError("wrong")
                logits[row] = np.nan
        return logits

    monkeypatch.setattr(Engine, "run", failing)
    stream = model.stream([5], **options)
    next(stream)
    with pytest.raises(gg.Error, match={"error": "wrong", "memory": "too large", "nan": "not finite"}[failure]):
        model.generate([9, 9, 9])
    list(stream)
    assert stream.result == expected


def test_a_cache_smaller_than_the_context_is_refused(tiny_gguf):
    with pytest.raises(gg.ArgumentError, match="whole context of 700"):
        gg.load(tiny_gguf, cache_tokens=699)


@pytest.mark.skipif(sys.platform not in ("linux", "win32"), reason="elsewhere the limit does not count mappings")
def test_a_long_context_costs_nothing_until_it_is_used(tiny_gguf, tmp_path):
    file = gg.GGUF(tiny_gguf)
    gg.write_gguf(tmp_path / "long.gguf", file.tensors, {**file.metadata, "llama.context_length": 2**24})
    script = """if True:
        import sys, ggml_cy as gg
        if sys.platform == "linux":
            import resource
            resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))  # a full cache would take 16 GiB
        model = gg.load(sys.argv[1], context_length=2**24, n_threads=2)
        print(len(model.generate([5] * 2000, max_tokens=3, ignore_eos=True).tokens))
        assert all(pool.n_pages < 1000 for pool in model._scheduler.cache.pools)  # Windows charges for them all
    """
    done = python("-c", script, tmp_path / "long.gguf", env={"OPENBLAS_NUM_THREADS": "1"})
    assert (done.stdout, done.stderr) == ("3\n", "")
