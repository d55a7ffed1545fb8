"""From the body of one of OpenAI's requests to our options. A field that we would not obey is refused by name."""

from typing import Any, NamedTuple

from ggml_cy._base.checks import checked_count, checked_flag, checked_mapping
from ggml_cy.models.language.requests import starts_with
from ggml_cy.serve.errors import Refusal

MAX_CHOICES = 128
MAX_LOGPROBS = 20
MAX_STOPS, MAX_STOP_LENGTH = 16, 256  # each is looked for at every token, while other requests wait

AS_THEY_ARE = (
    *("temperature", "top_p", "presence_penalty", "frequency_penalty"),
    *("top_k", "min_p", "repetition_penalty", "ignore_eos", "regex", "choices", "grammar"),  # not OpenAI's
)
HARMLESS = ("user", "metadata", "service_tier", "safety_identifier", "prompt_cache_key", "prediction")
NEUTRAL = {"store": False, "echo": False, "suffix": "", "best_of": 1, "modalities": ["text"]}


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
    if kind in ("text", "json_object"):
        return {} if kind == "text" else {"schema": response_format.get("schema") or {"type": "object"}}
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


def _shared_options(fields: dict[str, Any]) -> dict[str, Any]:
    options = {name: fields.pop(name) for name in AS_THEY_ARE if name in fields}
    if "seed" in fields:
        options["seed"] = checked_count(fields.pop("seed"), "seed", -(2**63), 2**64) % 2**64
    if "stop" in fields:  # or else the model's own
        options["stop"] = _stops(fields.pop("stop"))
    options["logit_bias"] = _bias(fields.pop("logit_bias", {}))
    return options | _schema_options(fields.pop("response_format", {"type": "text"}))


def _chat_options(fields: dict[str, Any]) -> dict[str, Any]:
    template_args = checked_mapping(fields.pop("chat_template_kwargs", {}), "chat_template_kwargs")
    if "reasoning_effort" in fields:
        template_args["reasoning_effort"] = fields.pop("reasoning_effort")
    n_top = checked_count(fields.pop("top_logprobs", 0), "top_logprobs", 0, MAX_LOGPROBS)
    wants_logprobs = checked_flag(fields.pop("logprobs", False), "logprobs")
    if n_top and not wants_logprobs:
        raise Refusal(400, "top_logprobs needs logprobs to be true", "top_logprobs")
    return {
        "max_tokens": fields.pop("max_completion_tokens", fields.pop("max_tokens", None)),
        "logprobs": n_top if wants_logprobs else None,
        "tools": fields.pop("tools", None),
        "tool_choice": fields.pop("tool_choice", None),
        "template_args": template_args,
        "max_image_tokens": fields.pop("max_image_tokens", None),
        "prefill": fields.pop("prefill", ""),
    }


def _completion_options(fields: dict[str, Any]) -> dict[str, Any]:
    n_top = checked_count(fields.pop("logprobs"), "logprobs", 0, MAX_LOGPROBS) if "logprobs" in fields else None
    return {"max_tokens": fields.pop("max_tokens", 16), "logprobs": n_top}


def job_in(body: dict[str, Any], is_chat: bool) -> Job:
    fields = {name: value for name, value in body.items() if value is not None and name not in ("model", *HARMLESS)}
    if (key := "messages" if is_chat else "prompt") not in fields:
        raise Refusal(400, f"{key} is missing", key)
    given = fields.pop(key)
    inputs = given if not is_chat and starts_with(given, str, list) else [given]
    options = _shared_options(fields) | (_chat_options if is_chat else _completion_options)(fields)
    stream_options = checked_mapping(fields.pop("stream_options", {}), "stream_options")
    job = Job(
        is_chat,
        inputs,
        checked_count(fields.pop("n", 1), "n", 1, MAX_CHOICES),
        options,
        checked_flag(fields.pop("stream", False), "stream"),
        checked_flag(stream_options.get("include_usage") or False, "stream_options.include_usage"),
        None if checked_flag(fields.pop("parallel_tool_calls", True), "parallel_tool_calls") else 1,
    )
    for name, value in fields.items():
        if NEUTRAL.get(name) != value:
            raise Refusal(400, f"the field {name!r:.60} is not supported", name[:60])
    return job
