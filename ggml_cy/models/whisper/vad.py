"""Voice activity detection, by Silero's network. Its weights are not a part of ggml-cy."""

import functools
import importlib.util
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import Error, FormatError, MissingFileError
from ggml_cy.formats.hub.client import HubModel
from ggml_cy.formats.hub.downloads import fetch_file
from ggml_cy.formats.sources import fetch_named_file
from ggml_cy.importers import InferenceSession
from ggml_cy.media.audio import RATE, Samples

ON_THE_HUB = HubModel("onnx-community/silero-vad", "onnx/model.onnx")
IN_THE_PACKAGE = ("silero_vad_16k_sequence.onnx", "silero_vad.onnx")  # the faster first
STEP, CONTEXT = 512, 64  # samples that a frame adds, and the earlier ones that it also has
MOST_AT_ONCE = 128  # frames
SURE, POSSIBLE = 0.4, 0.1  # a run of frames that may be speech is speech if one of them surely is
MARGIN_FRAMES = 10  # kept around speech
USUAL_PEAK, MOST_GAIN = 0.5, 300

Flags = NDArray[np.bool_]


class VoiceDetector:
    """Either of the two forms that Silero publishes: for a sequence of frames, or for one at a time."""

    def __init__(self, path: Path) -> None:
        session = InferenceSession(path, n_threads=1)
        names = {one.name for one in session.get_inputs()}
        if names not in ({"input", "h", "c"}, {"input", "state", "sr"}):
            raise FormatError(f"{path} is not Silero's detector, version 5 or later")
        self._function, self._takes_sequences = session.function, "h" in names

    def _of_frames(self, frames: Samples, state: Samples) -> tuple[Samples, Samples]:
        if not self._takes_sequences:
            return self._function(input=frames, state=state, sr=RATE)
        chances, h, c = self._function(input=frames, h=state[:1], c=state[1:])
        return chances, np.concatenate([h, c])

    def chances(self, samples: Samples, state: Samples | None = None) -> tuple[Samples, Samples]:
        """Of speech in each whole frame after the first CONTEXT samples, and the state to go on from."""
        state = np.zeros((2, 1, 128), np.float32) if state is None else state
        n_frames, parts, first = (len(samples) - CONTEXT) // STEP, [np.zeros(0, np.float32)], 0
        while first < n_frames:
            most = min(n_frames - first, MOST_AT_ONCE) if self._takes_sequences else 1
            count = 1 << (most.bit_length() - 1)  # so that a few plans serve every length
            frames = np.lib.stride_tricks.sliding_window_view(samples, CONTEXT + STEP)[first * STEP :: STEP]
            chances, state = self._of_frames(frames[:count], state)
            parts.append(chances.ravel())
            first += count
        return np.concatenate(parts), state

    def is_near_speech(self, samples: Samples, places: NDArray[np.intp]) -> Flags:
        """For each of some places in the samples."""
        padded = np.pad(samples * gain_for(float(np.abs(samples).max(initial=0))), (CONTEXT, STEP))
        chances, _ = self.chances(padded)
        runs = np.cumsum(chances < POSSIBLE)
        is_speech = (chances >= POSSIBLE) & np.isin(runs, runs[chances >= SURE])
        nearby = np.convolve(is_speech, np.ones(2 * MARGIN_FRAMES + 1))[MARGIN_FRAMES:]
        return nearby[places // STEP] > 0


def gain_for(peak: float) -> np.float32:
    """The network misses very quiet speech."""
    return np.float32(np.clip(USUAL_PEAK / max(peak, 1e-9), 1, MOST_GAIN))


def _default_file(may_download: bool) -> Path:
    package = importlib.util.find_spec("silero_vad")  # importing it would import PyTorch
    for name in IN_THE_PACKAGE:
        if package and package.origin and (path := Path(package.origin).parent / "data" / name).is_file():
            return path
    assert ON_THE_HUB.file
    if may_download:
        return fetch_file(ON_THE_HUB, ON_THE_HUB.file, progress=False)
    if not (cached := ON_THE_HUB.cached(ON_THE_HUB.file)):
        raise MissingFileError("it has not been downloaded")
    return cached


@functools.cache
def _default_detector(may_download: bool) -> VoiceDetector | None:
    try:
        return VoiceDetector(_default_file(may_download))
    except Error as error:
        logging.getLogger("ggml_cy").warning(
            "music and noise may get words, as there is no detector of speech (%s). "
            "To have one: pip install --no-deps silero-vad",
            error,
        )
        return None


def detector_for(vad: Any) -> VoiceDetector | None:
    """`vad` is the option of `load`."""
    if vad in ("auto", "local") and (named := os.environ.get("GGML_CY_VAD")):
        vad = None if named.lower() == "none" else named
    if vad in ("auto", "local"):
        return _default_detector(may_download=vad == "auto")
    return None if vad is None else VoiceDetector(fetch_named_file(vad, "vad", progress=False))
