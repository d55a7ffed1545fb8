"""The SigLIP families, in the files of llama.cpp and Ollama."""

import re
from dataclasses import replace

import numpy as np
import pytest
from oracles import llama_cpp, need
from peers import ollama_converter, their_mmproj
from siglip_models import GEMMA, IDEFICS, LFM, use_published_names
from support import nmse
from tiny_vision import encoder_of, mmproj_contents, open_encoder, picture, rows_of, text_of

import ggml_cy as gg
from ggml_cy.models import vision

pytestmark = pytest.mark.long

# llama.cpp assumes LFM2-VL's published sizes, and that two newlines are one token of Idefics3.
PUBLISHED_SIZES = {"encoder_patch_size": 16, "tile_size": 512, "min_image_tokens": 64, "max_image_tokens": 256}
RECIPES = {
    "idefics3": replace(IDEFICS, markers=[*IDEFICS.markers, "\n\n"]),
    "gemma 3": GEMMA,
    "lfm2-vl": LFM.changed({"patch_size": 16}, processor=PUBLISHED_SIZES | {"max_tiles": 10}),
}
UNRESIZED = {"idefics3": (48, 48), "gemma 3": (48, 48), "lfm2-vl": (256, 320)}


def write(family, tmp_path, **processor):
    folder = RECIPES[family].changed(processor=processor).write(tmp_path / "model").folder
    use_published_names(folder)
    return folder


def check_same_encoder(theirs, folder):
    ours = encoder_of(folder)
    for rgb in picture(31, 47), picture(700, 901):
        assert text_of(theirs.prepare(rgb)) == text_of(ours.prepare(rgb))
        assert nmse(rows_of(theirs.prepare(rgb)), rows_of(ours.prepare(rgb))) < 1e-10


@pytest.mark.parametrize("family", RECIPES)
def test_llama_cpps_mmproj_is_ours(family, tmp_path, caplog):
    folder = write(family, tmp_path, **{"resample": 3} if family == "lfm2-vl" else {})
    path = their_mmproj(folder)
    metadata, arrays = mmproj_contents(folder)
    with gg.GGUF(path) as file:
        for key, value in file.metadata.items():
            if key.startswith("clip."):
                assert metadata[key] == (value if isinstance(value, str) else pytest.approx(value)), key
        assert file.tensors.keys() == arrays.keys()
        for name, tensor in file.tensors.items():
            values = tensor.numpy()  # Gemma 3 has one matrix that is always in F16
            np.testing.assert_array_equal(arrays[name].astype(values.dtype), values, name, strict=True)
    check_same_encoder(open_encoder(path), folder)
    assert "does not use" not in caplog.text


@pytest.mark.parametrize("family", RECIPES)
def test_llama_cpps_quantized_mmproj(family, tmp_path):
    folder, rgb = write(family, tmp_path, **{"resample": 3} if family == "lfm2-vl" else {}), picture(31, 47)
    theirs = open_encoder(their_mmproj(folder, "q8_0"))
    assert 1e-8 < nmse(rows_of(theirs.prepare(rgb)), rows_of(encoder_of(folder).prepare(rgb))) < 5e-3


@pytest.mark.parametrize(("mix", "tolerance"), [("f32", 5e-3), ("q8_0", 5e-2)])
@pytest.mark.parametrize("family", RECIPES)
def test_llama_cpp_gets_the_same_rows_from_our_files(family, mix, tolerance, tmp_path, monkeypatch):
    gg.convert(write(family, tmp_path), tmp_path / "ours.gguf", quantize=mix)
    mmproj, rgb = tmp_path / "mmproj-ours.gguf", picture(*UNRESIZED[family])
    need("PIL.Image").fromarray(rgb).save(tmp_path / "a.png")
    monkeypatch.setenv("MTMD_DEBUG_EMBEDDINGS", "1")
    arguments = ["-m", tmp_path / "ours.gguf", "--mmproj", mmproj, "--image", tmp_path / "a.png", "-p", "Hi", "-n", 2]
    _, log = llama_cpp("mtmd-cli", *arguments, "--jinja", "-t", 1, "--no-warmup", "--no-log-prefix", "-lv", 4)

    first_values = re.search(r"Token 0 \(first 16 values\): (.*)", log)[1]
    expected = rows_of(open_encoder(mmproj).prepare(rgb))[0, 0, :16]
    np.testing.assert_allclose(np.array(first_values.split(), float), expected, atol=tolerance)


@pytest.mark.parametrize("family", ["gemma 3", "lfm2-vl"])
def test_ollamas_file(family, tmp_path):
    folder = write(family, tmp_path)
    (tmp_path / "home").mkdir()
    with ollama_converter(tmp_path / "home") as convert:
        path = convert(folder)
    check_same_encoder(open_encoder(path, vision.encoder_in_model), folder)
