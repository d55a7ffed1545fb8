"""A real model in the Python that GGML_CY_TEST_EMULATED names, which has another platform's wheel and no oracles."""

import os
import subprocess

import numpy as np
import pytest
from oracles import SMOLLM, hub_model, need
from support import nmse

import ggml_cy as gg

PROGRAM = """
import sys
import numpy as np
import ggml_cy as gg

model, prompt = gg.load(sys.argv[1]), sys.argv[2]
logits = model.logits(model.tokenizer.encode(prompt))
np.savez(sys.argv[3], logits=logits, tokens=model.generate(prompt, max_tokens=4, temperature=0).tokens)
"""
PROMPT = "The capital of France is Paris. The capital of Italy is"


@pytest.mark.skipif("GGML_CY_TEST_EMULATED" not in os.environ, reason="needs a Python in GGML_CY_TEST_EMULATED")
@pytest.mark.parametrize(("quantize", "error"), [("f16", 1e-4), ("q8_0", 1e-2)])
def test_smollm_matches_transformers(quantize, error, tmp_path):
    torch, transformers, name = need("torch"), need("transformers"), hub_model(SMOLLM)
    gg.convert(name, tmp_path / "model.gguf", quantize=quantize)
    arguments = [tmp_path / "model.gguf", PROMPT, tmp_path / "ours.npz"]
    subprocess.run([os.environ["GGML_CY_TEST_EMULATED"], "-c", PROGRAM, *arguments], cwd=tmp_path, check=True)
    ours = np.load(tmp_path / "ours.npz")

    theirs = transformers.AutoModelForCausalLM.from_pretrained(name).float()
    ids = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").input_ids
    with torch.no_grad():
        assert nmse(ours["logits"], theirs(ids).logits[0].numpy()) < error
    assert ours["tokens"].tolist() == theirs.generate(ids, max_new_tokens=4, do_sample=False)[0, -4:].tolist()
