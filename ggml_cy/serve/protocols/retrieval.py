"""The routes for embedding, in OpenAI's shape, and for reranking, in the one that Cohere and Jina share."""

import base64
import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import PlainValidator

from ggml_cy.models import EmbeddingModel, Model, Reranker
from ggml_cy.models.embedding.job import Job
from ggml_cy.models.embedding.reranker import best_first, checked_top_k
from ggml_cy.models.language.requests import starts_with
from ggml_cy.serve.catalog import Served
from ggml_cy.serve.errors import Json, Refusal
from ggml_cy.serve.exchange import Exchange
from ggml_cy.serve.fields import Body, Flag, checked_by

MAX_TEXTS = 2048


def _listed(texts: Any, name: str) -> list[Any]:
    if not isinstance(texts, list) or len(texts) > MAX_TEXTS:
        raise Refusal(400, f"{name} must be a list of up to {MAX_TEXTS} texts", name)
    return texts


def _inputs(given: Any) -> list[Any]:
    if starts_with(given, int, list):
        hint = "in LangChain, set check_embedding_ctx_length=False"  # or it sends the ids of OpenAI's tokenizer
        raise Refusal(400, f"input must be text, not token ids; {hint}", "input")
    return _listed([given] if isinstance(given, str) else given, "input")


def _documents(given: Any) -> list[Any]:
    return [one.get("text") if isinstance(one, dict) else one for one in _listed(given, "documents")]


Texts = Annotated[list[Any], PlainValidator(_inputs)]


class RetrievalBody(Body):
    prompt: Any = None
    truncate: Flag = True


class EmbeddingBody(RetrievalBody):
    unobeyed: ClassVar[Json] = {"normalize": True, "output_dimension": None, "embedding_types": ["float"]}

    input: Texts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Any = None
    prompt_name: Any = None


class RerankingBody(RetrievalBody):
    unobeyed: ClassVar[Json] = {"rank_fields": ["text"], "top_k": None, "raw_scores": False}

    query: Any
    documents: Annotated[list[Any], PlainValidator(_documents)]
    top_n: Annotated[int | None, checked_by(checked_top_k)] = None
    return_documents: Flag = False


def _usage(job: Job) -> Json:
    return {"prompt_tokens": job.n_tokens, "total_tokens": job.n_tokens, "truncated_texts": job.n_cut}


class Retrieval(Exchange):
    async def computed(
        self,
        served: Served,
        kind: type[Model],
        make: Callable[[Any], Job],
        truncate: bool,
        keep_alive: float | None = None,
    ) -> Job:
        async def compute() -> Job:
            threads = served.entry.threads
            async with self.service.using(served, kind, self.record, keep_alive=keep_alive) as model:
                job = await threads.run(make, model)
                async for _ in threads.steps_of(job.run(truncate)):
                    self.record.prompt_tokens = job.n_tokens
            return job

        return await self.while_client_waits(compute())


class Embedding(Retrieval):
    async def handle(self) -> None:
        fields = await self.read(EmbeddingBody)
        served = await self.find(fields.model, EmbeddingModel)

        def make(model: EmbeddingModel) -> Job:
            return model.job(fields.input, fields.prompt, fields.prompt_name, fields.dimensions, normalize=True)

        def encoded(row: Any) -> Any:
            if fields.encoding_format == "float":
                return row.tolist()
            return base64.b64encode(row.astype("<f4").tobytes()).decode()

        def write() -> Json:
            data = [{"object": "embedding", "index": i, "embedding": encoded(row)} for i, row in enumerate(job.rows)]
            return {"model": served.name, "object": "list", "data": data, "usage": _usage(job)}

        job = await self.computed(served, EmbeddingModel, make, fields.truncate)
        await self.respond_with(write)


class Reranking(Retrieval):
    def _make(self, model: Reranker) -> Job:
        self.gives_probabilities = model.gives_probabilities()
        return model.job(self.fields.query, self.fields.documents, self.fields.prompt)

    def _results(self, job: Job) -> list[Json]:
        results: list[Json] = []
        for one in best_first(job.rows, self.fields.top_n):
            score = one.score if self.gives_probabilities else (1 + math.tanh(one.score / 2)) / 2  # the sigmoid
            document = {"document": {"text": self.fields.documents[one.index]}} if self.fields.return_documents else {}
            results.append({"index": one.index, "relevance_score": score, **document})
        return results

    async def handle(self) -> None:
        self.fields = await self.read(RerankingBody)
        served = await self.find(self.fields.model, Reranker)
        job = await self.computed(served, Reranker, self._make, self.fields.truncate)
        await self.respond_with(lambda: {"model": served.name, "results": self._results(job), "usage": _usage(job)})
