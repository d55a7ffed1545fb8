"""Each family's adapter, against PEFT: the loss, the gradients of every factor, and the folder that is saved."""

import json
import os

import numpy as np
import pytest
from families import SIBLINGS, VARIANTS, write_random
from oracles import need, their_logits
from support import nmse

import ggml_cy as gg
from ggml_cy.formats.adapters import Factors
from ggml_cy.training import finetuning
from ggml_cy.training.batches import passes_of
from ggml_cy.training.examples import Sequence
from ggml_cy.training.factors import with_new_factors
from ggml_cy.training.losses import Loss, packing_for

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EFFORT = int(os.environ.get("GGML_CY_TEST_EFFORT", "1"))
ALL = VARIANTS | SIBLINGS | {"gpt2": ("gpt2", {"n_embd": 96, "n_head": 6, "n_layer": 2, "n_positions": 256})}
# These differ from another only in a number, or have the same text model.
ALIKE = ("yarn ", "linear", "dynamic", "with a window", "its own", "unrounded", "moe with vision", "_moe", "smolvlm")
NAMES = [name for name in ALL if EFFORT > 1 or not any(part in name for part in ALIKE)]
RANK, ALPHA = 3, 5.0


def sequences():
    """The two fit one pass. The first is longer than the windows, and than a stretch of a scan."""
    random = np.random.default_rng(0)
    return [Sequence(random.integers(3, 390, n, np.int32), np.arange(n) >= n // 3) for n in (45, 13)]


def our_gradients(network, pairs, **options):
    variables = list(dict.fromkeys(one for pair in pairs.values() for one in pair))
    results = []
    for one in passes_of(sequences(), packing_for(network)):
        loss = Loss(network, options.get("precise", True))(*map(gg.asarray, one))
        results.append(gg.compute(loss, *gg.grad(loss, variables, **options), n_threads=1))
    loss, *gradients = (np.mean(parts, 0) for parts in zip(*results, strict=True))
    found = dict(zip(variables, gradients, strict=True))
    return loss, {name: Factors(found[down], found[up]) for name, (down, up) in pairs.items()}


def adapted(path, weights="auto"):
    """With factors that are far from their start, which would hide most mistakes."""
    model, random = gg.load(path, kv_type="f32", n_threads=1, mmproj=False, weights=weights), np.random.default_rng(1)
    network, pairs = with_new_factors(model.network_to_train(), None, RANK, ALPHA / RANK, random)
    for _, up in pairs.values():
        up.numpy()[:] = random.normal(0, 0.1, up.shape)
    return model, network, pairs


@pytest.mark.parametrize("name", NAMES)
def test_against_peft(name, tmp_path):
    torch, peft = need("torch"), need("peft")
    maker = type(write_random(tmp_path / "base", *ALL[name]))
    gg.convert(tmp_path / "base", path := tmp_path / "base.gguf", quantize="f32", n_threads=1, progress=False)
    model, network, pairs = adapted(path)
    base = finetuning._base_of(model, model.network_to_train(), pairs)
    factors = {name: Factors(down.numpy(), up.numpy()) for name, (down, up) in pairs.items()}
    gg.Adapter(factors, ALPHA, base, [], []).save(folder := tmp_path / "lora")

    theirs = peft.PeftModel.from_pretrained(
        maker.from_pretrained(tmp_path / "base", dtype="float32"), folder, is_trainable=True
    ).eval()
    total = 0
    for ids, counts in sequences():
        logits = theirs(input_ids=torch.tensor(ids[None, :-1]).long(), use_cache=False).logits[0]
        labels = torch.tensor(np.where(counts, ids, -100)[1:]).long()
        total = total + torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    (expected := total / sum(counts.sum() for _, counts in sequences())).backward()

    trained = {key: one.grad.numpy() for key, one in theirs.named_parameters() if one.requires_grad}
    assert len(trained) == 2 * len(json.loads((folder / "adapter_config.json").read_text())["target_modules"])
    for recompute in (False, True):
        loss, gradients = our_gradients(network, pairs, recompute=recompute)
        assert loss == pytest.approx(expected.item(), rel=1e-4)
        for module, halves in base.peft.joined(gradients).items():
            for half, ours in zip("AB", halves, strict=True):
                assert nmse(ours, trained[f"base_model.model.{module}.lora_{half}.default.weight"]) < 1e-6, module

    ids = sequences()[0].ids.tolist()
    logits = gg.load(path, adapter=folder, kv_type="f32", n_threads=1, mmproj=False).logits(ids)
    assert nmse(logits, their_logits(theirs, ids)) < 1e-7


@pytest.mark.parametrize("name", ["llama 3", "qwen3.5 moe", "granite hybrid moe", "phi 3"])
@pytest.mark.parametrize("weights", ["packed", "mapped"])
def test_a_quantized_base_trains(name, weights, tmp_path):
    write_random(tmp_path / "base", *ALL[name])
    gg.convert(tmp_path / "base", path := tmp_path / "base.gguf", quantize="q4_0", n_threads=1, progress=False)
    _, network, pairs = adapted(path, weights)
    exact, rounded = (our_gradients(network, pairs, precise=flag)[1] for flag in (True, False))
    assert max(nmse(rounded[name].up, exact[name].up) for name in exact) < 2e-3

    model = gg.load(path, n_threads=1, weights=weights)
    text = "The quick brown fox jumps over the lazy dog."
    adapter = gg.finetune(model, [text], epochs=30, lr=0.01, held_out=[text], output=tmp_path / "a.gguf")
    assert adapter.held_out_losses[-1] < adapter.held_out_losses[0] - 1

    ids = [*model.tokenizer.encode(text), model.tokenizer.eos_id]
    logits = gg.load(path, adapter=tmp_path / "a.gguf", n_threads=1).logits(ids[:-1])
    assert gg.cross_entropy(logits, ids[1:]).item() == pytest.approx(adapter.held_out_losses[-1], rel=0.02)
