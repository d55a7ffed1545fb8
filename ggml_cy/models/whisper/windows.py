"""Where a recording has sound, and where it has pauses."""

import numpy as np
from numpy.typing import NDArray

from ggml_cy.media.audio import RATE, Samples

FRAME = RATE // 50  # samples in one of Whisper's timestamps
SILENCE = 1e-7  # mean square: 70 dB below full scale
N_BANDS, BAND_BINS, LOWEST_BIN = 16, 5, 2  # from 100 Hz to 4,100 Hz
SMOOTHED_FRAMES, SYLLABLE_FRAMES, PAUSE_FRAMES = 7, 5, 25
ABOVE_NOISE = 8  # times the power of a band's quietest moments. Steady noise stays below this
MARGIN = RATE // 5  # kept around a sound
LONG_GAP = 5 * RATE


def _frames(samples: Samples) -> Samples:
    return samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME)


def _moving_mean(values: NDArray[np.floating], length: int) -> NDArray[np.floating]:
    """Along the first axis, centred."""
    padded = np.pad(values, [(length // 2, length // 2)] + [(0, 0)] * (values.ndim - 1), "reflect")
    return np.lib.stride_tricks.sliding_window_view(padded, length, axis=0).mean(-1)


def sounding(samples: Samples) -> NDArray[np.intp]:
    """The start of each frame that stands out from the room's noise in some band of speech."""
    frames = _frames(samples)
    is_audible = frames.var(1) > SILENCE
    if is_audible.sum() * FRAME < RATE:  # too little to tell the noise by
        return is_audible.nonzero()[0] * FRAME
    spectra = np.fft.rfft(frames[is_audible] * np.hanning(FRAME).astype(np.float32))
    power = np.square(np.abs(spectra[:, LOWEST_BIN : LOWEST_BIN + N_BANDS * BAND_BINS]))
    bands = _moving_mean(power.reshape(len(power), N_BANDS, BAND_BINS).mean(2), SMOOTHED_FRAMES)
    stands_out = (bands > ABOVE_NOISE * np.percentile(bands, 2, axis=0)).any(1)
    return is_audible.nonzero()[0][stands_out] * FRAME


def is_steady(samples: Samples) -> bool:
    """Hiss, hum and fans keep their loudness, where syllables rise and fall. Differences weigh rumble down."""
    energies = _frames(np.diff(samples)).var(1)
    loudness = np.convolve(energies, np.ones(SYLLABLE_FRAMES), "valid") if energies.size else np.zeros(1)
    return bool(loudness.max() <= 2 * np.median(loudness))


def deepest_pause(samples: Samples, begin: int, end: int) -> int:
    """Its middle. A long pause, as between sentences, wins over a short one."""
    weights = np.bartlett(PAUSE_FRAMES)
    energies = np.pad(_frames(samples).var(1), PAUSE_FRAMES // 2, "maximum")
    loudness = np.convolve(energies, weights, "valid")
    first = min(max(begin // FRAME, 0), len(loudness) - 1)
    candidates = loudness[first : max(end // FRAME, first + 1)]
    return (first + len(candidates) - 1 - int(candidates[::-1].argmin())) * FRAME + FRAME // 2


def window_end(samples: Samples, sounds: NDArray[np.intp]) -> int | None:
    """Shortly into the first long gap between `sounds`, if there is one."""
    gaps = np.diff(sounds, append=len(samples))
    is_long = gaps >= LONG_GAP
    is_long[-1] |= gaps[-1] >= 2 * RATE
    return int(sounds[is_long.argmax()]) + RATE // 2 if is_long.any() else None


def tightened(sounds: NDArray[np.intp], start: int, end: int) -> tuple[int, int] | None:
    """A span without a second or more of quiet at either end, or None if it is long and all quiet."""
    inner = sounds[(sounds >= start + MARGIN) & (sounds < end - MARGIN)]  # the edges may catch a neighbour's sound
    if not inner.size:
        has_sound = ((sounds >= start) & (sounds < end)).any()
        is_short = end - start < RATE
        return (start, end) if has_sound or is_short else None
    first, last = int(inner[0]), int(inner[-1])
    if first - start >= RATE:
        start = first - MARGIN
    if end - last >= RATE:
        end = last + MARGIN
    return start, end
