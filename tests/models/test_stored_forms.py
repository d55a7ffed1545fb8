"""The same model, as other writers store it: older and newer GGUF layouts, and quantized checkpoints."""

import json
import re

import numpy as np
import pytest
from families import SIBLINGS, VARIANTS, write_random
from oracles import need, their_logits
from support import nmse, normal

import ggml_cy as gg

IDS = list(range(3, 60))


@pytest.fixture
def same_logits(tmp_path):
    """Converts a variant, lets `change` edit its arrays and settings, and compares the two files."""

    def compare(variant, change):
        write_random(tmp_path, *VARIANTS[variant])
        gg.convert(tmp_path, tmp_path / "ours.gguf", quantize="f32")
        with gg.GGUF(tmp_path / "ours.gguf") as file:
            arrays, metadata = {name: tensor.numpy() for name, tensor in file.tensors.items()}, file.typed_metadata()
        change(arrays, metadata)
        gg.write_gguf(tmp_path / "other.gguf", {name: np.ascontiguousarray(a) for name, a in arrays.items()}, metadata)
        ours, other = (gg.load(tmp_path / name, kv_type="f32").logits(IDS) for name in ("ours.gguf", "other.gguf"))
        assert nmse(other, ours) < 1e-9

    return compare


def fuse(arrays, whole, *parts, join=np.concatenate):
    layers = [name.removesuffix(f"{parts[0]}.weight") for name in arrays if name.endswith(f".{parts[0]}.weight")]
    assert layers
    for layer in layers:
        arrays[f"{layer}{whole}.weight"] = join([arrays.pop(f"{layer}{part}.weight") for part in parts])


@pytest.mark.parametrize("variant", ["qwen3.5", "olmo 2", "qwen3 moe"])
def test_fused_projections(variant, same_logits):
    def change(arrays, _):
        if variant == "qwen3.5":
            fuse(arrays, "attn_qkv_gate", "attn_qkv", "attn_gate")
            fuse(arrays, "ssm_beta_alpha", "ssm_beta", "ssm_alpha")
        if variant == "qwen3 moe":
            fuse(arrays, "ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps", join=np.hstack)
        fuse(arrays, "attn_qkv", "attn_q", "attn_k", "attn_v")

    same_logits(variant, change)


def test_the_first_layout_of_qwen3_next(same_logits):
    def by_group(parts):
        roles = [*np.split(parts[0], [32, 64]), parts[1]]
        return np.hstack([rows.reshape(2, -1, 96) for rows in roles]).reshape(-1, 96)

    same_logits("qwen3-next", lambda arrays, _: fuse(arrays, "ssm_in", "attn_qkv", "attn_gate", join=by_group))


def test_the_first_layout_of_deepseek(same_logits):
    def change(arrays, metadata):
        fuse(arrays, "attn_kv_b", "attn_k_b", "attn_v_b", join=lambda kv: np.hstack([kv[0].mT, kv[1]]).reshape(-1, 32))
        metadata["deepseek2.attention.head_count_kv"] = 6
        for key in ("deepseek2.attention.key_length", "deepseek2.attention.value_length"):
            metadata[key] = metadata.pop(f"{key}_mla")

    same_logits("deepseek v2", change)


def test_deepseek_with_yarns_usual_magnitude_and_no_named_gating(same_logits):
    def change(_, metadata):
        for key in ("rope.scaling.attn_factor", "rope.scaling.yarn_log_multiplier", "expert_gating_func"):
            del metadata[f"deepseek2.{key}"]

    same_logits("deepseek v3 with its own magnitude", change)


def test_draft_layers_are_skipped(same_logits):
    def change(arrays, metadata):
        metadata |= {"glm4moe.block_count": 3, "glm4moe.nextn_predict_layers": 1}
        arrays["blk.2.nextn.eh_proj.weight"] = normal(96, 192)

    same_logits("glm 4 moe", change)


def test_sizes_for_each_layer(same_logits):
    def change(arrays, metadata):
        metadata |= {"qwen3.feed_forward_length": [160, 192], "qwen3.attention.head_count_kv": [6, 2]}
        for name, axis in [("gate", 0), ("up", 0), ("down", 1)]:
            narrow = arrays[f"blk.1.ffn_{name}.weight"]
            arrays[f"blk.1.ffn_{name}.weight"] = np.concatenate([narrow, 0 * narrow.take(range(32), axis)], axis)
        for name in ("blk.0.attn_k.weight", "blk.0.attn_v.weight"):
            arrays[name] = np.repeat(arrays[name].reshape(2, 32, 96), 3, 0).reshape(-1, 96)

    same_logits("qwen3", change)


def test_scale_tensors(same_logits):
    def change(arrays, _):
        for name in [name for name in arrays if re.search(r"(attn_[qv]|_exps|^output)\.weight", name)]:
            scale = np.float32([1, 2, 4, 8] if "exps" in name else [4])
            arrays[name] = (arrays[name].T / scale).T
            arrays |= {name.replace("weight", kind): scale for kind in ("scale", "input_scale")}

    same_logits("mixtral", change)


def test_a_file_that_lacks_a_bias(same_logits):
    with pytest.raises(gg.FormatError, match=r"no tensor blk\.1\.attn_k\.bias"):
        same_logits("llama with biases", lambda arrays, _: arrays.pop("blk.1.attn_k.bias"))


def test_phi_takes_its_long_frequencies_only_for_a_long_context(tmp_path):
    theirs, ids = write_random(tmp_path, *VARIANTS["phi 4 mini"]), IDS * 6
    assert gg.load(tmp_path, quantize="f32").context_length == 256
    model = gg.load(tmp_path, quantize="f32", kv_type="f32", context_length=400)
    assert nmse(model.logits(ids), their_logits(theirs, ids)) < 1e-9


# ---- Checkpoints


def rewrite(folder, tensors, **settings):
    for old in folder.glob("model*"):
        old.unlink()
    need("safetensors.torch").save_file(
        {name: t.contiguous() for name, t in tensors.items()}, folder / "model.safetensors"
    )
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | settings))


def test_stacked_experts_and_draft_layers_of_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(gg.formats.checkpoint, "LARGEST_PART", 5000)  # so that most tensors are encoded in parts
    theirs = write_random(tmp_path, *VARIANTS["glm 4 moe"])
    tensors = theirs.state_dict()
    assert "model.layers.1.mlp.experts.gate_up_proj" in tensors
    rewrite(tmp_path, tensors | {"model.layers.2.eh_proj.weight": tensors["lm_head.weight"].clone()})
    assert nmse(gg.load(tmp_path, quantize="f32", kv_type="f32").logits(IDS), their_logits(theirs, IDS)) < 1e-9


def test_qwen2_5_vl_as_published_has_a_flat_config(tmp_path):
    expected = their_logits(write_random(tmp_path, *SIBLINGS["qwen2_5_vl"]), IDS)
    config = json.loads((tmp_path / "config.json").read_text())
    flat = config.pop("text_config") | config
    rope = flat.pop("rope_parameters")
    flat |= {
        "rope_theta": rope["rope_theta"],
        "rope_scaling": {"type": "mrope", "mrope_section": rope["mrope_section"]},
    }
    (tmp_path / "config.json").write_text(json.dumps(flat))
    assert nmse(gg.load(tmp_path, quantize="f32", kv_type="f32").logits(IDS), expected) < 1e-9


def test_qwen3_vl_as_published_has_transposed_experts(tmp_path):
    tensors = write_random(tmp_path, *SIBLINGS["qwen3_vl_moe"]).state_dict()
    rewrite(tmp_path, {name: tensor.mT if ".experts." in name else tensor for name, tensor in tensors.items()})
    theirs = need("transformers").AutoModelForImageTextToText.from_pretrained(tmp_path, dtype="float32")
    assert nmse(gg.load(tmp_path, quantize="f32", kv_type="f32").logits(IDS), their_logits(theirs, IDS)) < 1e-9


@pytest.mark.parametrize("block", [None, [64, 40]])
def test_a_checkpoint_in_fp8(block, tmp_path):
    torch, theirs = need("torch"), write_random(tmp_path, *VARIANTS["qwen3"]).float()
    tensors = {}
    for name, weight in theirs.state_dict().items():
        tensors[name] = weight
        if name.endswith("_proj.weight"):
            scales = torch.rand([-(-n // b) for n, b in zip(weight.shape, block, strict=True)] if block else ()) + 0.5
            spread = scales.kron(torch.ones(block))[: len(weight), : weight.shape[1]] if block else scales
            tensors |= {name: (weight / spread).to(torch.float8_e4m3fn), f"{name}_scale_inv": scales}
            weight.copy_(tensors[name].float() * spread)
    rewrite(tmp_path, tensors, quantization_config={"quant_method": "fp8", "weight_block_size": block})
    assert nmse(gg.load(tmp_path, quantize="f32", kv_type="f32").logits(IDS), their_logits(theirs, IDS)) < 1e-9


def test_gpt_oss_in_mxfp4_keeps_its_experts(tmp_path):
    torch, theirs = need("torch"), write_random(tmp_path, *VARIANTS["gpt-oss"]).float()
    unpack, tensors = need("transformers.integrations.mxfp4").convert_moe_packed_tensors, theirs.state_dict()
    for name in [name for name in tensors if name.endswith("_proj")]:
        n_experts, n_inputs, n_outputs = tensors[name].shape
        scales = torch.randint(122, 125, (n_experts, n_outputs, n_inputs // 32), dtype=torch.uint8)
        blocks = torch.randint(256, (*scales.shape, 16), dtype=torch.uint8)
        tensors.pop(name).copy_(unpack(blocks, scales))
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    rewrite(tmp_path, tensors, quantization_config={"quant_method": "mxfp4"})
    exact, usual = gg.load(tmp_path, quantize="f32", kv_type="f32"), gg.load(tmp_path)
    assert nmse(exact.logits(IDS), their_logits(theirs, IDS)) < 1e-9
    kept, expected = (gg.GGUF(model.path).tensors["blk.1.ffn_up_exps.weight"] for model in (usual, exact))
    assert kept.dtype == "mxfp4" and np.array_equal(kept.numpy(), expected.numpy())


def test_experts_are_quantized_and_calibrated_and_small_parts_stay_exact(tmp_path):
    write_random(tmp_path, *VARIANTS["granite hybrid moe"])
    importance = gg.load(tmp_path).importance(IDS)
    assert importance["blk.0.ffn_down_exps.weight"].shape == (160,)
    gg.convert(tmp_path, tmp_path / "small.gguf", quantize="q4_0", importance=importance)
    types = {
        name[6:]: t.dtype for name, t in gg.GGUF(tmp_path / "small.gguf").tensors.items() if name.startswith("blk.0.")
    }
    quantized = {f"ffn_{role}_{kind}.weight" for role in ("gate", "up", "down") for kind in ("exps", "shexp")}
    assert {name for name in types if types[name] != "f32"} == quantized | {"ssm_in.weight", "ssm_out.weight"}
    assert set(types.values()) == {"f32", "q4_0"}


def test_a_checkpoint_whose_encoder_is_not_supported_says_that_only_text_is_used(tmp_path, caplog):
    write_random(tmp_path, *VARIANTS["muse glimmer"])
    assert "text model" in gg.load(tmp_path).metadata["general.description"]
    assert "only its text model is used" in caplog.text
