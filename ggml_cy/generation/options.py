"""The options of the calls that generate. `LanguageModel.generate` and `LanguageModel.chat` describe them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.errors import DTypeError

LogitsProcessor = Callable[[list[int], NDArray[np.float32]], NDArray[np.floating[Any]]]


class Options(TypedDict, total=False):
    max_tokens: int | None
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool
    speculate: bool | None
    presence_penalty: float
    frequency_penalty: float
    logit_bias: Mapping[int, float] | None
    logits_processors: Sequence[LogitsProcessor] | None
    logprobs: int | None
    schema: Any
    strict: bool
    regex: str | None
    choices: Sequence[str] | None
    grammar: str | None
    adapter: str | bool | None


class TemplateOptions(TypedDict, total=False):
    tools: Sequence[Callable[..., Any] | Mapping[str, Any]] | None
    template_args: Mapping[str, Any] | None
    prefill: str
    max_image_tokens: int | None


class ChatOptions(Options, TemplateOptions, total=False):
    tool_choice: str | Callable[..., Any] | Mapping[str, Any] | None


def check_names(options: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    if unknown := options.keys() - known.keys():
        raise DTypeError(f"there is no option {min(unknown)!r}; the options are {', '.join(known)}")
