"""The language model that `load` returns."""

import array
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from ggml_cy._checks import checked_count, checked_flag
from ggml_cy._core import GGUF, Backend, Plan, _keep_in_place
from ggml_cy._errors import ArgumentError, DTypeError, FormatError, UnsupportedError
from ggml_cy._locks import delays_fork
from ggml_cy._settings import Settings
from ggml_cy.generation.continuation import Continuation, Generation, Options
from ggml_cy.generation.drafters import DraftModel
from ggml_cy.generation.engine import Engine
from ggml_cy.generation.request import AllLogits, NextLogits
from ggml_cy.generation.scheduler import Scheduler
from ggml_cy.generation.stream import Stream
from ggml_cy.models.architectures import build_network
from ggml_cy.models.language.calibration import measure_importance, warn_if_cache_is_lossy
from ggml_cy.models.loading import checked_kv_type, checked_weights
from ggml_cy.models.model import Model
from ggml_cy.models.network import LONGEST_DEFAULT_CONTEXT, Network
from ggml_cy.models.registry import Family
from ggml_cy.text.tokenizer import Tokenizer, checked_ids

MAX_TOKEN_LENGTH = 256  # characters; it lets a hopeless prompt be refused before it is tokenized
MOST_OF_MEMORY = 0.8  # that packed weights may take; the rest is for caches, activations and other programs
CANNOT_GO_BACK = "this network keeps its own state, which cannot be taken back after a wrong guess"

Prompt = str | Sequence[int] | NDArray[np.integer[Any]]
Messages = Sequence[Mapping[str, Any]]


class LanguageModel(Model):
    """A model that continues text. Its calls, from any threads, are computed together.

    `context_length` is the most tokens in one request; by default the model's own, up to 32,768. At most `parallel`
    requests run at a time, and the rest wait in order. `cache_tokens` bounds the cache that they share, which takes
    memory only as it fills. By default it holds `parallel` contexts, up to 32,768 tokens, and never less than one.

    `draft` is a smaller model with the same vocabulary, whose guesses speculation checks.

    `weights` says where the CPU reads them. "packed" is a private copy, and the fastest. "mapped" is the file itself,
    which processes share and which may be larger than memory. Both give the same logits. "auto" packs unless memory is
    short, and the attribute `weights` says which it was.
    """

    _kind = "a language model"

    def __init__(
        self,
        file: GGUF,
        *,
        n_threads: int | None = None,
        backend: str | Backend = "auto",
        context_length: int | None = None,
        kv_type: str = "f16",
        gpu_layers: int | None = None,
        parallel: int = 8,
        cache_tokens: int | None = None,
        draft: "LanguageModel | None" = None,
        weights: str = "auto",
    ) -> None:
        super().__init__(file, n_threads, backend, gpu_layers)
        self._recipe |= {"context_length": context_length, "kv_type": kv_type}
        self._recipe |= {"parallel": parallel, "cache_tokens": cache_tokens, "draft": draft, "weights": weights}
        self._n_bytes = sum(tensor.nbytes for tensor in file.tensors.values())
        self.weights: str = self._place_weights(file, checked_weights(weights))
        self._network = network = build_network(file.metadata, file.tensors, file.path)
        self.tokenizer: Tokenizer = Tokenizer(file.metadata, file.path)
        self.vocab_size: int = network.vocab_size
        if self.tokenizer.vocab_size != network.vocab_size:
            raise FormatError(f"{file.path} has {self.tokenizer.vocab_size} tokens, but embeds {network.vocab_size}")

        wanted = None if context_length is None else checked_count(context_length, "context_length", 1)
        self.context_length: int = network._choose_context(wanted)
        if self.context_length > network.context_length:
            raise ArgumentError(
                f"context_length can be at most the model's {network.context_length}, got {context_length}"
            )
        parallel = checked_count(parallel, "parallel", 1)
        if cache_tokens is None:
            cache_tokens = max(self.context_length, min(parallel * self.context_length, LONGEST_DEFAULT_CONTEXT))
        elif checked_count(cache_tokens, "cache_tokens", 1) < self.context_length:
            raise ArgumentError(
                f"cache_tokens must hold a whole context of {self.context_length}, got {cache_tokens}; "
                "lower context_length too"
            )

        self._engine = Engine.best_for(network, checked_kv_type(kv_type), self._planner, self.context_length)
        draft_model = None if draft is None else self._checked_draft(draft)
        self._scheduler = Scheduler(self._engine, parallel, int(cache_tokens), draft_model)
        self._speculates = draft is not None or self._is_exact()
        self._main_plans()  # packs the weights, and finds a type that cannot be computed with
        if self._engine.kv_type == "q8_0" and self._engine.is_paged:
            warn_if_cache_is_lossy(self._engine, self.tokenizer, self.context_length)

    def _place_weights(self, file: GGUF, weights: str) -> str:
        if weights == "auto":
            available, _ = Backend("cpu").memory
            weights = "packed" if self._n_bytes <= MOST_OF_MEMORY * available else "mapped"
        if weights == "mapped":
            for tensor in file.tensors.values():
                _keep_in_place(tensor)
        return weights

    def _checked_draft(self, draft: "LanguageModel") -> DraftModel:
        if not isinstance(draft, LanguageModel):
            raise DTypeError(f"draft must be a language model, got {type(draft).__name__}")
        if not self._engine.is_paged:
            raise UnsupportedError(f"draft: {CANNOT_GO_BACK}")
        n_shared = min(self.vocab_size, draft.vocab_size)
        ours, theirs = (model.metadata["tokenizer.ggml.tokens"][:n_shared] for model in (self, draft))
        # Sizes of one model may name their spare tokens differently.
        if sum(map(operator.eq, ours, theirs)) < 0.99 * max(self.vocab_size, draft.vocab_size):
            raise ArgumentError(f"draft must have this model's vocabulary, and {draft.path} has another")
        return DraftModel(draft._scheduler.complete, draft.context_length, n_shared, draft._n_bytes / self._n_bytes)

    def _registered(self) -> list[type[Network] | type[Family]]:
        return [type(self._network)]

    def _main_plans(self) -> list[Plan]:
        with self._scheduler.paused():
            return [self._engine.plan(self._engine.shape_of_one(1)).plan]

    def reset(self) -> None:
        """Forget the cached tokens. Requests that are under way compute theirs again."""
        with self._scheduler.paused():
            self._scheduler.cache.clear()

    def _encode(self, prompt: Prompt) -> "array.array[int]":
        if isinstance(prompt, str):
            return array.array("i", self.tokenizer._encode_prompt(prompt))
        return array.array("i", checked_ids(prompt, self.vocab_size).tobytes())

    def _ids(self, prompt: Prompt) -> "array.array[int]":
        if isinstance(prompt, str) and len(prompt) > MAX_TOKEN_LENGTH * self.context_length:
            raise ArgumentError(
                f"the prompt has {len(prompt)} characters, but the context holds {self.context_length} tokens"
            )
        ids = self._encode(prompt)
        if isinstance(prompt, str) and not ids and self.tokenizer.bos_id is not None:
            ids.append(self.tokenizer.bos_id)
        if not ids:
            raise ArgumentError("the prompt is empty")
        if len(ids) > self.context_length:
            raise ArgumentError(f"the prompt has {len(ids)} tokens, but the context holds {self.context_length}")
        return ids

    # ---- Logits

    def logits(self, token_ids: Prompt) -> NDArray[np.float32]:
        """The logits after each token, with shape (tokens, vocabulary)."""
        request = AllLogits(self._ids(token_ids), self.vocab_size)
        self._scheduler.complete([request])
        return request.result

    def next_logits(self, token_ids: Prompt) -> NDArray[np.float32]:
        """The logits after the last token. A prefix that an earlier call has left in the cache is not computed."""
        request = NextLogits(self._ids(token_ids))
        self._scheduler.complete([request])
        return request.result

    # ---- Generation

    def _is_exact(self) -> bool:
        """Whether a token's logits are the same, bit for bit, however the tokens are split into steps."""
        return self.backend.name == "cpu" and self._engine.is_paged

    def _new_scope(self) -> object:
        """For one call of `generate`, which must repeat its text whatever the cache holds."""
        return None if self._is_exact() else object()

    def _continuation(self, prompt: Prompt, options: Options, scope: object) -> Continuation:
        if options.get("speculate") is None:
            options = options | {"speculate": self._speculates}
        request = Continuation(self._ids(prompt), self.tokenizer, self.context_length, options, scope)
        if request.speculates and not self._engine.is_paged:
            raise UnsupportedError(f"speculate: {CANNOT_GO_BACK}")
        return request

    def _complete(self, prompts: Sequence[Prompt], options: Options, scope: object) -> list[Generation]:
        requests = [self._continuation(prompt, options, scope) for prompt in prompts]
        self._scheduler.complete(requests)
        return [request.result() for request in requests]

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> Stream:
        """`generate`, piece by piece."""
        return Stream(self._continuation(prompt, options, self._new_scope()), self._scheduler)

    @overload
    def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Generation: ...
    @overload
    def generate(self, prompt: list[str] | list[list[int]], **options: Unpack[Options]) -> list[Generation]: ...
    def generate(self, prompt: Any, **options: Unpack[Options]) -> Generation | list[Generation]:
        """Continue a text or a list of token ids. A list of prompts is decoded together, and gives a list.

        Options, with their defaults:
            max_tokens=256: None goes on to the end of the context.
            temperature=0.8: 0 always takes the likeliest token.
            top_k=40, top_p=0.95, min_p=0.05: 0, 1 and 0 turn them off.
            repetition_penalty=1.0: above 1, makes the tokens of the prompt and the output less likely.
            seed=None: the same seed gives the same text.
            stop=None: a string, or several, at which to stop.
            ignore_eos=False: go on past an end-of-sequence token.
            speculate=None: check guessed tokens several at a time, which is faster where they are right. By default it
                is on for the CPU, where the text stays exactly the same, and for a model with a `draft`.
        """
        if isinstance(prompt, list | tuple) and prompt and isinstance(prompt[0], str | list | tuple | np.ndarray):
            return self._complete(prompt, options, self._new_scope())
        return self._complete([prompt], options, self._new_scope())[0]

    # ---- Chat

    def chat_ids(self, messages: Messages) -> list[int]:
        """The prompt that the model's template makes of messages such as {"role": "user", "content": "Hello"}."""
        with delays_fork:
            from ggml_cy.text.chat import chat_ids, implied_template

        template = Settings(self.metadata, self.path).get(
            "tokenizer.chat_template", str, implied_template(self.tokenizer)
        )
        if not template:
            raise UnsupportedError("this model has no chat template; use generate")
        return chat_ids(template, messages, self.tokenizer)

    def stream_chat(self, messages: Messages, **options: Unpack[Options]) -> Stream:
        """`chat`, piece by piece."""
        return Stream(self._continuation(self.chat_ids(messages), options, scope=None), self._scheduler)

    def chat(self, messages: Messages, **options: Unpack[Options]) -> Generation:
        """The assistant's next message, with the options of `generate`. Earlier turns are read from the cache."""
        return self._complete([self.chat_ids(messages)], options, scope=None)[0]

    # ---- Calibration

    def importance(self, text: Prompt, *, progress: bool = False) -> dict[str, NDArray[np.float32]]:
        """For `convert`: the mean square of what meets each column of each weight, over a text of any length."""
        ids = self._encode(text)
        if not ids or (isinstance(text, str) and not text.strip()):  # which may still give a BOS token
            raise ArgumentError("the calibration text is empty")
        with self._scheduler.paused():
            self.reset()  # a network may have variables of its own
            return measure_importance(self._engine, ids, self.context_length, checked_flag(progress, "progress"))
