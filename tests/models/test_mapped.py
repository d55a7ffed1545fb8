"""Weights that stay in their file."""

import numpy as np
import pytest
from families import VARIANTS, write_random
from support import normal, python, run
from systems import CAN_MEASURE_MEMORY, IMPORTABLE
from test_architectures import IDS

import ggml_cy as gg
from ggml_cy.models.language import model as language


@pytest.mark.parametrize("quantize", ["f16", "q4_0"])
@pytest.mark.parametrize("variant", ["llama with biases", "qwen3 moe", "gpt-oss"])
def test_the_logits_are_those_of_packed_weights(variant, quantize, tmp_path):
    write_random(tmp_path, *VARIANTS[variant])
    packed, mapped = (gg.load(tmp_path, quantize=quantize, weights=how) for how in ("packed", "mapped"))
    expected = packed.logits(IDS[:40])
    np.testing.assert_array_equal(mapped.logits(IDS[:40]), expected)
    for end in (1, 2, 4, 9, 10):
        np.testing.assert_array_equal(mapped.next_logits(IDS[:end]), expected[end - 1])


def test_auto_packs_unless_memory_is_short(tiny_gguf, monkeypatch):
    assert gg.load(tiny_gguf).weights == "packed"
    monkeypatch.setattr(language, "MOST_OF_MEMORY", 1e-9)
    assert gg.load(tiny_gguf).weights == "mapped" and gg.load(tiny_gguf, weights="packed").weights == "packed"


def test_an_unknown_way_is_refused(tiny_gguf):
    with pytest.raises(gg.ArgumentError, match=r"weights must be .* got 'mmap'"):
        gg.load(tiny_gguf, weights="mmap")
    assert "got 'mmap'" in run("generate", tiny_gguf, "Hi", "--weights", "mmap").stderr


@pytest.mark.skipif(not CAN_MEASURE_MEMORY, reason="needs Linux or Windows")
@pytest.mark.slow
def test_mapped_weights_take_no_private_memory(tiny_gguf, tmp_path):
    file, hidden = gg.GGUF(tiny_gguf), 1 << 16
    width = file.metadata["llama.embedding_length"]
    wide = {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
    tensors = {
        name: normal(*wide[kind]) * 0.01 if (kind := name.split("ffn_")[-1].removesuffix(".weight")) in wide else tensor
        for name, tensor in file.tensors.items()
    }
    path = tmp_path / "wide.gguf"
    gg.write_gguf(path, tensors, file.typed_metadata() | {"llama.feed_forward_length": hidden})
    script = IMPORTABLE + (
        "import systems, ggml_cy as gg; model = gg.load(sys.argv[1], weights=sys.argv[2]); model.next_logits([5]);"
        "print(systems.memory('private'))"
    )
    packed, mapped = (int(python("-c", script, path, how).stdout) for how in ("packed", "mapped"))
    assert packed - mapped > 0.7 * path.stat().st_size
