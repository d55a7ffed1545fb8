"""The routes for embedding, in OpenAI's shape, and for reranking, in the one that Cohere and Jina share."""

import base64
import functools
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import PlainValidator

from ggml_cy.models import EmbeddingModel, Reranker
from ggml_cy.models.embedding.job import Job
from ggml_cy.models.embedding.reranker import best_first, checked_top_k
from ggml_cy.models.language.requests import starts_with
from ggml_cy.serve.catalog import Served
from ggml_cy.serve.completions import Json
from ggml_cy.serve.errors import Refusal, json_response
from ggml_cy.serve.exchange import Exchange, in_thread, steps_of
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


def _encoding(given: Any) -> str:
    if given not in ("float", "base64"):
        raise Refusal(400, "encoding_format must be float or base64", "encoding_format")
    return given


class RetrievalBody(Body):
    prompt: Any = None
    truncate: Flag = True

    @classmethod
    def read(cls, body: Json) -> Self:
        cls.refuse_unknown(body)  # first, as other APIs have their own names for a field that is then missing
        return super().read(body)


class EmbeddingBody(RetrievalBody):
    input: Annotated[list[Any], PlainValidator(_inputs)]
    encoding_format: Annotated[str, PlainValidator(_encoding)] = "float"
    dimensions: Any = None
    prompt_name: Any = None


class RerankingBody(RetrievalBody):
    query: Any
    documents: Annotated[list[Any], PlainValidator(_documents)]
    top_n: Annotated[int | None, checked_by(checked_top_k)] = None
    return_documents: Flag = False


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

    async def answer(
        self, served: Served, truncate: bool, make: Callable[[], Job], write: Callable[[Job], Json]
    ) -> None:
        with self.catalog.room_for(1):
            await self.unless_client_leaves(self._compute(served, make, truncate, write))


class Embedding(Retrieval):
    async def handle(self) -> None:
        body = await self.json_body()
        served = self.catalog.find(body.get("model"), EmbeddingModel)
        fields = EmbeddingBody.read(body)

        def encoded(row: Any) -> Any:
            if fields.encoding_format == "float":
                return row.tolist()
            return base64.b64encode(row.astype("<f4").tobytes()).decode()

        def write(job: Job) -> Json:
            data = [{"object": "embedding", "index": i, "embedding": encoded(row)} for i, row in enumerate(job.rows)]
            return {"object": "list", "data": data}

        options = {"prompt": fields.prompt, "prompt_name": fields.prompt_name, "dimensions": fields.dimensions}
        make = functools.partial(served.model.job, fields.input, normalize=True, **options)
        await self.answer(served, fields.truncate, make, write)


class Reranking(Retrieval):
    async def handle(self) -> None:
        body = await self.json_body()
        served = self.catalog.find(body.get("model"), Reranker)
        fields = RerankingBody.read(body)

        def write(job: Job) -> Json:
            results: list[Json] = []
            for one in best_first(job.rows, fields.top_n):
                document = {"document": {"text": fields.documents[one.index]}} if fields.return_documents else {}
                results.append({"index": one.index, "relevance_score": one.score, **document})
            return {"results": results}

        make = functools.partial(served.model.job, fields.query, fields.documents, fields.prompt)
        await self.answer(served, fields.truncate, make, write)
