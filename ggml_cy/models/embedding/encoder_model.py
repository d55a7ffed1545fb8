"""What embedders and rerankers share."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping

from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import ArgumentError, DTypeError, FormatError, UnsupportedError
from ggml_cy._base.settings import Settings
from ggml_cy._core import GGUF, Backend, Plan
from ggml_cy.models.embedding.heads import Pipeline
from ggml_cy.models.embedding.job import Runners
from ggml_cy.models.embedding.packing import PACK_TOKENS, Text
from ggml_cy.models.embedding.reading import Reader
from ggml_cy.models.embedding.runner import Runner
from ggml_cy.models.embedding.templates import Template
from ggml_cy.models.model import Model
from ggml_cy.text.tokenizer import Tokenizer

SHARED_PLANNED_TOKENS, WORKER_PLANNED_TOKENS = 8192, 1024
WIDEST_SMALL_MODEL = 768


def checked_texts(texts: Iterable[str], name: str) -> list[str]:
    if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable) or getattr(texts, "ndim", 1) != 1:
        raise DTypeError(f"{name} must be a list of strings, got {type(texts).__name__}")
    listed = []
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise DTypeError(f"{name}[{index}] must be a string, got {text!r:.40}")
        listed.append(text)
    return listed


class EncoderModel(Model):
    def __init__(
        self,
        file: GGUF,
        n_threads: int | None,
        backend: str | Backend,
        context_length: int | None,
        gpu_layers: int | None,
    ) -> None:
        super().__init__(file, n_threads, backend, gpu_layers, context_length=context_length)
        self._pipeline = pipeline = Pipeline(file.metadata, file.tensors, file.path)
        if pipeline.is_reranker != (self._kind == "a reranker"):
            raise UnsupportedError(f"{file.path} is not {self._kind}")
        network = pipeline.network
        self._tokenizer = tokenizer = Tokenizer(file.metadata, file.path)
        if tokenizer.vocab_size != network.vocab_size:
            raise FormatError(f"{file.path} has {tokenizer.vocab_size} tokens, but embeds {network.vocab_size}")
        if context_length is not None:
            context_length = checked_count(context_length, "context_length", 8, network.context_length)
        self.context_length: int = context_length or pipeline.max_length
        lowercases = Settings(file.metadata, file.path).get("tokenizer.lowercase_first", bool, False)
        self._reader = Reader(tokenizer, self.context_length, lowercases)

        is_small = network.width <= WIDEST_SMALL_MODEL and self.context_length <= PACK_TOKENS
        n_workers = self.n_threads if is_small and self.backend.name == "cpu" and self.n_threads > 1 else 0
        alone = dataclasses.replace(self._planner, n_threads=1)
        workers = [Runner(pipeline, alone, WORKER_PLANNED_TOKENS) for _ in range(n_workers)]
        self._runners = Runners(Runner(pipeline, self._planner, SHARED_PLANNED_TOKENS), workers)
        self._main_plans()  # packs the weights

    def _main_plans(self) -> list[Plan]:
        return [self._runners.shared.smallest_plan()]

    def _templated(self, template: Template, slot: str, values: dict[str, str]) -> Callable[[str], Text]:
        """Each text goes in `slot`, and the other slots have these values."""
        form = template.form_for(values["prompt"])

        def prepare(text: str) -> Text:
            return self._reader.in_form(form, values | {slot: text}, parse_special=not self._pipeline.is_reranker)

        if len(prepare("").ids) >= self.context_length:
            others = "query" if "query" in values else "prompt"
            raise ArgumentError(f"the {others} leaves no room for a {slot} in {self.context_length} tokens")
        return prepare
