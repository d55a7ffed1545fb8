"""From sound files to Whisper's log-mel features."""

import functools
import itertools
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._checks import checked_array
from ggml_cy._errors import ArgumentError, DTypeError, FormatError, ShapeError
from ggml_cy._locks import delays_fork
from ggml_cy.models.extras import import_extra, open_input

RATE, FFT_SIZE, HOP = 16000, 400, 160
MAX_HOURS = 12  # samples take 230 MB an hour

Samples = NDArray[np.float32]


def _check_length(seconds: float, name: object) -> None:
    if seconds > MAX_HOURS * 3600:
        raise ArgumentError(f"{name} is over the limit of {MAX_HOURS} hours; split it")


def _decode(path: str | os.PathLike[str]) -> Samples:
    av, pieces, n_samples = import_extra("av", "audio"), [np.zeros(0, np.float32)], 0
    # A tag that is not UTF-8 would raise before PyAV 19, which no longer has the option.
    lenient_tags = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    with open_input(path) as file:
        if not file.peek(1):  # type: ignore[attr-defined]
            raise FormatError(f"{path} is empty")
        try:
            # With no protocols, a playlist cannot make FFmpeg open other files or URLs.
            with delays_fork:  # PyAV imports modules here
                container = av.open(file, "r", options={"protocol_whitelist": "none"}, **lenient_tags)
            with container:
                if not container.streams.audio:
                    raise FormatError(f"{path} has no sound")
                _check_length((container.duration or 0) / av.time_base, path)
                frames = container.decode(container.streams.best("audio") or container.streams.audio[0])
                for _, alike in itertools.groupby(frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)):
                    resampler = av.AudioResampler("flt", rate=RATE)
                    for frame in (done for one in itertools.chain(alike, [None]) for done in resampler.resample(one)):
                        pieces.append(frame.to_ndarray().reshape(frame.samples, -1).mean(1))
                        _check_length((n_samples := n_samples + frame.samples) / RATE, path)
        except av.FFmpegError as error:
            raise FormatError(f"{path} is not a sound or video file, or is damaged: {error.strerror}") from None
    return np.concatenate(pieces)


def read_audio(source: Any) -> Samples:
    """Mono samples at 16 kHz, from a path or from such an array."""
    samples = _decode(source) if isinstance(source, str | os.PathLike) else checked_array(source)
    if samples.dtype.kind != "f":
        raise DTypeError(f"expected a path, or samples as floats from -1 to 1, got {samples.dtype}")
    if samples.ndim != 1:
        raise ShapeError(f"expected one channel of samples, got shape {samples.shape}; average the channels first")
    _check_length(len(samples) / RATE, "the audio")
    if not -1e6 < samples.min(initial=0).item() <= samples.max(initial=0).item() < 1e6:
        raise ArgumentError("the samples include NaN, infinity or values far beyond -1 to 1")
    return samples.astype(np.float32, copy=False)


@functools.cache
def mel_filters(n_mels: int) -> NDArray[np.float32]:
    """(mels, frequencies): triangles of equal area on Slaney's scale, which is logarithmic from 1 kHz, or 15 mels."""
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / growth, n_mels + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * growth))
    frequencies = np.fft.rfftfreq(FFT_SIZE, 1 / RATE)
    triangles = [np.interp(frequencies, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0]) for i in range(n_mels)]
    return np.array(triangles, np.float32)


def log_mel(samples: Samples, n_mels: int, n_frames: int) -> NDArray[np.float32]:
    """(frames, mels), for samples that are padded with zeros to that many frames."""
    padded = np.pad(np.pad(samples, (0, n_frames * HOP - len(samples))), FFT_SIZE // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, FFT_SIZE)[::HOP][: min(n_frames, len(samples) // HOP + 3)]
    power = np.square(np.abs(np.fft.rfft(frames * np.hanning(FFT_SIZE + 1)[:-1].astype(np.float32))))
    levels = np.full((n_frames, n_mels), -10, np.float32)
    # Not `@`: the threads of NumPy's BLAS would go on spinning while the encoder needs the cores.
    levels[: len(frames)] = np.log10(np.einsum("tf,mf->tm", power, mel_filters(n_mels)).clip(1e-10))
    return (levels.clip(levels.max() - 8) + 4) / 4
