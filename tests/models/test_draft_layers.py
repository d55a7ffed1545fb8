"""A model's own draft layers guess what llama.cpp's guess, and change no text."""

import pickle
import random

import numpy as np
import pytest
from drafting import LlamaCppDrafter, write_assistant, write_with_draft_layer
from families import VARIANTS, write_random
from oracles import need
from support import ctrl_c_after, nmse, run
from tiny_models import VOCAB

import ggml_cy as gg
from ggml_cy.generation.drafters import N_LEVELS, LayerDrafter, Lookup
from ggml_cy.generation.sampling import Sampling
from ggml_cy.generation.speculation import StepCosts

FAMILIES = ["qwen3.5", "qwen3.5 moe", "qwen3-next", "glm 4 moe", "deepseek v3", "glm 4.7 flash"]
GEMMAS = ["gemma 4", "gemma 4 with per-layer inputs", "gemma 4 moe", "gemma 4 unified"]
PROMPT = random.Random(0).choices(range(3, VOCAB), k=70)
GREEDY = {"temperature": 0, "ignore_eos": True}


@pytest.fixture
def drafts(monkeypatch):
    """Makes draft layers sure of three guesses, and lists (the tokens, the guesses, their logits) for each draft."""
    seen, extend, chances = [], LayerDrafter.extend, LayerDrafter.chances

    def confident(drafter, most):
        count = len(chances(drafter, min(most, 3)))
        drafter.hit_rate, drafter.by_level.rates = 1.0, [1.0] * N_LEVELS
        return [1.0] * count

    def recorded(drafter, tokens, logits, wants_more):
        if len(tokens) == len(drafter.request.tokens):
            seen.append((list(tokens), [], []))
        goes_on = extend(drafter, tokens, logits, wants_more)
        seen[-1][1].append(tokens[-1])
        seen[-1][2].append(logits)
        return goes_on

    monkeypatch.setattr(StepCosts, "record", lambda *_: None)
    monkeypatch.setattr(Lookup, "chances", lambda *_: [])
    monkeypatch.setattr(LayerDrafter, "chances", confident)
    monkeypatch.setattr(LayerDrafter, "extend", recorded)
    return seen


@pytest.fixture
def two_tokens(monkeypatch):
    """The logits choose between two tokens, so that half of the guesses are right."""
    monkeypatch.setattr(Sampling, "choose", lambda _, logits, history, draw: 5 + int(logits.argsort()[-2]) % 2)


def converted(folder, variant):
    write_with_draft_layer(folder / "checkpoint", variant)
    gg.convert(folder / "checkpoint", folder / "tiny-F32.gguf", quantize="f32")
    return folder / "tiny-F32.gguf"


def gemma_and_assistant(folder, variant):
    models = write_random(folder / "gemma", *VARIANTS[variant]), write_assistant(folder / "assistant", variant)
    for name in ("gemma", "assistant"):
        gg.convert(folder / name, folder / f"{name}.gguf", quantize="f32")
    return models


def agreeing_in_part(drafts):
    """A processor that makes the model take two guesses in three, which random layers would never get right."""

    def process(tokens, logits):
        for known, guesses, _ in drafts[-1:]:
            i = len(tokens) - len(known)
            if i < len(guesses) and len(tokens) % 3:
                logits[guesses[i]] += 1e3
        return logits

    return process


def split(path, folder, name="mtp-tiny-Q8_0.gguf"):
    """As llama.cpp publishes them: the model without its draft layer, and that layer in a file of its own."""
    folder.mkdir()
    with gg.GGUF(path) as file:
        metadata, arrays = file.typed_metadata(), {name: one.numpy() for name, one in file.tensors.items()}
    prefix = metadata["general.architecture"]
    n_layers = int(metadata[f"{prefix}.block_count"]) - 1
    own = {key: array for key, array in arrays.items() if key.startswith(f"blk.{n_layers}.")}
    gg.write_gguf(folder / name, own | {key: arrays[key] for key in arrays if "blk." not in key}, metadata)
    del metadata[f"{prefix}.nextn_predict_layers"]
    metadata[f"{prefix}.block_count"] = n_layers
    gg.write_gguf(folder / path.name, {key: arrays[key] for key in arrays if key not in own}, metadata)
    return folder / path.name, folder / name


@pytest.mark.parametrize("variant", FAMILIES)
def test_guesses_are_those_of_llama_cpp(variant, drafts, tmp_path, monkeypatch):
    monkeypatch.setattr("ggml_cy.generation.chunks.CHUNK", 32)  # hidden states must pass from chunk to chunk
    path = converted(tmp_path, variant)
    options = {"max_tokens": 30, "logits_processors": [agreeing_in_part(drafts)], **GREEDY}
    result = gg.load(path, kv_type="f32").generate(PROMPT, **options)
    assert 0 < result.n_accepted_tokens < result.n_drafted_tokens
    theirs = LlamaCppDrafter(path)
    for tokens, guesses, logits in drafts[::3]:
        assert nmse(np.array(logits), theirs.logits(tokens, guesses[:-1])) < 1e-8


@pytest.mark.parametrize("variant", GEMMAS)
def test_an_assistant_guesses_as_in_llama_cpp(variant, drafts, tmp_path):
    gemma_and_assistant(tmp_path, variant)
    paths = tmp_path / "gemma.gguf", tmp_path / "assistant.gguf"
    options = {"max_tokens": 30, "logits_processors": [agreeing_in_part(drafts)], **GREEDY}
    result = gg.load(paths[0], draft=paths[1], kv_type="f32").generate(PROMPT, **options)
    assert 0 < result.n_accepted_tokens < result.n_drafted_tokens
    theirs = LlamaCppDrafter(*paths)
    for tokens, guesses, logits in drafts[::3]:
        assert nmse(np.array(logits), theirs.logits(tokens, guesses[:-1])) < 1e-6


@pytest.mark.parametrize("variant", GEMMAS)
def test_an_assistant_guesses_as_in_transformers(variant, drafts, tmp_path):
    """Within the window, whose far edge the two peers place differently."""
    model, assistant = gemma_and_assistant(tmp_path, variant)
    theirs = []
    assistant.register_forward_hook(lambda *call: theirs.append(call[-1].logits[0, 0].numpy()))
    assistant.generation_config.num_assistant_tokens = 3
    ids = need("torch").tensor([PROMPT[:9]])
    model.float().eval().generate(ids, assistant_model=assistant, max_new_tokens=8, do_sample=False)
    ours = gg.load(tmp_path / "gemma.gguf", draft=tmp_path / "assistant.gguf", kv_type="f32")
    ours.generate(PROMPT[:9], max_tokens=8, **GREEDY)
    assert nmse(np.array(drafts[0][2]), np.array(theirs[:3])) < 1e-8


@pytest.mark.parametrize("variant", ["qwen3.5", "qwen3.5 with vision", "deepseek v3", "gemma 4"])
def test_they_change_no_logit_and_no_text(variant, drafts, two_tokens, tmp_path):
    if variant in GEMMAS:
        gemma_and_assistant(tmp_path, variant)
        source, draft = tmp_path / "gemma", tmp_path / "assistant"
    else:
        write_with_draft_layer(source := tmp_path / "checkpoint", variant)
        draft = None
    model, plain = gg.load(source, draft=draft), gg.load(source, draft=False)
    np.testing.assert_array_equal(model.logits(PROMPT), plain.logits(PROMPT))
    np.testing.assert_array_equal(model.next_logits(PROMPT), plain.next_logits(PROMPT))

    prompts = [PROMPT, PROMPT[:66], PROMPT[:1]]
    for given in (*prompts, prompts):
        assert model.generate(given, max_tokens=70, **GREEDY) == plain.generate(given, max_tokens=70, **GREEDY)
    result = model.generate(PROMPT, max_tokens=70, **GREEDY)
    assert 0 < result.n_accepted_tokens < result.n_drafted_tokens
    assert not plain.generate(PROMPT, max_tokens=9, **GREEDY).n_drafted_tokens
    assert pickle.loads(pickle.dumps(model)).generate(PROMPT, max_tokens=9, **GREEDY).n_drafted_tokens
    assert not pickle.loads(pickle.dumps(plain)).generate(PROMPT, max_tokens=9, **GREEDY).n_drafted_tokens


def test_company_changes_no_guess(drafts, tmp_path):
    model, prompts = gg.load(converted(tmp_path, "glm 4 moe")), [PROMPT[:40], PROMPT[40:], PROMPT[::-1]]
    model.generate(prompts, max_tokens=20, **GREEDY)
    together = {tuple(tokens): logits[0] for tokens, _, logits in drafts}
    drafts.clear()
    for prompt in prompts:
        model.reset()
        model.generate(prompt, max_tokens=20, **GREEDY)
    alone = {tuple(tokens): logits[0] for tokens, _, logits in drafts}
    assert len(together.keys() & alone.keys()) > 12
    for tokens in together.keys() & alone.keys():
        np.testing.assert_array_equal(together[tokens], alone[tokens])


def test_a_stored_prompt_has_the_draft_layers_keys(drafts, tmp_path):
    path = converted(tmp_path, "glm 4 moe")
    prompt, firsts = PROMPT * 3, []
    for draft in (False, None, None):
        drafts.clear()
        with gg.load(path, prompt_cache=tmp_path / "prompts", draft=draft) as model:
            result = model.generate(prompt, max_tokens=5, **GREEDY)
        firsts.append((result.n_cached_tokens, drafts and drafts[0][2][0]))
    assert [n_cached > 0 for n_cached, _ in firsts] == [False, False, True]
    assert nmse(firsts[2][1], firsts[1][1]) < 1e-3  # one key lacks its hidden state


def test_a_file_of_their_own(drafts, tmp_path, caplog):
    def first_guess(*arguments, **options):
        drafts.clear()
        gg.load(*arguments, **options).generate(PROMPT, max_tokens=5, **GREEDY)
        return drafts[0][2][0].tolist() if drafts else None

    path = converted(tmp_path, "qwen3.5")
    expected = first_guess(path)
    model, _ = split(path, tmp_path / "named")
    assert first_guess(model) == first_guess(model, weights="mapped") == expected
    assert first_guess(model, draft=False) is None
    model, layers = split(path, tmp_path / "apart", "mtp-another.gguf")
    assert first_guess(model) is None and first_guess(model, draft=layers) == expected
    assert run("generate", model, "a", "-n", 5, "--draft", layers).returncode == 0

    with pytest.raises(gg.ArgumentError, match="only draft layers; load their model"):
        gg.load(layers)
    stranger = converted(tmp_path / "glm", "glm 4 moe")
    with pytest.raises(gg.ArgumentError, match="drafts for qwen35, and this model is glm4moe"):
        gg.load(stranger, draft=layers)
    layers.with_name("mtp-tiny.gguf").write_bytes(layers.read_bytes()[:5000])
    assert first_guess(model) is None and "beside the model are not used" in caplog.text


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"sliding_window": 30}, "another window"),
        ({"head_dim": 32}, "other heads"),
        ({"vocab_size": 432}, "vocabulary"),
    ],
)
def test_an_assistant_of_another_model_is_refused(changes, complaint, tmp_path):
    write_random(tmp_path / "gemma", *VARIANTS["gemma 4"])
    write_assistant(tmp_path / "assistant", "gemma 4", **changes)
    with pytest.raises(gg.ArgumentError, match=complaint):
        gg.load(tmp_path / "gemma", draft=tmp_path / "assistant")


def test_a_mix_gives_the_model_the_same_types_with_and_without_them(tmp_path):
    path = converted(tmp_path, "glm 4 moe")
    types = []
    for source in path, split(path, tmp_path / "apart")[0]:
        gg.convert(source, tmp_path / "mixed.gguf", quantize="q4_k_m")
        with gg.GGUF(tmp_path / "mixed.gguf") as file:
            types.append({name: tensor.dtype for name, tensor in file.tensors.items()})
    assert types[1].items() < types[0].items()


@pytest.mark.parametrize("variant", ["qwen3.5", "glm 4 moe"])
def test_ctrl_c_may_cut_in_anywhere(variant, drafts, two_tokens, tmp_path):
    path, chance = converted(tmp_path, variant), random.Random(0)
    model = gg.load(path, cache_tokens=256)
    options = {"max_tokens": 90, **GREEDY}
    prompts = [PROMPT, PROMPT[:66], PROMPT[::-1]]
    requests = model._maker.for_prompts(prompts, options)
    model._scheduler.submit(requests)
    while not all(request.is_over for request in requests):
        with ctrl_c_after(chance.choice([chance.randrange(300), chance.randrange(2000), None])):
            model._scheduler.steps.step()
    assert [request.result() for request in requests] == gg.load(path, draft=False).generate(prompts, **options)
    assert sum(request.n_accepted for request in requests) > 5
