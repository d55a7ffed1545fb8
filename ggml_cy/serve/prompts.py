"""The slow parts of a job, before and after its tokens. None may run on the event loop."""

from typing import Any

from ggml_cy._base.errors import DTypeError, UnsupportedError
from ggml_cy.generation.stream import as_one_call
from ggml_cy.models import AsyncStream, LanguageModel
from ggml_cy.serve.errors import Refusal
from ggml_cy.serve.fields import MAX_STOP_LENGTH
from ggml_cy.serve.jobs import Job, Reply
from ggml_cy.text.effort import can_reason, effort_arguments
from ggml_cy.text.infill import infill_ids
from ggml_cy.text.messages import DataUrl, checked_messages, pictures_in


def _refuse_paths(messages: object) -> None:
    """A program may give the model a path, and a client may not. This reads the messages as the model will."""
    for picture in pictures_in(checked_messages(messages)):
        if not isinstance(picture.source, DataUrl):
            raise Refusal(400, f"{picture.place} must have its picture in a data: URL; no file is opened", "messages")


def chat_options(model: LanguageModel, job: Job) -> Any:
    """With the effort as the template's own switches. Those that the request sets by name come first."""
    _refuse_paths(job.messages)
    if job.effort is None:
        return job.options
    template = model.chat_template(bool(job.options.get("tools")) and job.options.get("tool_choice") != "none")
    if job.must_reason and not can_reason(template):
        raise Refusal(400, "this model does not support thinking", "think")
    arguments = effort_arguments(template, job.effort) | job.options.get("template_args", {})
    return job.options | {"template_args": arguments}


def _infilled(model: LanguageModel, prompt: object, suffix: str) -> list[int]:
    if not isinstance(prompt, str):
        raise DTypeError("with a suffix, the prompt must be text")
    return infill_ids(model.tokenizer, prompt, suffix, model.context_length)


def _has_template(model: LanguageModel) -> bool:
    try:
        return bool(model.chat_template())
    except UnsupportedError:
        return False


def _after_earlier(model: LanguageModel, job: Job, ids: list[int]) -> list[int]:
    opening = model.tokenizer.framing()[0]
    return job.earlier_ids + (ids[len(opening) :] if ids[: len(opening)] == opening else ids)


def _call_for(model: LanguageModel, job: Job) -> tuple[Any, list[Any], dict[str, Any]]:
    """The method of the model, its inputs and its options."""
    if job.is_chat and (not job.prompts or _has_template(model)):
        options = dict(chat_options(model, job))
        if not job.earlier_ids:
            return model.astream_chat, [job.messages], options
        ids = model.chat_ids(job.messages, template_args=options.pop("template_args", None))
        return model.astream, [_after_earlier(model, job, ids)], options
    prompts = job.prompts
    if job.suffix:
        prompts = [_infilled(model, prompt, job.suffix) for prompt in prompts]
    elif job.earlier_ids:
        prompts = [_after_earlier(model, job, model.tokenizer.encode_within(prompts[0], model.context_length))]
    return model.astream, prompts, job.options


def start_streams(model: LanguageModel, job: Job, adapter: str | None) -> list[AsyncStream]:
    start, inputs, options = _call_for(model, job)
    streams = []
    for one in inputs:
        for choice in range(job.n):  # they must differ, even with a seed
            seed = {} if options.get("seed") is None else {"seed": options["seed"] + choice}
            streams.append(start(one, adapter=adapter, **{"max_tokens": None} | options | seed))
    as_one_call(streams)  # so that many choices do not take every turn
    return streams


def complete_replies(model: LanguageModel, job: Job, replies: list[Reply]) -> None:
    for reply in replies:
        result = reply.result
        if "schema" in job.options and result.finish_reason == "eos":
            _ = result.parsed  # which raises for a keyword that no grammar could enforce
        if result.reasoning:
            ids = model.tokenizer.encode(result.reasoning, add_special=False, parse_special=False)
            reply.n_reasoning_tokens = min(len(ids), len(result.tokens))
        if result.finish_reason == "stop":
            tail = model.tokenizer.decode(result.tokens[-4 * MAX_STOP_LENGTH :])
            came = [stop for stop in job.options.get("stop") or () if stop in tail]
            reply.stop_string = max(came, key=tail.rfind, default=None)
