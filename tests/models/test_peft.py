"""Each setting of PEFT's LoraConfig, and each kind of tensor that it saves, against PEFT's logits."""

import dataclasses
import json
import os

import numpy as np
import pytest
from families import VARIANTS, write_random
from oracles import need, their_logits
from support import nmse

import ggml_cy as gg
from ggml_cy._base.settings import Settings
from ggml_cy.formats import peft_config
from ggml_cy.models.language.adapting import with_adapter_merged
from ggml_cy.models.language.family import LanguageFamily

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:The following alpha_pattern")

EFFORT = int(os.environ.get("GGML_CY_TEST_EFFORT", "1"))
IDS = list(range(3, 20))
EMBEDDING, HEAD = "embed_tokens", "lm_head"
TIES = {"ensure_weight_tying": True}
SAVED = {"save_embedding_layers": True}
# What these mean depends on whether the base ties its head to its embeddings.
WHOLE_TENSORS = [
    {"target_modules": [EMBEDDING]},
    {"target_modules": [HEAD]},
    {"target_modules": [EMBEDDING, HEAD]},
    {"target_modules": [HEAD]} | TIES,
    {"target_modules": [EMBEDDING]} | TIES,
    SAVED,
    {"modules_to_save": [EMBEDDING]},
    {"modules_to_save": [HEAD]},
    {"modules_to_save": [EMBEDDING, HEAD]},
    {"modules_to_save": [EMBEDDING]} | SAVED,
    {"modules_to_save": [HEAD]} | SAVED,
    {"modules_to_save": [HEAD]} | TIES,
    {"modules_to_save": [HEAD]} | TIES | SAVED,
    {"modules_to_save": [HEAD], "target_modules": [EMBEDDING]},
    {"trainable_token_indices": [9, 4]},
    {"trainable_token_indices": [9, 4]} | SAVED,
    {"trainable_token_indices": [9, 4], "target_modules": [HEAD]},
    {"trainable_token_indices": {EMBEDDING: [9, 4]}},
    {"trainable_token_indices": {EMBEDDING: [9, 4], HEAD: [5, 30, 9]}},
    {"trainable_token_indices": {HEAD: [5]}},
]
OTHER_SETTINGS = [
    *({"init_lora_weights": start} for start in ("gaussian", "orthogonal", "mica", "nora")),
    {"lora_alpha": 0.5, "lora_dropout": 0.5, "bias": "all", "task_type": "CAUSAL_LM"},
    {"use_rslora": True, "rank_pattern": {r"0\..*q_proj": 6}, "alpha_pattern": {r"[1-9]\..*_proj": 3, "k_proj": 40}},
    {"alpha_pattern": {"proj": 50, "^layers.0.self_attn.q_proj": 60, "^model.layers.1.self_attn.q_proj": 20}},
    {"target_modules": r"(?:.*?(?:self_attn|mlp).*?(?:v_proj|up_proj).*?)", "exclude_modules": r".*\.0\..*"},
    {"layers_to_transform": 1, "layers_pattern": "layers"},
    {"layers_to_transform": [0], "exclude_modules": ["k_proj"]},
    {"velora_config": {"num_groups": 4}},
    {"monteclora_config": {}},
]


class Base:
    def __init__(self, folder, variant, **changes):
        kind, options = VARIANTS[variant]
        self.folder, self.maker = folder, type(write_random(folder, kind, options | changes))
        gg.convert(folder, folder / "base.gguf", quantize="f32", n_threads=1)

    def theirs(self):
        return self.maker.from_pretrained(self.folder, dtype="float32")

    def ours(self, adapter, **options):
        return gg.load(self.folder / "base.gguf", adapter=adapter, kv_type="f32", n_threads=1, **options)

    def train(self, folder, model=None, save_embedding_layers="auto", **options):
        """Moves all that may be saved. An untrained start would hide most mistakes."""
        torch, peft = need("torch"), need("peft")
        torch.manual_seed(1)
        config = peft.LoraConfig(**{"r": 2, "target_modules": ["q_proj", "k_proj"]} | options)
        adapted = peft.get_peft_model(model or self.theirs(), config)
        for name, tensor in adapted.named_parameters():
            if tensor.requires_grad or EMBEDDING in name or HEAD in name:
                tensor.data += torch.randn_like(tensor) * 0.2
        adapted.save_pretrained(folder, save_embedding_layers=save_embedding_layers)
        return folder

    def check(self, adapter):
        expected = their_logits(need("peft").PeftModel.from_pretrained(self.theirs(), adapter), IDS)
        model = self.ours(adapter)
        assert nmse(model.logits(IDS), expected) < 1e-8 < 1e-5 < nmse(model.logits(IDS, adapter=False), expected)

        metadata, weights = LanguageFamily.read_checkpoint(self.folder, Settings.read(self.folder / "config.json"))
        merged = {name: one.read() for name, one in with_adapter_merged(metadata, weights, adapter).items()}
        gg.write_gguf(path := adapter / "merged.gguf", {k: np.float32(v) for k, v in merged.items()}, metadata)
        assert nmse(gg.load(path, kv_type="f32", n_threads=1).logits(IDS), expected) < 1e-8
        return expected


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    return {tied: Base(tmp_path_factory.mktemp("base"), "llama 3", tie_word_embeddings=tied) for tied in (False, True)}


@pytest.fixture(scope="module")
def base(bases):
    return bases[False]


def edit(adapter, **changes):
    path = adapter / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return adapter


@pytest.mark.parametrize("options", WHOLE_TENSORS, ids=str)
def test_own_embeddings_and_heads_on_a_tied_base(bases, options, tmp_path):
    bases[True].check(bases[True].train(tmp_path, **options))


@pytest.mark.parametrize("options", WHOLE_TENSORS if EFFORT > 1 else WHOLE_TENSORS[::7], ids=str)
def test_own_embeddings_and_heads(base, options, tmp_path):
    base.check(base.train(tmp_path, **options))


@pytest.mark.parametrize("options", OTHER_SETTINGS, ids=str)
def test_other_settings(base, options, tmp_path):
    base.check(base.train(tmp_path, **options))


@pytest.mark.parametrize("options", [{"modules_to_save": [EMBEDDING, HEAD]}, {"trainable_token_indices": [9, 4]}])
def test_on_a_quantized_base(bases, options, tmp_path):
    base = bases[True]
    expected = base.check(base.train(tmp_path, **options))
    model = base.ours(tmp_path, quantize="q8_0")
    assert nmse(model.logits(IDS), expected) < nmse(model.logits(IDS, adapter=False), expected) / 10


@pytest.mark.parametrize(
    ("variant", "changes"),
    [
        ("llama 3", {"attention_bias": True, "mlp_bias": True}),
        ("parallel neox", {}),
        ("starcoder with all heads", {}),
        ("gptj", {}),
    ],
)
def test_biases(variant, changes, tmp_path):
    base = Base(tmp_path / "base", variant, **changes)
    base.check(base.train(tmp_path / "lora", target_modules="all-linear", bias="lora_only", **SAVED))


def test_embeddings_that_are_scaled(tmp_path):
    base = Base(tmp_path / "base", "gemma 3")
    base.check(base.train(tmp_path / "factors", target_modules=[EMBEDDING]))
    base.check(base.train(tmp_path / "rows", trainable_token_indices=[9, 4]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"lora_bias": True}, "lora_bias"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"layer_replication": [(0, 2), (1, 2)]}, "layer_replication"),
        ({"alora_invocation_tokens": [5], "task_type": "CAUSAL_LM"}, "alora_invocation_tokens"),
        ({"modules_to_save": ["norm"]}, "modules_to_save"),
        ({"modules_to_save": ["o_proj"]}, "modules_to_save"),
    ],
)
def test_other_kinds_are_refused_by_name(base, options, message, tmp_path):
    with pytest.raises(gg.UnsupportedError, match=message):
        base.ours(base.train(tmp_path, **options))
    with pytest.raises(gg.MissingFileError, match="adapter="):
        gg.load(tmp_path)


def test_embeddings_with_a_norm_are_refused(tmp_path):
    base = Base(tmp_path / "base", "muse glimmer")
    with pytest.raises(gg.UnsupportedError, match="embeddings"):
        base.ours(base.train(tmp_path, trainable_token_indices=[9, 4]))


def test_a_resized_vocabulary_is_refused(base, tmp_path):
    model = base.theirs()
    model.resize_token_embeddings(model.config.vocab_size + 3, mean_resizing=False)
    with pytest.raises(gg.UnsupportedError, match="resized vocabulary"):
        base.ours(base.train(tmp_path, model, **SAVED))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target_modules": ["q_proj"]}, "target_modules leaves out"),
        ({"target_modules": ".*q_proj"}, "target_modules leaves out"),
        ({"exclude_modules": ["k_proj"]}, "exclude_modules leaves out"),
        ({"layers_to_transform": 0}, "layers_to_transform leaves out"),
        ({"alpha_pattern": {"(": 1}}, "alpha_pattern"),
        ({"alpha_pattern": {r"(.*)(.|.|..)*(.|.|..)*\1[^j]": 1}}, "alpha_pattern.*timed out"),
        ({"trainable_token_indices": [9, 4000]}, "trainable_token_indices"),
        ({"trainable_token_indices": None}, "trainable_token_indices"),
        ({"peft_version": "1.0.0", "some_new_idea": True}, "some_new_idea"),
    ],
)
def test_a_config_that_does_not_go_with_its_tensors(base, changes, message, tmp_path, monkeypatch):
    monkeypatch.setattr(peft_config, "MATCH_SECONDS", 0.1)
    with pytest.raises(gg.Error, match=message):
        base.ours(edit(base.train(tmp_path, trainable_token_indices=[9, 4]), **changes))


def test_notes_are_passed_over(base, tmp_path):
    notes = {"unsloth_training_method": "qlora", "unsloth_load_in_4bit": True}
    base.check(edit(base.train(tmp_path), peft_version="1.0.0", **notes))
    base.check(edit(tmp_path, peft_version="0.18.1", lorap_emb_lr=1e-6, eva_config={"rho": 2.0}))


def test_each_setting_of_peft_is_known(base, tmp_path):
    """Or one that changes the result would be taken for a note."""
    peft = need("peft")
    if tuple(map(int, peft.__version__.split(".")[:2])) > peft_config.KNOWN_VERSION:
        pytest.skip("the unknown settings of a later PEFT are refused")
    read = set(peft.LoraConfig().to_dict()) - set(peft_config.PeftConfig(base.train(tmp_path))._settings.unasked())
    unread = {field.name for field in dataclasses.fields(peft.LoraConfig)} - read
    assert [key for key in unread if not peft_config.HARMLESS.fullmatch(key)] == []
