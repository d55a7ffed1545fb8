"""What published chat templates write for the assistant, and reading it back."""

import functools
import importlib.util
import json
import re
from pathlib import Path
from typing import Literal

from oracles import llama_cpp_files, missing

import ggml_cy as gg
from ggml_cy.text.channels import ChannelParser
from ggml_cy.text.chat import render
from ggml_cy.text.markup import markup_of
from ggml_cy.text.replies import ReplyParser
from ggml_cy.text.tools import checked_tools


def find_flights(
    city: str,
    seats: int = 1,
    code: str = "",
    filters: dict | None = None,
    is_direct: bool = False,
    cabin: Literal["1.10", "coach"] = "coach",
):
    """Finds flights."""


def clock():
    """Tells the time."""


TOOLS = checked_tools([find_flights, clock])
ASKED = "Take me there"
QUESTION = [{"role": "user", "content": ASKED}]
END_TOKENS = [
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|call|>", "<|calls|>", "<|return|>", "<|eot|>", "<|end_of_text|>"),
    *("<|END_OF_TURN_TOKEN|>", "<|message_sep|>", "<|role_end|>", "<|ifm|im_end|>", "<|end_of_msg|>", "</s>"),
    *("<turn|>", "<|tool_response>", "<｜end▁of▁sentence｜>", "<seed:eos>", "<SPECIAL_12>", "[e~[", "\n\n<sep>"),
    *("<end_of_sentence>", "</assistant>", "\n<|end|>\n", "<｜hy_eos:opensource｜>", "<|content_model_end_sampling|>"),
]
END = re.compile(f"({'|'.join(map(re.escape, END_TOKENS))}).*", re.DOTALL)

# One template for each way of writing calls, from TRL's collection or llama.cpp's, and how many calls it can write.
FAMILIES = {
    "qwen2_5": 2,
    "qwen3": 2,
    "qwen3_5_think": 2,
    "qwen3_coder": 2,
    "qwen3_coder_v2": 2,
    "gemma4_v5": 2,
    "gemma4_v2": 2,
    "gptoss": 1,
    "mistral_medium_3_5": 2,
    "llama3_1": 1,
    "lfm2_2_5": 2,
    "lfm2_2_5_v3": 2,
    "glm4moe": 2,
    "glm4_7": 2,
    "olmo3_instruct": 2,
    "deepseekv3_v4": 2,
    "deepseekv3_v5": 2,
    "muse_glimmer": 2,
    "ByteDance-Seed-OSS": 2,
    "Cohere2MoE": 2,
    "GigaChat3.1-10B-A1.8B": 1,
    "MiniMax-M1": 2,
    "Mistral-Small-3.2-24B-Instruct-2506": 2,
    "NVIDIA-Nemotron-Nano-v2": 2,
    "llm-jp-llm-jp-4.1-8b-thinking": 2,
    "meetkai-functionary-medium-v3.1": 2,
    "mistralai-Mistral-Nemo-Instruct-2407": 2,
    "moonshotai-Kimi-K2": 2,
    "unsloth-Apriel-1.5": 2,
    "upstage-Solar-Open-100B": 2,
}


def trl_templates(pattern):
    trl = importlib.util.find_spec("trl") or missing("the trl package")
    return sorted((Path(trl.origin).parent / "chat_templates").glob(pattern))


@functools.cache
def template_of(name):
    (path,) = trl_templates(f"{name}.jinja") or llama_cpp_files(f"models/templates/{name}.jinja")
    return path.read_text("utf-8")


def written(template, content="", calls=(), reasoning=""):
    """What the model would generate for a message, and the mode that its prompt leaves it in."""
    variables = {"tools": [{"type": "function", "function": tool} for tool in TOOLS.values()], "eos_token": "</s>"}
    variables |= {"bos_token": "", "enable_thinking": bool(reasoning)}
    prompt = render(template, messages=QUESTION, add_generation_prompt=True, **variables)
    message = {"role": "assistant", "content": content}
    if reasoning:
        message |= dict.fromkeys(("reasoning_content", "reasoning", "thinking"), reasoning)

    def whole(form):
        functions = [{"name": call.name, "arguments": form(call.arguments)} for call in calls]
        listed = [{"id": f"abcdefgh{i}", "type": "function", "function": one} for i, one in enumerate(functions)]
        messages = [*QUESTION, message | ({"tool_calls": listed} if calls else {})]
        return render(template, messages=messages, add_generation_prompt=False, **variables)

    try:
        text = whole(dict)
    except gg.FormatError:  # it wants the arguments as text
        text = whole(functools.partial(json.dumps, ensure_ascii=False))
    start, text = prompt[prompt.rindex(ASKED) :], text[text.rindex(ASKED) :]
    if text.startswith(start):
        return END.sub("", text.removeprefix(start)), markup_of(template).mode_after(prompt)
    # The prompt has reasoning tags that a finished turn lacks.
    start = re.sub(
        r"\s*(</?think[:\w]*>\s*)+$|<\|channel>thought.*|<\|START_THINKING\|>.*|Here are my.*", "", start, flags=re.S
    )
    assert text.startswith(start)
    is_opened = reasoning and text.removeprefix(start).lstrip().startswith(reasoning)
    return END.sub("", text.removeprefix(start)), "reasoning" if is_opened else "start"


def parsed(template, pieces, mode="start", tools=TOOLS, has_ended=True, **options):
    """The text, the reasoning and the calls."""
    markup = markup_of(template)
    parser = (ChannelParser if markup.call_headers else ReplyParser)(markup, tools, mode, **options)
    text, reasoning, calls = "", "", []
    for i, piece in enumerate(pieces):
        parser = parser.after(piece, i == len(pieces) - 1, has_ended)
        text, reasoning, calls = text + parser.text, reasoning + parser.reasoning, [*calls, *parser.calls]
    return text, reasoning, calls


def read(template, reply, mode="start", **options):
    """The same, which must not depend on the pieces that the reply comes in."""
    whole = parsed(template, [reply], mode, **options)
    assert parsed(template, [*reply, ""], mode, **options) == whole
    return whole
