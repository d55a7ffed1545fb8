"""What a model brings beside its weights: sampling, banned tokens, end tokens, a BOS rule and chat templates."""

import asyncio
import json
import shutil

import numpy as np
import pytest
import tokenizers
from oracles import need
from support import saying
from tiny_models import TEMPLATE, TOOL_TEMPLATE, VOCAB

import ggml_cy as gg
from ggml_cy._base.settings import Settings
from ggml_cy.formats.conversion.generation_config import import_generation_config
from ggml_cy.formats.conversion.vocabulary import import_vocabulary

PROMPT = [5, 60, 70, 80]
HELLO = [{"role": "user", "content": "Hello"}]
TOOL = {"type": "function", "function": {"name": "clock", "description": "The time", "parameters": {"type": "object"}}}
FIXED = {"max_tokens": 24, "seed": 3, "ignore_eos": True}


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def converted(folder, **generation_config):
    edit(folder / "generation_config.json", **generation_config)
    gg.convert(folder, folder.parent / "out.gguf", quantize="f32", n_threads=1)
    return gg.load(folder.parent / "out.gguf", n_threads=1)


def with_keys(path, tmp_path, keys):
    with gg.GGUF(path) as file:
        gg.write_gguf(tmp_path / "changed.gguf", dict(file.tensors), dict(file.metadata) | keys)
    return gg.load(tmp_path / "changed.gguf", n_threads=1)


# ---- Sampling and bans


@pytest.mark.parametrize(
    ("option", "advice", "own"),
    [
        ("temperature", 2.5, 0.3),
        ("top_k", 2, 0),
        ("top_p", 0.2, 1),
        ("min_p", 0.7, 0),
        ("repetition_penalty", 0.6, 1),
        ("presence_penalty", -2, 0),
        ("frequency_penalty", -2, 0),
    ],
)
def test_advice_is_followed_unless_the_caller_chooses(option, advice, own, folder, model):
    advised = converted(folder, do_sample=True, **{option: advice})
    expected = model.generate(PROMPT, **FIXED, **{option: advice})
    assert advised.generate(PROMPT, **FIXED) == expected != model.generate(PROMPT, **FIXED)
    assert advised.chat(HELLO, **FIXED) == model.chat(HELLO, **FIXED, **{option: advice})
    assert advised.generate(PROMPT, **FIXED, **{option: own}) == model.generate(PROMPT, **FIXED, **{option: own})


def test_greedy_advice_and_bans_give_the_text_of_transformers(folder, model):
    torch, transformers = need("torch"), need("transformers")
    edit(folder / "config.json", vocab_size=VOCAB)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder)
    advice = {"do_sample": False, "temperature": 0.6}
    steps = [
        lambda said: {"begin_suppress_tokens": said[:1]},
        lambda said: {"suppress_tokens": said[1:2]},
        lambda said: {"bad_words_ids": [said[2:4], [said[-1]]]},
        lambda said: {"repetition_penalty": 1.5},
    ]
    said = model.generate(PROMPT, max_tokens=12, temperature=0, ignore_eos=True).tokens
    for step in steps:
        advice |= step(said)
        with torch.no_grad():
            options = advice | {"temperature": None, "max_new_tokens": 12, "eos_token_id": None}
            expected = theirs.generate(torch.tensor([PROMPT]), **options)[0, len(PROMPT) :].tolist()
        assert expected != said
        said = converted(folder, **advice).generate(PROMPT, max_tokens=12, ignore_eos=True).tokens
        assert said == expected, advice


def test_a_bias_lifts_a_ban(folder, model):
    options = {"max_tokens": 1, "temperature": 0}
    (likeliest,) = model.generate(PROMPT, **options).tokens
    banning = converted(folder, suppress_tokens=[likeliest, VOCAB + 5])
    assert banning.generate(PROMPT, **options, logit_bias={0: -1}).tokens != [likeliest]
    assert banning.generate(PROMPT, **options, logit_bias={likeliest: 0}).tokens == [likeliest]


def test_stop_strings(folder):
    model = converted(folder, stop_strings="STOP")
    assert model.generate("a", **saying(model, "one STOP two")).text == "one "
    assert model.generate("a", stop=None, **saying(model, "one STOP two")).text == "one STOP two"


def test_the_keys_are_those_of_llama_cpp(folder):
    gguf = need("gguf")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "tool_use.jinja").write_text(TOOL_TEMPLATE)
    converted(folder, temperature=1, top_k=-1, top_p=0.5, min_p=0.25, repetition_penalty=2, suppress_tokens=[7, 9])
    fields, general = gguf.GGUFReader(folder.parent / "out.gguf").fields, gguf.Keys.General
    expected = {
        general.SAMPLING_TEMP: (1, "FLOAT32"),
        general.SAMPLING_TOP_K: (0, "INT32"),
        general.SAMPLING_TOP_P: (0.5, "FLOAT32"),
        general.SAMPLING_MIN_P: (0.25, "FLOAT32"),
        general.SAMPLING_PENALTY_REPEAT: (2, "FLOAT32"),
        "tokenizer.ggml.suppress_tokens": ([7, 9], "INT32"),
        gguf.Keys.Tokenizer.CHAT_TEMPLATES: (["tool_use"], "STRING"),
        gguf.Keys.Tokenizer.CHAT_TEMPLATE_N.format(name="tool_use"): (TOOL_TEMPLATE, "STRING"),
    }
    assert {key: (fields[key].contents(), fields[key].types[-1].name) for key in expected} == expected


def test_defaults_that_were_written_out_are_no_advice(tmp_path):
    written = {"do_sample": False, "temperature": 1.0, "top_k": 50, "top_p": 1.0, "num_beams": 1, "bad_words_ids": None}
    assert import_generation_config(tmp_path, Settings(written, "config.json"), 9) == {}
    advice = Settings({"do_sample": True, "temperature": 0.5}, "config.json")
    assert import_generation_config(tmp_path, advice, 9) == {"general.sampling.temp": 0.5}


def test_advice_that_cannot_be_followed_is_named(folder, model, tiny_gguf, tmp_path, caplog):
    advised = converted(folder, top_p=7, top_k=2, no_repeat_ngram_size=3)
    assert advised.generate(PROMPT, **FIXED) == model.generate(PROMPT, **FIXED, top_k=2)
    with_keys(tiny_gguf, tmp_path, {"general.sampling.mirostat": 2})
    assert all(name in caplog.text for name in ("top_p", "no_repeat_ngram_size", "mirostat"))


@pytest.mark.parametrize("window", [0, 3])
def test_a_penalty_for_the_last_tokens(window, model, tiny_gguf, tmp_path):
    def penalise(tokens, logits):
        recent = tokens[len(tokens) - window :]
        logits[recent] = np.where(logits[recent] > 0, logits[recent] / 4, logits[recent] * 4)
        return logits

    keys = {"general.sampling.penalty_repeat": 4.0, "general.sampling.penalty_last_n": window}
    advised, options = with_keys(tiny_gguf, tmp_path, keys), FIXED | {"temperature": 0, "max_tokens": 60}
    over_all = model.generate(PROMPT, **options, repetition_penalty=4)
    assert advised.generate(PROMPT, **options) == model.generate(PROMPT, **options, logits_processors=[penalise])
    assert advised.generate(PROMPT, **options) != over_all == advised.generate(PROMPT, **options, repetition_penalty=4)


def test_only_chat_goes_on_to_the_end_of_the_context(tiny_gguf):
    model, options = gg.load(tiny_gguf, context_length=300, n_threads=1), {"ignore_eos": True, "seed": 0}
    reply = model.chat(HELLO, **options)
    assert reply.n_prompt_tokens + len(reply.tokens) == 301
    assert "".join(model.stream_chat(HELLO, **options)) == reply.text
    assert asyncio.run(model.achat(HELLO, **options)) == reply
    assert len(model.generate("a", **options).tokens) == 256


# ---- End tokens and the BOS rule


def tokenizer_of(folder, **config):
    return gg.Tokenizer(import_vocabulary(folder, Settings(config, folder), VOCAB))


def test_every_end_token_of_a_checkpoint(folder):
    usual = tokenizer_of(folder).end_ids
    edit(folder / "generation_config.json", eos_token_id=None)
    assert tokenizer_of(folder, eos_token_id=20).end_ids == usual | {20}
    edit(folder / "generation_config.json", eos_token_id=21)
    assert tokenizer_of(folder, eos_token_id=20).end_ids == usual | {21}
    edit(folder / "tokenizer_config.json", eot_token="<|im_start|>")
    assert tokenizer_of(folder, eos_token_id=[22, 23]).end_ids == usual | {1, 21, 22, 23}


@pytest.mark.parametrize("frame", ["$A", "<|im_start|> $A", "<|endoftext|> $A", "<|endoftext|> <|im_start|> $A"])
@pytest.mark.parametrize("flag", [False, True])
def test_the_bos_rule_is_that_of_transformers(frame, flag, folder):
    described = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    markers = [("<|endoftext|>", 0), ("<|im_start|>", 1)]
    described.post_processor = tokenizers.processors.TemplateProcessing(frame, special_tokens=markers)
    described.save(str(folder / "tokenizer.json"))
    edit(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast", add_bos_token=flag)
    edit(folder / "special_tokens_map.json", eos_token={"content": "<|endoftext|>"})
    theirs, ours = need("transformers").AutoTokenizer.from_pretrained(folder), tokenizer_of(folder)
    assert (ours.encode("Hi"), ours.eos_id) == (theirs.encode("Hi"), theirs.eos_token_id)
    assert ours.encode_prompt(ours.decode(ours.encode("Hi"))) == theirs.encode("Hi")


# ---- Templates

FOR_DOCUMENTS = "{% for document in documents %}{{ document.text }};{% endfor %}" + TEMPLATE
NAMED = {"default": TEMPLATE, "tool_use": "Tools: " + TOOL_TEMPLATE, "rag": FOR_DOCUMENTS}


@pytest.mark.parametrize("place", ["list", "dict", "files"])
def test_named_templates(place, folder):
    if place == "files":
        edit(folder / "tokenizer_config.json", chat_template="outdated")
        (folder / "chat_template.jinja").write_text(TEMPLATE, newline="\r\n")
        (folder / "additional_chat_templates").mkdir()
        for name in ("tool_use", "rag"):
            (folder / "additional_chat_templates" / f"{name}.jinja").write_text(NAMED[name])
    else:
        listed = [{"name": name, "template": source} for name, source in NAMED.items()]
        edit(folder / "tokenizer_config.json", chat_template=listed if place == "list" else NAMED)
    theirs, model = need("transformers").AutoTokenizer.from_pretrained(folder), converted(folder)
    documents = {"documents": [{"title": "A", "text": "Water is wet."}]}
    for our_options, their_options in [
        ({}, {}),
        ({"tools": [TOOL]}, {"tools": [TOOL]}),
        ({"template_args": documents}, {"chat_template": "rag", **documents}),
    ]:
        ids = model.chat_ids(HELLO, **our_options)
        assert model.tokenizer.decode(ids) == theirs.apply_chat_template(HELLO, tokenize=False, **their_options)
        assert model.chat(HELLO, max_tokens=1, **our_options).n_prompt_tokens == len(ids)


@pytest.mark.parametrize("name", ["chat_template.json", "processor_config.json"])
def test_a_processors_template(name, folder, model):
    edit(folder / "tokenizer_config.json", chat_template=None)
    edit(folder / name, chat_template=TEMPLATE)
    assert converted(folder).chat_ids(HELLO) == model.chat_ids(HELLO)


def test_a_model_with_no_default_template(folder):
    edit(folder / "tokenizer_config.json", chat_template={"tool_use": TOOL_TEMPLATE})
    model = converted(folder)
    assert "clock" in model.tokenizer.decode(model.chat_ids(HELLO, tools=[TOOL]))
    with pytest.raises(gg.UnsupportedError, match="no default chat template, only 'tool_use'"):
        model.chat(HELLO)
