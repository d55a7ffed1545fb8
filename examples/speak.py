"""Speak a sentence with a Piper voice, which is an ONNX file. The piper-tts package only turns text into phonemes.

python examples/speak.py "The village stood at the end of a valley." village.wav
"""

import json
import sys
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from piper.phonemize_espeak import EspeakPhonemizer

import ggml_cy as gg

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def speak(text: str, path: str) -> None:
    voice = gg.from_onnx(hf_hub_download(VOICES, VOICE), seed=0)
    config = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_text("utf-8"))
    numbers = config["phoneme_id_map"]
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    with wave.open(path, "wb") as file:
        file.setparams((1, 2, config["audio"]["sample_rate"], 0, "NONE", ""))
        for phonemes in EspeakPhonemizer().phonemize(config["espeak"]["voice"], text):
            # ^ and $ mark the ends of a sentence, and _ lies between its phonemes.
            ids = [numbers[one][0] for one in "_".join(["^", *phonemes, "$"]) if one in numbers]
            samples = voice(input=[ids], input_lengths=[len(ids)], scales=scales)
            file.writeframes((samples.clip(-1, 1) * 32767).astype(np.int16).tobytes())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    speak(*sys.argv[1:])
