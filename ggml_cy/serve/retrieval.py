"""The routes for embedding, in OpenAI's shape, and for reranking, in the one that Cohere and Jina share."""

import base64
import functools
from collections.abc import Callable
from typing import Any

from ggml_cy._base.checks import checked_flag
from ggml_cy.models import EmbeddingModel, Reranker
from ggml_cy.models.embedding.job import Job
from ggml_cy.models.embedding.reranker import best_first, checked_top_k
from ggml_cy.serve.catalog import Served
from ggml_cy.serve.completions import Json
from ggml_cy.serve.errors import Refusal, json_response
from ggml_cy.serve.exchange import Exchange, in_thread, steps_of

MAX_TEXTS = 2048


def _fields(body: Json, required: tuple[str, ...], optional: tuple[str, ...]) -> Json:
    fields = {name: value for name, value in body.items() if value is not None and name not in ("model", "user")}
    for name in fields:
        if name not in (*required, *optional, "truncate"):
            raise Refusal(400, f"the field {name!r:.60} is not supported", name[:60])
    for name in required:
        if name not in fields:
            raise Refusal(400, f"{name} is missing", name)
    return fields


def _listed(texts: Any, name: str) -> list[Any]:
    if not isinstance(texts, list) or len(texts) > MAX_TEXTS:
        raise Refusal(400, f"{name} must be a list of up to {MAX_TEXTS} texts", name)
    return texts


class Retrieval(Exchange):
    async def _compute(
        self, served: Served, make: Callable[[], Job], truncate: bool, write: Callable[[Job], Json]
    ) -> None:
        job = await in_thread(make)
        async for _ in steps_of(job.run(truncate)):
            pass
        self.catalog.metrics.count_prompt_tokens(served.name, job.n_tokens)
        usage = {"prompt_tokens": job.n_tokens, "total_tokens": job.n_tokens, "truncated_texts": job.n_cut}
        await self.respond(await in_thread(lambda: json_response({"model": served.name, **write(job), "usage": usage})))

    async def answer(self, served: Served, fields: Json, make: Callable[[], Job], write: Callable[[Job], Json]) -> None:
        truncate = checked_flag(fields.get("truncate", True), "truncate")
        with self.catalog.room_for(1):
            await self.unless_client_leaves(self._compute(served, make, truncate, write))


class Embedding(Retrieval):
    async def handle(self) -> None:
        body = await self.json_body()
        served = self.catalog.find(body.get("model"), EmbeddingModel)
        fields = _fields(body, ("input",), ("encoding_format", "dimensions", "prompt", "prompt_name"))
        texts = [fields["input"]] if isinstance(fields["input"], str) else fields["input"]
        if isinstance(texts, list) and texts and isinstance(texts[0], int | list):
            hint = "in LangChain, set check_embedding_ctx_length=False"  # or it sends the ids of OpenAI's tokenizer
            raise Refusal(400, f"input must be text, not token ids; {hint}", "input")
        if (encoding := fields.get("encoding_format", "float")) not in ("float", "base64"):
            raise Refusal(400, "encoding_format must be float or base64", "encoding_format")

        def encoded(row: Any) -> Any:
            return row.tolist() if encoding == "float" else base64.b64encode(row.astype("<f4").tobytes()).decode()

        def write(job: Job) -> Json:
            data = [{"object": "embedding", "index": i, "embedding": encoded(row)} for i, row in enumerate(job.rows)]
            return {"object": "list", "data": data}

        options = {name: fields.get(name) for name in ("prompt", "prompt_name", "dimensions")}
        make = functools.partial(served.model.job, _listed(texts, "input"), normalize=True, **options)
        await self.answer(served, fields, make, write)


class Reranking(Retrieval):
    async def handle(self) -> None:
        body = await self.json_body()
        served = self.catalog.find(body.get("model"), Reranker)
        fields = _fields(body, ("query", "documents"), ("top_n", "return_documents", "prompt"))
        texts = [one.get("text") if isinstance(one, dict) else one for one in _listed(fields["documents"], "documents")]
        top_n = checked_top_k(fields.get("top_n"), "top_n")
        returns_documents = checked_flag(fields.get("return_documents", False), "return_documents")

        def write(job: Job) -> Json:
            results: list[Json] = []
            for one in best_first(job.rows, top_n):
                document = {"document": {"text": texts[one.index]}} if returns_documents else {}
                results.append({"index": one.index, "relevance_score": one.score, **document})
            return {"results": results}

        make = functools.partial(served.model.job, fields["query"], texts, fields.get("prompt"))
        await self.answer(served, fields, make, write)
