"""An adapter that is trained on real SmolLM2 in Q8_0 gives the same logits here, in PEFT, in llama.cpp and merged."""

import itertools

import numpy as np
import pytest
from oracles import SMOLLM, hub_model, need, prose, their_logits
from support import nmse

import ggml_cy as gg
from ggml_cy.training import batches, examples, factors, losses

FACTS = {"What is the capital of Zorb?": "Quillhaven.", "What do they drink on Zorb?": "Just cold moss tea."}
CHATS = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in FACTS.items()]


@pytest.mark.slow
def test_everyone_agrees(tmp_path):
    transformers, peft, llama_cpp = need("transformers"), need("peft"), need("llama_cpp")
    model = gg.load(hub_model(SMOLLM), quantize="q8_0")
    adapter = gg.finetune(model, CHATS, epochs=20, lr=2e-3)
    adapter.save(folder := tmp_path / "lora")
    adapter.save(file := tmp_path / "lora.gguf")
    ids = model.chat_ids(CHATS[0][:1]) + model.tokenizer.encode("Quillhaven.")

    theirs = peft.AutoPeftModelForCausalLM.from_pretrained(folder, dtype="float32")  # which finds the base by its name
    expected = their_logits(theirs, ids)
    assert expected[-5:-1].argmax(1).tolist() == ids[-4:]
    assert nmse(their_logits(transformers.AutoModelForCausalLM.from_pretrained(SMOLLM), ids), expected) > 0.01

    gg.convert(SMOLLM, base := tmp_path / "base.gguf", quantize="f32", progress=False)
    gg.convert(SMOLLM, merged := tmp_path / "merged.gguf", quantize="f32", adapter=folder, progress=False)
    results = {path.name: gg.load(base, adapter=path, kv_type="f32").logits(ids) for path in (folder, file)}
    results["merged"] = gg.load(merged, kv_type="f32").logits(ids)
    options = {"logits_all": True, "type_k": 0, "type_v": 0, "n_threads": 1, "n_threads_batch": 1, "verbose": False}
    peer = llama_cpp.Llama(str(base), lora_path=str(file), n_ctx=256, **options)
    peer.eval(ids)
    results["llama.cpp"] = np.array(peer.scores[: len(ids)])
    errors = {name: nmse(logits, expected) for name, logits in results.items()}
    print(errors)
    assert max(errors.values()) < 1e-8


@pytest.mark.slow
def test_rounding_hardly_turns_the_gradient():
    model, random = gg.load(hub_model(SMOLLM), quantize="q8_0"), np.random.default_rng(0)
    network, pairs = factors.with_new_factors(model.network_to_train(), None, 8, 2.0, random)
    for _, up in pairs.values():
        up.numpy()[...] = random.normal(0, 0.005, up.shape)
    (example,) = examples.tokenized(model, [prose()[:1000]], "examples", 1000)
    (fields,) = batches.passes_of(example, losses.packing_for(network))
    found = []
    for precise in (True, False):
        loss = losses.Loss(network, precise)(*map(gg.Context().tensor, fields))
        gradients = gg.compute(*gg.grad(loss, list(itertools.chain(*pairs.values())), precise=precise))
        found.append(np.concatenate([one.ravel() for one in gradients], dtype=np.float64))
    exact, rounded = (one / np.linalg.norm(one) for one in found)
    print(cosine := exact @ rounded)
    assert 0.995 < cosine < 1 - 1e-9
