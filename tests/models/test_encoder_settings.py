"""The settings in the files of embedders and rerankers: each is obeyed as in sentence-transformers, or refused."""

import functools
import json
import shutil

import pytest
from encoders import RERANK_TEMPLATE, scores_of, write_encoder
from oracles import need, prose
from support import nmse
from tiny_models import TEMPLATE

import ggml_cy as gg

TEXTS = [prose()[:60], " Héllo ΟΔΟΣ 中文 \n", prose()[500:1100], "a <pad> [SEP] <|im_start|> <|endoftext|> b", ""]
QUERY, DOCUMENTS = " What Is it? ", TEXTS[:3]
CONFIG, TOKENIZER, NETWORK = "config.json", "tokenizer_config.json", "sentence_bert_config.json"
MODEL, CHAT = "config_sentence_transformers.json", "chat_template.jinja"
CLASSIFIER, GENERATOR = "AutoModelForSequenceClassification", "AutoModelForCausalLM"
ROUTE = {"method": "forward", "method_output_name": "last_hidden_state"}
PROMPTED = {MODEL: {"prompts": {"query": "Find: "}, "default_prompt_name": "query"}}
TRIMMING = (
    "{% for m in messages %}{{ eos_token }}{{ m.role }}: "
    "{{ m.content.rstrip() if m.role == 'system' else m.content | trim }}\n"
    "{% endfor %}{{ eos_token }}{% if add_generation_prompt %}{{ cue }}{% endif %}"
)
IN_PARTS = "{% for m in messages %}{{ m.role }}\n{{ m.content[0].text }}<|im_end|>{% endfor %}"


def as_messages(template, layout="flat", **more):
    routes = {"text": ROUTE, "message": ROUTE | {"format": layout}}
    return {CHAT: template, NETWORK: {"modality_config": routes, **more}}


@functools.cache
def _original(temporary, kind, maker):
    folder = temporary / f"{kind} for {maker}"
    if maker != "AutoModel":
        write_encoder(folder, kind, maker, num_labels=1, num_hidden_layers=2)
        return changed(folder, {TOKENIZER: {"model_max_length": 101}})
    parts = need("sentence_transformers.sentence_transformer.modules")
    network = parts.Transformer(str(write_encoder(folder / "plain", kind)), max_seq_length=100)
    need("sentence_transformers").SentenceTransformer(modules=[network, parts.Pooling(96)]).save(
        str(folder), create_model_card=False
    )
    return folder


def changed(folder, changes):
    """For each file: its new text, the keys that change, or None. None removes a file or a key."""
    for name, change in changes.items():
        path = folder / name
        if change is None:
            path.unlink()
        elif isinstance(change, str):
            path.write_text(change)
        else:
            values = (json.loads(path.read_text()) if path.exists() else {}) | change
            path.write_text(json.dumps({key: value for key, value in values.items() if change.get(key, 0) is not None}))
    return folder


@pytest.fixture
def folder_of(tmp_path_factory, tmp_path):
    def copy(kind, changes, maker="AutoModel"):
        original = _original(tmp_path_factory.getbasetemp(), kind, maker)
        return changed(shutil.copytree(original, tmp_path / "model"), changes)

    return copy


def load(folder):
    return gg.load(folder, quantize="f32", n_threads=1, progress=False)


def check_embedder(folder, **options):
    expected = need("sentence_transformers").SentenceTransformer(str(folder)).encode(TEXTS, batch_size=1, **options)
    vectors = load(folder).embed(TEXTS, **options)
    assert max(map(nmse, vectors, expected)) < 1e-9
    return vectors


def check_reranker(folder, **options):
    theirs = need("sentence_transformers").CrossEncoder(str(folder))
    expected = theirs.predict([(QUERY, one) for one in DOCUMENTS], batch_size=1, **options)
    scores = scores_of(load(folder), QUERY, DOCUMENTS, **options)
    assert nmse(scores, expected) < 1e-9
    return scores


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("bert", {TOKENIZER: {"do_lower_case": False}}),
        ("bert", {TOKENIZER: {"strip_accents": False, "tokenize_chinese_chars": False}}),
        ("bert", {TOKENIZER: {"model_max_length": None, "max_len": 20}}),
        ("bert", {NETWORK: None, "sentence_xlm-roberta_config.json": {"max_seq_length": 20}}),
        ("bert", {NETWORK: {"do_lower_case": True, "tokenizer_args": {"trust_remote_code": False}}}),
        ("bert", {NETWORK: {"max_seq_length": 20}, "modules.json": None} | PROMPTED),
        ("bert", {MODEL: {"prompts": {}, "default_prompt_name": "query"}}),
        ("roberta", {NETWORK: {"do_lower_case": True}}),  # and its padding token, which takes no position
        ("modernbert", {CONFIG: {"sliding_window": 5}}),
        ("qwen3", {CHAT: TEMPLATE} | PROMPTED),  # as Qwen3-Embedding, which has a template and does not use it
        ("qwen3", as_messages(TEMPLATE)),
        ("qwen3", as_messages(TEMPLATE, do_lower_case=True) | PROMPTED),
        ("qwen3", as_messages(TEMPLATE) | PROMPTED | {"1_Pooling/config.json": {"include_prompt": False}}),
        ("qwen3", as_messages(IN_PARTS, "structured") | PROMPTED),
        ("qwen3", as_messages(TRIMMING.replace("messages", "messages if m.role == 'user'")) | PROMPTED),
        (
            "qwen3",
            as_messages(TRIMMING, processing_kwargs={"chat_template": {"add_generation_prompt": True, "cue": "Go"}})
            | PROMPTED,
        ),
        ("bert", {"modules.json": None, CHAT: "[CLS] {{ messages[0].content }} {{ sep_token }}"}),
    ],
)
def test_an_embedders_settings(folder_of, kind, changes):
    check_embedder(folder_of(kind, changes))


def test_prompts_in_a_template(folder_of):
    folder = folder_of("qwen3", as_messages(TRIMMING) | PROMPTED)
    for prompt in ("", " {text} "):
        check_embedder(folder, prompt=prompt)
    with pytest.raises(gg.ArgumentError, match="no room"):
        load(folder).embed("a", prompt=prose())
    with pytest.raises(gg.UnsupportedError, match="no place"):
        load(changed(folder, {CHAT: "{{ messages[-1].content }}"})).embed("a", prompt="b")


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("bert", {CONFIG: {"is_causal": True}}, "is_causal"),
        ("qwen3", {CONFIG: {"is_causal": False}}, "is_causal"),
        ("gemma3_text", {CONFIG: {"use_bidirectional_attention": False}}, "use_bidirectional_attention"),
        ("modernbert", {CONFIG: {"rope_parameters": None, "rope_scaling": {"type": "linear"}}}, "rope_scaling"),
        ("bert", {TOKENIZER: {"split_special_tokens": True}}, "split_special_tokens"),
        ("bert", {TOKENIZER: {"cls_token": "[MASK]"}}, "cls_token"),
        ("bert", {"tokenizer.json": {"truncation": {"direction": "Left"}}}, "direction"),
        ("roberta", {TOKENIZER: {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": True}}, "add_prefix_space"),
        ("bert", {MODEL: {"model_type": "CrossEncoder"}}, "model_type"),
        ("bert", {NETWORK: {"transformer_task": "fill-mask"}}, "transformer_task"),
        ("bert", {NETWORK: {"model_args": {"variant": "other"}}}, "variant"),
        ("bert", {NETWORK: {"modality_config": {"text": {"method_output_name": "pooler_output"}}}}, "pooler_output"),
        ("qwen3", as_messages("{{ messages[0].content | upper }}"), "no place for a text"),
        ("qwen3", as_messages("{{ messages[0].content | replace('\"', '') }}"), "rewrites"),
        ("qwen3", as_messages(""), "no chat template"),
        ("qwen3", as_messages(TEMPLATE, processing_kwargs={"chat_template": {"restore_suffix": False}}), "restore"),
    ],
)
def test_what_is_not_obeyed_is_refused_by_name(folder_of, kind, changes, message):
    with pytest.raises(gg.UnsupportedError, match=message):
        load(folder_of(kind, changes))


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("bert", {TOKENIZER: {"model_input_names": ["input_ids", "attention_mask"]}}),
        ("bert", {TOKENIZER: {"tokenizer_class": "DistilBertTokenizerFast"}}),
        ("bert", {MODEL: {"activation_fn": "torch.nn.Identity"}}),  # which needs modules.json
        ("modernbert", {CHAT: TRIMMING}),
        ("qwen3", {}),
        ("qwen3", {CHAT: RERANK_TEMPLATE}),
        ("qwen3", {CHAT: TRIMMING, CONFIG: {"pad_token_id": 2}, TOKENIZER: {"pad_token": "<|im_end|>"}}),
    ],
)
def test_a_rerankers_settings(folder_of, kind, changes):
    folder = folder_of(kind, changes, CLASSIFIER)
    check_reranker(folder)
    check_reranker(folder, prompt="Judge ")


def test_a_score_that_is_one_logit(folder_of, tmp_path):
    parts, plain = need("sentence_transformers.cross_encoder.modules"), folder_of("qwen3", {CHAT: TRIMMING}, GENERATOR)
    modules = [parts.Transformer(str(plain), transformer_task="text-generation"), parts.LogitScore(77)]
    need("sentence_transformers").CrossEncoder(modules=modules).save(str(tmp_path), create_model_card=False)
    check_reranker(tmp_path)


@pytest.mark.parametrize(
    ("card", "kind"),
    [
        ("---\nlicense: mit\n# a note\n---\r\n\r\n# Qwen3-Reranker-0.6B\r\n", gg.Reranker),
        ("---\nbase_model:\n- Qwen/Qwen3-Reranker-4B\ntags:\n- a\n---\n# Mine\n", gg.Reranker),
        ("---\nbase_model: Qwen/Qwen3-4B\n---\n# Mine\n\nIt beats Qwen3-Reranker.\n# Qwen3-Reranker", gg.LanguageModel),
        ("", gg.LanguageModel),
    ],
)
def test_the_kind_comes_from_the_files(folder_of, tmp_path, card, kind):
    folder = folder_of("qwen3", {"README.md": card, CHAT: "{{ messages[-1].content }}"}, GENERATOR)
    for name in ("Qwen3-Reranker-0.6B", "other"):
        folder = folder.rename(tmp_path / name)
        gg.convert(folder, path := tmp_path / f"{name}.gguf", progress=False)
        assert type(gg.load(path, n_threads=1)) is kind


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("kind", "maker", "options"),
    [
        ("bert", "AutoModel", {"target_modules": ["query", "dense", "word_embeddings"], "bias": "all"}),
        ("roberta", "AutoModel", {"target_modules": ["value", "position_embeddings"], "use_rslora": True}),
        ("qwen3", "AutoModel", {"target_modules": "all-linear", "modules_to_save": ["embed_tokens"]}),
        ("bert", CLASSIFIER, {"target_modules": ["key"], "task_type": "SEQ_CLS"}),
    ],
)
def test_an_adapter_beside_the_checkpoint(folder_of, kind, maker, options):
    torch, peft, folder = need("torch"), need("peft"), folder_of(kind, {}, maker)
    check = check_reranker if maker == CLASSIFIER else check_embedder
    plain = check(folder)
    model = getattr(need("transformers"), maker).from_pretrained(folder)
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=2, **options))
    for tensor in adapted.parameters():
        tensor.data += torch.randn_like(tensor) * 0.1 * tensor.requires_grad
    adapted.save_pretrained(folder)
    assert nmse(check(folder), plain) > 1e-5
    with pytest.raises(gg.UnsupportedError, match="use_dora"):
        load(changed(folder, {"adapter_config.json": {"use_dora": True}}))
