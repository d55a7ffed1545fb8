"""What differs between systems underneath must look the same from above. test_windows.py has what only Windows has."""

import json
import os
import shutil
import site
import struct
import subprocess
import sys
import sysconfig
import threading
import types

import numpy as np
import pytest
from oracles import need
from support import constant, normal, run, soon
from systems import ctrl_c_after, write_sparse

import ggml_cy as gg
from ggml_cy._base.locks import interruptibly
from ggml_cy.cli import main
from ggml_cy.formats.checkpoint import read_shard
from ggml_cy.formats.conversion import cache
from ggml_cy.models.fingerprints import _Walk

FAR = 2**32 + 64  # an offset that is small again when cut to 32 bits
FOREIGN = "模型 é Ж 🙂"  # in no one code page


@pytest.mark.parametrize("number", [2**31, 2**32 + 5, 2**40 + 1, 2**63 - 1, -(2**31) - 1, -(2**63)])
def test_integers_have_64_bits(number, tmp_path):
    values = np.array([number, number ^ 1, number % 2**32 // 2], np.int64)
    x = constant(values)
    results = gg.compute(x == number, x < number, gg.maximum(x, number))
    np.testing.assert_equal(results, (values == number, values < number, np.maximum(values, number)))
    gg.write_gguf(tmp_path / "a.gguf", metadata={"number": number})
    assert gg.GGUF(tmp_path / "a.gguf").metadata["number"] == number


def test_sizes_have_64_bits():
    rows = gg.broadcast_to(constant([1.0, 2.0, 3.0]), (FAR, 3))
    assert rows.shape == (FAR, 3) and rows.size == 3 * FAR and rows[2**31 :].shape == (FAR - 2**31, 3)
    assert gg.compute(rows[FAR - 2 :].sum())[0] == 12
    assert gg.Context().input((2**33, 2)).reshape(-1).nbytes == 2**36
    with pytest.raises(gg.BoundsError):
        rows[FAR]


def test_a_tensor_beyond_4_gib(tmp_path):
    values = normal(3, 32)
    header = b"GGUF" + struct.pack("<IQQ", 3, 2, 0)
    header += struct.pack("<Q4sIQIQ", 4, b"hole", 1, FAR // 4, 0, 0)
    header += struct.pack("<Q3sIQQIQ", 3, b"far", 2, 32, 3, 0, FAR)
    start = len(header) + -len(header) % 32
    write_sparse(tmp_path / "far.gguf", {0: header, start + FAR - 4: np.float32(7), start + FAR: values})
    with gg.GGUF(tmp_path / "far.gguf") as file:
        hole, far = file.tensors.values()
    assert hole.nbytes == FAR and hole.numpy()[-2:].tolist() == [0, 7] and gg.compute(hole[-2:] + 1)[0].sum() == 9
    np.testing.assert_array_equal(gg.compute(far * 2)[0], values * 2)


def test_a_checkpoint_beyond_4_gib(tmp_path):
    values = normal(3, 32)
    hole = {"dtype": "U8", "shape": [FAR], "data_offsets": [0, FAR]}
    far = {"dtype": "F32", "shape": [3, 32], "data_offsets": [FAR, FAR + values.nbytes]}
    header = json.dumps({"hole": hole, "far": far}).encode()
    write_sparse(tmp_path / "far", {0: struct.pack("<Q", len(header)) + header, 8 + len(header) + FAR: values})
    np.testing.assert_array_equal(read_shard(tmp_path / "far")["far"].read(), values)


@pytest.mark.long
def test_writing_beyond_4_gib(tmp_path):
    values, path = normal(3, 32), tmp_path / "large.gguf"
    hole = gg.PendingTensor((FAR,), "i8", lambda: np.zeros(FAR, np.uint8))
    gg.write_gguf(path, {"hole": hole, "far": values})
    np.testing.assert_array_equal(need("gguf").GGUFReader(path).tensors[1].data, values)
    assert path.stat().st_size > FAR
    path.unlink()


def test_paths_outside_ascii(checkpoint, model, tmp_path, monkeypatch):
    folder = shutil.copytree(checkpoint, tmp_path / FOREIGN)
    monkeypatch.setenv("GGML_CY_CACHE", str(tmp_path / f"cache of {FOREIGN}"))
    expected = model.logits([5, 6])
    np.testing.assert_array_equal(gg.load(folder, quantize="f32").logits([5, 6]), expected)
    assert [entry.source for entry in cache.entries()] == [str(folder)]

    done = run("convert", folder, "-o", output := folder / f"{FOREIGN}.gguf", "--type", "f32", check=True)
    assert FOREIGN in done.stderr and output.name in os.listdir(folder)
    np.testing.assert_array_equal(gg.load(output).logits([5, 6]), expected)
    with pytest.raises(gg.MissingFileError, match=FOREIGN):
        gg.GGUF(folder / "absent.gguf")
    with pytest.raises(gg.FileError, match="directory"):
        gg.GGUF(folder)


def test_a_mapped_file_is_replaced_and_its_tensors_stay(tmp_path):
    path, kept = tmp_path / "a.gguf", []
    for number in range(3):
        gg.write_gguf(path, {"w": np.full(100_000, number, np.float32)})
        kept.append(gg.GGUF(path).tensors["w"])
    gg.write_gguf(path, {"first": kept[0], "last": kept[2]})
    assert [tensor.numpy().mean() for tensor in kept] == [0, 1, 2]
    assert [tensor.numpy().mean() for tensor in gg.GGUF(path).tensors.values()] == [0, 2]
    kept.clear()
    assert os.listdir(tmp_path) == ["a.gguf"]


def test_the_cache_changes_under_a_mapped_model(checkpoint, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("GGML_CY_CACHE", str(tmp_path / "cache"))
    folder = shutil.copytree(checkpoint, tmp_path / "model")
    old = gg.load(folder, weights="mapped")
    expected = old.logits([5])
    (folder / "generation_config.json").write_text("{}")
    new = gg.load(folder, weights="mapped")
    assert [str(entry.path) for entry in cache.entries()] == [new.path] != [old.path] and not caplog.text
    assert main(["cache", "--clear"]) == 0 and not cache.entries()
    for model in old, new, gg.load(folder):
        np.testing.assert_array_equal(model.logits([5]), expected)


def test_a_pipe_gets_utf_8_and_the_same_line_ends(tiny_gguf, tmp_path):
    text = f"{FOREIGN}\r\nand\n"
    (tmp_path / "grammar").write_text(f"root ::= {json.dumps(text, ensure_ascii=False)}", "utf-8")
    command = [sys.executable, "-m", "ggml_cy", "generate", tiny_gguf, "a", "--grammar", tmp_path / "grammar"]
    assert subprocess.run(command, capture_output=True, check=True).stdout == f"{text}\n".encode()


def test_a_reader_that_leaves_is_no_error(tiny_gguf):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        command = [sys.executable, "-m", "ggml_cy", "inspect", tiny_gguf]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_does_not_wait_for_a_library():
    may_end, has_ended = threading.Event(), threading.Event()
    with pytest.raises(KeyboardInterrupt), ctrl_c_after(0.05):
        interruptibly(lambda: (may_end.wait(20), has_ended.set()))
    assert not has_ended.is_set()
    may_end.set()
    assert soon(has_ended.is_set)


def test_code_beside_the_libraries_is_the_users_own(monkeypatch):
    """Or a change in it would not convert their model again."""
    installed = site.getsitepackages()[-1]
    for file, is_users in [
        (os.path.join(sys.prefix, "mine.py"), True),
        (os.path.join(f"{sysconfig.get_path('stdlib')}-of-mine", "mine.py"), True),
        (os.path.join(installed, "theirs.py"), False),
    ]:
        monkeypatch.setitem(sys.modules, "some_module", types.SimpleNamespace(__file__=file))
        assert _Walk(object).is_users("some_module") == is_users
