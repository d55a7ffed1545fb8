"""Whisper, against transformers and whisper.cpp."""

import json
import subprocess
import wave

import numpy as np
import pytest
from oracles import WHISPER, data_file, need, program
from speech import RATE, STORY, mistakes, read_aloud, write_sound, write_whisper_cpp
from support import EXAMPLES, normal, python, run

import ggml_cy as gg
from ggml_cy.models.whisper.audio import log_mel, read_audio
from ggml_cy.models.whisper.decoding import WindowDecoder

OPENING = " ".join(STORY.split()[:24])


@pytest.fixture(scope="module")
def story():
    return read_aloud(STORY)


@pytest.fixture(scope="module")
def opening(story):
    return story[0][: round(story[1][2] * RATE)]


@pytest.fixture(scope="module")
def whisper(story):  # without the oracles, nothing is downloaded
    return gg.load(WHISPER)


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


def test_the_tokens_that_are_not_speech(whisper):
    listed = need("transformers").GenerationConfig.from_pretrained(WHISPER).suppress_tokens
    assert {token for token in listed if token < 50257} <= set(whisper._decoder.banned.tolist())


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
    temperatures, attempt, logits_after = [], WindowDecoder.attempt, WindowDecoder.logits_after

    def noting(self, prompt, timestamps, temperature):
        temperatures.append(temperature)
        return attempt(self, prompt, timestamps, temperature)

    def stuck_when_greedy(self, token, position):
        logits = logits_after(self, token, position)
        logits[264] += 1000 * (temperatures == [0])
        return logits

    monkeypatch.setattr(WindowDecoder, "attempt", noting)
    monkeypatch.setattr(WindowDecoder, "logits_after", stuck_when_greedy)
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


@pytest.mark.parametrize("dtype", [None, "q5_0", "q8_0"])
def test_whisper_cpps_files(opening, tmp_path, dtype):
    path, sound = write_whisper_cpp(tmp_path / "tiny.bin"), tmp_path / "a.wav"
    if dtype:
        command = [program("whisper-quantize"), path, path := tmp_path / "small.bin", dtype]
        subprocess.run(command, check=True, capture_output=True)
    command = [program("whisper-cli"), "-m", path, "-t", "1", "-nt", "-bs", "1"]
    expected = subprocess.check_output([*command, write_sound(sound, opening, "pcm_s16le", RATE, "mono")], text=True)
    assert not mistakes(expected, OPENING)
    assert not mistakes(gg.load(path).transcribe(sound).text, expected)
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
        (np.zeros(9, np.int16), gg.DTypeError, "floats"),
        (np.zeros((2, 9)), gg.ShapeError, "one channel"),
        (np.array([np.nan]), gg.ArgumentError, "NaN"),
        (np.broadcast_to(0.0, 13 * 3600 * RATE), gg.ArgumentError, "12 hours"),
    ]:
        with pytest.raises(error, match=message):
            whisper.transcribe(audio)
    with pytest.raises(gg.ArgumentError, match="language"):
        whisper.transcribe(np.zeros(9), language="English")
    with wave.open(str(tmp_path / "header.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
    assert whisper.transcribe(tmp_path / "header.wav").text == ""


def test_subtitles():
    segments = [gg.Segment(0, 1.5, "One\n\n<b>two</b> --> &", []), gg.Segment(3599.9996, 3723.04, "Three", [])]
    transcript = gg.Transcript("", segments, "en")
    assert transcript.to_srt() == (
        "1\n00:00:00,000 --> 00:00:01,500\nOne <b>two</b> → &\n\n2\n01:00:00,000 --> 01:02:03,040\nThree\n\n"
    )
    assert transcript.to_vtt() == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nOne &lt;b&gt;two&lt;/b&gt; --&gt; &amp;\n\n"
        "01:00:00.000 --> 01:02:03.040\nThree\n\n"
    )


def test_the_command_and_the_example(whisper, opening, tmp_path):
    sound = write_sound(tmp_path / "a.flac", opening, "flac", RATE, "mono")
    expected = whisper.transcribe(sound)
    assert run("transcribe", WHISPER, sound).stdout.splitlines() == [one.text for one in expected.segments]
    assert json.loads(run("transcribe", WHISPER, sound, "--format", "json").stdout)["text"] == expected.text
    run("transcribe", WHISPER, sound, "-o", tmp_path / "a.srt", check=True)
    assert (tmp_path / "a.srt").read_text() == expected.to_srt()
    assert run("transcribe", WHISPER, sound, "-o", sound).returncode == 1
    assert expected.segments[0].text in python(EXAMPLES / "transcribe_speech.py", sound, check=True).stdout
