import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from oracles import prose
from support import nmse
from tiny_models import llama_logits, llama_weights

import ggml_cy as gg
from ggml_cy.formats.conversion.mixes import MIXES
from ggml_cy.models.evaluation import evaluate

IDS = list(range(3, 60))


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "模型 é")


def types_in(path):
    return {name: tensor.dtype for name, tensor in gg.GGUF(path).tensors.items()}


@pytest.mark.parametrize("mix", [name for name, mix in MIXES.items() if not mix.needs_importance])
def test_every_mix_runs(checkpoint, mix):
    limit = {
        "f3": 1e-6,
        "f1": 1e-5,
        "bf": 1e-4,
        "q8": 1e-3,
        "q6": 0.01,
        "q5": 0.03,
        "mx": 0.2,
        "q3": 0.2,
        "q2": 0.4,
        "tq": 2,
        "q1": 2,
    }.get(mix[:2], 0.1)
    limit = {"iq3_s": 0.2, "iq3_m": 0.2, "q2_0": 1}.get(mix, limit)
    assert nmse(gg.load(checkpoint, quantize=mix.upper()).logits(IDS), llama_logits(IDS)) < limit


def test_mixes_fallbacks_and_overrides(tiny_gguf, tmp_path, caplog):
    gg.convert(tiny_gguf, tmp_path / "a.gguf", quantize="q4_k_m", overrides={"blk.1.attn_[qk].*": "F16"})
    types = types_in(tmp_path / "a.gguf")
    names = ["token_embd", "output_norm", "blk.0.attn_q", "blk.0.attn_v", "blk.0.ffn_down", "blk.1.attn_k"]
    assert [types[f"{name}.weight"] for name in names] == ["q6_k", "f32", "q4_k", "q6_k", "q8_0", "f16"]
    assert "rows of 288 do not fit the blocks of q6_k, so 2 tensor(s) get q8_0" in caplog.text
    with pytest.raises(gg.ArgumentError, match="matches no tensor"):
        gg.convert(tiny_gguf, tmp_path / "a.gguf", overrides={"attn_q": "f16"})


def test_a_checkpoint_is_converted_once_until_it_changes(folder):
    first = gg.load(folder)
    assert types_in(first.path)["blk.0.attn_q.weight"] == "q8_0"
    assert gg.load(str(folder)).path == first.path
    safetensors.numpy.save_file({name: 2 * w for name, w in llama_weights().items()}, folder / "model.safetensors")
    assert nmse(gg.load(folder).logits(IDS), first.logits(IDS)) > 0.1


def test_shards_and_files_saved_on_windows(folder, tiny_gguf):
    weights = llama_weights()
    shards = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(weights)}
    for shard in set(shards.values()):
        safetensors.numpy.save_file({name: w for name, w in weights.items() if shards[name] == shard}, folder / shard)
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    for path, encoding in zip(
        sorted(folder.glob("*.json")), ["utf-16", "utf-8-sig", "utf-8-sig", "utf-8-sig"], strict=True
    ):
        path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    np.testing.assert_array_equal(gg.load(folder, quantize="f32").logits("a text"), gg.load(tiny_gguf).logits("a text"))
    (folder / "model-1.safetensors").unlink()
    with pytest.raises(gg.MissingFileError, match=r"model-1\.safetensors"):
        gg.load(folder)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config.json", lambda data: data.replace(b'"llama"', b'"abacus"'), "unknown architecture 'abacus'"),
        ("config.json", lambda data: data[:-9], "not valid JSON"),
        ("config.json", lambda data: data.replace(b": 288", b": 280"), "ffn_gate.weight should have shape"),
        ("config.json", lambda data: data.replace(b'layers": 2', b'layers": 999999999'), "no tensor blk.2"),
        ("config.json", lambda data: data.replace(b": 256", b': "256"'), "hidden_size should be int"),
        ("model.safetensors", lambda data: data[:-9], "incomplete"),
        ("model.safetensors", lambda data: data[:-4] + b"\xff" * 4, "output_norm.*NaN"),
        ("model.safetensors", lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("tokenizer.json", lambda data: b"{}", "not a valid tokenizer"),
    ],
)
def test_a_damaged_checkpoint_is_named(folder, name, change, message):
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(gg.Error, match=message):
        gg.load(folder)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("general.architecture", "abacus", "unknown architecture"),
        ("llama.attention.head_count", 0, "positive count"),
        ("llama.block_count", 1, "does not use"),
        ("tokenizer.ggml.pre", "future", "pre-tokenizer 'future'"),
        ("tokenizer.ggml.merges", ["no such"], "damaged vocabulary"),
        ("tokenizer.ggml.tokens", [1, 2], "list of str"),
    ],
)
def test_wrong_metadata_is_named(tiny_gguf, tmp_path, key, value, message):
    with gg.GGUF(tiny_gguf) as file:
        gg.write_gguf(tmp_path / "a.gguf", file.tensors, file.typed_metadata() | {key: value})
    with pytest.raises(gg.Error, match=message):
        gg.load(tmp_path / "a.gguf").generate("a")


def test_importance_is_the_mean_square_of_a_weights_input(model):
    weights = llama_weights()
    x = weights["model.embed_tokens.weight"][IDS]
    x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights["model.layers.0.input_layernorm.weight"]
    importance = model.importance(IDS)
    np.testing.assert_allclose(importance["blk.0.attn_k.weight"], (x * x).mean(0), rtol=1e-4)
    assert len(importance) == 2 * 7 + 1 and len(model.importance(prose()[:5000])) == len(importance)


def test_quality_figures():
    ours, theirs = np.float32([0.5, 0.25, 0.25]), np.float32([0.2, 0.7, 0.1])
    model, reference = (lambda ids, p=p: np.tile(np.log(p) + 3, (len(ids), 1)) for p in (ours, theirs))
    quality = evaluate(model, [2, 2, 2, 2, 0, 1] * 2 + [2], window=6, reference=reference)
    assert (quality.n_tokens, quality.top1_agreement) == (4, 0)
    assert quality.perplexity == pytest.approx((0.5 * 0.25) ** -0.5)
    assert quality.reference_perplexity == pytest.approx((0.2 * 0.7) ** -0.5)
    assert quality.kl_divergence == pytest.approx((theirs * np.log(theirs / ours)).sum(), rel=1e-5)


def test_a_pickled_checkpoint_is_never_opened(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "old", ignore=shutil.ignore_patterns("*.safetensors"))
    (folder / "pytorch_model.bin").write_bytes(b"not even a pickle")
    for source in (folder, folder / "pytorch_model.bin"):
        with pytest.raises(gg.Error, match="save_pretrained"):
            gg.load(source)
