"""Sound as people have it: damaged, late, with gaps, wired backwards, and in any container."""

import io
import os
import tracemalloc
import wave
from fractions import Fraction

import av
import numpy as np
import pytest
from speech import OPENING, RATE, mistakes, resampled, write_random_whisper, write_sound
from support import nmse

import ggml_cy as gg
from ggml_cy.cli import main
from ggml_cy.media import audio
from ggml_cy.media.audio import levelled, read_audio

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


@pytest.mark.filterwarnings("error:The demuxer did not use")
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


def encoded(container_format, *streams, start=0, rate=48000, **options):
    """Each stream is a codec and its samples."""
    with av.open(data := io.BytesIO(), "w", format=container_format, options=options) as container:
        opened = [container.add_stream(codec, rate, layout="mono", bit_rate=128_000) for codec, _ in streams]
        for stream, (_, samples) in zip(opened, streams, strict=True):
            frame = av.AudioFrame.from_ndarray(np.asarray(samples, np.float32)[None], "flt", "mono")
            frame.sample_rate, frame.pts = rate, start * rate
            container.mux(stream.encode(frame) + stream.encode(None))
    return data.getvalue()


def tone(hertz, seconds=2, rate=48000):
    return np.sin(2 * np.pi * hertz * np.arange(seconds * rate) / rate) / 2


def pitches(samples):
    """In the middle of each second, in hertz; 0 for silence."""
    middles = [samples[i + RATE // 4 :][: RATE // 2] for i in range(0, len(samples) - RATE * 3 // 4, RATE)]
    return [2 * int(np.abs(np.fft.rfft(middle)).argmax()) for middle in middles]


def test_a_guessed_length_does_not_count(monkeypatch):
    data = encoded("adts", ("aac", np.zeros(5 * 48000))) + encoded("adts", ("aac", tone(300))) * 5
    with av.open(io.BytesIO(data)) as container:
        assert container.duration / av.time_base > 40
    monkeypatch.setattr(audio, "MAX_HOURS", 20 / 3600)
    for source in (data, Pipe(data)):
        assert len(read_audio(source)) / RATE == pytest.approx(15, abs=0.3)
    for source in (data * 2, wav_bytes([TONE.repeat(6)])):
        with pytest.raises(gg.ArgumentError, match="over the limit"):
            audio.Recording(source)  # before anything is decoded
    with pytest.raises(gg.ArgumentError, match="over the limit"):
        read_audio(Pipe(data * 2))


@pytest.mark.parametrize("rates", [(48000, 22050), (22050, 48000)])
def test_raw_aac_whose_rate_changes(rates):
    parts = [encoded("adts", ("aac", tone(300 + 100 * i, 2, rate)), rate=rate) for i, rate in enumerate(rates)]
    samples = read_audio(b"".join(parts))
    assert pitches(samples) == [300, 300, 400, 400] and len(samples) / RATE == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize(
    ("codecs", "first_id"), [(["mp2"] * 8, "256"), (["mp2"], "400"), (["aac"], "256"), (["ac3"], "400")]
)
@pytest.mark.parametrize("is_last", [True, False])
def test_a_broadcast_whose_streams_change(codecs, first_id, is_last, caplog):
    first = encoded("mpegts", ("mp2", tone(300, 8)))
    second = encoded("mpegts", *[(codec, tone(400)) for codec in codecs], start=8, mpegts_start_pid=first_id)
    third = b"" if is_last else encoded("mpegts", ("mp2", tone(500)), start=10)
    assert pitches(read_audio(first + second + third)) == [300] * 8 + [400] * 2 + [500] * 2 * (not is_last)
    assert not caplog.records


def test_a_broadcast_through_a_pipe():
    second = encoded("mpegts", ("mp2", tone(400)), start=8, mpegts_start_pid="400")
    assert pitches(read_audio(Pipe(encoded("mpegts", ("mp2", tone(300, 8))) + second))) == [300] * 8 + [400] * 2


def test_a_broadcast_keeps_to_one_language_across_a_pause():
    parts = [encoded("mpegts", ("mp2", tone(300, 3)), ("mp2", tone(400, 3)), start=start) for start in (1, 6)]
    assert pitches(read_audio(b"".join(parts))) == [300] * 3 + [0] * 2 + [300] * 3


def test_a_broadcast_whose_sound_starts_late():
    with av.open(data := io.BytesIO(), "w", format="mpegts", options={"muxrate": "12000000"}) as container:
        stream = container.add_stream("mpeg2video", 25, width=32, height=32)
        for frame in [*(av.VideoFrame(32, 32) for _ in range(150)), None]:
            container.mux(stream.encode(frame))
    with pytest.raises(gg.FormatError, match="has no sound"):
        read_audio(data.getvalue())
    sound = encoded("mpegts", ("mp2", tone(400)), start=6, mpegts_start_pid="400")
    assert pitches(read_audio(data.getvalue() + sound)) == [0] * 6 + [400] * 2


def test_one_odd_recording_does_not_end_a_list(tmp_path, caplog, capsys):
    class Failing(Pipe):
        def __init__(self, data):
            self.file = io.BytesIO(data)

        def read(self, size):
            if self.file.tell() > 40 * RATE * 2:
                raise RuntimeError("the line was cut")
            return self.file.read(size)

    model_path, good = write_random_whisper(tmp_path / "a.bin"), wav_bytes([0 * TONE])
    odd = [b"", b"no sound", good[:20] + b"\x99\x99" + good[22:], TONE * np.nan]
    first, *failed, cut, last = gg.load(model_path).transcribe(
        [good, *odd, Failing(good[:40] + b"\xff" * 4 + bytes(10**7)), good]
    )
    assert (first.error, last.error, last.duration) == (None, None, 4) and "error" not in last.to_json()
    assert all(one.error in caplog.text and one.error in one.to_json() for one in [*failed, cut])
    assert "the line was cut" in cut.error and cut.duration >= 30

    paths = [tmp_path / f"{i}.wav" for i in range(4)]
    for path, data in zip(paths, [*odd[:3], good], strict=True):
        path.write_bytes(data)
    assert main(["transcribe", str(model_path), *map(str, paths), "-o", str(tmp_path / "out")]) == 1
    assert "3 of 4" in capsys.readouterr().err and os.listdir(tmp_path / "out") == ["3.txt"]


def test_a_huge_prompt_is_not_tokenized(tmp_path, monkeypatch):
    model = gg.load(write_random_whisper(tmp_path / "a.bin"))
    monkeypatch.delattr(gg.Tokenizer, "encode")
    with pytest.raises(gg.ArgumentError, match="over the limit"):
        model.transcribe(TONE, prompt="word " * 10**6)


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
