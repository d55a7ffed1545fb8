"""The towers with rotary positions, in the files of llama.cpp and Ollama."""

import numpy as np
import pytest
from oracles import llama_cpp, need
from peers import ollama_converter, their_mmproj
from rotary_models import FAMILIES, Mistral, assert_close, check_conversation, edit, write
from support import nmse
from tiny_vision import mmproj_contents, open_encoder, picture, rows_of

import ggml_cy as gg
from ggml_cy.models import vision

pytestmark = pytest.mark.long

TOWERS = ["qwen3-vl", "qwen3.5", "qwen2.5-vl", "mistral 3", "gemma 4 small", "gemma 4 large"]


@pytest.mark.parametrize("family", [*TOWERS, "gemma 4 unified"])
def test_llama_cpps_mmproj_is_ours(family, tmp_path, caplog):
    checkpoint = write(tmp_path / "model", family)
    path = their_mmproj(checkpoint.folder)
    metadata, arrays = mmproj_contents(checkpoint.folder)
    with gg.GGUF(path) as file:
        theirs = {name: tensor.numpy() for name, tensor in file.tensors.items() if not name.startswith("mm.a.")}
        for key, value in file.metadata.items():
            if key.startswith("clip.") and "audio" not in key:
                ours = metadata[key.replace("vision.projector_type", "projector_type")]
                assert ours == (value if isinstance(value, str) else pytest.approx(value)), key
    assert theirs.keys() <= arrays.keys() <= {*theirs, "v.token_embd.img_break"}
    for name, array in theirs.items():
        np.testing.assert_array_equal(arrays[name], array, name, strict=True)

    rgb = picture(301, 173)
    assert_close(rows_of(open_encoder(path).prepare(rgb)), checkpoint.rows(rgb))
    assert "does not use" not in caplog.text


def test_llama_cpps_mmproj_of_pixtral_12b(tmp_path):
    """It has no merger, and its projector has biases."""
    config = {"vision_feature_layer": -1, "vision_feature_select_strategy": "full", "spatial_merge_size": 1}
    _, _, options, settings = FAMILIES["mistral 3"]
    checkpoint = Mistral(tmp_path / "model", "llava", options | config, settings)
    rgb = picture(101, 173)
    assert_close(rows_of(open_encoder(their_mmproj(checkpoint.folder)).prepare(rgb)), checkpoint.rows(rgb))


@pytest.mark.parametrize("family", [*TOWERS, "gemma 4 unified"])
def test_llama_cpps_quantized_mmproj(family, tmp_path):
    """Unlike ours, it has a quantized projector."""
    checkpoint, rgb = write(tmp_path / "model", family), picture(301, 173)
    encoder = open_encoder(their_mmproj(checkpoint.folder, "q8_0"))
    assert 1e-8 < nmse(rows_of(encoder.prepare(rgb)), checkpoint.rows(rgb)) < 5e-3


@pytest.mark.parametrize("mix", ["f16", "q8_0"])
@pytest.mark.parametrize("family", TOWERS)
def test_llama_cpp_runs_our_files(family, mix, tmp_path):
    gg.convert(write(tmp_path / "model", family).folder, tmp_path / "ours.gguf", quantize=mix)
    (mmproj,) = tmp_path.glob("mmproj*")
    answers = set()
    for seed in range(2):
        need("PIL.Image").fromarray(picture(4, 4, seed)).resize((224, 224)).save(tmp_path / "a.png")
        arguments = ["-m", tmp_path / "ours.gguf", "--mmproj", mmproj, "--image", tmp_path / "a.png", "-p", "Hi"]
        answer, _ = llama_cpp("mtmd-cli", *arguments, "--jinja", "--temp", 0, "-n", 12, "-t", 1, "--no-warmup")
        answers.add(answer)
    assert len(answers) == 2


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with ollama_converter(tmp_path_factory.mktemp("ollama")) as convert:
        yield convert


def as_published(config):
    """Ollama reads the keys that the text models had when they were published."""
    text = config.text_config.to_dict()
    rope = text["rope_parameters"]
    if config.model_type == "qwen2_5_vl":
        flat = {key: value for key, value in text.items() if key not in ("architectures", "model_type")}
        return flat | {"rope_theta": rope["rope_theta"], "rope_scaling": rope | {"type": "mrope"}}
    if config.model_type == "qwen3_vl":
        return {"text_config": {"rope_theta": rope["rope_theta"], "rope_scaling": rope}}
    return {}


# Ollama's file does not store these, so they have to be the published model's.
PUBLISHED = {
    "qwen3-vl": {"text_config": {"head_dim": 128, "rope_parameters": {"mrope_section": [24, 20, 20]}}},
}


@pytest.mark.parametrize("family", TOWERS)
def test_ollamas_file(family, ollama, tmp_path):
    checkpoint = write(tmp_path / "model", family, PUBLISHED.get(family, {}))
    with edit(checkpoint.folder, "config.json", as_published(checkpoint.theirs.config)):
        path = ollama(checkpoint.folder)
    rgb = picture(301, 173)
    encoder = open_encoder(path, vision.encoder_in_model)
    assert_close(rows_of(encoder.prepare(rgb)), checkpoint.rows(rgb), 2e-3)
    if family.startswith("gemma"):
        return  # Ollama gives it Gemma's kind of tokenizer, which our small vocabulary is not
    with gg.load(path, kv_type="f32") as model:
        check_conversation(model, checkpoint, 2e-2)
