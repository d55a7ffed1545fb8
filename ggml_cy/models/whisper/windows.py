"""Where a recording has sound, and where to cut it so that no word lies across the edge of a window."""

import numpy as np

from ggml_cy.models.whisper.audio import RATE, Samples

FRAME = RATE // 50
SILENCE = 1e-7  # mean square: 70 dB below full scale
PAUSE_FRAMES, SYLLABLE_FRAMES = 12, 5
SEARCHED = 8 * RATE  # before the furthest end of a window


def _energies(samples: Samples) -> Samples:
    return samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME).var(1)


def next_sound(samples: Samples, start: int) -> int:
    """`start` itself, unless a second or more of silence follows; then shortly before the next sound, or the end."""
    for begin in range(start, len(samples), 10 * RATE):
        if (audible := (_energies(samples[begin : begin + 10 * RATE]) > SILENCE).nonzero()[0]).size:
            sound = begin + int(audible[0]) * FRAME
            return start if sound - start < RATE else sound - RATE // 5
    return len(samples)


def is_steady(samples: Samples) -> bool:
    """Hiss, hum and fans keep their loudness, where syllables rise and fall. Differences weigh rumble down."""
    energies = _energies(np.diff(samples))
    loudness = np.convolve(energies, np.ones(SYLLABLE_FRAMES), "valid") if energies.size else np.zeros(1)
    return bool(loudness.max() <= 2 * np.median(loudness))


def window_end(samples: Samples, start: int, length: int) -> int:
    """The end of the recording if it is within reach, or else the middle of the quietest moment near the limit."""
    if start + length >= len(samples):
        return len(samples)
    begin = start + max(length - SEARCHED, length // 2)
    loudness = np.convolve(_energies(samples[begin : start + length]), np.ones(PAUSE_FRAMES), "valid")
    return begin + (len(loudness) - 1 - int(loudness[::-1].argmin()) + PAUSE_FRAMES // 2) * FRAME
