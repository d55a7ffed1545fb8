"""`close` and `with`."""

import asyncio
import gc
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from darknet import write_random_weights
from seeing import write_seeing
from speech import write_random_whisper
from test_private_weights import measures_memory, run_script, widened

import ggml_cy as gg

SOUND, PICTURE = np.sin(np.arange(8000.0) ** 1.5), np.full((20, 30, 3), 99, np.uint8)
ENDLESS = {"max_tokens": None, "ignore_eos": True}
CALLS = {
    "language": lambda model: model.generate("Hello", max_tokens=2),
    "embedder": lambda model: model.embed(["One", "Two"]),
    "reranker": lambda model: model.rerank("One", ["Two"]),
    "speech": lambda model: model.transcribe(SOUND, language="en"),
    "detector": lambda model: model.detect(PICTURE),
}


@pytest.fixture(scope="module")
def sources(tiny_gguf, embedder_folder, reranker_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("closing")
    return {
        "language": tiny_gguf,
        "embedder": embedder_folder,
        "reranker": reranker_folder,
        "speech": write_random_whisper(folder / "whisper.bin"),
        "detector": write_random_weights(folder / "random.weights"),
    }


@pytest.mark.parametrize("kind", CALLS)
def test_later_calls_raise(sources, kind):
    with gg.load(sources[kind], n_threads=1) as model:
        CALLS[kind](model)
    model.close()
    for call in (CALLS[kind], pickle.dumps, lambda model: model.placement, lambda model: model.__enter__()):
        with pytest.raises(gg.StateError, match="closed"):
            call(model)
    assert "closed" in repr(model) and model.n_threads == 1 and model.stats.n_requests == 0
    assert not hasattr(model, "misspelled")


@pytest.mark.parametrize("kind", CALLS)
def test_calls_under_way_end(sources, kind):
    model, has_begun = gg.load(sources[kind], n_threads=1), threading.Event()

    def keep_calling():
        while True:
            has_begun.set()
            CALLS[kind](model)

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(keep_calling) for _ in range(2)]
        has_begun.wait()
        for closer in [pool.submit(model.close) for _ in range(2)]:
            closer.result(60)
        assert all(isinstance(caller.exception(60), gg.StateError) for caller in callers)


def test_streams_and_tasks_end(model):
    async def read_past_the_close():
        stream, task = model.astream("One", **ENDLESS), asyncio.create_task(model.agenerate(["Two"] * 99, **ENDLESS))
        await anext(stream)
        model.close()
        with pytest.raises(gg.StateError, match="closed"):
            async for _ in stream:
                pass
        with pytest.raises(gg.StateError, match="closed"):
            await task

    begun, unread = (model.stream("Hello", **ENDLESS) for _ in range(2))
    next(begun)
    assert (model.stats.n_requests, model.stats.n_live_pages) == (1, 1) and model.stats.n_steps > 0
    asyncio.run(read_past_the_close())
    for stream in (begun, unread):
        with pytest.raises(gg.StateError, match="closed"):
            list(stream)
    assert begun.result.tokens


def test_a_draft_and_its_model_close_apart(tiny_gguf):
    greedy = {"max_tokens": 8, "temperature": 0}
    draft = gg.load(tiny_gguf)
    gg.load(tiny_gguf, draft=draft).close()
    expected, model = draft.generate("Hello", **greedy), gg.load(tiny_gguf, draft=draft)
    draft.close()
    assert model.generate("Hello", **greedy) == expected


@measures_memory
def test_the_memory_is_freed(sources, tiny_gguf, tmp_path):
    """With the collector off, and while the program still has the model and a stream of it."""
    wide = widened(tiny_gguf, tmp_path / "wide.gguf", hidden=1 << 13)
    gg.convert(write_seeing(tmp_path / "seeing", hidden=1 << 17), tmp_path / "seeing.gguf", quantize="f32")
    gg.convert(sources["detector"], tmp_path / "detector.gguf", quantize="f32")
    script = """
    wide, mapped, seeing, detector = paths
    picture = np.zeros((9, 9, 3), np.uint8)
    question = [dict(role="user", content=[dict(type="image", image=picture)])]

    def begun(stream):
        next(stream)
        return stream

    cases = [
        (lambda: gg.load(wide, draft=wide, n_threads=1), lambda model: begun(model.stream("Hello", ignore_eos=True))),
        (lambda: gg.load(mapped, weights="mapped", n_threads=1), lambda model: model.next_logits([5])),
        (lambda: gg.load(seeing, n_threads=1), lambda model: begun(model.stream_chat(question, ignore_eos=True))),
        (lambda: gg.load(detector, n_threads=1), lambda model: begun(model.stream([picture, picture]))),
    ]
    gc.disable()
    for load, use in cases:
        with load() as model:
            kept = use(model)  # so that all the libraries are in
            del kept
        before = memory()
        model = load()
        loaded = memory()
        kept = use(model)
        used = memory()
        model.close()
        print(loaded - before, used - before, memory() - before)
    assert not any(map(is_mapped, [*paths, seeing.with_name("mmproj-seeing.gguf")]))
    """
    paths = [wide, shutil.copy(wide, tmp_path / "mapped.gguf"), tmp_path / "seeing.gguf", tmp_path / "detector.gguf"]
    loaded, used, left = np.array(run_script(script, *paths).split(), float).reshape(-1, 3).T
    assert (used > 25e6).all() and (left < used / 5).all(), (used, left)
    assert loaded[2] < used[2] / 4  # the encoder waits for a picture


@pytest.mark.parametrize("kind", CALLS)
def test_the_last_reference_frees_a_model_without_the_collector(sources, kind):
    def count_holders():
        return sum(issubclass(type(one), gg.Model | gg.nn.Module) for one in gc.get_objects())

    CALLS[kind](gg.load(sources[kind], n_threads=1))  # so that all the libraries are in
    gc.collect()
    gc.disable()
    try:
        before, model = count_holders(), gg.load(sources[kind], n_threads=1)
        CALLS[kind](model)
        assert count_holders() > before
        del model
        assert count_holders() == before
    finally:
        gc.enable()
