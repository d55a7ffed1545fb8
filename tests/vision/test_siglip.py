"""SmolVLM, Idefics3, Gemma 3 and LFM2-VL with random weights, against transformers."""

import functools
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from siglip_models import GEMMA, IDEFICS, LFM, LFM_SIZES, RECIPES, use_published_names
from support import nmse
from tiny_vision import encoder_of, mmproj_contents, open_encoder, picture, pieces_of, question, rows_of, text_of

import ggml_cy as gg
from ggml_cy.models import vision

FAMILIES = ["idefics3", "gemma 3", "lfm2-vl"]
ODD_SIZES = [(1, 1), (1, 5000), (5000, 1), (16, 16), (33, 17), (31, 47), (49, 48), (200, 67), (65, 97)]


@pytest.fixture(scope="module")
def checkpoint_of(tmp_path_factory):
    return functools.cache(lambda family: RECIPES[family].write(tmp_path_factory.mktemp("siglip") / "model"))


def check_pictures(checkpoint, sizes, encoder=None):
    encoder = encoder or encoder_of(checkpoint.folder)
    for size in sizes:
        rgb = picture(*size)
        text, rows = checkpoint.text_and_rows(encoder.placeholder, rgb)
        layout = encoder.prepare(rgb)
        assert text_of(layout) == text, size
        assert nmse(rows_of(layout), rows) < 1e-10, size


def n_tokens_in(layout):
    return sum(piece.n_tokens for piece in pieces_of(layout))


@pytest.mark.parametrize("family", FAMILIES)
def test_tokens_and_rows_equal_transformers(family, checkpoint_of):
    check_pictures(checkpoint_of(family), LFM_SIZES if family == "lfm2-vl" else ODD_SIZES)


@pytest.mark.parametrize("family", RECIPES)
def test_logits_of_a_conversation_equal_transformers(family, checkpoint_of):
    checkpoint = checkpoint_of(family)
    messages = [
        question(picture(46, 55), "What is this?"),
        {"role": "assistant", "content": "Noise."},
        question("And\n", picture(13, 9), picture(39, 100, seed=1), "\nthese?"),
    ]
    ids, expected = checkpoint.ids_and_logits(messages)
    seen = []

    def watch(tokens, logits):
        seen.append(logits.copy())
        return logits

    with gg.load(checkpoint.folder, quantize="f32", kv_type="f32", n_threads=1) as model:
        assert model.chat_ids(messages) == ids
        model.chat(messages, max_tokens=1, logits_processors=[watch])
    assert nmse(seen[0], expected) < 1e-9


# ---- Settings

VARIANTS = {
    "no tiles": IDEFICS.changed(processor={"do_image_splitting": False}),
    "a long side that is not whole tiles": IDEFICS.changed(processor={"size": {"longest_edge": 37}}),
    "a long side under one tile": IDEFICS.changed(processor={"size": {"longest_edge": 11}}),
    "27 patches and some pixels over, as in SmolVLM-2.2B": IDEFICS.changed(
        {"image_size": 83, "patch_size": 3},
        {"scale_factor": 3},
        {"size": {"longest_edge": 90}, "max_image_size": {"longest_edge": 83}},
    ),
    "other pixels": IDEFICS.changed(
        processor={"resample": 3, "image_mean": [0.1, 0.4, 0.7], "image_std": 0.3, "rescale_factor": 0.01}
    ),
    "pixels as they are": GEMMA.changed(processor={"do_normalize": False, "resample": 0}),
    "other pooling": GEMMA.changed(
        {"hidden_act": "quick_gelu", "layer_norm_eps": 0.1}, {"mm_tokens_per_image": 16}, {"image_seq_length": 16}
    ),
    "a bare projector": LFM.changed(
        {"hidden_act": "gelu"},
        {"projector_use_layernorm": False, "projector_bias": False, "projector_hidden_act": "silu"},
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_settings_are_obeyed(variant, tmp_path):
    check_pictures(VARIANTS[variant].write(tmp_path / "model"), [(46, 55), (39, 100), (13, 9)])


@pytest.mark.parametrize(
    ("processor", "size", "pieces"),
    [  # as Lfm2VlProcessor gave them
        ({"max_tiles": 10}, (64, 64), [16] * 5),
        ({"max_tiles": 10}, (96, 96), [16] * 10),
        ({"max_tiles": 10}, (64, 128), [16] * 8 + [10]),
        ({"max_tiles": 10, "use_thumbnail": False}, (96, 96), [16] * 9),
        ({"do_image_splitting": False}, (64, 128), [10]),
    ],
)
def test_lfm2s_choice_of_tiles(processor, size, pieces, checkpoint_of, tmp_path):
    folder = shutil.copytree(checkpoint_of("lfm2-vl").folder, tmp_path / "model")
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": LFM.processor | processor}))
    assert [piece.n_tokens for piece in pieces_of(encoder_of(folder).prepare(picture(*size)))] == pieces


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("idefics3", "do_resize", False),
        ("idefics3", "resample", 7),
        ("idefics3", "max_image_size", {"longest_edge": 32}),
        ("idefics3", "size", {"height": 32, "width": 32}),
        ("idefics3", "image_seq_len", 5),
        ("idefics3", "image_std", [0.5, 0.0, 0.5]),
        ("idefics3", "image_mean", [0.5, 0.5]),
        ("gemma 3", "do_pan_and_scan", True),
        ("gemma 3", "do_center_crop", True),
        ("gemma 3", "size", {"height": 48, "width": 64}),
        ("gemma 3", "image_seq_length", 256),
        ("lfm2-vl", "encoder_patch_size", 8),
        ("lfm2-vl", "downsample_factor", 1),
        ("lfm2-vl", "use_image_special_tokens", False),
    ],
)
def test_settings_are_refused_by_name(family, key, value, checkpoint_of, tmp_path):
    folder = shutil.copytree(checkpoint_of(family).folder, tmp_path / "model")
    (folder / "preprocessor_config.json").write_text(json.dumps(RECIPES[family].processor | {key: value}))
    with pytest.raises(gg.Error, match=key):
        mmproj_contents(folder)


@pytest.mark.parametrize("family", ["idefics3", "lfm2-vl"])
def test_a_bound_on_tokens(family, checkpoint_of):
    encoder = encoder_of(checkpoint_of(family).folder)
    for size in [*ODD_SIZES, (3, 300)]:
        rgb = picture(*size)
        most = n_tokens_in(encoder.prepare(rgb))
        assert text_of(encoder.prepare(rgb, most)) == text_of(encoder.prepare(rgb))
        for bound in range(4, min(most, 100)):
            assert n_tokens_in(encoder.prepare(rgb, bound)) <= bound
        assert len(rows_of(layout := encoder.prepare(rgb, 21))) == n_tokens_in(layout)
    square = picture(200, 200)
    assert [n_tokens_in(encoder.prepare(square, bound)) for bound in (19, 39, 80)] == {
        "idefics3": [4, 20, 40],
        "lfm2-vl": [16, 16, 80],
    }[family]


def test_a_bound_gives_what_a_smaller_size_gives_in_transformers(checkpoint_of, tmp_path):
    smaller = IDEFICS.changed(processor={"size": {"longest_edge": 32}}).write(tmp_path / "model")
    rgb = picture(65, 97)
    text, rows = smaller.text_and_rows("<image>", rgb)
    layout = encoder_of(checkpoint_of("idefics3").folder).prepare(rgb, 27)
    assert text_of(layout) == text and nmse(rows_of(layout), rows) < 1e-10


@pytest.mark.parametrize(("family", "least"), [("idefics3", 4), ("gemma 3", 9)])
def test_a_bound_that_is_too_low_is_refused(family, least, checkpoint_of):
    encoder = encoder_of(checkpoint_of(family).folder)
    assert n_tokens_in(encoder.prepare(picture(50, 70), least)) == least
    with pytest.raises(gg.ArgumentError, match=f"max_image_tokens is {least - 1}, .* at least {least} tokens"):
        encoder.prepare(picture(50, 70), least - 1)


# ---- Files


@pytest.mark.parametrize("family", ["gemma 3", "lfm2-vl"])
def test_the_names_of_published_checkpoints(family, checkpoint_of, tmp_path):
    checkpoint = checkpoint_of(family)
    use_published_names(folder := shutil.copytree(checkpoint.folder, tmp_path / "model"))
    check_pictures(checkpoint, [(46, 55)], encoder_of(folder))


@pytest.mark.parametrize("family", ["idefics3", "gemma 3"])
def test_an_older_mmproj(family, checkpoint_of, tmp_path):
    """Its ffn_up and ffn_down are exchanged, and it has none of our keys."""
    checkpoint = checkpoint_of(family)
    metadata, arrays = mmproj_contents(checkpoint.folder)
    exchanged = {
        name.replace("_up", "_down") if "_up" in name else name.replace("_down", "_up"): array
        for name, array in arrays.items()
    }
    del metadata["clip.vision.activation"]
    del metadata["clip.vision.image_splitting" if family == "idefics3" else "clip.vision.projector.scale_factor"]
    gg.write_gguf(tmp_path / "old.gguf", exchanged, metadata)
    check_pictures(checkpoint, [(46, 55)], open_encoder(tmp_path / "old.gguf"))


def test_an_mmproj_of_lfm2_with_a_block_that_does_not_run(tmp_path):
    """llama.cpp writes this for vision_feature_layer = -2."""
    checkpoint = LFM.write(tmp_path / "model")
    metadata, arrays = mmproj_contents(checkpoint.folder)
    gg.write_gguf(tmp_path / "mmproj.gguf", arrays, metadata | {"clip.vision.block_count": 2})
    del checkpoint.theirs.model.vision_tower.encoder.layers[-1]
    check_pictures(checkpoint, [(46, 55)], open_encoder(tmp_path / "mmproj.gguf"))


def test_gemma_3_under_ollamas_names(checkpoint_of, tmp_path):
    checkpoint = checkpoint_of("gemma 3")
    _, arrays = mmproj_contents(checkpoint.folder)
    names = {"_embd": "_embedding", "post_ln": "post_layernorm", ".ln": ".layer_norm", "attn_out": "attn_output"}
    names |= {"ffn_up": "mlp.fc1", "ffn_down": "mlp.fc2", "mm.": "mm.mm_"}
    for ours, theirs in names.items():
        arrays = {name.replace(ours, theirs): array for name, array in arrays.items()}
    sizes = {"image_size": 48, "patch_size": 4, "embedding_length": 32, "block_count": 2, "attention.head_count": 2}
    keys = {f"gemma3.vision.{key}": value for key, value in sizes.items()}
    keys |= {"general.architecture": "gemma3", "gemma3.embedding_length": 96, "gemma3.mm.tokens_per_image": 9}
    gg.write_gguf(tmp_path / "model.gguf", arrays | {"token_embd.weight": np.zeros((4, 96), np.float32)}, keys)
    check_pictures(checkpoint, [(46, 55)], open_encoder(tmp_path / "model.gguf", vision.encoder_in_model))


@pytest.mark.parametrize(
    ("dropped", "added", "message"),
    [
        ("model.vision_model.encoder.layers.1.mlp.fc1.bias", None, r"no tensor v\.blk\.1\.ffn_up\.bias"),
        ("model.connector.modality_projection.proj.weight", None, r"no tensor mm\.model\.fc\.weight"),
        (None, "model.connector.perceiver_resampler.latents", "perceiver_resampler"),
        (None, "model.vision_model.encoder.layers.2.layer_norm1.bias", r"v\.blk\.2\.ln1\.bias"),
    ],
)
def test_a_checkpoint_with_a_tensor_too_few_or_too_many(dropped, added, message, checkpoint_of, tmp_path):
    folder = shutil.copytree(checkpoint_of("idefics3").folder, tmp_path / "model")
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    weights = {name: value for name, value in weights.items() if name != dropped}
    if added:
        weights[added] = np.zeros(32, np.float32)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    with pytest.raises(gg.Error, match=message):
        mmproj_contents(folder)
