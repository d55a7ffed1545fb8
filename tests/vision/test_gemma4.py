"""Gemma 4: budgets of tokens, and settings."""

import numpy as np
import pytest
from rotary_models import assert_close, check_conversation, edit, odd_sizes, write
from tiny_vision import encoder_of, open_encoder, picture, pieces_of, rows_of

import ggml_cy as gg


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write(tmp_path_factory.mktemp("gemma4") / "model", "gemma 4 small")


def count(encoder, size, max_tokens=None):
    return pieces_of(encoder.prepare(np.broadcast_to(np.uint8(0), (*size, 3)), max_tokens))[0].n_tokens


def test_sizes_equal_transformers(checkpoint):
    from transformers.models.gemma4.image_processing_pil_gemma4 import get_aspect_ratio_preserving_size as their_size

    encoder = encoder_of(checkpoint.folder)
    exact = [(7 * k, 10 * k) for k in range(1, 400, 7)]  # they fill the budget, unless rounding errors take a row
    for size in [(1, 1), (1, 199), (1, 280), (281, 1), (3, 3000), (5000, 2), *exact, *odd_sizes(1, 5000)]:
        for max_tokens, budget in {None: 280, 70: 70, 559: 280, 5000: 1120}.items():
            height, width = their_size(*size, 16, 9 * budget, 3)
            assert count(encoder, size, max_tokens) == height * width // 48**2, size
        assert 1 <= count(encoder, size, 7) <= 7


def test_max_tokens_chooses_a_budget(checkpoint):
    rgb = picture(301, 173)
    assert_close(rows_of(encoder_of(checkpoint.folder).prepare(rgb, 100)), checkpoint.rows(rgb, max_soft_tokens=70))


def test_unusual_settings_are_obeyed(tmp_path):
    vision = {"rms_norm_eps": 0.1, "pooling_kernel_size": 2, "patch_size": 8, "hidden_activation": "silu"}
    vision |= {"rope_parameters": {"rope_theta": 7.0}, "attention_bias": True}
    settings = {"pooling_kernel_size": 2, "patch_size": 8, "max_soft_tokens": 70}
    settings |= {"do_normalize": True, "image_mean": [0.1, 0.2, 0.3]}
    checkpoint = write(tmp_path / "model", "gemma 4 small", {"vision_config": vision}, settings)
    rgb = picture(201, 273)
    assert_close(rows_of(encoder_of(checkpoint.folder).prepare(rgb)), checkpoint.rows(rgb))


def test_infinite_bounds_convert(tmp_path):
    checkpoint = write(tmp_path / "model", "gemma 4 small", settings={"max_soft_tokens": 70})
    for name, bound in checkpoint.theirs.named_buffers():
        if name.endswith(("input_min", "output_max")):
            bound.mul_(np.inf)
    checkpoint.theirs.save_pretrained(checkpoint.folder)
    gg.convert(checkpoint.folder, tmp_path / "model.gguf", quantize="f32")
    (mmproj,) = tmp_path.glob("mmproj*")
    rgb = picture(201, 273)
    assert_close(rows_of(open_encoder(mmproj).prepare(rgb)), checkpoint.rows(rgb))


def test_other_settings_are_refused_by_name(checkpoint):
    folder = checkpoint.folder
    for vision in {"num_key_value_heads": 1}, {"head_dim": 32}, {"standardize": True}:
        with edit(folder, "config.json", {"vision_config": vision}), pytest.raises(gg.Error, match=min(vision)):
            encoder_of(folder)
    for settings in {"max_soft_tokens": 100}, {"pooling_kernel_size": 2}:
        with edit(folder, "preprocessor_config.json", settings), pytest.raises(gg.Error, match=min(settings)):
            encoder_of(folder)


def test_a_picture_that_is_longer_than_a_step_and_the_window(tmp_path):
    checkpoint = write(tmp_path / "model", "gemma 4 unified", settings={"max_soft_tokens": 560})
    with gg.load(checkpoint.folder, quantize="f32", kv_type="f32") as model:
        check_conversation(model, checkpoint)
