"""Ollama's GGUF files, against transformers on the checkpoints that they come from.

The quick tests rewrite our files as Ollama 0.24 writes them. The slow one has Ollama itself convert the checkpoints.
"""

import json
import os
import shutil
import socket
import subprocess
import time

import numpy as np
import pytest
from families import SIBLINGS, VARIANTS, write_random
from oracles import their_logits
from support import nmse, normal
from tiny_models import VOCAB

import ggml_cy as gg

IDS = list(range(3, 90))
VISION = {name: normal(8, 8) for name in ("v.blk.0.attn_q.weight", "mm.0.weight", "a.conv1d.0.weight", "mtp.fc.weight")}
CHECKPOINTS = VARIANTS | SIBLINGS


def changed(variant, **changes):
    kind, options = CHECKPOINTS[variant]
    return kind, options | changes


class File:
    """Our conversion of a random checkpoint, open to changes. `keys` are the settings, without their prefix."""

    def __init__(self, folder, kind, options):
        self.path, self.expected = folder / "model.gguf", their_logits(write_random(folder, kind, options), IDS)
        gg.convert(folder, self.path, quantize="f32")
        with gg.GGUF(self.path) as file:
            self.arrays = {name: tensor.numpy() for name, tensor in file.tensors.items()}
            self.others = file.typed_metadata()
        self.name = self.others["general.architecture"]
        own = [key for key in self.others if key.startswith(f"{self.name}.")]
        self.keys = {key.removeprefix(f"{self.name}."): self.others.pop(key) for key in own}

    def drop(self, *starts):
        self.keys = {key: value for key, value in self.keys.items() if not key.startswith(starts)}

    def rename(self, old, new):
        assert any(old in name for name in self.arrays)
        self.arrays = {name.replace(old, new): array for name, array in self.arrays.items()}

    def load(self, **options):
        keys = {f"{self.name}.{key}": value for key, value in self.keys.items()}
        gg.write_gguf(self.path, self.arrays | VISION, self.others | keys | {"general.architecture": self.name})
        return gg.load(self.path, kv_type="f32", n_threads=1, **options)

    def check(self):
        assert nmse(self.load().logits(IDS), self.expected) < 1e-9


@pytest.fixture(autouse=True)
def no_key_is_unknown(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if "does not use" in record.getMessage()]


def test_a_larger_gemma_3(tmp_path):
    file = File(tmp_path, *changed("gemma 3", max_position_embeddings=131072))
    file.drop("rope.", "attention.scale", "attention.layer_norm_rms_epsilon")
    file.keys |= {"mm.tokens_per_image": 256, "vision.block_count": 1}
    file.check()


def test_the_smallest_gemma_3(tmp_path):
    bases = {"sliding_attention": {"rope_theta": 300.0}, "full_attention": {"rope_theta": 5000.0}}
    file = File(tmp_path, *changed("gemma 3", num_hidden_layers=26, rope_parameters=bases))
    file.drop("rope.")
    file.keys |= {"rope.local.freq_base": 300.0, "rope.global.freq_base": 5000.0, "final_logit_softcapping": 30.0}
    file.check()


@pytest.mark.parametrize("n_tokens", [VOCAB - 3, VOCAB + 1])
def test_gemma_3s_tokens_need_not_end_where_the_embedding_does(n_tokens, tmp_path):
    file = File(tmp_path, *changed("gemma 3 with its own pattern and scale"))
    file.keys["mm.tokens_per_image"] = 256
    for key, last in [("tokenizer.ggml.tokens", "<image_soft_token>"), ("tokenizer.ggml.token_type", 3)]:
        file.others[key] = [*np.asarray(file.others[key]).tolist(), last][:n_tokens]
    file.check()
    assert file.load().tokenizer.vocab_size == VOCAB


@pytest.mark.parametrize("is_fused", [False, True])
def test_gpt_oss(is_fused, tmp_path):
    file = File(tmp_path, *changed("gpt-oss with an unrounded ramp", swiglu_limit=7.0))
    file.name = "gptoss"
    file.drop("swiglu", "rope.scaling.", "rope.dimension_count")
    file.keys |= {"rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 0}
    file.rename(".attn_output.", ".attn_out.")
    file.rename(".attn_sinks.weight", ".attn_sinks")
    file.rename(".post_attention_norm.", ".ffn_norm.")
    for name in [name for name in file.arrays if ".ffn_gate_exps." in name and is_fused]:
        gate, up = file.arrays.pop(name), file.arrays.pop(name.replace("gate", "up"))
        file.arrays[name.replace("gate", "gate_up")] = np.stack([gate, up], 2).reshape(4, -1, *gate.shape[2:])
    file.check()


def test_mistral_3(tmp_path):
    file = File(tmp_path, *VARIANTS["mistral 3"])
    file.drop("attention.temperature_scale", "rope.scaling.yarn_", "rope.scaling.attn_factor")
    file.keys |= {f"rope.scaling.{key}": 0.0 for key in ("beta_fast", "beta_slow")}
    file.keys |= {f"rope.scaling.{key}": 1.0 for key in ("mscale", "mscale_all_dim")}
    file.keys |= {"rope.scaling_beta": 0.3, "image_token_index": 10, "spatial_merge_size": 2}
    file.check()


def test_mistral_small(tmp_path):
    file = File(tmp_path, *VARIANTS["mistral"])
    file.name = "mistral3"
    file.keys |= {"rope.scaling.type": "default", "rope.scaling.factor": 0.0, "rope.scaling.beta_fast": 0.0}
    file.check()


def test_olmo_3(tmp_path):
    file = File(tmp_path, *VARIANTS["olmo 3"])
    file.name = "olmo3"
    file.drop("rope.freq_base_swa", "rope.scaling.yarn_")
    file.keys["rope.scaling.attn_factor"] = 1.2079441541679836
    file.check()


def test_glm_4_7_flash(tmp_path):
    file = File(tmp_path, *VARIANTS["glm 4.7 flash"])
    file.name = "glm4moelite"
    file.drop("expert_gating_func")
    for key in ("attention.key_length", "attention.value_length"):
        file.keys[key], file.keys[f"{key}_mla"] = file.keys[f"{key}_mla"], file.keys[key]
    file.check()


@pytest.mark.parametrize("variant", ["qwen3.5", "qwen3-next"])
def test_qwen_hybrids(variant, tmp_path):
    file = File(tmp_path, *changed(variant, layer_types=["linear_attention", "full_attention"] * 2))
    file.drop("attention.recurrent_layers", "full_attention_interval", "rope.dimension_sections", "expert_weights_norm")
    file.keys["attention.head_count_kv"] = [0, 2, 0, 2]
    file.keys |= {"ssm.v_head_reordered": True} if variant == "qwen3.5" else {"norm_top_k_prob": True}
    file.name = file.name.replace("qwen3next", "qwen35moe")
    file.rename(".ssm_dt.bias", ".ssm_dt")
    file.check()


@pytest.mark.parametrize(
    ("variant", "name"), [("qwen2", "qwen25vl"), ("qwen2", "qwen2vl"), ("qwen3 moe", "qwen3vlmoe")]
)
def test_qwens_vision_models(variant, name, tmp_path):
    file = File(tmp_path, *VARIANTS[variant])
    file.name = name
    file.keys["rope.mrope_section"] = [2, 3, 3]
    file.check()


def test_encoders_do_not_count_against_the_memory(tmp_path, monkeypatch):
    file = File(tmp_path, *VARIANTS["qwen2"])
    n_bytes = sum(array.nbytes for array in file.arrays.values())
    monkeypatch.setattr(gg.models.language.model, "MOST_OF_MEMORY", 3 * n_bytes / gg.Backend("cpu").memory[0])
    large = np.zeros(2 * n_bytes, np.float32)
    file.arrays["v.position_embd.weight"] = large
    assert file.load().weights == "packed"


def test_other_tensors_are_still_refused(tmp_path):
    file = File(tmp_path, *VARIANTS["qwen2"])
    file.arrays["value_embd.weight"] = normal(8, 8)
    with pytest.raises(gg.UnsupportedError, match="value_embd"):
        file.load()


# ---- Ollama itself


@pytest.fixture(scope="module")
def ollama_convert(tmp_path_factory):
    """Gives the GGUF file that a private Ollama server makes of a folder."""
    if not shutil.which("ollama"):
        pytest.skip("needs ollama on the PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    home = tmp_path_factory.mktemp("ollama")
    env = os.environ | {"HOME": str(home), "OLLAMA_MODELS": str(home), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}

    def convert(folder):
        (folder / "Modelfile").write_text("FROM .")
        subprocess.run(["ollama", "create", "tiny"], cwd=folder, env=env, capture_output=True, check=True)
        layers = json.loads(next(home.glob("manifests/*/*/tiny/latest")).read_text())["layers"]
        digest = next(layer["digest"] for layer in layers if layer["mediaType"].endswith(".model"))
        return home / "blobs" / digest.replace(":", "-")

    with subprocess.Popen(["ollama", "serve"], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and subprocess.run(["ollama", "list"], env=env, capture_output=True).returncode:
                time.sleep(0.2)
            yield convert
        finally:
            server.terminate()


def in_older_spelling(config):
    """Ollama reads what transformers 4 wrote, as the published checkpoints have it."""
    text = config.get("text_config", config)
    rope = text["rope_parameters"].get("full_attention", text["rope_parameters"])
    text |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    text |= {"global_head_dim": 32} if "per_layer_config" in text else {}
    if rope["rope_type"] != "default":
        text["rope_scaling"] = rope | {"type": rope["rope_type"]}
    return text | config


@pytest.mark.long
@pytest.mark.parametrize(
    "variant",
    [
        *("llama 3", "qwen2", "gemma 2", "gemma 4 with vision", "olmo 3", "glm 4.7 flash", "lfm2", "lfm2 moe"),
        *("lfm2_vl", "mistral 3", "mistral 3 with vision", "qwen3-next", "qwen3.5 with vision", "qwen2_5_vl"),
        *("qwen3.5 moe with vision", "qwen3 with vision"),
    ],
)
def test_ollamas_own_conversion(variant, ollama_convert, tmp_path):
    expected = their_logits(write_random(tmp_path, *CHECKPOINTS[variant]), IDS)
    config = in_older_spelling(json.loads((tmp_path / "config.json").read_text()))
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    with gg.GGUF(ollama_convert(tmp_path)) as file:
        # It assumes the family's real vocabulary, and ours is a toy.
        metadata = {key: value for key, value in file.typed_metadata().items() if "_token_id" not in key}
        metadata |= {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "gpt-2"}
        gg.write_gguf(tmp_path / "model.gguf", file.tensors, metadata)
    assert nmse(gg.load(tmp_path / "model.gguf", kv_type="f32", n_threads=1).logits(IDS), expected) < 1e-8
