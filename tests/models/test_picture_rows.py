"""What language models do with an encoder's rows. Those here are the ones that transformers' own encoder gives."""

import numpy as np
import pytest
from families import (
    GEMMA_4,
    GEMMA_4_SMALL,
    LLAMA,
    QWEN_SECTIONS,
    QWEN_TOWER,
    SIBLINGS,
    TOWER,
    VARIANTS,
    multimodal,
    write_random,
)
from oracles import llama_cpp_logits, need
from support import nmse, normal
from tiny_models import VOCAB

import ggml_cy as gg
from ggml_cy.generation.batch import ChunkPictures
from ggml_cy.generation.engine import Engine
from ggml_cy.generation.planner import Planner
from ggml_cy.generation.prompt import Prompt, Span
from ggml_cy.models.architectures import build_network

FILLER, OPENER = VOCAB - 1, VOCAB - 2
GRIDS = [(2, 5), (7, 4)]  # of tokens. The second is longer than the Gemmas' window
N_BEFORE = 9  # tokens before the first picture
GEMMA_4_TOWER = TOWER | {"num_key_value_heads": 2, "head_dim": 16, "patch_size": 2, "pooling_kernel_size": 2}
TWO_WAY = {"use_bidirectional_attention": "vision"}
QWEN = {
    "qwen2-vl": SIBLINGS["qwen2_vl"],
    "qwen2.5-vl": SIBLINGS["qwen2_5_vl"],
    "qwen3-vl": VARIANTS["qwen3 with vision"],
    "qwen3-vl with rows for its last layer and pairs left over": multimodal(
        "qwen3_vl",
        ("qwen3_vl_text", LLAMA | {"head_dim": 32, "rope_parameters": QWEN_SECTIONS | {"mrope_section": [2, 3, 1]}}),
        QWEN_TOWER | {"depth": 2, "deepstack_visual_indexes": [0, 1]},
    ),
    "qwen3-vl moe": SIBLINGS["qwen3_vl_moe"],
    "qwen3.5": VARIANTS["qwen3.5 with vision"],
}
GEMMA = {
    "gemma 3": multimodal("gemma3", "gemma 3", TOWER | {"image_size": 20, "patch_size": 4}, mm_tokens_per_image=25),
    "gemma 4, two-way": multimodal("gemma4", ("gemma4_text", GEMMA_4 | TWO_WAY), GEMMA_4_TOWER),
    "gemma 4, causal, with per-layer inputs": multimodal(
        "gemma4", ("gemma4_text", GEMMA_4 | GEMMA_4_SMALL | {"pad_token_id": 7}), GEMMA_4_TOWER
    ),
}


def prompt_with(sizes, grids=None, is_two_way=False):
    tokens, spans = list(range(3, 2 + N_BEFORE)), []
    for number, size in enumerate(sizes):
        tokens.append(OPENER)
        grid = grids[number] if grids else None
        spans.append(Span(start=len(tokens), length=size, digest=b"", encode=None, grid=grid, is_two_way=is_two_way))
        tokens += [FILLER] * size + [20, 21, 22]
    return Prompt(tokens, spans)


def pixels_for(config):
    """A prompt with two pictures, and the other inputs that transformers takes for it."""
    tower, sizes = config.vision_config, [rows * columns for rows, columns in GRIDS]
    if config.model_type == "gemma3":
        return prompt_with([25, 25], is_two_way=True), "token_type_ids", {"pixel_values": normal(2, 3, 20, 20)}
    if config.model_type == "gemma4":
        places = np.full((2, 4 * max(sizes), 2), -1)
        for own, (rows, columns) in zip(places, GRIDS, strict=True):
            own[: 4 * rows * columns] = [(x, y) for y in range(2 * rows) for x in range(2 * columns)]
        inputs = {"pixel_values": normal(2, 4 * max(sizes), 3 * tower.patch_size**2), "image_position_ids": places}
        return prompt_with(sizes, is_two_way=True), "mm_token_type_ids", inputs
    inputs = {
        "pixel_values": normal(4 * sum(sizes), 6 * tower.patch_size**2),
        "image_grid_thw": np.array([(1, 2 * rows, 2 * columns) for rows, columns in GRIDS]),
    }
    return prompt_with(sizes, GRIDS), "mm_token_type_ids", inputs


def run_transformers(model):
    """The prompt, the rows that reach the language model for each span, and the logits."""
    torch = need("torch")
    prompt, types_name, inputs = pixels_for(model.config)
    ids = np.array([prompt.tokens], np.int64)
    inputs |= {"input_ids": ids, types_name: (ids == FILLER).astype(np.int64)}
    given = {}
    model.model.language_model.register_forward_pre_hook(lambda _, __, named: given.update(named), with_kwargs=True)
    with torch.no_grad():
        logits = model.float().eval()(**{name: torch.tensor(values) for name, values in inputs.items()}).logits
    layers = [given["inputs_embeds"][0][ids[0] == FILLER], *(given.get("deepstack_visual_embeds") or [])]
    rows = np.split(np.stack(layers, 1), [prompt.spans[0].length])
    return prompt, dict(zip(prompt.spans, rows, strict=True)), logits[0].numpy()


def network_of(path):
    file = gg.GGUF(path)
    return build_network(file.metadata, file.tensors, path)


def logits_of(network, tokens, pictures=None, wants_all=True):
    engine = Engine(network, "f32", Planner(1, gg.Backend("cpu"), ()))
    return engine.run([engine.lone_chunk(tokens)._replace(pictures=pictures, wants_all_logits=wants_all)])


@pytest.mark.parametrize("variant", QWEN | GEMMA)
def test_logits_with_pictures(variant, tmp_path):
    kind, options = (QWEN | GEMMA)[variant]
    markers = {"image_token_id": FILLER} | ({"vision_start_token_id": OPENER} if variant in QWEN else {})
    prompt, rows, expected = run_transformers(write_random(tmp_path, kind, options | markers))
    for quantize in "f32", "q8_0":
        gg.convert(tmp_path, path := tmp_path / f"{quantize}.gguf", quantize=quantize)
        network, pictures = network_of(path), ChunkPictures(prompt, rows)
        network.check_span(prompt.spans[0])
        assert network.n_deepstack_layers == rows[prompt.spans[0]].shape[1] - 1
        logits = logits_of(network, prompt.tokens, pictures)
        if quantize == "f32":
            assert nmse(logits, expected) < 1e-9
        # A picture in the step changes no bit of the text before it.
        np.testing.assert_array_equal(logits[:N_BEFORE], logits_of(network, prompt.tokens[:N_BEFORE]))
        np.testing.assert_array_equal(logits[-1:], logits_of(network, prompt.tokens, pictures, wants_all=False))


@pytest.mark.parametrize("kind", ["qwen2_5_vl", "qwen3_vl_moe"])
def test_llama_cpp_runs_the_text_file(kind, tmp_path):
    write_random(tmp_path, *SIBLINGS[kind])
    gg.convert(tmp_path, path := tmp_path / "model.gguf", quantize="f32")
    model, ids = gg.load(path, kv_type="f32"), list(range(3, 60))
    assert model.metadata["general.architecture"] == {"qwen2_5_vl": "qwen2vl", "qwen3_vl_moe": "qwen3vlmoe"}[kind]
    assert nmse(llama_cpp_logits(path, ids), model.logits(ids)) < 1e-4


def test_pictures_that_do_not_fit_the_network_are_refused(tiny_gguf):
    llama, plain, on_a_grid = network_of(tiny_gguf), prompt_with([4]), prompt_with([4], [(2, 2)])
    with pytest.raises(gg.UnsupportedError, match="for another architecture than llama"):
        llama.check_span(on_a_grid.spans[0])
    for n_rows, width in (2, llama.width), (1, 5):
        with pytest.raises(gg.UnsupportedError, match=f"gives a token {n_rows} x {width} numbers"):
            logits_of(llama, plain.tokens, ChunkPictures(plain, {plain.spans[0]: normal(4, n_rows, width)}))

    file = gg.GGUF(tiny_gguf)
    metadata = {key.replace("llama.", "qwen2moe."): value for key, value in file.metadata.items()}
    qwen = build_network(metadata | {"general.architecture": "qwen2moe"}, file.tensors, tiny_gguf)
    with pytest.raises(gg.UnsupportedError, match="qwen2moe takes no pictures"):
        qwen.check_span(plain.spans[0])
    with pytest.raises(gg.UnsupportedError, match="qwen2moe takes no pictures"):
        logits_of(qwen, plain.tokens, ChunkPictures(plain, {plain.spans[0]: normal(4, 1, qwen.width)}))
