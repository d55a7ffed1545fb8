import os
import signal

import pytest
from encoders import write_bert
from oracles import WHISPER
from published_onnx import silero
from tiny_models import TOOL_TEMPLATE, write_llama

import ggml_cy as gg

# A script starts its background jobs with Ctrl-C ignored, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["GGML_CY_BACKEND"] = "cpu"  # what the tests compare with, even where there is a GPU
os.environ["GGML_CY_VAD"] = "none"  # random weights are tested on noise. Tests with real speech name a detector


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GGML_CY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("models") / "tiny-llama")


@pytest.fixture(scope="session")
def tiny_gguf(checkpoint):
    path = checkpoint.parent / "tiny.gguf"
    gg.convert(checkpoint, path, quantize="f32")
    return path


@pytest.fixture(scope="session")
def tool_gguf(checkpoint):
    """A tiny model whose template has tools and reasoning."""
    folder = write_llama(checkpoint.parent / "with-tools", TOOL_TEMPLATE, ["<tool_call>", "</tool_call>"], 2000)
    gg.convert(folder, path := checkpoint.parent / "tools.gguf", quantize="f32")
    return path


@pytest.fixture
def model(tiny_gguf):
    return gg.load(tiny_gguf)


@pytest.fixture
def ctx():
    return gg.Context()


@pytest.fixture(scope="session")
def story():
    """Two minutes of synthetic speech, and the start of each sentence in seconds."""
    from speech import STORY, read_aloud

    return read_aloud(STORY)


@pytest.fixture(scope="session")
def opening(story):
    """Its first two sentences."""
    return story[0][: round(story[1][2] * 16000)]


@pytest.fixture(scope="session")
def whisper(story):  # without the oracles, nothing is downloaded
    return gg.load(WHISPER, vad=silero("silero_vad_16k_sequence.onnx"))


@pytest.fixture(scope="session")
def embedder_folder(tmp_path_factory):
    return write_bert(tmp_path_factory.mktemp("models") / "embedder")


@pytest.fixture(scope="session")
def reranker_folder(tmp_path_factory):
    return write_bert(tmp_path_factory.mktemp("models") / "reranker", is_reranker=True)
