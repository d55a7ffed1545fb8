"""Recordings for the tests and benchmarks: a synthetic reading, sound files, and Whisper in whisper.cpp's format."""

import difflib
import json
import re
import struct
from pathlib import Path

import av
import numpy as np
import safetensors.numpy
from oracles import WHISPER, need

from ggml_cy.models.whisper.search import Goal

RATE = 16000
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
STORY = (
    "The village stood at the end of a long and narrow valley. Every morning the baker opened his shop before the sun "
    "came up. Children ran down the hill to catch the yellow bus. An old woman sold flowers beside the stone bridge. "
    "In the spring the river grew wide and covered the lower fields. Farmers moved their animals to higher ground. "
    "Nobody could remember a year without some kind of flood. One evening a stranger arrived with a heavy wooden box. "
    "He asked for a room and paid for the whole month in advance. During the day he walked along the water and made "
    "careful drawings. At night a small lamp burned in his window until very late. People began to wonder what he was "
    "looking for. The teacher thought that he must be writing a book. The doctor believed that he was searching for "
    "gold. After three weeks he called a meeting in the town hall. He opened the box and took out a model of a great "
    "wall. It would hold back the water and keep every house dry. Some of the younger men laughed at the idea. Others "
    "worried about how much money it would cost. They talked until midnight without reaching any agreement. Then the "
    "rain started again and did not stop for six days. The water climbed the steps of the church and entered the "
    "school. When it finally went down, everyone had changed their mind. Work began in the middle of the summer. "
    "Horses pulled large rocks from the side of the mountain. Even the smallest children carried sand in little "
    "buckets. By the first snow the wall was taller than a man. The following year the river rose as it always had. "
    "Families gathered on the hill and watched in silence. Not a single drop reached the streets below. They wanted to "
    "thank the stranger, but his room was already empty. On the table he had left a map of another valley. The baker "
    "still keeps it in a frame above his door. Visitors often ask him to tell the story. He is always happy to begin "
    "again from the start."
)
OPENING = " ".join(STORY.split()[:24])


def read_aloud(text, voice=VOICE, pace=1.1, pause=RATE // 4):
    """Samples from a Piper voice, without its random variation, and each sentence's start in seconds."""
    from huggingface_hub import hf_hub_download

    piper = need("piper")
    voice = piper.PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", voice + end) for end in ("", ".json")))
    sentences = []
    for chunk in voice.synthesize(text, piper.SynthesisConfig(noise_scale=0, noise_w_scale=0, length_scale=pace)):
        sentences.append(np.pad(resampled(chunk.audio_float_array, chunk.sample_rate, RATE) / 2, (0, pause)))
    return np.concatenate(sentences), np.cumsum([0, *map(len, sentences[:-1])]) / RATE


def resampled(samples, rate, wanted):
    length = len(samples) * wanted // rate
    return (np.fft.irfft(np.fft.rfft(samples), length) * length / len(samples)).astype(np.float32)


def words(text):
    return re.findall(r"[a-z]+", text.lower())


def mistakes(heard, said):
    """The runs of words that differ."""
    heard, said = words(heard), words(said)
    changes = difflib.SequenceMatcher(None, said, heard, autojunk=False).get_opcodes()
    return [(said[a:b], heard[c:d]) for kind, a, b, c, d in changes if kind != "equal"]


def write_sound(path, samples, codec, rate, layout):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, layout=layout)
        channels = np.tile(resampled(samples, RATE, rate), (av.AudioLayout(layout).nb_channels, 1))
        frame = av.AudioFrame.from_ndarray(channels, "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


def write_whisper_cpp(path, model=WHISPER):
    """In F16."""
    from huggingface_hub import hf_hub_download

    from ggml_cy.models.whisper.files import RENAMES

    filters = need("transformers").WhisperFeatureExtractor().mel_filters.T
    vocabulary = json.loads(Path(hf_hub_download(WHISPER, "vocab.json")).read_bytes())
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    byte_of = {chr(byte): byte for byte in visible} | {chr(256 + i): byte for i, byte in enumerate(hidden)}
    config = json.loads(Path(hf_hub_download(model, "config.json")).read_bytes())
    sizes = config["d_model"], config["encoder_attention_heads"], config["encoder_layers"]
    with path.open("wb") as file:
        file.write(b"lmgg" + struct.pack("<13i", 51865, 1500, *sizes, 448, *sizes, 80, 1, *filters.shape))
        file.write(filters.astype("<f4").tobytes() + struct.pack("<i", 50257))
        for token in sorted(vocabulary, key=vocabulary.get)[:50257]:
            file.write(struct.pack("<i", len(token)) + bytes(map(byte_of.get, token)))
        for name, values in safetensors.numpy.load_file(hf_hub_download(model, "model.safetensors")).items():
            for pattern, replacement in RENAMES.items():
                name = re.sub(pattern, replacement, name)
            file.write(tensor_record(name, values))
    return path


def tensor_record(name, values):
    is_half = values.ndim > 1 and "positional" not in name
    shape = values.shape + (1,) * ("conv" in name and values.ndim == 1)
    head = struct.pack(f"<{3 + len(shape)}i", len(shape), len(name), is_half, *shape[::-1]) + name.encode()
    return head + values.astype("<f2" if is_half else "<f4").tobytes()


def finished(model, work):
    """The result of some work on a window."""
    return model._decoder.queue.run([work])[0]


def beams_and_their_logits(model, samples, n_beams, n_tokens):
    """Work that gives the window, and the logits after each run of tokens that a beam had. Nothing ever ends."""
    window, seen = (yield from model._decoder.open(samples)), {}

    def note(logits, tokens):
        seen[tokens] = logits.copy()

    yield from window.search_beams(Goal([1, 2], note, -1, n_tokens), n_beams)
    return window, seen


def write_random_whisper(path, n_tokens=51865, n_encoders=1, n_decoders=1, text_length=8):
    """In whisper.cpp's format, with a width of 4 and windows of two seconds."""
    shapes = {"encoder.positional_embedding": (100, 4), "decoder.positional_embedding": (text_length, 4)}
    layers = {"encoder.conv1": (4, 2, 3), "encoder.conv2": (4, 4, 3), "encoder.ln_post": (4,), "decoder.ln": (4,)}
    decoders = [f"decoder.blocks.{i}" for i in range(n_decoders)]
    blocks = [f"encoder.blocks.{i}" for i in range(n_encoders)] + decoders
    for name in [f"{block}.attn" for block in blocks] + [f"{block}.cross_attn" for block in decoders]:
        layers |= {f"{name}.{part}": (4, 4) for part in ("query", "key", "value", "out")} | {f"{name}_ln": (4,)}
    for name in (f"{block}.mlp" for block in blocks):
        layers |= {f"{name}.0": (4, 4), f"{name}.2": (4, 4), f"{name}_ln": (4,)}
    shapes |= {f"{name}.weight": shape for name, shape in layers.items()} | {f"{name}.bias": (4,) for name in layers}
    shapes["decoder.token_embedding.weight"] = (n_tokens, 4)
    tokens = [bytes([i]) for i in range(256)] + [b" %d" % i for i in range(256, 50257)]
    random = np.random.default_rng(0)
    parts = [
        b"lmgg",
        struct.pack("<14i", n_tokens, 100, 4, 2, n_encoders, text_length, 4, 2, n_decoders, 2, 1, 0, 0, len(tokens)),
    ]
    parts += [struct.pack("<i", len(token)) + token for token in tokens]
    parts += [tensor_record(name, random.standard_normal(shape)) for name, shape in shapes.items()]
    path.write_bytes(b"".join(parts))
    return path
