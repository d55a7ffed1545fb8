"""Whisper's log-mel features."""

import functools

import numpy as np
from numpy.typing import NDArray

from ggml_cy.media.audio import RATE, Samples

FFT_SIZE, HOP = 400, 160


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
    padded = np.pad(samples, (0, n_frames * HOP - len(samples)))
    padded = np.pad(padded, FFT_SIZE // 2, "reflect")
    n_sounding = min(n_frames, len(samples) // HOP + 3)  # the later frames hold only zeros
    frames = np.lib.stride_tricks.sliding_window_view(padded, FFT_SIZE)[::HOP][:n_sounding]
    taper = np.hanning(FFT_SIZE + 1)[:-1].astype(np.float32)
    power = np.square(np.abs(np.fft.rfft(frames * taper)))
    levels = np.full((n_frames, n_mels), -10, np.float32)
    # Not `@`: the threads of NumPy's BLAS would go on spinning while the encoder needs the cores.
    levels[: len(frames)] = np.log10(np.einsum("tf,mf->tm", power, mel_filters(n_mels)).clip(1e-10))
    return (levels.clip(levels.max() - 8) + 4) / 4
