import pytest
from tiny_models import TOOL_TEMPLATE, write_llama

import ggml_cy as gg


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
