"""Damaged files of the kinds that Python code reads. Each loads and runs, or raises one of our errors."""

import contextlib
import json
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
@pytest.mark.slow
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
@pytest.mark.slow
def test_whisper_with_wrong_counts(whisper_file, changes, cut):
    path, original, places = whisper_file
    data = bytearray(original)
    for choice, word in changes:
        struct.pack_into("<I", data, place := places[choice % len(places)], word)
    path.unlink()  # it may still be mapped
    path.write_bytes(data[:place] if cut else data)
    with pytest.raises(gg.Error) if cut else contextlib.suppress(gg.Error):
        gg.load(path, progress=False).transcribe(np.sin(np.arange(8000.0) ** 1.5))


def test_names_from_files_cannot_drive_a_terminal(tmp_path, tiny_gguf, caplog):
    caplog.set_level("DEBUG", "ggml_cy")
    path, name, good = tmp_path / "hostile.gguf", "\x1b]0;x\a\x9b", gg.GGUF(tiny_gguf)
    changes = [({name: np.ones(1)}, {}), ({}, {"general.architecture": name}), ({}, {"tokenizer.ggml.model": name})]
    changes.append(({}, {"tokenizer.chat_template": "{{ raise_exception('" + name + "') }}"}))
    for tensors, metadata in changes:
        gg.write_gguf(path, {**good.tensors, **tensors}, good.typed_metadata() | metadata)
        with pytest.raises(gg.Error, match=r"\\x1b\]0;x") as failure:
            gg.load(path).chat([{"role": "user", "content": "Hi"}])
        assert str(failure.value).isprintable()
    gg.write_gguf(path, {name: np.ones(9)})
    path.write_bytes(path.read_bytes().replace(name.encode() + b"\1", name.encode() + b"\7"))  # its count of axes
    with pytest.raises(gg.FormatError, match=r"\\x1b\]0;x") as failure:
        gg.GGUF(path)
    assert str(failure.value).isprintable() and "".join(caplog.messages).isprintable() and caplog.messages


@pytest.mark.parametrize("shard", ["../other/model.safetensors", "/etc/passwd", "a\0b"])
def test_an_index_cannot_name_other_paths(tmp_path, checkpoint, shard):
    (tmp_path / "config.json").write_bytes((checkpoint / "config.json").read_bytes())
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": shard}}))
    with pytest.raises(gg.FormatError, match="outside its folder"):
        gg.load(tmp_path)
