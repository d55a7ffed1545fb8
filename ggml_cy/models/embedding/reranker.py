"""The reranker that `load` returns."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ggml_cy._checks import checked_count
from ggml_cy._core import GGUF, Backend
from ggml_cy._errors import ArgumentError, DTypeError, FormatError, UnsupportedError
from ggml_cy._settings import Settings
from ggml_cy.models.embedding.encoder_model import EncoderModel, checked_texts
from ggml_cy.models.embedding.job import Job
from ggml_cy.models.embedding.packing import Text
from ggml_cy.models.embedding.runner import Rows
from ggml_cy.text.tokenizer import Tokenizer

TEMPLATE_KEY = "tokenizer.chat_template.rerank"
INSTRUCTION = re.compile(r"(?<=<Instruct>: ).*")  # in Qwen3's template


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
        self._template = Settings(file.metadata, file.path).get(TEMPLATE_KEY, str, "")
        if self._template and re.findall(r"\{(query|document)\}", self._template) != ["query", "document"]:
            raise FormatError(f"{file.path}: {TEMPLATE_KEY} should have {{query}} and then {{document}}, once each")

    def _joined(self, query: str) -> Callable[[str], Text]:
        """For cross-encoders, which have markers between the two texts."""
        (before, after), between = self.tokenizer._framing(), self.tokenizer._pair_separator()
        room = max(self.context_length - len(before + between + after), 0)
        query_ids = self._ids(query, parse_special=False)

        def prepare(document: str) -> Text:
            ids = self._ids(document, parse_special=False)
            n_query, n_document = _shares(len(query_ids), len(ids), room)
            first, second = before + query_ids[:n_query] + between, ids[:n_document] + after
            n_second = len(second) if self.tokenizer._is_wordpiece else 0
            return Text(first + second, n_second=n_second, is_cut=len(query_ids) + len(ids) > room)

        return prepare

    def _templated(self, query: str, instruction: str | None) -> Callable[[str], Text]:
        """For language models. Only the template can write control tokens, and only the document is cut."""
        head, middle, tail = re.split(r"\{(?:query|document)\}", self._template)
        markers = "|".join(map(re.escape, sorted(self.tokenizer.special_tokens, key=len, reverse=True))) or "(?!)"
        opening_end = max((match.end() for match in re.finditer(markers, head)), default=0)
        closing_start = match.start() if (match := re.search(markers, tail)) else len(tail)
        opening, closing = (
            self.tokenizer.encode(text, add_special=False) for text in (head[:opening_end], tail[closing_start:])
        )
        head, tail = head[opening_end:], tail[:closing_start]
        if re.search(markers, middle):
            raise UnsupportedError("this model's template has a control token between the query and the document")
        if instruction is not None:
            head, found = INSTRUCTION.subn(lambda _: instruction, head, 1)
            if not found:
                raise UnsupportedError("prompt: this model's template has no instruction to replace")
        room = self.context_length - len(opening) - len(closing)
        if len(self._ids(head + query + middle, parse_special=False)) >= room:
            raise ArgumentError(f"the query leaves no room for a document in {self.context_length} tokens")

        def prepare(document: str) -> Text:
            ids = self._ids(head + query + middle + document + tail, parse_special=False)
            return Text(opening + ids[:room] + closing, is_cut=len(ids) > room)

        return prepare

    def _job(self, query: str, documents: Iterable[str], prompt: str | None = None) -> Job:
        if not isinstance(query, str) or not isinstance(prompt, str | None):
            raise DTypeError("the query and the prompt must be strings")
        if self._template:
            prepare = self._templated(query, prompt)
        else:
            prepare = self._joined((self._pipeline.default_prompt if prompt is None else prompt) + query)
        return Job(self._runners, self.context_length, checked_texts(documents, "documents"), prepare, 1)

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

        `prompt` replaces the instruction of Qwen3's reranker; for other models it goes before the query. For
        `truncate`, see `EmbeddingModel.embed`.
        """
        top_k = checked_top_k(top_k, "top_k")
        return best_first(self._job(query, documents, prompt).complete("reranking", truncate, progress), top_k)
