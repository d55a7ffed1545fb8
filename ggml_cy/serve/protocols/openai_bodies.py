"""The bodies of OpenAI's completions and chat completions."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, PlainValidator

from ggml_cy._base.checks import checked_flag, checked_mapping
from ggml_cy.models.language.requests import starts_with
from ggml_cy.serve.errors import Json, Refusal
from ggml_cy.serve.fields import Body, Fields, Flag, Object, Stops, between
from ggml_cy.serve.jobs import Job

MAX_CHOICES = 128
MAX_LOGPROBS = 20

OPTIONS = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "stop", "max_tokens", "logit_bias")
OUR_OPTIONS = ("top_k", "min_p", "repetition_penalty", "ignore_eos", "regex", "choices", "grammar")
# Ways of sampling that other servers have, each with the value that turns it off.
OTHER_SAMPLERS: Json = {"mirostat": 0, "typical_p": 1, "tfs_z": 1, "dry_multiplier": 0, "xtc_probability": 0}
OTHER_SAMPLERS |= {"dynatemp_range": 0, "top_n_sigma": -1, "top_a": 0, "use_beam_search": False, "min_tokens": 0}
OTHER_CONSTRAINTS = ("guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs")


def schema_options(kind: object, described: object, name: str) -> Json:
    """From a format's type, and the object that has its schema."""
    given = described if isinstance(described, dict) else {}
    if kind == "text":
        return {}
    if kind == "json_object":
        return {"schema": given.get("schema") or {"type": "object"}}
    if not (kind == "json_schema" and isinstance(given.get("schema"), dict)):
        raise Refusal(400, f"{name} must be of type text or json_object, or json_schema with a schema", name)
    return {"schema": given["schema"], "strict": checked_flag(given.get("strict") or False, f"{name}.strict")}


def _response_format(given: Any) -> Json:
    given = checked_mapping(given, "response_format")
    return schema_options(given.get("type"), given.get("json_schema", given), "response_format")


def _bias(given: Any) -> dict[int, Any]:
    bias = checked_mapping(given, "logit_bias")
    if not all(key.isascii() and key.isdigit() and len(key) < 10 for key in bias):
        raise Refusal(400, "the keys of logit_bias must be token ids", "logit_bias")
    return {int(key): value for key, value in bias.items()}


class StreamOptions(Fields):
    include_usage: Flag = False


class Reasoning(Fields):
    effort: Any = None
    summary: Any = None


class GenerationBody(Body):
    """An option that is left out takes the model's own advice."""

    unobeyed: ClassVar[Json] = {
        "echo": False,
        "best_of": 1,
        "modalities": ["text"],
        "functions": [],
        "function_call": "none",
        "stop_token_ids": [],
        "lora": [],
        "continue_final_message": False,
        "add_generation_prompt": True,
        **dict.fromkeys(["audio", "web_search_options", "adapter", "json_schema", *OTHER_CONSTRAINTS]),
        **OTHER_SAMPLERS,
    }

    temperature: Any = None
    top_p: Any = None
    presence_penalty: Any = None
    frequency_penalty: Any = None
    stop: Stops = None
    max_tokens: Any = None
    seed: Annotated[int | None, between(-(2**63), 2**64)] = None
    logit_bias: Annotated[dict[int, Any] | None, PlainValidator(_bias)] = None
    response_format: Annotated[Json, PlainValidator(_response_format)] = Field(default_factory=dict)
    n: Annotated[int, between(1, MAX_CHOICES)] = 1
    stream: Flag = False
    stream_options: StreamOptions = StreamOptions()
    # These are not OpenAI's.
    top_k: Any = None
    min_p: Any = None
    repetition_penalty: Any = None
    ignore_eos: Any = None
    regex: Any = None
    choices: Any = None
    grammar: Any = None
    # These are llama.cpp's names for two of the above.
    repeat_penalty: Any = None
    n_predict: Any = None

    def job(self) -> Job:
        options = self.given(*OPTIONS, *OUR_OPTIONS) | self.response_format
        if self.seed is not None:
            options["seed"] = self.seed % 2**64
        if self.repeat_penalty is not None:
            options.setdefault("repetition_penalty", self.repeat_penalty)
        if options.setdefault("max_tokens", self.n_predict) == -1:
            options["max_tokens"] = None
        return Job(options, n=self.n, is_streamed=self.stream)


class CompletionBody(GenerationBody):
    unobeyed: ClassVar[Json] = GenerationBody.unobeyed | {"prompt_logprobs": None}

    prompt: Any
    suffix: str = ""
    logprobs: Annotated[int | None, between(0, MAX_LOGPROBS)] = None

    def job(self) -> Job:
        job = super().job()
        job.prompts = self.prompt if starts_with(self.prompt, str, list) else [self.prompt]
        job.suffix, job.options["logprobs"] = self.suffix, self.logprobs
        return job


class ChatBody(GenerationBody):
    unobeyed: ClassVar[Json] = GenerationBody.unobeyed | {"suffix": ""}

    messages: Any
    max_completion_tokens: Any = None
    top_logprobs: Annotated[int, between(0, MAX_LOGPROBS)] = 0
    logprobs: Flag = False
    tools: Any = None
    tool_choice: Any = None
    parallel_tool_calls: Flag = True
    reasoning_effort: Any = None
    # These are not OpenAI's.
    reasoning: Reasoning = Reasoning()
    chat_template_kwargs: Object = Field(default_factory=dict)
    prefill: Any = None
    max_image_tokens: Any = None

    def job(self) -> Job:
        if self.top_logprobs and not self.logprobs:
            raise Refusal(400, "top_logprobs needs logprobs to be true", "top_logprobs")
        job = super().job()
        job.options |= self.given("tools", "tool_choice", "prefill", "max_image_tokens")
        job.options["logprobs"] = self.top_logprobs if self.logprobs else None
        job.options["template_args"] = self.chat_template_kwargs
        if self.max_completion_tokens is not None:
            job.options["max_tokens"] = self.max_completion_tokens
        job.messages, job.most_calls = self.messages, None if self.parallel_tool_calls else 1
        job.effort = self.reasoning.effort if self.reasoning_effort is None else self.reasoning_effort
        return job
