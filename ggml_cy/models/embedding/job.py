"""One call of an embedder or a reranker."""

import collections
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ggml_cy._base.checks import checked_flag
from ggml_cy._base.errors import ArgumentError, ContextOverflow
from ggml_cy._base.locks import result_of
from ggml_cy._base.progress import progress_bar
from ggml_cy.models.embedding.packing import PACK_TOKENS, Text, packs_of
from ggml_cy.models.embedding.runner import Rows, Runner

TOKENS_AT_ONCE = 1 << 15  # that are held as ids, to choose packs from
TEXTS_PER_WORKER = 32  # with fewer, workers would stand idle
WORKER_PACK_TOKENS = 256  # whose activations stay in one core's cache
PACKS_AHEAD = 8  # for each worker, which last it while more texts are tokenized

Pack = tuple[list[int], list[Text]]  # with the indices of its texts


class Runners(NamedTuple):
    """`shared` computes a pack on all the threads. Each of the `workers`, if there are any, does so on one.

    A small model's ops are too short to share well, so a long list is quicker with a pack for each thread.
    """

    shared: Runner
    workers: Sequence[Runner]


class Job:
    """Each step of `run` finishes a pack, so a caller can report progress or stop between them."""

    def __init__(
        self, runners: Runners, limit: int, texts: list[str], prepare: Callable[[str], Text], width: int
    ) -> None:
        self.runners, self.limit, self.texts, self.prepare = runners, limit, texts, prepare
        self.rows: Rows = np.zeros((len(texts), width), np.float32)
        self.n_tokens = self.n_cut = 0

    def prepared(self, index: int) -> Text:
        try:
            return self.prepare(self.texts[index])
        except ArgumentError as error:
            raise ArgumentError(f"text {index}: {error}") from None

    def _packs(self, size: int) -> Iterator[Pack]:
        """A text with no tokens is in none, and keeps its zeros."""
        first = 0
        while first < len(self.texts):
            group, n_tokens = list[Text](), 0
            while first + len(group) < len(self.texts) and n_tokens < TOKENS_AT_ONCE:
                group.append(self.prepared(first + len(group)))
                n_tokens += len(group[-1].ids) or 1
            self.n_tokens += sum(len(text.ids) for text in group)
            self.n_cut += sum(text.is_cut for text in group)
            for pack in packs_of([len(text.ids) for text in group], size):
                yield [first + i for i in pack], [group[i] for i in pack]
            first += len(group)

    def _on_workers(self) -> Iterator[tuple[list[int], Rows]]:
        workers, pending = self.runners.workers, collections.deque[tuple[list[int], Future[Rows]]]()
        idle = collections.deque(workers)

        def compute(texts: list[Text]) -> Rows:
            worker = idle.pop()
            try:
                return worker.compute(texts)
            finally:
                idle.append(worker)

        pool = ThreadPoolExecutor(len(workers))
        try:
            for indices, texts in self._packs(WORKER_PACK_TOKENS):
                pending.append((indices, pool.submit(compute, texts)))
                if len(pending) > PACKS_AHEAD * len(workers):
                    oldest, rows = pending.popleft()
                    yield oldest, result_of(rows)
            for indices, rows in pending:
                yield indices, result_of(rows)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def run(self, truncate: bool) -> Iterator[int]:
        """Yields how many texts each step has finished."""
        for index in range(0 if checked_flag(truncate, "truncate") else len(self.texts)):
            if self.prepared(index).is_cut:
                raise ContextOverflow(f"text {index} is over the limit of {self.limit} tokens")
        if 0 < len(self.runners.workers) * TEXTS_PER_WORKER <= len(self.texts):
            results = self._on_workers()
        else:
            results = ((indices, self.runners.shared.compute(texts)) for indices, texts in self._packs(PACK_TOKENS))
        for indices, rows in results:
            self.rows[indices] = self.finished(rows)
            yield len(indices)

    def finished(self, rows: Rows) -> Rows:
        return rows

    def complete(self, title: str, truncate: bool, progress: bool) -> Rows:
        with progress_bar(title, len(self.texts), checked_flag(progress, "progress"), unit=" texts") as advance:
            for count in self.run(truncate):
                advance(count)
        if self.n_cut:
            message = "%d of %d texts were cut to the model's %d tokens"
            logging.getLogger("ggml_cy").warning(message, self.n_cut, len(self.texts), self.limit)
        return self.rows
