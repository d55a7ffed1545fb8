"""What holds for every family whose tower has rotary positions. Each one's sizes and settings have their own file."""

import functools

import pytest
from rotary_models import FAMILIES, assert_close, check_conversation, write
from support import nmse
from tiny_vision import encoder_of, finished, open_encoder, picture, pieces_of, rows_of

import ggml_cy as gg
from ggml_cy.models.vision import runner

TOWERS = [family for family in FAMILIES if "moe" not in family]


@pytest.fixture(scope="module")
def checkpoint_of(tmp_path_factory):
    return functools.cache(lambda family: write(tmp_path_factory.mktemp("rotary") / "model", family))


@pytest.mark.parametrize("family", TOWERS)
def test_rows_equal_transformers(family, checkpoint_of):
    checkpoint = checkpoint_of(family)
    encoder = encoder_of(checkpoint.folder)
    for rgb in picture(301, 173), picture(9, 410):
        assert_close(rows_of(encoder.prepare(rgb)), checkpoint.rows(rgb))


@pytest.mark.parametrize("family", TOWERS)
def test_rows_of_a_quantized_model(family, checkpoint_of, tmp_path):
    checkpoint, rgb = checkpoint_of(family), picture(301, 173)
    gg.convert(checkpoint.folder, tmp_path / "a.gguf", quantize="q8_0")
    rows = rows_of(open_encoder(tmp_path / "mmproj-a.gguf").prepare(rgb))
    assert nmse(rows, checkpoint.rows(rgb)) < 5e-3


@pytest.mark.parametrize("family", ["qwen3-vl", "qwen2.5-vl", "mistral 3", "gemma 4 small"])
def test_a_picture_that_is_too_large_for_one_slice(family, checkpoint_of, monkeypatch):
    folder = checkpoint_of(family).folder
    rgb = picture(301, 173)
    whole = rows_of(encoder_of(folder).prepare(rgb, 70))
    _, n_whole = finished(pieces_of(encoder_of(folder).prepare(rgb, 70))[0].encode())

    monkeypatch.setattr(runner, "SLICE_ROWS", 50)
    layout = encoder_of(folder).prepare(rgb, 70)
    _, n_slices = finished(pieces_of(layout)[0].encode())
    assert n_slices > 3 * n_whole
    assert_close(rows_of(layout), whole, 1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_conversation_equals_transformers(family, checkpoint_of):
    checkpoint = checkpoint_of(family)
    with gg.load(checkpoint.folder, quantize="f32", kv_type="f32") as model:
        check_conversation(model, checkpoint)
