"""Every part of a conversation reaches the model, through each real chat template of llama.cpp's and TRL's."""

import importlib.util
import itertools
import json
import os
import random
import re
from pathlib import Path

import pytest
from oracles import llama_cpp_files, missing, need

import ggml_cy as gg
from ggml_cy.text.chat import ChatTemplate
from ggml_cy.text.tools import checked_tools

render_jinja_template = need("transformers.utils.chat_template_utils").render_jinja_template
TRL = Path((importlib.util.find_spec("trl") or missing("the trl package")).origin).parent
IS_THOROUGH = int(os.environ.get("GGML_CY_TEST_EFFORT", "1")) > 1

NOT_FOR_CHAT = re.compile("-tts|translategemma|training")  # speech, translation alone, and TRL's own variants
LATER_REVISION = re.compile(r"_v\d+$")
PATHS = [*llama_cpp_files("models/templates/*.jinja"), *sorted(TRL.glob("chat_templates/*.jinja"))]
SOURCES = {path.stem: path.read_text("utf-8") for path in PATHS if not NOT_FOR_CHAT.search(path.stem)}
DISTINCT = {source: name for name, source in reversed(SOURCES.items())}.values()
NAMES = sorted(name for name in DISTINCT if IS_THOROUGH or not LATER_REVISION.search(name))

ROLES = {"s": "system", "d": "developer", "u": "user", "a": "assistant", "r": "tool"}
TOOL = {"name": "look", "description": "Looks.", "parameters": {"type": "object", "properties": {}}}
WORD = re.compile(r"word\d+w")
VOCABULARY = {"model": "llama", "tokens": ["<unk>", "<s>", "</s>"], "token_type": [2, 3, 3]}
TOKENIZER = gg.Tokenizer({f"tokenizer.ggml.{key}": value for key, value in VOCABULARY.items()})  # only names the ends


def conversation(outline, new_id=lambda n: f"call_{n:024}"):
    """A letter for each role. C is a call and its result, T has text beside the call, and P has that and two calls."""
    messages, count = [], iter(range(10**9))

    def word():
        return f"word{next(count)}w"

    for letter in outline:
        if letter in ROLES:
            messages.append({"role": ROLES[letter], "content": word()})
            continue
        functions = [{"name": "look", "arguments": {"text": word()}} for _ in range(2 if letter == "P" else 1)]
        calls = [{"id": new_id(next(count)), "type": "function", "function": one} for one in functions]
        messages.append({"role": "assistant", "content": "" if letter == "C" else word(), "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": call["id"], "name": "look", "content": word()} for call in calls]
    return messages


def described(tools):
    return [{"type": "function", "function": tool} for tool in checked_tools(tools).values()] or None


def ours(name, messages, tools=(TOOL,), **settings):
    template = ChatTemplate(SOURCES[name], TOKENIZER)
    return template._text({"messages": template._messages(messages), "tools": described(tools), **settings})


def theirs(name, messages, tools=(TOOL,)):
    """None if transformers fails."""
    variables = {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>", "tools": described(tools)}
    try:
        return render_jinja_template([messages], chat_template=SOURCES[name], **variables)[0][0]
    except Exception:
        return None


def lost(messages, prompt):
    return set(WORD.findall(json.dumps(messages))) - set(WORD.findall(prompt))


def without_time(prompt):
    return re.sub(r"\d\d:\d\d(:\d\d)?", "", prompt)


def check(name, outline, tools):
    messages = conversation(outline)
    prompt, expected = ours(name, messages, tools), theirs(name, messages, tools)
    assert not lost(messages, prompt), outline

    # The prompt ends as it does after a question, or in the result itself, from which some models go straight on.
    usual = ours(name, conversation("u"), tools).rpartition("word0w")[2].strip()
    if messages[-1]["role"] != "tool":
        assert prompt.rstrip().endswith(usual[-8:]) or re.search("mistral", name, re.IGNORECASE), outline
    assert not re.search(r"(<turn\|>|<\|im_end\|>|<\|eot_id\|>|<｜end▁of▁sentence｜>)\s*$", prompt), outline

    is_proper = expected is not None and not lost(messages, expected)
    if is_proper and "d" not in outline and not re.search(r"(<turn\|>|<｜end▁of▁sentence｜>)\s*$", expected):
        assert without_time(prompt) == without_time(expected), outline


def check_what_clients_send(name):
    """Arguments as text, no ids, and the schemas that Pydantic and Zod write."""
    properties = {
        "text": {"type": ["string", "null"]},
        "level": {"type": "integer", "enum": [1, 2], "default": 1},
        "place": {"anyOf": [{"$ref": "#/$defs/Place"}, {"type": "null"}], "default": None},
        "pair": {"type": "array", "items": [{"type": "string"}, {"type": "number"}]},
        "items": {"type": "object"},
        "anything": True,
    }
    schema = {"type": "object", "properties": properties, "$defs": {"Place": {"type": "string"}}}
    tools = [{"name": "look", "parameters": schema}, {"name": "wait", "parameters": {"type": "object"}}]
    messages = conversation("uP", new_id=lambda n: None)
    for call in messages[1]["tool_calls"]:
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"] | {"level": 2, "place": None})
    for result in messages[2:]:
        del result["name"]
    assert not lost(messages, ours(name, messages, tools))

    ids = itertools.cycle(["call_0", "call_1"])  # the same in each turn
    messages = conversation("uPP", new_id=lambda n: next(ids))
    assert not lost(messages, ours(name, messages))


def test_there_are_many():
    assert len(SOURCES) > 170


@pytest.mark.parametrize("name", NAMES)
def test_nothing_is_lost_and_what_transformers_shows_whole_is_the_same(name):
    for outline in ("suau", "ssu", "dduu", "suasu", "sauCTPau"):
        check(name, outline, ())
    for outline in ("suC", "uT", "uPaTsuCu"):
        check(name, outline, (TOOL,))
    check_what_clients_send(name)
    rng = random.Random(name)
    for _ in range(60 if IS_THOROUGH else 1):
        outline = "".join(rng.choices("sduuuaaCTPr", k=rng.randrange(8))) + rng.choice("uuCTP")
        outline += "" if "u" in outline else "u"  # Qwen 3.5 refuses a conversation with no question
        check(name, outline, rng.choice([(), (TOOL,)]))


# One of each kind that is slow: it looks ahead, builds the prompt by adding to it, or hands a macro all the messages.
SLOW_KINDS = ["openai-gpt-oss-120b", "llama-cpp-deepseek-r1", "Kimi-K2-Instruct"]


@pytest.mark.parametrize("name", NAMES if IS_THOROUGH else SLOW_KINDS)
def test_a_thousand_turns(name):
    for outline in ("s" + "ua" * 999 + "u", "su" + "C" * 1000):
        messages = conversation(outline)
        for message in messages:
            message["content"] = message["content"] and message["content"] + " and so on" * 30
        assert not lost(messages, ours(name, messages))


@pytest.mark.parametrize(
    "name",
    [
        "google-gemma-2-2b-it",
        "microsoft-Phi-3.5-mini-instruct",
        "LFM2.5-Instruct",
        "meta-llama-Llama-3.1-8B-Instruct",
        "MiniMax-M1",
        "Mistral-Small-3.2-24B-Instruct-2506",
        "gemma3",
    ],
)
def test_a_rewritten_prompt_is_the_start_of_the_next(name):
    turns = ["sdu", "T", "P", "asu", "C", "au"]
    prompts = [ours(name, conversation("".join(turns[: i + 1])), ()) for i in range(len(turns))]
    for earlier, later in itertools.pairwise(prompts):
        assert later.startswith(earlier)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("microsoft-Phi-3.5-mini-instruct", '<|assistant|>\nlook({"text": "word1w"})'),
        ("LFM2-8B-A1B", '<|tool_call_start|>[look(text="word1w")]<|tool_call_end|>'),
        ("ibm-granite-granite-3.3-2B-Instruct", '<|tool_call|>[{"name": "look", "arguments": {"text": "word1w"}}]'),
        ("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", 'look\n```json\n{"text": "word1w"}\n```'),
    ],
)
def test_a_call_is_written_as_its_model_writes_one(name, written):
    assert written in ours(name, conversation("uC"))


def test_each_result_follows_its_own_call_where_calls_come_one_at_a_time():
    question, calls, first, second = conversation("uP")
    words = WORD.findall(ours("meta-llama-Llama-3.1-8B-Instruct", [question, calls, second, first]))
    arguments = [call["function"]["arguments"]["text"] for call in calls["tool_calls"]]
    assert words[1:] == [calls["content"], arguments[0], first["content"], arguments[1], second["content"]]


def test_mistral_gets_short_ids_that_still_match():
    prompt = ours("Mistral-Small-3.2-24B-Instruct-2506", conversation("uP"))
    ids = re.findall(r"\[CALL_ID\](\w{9})\[", prompt)
    assert len(set(ids)) == 2 and re.findall(r"\[TOOL_RESULTS\](\w{9})\[", prompt) == ids


def test_gemma_4_gets_a_new_turn_after_text_beside_a_call():
    name, messages = "google-gemma-4-31B-it", conversation("uT")
    assert ours(name, messages) == theirs(name, messages) + "<|turn>model\n<|channel>thought\n<channel|>"
    assert ours(name, messages, enable_thinking=True).endswith("<turn|>\n<|turn>model\n")


@pytest.mark.parametrize("name", ["mistralai-Mistral-Nemo-Instruct-2407", "thinkingmachines-Inkling-2-Small"])
def test_a_prompt_that_cannot_be_opened_is_refused(name):
    with pytest.raises(gg.ArgumentError, match="prefill"):
        ours(name, conversation("ua"))
