"""From the body of one of OpenAI's requests to our options. A field that we would not obey is refused by name."""

import abc
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field, PlainValidator

from ggml_cy._base.checks import checked_flag, checked_mapping
from ggml_cy.models.language.requests import starts_with
from ggml_cy.serve.errors import Refusal
from ggml_cy.serve.fields import Body, Flag, Object, between

MAX_CHOICES = 128
MAX_LOGPROBS = 20
MAX_STOPS, MAX_STOP_LENGTH = 16, 256  # each is looked for at every token, while other requests wait

HARMLESS = ("metadata", "service_tier", "safety_identifier", "prompt_cache_key", "prediction")
NEUTRAL = {"store": False, "echo": False, "suffix": "", "best_of": 1, "modalities": ["text"]}  # with these values


class Job(NamedTuple):
    is_chat: bool
    inputs: list[Any]  # prompts, or one conversation
    n: int  # choices for each
    options: dict[str, Any]
    is_streamed: bool
    streams_usage: bool
    most_calls: int | None

    def options_of(self, choice: int) -> dict[str, Any]:
        """The choices of one prompt must differ, even with a seed."""
        seed = self.options.get("seed")
        return self.options if seed is None else self.options | {"seed": seed + choice % self.n}


def _schema_options(response_format: Any) -> dict[str, Any]:
    kind = response_format.get("type") if isinstance(response_format, dict) else None
    if kind == "text":
        return {}
    if kind == "json_object":
        return {"schema": response_format.get("schema") or {"type": "object"}}
    described = response_format.get("json_schema") if kind == "json_schema" else None
    if not (isinstance(described, dict) and isinstance(described.get("schema"), dict)):
        message = "response_format must be of type text or json_object, or json_schema with json_schema.schema"
        raise Refusal(400, message, "response_format")
    is_strict = checked_flag(described.get("strict") or False, "response_format.json_schema.strict")
    return {"schema": described["schema"], "strict": is_strict}


def _bias(given: Any) -> dict[int, Any]:
    bias = checked_mapping(given, "logit_bias")
    if not all(key.isascii() and key.isdigit() and len(key) < 10 for key in bias):
        raise Refusal(400, "the keys of logit_bias must be token ids", "logit_bias")
    return {int(key): value for key, value in bias.items()}


def _stops(given: Any) -> list[Any]:
    stops = given if isinstance(given, list) else [given]
    if len(stops) > MAX_STOPS or any(isinstance(stop, str) and len(stop) > MAX_STOP_LENGTH for stop in stops):
        raise Refusal(400, f"stop can have up to {MAX_STOPS} strings of {MAX_STOP_LENGTH} characters", "stop")
    return stops


class Sampling(Body):
    """The fields that are options of the same name. One that is left out takes the model's own advice."""

    temperature: Any = None
    top_p: Any = None
    presence_penalty: Any = None
    frequency_penalty: Any = None
    stop: Annotated[list[Any] | None, PlainValidator(_stops)] = None
    # These are not OpenAI's.
    top_k: Any = None
    min_p: Any = None
    repetition_penalty: Any = None
    ignore_eos: Any = None
    regex: Any = None
    choices: Any = None
    grammar: Any = None


class GenerationBody(Sampling):
    is_chat: ClassVar[bool]

    seed: Annotated[int | None, between(-(2**63), 2**64)] = None
    logit_bias: Annotated[dict[int, Any], PlainValidator(_bias)] = Field(default_factory=dict)
    response_format: Annotated[dict[str, Any], PlainValidator(_schema_options)] = Field(default_factory=dict)
    n: Annotated[int, between(1, MAX_CHOICES)] = 1
    stream: Flag = False
    stream_options: Object = Field(default_factory=dict)
    parallel_tool_calls: Flag = True

    @abc.abstractmethod
    def inputs(self) -> list[Any]: ...

    def options(self) -> dict[str, Any]:
        given = (self.model_fields_set & Sampling.model_fields.keys()) - Body.model_fields.keys()
        options = {name: getattr(self, name) for name in given}
        if self.seed is not None:
            options["seed"] = self.seed % 2**64
        return options | {"logit_bias": self.logit_bias} | self.response_format

    def job(self) -> Job:
        streams_usage = checked_flag(self.stream_options.get("include_usage") or False, "stream_options.include_usage")
        most_calls = None if self.parallel_tool_calls else 1
        return Job(self.is_chat, self.inputs(), self.n, self.options(), self.stream, streams_usage, most_calls)


class CompletionBody(GenerationBody):
    is_chat = False

    prompt: Any
    max_tokens: Any = 16
    logprobs: Annotated[int | None, between(0, MAX_LOGPROBS)] = None

    def inputs(self) -> list[Any]:
        return self.prompt if starts_with(self.prompt, str, list) else [self.prompt]

    def options(self) -> dict[str, Any]:
        return super().options() | {"max_tokens": self.max_tokens, "logprobs": self.logprobs}


class ChatBody(GenerationBody):
    is_chat = True

    messages: Any
    max_tokens: Any = None
    max_completion_tokens: Any = None
    top_logprobs: Annotated[int, between(0, MAX_LOGPROBS)] = 0
    logprobs: Flag = False
    tools: Any = None
    tool_choice: Any = None
    reasoning_effort: Any = None
    # These are not OpenAI's.
    chat_template_kwargs: Object = Field(default_factory=dict)
    prefill: Any = ""
    max_image_tokens: Any = None

    def inputs(self) -> list[Any]:
        return [self.messages]

    def options(self) -> dict[str, Any]:
        if self.top_logprobs and not self.logprobs:
            raise Refusal(400, "top_logprobs needs logprobs to be true", "top_logprobs")
        template_args = dict(self.chat_template_kwargs)
        if self.reasoning_effort is not None:
            template_args["reasoning_effort"] = self.reasoning_effort
        return super().options() | {
            "max_tokens": self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens,
            "logprobs": self.top_logprobs if self.logprobs else None,
            "tools": self.tools,
            "tool_choice": self.tool_choice,
            "template_args": template_args,
            "prefill": self.prefill,
            "max_image_tokens": self.max_image_tokens,
        }


def job_in(body: dict[str, Any], is_chat: bool) -> Job:
    fields = {name: value for name, value in body.items() if name not in HARMLESS and NEUTRAL.get(name) != value}
    return (ChatBody if is_chat else CompletionBody).read(fields).job()
