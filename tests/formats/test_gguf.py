import contextlib
import struct

import gguf
import numpy as np
import pytest
from support import check, constant, normal, run

import ggml_cy as gg

WEIGHTS = normal(4, 64)
SCALARS = {
    name: np.dtype(name).type(7)
    for name in ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64", "bool"]
}


def write_theirs(path, alignment=None, **options):
    writer = gguf.GGUFWriter(path, "mine", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for name, value in SCALARS.items():
        getattr(writer, f"add_{name}")(name, value.item())
    writer.add_array("words", ["é", "", "a\0b"])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_tensor("bytes", np.arange(3, dtype=np.int8))
    writer.add_tensor("f32", WEIGHTS)
    writer.add_tensor("f16", np.float16(WEIGHTS).reshape(1, 2, 2, 64))
    raw = gguf.quantize(WEIGHTS, gguf.GGMLQuantizationType.Q8_0)
    if options.get("endianess"):
        raw.reshape(-1, 34)[:, :2] = raw.reshape(-1, 34)[:, 1::-1].copy()
    writer.add_tensor("q8_0", raw, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def check_contents(file):
    typed = file.typed_metadata()
    assert {name: (type(typed[name]), file.metadata[name]) for name in SCALARS} == {
        name: (type(value), value) for name, value in SCALARS.items()
    }
    assert file.metadata["words"] == ["é", "", "a\0b"]
    assert [row.tolist() for row in file.metadata["nested"]] == [[1, 2], [3]]
    check(file.tensors["f32"] * 1, WEIGHTS, tolerance=0)
    check(file.tensors["f16"], np.float16(WEIGHTS).reshape(1, 2, 2, 64), tolerance=0)
    check(WEIGHTS @ file.tensors["q8_0"].T, WEIGHTS @ WEIGHTS.T, max_nmse=1e-4)
    np.testing.assert_array_equal(file.tensors["q8_0"].raw(), gg.quantize(WEIGHTS, "q8_0"))


@pytest.mark.parametrize("options", [{}, {"alignment": 1}, {"alignment": 4096}, {"endianess": gguf.GGUFEndian.BIG}])
def test_we_read_theirs_and_copy_it_whole(tmp_path, options):
    with gg.GGUF(write_theirs(tmp_path / "模型 é.gguf", **options)) as file:
        check_contents(file)
        gg.write_gguf(tmp_path / "copy.gguf", file.tensors, file.typed_metadata())
    check_contents(gg.GGUF(tmp_path / "copy.gguf"))


def test_version_2(tmp_path):
    path = write_theirs(tmp_path / "a.gguf")
    path.write_bytes(b"GGUF\2" + path.read_bytes()[5:])
    assert gg.GGUF(path).version == 2
    check_contents(gg.GGUF(path))


def test_they_read_ours(tmp_path):
    metadata = {
        "n": 3,
        "negative": -3,
        "big": 2**40,
        "x": 0.5,
        "yes": True,
        "text": "é",
        "list": [1, 2],
        "words": ["a"],
    }
    tensors = {"w": constant(WEIGHTS, "q4_0"), "turned": WEIGHTS.T, "ints": np.arange(5)}
    gg.write_gguf(tmp_path / "a.gguf", tensors, metadata)
    reader = gguf.GGUFReader(tmp_path / "a.gguf")
    assert {key: reader.fields[key].contents() for key in metadata} == metadata
    assert [reader.fields[key].types[-1].name for key in metadata] == [
        "UINT32",
        "INT32",
        "INT64",
        "FLOAT32",
        "BOOL",
        "STRING",
        "INT32",
        "STRING",
    ]
    for tensor, expected in zip(reader.tensors, (gg.quantize(WEIGHTS, "q4_0"), WEIGHTS.T, np.arange(5)), strict=True):
        np.testing.assert_array_equal(tensor.data, expected)


def test_scalars_and_empty_things_round_trip(tmp_path):
    gg.write_gguf(
        tmp_path / "a.gguf",
        {"one": np.array(2, np.float32), "none": np.zeros((0, 3), np.float32)},
        {"empty": [], "odd": "\udcff"},
    )
    file = gg.GGUF(tmp_path / "a.gguf")
    assert dict(file.metadata) == {"empty": [], "odd": "\udcff"}
    assert (file.tensors["one"].shape, file.tensors["one"].item(), file.tensors["none"].shape) == ((), 2, (0, 3))


def test_tensors_outlive_the_file_and_its_replacement(tmp_path):
    with gg.GGUF(write_theirs(tmp_path / "a.gguf")) as file:
        w = file.tensors["f32"]
    gg.write_gguf(tmp_path / "a.gguf", {"f32": -WEIGHTS})
    np.testing.assert_array_equal(w.numpy(), WEIGHTS)
    with pytest.raises(gg.StateError, match="closed"):
        file.typed_metadata()


def test_split_files(tmp_path):
    write_theirs(tmp_path / "a.gguf", split_max_tensors=2)
    first, second = sorted(tmp_path.iterdir())
    check_contents(gg.GGUF(first))
    check_contents(gg.GGUF(second))
    second.rename(tmp_path / "renamed.gguf")
    with pytest.raises(gg.MissingFileError, match="part 2 of 2 is missing"):
        gg.GGUF(first)
    with pytest.raises(gg.FormatError, match="one of 2 parts"):
        gg.GGUF(tmp_path / "renamed.gguf")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML"),
        (b"lmgg" + bytes(60), "legacy"),
        (b"tjgg" + bytes(60), "legacy"),
        (b"GGUF" + struct.pack("<IQQ", 9, 0, 0), "version"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "truncated"),
        (b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1) + b"k" + struct.pack("<IIQ", 9, 8, 2**50), "truncated"),
    ],
)
def test_what_is_not_a_model_is_named(tmp_path, content, cause):
    (tmp_path / "a.gguf").write_bytes(content)
    with pytest.raises(gg.FormatError, match=f"a.gguf.*{cause}"):
        gg.GGUF(tmp_path / "a.gguf")


def test_every_truncation_is_named(tmp_path):
    whole = write_theirs(tmp_path / "a.gguf").read_bytes()
    for size in range(4, len(whole) - 32, 3):
        (tmp_path / "b.gguf").write_bytes(whole[:size])
        with pytest.raises(gg.FormatError, match="truncated"):
            gg.GGUF(tmp_path / "b.gguf")


def test_damaged_headers_open_or_raise(tmp_path):
    whole, random, n_opened = write_theirs(tmp_path / "a.gguf").read_bytes(), np.random.default_rng(0), 0
    for _ in range(1500):
        damaged = bytearray(whole)
        damaged[random.integers(650)] = random.choice([0, 1, 9, 127, 255])
        (tmp_path / "b.gguf").write_bytes(damaged)
        with contextlib.suppress(gg.Error), gg.GGUF(tmp_path / "b.gguf") as file:
            assert len(file.typed_metadata()) == len(file.metadata)
            assert all(tensor.raw().size == tensor.nbytes for tensor in file.tensors.values())
            n_opened += 1
    assert 0 < n_opened < 1500


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("error", "tensors", "metadata"),
    [
        (KeyboardInterrupt, {"a": WEIGHTS, "b": gg.PendingTensor((1,), "f32", interrupt)}, {}),
        (gg.ShapeError, {"a": gg.PendingTensor((1,), "f32", lambda: WEIGHTS)}, {}),
        (gg.StateError, {"a": gg.Context().input(3) + 1}, {}),
        (gg.ArgumentError, {"a" * 64: WEIGHTS}, {}),
        (gg.DTypeError, {}, {"k": None}),
        (gg.DTypeError, {}, {"k": [1, "a"]}),
        (gg.Error, {}, {"general.alignment": 0}),
    ],
)
def test_a_failed_write_loses_nothing(tmp_path, error, tensors, metadata):
    (tmp_path / "a.gguf").write_bytes(b"old")
    with pytest.raises(error):
        gg.write_gguf(tmp_path / "a.gguf", tensors, metadata)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_paths_that_are_no_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        gg.GGUF(tmp_path / "nothing.gguf")
    with pytest.raises(gg.FileError):
        gg.GGUF(tmp_path)
    with pytest.raises(gg.MissingFileError, match="cannot write"):
        gg.write_gguf(tmp_path / "nowhere" / "a.gguf")


def test_unsigned_tensors_stay_out_of_files(tmp_path):
    path = tmp_path / "unsigned.gguf"
    with pytest.raises(gg.DTypeError, match="no unsigned tensors"):
        gg.write_gguf(path, {"t": np.zeros(3, np.uint8)})
    gg.write_gguf(path, {"t": np.zeros(3, np.int8)})
    signed, private = ((3).to_bytes(8, "little") + bytes([type_id]) for type_id in (24, 61))
    path.write_bytes(path.read_bytes().replace(signed, private))
    with pytest.raises(gg.UnsupportedError, match="'t' has type 61"):
        assert gg.GGUF(path).tensors


@pytest.mark.parametrize("type_id", [31, 200])
def test_a_file_with_an_unknown_type_can_be_inspected(type_id, tmp_path):
    path = tmp_path / "later.gguf"
    gg.write_gguf(path, {"new": np.zeros((2, 3), np.int8), "old": np.zeros(5, np.float32)}, {"general.name": "Later"})
    known, unknown = ((2).to_bytes(8, "little") + bytes([number]) for number in (24, type_id))
    path.write_bytes(path.read_bytes().replace(known, unknown))
    assert gg.GGUF(path).metadata["general.name"] == "Later"
    listing = [line.split(None, 1) for line in run("inspect", path, check=True).stdout.splitlines()[-2:]]
    assert [(name, " ".join(rest.split())) for name, rest in listing] == [
        ("new", f"type {type_id} (2, 3)"),
        ("old", "f32 (5,)"),
    ]
    with pytest.raises(gg.UnsupportedError, match=f"'new' has type {type_id}"):
        gg.convert(path, tmp_path / "copy.gguf")
