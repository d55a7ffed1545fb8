"""What all encoders of pictures share: their files, and running them in slices."""

import os
import subprocess
import sys

import numpy as np
import pytest
from oracles import need
from support import nmse
from tiny_vision import finished, mmproj_contents, open_encoder, picture, pieces_of, rows_of, write_smolvlm

import ggml_cy as gg
from ggml_cy._base.settings import Settings
from ggml_cy.models import vision
from ggml_cy.models.vision import runner

need("PIL")
RGB = picture(9, 40)  # two tiles, and the whole


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_smolvlm(tmp_path_factory.mktemp("encoder") / "model")


@pytest.fixture
def write(folder, tmp_path):
    def write(keys=(), tensors=()):
        metadata, arrays = mmproj_contents(folder)
        gg.write_gguf(tmp_path / "mmproj.gguf", arrays | dict(tensors), metadata | dict(keys))
        return tmp_path / "mmproj.gguf"

    return write


@pytest.fixture
def expected(write):
    return rows_of(open_encoder(write()).prepare(RGB))


@pytest.mark.parametrize(
    ("limit", "value", "n_slices"),
    [("SLICE_ROWS", 4096, 3), ("SLICE_OPERATIONS", 3e5, 4), ("SLICE_ROWS", 6, 3 + 2 * 2 * 3 + 1)],
    ids=["all blocks at once", "a block at a time", "parts of a block"],
)
def test_slices_change_nothing(limit, value, n_slices, write, expected, monkeypatch):
    monkeypatch.setattr(runner, limit, value)
    layout = open_encoder(write()).prepare(RGB)
    assert finished(pieces_of(layout)[0].encode())[1] == n_slices
    assert nmse(rows_of(layout), expected) < 1e-12


def test_pieces_may_take_turns_or_be_dropped(write, expected):
    first, second, third = (piece.encode() for piece in pieces_of(open_encoder(write()).prepare(RGB)))
    for work in (first, second, third, second, third):
        next(work)
    third.close()
    rows = [finished(first)[0], finished(second)[0]]  # the first closes the file under the second
    assert np.array_equal(np.concatenate(rows), expected[:8])


def test_plans_are_made_for_pictures_and_are_bounded(write, monkeypatch):
    monkeypatch.setattr(runner, "MAX_INPUT_BYTES", 1)
    encoder = open_encoder(write())
    layout = encoder.prepare(RGB)
    assert len(encoder.runner.plans) == 0
    rows_of(layout)
    assert len(encoder.runner.plans) == 1


@pytest.mark.skipif(os.name == "nt", reason="Windows does not let a mapped file change")
class TestTheFile:
    def test_may_be_replaced_before_the_first_picture(self, write, expected):
        encoder = open_encoder(write())
        write(tensors={"v.post_ln.bias": np.ones(32, np.float32)})
        assert np.array_equal(rows_of(encoder.prepare(RGB)), expected)

    def test_is_refused_if_it_was_written_over(self, write):
        encoder = open_encoder(path := write())
        path.write_bytes(b"")
        with pytest.raises(gg.FileError, match="has changed since the model was loaded"):
            rows_of(encoder.prepare(RGB))

    def test_is_not_needed_after_the_first_picture(self, write, expected):
        encoder = open_encoder(path := write())
        rows_of(encoder.prepare(picture(1, 1), 4))
        encoder.close()
        path.write_bytes(b"")
        assert np.array_equal(rows_of(encoder.prepare(RGB)), expected)


@pytest.mark.parametrize(
    ("keys", "tensors", "message"),
    [
        ({"general.architecture": "llama"}, {}, "not an mmproj"),
        ({"clip.projector_type": "resampler"}, {}, "'resampler'; the known ones are .*idefics3"),
        ({"clip.has_vision_encoder": False}, {}, "no encoder of pictures"),
        ({"clip.vision.feature_layer": [1]}, {}, "feature_layer"),
        ({"clip.vision.attention.head_count": 5}, {}, "5 whole heads"),
        ({"clip.vision.projector.scale_factor": 3}, {}, "merged by 3"),
        ({"clip.vision.block_count": 1}, {}, r"v\.blk\.1\."),
        ({}, {"mm.extra.weight": np.zeros(3, np.float32)}, r"mm\.extra\.weight"),
        ({}, {"v.post_ln.bias": np.zeros(3, np.float32)}, r"v\.post_ln\.bias should have shape"),
    ],
)
def test_a_file_that_would_run_wrongly_is_refused(keys, tensors, message, write):
    with pytest.raises(gg.Error, match=message):
        open_encoder(write(keys, tensors))


def test_an_encoder_of_sound_may_share_the_file(write, expected, caplog):
    sound = dict.fromkeys(["a.conv1d.0.weight", "mm.a.input_projection.weight"], np.zeros(3, np.float32))
    keys = {"clip.projector_type": "ultravox", "clip.vision.projector_type": "idefics3", "clip.audio.block_count": 1}
    assert np.array_equal(rows_of(open_encoder(write(keys, sound)).prepare(RGB)), expected)
    assert not caplog.text


def test_an_unknown_key_is_named(write, caplog):
    open_encoder(write({"clip.vision.new_setting": 3}))
    assert "clip.vision.new_setting" in caplog.text


def test_rows_that_are_not_finite_are_an_error(write):
    encoder = open_encoder(write(tensors={"v.post_ln.bias": np.full(32, np.inf, np.float32)}))
    with pytest.raises(gg.StateError, match="not finite"):
        rows_of(encoder.prepare(RGB))


@pytest.mark.parametrize("rgb", [RGB[:0], RGB[..., 0], RGB[..., :2], RGB / 255, RGB.tolist()])
def test_what_is_not_a_picture_is_refused(rgb, write):
    with pytest.raises(gg.ShapeError, match="height, width, 3"):
        open_encoder(write()).prepare(rgb)


@pytest.mark.parametrize(
    ("mix", "in_blocks", "in_projector"),
    [("q4_k_m", "q8_0", "f16"), ("f16", "f16", "f16"), ("bf16", "bf16", "bf16"), (None, "f32", "f32")],
)
def test_types_of_weights(mix, in_blocks, in_projector, folder):
    _, weights = vision.read_checkpoint(folder, Settings.read(folder / "config.json"))
    types = vision.mmproj_types(weights, mix)
    assert (types["v.blk.0.ffn_up.weight"], types["mm.model.fc.weight"]) == (in_blocks, in_projector)
    assert types["v.patch_embd.weight"] == types["v.position_embd.weight"] == types["v.post_ln.bias"] == "f32"


def test_importing_needs_no_pillow():
    program = "import sys, ggml_cy.models.vision; assert 'PIL' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
