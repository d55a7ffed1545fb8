"""Qwen2.5-VL, Qwen3-VL and Qwen3.5: sizes, bounds and settings."""

import numpy as np
import pytest
from rotary_models import assert_close, edit, odd_sizes, write
from tiny_vision import encoder_of, picture, rows_of

import ggml_cy as gg
from ggml_cy.models.vision.qwen import USUAL_MOST_PIXELS


@pytest.fixture(scope="module", params=["qwen3-vl", "qwen2.5-vl"])
def checkpoint(request, tmp_path_factory):
    return write(tmp_path_factory.mktemp("qwen") / "model", request.param)


def grid_of(encoder, size, max_tokens=None):
    (piece,) = encoder.prepare(np.broadcast_to(np.uint8(0), (*size, 3)), max_tokens)
    assert piece.n_tokens == piece.grid[0] * piece.grid[1]
    return piece.grid


def their_grid(checkpoint, size, most=None):
    """From the function that their processor resizes by, which is quick on sizes of any magnitude."""
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

    settings = checkpoint.settings
    side = 2 * settings.get("patch_size", 14)
    least, own_most = settings["size"].values() if "size" in settings else (3136, settings["max_pixels"])
    return tuple(length // side for length in smart_resize(*size, side, least, most or own_most))


def test_sizes_equal_transformers(checkpoint):
    encoder = encoder_of(checkpoint.folder)
    halves = [(42, 70), (336, 368), (350, 378)]  # of a token, which go to the even side
    for size in [(1, 1), (1, 200), (200, 1), (30, 5900), (1200, 1920), (1754, 1240), *halves, *odd_sizes(10, 1500)]:
        assert grid_of(encoder, size) == their_grid(checkpoint, size), size
    with pytest.raises(gg.ShapeError, match=r"201x1, .* 200 times"):
        grid_of(encoder, (1, 201))


def test_a_photo_is_bounded_unless_more_tokens_are_allowed(checkpoint):
    encoder, size = encoder_of(checkpoint.folder), (3024, 4032)
    assert grid_of(encoder, size) == their_grid(checkpoint, size, USUAL_MOST_PIXELS)
    assert grid_of(encoder, size, 10**6) == their_grid(checkpoint, size)
    assert grid_of(encoder, (9000, 9000), 10**6) == their_grid(checkpoint, (9000, 9000))


def test_max_tokens(checkpoint):
    encoder = encoder_of(checkpoint.folder)
    most = 100 * (2 * encoder.patch_size) ** 2
    assert grid_of(encoder, (700, 900), 100) == their_grid(checkpoint, (700, 900), most)
    for size in [(1, 1), (1, 200), (5900, 30), *odd_sizes(10, 1500)]:
        for max_tokens in 1, 2, 5, 64, 65:
            assert 1 <= np.prod(grid_of(encoder, size, max_tokens)) <= max_tokens


@pytest.mark.parametrize(
    ("family", "vision", "settings"),
    [
        (
            "qwen3-vl",
            {"deepstack_visual_indexes": [3, 1, 9], "hidden_act": "relu", "spatial_merge_size": 3},
            {"merge_size": 3, "resample": 2, "rescale_factor": 0.01, "min_pixels": 5000, "max_pixels": 30000},
        ),
        (
            "qwen2.5-vl",
            {"window_size": 90, "fullatt_block_indexes": [2, 5], "rope_parameters": {"rope_theta": 30.0}},
            {"do_normalize": False},
        ),
    ],
)
def test_unusual_settings_are_obeyed(family, vision, settings, tmp_path):
    checkpoint = write(tmp_path / "model", family, {"vision_config": vision}, settings)
    rgb = picture(201, 273)
    assert_close(rows_of(encoder_of(checkpoint.folder).prepare(rgb)), checkpoint.rows(rgb))


def test_other_settings_are_refused_by_name(tmp_path):
    folder = write(tmp_path / "model", "qwen2.5-vl").folder
    for vision in {"fullatt_block_indexes": [0, 3]}, {"temporal_patch_size": 1}, {"hidden_act": "mish"}:
        with edit(folder, "config.json", {"vision_config": vision}), pytest.raises(gg.Error, match=min(vision)):
            encoder_of(folder)
    for settings in {"merge_size": 1}, {"do_resize": False}, {"patch_size": 16}, {"max_pixels": 0}:
        with edit(folder, "preprocessor_config.json", settings), pytest.raises(gg.Error, match=min(settings)):
            encoder_of(folder)
