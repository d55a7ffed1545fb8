"""Whole models on a device, and split between it and the CPU."""

import numpy as np
import pytest
from darknet import write_random_weights
from devices import is_emulated, on_each_gpu
from families import VARIANTS, write_random
from hybrid import LAYOUTS, write_hybrid
from oracles import SMOLLM, WHISPER, data_file, hub_model, need
from speech import STORY, beams_and_their_logits, finished, read_aloud, write_random_whisper
from support import nmse, normal, run, step_inputs, step_logits
from test_architectures import IDS

import ggml_cy as gg

pytestmark = on_each_gpu
GREEDY = {"temperature": 0, "ignore_eos": True}
EVERY_OP = ["llama 3", "qwen3.5 moe", "gpt-oss", "granite hybrid", "deepseek v3", "gemma 4 moe", "gptj", "mpt"]


def loaded(source, gpu, gpu_layers, **options):
    """On the CPU, on the device and split."""
    if is_emulated(gpu):
        pytest.skip("too large to emulate")
    models = [
        gg.load(source, **options | place)
        for place in ({}, {"backend": gpu}, {"backend": gpu, "gpu_layers": gpu_layers})
    ]
    assert [set(model.placement) for model in models] == [{"cpu"}, {gpu}, {"cpu", gpu}]
    return models


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_architecture(gpu, variant, tmp_path):
    if variant not in EVERY_OP and (is_emulated(gpu) or not gg.Backend(gpu).is_gpu):
        pytest.skip("too slow without a GPU")
    write_random(tmp_path, *VARIANTS[variant])
    on_cpu, model = (gg.load(tmp_path, quantize="f32", kv_type="f32", backend=name) for name in ("cpu", gpu))
    assert set(model.placement) == {gpu}
    assert nmse(model.logits(IDS[:20]), on_cpu.logits(IDS[:20])) < 1e-9
    assert nmse(model.next_logits(IDS[:21]), on_cpu.next_logits(IDS[:21])) < 1e-9


@pytest.mark.parametrize("kv_type", ["f16", "q8_0"])
@pytest.mark.parametrize("gpu_layers", [None, 0, 1, 99])
def test_batches_caches_and_layers(gpu, tiny_gguf, kv_type, gpu_layers):
    model = gg.load(tiny_gguf, backend=gpu, kv_type=kv_type, gpu_layers=gpu_layers)
    assert set(model.placement) == {0: {"cpu"}, 1: {"cpu", gpu}}.get(gpu_layers, {gpu})
    prompts = [IDS[:3], IDS[9:20]]
    expected = gg.load(tiny_gguf, kv_type=kv_type).generate(prompts, max_tokens=4, **GREEDY)
    assert model.generate(prompts, max_tokens=4, **GREEDY) == expected


@pytest.mark.parametrize("gpu_layers", [None, 2])
def test_every_kind_of_state_with_shared_pages_and_a_growing_pool(gpu, tiny_gguf, tmp_path, gpu_layers):
    path = write_hybrid(tmp_path / "hybrid.gguf", LAYOUTS["mixed"], tiny_gguf)
    on_cpu, model = gg.load(path, kv_type="f32"), gg.load(path, kv_type="f32", backend=gpu, gpu_layers=gpu_layers)
    prompts = [[*range(10, 85), token, 9] for token in range(10, 19)]
    results = model.generate(prompts, max_tokens=2, **GREEDY)
    assert results == on_cpu.generate(prompts, max_tokens=2, **GREEDY) and results[-1].n_cached_tokens == 75
    assert model._engine.pools[0].n_pages > 8
    assert nmse(model.next_logits([*prompts[0], 3]), on_cpu.next_logits([*prompts[0], 3])) < 1e-9


def test_the_command_line(gpu, tiny_gguf):
    arguments = ["generate", tiny_gguf, "Hi", "--max-tokens", 3, "--temperature", 0]
    assert run(*arguments, "--backend", gpu, "--gpu-layers", 1, check=True).stdout == run(*arguments).stdout
    assert "gpu_layers has no effect on cpu" in run(*arguments, "--gpu-layers", 1, check=True).stderr
    assert run("bench", tiny_gguf, "--backend", gpu, "-p", 4, "-n", 2, "-r", 1, check=True).stdout.startswith(gpu)


def test_smollm2(gpu):
    need("transformers")  # without the oracles, nothing is downloaded
    on_cpu, *others = loaded(hub_model(SMOLLM), gpu, 10, quantize="q4_0")
    ids = on_cpu.tokenizer.encode("The capital of France is Paris. The capital of Italy is")
    # The CPU's fast kernels round activations to 8 bits. The reference ones, like a device's portable ones, do not.
    reference = gg.Graph(step_logits(on_cpu, len(ids))).plan(reference=True)
    (exact,) = reference.compute(step_inputs(ids, 0))[0]
    errors = [nmse(model.next_logits(ids), exact) for model in (on_cpu, *others)]
    print("NMSE against the reference", errors)
    assert max(errors) < 5e-3 and (gpu == "cuda" or errors[1] < 1e-5)
    assert len({model.generate(ids, max_tokens=6, **GREEDY).text for model in (on_cpu, *others)}) == 1


def test_yolo_on_random_weights(gpu, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(90, 130, 3), dtype=np.uint8)
    expected, *others = (
        model.raw_outputs(pixels) for model in loaded(write_random_weights(tmp_path / "r.weights"), gpu, 5)
    )
    assert all(
        nmse(actual, wanted) < 1e-9 for outputs in others for actual, wanted in zip(outputs, expected, strict=True)
    )


def test_yolo_on_the_dog(gpu):
    expected, *others = (
        model.detect(data_file("dog.jpg")) for model in loaded(data_file("yolov3-tiny.weights"), gpu, 5)
    )
    for found in others:
        np.testing.assert_allclose(
            *([(one.class_id, one.score, *one.box) for one in each] for each in (found, expected)), atol=0.01
        )


def test_whisper(gpu):
    models = loaded(WHISPER, gpu, 4)
    samples, _ = read_aloud(" ".join(STORY.split()[:9]))
    expected, *others = (model.transcribe(samples, timestamps=False) for model in models)
    assert len(expected.tokens) >= 9 and [other.tokens for other in others] == [expected.tokens] * 2


def test_beams_and_word_times(gpu, tmp_path):
    def work(model):
        yield from model._decoder.open(normal(500))  # so that ours is not the first page
        window, seen = yield from beams_and_their_logits(model, normal(9000), 3, 4)
        return np.stack([seen[tokens] for tokens in sorted(seen)]), window.attention_to_frames([1, 2, 3, 4, 5], 20)

    models = loaded(write_random_whisper(tmp_path / "a.bin", n_decoders=2), gpu, 1, kv_type="f32")
    logits, attention = zip(*(finished(model, work(model)) for model in models), strict=True)
    assert all(nmse(other, first) < 1e-7 for first, *others in (logits, attention) for other in others)


def test_embedding_and_reranking(gpu, embedder_folder, reranker_folder):
    texts = [STORY[:300], "", STORY[:40]]
    vectors = [model.embed(texts) for model in loaded(embedder_folder, gpu, 1, quantize="f32")]
    scores = [
        [one.score for one in model.rerank("a", texts)] for model in loaded(reranker_folder, gpu, 1, quantize="f32")
    ]
    assert all(nmse(other, first) < 1e-9 for first, *others in (vectors, scores) for other in others)
