"""Whisper, against transformers and whisper.cpp."""

import io
import json
import shutil
import subprocess
import wave

import numpy as np
import pytest
from oracles import WHISPER, data_file, need, program
from speech import OPENING, RATE, STORY, finished, mistakes, read_aloud, words, write_sound, write_whisper_cpp
from support import EXAMPLES, normal, python, run

import ggml_cy as gg
from ggml_cy.media.audio import Recording, read_audio
from ggml_cy.models.whisper.features import log_mel
from ggml_cy.models.whisper.window_reader import WindowReader


@pytest.mark.parametrize("n_mels", [80, 128])
@pytest.mark.parametrize("length", [1, 401, 20011, 30 * RATE])
def test_log_mel(n_mels, length):
    samples = normal(length) * np.linspace(0.3, 0, length, dtype=np.float32) ** 3
    expected = need("transformers").WhisperFeatureExtractor(n_mels)(samples, sampling_rate=RATE).input_features[0]
    np.testing.assert_allclose(log_mel(samples, n_mels, 3000).T, expected, atol=1e-4)


@pytest.mark.parametrize("recording", ["opening", "jfk.wav"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"timestamps": False}, {}),
        ({}, {"return_timestamps": True}),
        ({"language": "de", "translate": True, "timestamps": False}, {"language": "de", "task": "translate"}),
    ],
)
def test_greedy_tokens(recording, ours, theirs, request):
    transformers = need("transformers")
    samples = read_audio(data_file(recording)) if "." in recording else request.getfixturevalue(recording)
    features = transformers.WhisperFeatureExtractor()(samples, sampling_rate=RATE, return_tensors="pt").input_features
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    expected = model.generate(features, **{"task": "transcribe"} | theirs)[0].tolist()
    transcript = gg.load(WHISPER, quantize="f32").transcribe(samples, **ours)
    assert transcript.tokens == [token for token in expected if token < 50257]
    if not ours:
        times = [time for segment in transcript.segments for time in (segment.start, segment.end)]
        assert times == pytest.approx([(token - 50364) / 50 for token in expected if token >= 50364])


@pytest.mark.parametrize("timestamps", [True, False])
@pytest.mark.parametrize("delay", [0, 1.3, 2.9, 6.1])
def test_two_minutes_wherever_the_windows_fall(whisper, story, delay, timestamps):
    samples = np.concatenate([normal(int(delay * RATE)) / 1000, story[0]])
    transcript = whisper.transcribe(samples, timestamps=timestamps)
    wrong = mistakes(transcript.text, STORY)
    assert len(wrong) < 10 and all(abs(len(said) - len(heard)) < 2 for said, heard in wrong), wrong
    times = [time for segment in transcript.segments for time in (segment.start, segment.end)]
    assert times == sorted(times) and times[-1] == pytest.approx(len(samples) / RATE, abs=1)
    assert transcript.language == "en"


def test_windows_end_with_sentences(whisper, story):
    work = whisper.transcription(Recording(story[0] + normal(len(story[0])) / 100), whisper.checked_options())
    cuts = [work.start / RATE for _ in work.windows()][:-1]
    assert len(cuts) >= 4 and all(abs(story[1] - cut).min() < 0.4 for cut in cuts), cuts


def test_a_new_speaker_is_not_lost_without_timestamps(whisper, opening):
    text = "A glacier begins as snow that survives the summer. Each year a fresh layer presses on the older ones."
    other = read_aloud(text, "en/en_US/john/medium/en_US-john-medium.onnx")[0]
    heard = whisper.transcribe(np.concatenate([other, opening, other]), timestamps=False).text
    assert len(words(heard)) == pytest.approx(len(words(f"{text} {OPENING} {text}")), abs=3)


def test_room_noise(whisper, opening):
    quiet = [np.zeros(seconds * RATE, np.float32) for seconds in (12, 25, 5)]
    samples = np.concatenate([quiet[0], opening, quiet[1], opening, quiet[2]])
    transcript = whisper.transcribe(samples + normal(len(samples)) / 500)
    length = len(opening) / RATE
    assert not mistakes(transcript.text, f"{OPENING} {OPENING}")
    assert [one.start for one in transcript if one.text.startswith("The")] == pytest.approx([12, 37 + length], abs=0.4)
    assert transcript.segments[-1].end == pytest.approx(37 + 2 * length, abs=0.7)


def test_an_opening_tune_does_not_decide_the_language(whisper, opening):
    times, notes = np.arange(RATE // 2) / RATE, np.random.default_rng(0).choice([0, 2, 4, 5, 7, 9, 11, 12], 70)
    tones = [sum(np.sin(2 * np.pi * 220 * 2 ** (note / 12) * k * times) / k for k in (1, 2, 3, 4)) for note in notes]
    tune = np.concatenate([tone * np.exp(-4 * times) / 6 for tone in tones]).astype(np.float32)

    def language_of_the_tune():
        window = yield from whisper._decoder.open(tune[: 30 * RATE])
        logits = yield from window.logits_after([50258])
        return whisper.languages[logits[50259:][: len(whisper.languages)].argmax()]

    assert finished(whisper, language_of_the_tune()) != "en"
    transcript = whisper.transcribe(np.concatenate([tune, opening]))
    assert transcript.language == "en" and not mistakes(transcript.text, OPENING)


def test_times_after_a_long_silence(whisper, opening):
    transcript = whisper.transcribe(np.concatenate([opening, np.zeros(70 * RATE), opening]))
    assert not mistakes(transcript.text, f"{OPENING} {OPENING}")
    second = next(segment for segment in transcript.segments if segment.start > 30)
    assert second.start == pytest.approx(70 + len(opening) / RATE, abs=0.5)


def test_nothing_is_invented(whisper):
    noise, seconds = normal(20 * RATE), np.arange(20 * RATE) / RATE
    rumble, hum = np.convolve(noise, np.ones(200) / 200), np.sin(2 * np.pi * 50 * seconds) / 10 + noise / 1000
    for samples in [noise[:0], noise[:1], noise[:900] / 9, noise * 0, noise / 1000, noise / 10, rumble, hum]:
        assert whisper.transcribe(samples) == gg.Transcript("", [], None)


def test_speech_in_noise_and_faint_speech(whisper, opening):
    for samples in (opening + normal(len(opening)) / 30, opening / 200):
        assert len(mistakes(whisper.transcribe(samples).text, OPENING)) < 3


def test_a_loop_is_decoded_again(whisper, opening, monkeypatch):
    temperatures, attempt, apply = [], WindowReader.attempt, whisper._rules.apply

    def noting(self, language, temperature):
        temperatures.append(temperature)
        return attempt(self, language, temperature)

    def stuck_when_greedy(logits, tokens, timestamps):
        logits[264] += 1000 * (temperatures == [0])
        apply(logits, tokens, timestamps)

    monkeypatch.setattr(WindowReader, "attempt", noting)
    monkeypatch.setattr(whisper._rules, "apply", stuck_when_greedy)
    assert not mistakes(whisper.transcribe(opening).text, OPENING)
    assert temperatures == [0, 0.2]


@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout"),
    [
        ("a.wav", "pcm_s24le", 44100, "stereo"),
        ("a.wav", "pcm_u8", 8000, "mono"),
        ("a.flac", "flac", 96000, "5.1"),
        ("a.mp3", "mp3", 22050, "stereo"),
        ("a.m4a", "aac", 48000, "stereo"),
        ("http:%d 音.webm", "libopus", 48000, "mono"),
    ],
)
def test_containers(whisper, opening, tmp_path, name, codec, rate, layout):
    path = write_sound(tmp_path / name, opening, codec, rate, layout)
    samples = read_audio(path)
    assert len(samples) == pytest.approx(len(opening), abs=RATE / 10)
    assert samples.std() == pytest.approx(opening.std(), rel=0.15)
    assert len(mistakes(whisper.transcribe(path).text, OPENING)) < 2


@pytest.mark.parametrize("dtype", [None, "q5_0"])
def test_whisper_cpps_files(whisper, story, opening, tmp_path, dtype):
    path, sound = write_whisper_cpp(tmp_path / "tiny.bin"), tmp_path / "a.wav"
    if dtype:
        command = [program("whisper-quantize"), path, path := tmp_path / "small.bin", dtype]
        subprocess.run(command, check=True, capture_output=True)
    command = [program("whisper-cli"), "-m", path, "-t", "1", "-nt", "-bs", "1"]
    expected = subprocess.check_output([*command, write_sound(sound, opening, "pcm_s16le", RATE, "mono")], text=True)
    assert not mistakes(expected, OPENING)
    model = gg.load(path)
    transcript = model.transcribe(sound, word_timestamps=True)
    assert not mistakes(transcript.text, expected)
    # These files have no merges, no list of banned tokens, and no heads for alignment.
    assert model._prompt_ids(STORY[:300] + " naïve 日本語") == whisper._prompt_ids(STORY[:300] + " naïve 日本語")
    assert set(model._rules.banned.tolist()) == set(whisper._rules.banned.tolist())
    second = next(word for one in transcript for word in one.words if word.text == "Every")
    assert second.start == pytest.approx(story[1][1], abs=0.4)
    (tmp_path / "half.bin").write_bytes(path.read_bytes()[:9_000_000])
    with pytest.raises(gg.FormatError, match="incomplete"):
        gg.load(tmp_path / "half.bin")


def test_a_tag_in_an_old_encoding(tmp_path):
    plain = write_sound(tmp_path / "plain.wav", normal(RATE) / 9, "pcm_s16le", RATE, "mono")
    before, after = (tmp_path / "plain.wav").read_bytes().split(b"Lavf", 1)  # FFmpeg's name, in the software tag
    (tmp_path / "tagged.wav").write_bytes(before + "café".encode("latin-1") + after)
    np.testing.assert_array_equal(read_audio(tmp_path / "tagged.wav"), read_audio(plain))


def test_mistakes(whisper, tmp_path):
    (tmp_path / "text.mp3").write_text("not a sound")
    (tmp_path / "empty.wav").touch()
    write_sound(tmp_path / "other.wav", normal(RATE) / 9, "pcm_s16le", RATE, "mono")
    (tmp_path / "list.ffconcat").write_text("ffconcat version 1.0\nfile other.wav\n")
    for audio, error, message in [
        (tmp_path / "none.wav", gg.MissingFileError, "none.wav"),
        (tmp_path / "text.mp3", gg.FormatError, "not a sound"),
        (tmp_path / "empty.wav", gg.FormatError, "empty"),
        (tmp_path / "list.ffconcat", gg.FormatError, "not a sound"),
        (np.zeros(9, np.int64), gg.DTypeError, "floats"),
        (np.zeros((9, 9)), gg.ShapeError, "8 channels"),
        (io.StringIO("text"), gg.DTypeError, "binary"),
        ([np.zeros(99), tmp_path / "none.wav"], gg.MissingFileError, "none.wav"),
        (np.array([np.nan]), gg.ArgumentError, "NaN"),
        (np.broadcast_to(0.0, 13 * 3600 * RATE), gg.ArgumentError, "12 hours"),
    ]:
        with pytest.raises(error, match=message):
            whisper.transcribe(audio)
    with pytest.raises(gg.ArgumentError, match="language"):
        whisper.transcribe(np.zeros(9), language="English")
    for options, message in [
        ({"sample_rate": 8000}, "for arrays"),
        ({"beam_size": 5, "temperature": 0.5}, "beam_size"),
        ({"language": "en", "multilingual": True}, "not both"),
        ({"prompt": "word " * 300}, "223 tokens"),
    ]:
        with pytest.raises(gg.ArgumentError, match=message):
            whisper.transcribe(tmp_path / "other.wav", **options)
    with wave.open(str(tmp_path / "header.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
    assert whisper.transcribe(tmp_path / "header.wav").text == ""


def test_the_command_and_the_example(whisper, opening, tmp_path):
    sound = write_sound(tmp_path / "a.flac", opening, "flac", RATE, "mono")
    expected = whisper.transcribe(sound)
    assert run("transcribe", WHISPER, sound).stdout.splitlines() == [one.text for one in expected.segments]
    assert json.loads(run("transcribe", WHISPER, sound, "--format", "json").stdout)["text"] == expected.text
    run("transcribe", WHISPER, sound, "-o", tmp_path / "a.srt", check=True)
    assert (tmp_path / "a.srt").read_text("utf-8") == expected.to_srt()
    other = shutil.copy(sound, tmp_path / "b.flac")
    run("transcribe", WHISPER, sound, other, "-o", tmp_path / "out", "--format", "vtt", "--wrap", check=True)
    wrapped = whisper.transcribe(sound, word_timestamps=True).to_vtt(line_length=42)
    assert (tmp_path / "out" / "a.vtt").read_text("utf-8") == (tmp_path / "out" / "b.vtt").read_text("utf-8") == wrapped
    assert run("transcribe", WHISPER, sound, "-o", sound).returncode == 1
    assert expected.segments[0].text in python(EXAMPLES / "transcribe_speech.py", sound, check=True).stdout
