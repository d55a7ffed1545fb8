"""Reading files and arrays as mono samples at 16 kHz, a piece at a time."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.checks import checked_array, checked_count
from ggml_cy._base.errors import ArgumentError, DTypeError, FormatError, ShapeError
from ggml_cy.media.containers import Media
from ggml_cy.media.extras import blaming_the_file, import_extra, is_file, name_of, open_input

RATE = 16000
MAX_HOURS, MAX_CHANNELS = 12, 8
PIECE_SECONDS, LIVE_PIECE_SECONDS = 2, 0.05
LIVE_OPTIONS = {"probesize": "32768", "analyzeduration": "500000", "max_size": "4096"}  # or FFmpeg waits for seconds
INT16_FULL_SCALE = 32768
DRIFT = 0.1  # seconds that the samples may differ from the file's clock
LONGEST_OVERLAP, LONGEST_GAP = 1, 3600  # beyond these, the clock has been reset, as where files are joined
# By FFmpeg's names. In other formats, it may guess the length from the first packets' bit rate or from the clock.
STATES_ITS_LENGTH = ("wav", "w64", "aiff", "flac", "mov,mp4,m4a,3gp,3g2,mj2")
HAS_NO_CLOCK = ("aac", "loas")  # FFmpeg makes one up, which runs at a wrong speed once the sample rate changes

Samples = NDArray[np.float32]


def _check_length(seconds: float, name: str) -> None:
    if seconds > MAX_HOURS * 3600:
        raise ArgumentError(f"{name} is over the limit of {MAX_HOURS} hours; split it")


def _check_values(values: NDArray[Any], name: str) -> None:
    if values.dtype.kind == "f" and not -1e6 < values.min(initial=0).item() <= values.max(initial=0).item() < 1e6:
        raise ArgumentError(f"the samples of {name} include NaN, infinity or values far beyond -1 to 1")


def mixed_down(channels: Samples) -> Samples:
    """The mean of (samples, channels) or, if they cancel out as when one is wired backwards, the loudest."""
    n_channels = channels.shape[1]
    if n_channels == 1:
        return channels[:, 0]
    mean, energies = np.einsum("tc->t", channels) / np.float32(n_channels), np.einsum("tc,tc->c", channels, channels)
    unrelated = energies.sum() / n_channels**2  # the energy of the mean of channels that have nothing in common
    return mean if np.square(mean).sum() >= unrelated / 2 else channels[:, energies.argmax()]


def _resampled(av: Any, frames: Iterable[Any]) -> Iterator[Samples]:
    """As (samples, channels)."""
    resampler = av.AudioResampler("flt", rate=RATE)
    for frame in itertools.chain(frames, [None]):
        if frame is not None:
            frame.pts = None
        for done in resampler.resample(frame):
            yield done.to_ndarray().reshape(done.samples, -1)


def _in_pieces(parts: Iterable[Samples], seconds: float) -> Iterator[Samples]:
    held, n_held = list[Samples](), 0
    for part in parts:
        held.append(part)
        if (n_held := n_held + len(part)) >= seconds * RATE:
            yield np.concatenate(held)
            held, n_held = [], 0
    if held:
        yield np.concatenate(held)


def _on_the_clock(frames: Iterable[Any], origin: float) -> Iterator[tuple[float, Any]]:
    """Each frame that is played, with the seconds of silence so far. `origin` is the time that a player calls 0."""
    played = silence = 0.0
    for frame in frames:
        lag = 0 if frame.time is None else frame.time - origin - played - silence
        if not -LONGEST_OVERLAP < lag < LONGEST_GAP:
            origin += lag
        elif lag > DRIFT:
            silence += lag
        elif lag < -max(DRIFT, frame.samples / frame.sample_rate):
            continue
        played += frame.samples / frame.sample_rate
        yield silence, frame


def checked_rate(source: object, sample_rate: int | None) -> int | None:
    """That of an array, or None for a file."""
    if not is_file(source):
        return RATE if sample_rate is None else checked_count(sample_rate, "sample_rate", 1000, 768000)
    if sample_rate is not None:
        raise ArgumentError("sample_rate is for arrays; a file says its own")
    return None


def _checked_channels(array: NDArray[Any]) -> NDArray[Any]:
    """As (samples, channels)."""
    if array.dtype.kind != "f" and array.dtype.name not in ("int16", "int32"):
        raise DTypeError(f"expected a file, or samples as floats, int16 or int32; got {array.dtype}")
    if array.ndim == 2 and 0 < len(array) < array.shape[1]:
        array = array.T
    channels = array[:, None] if array.ndim == 1 else array
    if channels.ndim != 2 or not 0 < channels.shape[1] <= MAX_CHANNELS:
        raise ShapeError(f"expected samples of up to {MAX_CHANNELS} channels, got shape {array.shape}")
    return channels


def _as_mono(channels: NDArray[Any]) -> Samples:
    full_scale = np.float32(1 if channels.dtype.kind == "f" else 2 ** (8 * channels.itemsize - 1))
    return mixed_down(channels.astype(np.float32) / full_scale)


def _at_our_rate(pieces: Iterator[Samples], rate: int) -> Iterator[Samples]:
    if rate == RATE:
        return pieces
    av = import_extra("av", "audio")

    def frame_of(samples: Samples) -> Any:
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
        frame.sample_rate = rate
        return frame

    return map(mixed_down, _resampled(av, map(frame_of, filter(len, pieces))))


def live_pieces(chunks: Iterable[Any], sample_rate: int | None) -> Iterator[Samples]:
    """Each is handed on as soon as it comes."""
    if is_file(chunks) or isinstance(chunks, np.ndarray) or not isinstance(chunks, Iterable):
        raise DTypeError(f"expected an iterable of arrays of samples, got {type(chunks).__name__}")

    def checked(chunk: Any) -> Samples:
        if isinstance(chunk, bytes):
            raise DTypeError("a chunk must be an array; for 16-bit samples, use np.frombuffer(chunk, np.int16)")
        channels = _checked_channels(checked_array(chunk))
        _check_values(channels, "the audio")
        return _as_mono(channels)

    return _at_our_rate(map(checked, chunks), checked_rate(chunks, sample_rate) or RATE)


class Recording:
    """A source of sound, which is read forwards. It holds only the samples from the last `read`'s start on."""

    def __init__(self, source: Any, sample_rate: int | None = None, *, is_live: bool = False) -> None:
        self._is_live, self._piece_seconds = is_live, LIVE_PIECE_SECONDS if is_live else PIECE_SECONDS
        self.seconds: float | None = None  # by the file's header, which may be wrong
        self.n_read = 0
        self._held, self._closer = np.zeros(0, np.float32), contextlib.ExitStack()
        if rate := checked_rate(source, sample_rate):
            self._pieces = self._open_array(checked_array(source), rate)
        else:
            with self._closer:
                self._pieces = self._open_file(source)
                self._closer = self._closer.pop_all()

    def close(self) -> None:
        self._pieces = iter(())
        self._closer.close()

    def _open_array(self, array: NDArray[Any], rate: int) -> Iterator[Samples]:
        channels = _checked_channels(array)
        self.seconds = len(channels) / rate
        _check_length(self.seconds, "the audio")
        _check_values(channels, "the audio")
        starts = range(0, len(channels), PIECE_SECONDS * rate)
        return _at_our_rate((_as_mono(channels[i : i + starts.step]) for i in starts), rate)

    def _open_file(self, source: Any) -> Iterator[Samples]:
        av, name = import_extra("av", "audio"), name_of(source)
        file = self._closer.enter_context(open_input(source))
        with blaming_the_file(f"{name} is not a sound or video file, or is damaged"):
            options = LIVE_OPTIONS if self._is_live else {}
            media = self._closer.enter_context(contextlib.closing(Media(av, file, name, "audio", **options)))
            if media.stream is None:
                raise FormatError(f"{name} has no sound")
            if media.seconds > MAX_HOURS * 3600 and media.format not in STATES_ITS_LENGTH:
                if media.is_seekable:
                    media.measure(MAX_HOURS * 3600)
                else:
                    media.seconds = 0
        _check_length(media.seconds, name)
        self.seconds = media.seconds or None
        if media.format in HAS_NO_CLOCK:
            return self._decoded(av, ((0.0, frame) for frame in media.frames()), name)
        return self._decoded(av, _on_the_clock(media.frames(), media.origin), name)

    def _decoded(self, av: Any, timed_frames: Iterator[tuple[float, Any]], name: str) -> Iterator[Samples]:
        def kind_of(timed: tuple[float, Any]) -> tuple[Any, ...]:
            silence, frame = timed
            return silence, frame.format.name, frame.layout.name, frame.sample_rate

        n_silent = 0
        with blaming_the_file(f"the sound of {name} cannot be converted"):
            for (silence, *_), alike in itertools.groupby(timed_frames, kind_of):
                while n_due := min(round(silence * RATE) - n_silent, PIECE_SECONDS * RATE):
                    n_silent += n_due
                    yield np.zeros(n_due, np.float32)
                for channels in _in_pieces(_resampled(av, (frame for _, frame in alike)), self._piece_seconds):
                    _check_length(self.n_read / RATE, name)
                    _check_values(channels, name)
                    yield mixed_down(channels)

    def pieces(self) -> Iterator[Samples]:
        """In place of `read`: all of it, as it comes."""
        return self._pieces

    def read(self, start: int, length: int) -> Samples:
        """Fewer than `length` samples only at the end."""
        parts, first = [self._held], self.n_read - len(self._held)
        while self.n_read < start + length and (piece := next(self._pieces, None)) is not None:
            parts.append(piece)
            self.n_read += len(piece)
        self._held = np.concatenate(parts)[start - first :]
        return self._held[:length]


def read_audio(source: Any, sample_rate: int | None = None) -> Samples:
    """All of it at once."""
    with contextlib.closing(Recording(source, sample_rate)) as recording:
        return recording.read(0, 2**62)


def levelled(samples: Samples) -> Samples:
    """Floats are often left on the scale of 16-bit integers, where Whisper hears nothing."""
    peak = float(np.abs(samples).max(initial=0))
    if peak <= 8:
        return samples
    looks_like_int16 = 1000 < peak <= INT16_FULL_SCALE
    return samples / np.float32(INT16_FULL_SCALE if looks_like_int16 else peak)
