"""Telling speech from other sound, and transcribing it live."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from oracles import WHISPER, program
from published_onnx import silero
from speech import OPENING, RATE, STORY, mistakes, resampled, write_random_whisper, write_sound

import ggml_cy as gg
from ggml_cy.formats.hub.client import HubModel
from ggml_cy.media.audio import read_audio
from ggml_cy.models.whisper import vad

sys.path.append(str(Path(__file__).parent.parent / "formats"))
from mock_hub import cut_off, hub_fixture  # noqa: F401


def tune(seconds, beat=0.4):
    """Plucked notes over a bass line and a drum."""
    random, times, beats = np.random.default_rng(1), np.arange(int(beat * RATE)) / RATE, []
    for i in range(round(seconds / beat)):
        pitches = 220 * 2 ** (random.choice([0, 2, 4, 7, 9, 12]) / 12), 110 * 2 ** ([0, 5, 7, 0][i // 4 % 4] / 12)
        notes = sum(np.sin(2 * np.pi * k * pitch * times) / k for pitch in pitches for k in range(1, 6))
        beats.append(0.08 * notes * np.exp(-5 * times) + random.normal(0, 0.1, len(times)) * np.exp(-40 * times))
    return np.float32(np.concatenate(beats))


def swelling_hiss(seconds):
    times = np.arange(seconds * RATE) / RATE
    return np.float32(np.random.default_rng(0).normal(0, 0.01, len(times)) * 2 ** np.sin(times))


@pytest.mark.parametrize("sound", [tune, swelling_hiss])
def test_other_sound_gets_no_words_and_no_decoding(whisper, sound):
    before = whisper.stats.n_steps
    assert whisper.transcribe(sound(40), language="en").text == ""
    assert list(whisper.listen(np.split(sound(12), 12))) == []
    assert whisper.stats.n_steps == before


@pytest.mark.parametrize("sound", [tune, swelling_hiss])
def test_a_cue_starts_with_its_speech(whisper, opening, sound):
    transcript = whisper.transcribe(np.r_[sound(10), opening])
    assert 9.3 < transcript.segments[0].start < 10.2 and len(mistakes(transcript.text, OPENING)) <= 1


def test_quiet_speech_and_speech_over_music_are_kept(whisper, opening):
    over_music = opening + tune(20)[: len(opening)] / 3
    for samples, n_times in (opening / 300, 1), (over_music, 1), (np.r_[opening, np.zeros(RATE), opening / 30], 2):
        assert len(mistakes(whisper.transcribe(samples).text, f"{OPENING} " * n_times)) <= 2


SENTENCES = {
    "de": ("Guten Morgen. Heute ist das Wetter sehr schön, und wir gehen in die Stadt.", "guten morgen", "stadt"),
    "es": ("Buenos días. Hoy hace muy buen tiempo y vamos a la ciudad con los niños.", "buenos", "niños"),
    "it": ("Buongiorno a tutti. Oggi il tempo è molto bello e andiamo in città.", "giorno", "città"),
    "ru": ("Доброе утро. Сегодня очень хорошая погода, и мы идём в город.", "доброе", "город"),
}


@pytest.mark.parametrize("language", SENTENCES)
def test_other_languages(whisper, language, tmp_path):
    sentence, *words = SENTENCES[language]
    command = [program("espeak-ng"), "-v", language, "-s", "140", "-w", tmp_path / "a.wav", "--stdin"]
    subprocess.run(command, input=sentence.encode(), check=True)
    speech = read_audio(tmp_path / "a.wav")
    transcript = whisper.transcribe(np.r_[tune(6), speech], language=language)
    assert all(word in transcript.text.lower() for word in words)  # between them, Whisper tiny errs on these voices
    assert 5.3 < transcript.segments[0].start < 6.2 and transcript.segments[-1].end > 5 + len(speech) / RATE


# ---- Where the detector comes from


def test_both_of_sileros_forms_agree(opening):
    sequence, single = (vad.VoiceDetector(silero(name)).chances(opening)[0] for name in vad.IN_THE_PACKAGE)
    assert ((sequence > 0.5) == (single > 0.5)).mean() > 0.97 and 0.7 < (single > 0.5).mean() < 0.99


@pytest.fixture
def without_the_package(monkeypatch, tmp_path):
    monkeypatch.delenv("GGML_CY_VAD")
    monkeypatch.setattr(vad, "IN_THE_PACKAGE", ())
    monkeypatch.setattr(vad, "ON_THE_HUB", HubModel("some/model", "onnx/model.onnx"))
    vad._default_detector.cache_clear()
    yield write_random_whisper(tmp_path / "random.bin")
    vad._default_detector.cache_clear()


def decodes_music(model):
    model.transcribe(tune(3))
    return model.stats.n_steps > 0


def test_it_comes_from_the_hub(hub, without_the_package):
    hub.publish({"onnx/model.onnx": Path(silero("silero_vad.onnx"))})
    assert decodes_music(gg.load(without_the_package, vad="local")) and not hub.asked
    assert not decodes_music(gg.load(without_the_package))
    cut_off(hub)
    vad._default_detector.cache_clear()
    assert not decodes_music(gg.load(without_the_package, vad="local"))
    named = gg.load(without_the_package, vad="some/model:onnx/model.onnx")
    assert not decodes_music(pickle.loads(pickle.dumps(named)))
    assert decodes_music(gg.load(without_the_package, vad=None))


def test_if_it_cannot_be_had_that_is_said_once(hub, without_the_package, caplog):
    cut_off(hub)
    assert decodes_music(gg.load(without_the_package)) and decodes_music(gg.load(without_the_package))
    assert caplog.text.count("there is no detector of speech") == 1
    with pytest.raises(gg.FormatError, match="cannot import"):
        gg.load(without_the_package, vad=without_the_package)


def test_it_is_only_for_speech(tiny_gguf):
    with pytest.raises(gg.ArgumentError, match="vad is for speech models"):
        gg.load(tiny_gguf, vad="some.onnx")


# ---- Live


def finals(segments):
    return [segment for segment in segments if segment.is_final]


def test_segments_come_while_the_sound_does(whisper, story):
    samples, starts = story
    cuts = np.round(starts[:4] * RATE).astype(int)
    sound = np.concatenate([np.pad(part, (0, RATE)) for part in np.split(samples, cuts)[1:4]])
    fed, heard = [0], []

    def chunks():
        for chunk in np.array_split(sound, len(sound) // 1600):
            fed[0] += len(chunk) / RATE
            yield chunk

    for segment in whisper.listen(chunks()):
        heard.append(segment)
        assert fed[0] - segment.end < 1.5
    assert not heard[0].is_final and heard[-1].is_final
    assert len(mistakes(" ".join(one.text for one in finals(heard)), ".".join(STORY.split(".")[:3]))) <= 1
    np.testing.assert_allclose([one.start for one in finals(heard)], starts[:3] + np.arange(3), atol=0.6)
    assert finals(whisper.listen([sound])) == finals(heard)


def test_speech_without_pauses_at_another_rate(whisper, story):
    samples, starts = story
    sound = np.int16(resampled(samples[: round(starts[9] * RATE)], RATE, 44100) * 32767)
    heard = finals(whisper.listen(np.array_split(np.stack([sound, sound], 1), 7), sample_rate=44100))
    assert len(mistakes(" ".join(one.text for one in heard), ".".join(STORY.split(".")[:9]))) <= 4


def test_listening_without_a_detector(opening):
    heard = finals(gg.load(WHISPER, vad=None).listen([np.zeros(3 * RATE), opening, np.zeros(RATE)]))
    assert 2.4 < heard[0].start < 3.2 and len(mistakes(" ".join(one.text for one in heard), OPENING)) <= 1


def test_mistakes_in_listening(tmp_path):
    model = gg.load(write_random_whisper(tmp_path / "random.bin"))
    for chunks, message in (
        (np.zeros(9), "iterable of arrays"),
        ("a.wav", "iterable of arrays"),
        ([b"ab"], "frombuffer"),
    ):
        with pytest.raises(gg.DTypeError, match=message):
            list(model.listen(chunks))
    with pytest.raises(gg.DTypeError, match="there is no option 'beams'"):
        model.listen([], beams=2)
    with pytest.raises(gg.ArgumentError, match="NaN"):
        list(model.listen([np.full(9, np.nan)]))


@pytest.mark.slow
def test_the_command_answers_before_its_pipe_closes(opening, tmp_path):
    data = write_sound(tmp_path / "a.wav", np.pad(opening, (0, 4 * RATE)), "pcm_s16le", RATE, "mono").read_bytes()
    command = [sys.executable, "-m", "ggml_cy", "transcribe", WHISPER, "-", "--vad", silero("silero_vad.onnx")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(data[: -2 * RATE])
        process.stdin.flush()
        assert b"village" in process.stdout.readline()
        process.communicate(data[-2 * RATE :])
    assert process.returncode == 0
