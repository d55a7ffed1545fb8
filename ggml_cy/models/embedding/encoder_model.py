"""What embedders and rerankers share: from texts to one row of numbers for each."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._checks import checked_count, checked_flag
from ggml_cy._core import GGUF, Backend, Context, Graph, Plan
from ggml_cy._errors import ArgumentError, ContextOverflow, DTypeError, FormatError, StateError, UnsupportedError
from ggml_cy._progress import progress_bar
from ggml_cy._settings import Settings
from ggml_cy.models.architectures.encoder import FIRST_TOKEN, MEAN
from ggml_cy.models.embedding.heads import Pipeline
from ggml_cy.models.embedding.packing import PACK_TEXTS, PackedKeys, Text, pack_inputs, packs_of, planned_size
from ggml_cy.models.model import Model
from ggml_cy.nn import Step
from ggml_cy.text.tokenizer import Tokenizer

Rows = NDArray[np.float32]

TOKENS_AT_ONCE = 1 << 15  # that are held as ids, to choose packs from
MAX_PLANS, MAX_PLANNED_TOKENS = 24, 8192  # of the plans that are kept
SPARE_TOKENS = 128  # the tokens before a cut in a text may differ from those of the whole text


def checked_texts(texts: Iterable[str], name: str) -> list[str]:
    if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable) or getattr(texts, "ndim", 1) != 1:
        raise DTypeError(f"{name} must be a list of strings, got {type(texts).__name__}")
    listed = []
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise DTypeError(f"{name}[{index}] must be a string, got {text!r:.40}")
        listed.append(text)
    return listed


class Job:
    """One call. Each step of `run` computes a pack, so a caller can report progress or stop between them."""

    def __init__(self, model: "EncoderModel", texts: list[str], prepare: Callable[[str], Text], width: int) -> None:
        self.model, self.texts, self.prepare = model, texts, prepare
        self.rows: Rows = np.zeros((len(texts), width), np.float32)
        self.n_tokens = self.n_cut = 0

    def prepared(self, index: int) -> Text:
        try:
            return self.prepare(self.texts[index])
        except ArgumentError as error:
            raise ArgumentError(f"text {index}: {error}") from None

    def run(self, truncate: bool) -> Iterator[int]:
        """Yields how many texts each step has finished."""
        for index in range(0 if checked_flag(truncate, "truncate") else len(self.texts)):
            if self.prepared(index).is_cut:
                raise ContextOverflow(f"text {index} is over the limit of {self.model.context_length} tokens")
        first = 0
        while first < len(self.texts):
            group, n_tokens = list[Text](), 0
            while first + len(group) < len(self.texts) and n_tokens < TOKENS_AT_ONCE:
                group.append(self.prepared(first + len(group)))
                n_tokens += len(group[-1].ids) or 1
            self.n_tokens += sum(len(text.ids) for text in group)
            self.n_cut += sum(text.is_cut for text in group)
            for pack in packs_of([len(text.ids) for text in group]):
                rows = self.model._compute([group[i] for i in pack])
                self.rows[first + np.array(pack)] = self.finished(rows)
                yield len(pack)
            yield sum(not text.ids for text in group)
            first += len(group)

    def finished(self, rows: Rows) -> Rows:
        return rows

    def complete(self, title: str, truncate: bool, progress: bool) -> Rows:
        with progress_bar(title, len(self.texts), checked_flag(progress, "progress"), unit=" texts") as advance:
            for count in self.run(truncate):
                advance(count)
        if self.n_cut:
            message = "%d of %d texts were cut to the model's %d tokens"
            logging.getLogger("ggml_cy").warning(message, self.n_cut, len(self.texts), self.model.context_length)
        return self.rows


class EncoderModel(Model):
    def __init__(
        self,
        file: GGUF,
        n_threads: int | None,
        backend: str | Backend,
        context_length: int | None,
        gpu_layers: int | None,
    ) -> None:
        super().__init__(file, n_threads, backend, gpu_layers)
        self._recipe["context_length"] = context_length
        self._pipeline = pipeline = Pipeline(file.metadata, file.tensors, file.path)
        if pipeline.is_reranker != (self._kind == "a reranker"):
            raise UnsupportedError(f"{file.path} is not {self._kind}")
        network = pipeline.network
        self._tokenizer = tokenizer = Tokenizer(file.metadata, file.path)
        if tokenizer.vocab_size != network.vocab_size:
            raise FormatError(f"{file.path} has {tokenizer.vocab_size} tokens, but embeds {network.vocab_size}")
        self._lowercases = Settings(file.metadata, file.path).get("tokenizer.lowercase_first", bool, False)
        if context_length is not None:
            context_length = checked_count(context_length, "context_length", 8, network.context_length)
        self.context_length: int = context_length or pipeline.max_length
        self._plans: dict[int, tuple[Plan, list[str]]] = {}  # by their tokens, the least recently used first
        self._head_plans: dict[int, Plan] = {}
        self._main_plans()  # packs the weights

    def _main_plans(self) -> list[Plan]:
        return [self._plan(planned_size(1))[0]]

    def _ids(self, text: str, *, parse_special: bool) -> list[int]:
        """Without markers. Of a text that is far too long, only the start is read."""
        enough = self.context_length + SPARE_TOKENS
        for length in (8 * enough << doubling for doubling in itertools.count()):
            start = text[:length].lower() if self._lowercases else text[:length]
            ids = self._tokenizer.encode(start, add_special=False, parse_special=parse_special)
            if length >= len(text) or len(ids) >= enough:
                break
        return ids

    def _n_wanted(self, n_tokens: int) -> int:
        return n_tokens if self._pipeline.pooling == MEAN else min(n_tokens, PACK_TEXTS)

    def _plan(self, n_tokens: int) -> tuple[Plan, list[str]]:
        """With the names of the inputs that it reads."""
        if not (planned := self._plans.pop(n_tokens, None)):
            while self._plans and (len(self._plans) >= MAX_PLANS or sum(self._plans) + n_tokens > MAX_PLANNED_TOKENS):
                del self._plans[next(iter(self._plans))]
            network, step = self._pipeline.network, Step.inputs(n_tokens, self._n_wanted(n_tokens))
            keys = PackedKeys(n_tokens, network.n_kv_heads, network.head_size, network.is_causal)
            token_types = Context().input(n_tokens, "i32", name="token_types")
            graph = Graph(network.hidden_states(step, token_types, [keys] * network.n_layers))
            planned = self._planner.plan(graph), [leaf.name for leaf in graph.inputs]
        self._plans[n_tokens] = planned
        return planned

    def _pooled(self, texts: Sequence[Text]) -> Rows:
        ends = np.cumsum([len(text.ids) for text in texts])
        firsts = ends - [max(len(text.ids) - text.n_skipped, 1) for text in texts]
        n_tokens, pooling = planned_size(int(ends[-1])), self._pipeline.pooling
        wanted = np.arange(n_tokens) if pooling == MEAN else firsts if pooling == FIRST_TOKEN else ends - 1
        inputs: dict[str, Any] = pack_inputs(texts, n_tokens)
        inputs["wanted"] = np.pad(wanted, (0, self._n_wanted(n_tokens) - len(wanted)), "edge")
        plan, names = self._plan(n_tokens)
        (states,) = plan.compute({name: inputs[name] for name in names})
        if pooling != MEAN:
            return states[: len(texts)]
        return np.stack([states[first:end].mean(0) for first, end in zip(firsts, ends, strict=True)])

    def _compute(self, texts: Sequence[Text]) -> Rows:
        """One pack. Threads take turns here."""
        with self._lock:
            rows = self._pooled(texts)
            if self._pipeline.layers:
                if len(rows) not in self._head_plans:
                    head = self._pipeline.head(Context().input(rows.shape, name="pooled"))
                    self._head_plans[len(rows)] = self._planner.plan(Graph(head))
                (rows,) = self._head_plans[len(rows)].compute({"pooled": rows})
        if not np.isfinite(rows).all():
            raise StateError("the model gave numbers that are not finite; its weights may be damaged")
        return rows
