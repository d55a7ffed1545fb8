"""The reranker that `load` returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import DTypeError
from ggml_cy._core import GGUF, Backend, sigmoid
from ggml_cy.models.embedding.encoder_model import EncoderModel, checked_texts
from ggml_cy.models.embedding.job import Job
from ggml_cy.models.embedding.packing import Text
from ggml_cy.models.embedding.runner import Rows
from ggml_cy.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class RankedDocument:
    """`index` is the document's place in the list that was given. A higher `score` is more relevant."""

    index: int
    score: float


def best_first(scores: Rows, top_k: int | None) -> list[RankedDocument]:
    order = np.argsort(-scores[:, 0], kind="stable")[:top_k].tolist()
    return [RankedDocument(index, float(scores[index, 0])) for index in order]


def checked_top_k(top_k: int | None, name: str) -> int | None:
    return None if top_k is None else checked_count(top_k, name, 1)


def _shares(n_query: int, n_document: int, room: int) -> tuple[int, int]:
    """The tokens that each keeps: the longer text is cut first."""
    if n_query <= n_document:
        kept = min(n_query, room // 2)
        return kept, room - kept
    kept = min(n_document, room // 2)
    return room - kept, kept


class Reranker(EncoderModel):
    """A model that scores how well documents answer a query.

    `context_length` is the most tokens of a query and a document together.
    """

    _kind = "a reranker"

    def __init__(
        self,
        file: GGUF,
        *,
        n_threads: int | None = None,
        backend: str | Backend = "auto",
        context_length: int | None = None,
        gpu_layers: int | None = None,
    ) -> None:
        super().__init__(file, n_threads, backend, context_length, gpu_layers)
        self.context_length: int
        self.tokenizer: Tokenizer = self._tokenizer

    def gives_probabilities(self) -> bool:
        return self._pipeline.head.layers[-1] is sigmoid

    def _joined(self, query: str) -> Callable[[str], Text]:
        """For cross-encoders, which have markers between the two texts."""
        (before, after), between = self.tokenizer.framing(), self.tokenizer.pair_separator()
        room = max(self.context_length - len(before + between + after), 0)
        marks_second = self.tokenizer.is_wordpiece and self._pipeline.has_token_types
        query_ids = self._reader.ids(query, parse_special=False)

        def prepare(document: str) -> Text:
            ids = self._reader.ids(document, parse_special=False)
            n_query, n_document = _shares(len(query_ids), len(ids), room)
            first, second = before + query_ids[:n_query] + between, ids[:n_document] + after
            n_second = len(second) if marks_second else 0
            return Text(first + second, n_second=n_second, is_cut=len(query_ids) + len(ids) > room)

        return prepare

    def _unpadded(self, text: Text) -> Text:
        """A language model with a classifier is read at its last token that is not padding."""
        end = len(text.ids)
        while end > 1 and text.ids[end - 1] == self._pipeline.padding_id:
            end -= 1
        return text._replace(ids=text.ids[:end])

    def job(self, query: str, documents: Iterable[str], prompt: str | None = None) -> Job:
        if not isinstance(query, str) or not isinstance(prompt, str | None):
            raise DTypeError("the query and the prompt must be strings")
        prompt = self._pipeline.default_prompt if prompt is None else prompt
        if template := self._pipeline.template:
            prepare = self._templated(template, "document", {"prompt": prompt, "query": query})
        else:
            prepare = self._joined(prompt + query)
        listed = checked_texts(documents, "documents")
        return Job(self._runners, self.context_length, listed, lambda text: self._unpadded(prepare(text)), 1)

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        top_k: int | None = None,
        prompt: str | None = None,
        truncate: bool = True,
        progress: bool = False,
    ) -> list[RankedDocument]:
        """The documents, or the `top_k` best, with the best first.

        `prompt` is the instruction of a model with a template, such as Qwen3's; for others it goes before the query.
        For `truncate`, see `EmbeddingModel.embed`.
        """
        top_k = checked_top_k(top_k, "top_k")
        return best_first(self.job(query, documents, prompt).complete("reranking", truncate, progress), top_k)
