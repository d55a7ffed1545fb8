"""Recordings share the steps of Whisper's decoder, and nothing else. The weights are random."""

import contextlib
import gc
import io
import itertools
import multiprocessing
import random
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from speech import RATE, beams_and_their_logits, finished, write_random_whisper, write_sound
from support import normal, soon

import ggml_cy as gg
from ggml_cy.media.audio import Recording
from ggml_cy.models.whisper import decoding
from ggml_cy.models.whisper.search import BeamSearch, Goal, Probe, Sample

# With a language given, even random text is kept. It is improbable, so each window is tried at every temperature.
KINDS = [
    {"language": "en"},
    {"language": "en", "beam_size": 3, "word_timestamps": True},
    {"language": "de", "temperature": 0.9, "timestamps": False},
]


def bursts(seconds, seed):
    """Noise that comes and goes, so that it is not skipped as a room's."""
    n_samples = int(seconds * RATE)
    return normal(n_samples, seed=seed) * (np.arange(n_samples) % 8000 < 4000) / 5 + normal(n_samples) / 1000


RECORDINGS = [bursts(seconds, seed) for seed, seconds in enumerate([1.5, 3.1, 0.7, 1.9, 1.2])]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    gg.convert(write_random_whisper(folder / "a.bin", n_decoders=2, text_length=12), folder / "a.gguf")
    return folder / "a.gguf"


@pytest.fixture(scope="module")
def alone(path):
    """By kind, and by recording."""
    model = gg.load(path)
    transcripts = [[model.transcribe(samples, **kind) for samples in RECORDINGS] for kind in KINDS]
    assert all(len({one.segments[0].log_probability for one in row}) == len(row) for row in transcripts)
    return transcripts


def assert_is_idle(model):
    model._decoder.scheduler.tidy()
    assert not model._decoder.queue.turns
    assert (model.stats.n_requests, model.stats.n_live_pages) == (0, 0)


@pytest.mark.parametrize("kind", range(len(KINDS)))
def test_a_list_shares_steps(path, alone, kind):
    n_steps = {}
    for parallel in 1, 3:
        model = gg.load(path, parallel=parallel)
        assert model.transcribe(RECORDINGS, **KINDS[kind]) == alone[kind]
        assert model._decoder.passes.engine.cross.n_pages == parallel
        assert_is_idle(model)
        n_steps[parallel] = model.stats.n_steps
    assert n_steps[3] < 0.6 * n_steps[1]


def test_threads_with_different_options(path, alone):
    model = gg.load(path, parallel=3)
    calls = [(0, [0, 1]), (1, [1]), (2, [2, 3, 4, 0]), (1, [3, 2]), (0, [4]), (2, [1]), (1, [0])]

    def call(kind, indices):
        return model.transcribe([RECORDINGS[i] for i in indices], **KINDS[kind])

    with ThreadPoolExecutor(len(calls)) as pool:
        results = list(pool.map(call, *zip(*calls, strict=True)))
    assert results == [[alone[kind][i] for i in indices] for kind, indices in calls]
    assert model._decoder.passes.engine.cross.n_pages <= 3
    assert_is_idle(model)


def test_a_thread_joins_another_in_the_middle_of_its_window(path):
    model = gg.load(path)
    scheduler, has_begun, order = model._decoder.scheduler, threading.Event(), []

    def work(name):
        window = yield from model._decoder.open(RECORDINGS[0])

        def note(logits, tokens):
            order.append(name)
            if not has_begun.is_set():
                has_begun.set()
                assert soon(lambda: scheduler.pausers)  # the other thread wants to encode
            elif len(order) == 2:
                assert soon(lambda: model.stats.n_requests == 2)

        yield from window.sample(Goal([1], note, -1, 11), 0)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(finished, model, work("first"))
        has_begun.wait()
        finished(model, work("second"))
        first.result()
    assert len(order) == 22 and model.stats.n_steps <= 13


def test_a_beam_gets_the_logits_of_its_own_tokens(tmp_path):
    """They branch within pages and across their ends, on pages that other beams have left."""
    model = gg.load(write_random_whisper(tmp_path / "a.bin", n_decoders=2, text_length=80))

    def work():
        window, seen = yield from beams_and_their_logits(model, RECORDINGS[0], 3, 68)
        assert model.stats.n_steps == 68 and len(seen) == 1 + 67 * 3
        for tokens in [tokens for tokens in seen if not 3 < len(tokens) < 60]:
            np.testing.assert_array_equal((yield from window.logits_after([1, 2, *tokens])), seen[tokens])

    finished(model, work())


def test_the_windows_have_a_bound_in_bytes(path, alone, monkeypatch):
    page_bytes = 2 * 2 * 256 * 4 * 2  # layers, keys and values, rows, width, f16
    monkeypatch.setattr(decoding, "MOST_WINDOW_BYTES", 5 * page_bytes // 2)
    model = gg.load(path, parallel=10**6)
    assert model.transcribe(RECORDINGS, **KINDS[2]) == alone[2]
    assert model._decoder.passes.engine.cross.n_pages == 2


def test_an_open_file_is_read_by_one_recording_at_a_time(path, tmp_path):
    data = write_sound(tmp_path / "a.wav", bursts(9, 0), "pcm_s16le", RATE, "mono").read_bytes()
    model, file = gg.load(path), io.BytesIO(data)
    assert model.transcribe([file, file], **KINDS[2])[0] == model.transcribe(data, **KINDS[2])


def test_one_bar_counts_the_recordings(path, monkeypatch):
    amounts = []
    monkeypatch.setattr("tqdm.tqdm.update", lambda bar, amount: amounts.append(amount))
    gg.load(path, progress=False).transcribe([*RECORDINGS[:2], np.zeros(0)], progress=True, **KINDS[2])
    assert len(amounts) > 4 and min(amounts) >= 0 and 2.999 < sum(amounts) <= 3


def test_a_window_that_fails_spoils_no_other(path, alone):
    model = gg.load(path)

    def spoilt():
        window = yield from model._decoder.open(RECORDINGS[0] * np.nan)
        with pytest.raises(gg.StateError, match="not finite"):
            yield from window.search_beams(Goal([1], lambda *_: None, -1, 5), 2)
        window.close()

    def sound():
        return (yield from model.transcription(Recording(RECORDINGS[2]), options).next_window())

    options = model.checked_options(**KINDS[1])
    assert model._decoder.queue.run([spoilt(), sound()], 2) == [None, alone[1][2].segments]
    assert model.transcribe(RECORDINGS[0], **KINDS[0]) == alone[0][0]  # on the page that had NaN


# ---- Ctrl-C, fork and close


@contextlib.contextmanager
def ctrl_c_at(n_events, place="ggml_cy"):
    """At a function's start or after a C call, as Python runs signal handlers. The list says whether it came."""
    events, came = itertools.count(), []

    def profile(frame, event, _):
        is_ours = place in frame.f_code.co_filename and frame.f_code.co_name != "<genexpr>"
        if event in ("call", "c_return") and is_ours and next(events) == n_events:
            came.append(True)
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        sys.setprofile(profile)
        try:
            yield came
        finally:
            sys.setprofile(None)


@pytest.mark.parametrize("n_beams", [1, 3])
def test_ctrl_c_anywhere_in_a_search_that_is_anothers(path, n_beams):
    model = gg.load(path)
    scheduler, goal = model._decoder.scheduler, Goal([1, 2], lambda *_: None, -1, 3)

    def work():
        window = yield from model._decoder.open(RECORDINGS[0])
        results = set()
        for n_events in itertools.count():
            if n_beams == 1:
                search = Sample(window.turn, goal, 0.7)
            else:
                search = BeamSearch(window.turn, goal, n_beams, scheduler.submit)
            scheduler.submit(search.requests())
            with ctrl_c_at(n_events, "search.py") as came:
                scheduler.wait_until(lambda search=search: search.is_over)
            yield from model._decoder.queue.search(window.turn, search)
            results.add(search.result)
            if not came:
                return results, n_events

    results, n_places = finished(model, work())
    assert len(results) == 1 and n_places > 10
    assert_is_idle(model)


def test_ctrl_c_in_a_list_leaves_the_model_whole(path, alone):
    model, choose = gg.load(path, parallel=2), random.Random(0)
    kind, recordings = {"language": "en", "beam_size": 2}, [RECORDINGS[2]] * 3
    for place, n_events in [("ggml_cy", 9000), ("sharing.py", 300), ("decoding.py", 60)] * 8:
        with ctrl_c_at(choose.randrange(n_events), place) as came:
            model.transcribe(recordings, **kind)
        assert came
        assert_is_idle(model)
    assert model.transcribe(RECORDINGS, **KINDS[2]) == alone[2]


@contextlib.contextmanager
def held_in_a_step(model, monkeypatch):
    """Two threads' calls: one is in the middle of a step, and the other waits for a turn. It gives their futures."""
    is_inside, may_go_on, accept = threading.Event(), threading.Event(), Probe.accept

    def waiting(*arguments):
        is_inside.set()
        may_go_on.wait()
        accept(*arguments)

    with ThreadPoolExecutor(3) as pool, monkeypatch.context() as patch:
        patch.setattr(Probe, "accept", waiting)
        futures = [pool.submit(model.transcribe, RECORDINGS[i], **KINDS[1]) for i in (0, 1)]
        try:
            assert is_inside.wait(60) and soon(lambda: len(model._decoder.queue.turns) == 2)
            patch.undo()
            yield pool, futures
        finally:
            may_go_on.set()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_does_not_wait_for_its_parents_threads(path, alone, monkeypatch):
    model = gg.load(path, parallel=1)

    def in_child():
        assert model.transcribe(RECORDINGS[2:], **KINDS[1]) == alone[1][2:]

    with held_in_a_step(model, monkeypatch) as (_, futures):
        child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
        child.start()
        child.join(60)
    assert child.exitcode == 0 and [future.result() for future in futures] == alone[1][:2]


def test_closing_ends_the_calls_under_way(path, monkeypatch):
    model = gg.load(path, parallel=1)
    with held_in_a_step(model, monkeypatch) as (pool, futures):
        closing = pool.submit(model.close)
        assert soon(lambda: model._decoder.scheduler.pausers)
    assert closing.result() is None
    assert [type(future.exception()) for future in futures] == [gg.StateError] * 2


def test_an_unread_stream_keeps_no_weights_after_close(path):
    model = gg.load(path)
    stream = model.stream(RECORDINGS[1], **KINDS[1])
    next(stream)
    passes = model._decoder.passes
    held = [weakref.ref(one) for one in (passes, passes.network.encoder, passes.network.decoder, *passes.text_caches)]
    engine = passes.engine
    del passes
    gc.disable()  # nothing may wait for the collector
    try:
        model.close()
        assert [one() for one in held] == [None] * len(held)
    finally:
        gc.enable()
    assert [pool.n_pages for pool in (*engine.pools, engine.cross)] == [0, 0]
    for call in (lambda: list(stream), lambda: model.transcribe(np.zeros(9)), lambda: model.stream(np.zeros(9))):
        with pytest.raises(gg.StateError, match="closed"):
            call()


def test_a_call_from_within_a_call_does_not_wait_for_itself(path):
    model = gg.load(path, parallel=1)

    def work():
        yield from model._decoder.open(RECORDINGS[0])
        with pytest.raises(gg.StateError, match="within"):
            model.transcribe(RECORDINGS[0])

    finished(model, work())


def test_the_network_owns_every_weight(path):
    names = gg.load(path)._decoder.passes.network.parameters()
    with gg.GGUF(path) as file:
        assert len(names) == len(file.tensors)
    assert names["decoder.blocks.1.cross.k.weight"].shape == (4, 4)
