"""Prompts with spans, whose rows are made up."""

import contextlib
import os
import signal
import sys
import threading
import weakref

import numpy as np
import pytest
from hybrid import LAYOUTS, hybrid_logits, write_hybrid
from made_up_pictures import FILLER, Picture, prompt_of
from support import nmse
from tiny_models import VOCAB

import ggml_cy as gg
from ggml_cy.generation import encodings
from ggml_cy.generation.continuation import Continuation
from ggml_cy.generation.prompt import Prompt
from ggml_cy.generation.request import AllLogits, NextLogits
from ggml_cy.generation.speculation import StepCosts
from ggml_cy.generation.stream import Stream

TEXT = np.random.default_rng(0).integers(10, VOCAB - 5, 300).tolist()
GREEDY = {"temperature": 0, "max_tokens": 6, "ignore_eos": True}


@pytest.fixture
def load(tiny_gguf, tmp_path):
    def load(layout="full", **options):
        return gg.load(write_hybrid(tmp_path / f"{layout}.gguf", LAYOUTS[layout], tiny_gguf), **options)

    return load


def continuation(model, prompt, **options):
    return Continuation(prompt, model.tokenizer, model.context_length, GREEDY | options)


def run(model, *requests):
    model._scheduler.complete(requests)
    return requests[0] if len(requests) == 1 else requests


@pytest.mark.parametrize("layout", ["windowed", "mixed"])
def test_logits_match_numpy(layout, load):
    pictures = [
        Picture(1, (10, 15), is_two_way=True),  # longer than a window, and than a chunk
        Picture(2, (9, 11), is_grid=True),  # which the chunks cut
        Picture(3, (5, 2), is_grid=True, is_two_way=True),
    ]
    prompt = prompt_of(TEXT[:60], pictures[0], TEXT[:50], pictures[1], pictures[2], TEXT[:9])
    model = load(layout, kv_type="f32")
    rows = list(zip(prompt.spans, [picture.rows for picture in pictures], strict=True))
    generated = run(model, continuation(model, prompt)).result().tokens
    expected = hybrid_logits(LAYOUTS[layout], [*prompt.tokens, *generated], rows)
    assert nmse(run(model, AllLogits(prompt.extended(generated), VOCAB)).result, expected) < 1e-10
    assert generated == expected[len(prompt) - 1 : -1].argmax(-1).tolist()


def test_pictures_share_no_prefix_with_each_other_or_with_text(load):
    model = load()
    parts = [Picture(1, (4, 5)), Picture(2, (4, 5)), Picture(1, (4, 5), is_grid=True), [FILLER] * 20]
    requests = [run(model, NextLogits(prompt_of(TEXT[:30], part, TEXT[:5]))) for part in parts]
    assert [request.n_cached for request in requests] == [0, 30, 30, 30]
    assert len({request.result.tobytes() for request in requests}) == 4


@pytest.mark.parametrize(("is_two_way", "n_cached"), [(True, 30), (False, 49)])
def test_a_two_way_span_is_not_resumed_from_its_middle(is_two_way, n_cached, load):
    model, prompt = load(), prompt_of(TEXT[:30], Picture(1, (4, 5), is_two_way=is_two_way))
    first, again = (run(model, NextLogits(prompt)) for _ in range(2))
    assert again.n_cached == n_cached and np.array_equal(first.result, again.result)


@pytest.mark.parametrize("layout", ["full", "windowed", "recurrent"])
def test_a_picture_is_encoded_once(layout, load):
    model, picture = load(layout), Picture(1, (4, 5), is_two_way=True)
    prompts = [prompt_of([token], picture, TEXT[:150]) for token in (5, 6, 7)]
    run(model, *(continuation(model, prompt) for prompt in prompts))
    run(model, continuation(model, prompts[0].extended(TEXT[:9])))  # a later turn
    run(model, continuation(model, prompt_of([5], picture, TEXT[:9], picture)))  # an earlier one, changed
    assert (picture.n_begun, picture.n_done) == (1, 3)


def test_the_kept_rows_are_bounded(load, monkeypatch):
    model, pictures = load(), [Picture(seed, (4, 5)) for seed in range(6)]
    monkeypatch.setattr(encodings, "MAX_KEPT_BYTES", 2 * pictures[0].rows.nbytes)
    prompt = prompt_of(*pictures, [5])
    run(model, NextLogits(prompt))  # needs more than the bound at once
    run(model, NextLogits(prompt.extended([6])))  # finds them all in the cache
    assert [picture.n_begun for picture in pictures] == [1] * 6
    assert len(model._scheduler.steps.encodings.rows) == 2


def test_a_stream_gets_a_token_between_any_two_slices(load):
    model, lengths = load(), []
    reading = continuation(model, [5], max_tokens=100)
    pictures = [Picture(seed, (2, 2), n_slices=4) for seed in range(3)]
    for picture in pictures:
        picture.work = lambda: lengths.append(len(reading.tokens))
    model._scheduler.submit([reading])
    run(model, *(NextLogits(prompt_of(picture)) for picture in pictures))
    assert lengths == list(range(1, 13))


def test_calls_take_turns_at_encoding(load):
    model, large, small = load(), Picture(1, (2, 2), n_slices=100), Picture(2, (2, 2))
    waiting = NextLogits(prompt_of(large))
    model._scheduler.submit([waiting])
    run(model, NextLogits(prompt_of(small)))
    assert large.n_done <= 4
    waiting.is_over = True
    model._scheduler.tidy()
    assert not model._scheduler.steps.encodings.under_way


def broken(error):
    raise error


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ({"work": lambda: 1 / 0}, ZeroDivisionError),
        ({"work": lambda: broken(SystemExit())}, SystemExit),
        ({"encode": lambda: broken(MemoryError())}, MemoryError),
        ({"rows": np.zeros((3, 1, 64), np.float32)}, gg.ShapeError),
        ({"rows": np.zeros((4, 1, 63), np.float32)}, gg.ShapeError),
        ({"rows": np.full((4, 1, 64), np.nan, np.float32)}, gg.StateError),
    ],
)
def test_an_encoders_failure_is_for_its_own_request(fault, kind, load):
    model, bad = load(), Picture(1, (2, 2))
    vars(bad).update(fault)
    prompt = prompt_of([5], Picture(2, (2, 2)))
    expected = run(model, continuation(model, prompt)).result()
    failing = NextLogits(prompt_of(bad))
    model._scheduler.submit([failing])
    assert run(model, continuation(model, prompt, max_tokens=20)).result().tokens[:6] == expected.tokens
    assert isinstance(failing.error, kind)


@pytest.mark.parametrize("how", ["ctrl-c", "fork"])
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_encoding_that_is_cut_short_starts_again(how, load):
    if how == "fork" and sys.platform == "win32":
        pytest.skip("there is no fork")
    model, picture, other = load(), Picture(1, (2, 2)), load()
    expected = run(other, continuation(other, prompt_of(Picture(1, (2, 2))))).result()
    stream = Stream(continuation(model, prompt_of(picture)), model._scheduler)
    statuses = []

    def in_child():
        """It finds the generator running, on a thread that it does not have."""
        if (pid := os.fork()) == 0:
            try:
                list(stream)
                os._exit(int(stream.result != expected))
            finally:
                os._exit(2)
        statuses.append(os.waitpid(pid, 0)[1])

    def work():
        picture.n_done += 1
        if picture.n_done == 2 and how == "ctrl-c":
            signal.raise_signal(signal.SIGINT)
        elif picture.n_done == 2:
            (thread := threading.Thread(target=in_child)).start()
            thread.join()

    picture.work = work
    with pytest.raises(KeyboardInterrupt) if how == "ctrl-c" else contextlib.nullcontext():
        list(stream)
    list(stream)
    assert stream.result == expected and statuses == ([0] if how == "fork" else [])


def test_guesses_and_penalties_after_a_picture(load, monkeypatch):
    monkeypatch.setattr(StepCosts, "record", lambda *_: None)
    draft = load()
    draft._n_bytes = 0  # which makes it worth asking
    model, prompt = gg.load(draft.path, draft=draft), prompt_of(TEXT[:9], Picture(1, (3, 5), is_grid=True), TEXT[:40])
    options = {"max_tokens": 30, "repetition_penalty": 1.3}
    plain, guessed = (run(model, continuation(model, prompt, speculate=flag, **options)) for flag in (False, True))
    assert plain.tokens == guessed.tokens and guessed.n_accepted


def test_a_stream_keeps_no_encoder_once_its_model_is_closed(load):
    model, picture = load(), Picture(1, (2, 2))
    stream, encoder = Stream(continuation(model, prompt_of(picture)), model._scheduler), weakref.ref(picture)
    del picture
    model._scheduler.close()
    assert encoder() is None
    with pytest.raises(gg.StateError, match="closed"):
        next(stream)


def test_spans_that_do_not_fit():
    picture = Picture(1, (2, 2))
    for spans in [picture.span(7)], [picture.span(0), picture.span(3)], [picture.span(4), picture.span(0)]:
        with pytest.raises(gg.ArgumentError, match="spans must"):
            Prompt([5] * 10, spans)
