"""Mistral 3: sizes, rows of tokens, and settings."""

import numpy as np
import pytest
from rotary_models import assert_close, edit, odd_sizes, write
from tiny_vision import encoder_of, finished, marker_id, mmproj_contents, picture, pieces_of, rows_of, text_of

import ggml_cy as gg


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write(tmp_path_factory.mktemp("pixtral") / "model", "mistral 3")


def test_sizes_equal_transformers(checkpoint):
    encoder = encoder_of(checkpoint.folder)
    for size in [(1, 2), (4, 280), (281, 4), (28, 29), (560, 57), (560, 58), *odd_sizes(10, 500, 40)]:
        rgb = picture(*size)
        assert text_of(encoder.prepare(rgb)) == checkpoint.spelled(checkpoint.inputs([rgb])), size
    assert text_of(encoder.prepare(picture(1, 3000))) == "[IMG]" * 10 + "[IMG_END]"  # where transformers fails


def test_max_tokens_shrinks_the_long_side(checkpoint):
    encoder, rgb = encoder_of(checkpoint.folder), picture(300, 400)
    assert_close(rows_of(encoder.prepare(rgb, 29)), checkpoint.rows(rgb, size={"longest_edge": 5 * 28}))
    assert text_of(encoder.prepare(rgb, 1)) == "[IMG][IMG_END]"


def test_rows_share_one_encoding_which_any_may_drop(checkpoint):
    encoder, rgb = encoder_of(checkpoint.folder), picture(80, 100)
    _, n_slices = finished(pieces_of(encoder.prepare(rgb))[0].encode())
    first, second, third = pieces_of(layout := encoder.prepare(rgb))
    dropped = first.encode()
    next(dropped), next(dropped)
    dropped.close()
    assert finished(third.encode())[1] == n_slices - 2
    assert finished(second.encode())[1] == 0
    np.testing.assert_array_equal(rows_of(layout), rows_of(encoder.prepare(rgb)))


def test_an_encoding_that_failed_starts_again(checkpoint, monkeypatch):
    encoder, rgb = encoder_of(checkpoint.folder), picture(80, 100)
    layout = encoder.prepare(rgb)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(encoder.runner, "blocks", None)
        rows_of(layout)
    assert_close(rows_of(layout), checkpoint.rows(rgb))


def test_the_mmproj_has_the_embedding_that_llama_cpp_puts_between_rows(checkpoint):
    row = checkpoint.theirs.get_input_embeddings().weight[marker_id(checkpoint.markers, "[IMG_BREAK]")]
    np.testing.assert_array_equal(mmproj_contents(checkpoint.folder)[1]["v.token_embd.img_break"], row.detach())


@pytest.mark.parametrize(
    "config",
    [
        {"multimodal_projector_bias": True, "projector_hidden_act": "relu", "text_config": {"rms_norm_eps": 0.5}},
        {"spatial_merge_size": 1, "vision_config": {"hidden_act": "gelu", "rope_parameters": {"rope_theta": 30.0}}},
    ],
)
def test_unusual_settings_are_obeyed(config, tmp_path):
    checkpoint = write(tmp_path / "model", "mistral 3", config, {"size": {"longest_edge": 150}, "resample": 1})
    rgb = picture(201, 273)
    assert_close(rows_of(encoder_of(checkpoint.folder).prepare(rgb)), checkpoint.rows(rgb))


def test_other_settings_are_refused_by_name(checkpoint):
    folder = checkpoint.folder
    for layer in -2, [-1, -2]:
        with edit(folder, "config.json", {"vision_feature_layer": layer}), pytest.raises(gg.Error, match="feature_la"):
            encoder_of(folder)
    for settings in {"patch_size": 16}, {"image_end_token": "[END]"}, {"size": {"height": 280, "width": 280}}:
        with edit(folder, "preprocessor_config.json", settings), pytest.raises(gg.Error, match=min(settings)):
            encoder_of(folder)
