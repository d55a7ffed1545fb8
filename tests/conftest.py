import pytest
from tiny_models import write_llama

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


@pytest.fixture
def model(tiny_gguf):
    return gg.load(tiny_gguf)


@pytest.fixture
def ctx():
    return gg.Context()
