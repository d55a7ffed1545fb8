"""Damaged files of the kinds that Python code reads. Each loads and runs, or raises one of our errors."""

import contextlib
import os
import struct

import numpy as np
import pytest
from darknet import write_random_weights
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from speech import write_random_whisper

import ggml_cy as gg
from ggml_cy.models.yolo.network import read_darknet

EFFORT = int(os.environ.get("GGML_CY_TEST_EFFORT", "1"))
words = st.sampled_from([0, 1, 2, 3, 4, 5, 8, 64, 255, 2000, 51864, 51866, 2**16, 2**31 - 1, 2**31, 2**32 - 1])


def examples(count):
    return settings(
        max_examples=count * EFFORT,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


@pytest.fixture(scope="module")
def darknet_file(tmp_path_factory):
    path = write_random_weights(tmp_path_factory.mktemp("darknet") / "random.weights")
    return path, path.read_bytes()[20:]


@examples(25)
@given(version=st.tuples(words, words, words), count=st.sampled_from([4, 8, 0, 12]), extra=st.sampled_from([0, -4, 1]))
def test_darknet_takes_exactly_the_files_of_the_right_size(darknet_file, version, count, extra):
    path, floats = darknet_file
    path.write_bytes((struct.pack("<3I", *version) + bytes(count) + floats + b"\0")[: extra - 1 or None])
    if count + extra != (8 if version[0] * 10 + version[1] >= 2 else 4):
        with pytest.raises(gg.FormatError, match="incomplete, or for another network"):
            read_darknet(path)
    elif not extra:
        assert b"".join(weight.read().tobytes() for weight in read_darknet(path)[1].values()) == floats


@examples(100)
@given(start=st.binary(max_size=40))
def test_a_scrap_is_refused(tmp_path, start):
    for name, magic in ("scrap.weights", b""), ("scrap.bin", b"lmgg" + struct.pack("<I", 51865)):
        (tmp_path / name).write_bytes(magic + start)
        with pytest.raises(gg.FormatError):
            gg.load(tmp_path / name)


@pytest.fixture(scope="module")
def whisper_file(tmp_path_factory):
    path = write_random_whisper(tmp_path_factory.mktemp("whisper") / "random.bin")
    data = path.read_bytes()
    tensors = data.index(b"encoder.positional_embedding") - 20
    # The header, the first tokens, and the counts before each tensor's name.
    names = [at for at in range(tensors, len(data)) if data[at : at + 8] in (b"encoder.", b"decoder.")]
    return path, data, [*range(4, 80, 4)] * 8 + [at + shift for at in names for shift in range(-24, 12, 4)]


@examples(40)
@given(changes=st.lists(st.tuples(st.integers(0, 10**4), words), min_size=1, max_size=2), cut=st.booleans())
def test_whisper_with_wrong_counts(whisper_file, changes, cut):
    path, original, places = whisper_file
    data = bytearray(original)
    for choice, word in changes:
        struct.pack_into("<I", data, place := places[choice % len(places)], word)
    path.unlink()  # it may still be mapped
    path.write_bytes(data[:place] if cut else data)
    with pytest.raises(gg.Error) if cut else contextlib.suppress(gg.Error):
        gg.load(path, progress=False).transcribe(np.sin(np.arange(8000.0) ** 1.5))
