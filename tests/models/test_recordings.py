"""Sound as people have it: damaged, late, with gaps, wired backwards, and in any container."""

import io
import tracemalloc
import wave
from fractions import Fraction

import av
import numpy as np
import pytest
from speech import OPENING, RATE, mistakes, resampled, write_random_whisper, write_sound
from support import nmse

import ggml_cy as gg
from ggml_cy.models.whisper.audio import levelled, read_audio

TIMES = np.arange(4 * RATE) / RATE
TONE = (np.sin(2 * np.pi * 300 * TIMES) * np.sin(np.pi * TIMES / 4) ** 2 / 2).astype(np.float32)


def wav_bytes(channels):
    with wave.open(data := io.BytesIO(), "wb") as file:
        file.setparams((len(channels), 2, RATE, 0, "NONE", ""))
        file.writeframes(np.rint(np.stack(channels, 1) * 32768).astype("<i2").tobytes())
    return data.getvalue()


class Pipe:
    def __init__(self, data):
        self.read = io.BytesIO(data).read


def test_bytes_and_open_files(tmp_path):
    (path := tmp_path / "a.wav").write_bytes(data := wav_bytes([TONE]))
    with path.open("rb") as file:
        for source in (path, data, bytearray(data), file, Pipe(data)):
            np.testing.assert_allclose(read_audio(source), TONE, atol=1 / 32768)
        file.seek(0, io.SEEK_END)
        with pytest.raises(gg.FormatError, match="where it was last read"):
            read_audio(file)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_arrays(rate):
    samples = resampled(TONE, RATE, rate)
    stereo = np.stack([samples * 1.5, samples * 0.5])
    for array in (
        samples,
        samples.tolist(),
        stereo,
        stereo.T,
        (stereo.T * 32768).astype("i2"),
        (samples * 2**31).astype("i4"),
    ):
        assert nmse(read_audio(array, rate), TONE) < 1e-6


def test_channels_that_cancel_out():
    for channels in ([TONE, -TONE], [-0.8 * TONE, TONE]):
        assert nmse(read_audio(wav_bytes(channels)), TONE) < 1e-6
    assert nmse(read_audio(wav_bytes([TONE, 0 * TONE])), TONE / 2) < 1e-6


def test_floats_on_the_scale_of_integers():
    np.testing.assert_array_equal(levelled(TONE * 32768), TONE)


@pytest.mark.parametrize(
    ("name", "codec", "damage", "seconds"),
    [
        ("a.mp3", "mp3", lambda data: data + bytes(4096), 4),
        ("a.mp3", "mp3", lambda data: data + data, 8),
        ("a.flac", "flac", lambda data: data[: len(data) * 9 // 10], 3.6),
        ("a.aac", "aac", lambda data: data[: len(data) * 3 // 4], 3),
    ],
)
def test_a_bad_packet_is_skipped(tmp_path, caplog, name, codec, damage, seconds):
    path = write_sound(tmp_path / name, TONE, codec, 44100, "mono")
    whole = read_audio(path)
    assert not caplog.records
    samples = read_audio(damage(path.read_bytes()))
    assert len(samples) / RATE == pytest.approx(seconds, abs=0.5)
    assert nmse(samples[: 2 * RATE], whole[: 2 * RATE]) < 1e-6
    assert len(caplog.records) == 1 and "skipped" in caplog.text


def write_film(path, starts, picture_time):
    with av.open(path, "w") as container:
        video, sound = container.add_stream("mpeg4", rate=1), container.add_stream("pcm_s16le", RATE, layout="mono")
        video.width = video.height = 32
        picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
        picture.pts = picture_time
        container.mux(video.encode(picture) + video.encode(None))
        for start in starts:
            packet = av.Packet(np.rint(TONE * 32768).astype("<i2").tobytes())
            packet.stream, packet.time_base, packet.pts, packet.dts = sound, Fraction(1, RATE), *[start * RATE] * 2
            container.mux(packet)
    return path


@pytest.mark.parametrize("origin", [0, 100])
def test_the_files_own_clock(tmp_path, origin):
    expected = np.zeros(44 * RATE, np.float32)
    for start in (5, 9, 40):
        expected[start * RATE :][: len(TONE)] = TONE
    path = write_film(tmp_path / "a.mkv", [origin + start for start in (5, 9, 40)], origin)
    np.testing.assert_allclose(read_audio(path), expected, atol=1 / 32768)


def test_memory_does_not_grow_with_the_length(tmp_path):
    model, path = gg.load(write_random_whisper(tmp_path / "a.bin")), tmp_path / "a.wav"
    path.write_bytes(wav_bytes([np.zeros(300 * RATE, np.float32)]))
    model.transcribe(wav_bytes([TONE]))
    tracemalloc.start()
    try:
        assert model.transcribe(path).duration == 300
        assert tracemalloc.get_traced_memory()[1] < 3e6  # the samples are 19 MB
    finally:
        tracemalloc.stop()


def test_a_list_of_them(whisper, opening):
    transcripts = whisper.transcribe([wav_bytes([opening, -opening]), opening * 32768, np.zeros(0)])
    assert [mistakes(one.text, OPENING) for one in transcripts[:2]] == [[], []] and transcripts[2].text == ""
    assert list(whisper.transcribe([])) == []
