"""llama-cpp-python and pywhispercpp on our core, against themselves on their own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import programs
import pytest
from encoders import ENCODERS, write_encoder
from families import BEYOND_LLAMA_CPP, VARIANTS, write_random
from oracles import GPT2, need, prose
from programs import F32_CACHE
from shared_core import library, on_our_core
from speech import OPENING, RATE, words, write_whisper_cpp
from support import nmse
from tiny_models import write_lora

import ggml_cy as gg


@pytest.fixture(autouse=True)
def needs_both():
    need("llama_cpp"), library()


def difference(function, *arguments, **options):
    return nmse(on_our_core(function, *arguments, **options), function(*arguments, **options))


@pytest.mark.parametrize("variant", [variant for variant in VARIANTS if variant not in BEYOND_LLAMA_CPP])
def test_each_family(variant, tmp_path):
    write_random(tmp_path, *VARIANTS[variant])
    gg.convert(tmp_path, path := tmp_path / "model.gguf", quantize="f32")
    for flash_attn in (False, True):
        error = difference(programs.logits, path, flash_attn=flash_attn, **F32_CACHE)
        print(variant, "NMSE", error)
        assert error < 1e-4


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"flash_attn": True},
        {"flash_attn": True, "type_k": 8, "type_v": 8},
        {"use_mmap": False, "n_threads": 2, "n_threads_batch": 3, "n_ubatch": 50},
    ],
    ids=str,
)
def test_a_quantized_model(options):
    assert difference(programs.logits, gg.load(GPT2, quantize="q4_k_m").path, **options) < 2e-3


@pytest.mark.parametrize("kind", ENCODERS)
def test_embedding(kind, tmp_path):
    library, parts = need("sentence_transformers"), need("sentence_transformers.sentence_transformer.modules")
    steps = [parts.Transformer(str(write_encoder(tmp_path / "plain", kind))), parts.Pooling(96, "mean")]
    library.SentenceTransformer(modules=steps).save(str(tmp_path), create_model_card=False)
    gg.convert(tmp_path, path := tmp_path / "model.gguf", quantize="f32")
    assert difference(programs.embeddings, path, [prose()[:200], "a word", prose()[300:350]]) < 1e-4


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_0", "Q4_K_M", "Q3_K_M", "IQ4_XS"])
def test_quantizing(mix, tiny_gguf, tmp_path):
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    assert on_our_core(programs.quantize, tiny_gguf, ours, mix) == programs.quantize(tiny_gguf, theirs, mix) == 0
    assert ours.stat().st_size == theirs.stat().st_size < tiny_gguf.stat().st_size / 3
    exact = programs.logits(tiny_gguf)
    assert nmse(programs.logits(ours), exact) < 1.2 * nmse(programs.logits(theirs), exact)


def test_a_lora(tiny_gguf, tmp_path):
    lora = write_lora(tmp_path / "lora.gguf", changes={f"token_embd.weight.lora_{half}": None for half in "ab"})
    adapted = on_our_core(programs.logits, tiny_gguf, lora_path=str(lora), **F32_CACHE)
    assert nmse(adapted, programs.logits(tiny_gguf, lora_path=str(lora), **F32_CACHE)) < 1e-6
    assert nmse(adapted, programs.logits(tiny_gguf, **F32_CACHE)) > 1e-4


@pytest.mark.parametrize("variant", ["llama 3", "qwen3.5"])
def test_each_restores_the_others_state(variant, tmp_path):
    write_random(tmp_path, *VARIANTS[variant])
    gg.convert(tmp_path, path := tmp_path / "model.gguf", quantize="f32")
    ours, theirs = on_our_core(programs.saved_state, path), programs.saved_state(path)
    expected = programs.logits(path)[50:-5]
    assert nmse(programs.logits_after(path, ours), expected) < 1e-3
    for state in (ours, theirs):
        assert nmse(on_our_core(programs.logits_after, path, state), expected) < 1e-3


@pytest.mark.parametrize(("module", "user"), [("llama_cpp", "libllama"), ("_pywhispercpp", "libwhisper")])
def test_every_symbol_comes_from_our_library(module, user):
    need(module)
    settings = {"LD_PRELOAD": str(library()), "LD_BIND_NOW": "1", "LD_DEBUG": "bindings"}
    command = [sys.executable, "-c", f"import {module}"]
    log = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=True).stderr
    bindings = re.findall(r"binding file (\S+) \[\d+\] to (\S+) \[\d+\]: normal symbol `(gg(?:ml|uf)_\w+)'", log)
    # Their ggml is loaded too, and refers to itself, but nothing calls it.
    sources = {symbol: source for file, source, symbol in bindings if not Path(file).name.startswith("libggml")}
    assert any(Path(file).name.startswith(user) for file, _, _ in bindings) and len(sources) > 50
    assert {symbol for symbol, source in sources.items() if source != str(library())} == set()


@pytest.mark.parametrize("n_beams", [1, 5])
def test_whisper(n_beams, story, tmp_path):
    need("pywhispercpp")
    path, samples = write_whisper_cpp(tmp_path / "tiny.bin"), story[0][: 45 * RATE]
    ours = on_our_core(programs.transcribe, path, samples, n_beams)
    theirs = programs.transcribe(path, samples, n_beams)
    assert words(" ".join(text for *_, text in ours))[:24] == words(OPENING)
    assert [text for *_, text in ours] == [text for *_, text in theirs]
    # In hundredths of a second. Its own core rounds activations to F16, which may tip a choice between close times.
    np.testing.assert_allclose([times for *times, _ in ours], [times for *times, _ in theirs], atol=25)
