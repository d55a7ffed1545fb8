"""One setting at a time is changed on a small random model. We then give the oracle's logits, or an error.

By default a few families get a sample of the changes. `-m long` gives every family all of them.
"""

import faulthandler
import json
import multiprocessing
import random
import re
import warnings
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import config_changes
import numpy as np
import pytest
from config_changes import ABSENT, LENGTH, LLAMA3, TRAINED, YARN
from families import BEYOND_LLAMA_CPP, SIBLINGS, SIZES, VARIANTS, write_random
from oracles import llama_cpp_logits, need, their_logits
from support import nmse

import ggml_cy as gg

IDS = list(range(3, 27))
CHECKPOINTS = VARIANTS | SIBLINGS | {"gpt2": ("gpt2", SIZES)}
# The last variant of each model type, and the text models that come only inside a multimodal one.
FAMILIES = list({kind: name for name, (kind, options) in CHECKPOINTS.items() if "text_config" not in options}.values())
FAMILIES += ["muse glimmer", "qwen3 with vision", "qwen3_vl_moe", "qwen2_vl", "qwen2_5_vl"]

# ---- config.json, against transformers


class Checkpoint:
    def __init__(self, folder, variant):
        self.folder, self.tensors = folder, write_random(folder, *CHECKPOINTS[variant]).float().state_dict()
        self.whole = json.loads((folder / "config.json").read_text())
        self.values = self.whole.get("text_config", self.whole)
        if "max_position_embeddings" in self.values:
            self.values["max_position_embeddings"] = LENGTH
        self.output = folder / "converted" / "model.gguf"
        self.output.parent.mkdir()

    def write(self, change):
        values = config_changes.edited(self.values, change)
        whole = self.whole | {"text_config": values} if "text_config" in self.whole else values
        (self.folder / "config.json").write_text(json.dumps(whole))

    def ours(self):
        gg.convert(self.folder, self.output, quantize="f32", n_threads=1, progress=False)
        if gg.GGUF(self.output).metadata["general.architecture"] == "gemma-embedding":
            return None
        return gg.load(self.output, kv_type="f32", n_threads=1).logits(IDS)

    def their_model(self):
        transformers = need("transformers")
        is_multimodal = "text_config" in self.whole
        maker = transformers.AutoModelForImageTextToText if is_multimodal else transformers.AutoModelForCausalLM
        with need("transformers.initialization").no_init_weights(), warnings.catch_warnings(action="ignore"):
            config = transformers.AutoConfig.from_pretrained(self.folder)
            return maker.from_config(config, attn_implementation="eager", dtype="float32")

    def theirs(self):
        model = self.their_model()
        model.load_state_dict(self.tensors)
        return their_logits(model, IDS)

    def refit(self, change):
        """Saves new tensors if the change asks for other shapes, and says whether it did."""
        self.write(change)
        try:
            model = self.their_model()
        except Exception:  # it has no meaning for this config, and raises all kinds of error
            return False
        model.tie_weights()
        tensors = model.state_dict()
        if {name: one.shape for name, one in tensors.items()} == {
            name: one.shape for name, one in self.tensors.items()
        }:
            return False
        need("torch").manual_seed(0)
        for tensor in tensors.values():
            if tensor.is_floating_point():
                tensor.normal_(std=0.25)
        for shard in self.folder.glob("model*"):
            shard.unlink()
        model.save_pretrained(self.folder)
        self.tensors = tensors
        return True

    def sweep(self, changes):
        """The changes on which we differ, and how many were compared."""
        differing, n_compared = [], 0
        for change in changes:
            self.write(change)
            try:
                ours = self.ours()
            except (gg.FormatError, gg.UnsupportedError):
                continue
            try:
                theirs = self.theirs()
            except Exception:  # as in `refit`
                continue
            if ours is not None:  # or else the change has made it an embedder
                n_compared += 1
                differing += [] if nmse(ours, theirs) < 1e-8 else [change]
        return differing, n_compared


@pytest.mark.parametrize("variant", ["llama 3", "gemma 3 with its own pattern and scale", "gpt-oss"])
def test_some_changes_to_a_config(variant, tmp_path):
    checkpoint = Checkpoint(tmp_path, variant)
    changes = random.Random(0).sample(list(config_changes.all_changes(checkpoint.values)), 25)
    differing, n_compared = checkpoint.sweep(changes)
    assert not differing
    assert n_compared >= 8


@pytest.mark.long
@pytest.mark.parametrize("variant", FAMILIES)
def test_all_changes_to_a_config(variant, tmp_path):
    checkpoint = Checkpoint(tmp_path, variant)
    changes = list(config_changes.all_changes(checkpoint.values))
    differing, n_compared = checkpoint.sweep(changes)
    print(f"{variant}: {n_compared} of {len(changes)} changes compared")
    assert not differing
    assert n_compared >= 40


@pytest.mark.long
@pytest.mark.parametrize("variant", FAMILIES)
def test_changes_that_need_other_tensors(variant, tmp_path):
    checkpoint = Checkpoint(tmp_path, variant)
    changes = [change for change in config_changes.of_fields(checkpoint.values) if ABSENT not in change.values()]
    results = [checkpoint.sweep([change]) for change in changes if checkpoint.refit(change)]
    print(f"{variant}: {sum(n_compared for _, n_compared in results)} of {len(changes)} changes compared")
    assert not [differing for differing, _ in results if differing]
    assert any(n_compared for _, n_compared in results)


OLDER = {"rope_parameters": ABSENT}
WINDOW = {"use_sliding_window": True, "sliding_window": 7, "layer_types": ABSENT}
UNSLOTH = {"unsloth_fixed": True, "unsloth_version": "2026.9.1", "quantization_config": None, "torch_dtype": "bfloat16"}
OBEYED = {
    "llama 3": [
        UNSLOTH,
        OLDER | {"rope_scaling": YARN, "original_max_position_embeddings": 2 * TRAINED},
        OLDER | {"rope_scaling": LLAMA3, "original_max_position_embeddings": 2 * TRAINED},
        OLDER | {"rotary_emb_base": 50.0},
        {"rope_parameters": YARN | {"truncate": None, "beta_fast": 0, "attn_factor": 0.8}},
        {"rope_parameters": YARN | {"rope_theta": 50.0}, "rope_scaling": YARN | {"type": "yarn"}, "rope_theta": 50.0},
    ],
    "qwen3": [WINDOW | {"max_window_layers": 1}, WINDOW | {"max_window_layers": 2}],
    "qwen2 moe": [WINDOW],
    "qwen3 moe": [WINDOW],
    "smollm3": [{"no_rope_layers": [0, 1, 1, 1, 0]}, {"no_rope_layers": ABSENT, "no_rope_layer_interval": 2}],
}
REFUSED = {
    "llama 3": {
        "is_causal": {"is_causal": False},
        "per_layer_config": {"per_layer_config": {"1": {"rms_norm_eps": 0.5}}},
        "beta_fast": {"rope_parameters": YARN | {"beta_fast": 0.5}},
        "factor": {"rope_parameters": YARN | {"factor": 0.5}},
        "mscale": {"rope_parameters": YARN | {"mscale": -1.0, "mscale_all_dim": 1.0}},
        "low_freq_factor": {"rope_parameters": LLAMA3 | {"low_freq_factor": 5.0}},
        "rope_theta": {"rope_parameters": YARN | {"rope_theta": 50.0}, "rope_scaling": YARN},
    },
    "olmo 3": {
        "rope_theta": OLDER | {"rope_theta": 50.0},
        "rope_type": OLDER | {"rope_scaling": {"type": "linear", "factor": 2.0}},
        "truncate": OLDER | {"rope_scaling": YARN | {"truncate": False}},
        "sliding_window_pattern": {"sliding_window_pattern": 2, "layer_types": ABSENT},
    },
    "deepseek v2": {"mscale_all_dim": {"rope_parameters": LLAMA3 | {"mscale_all_dim": 1.0}}},
}


@pytest.mark.parametrize("variant", OBEYED)
def test_settings_that_are_obeyed(variant, tmp_path):
    assert Checkpoint(tmp_path, variant).sweep(OBEYED[variant]) == ([], len(OBEYED[variant]))


@pytest.mark.parametrize("variant", REFUSED)
def test_settings_that_are_refused_by_name(variant, tmp_path):
    checkpoint = Checkpoint(tmp_path, variant)
    for name, change in REFUSED[variant].items():
        checkpoint.write(change)
        with pytest.raises(gg.Error, match=name):
            checkpoint.ours()


# ---- A GGUF file's keys, against llama.cpp


def file_keys():
    """Every key that the gguf package knows under an architecture's name."""
    groups = [group for group in vars(need("gguf").Keys).values() if isinstance(group, type)]
    keys = [key for group in groups for key in vars(group).values() if isinstance(key, str)]
    return sorted({match[1] for key in keys if (match := re.fullmatch(r"\{arch\}\.([\w.]+)", key))})


def other_value(key, n_layers):
    if key.endswith(("_pattern", "recurrent_layers")):
        return np.arange(n_layers) % 2 == 1
    if key.endswith(("causal", "finetuned", "truncate", "weights_norm", "parallel_residual")):
        return False
    if re.search("freq_base", key):
        return np.float32(50)
    if re.search(r"scale|factor|epsilon|capping|clamp|bias|alpha|beta|multiplier", key):
        return np.float32(0.5)
    return "gelu" if key.endswith("activation") else np.uint32(2)


def file_changes(present, known, n_layers):
    """Pairs of a starting point and a change to it. Each key is removed, or gets another value, also under YaRN."""
    yarn = {"type": "yarn", "factor": np.float32(4), "original_context_length": np.uint32(TRAINED)}
    yarn = {f"rope.scaling.{key}": value for key, value in yarn.items()}
    yield from (({}, {key: ABSENT}) for key in present)
    yield from (({}, {key: other_value(key, n_layers)}) for key in known)
    yield from ((yarn, {key: other_value(key, n_layers)}) for key in known if key.startswith("rope.scaling."))
    yield from (({}, yarn | {"rope.scaling.type": kind}) for kind in ("none", "linear", "yarn", "longrope"))
    yield {}, {"rope.scale_linear": np.float32(4)}
    yield {}, {"attention.sliding_window_pattern": np.uint32(3)}


# Where llama.cpp and transformers give one setting different meanings, we take transformers'.
DISPUTED = {
    "deepseek2": (
        r"expert_gating_func|attention\.layer_norm_rms_epsilon|rope\.scaling\.(attn_factor|type|yarn_log.*)"
        r"|rope\.scaling\.factor|rope\.scale_linear"  # linear scaling
    ),
    "gemma3": r"rope\.scaling\.attn_factor",  # llama.cpp applies it to the sliding layers too
    "gemma4": r"rope\.scaling\.attn_factor",
    "lfm3": r"rope\.scaling\.attn_factor",
    # In transformers, the norms of a delta net's Q and K have a fixed epsilon.
    **dict.fromkeys(["qwen35", "qwen35moe", "qwen3next"], r"attention\.layer_norm_rms_epsilon"),
    "muse-glimmer": r"rope\.scaling\.attn_factor",  # llama.cpp applies it, but not the rest of YaRN
    "olmo2": r"rope\.freq_base",  # llama.cpp gives it to the sliding layers too
    **dict.fromkeys(["gemma2", "gpt-oss"], r"rope\.scaling\.type"),  # "none" does not reach its sliding layers
}


def logits_in_a_child(path, ids):
    """From llama.cpp, which ends its process on some settings. None if it cannot run the file."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), faulthandler.disable) as pool:
        try:
            return pool.submit(llama_cpp_logits, path, ids).result()
        except (BrokenProcessPool, ValueError, RuntimeError):
            return None


def sweep_file(variant, folder, known, oracle):
    """Of the changes that move llama.cpp's logits: those on which we differ, and how many were compared."""
    need("llama_cpp")
    write_random(folder, *VARIANTS[variant])
    gg.convert(folder, folder / "model.gguf", quantize="f32")
    file, path = gg.GGUF(folder / "model.gguf"), folder / "changed.gguf"
    name, metadata = file.metadata["general.architecture"], file.typed_metadata()

    def written(change):
        change = {f"{name}.{key}": value for key, value in change.items()}
        gg.write_gguf(path, file.tensors, config_changes.edited(metadata, change))
        return path

    present = [key for key in known if f"{name}.{key}" in metadata]
    differing, n_compared, unchanged = [], 0, {}
    for start, change in file_changes(present, known, file.metadata[f"{name}.block_count"]):
        if any(re.fullmatch(DISPUTED.get(name, ""), key) for key in change):
            continue
        if bool(start) not in unchanged:
            unchanged[bool(start)] = oracle(written(start), IDS)
        try:
            model = gg.load(written(start | change), kv_type="f32", n_threads=1)
            ours = model.logits(IDS) if isinstance(model, gg.LanguageModel) else None
        except gg.Error:
            continue
        theirs = oracle(path, IDS)
        if ours is not None and theirs is not None and nmse(theirs, unchanged[bool(start)]) > 1e-9:
            n_compared += 1
            differing += [] if nmse(ours, theirs) < 1e-4 else [start | change]
    return differing, n_compared


def test_some_changes_to_a_file(tmp_path):
    known = ["rope.dimension_count", "rope.freq_base_swa", "rope.scaling.factor", "final_logit_softcapping"]
    differing, n_compared = sweep_file("gemma 3", tmp_path, known, llama_cpp_logits)
    assert not differing
    assert n_compared >= 6


@pytest.mark.long
@pytest.mark.parametrize(
    "variant",
    {
        kind: name
        for name, (kind, options) in reversed(VARIANTS.items())
        if name not in BEYOND_LLAMA_CPP and ("text_config" not in options or "muse" in kind)
    }.values(),
)
def test_all_changes_to_a_file(variant, tmp_path, monkeypatch):
    monkeypatch.setenv("GGML_NO_BACKTRACE", "1")
    differing, n_compared = sweep_file(variant, tmp_path, file_keys(), logits_in_a_child)
    print(f"{variant}: {n_compared} changes compared")
    assert not differing
    assert n_compared
