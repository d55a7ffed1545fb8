"""Figures for Prometheus, in its text format. No label comes from a request, so their number is bounded."""

import collections
from collections.abc import Mapping, Sequence

from ggml_cy.generation.cache import NO_PAGE
from ggml_cy.models import Generation, LanguageModel

MEDIA_TYPE = "text/plain; version=0.0.4"
DESCRIPTIONS = {
    "responses_total": "Responses to POST requests, by status. 499 is a client that left.",
    "prompt_tokens_total": "Tokens of prompts.",
    "cached_tokens_total": "Tokens of prompts that were found in the cache.",
    "generated_tokens_total": "Tokens that were generated.",
    "prompt_seconds_total": "Time that requests spent in steps up to their first token.",
    "decode_seconds_total": "Time that requests spent in steps after their first token.",
    "requests": "Requests that run or wait.",
    "live_pages": "Pages of the cache that such requests hold.",
}


def _label(name: str, value: object) -> str:
    escaped = str(value).replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
    return f'{{{name}="{escaped}"}}'


class Metrics:
    def __init__(self) -> None:
        self.values = {name: collections.defaultdict[str, float](int) for name in DESCRIPTIONS}

    def count_response(self, status: int) -> None:
        self.values["responses_total"][_label("status", status)] += 1

    def count_prompt_tokens(self, model: str, count: int) -> None:
        self.values["prompt_tokens_total"][_label("model", model)] += count

    def count_tokens(self, model: str, results: Sequence[Generation]) -> None:
        label = _label("model", model)
        for result in results:
            self.values["prompt_tokens_total"][label] += result.n_prompt_tokens
            self.values["cached_tokens_total"][label] += result.n_cached_tokens
            self.values["generated_tokens_total"][label] += len(result.tokens)
            self.values["prompt_seconds_total"][label] += result.prompt_seconds
            self.values["decode_seconds_total"][label] += result.decode_seconds

    def text(self, models: Mapping[str, LanguageModel]) -> str:
        for name, model in models.items():
            sequences = list(model._scheduler.cache.live.values())
            pages = {(pool, page) for one in sequences for pool, own in enumerate(one.pages) for page in own}
            self.values["live_pages"][_label("model", name)] = sum(page != NO_PAGE for _, page in pages)
            self.values["requests"][_label("model", name)] = sum(
                not one.is_over for one in list(model._scheduler.requests)
            )
        lines = []
        for name, description in DESCRIPTIONS.items():
            lines.append(f"# HELP ggml_cy_{name} {description}")
            lines.append(f"# TYPE ggml_cy_{name} {'counter' if name.endswith('_total') else 'gauge'}")
            lines += [f"ggml_cy_{name}{label} {value}" for label, value in self.values[name].items()]
        return "\n".join(lines) + "\n"
