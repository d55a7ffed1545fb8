"""The served models, and the count of requests for them."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ggml_cy._base.checks import checked_count
from ggml_cy._base.heap import HeapTrimmer
from ggml_cy.models import LanguageModel, Model, SpeechModel
from ggml_cy.serve.errors import Refusal
from ggml_cy.serve.metrics import Metrics

WITH_A_QUEUE = LanguageModel, SpeechModel


class Served(NamedTuple):
    name: str
    model: Any
    adapter: str | None = None


class Catalog:
    def __init__(
        self, models: Mapping[str, Model], max_body_bytes: int, max_upload_bytes: int, max_requests: int
    ) -> None:
        self.models = models
        self.language_models = {name: model for name, model in models.items() if isinstance(model, LanguageModel)}
        self.max_body_bytes = checked_count(max_body_bytes, "max_body_bytes", 1)
        self.max_upload_bytes = checked_count(max_upload_bytes, "max_upload_bytes", 1)
        self.max_requests, self.n_requests = checked_count(max_requests, "max_requests", 1), 0
        self.metrics = Metrics({name: one for name, one in models.items() if isinstance(one, WITH_A_QUEUE)})
        self.heap = HeapTrimmer()
        self.served = {name: Served(name, model) for name, model in models.items()}
        for name, model in self.language_models.items():
            for adapter in model.adapters_to_choose():
                self.served[f"{name}:{adapter}"] = Served(f"{name}:{adapter}", model, adapter)

    def find(self, name: object, kind: type[Model] = Model) -> Served:
        """A name is only ever looked up among the loaded models. None stands for the only one of its kind."""
        of_kind = [own for own, model in self.models.items() if isinstance(model, kind)]
        if name is None and len(of_kind) == 1:
            name = of_kind[0]
        if not (isinstance(name, str) and name in self.served):
            message = f"there is no model {name!r:.100}; the models are {', '.join(self.served)}"
            raise Refusal(404, message, "model", "model_not_found")
        if not isinstance(model := self.served[name].model, kind):
            raise Refusal(
                400, f"{name} is {model.kind_in_words()}, but this route needs {kind.kind_in_words()}", "model"
            )
        return self.served[name]

    @contextlib.contextmanager
    def room_for(self, count: int) -> Iterator[None]:
        if count > self.max_requests:
            raise Refusal(400, f"the request asks for {count} choices, over the limit of {self.max_requests}", "n")
        if self.n_requests + count > self.max_requests:
            raise Refusal(429, f"the queue is at its limit of {self.max_requests} requests; try again later")
        self.n_requests += count
        try:
            yield
        finally:
            self.n_requests -= count
            self.heap.trim_if_due()
