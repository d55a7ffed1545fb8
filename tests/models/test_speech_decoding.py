"""Beams, prompts, word times, and what a checkpoint says about decoding."""

import functools
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from oracles import WHISPER, data_file, need
from speech import OPENING, RATE, mistakes, write_random_whisper
from support import normal

import ggml_cy as gg
from ggml_cy.media.audio import read_audio
from ggml_cy.models.whisper.alignment import cheapest_path, word_spans
from ggml_cy.models.whisper.search import Probe
from ggml_cy.models.whisper.tokens import LANGUAGE_NAMES


@pytest.fixture(scope="module")
def exact(whisper):
    return gg.load(WHISPER, quantize="f32", kv_type="f32")


@pytest.fixture(scope="module")
def generate():
    transformers = need("transformers")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)

    def tokens(samples, **options):
        features = transformers.WhisperFeatureExtractor()(samples, sampling_rate=RATE, return_tensors="pt")
        output = model.generate(features.input_features, language="en", task="transcribe", **options)
        return [token for token in output[0].tolist() if token < 50257]

    return tokens


def test_beams_against_transformers(exact, generate, opening):
    samples = opening + normal(len(opening)) / 12
    greedy, beams = (exact.transcribe(samples, language="en", timestamps=False, beam_size=n).tokens for n in (1, 4))
    assert greedy != beams == generate(samples, num_beams=4, early_stopping=True)


@pytest.mark.long
@pytest.mark.parametrize("options", [{}, {"beam_size": 5, "word_timestamps": True, "prompt": "A village. " * 15}])
def test_company_changes_nothing_on_real_weights(whisper, story, options):
    clips = [story[0][start * RATE : end * RATE] for start, end in [(0, 7), (20, 24), (41, 50), (60, 62)]]
    assert whisper.transcribe(clips, **options) == [whisper.transcribe(clip, **options) for clip in clips]


def test_a_prompt(exact, generate, opening):
    prompt = "THE NEWS, IN CAPITAL LETTERS. HERE IT COMES."
    ids = need("transformers").WhisperTokenizer.from_pretrained(WHISPER).get_prompt_ids(prompt, return_tensors="pt")
    prompted, plain = (exact.transcribe(opening, timestamps=False, prompt=one).tokens for one in (prompt, ""))
    assert plain != prompted == generate(opening, prompt_ids=ids)


def test_words_follow_the_sentences(whisper, story):
    transcript = whisper.transcribe(story[0][: 50 * RATE], word_timestamps=True, beam_size=2)
    words = [word for segment in transcript for word in segment.words]
    times = [time for word in words for time in (word.start, word.end)]
    assert " ".join(word.text for word in words) == transcript.text and times == sorted(times)
    assert 0.8 < np.mean([word.probability for word in words]) <= 1
    firsts = [word.start for before, word in itertools.pairwise(words) if before.text.endswith(".")]
    assert len(firsts) > 9 and all(abs(story[1] - start).min() < 0.4 for start in firsts)


def test_word_starts_on_real_speech(story):
    """As faster-whisper 1.2.1 gives them for the same model in int8."""
    expected = [0.0, 0.52, 0.84, 1.2, 1.56, 2.76, 3.74, 4.24, 5.52, 5.76, 6.24, 6.62, 6.82, 7.08, 7.74, 8.48, 8.76]
    expected += [9.04, 9.32, 9.56, 9.78, 9.96]
    samples = read_audio(data_file("jfk.wav"))
    segments = gg.load("openai/whisper-base").stream(samples, word_timestamps=True, beam_size=5)
    assert np.isclose([word.start for one in segments for word in one.words], expected, atol=0.1).mean() >= 0.9


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (4, 1), (3, 7), (9, 4), (12, 30)])
def test_time_warping(shape):
    costs = normal(*shape).astype(np.float64)

    @functools.cache
    def best(row, column):
        if min(row, column) < 0:
            return (0 if row == column else np.inf), ()
        total, cells = min(best(row - 1, column), best(row, column - 1), best(row - 1, column - 1))
        return total + costs[row, column], (*cells, (row, column))

    entries = dict(reversed(best(shape[0] - 1, shape[1] - 1)[1]))
    assert cheapest_path(costs).tolist() == [entries[row] for row in range(shape[0])]


def test_tokens_make_words():
    pieces = [b' "', b"Don", b"'t", b",", b" -", b" go", b"!", b" ..."]
    assert word_spans(pieces, has_spaces=True) == [(range(4), 3), (range(4, 8), 6)]
    pieces = ["日本".encode(), "語".encode()[:2], "語".encode()[2:], "。".encode(), "次".encode()]
    assert word_spans(pieces, has_spaces=False) == [(range(1), 1), (range(1, 4), 3), (range(4, 5), 5)]


def test_a_stream_leaves_the_model_free(whisper, story, opening):
    stream = whisper.stream(story[0][: 40 * RATE])
    first = next(stream)
    assert not mistakes(whisper.transcribe(opening, beam_size=2).text, OPENING)
    assert [first, *stream] == whisper.transcribe(story[0][: 40 * RATE]).segments


def test_a_language_for_each_window(whisper, opening, monkeypatch):
    """The language that the model gives each window is replaced, as our voices speak only English."""
    samples, accept = np.concatenate([opening, np.zeros(9 * RATE), opening]), Probe.accept

    def languages(**options):
        detected = iter(["en", "nl"])

        def detecting(probe, logits, *others):
            logits[0, 50259 + whisper.languages.index(next(detected))] += 30
            accept(probe, logits, *others)

        monkeypatch.setattr(Probe, "accept", detecting)
        return {segment.language for segment in whisper.stream(samples, **options)}

    assert (languages(), languages(multilingual=True)) == ({"en"}, {"en", "nl"})


def test_only_the_checkpoints_tokens_are_banned(whisper):
    listed = need("transformers").GenerationConfig.from_pretrained(WHISPER).suppress_tokens
    banned = {token for token in whisper._rules.banned.tolist() if token < 50257}
    assert banned == {token for token in listed if token < 50257}
    assert not banned & set(whisper._tokenizer.encode(" C++ https://", add_special=False))


def test_the_names_of_languages():
    assert need("transformers.models.whisper.tokenization_whisper").LANGUAGES == LANGUAGE_NAMES


@pytest.mark.parametrize(
    "settings", [{"language": "german", "task": "translate"}, {"forced_decoder_ids": [[1, 50261], [2, 50358]]}]
)
def test_a_checkpoints_own_settings(whisper, opening, tmp_path, settings):
    from huggingface_hub import hf_hub_download

    folder = shutil.copytree(Path(hf_hub_download(WHISPER, "config.json")).parent, tmp_path / "tuned")
    (folder / "generation_config.json").write_text(json.dumps(settings | {"suppress_tokens": [7288]}))
    model = gg.load(folder)
    assert (model.checked_options().language, model.checked_options().translate) == ("de", True)
    transcript = model.transcribe(opening, language="en", translate=False)
    assert 7288 in whisper.transcribe(opening).tokens  # " village"
    assert transcript.language == "en" and 7288 not in transcript.tokens


@pytest.mark.parametrize(("shape", "message"), [((51864, 1, 1), "only English"), ((51866, 5, 4), "turbo")])
def test_models_that_cannot_translate(tmp_path, shape, message):
    model = gg.load(write_random_whisper(tmp_path / "a.bin", *shape))
    with pytest.raises(gg.UnsupportedError, match=message):
        model.transcribe(np.zeros(9), translate=True)
