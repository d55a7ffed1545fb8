"""The language model that `load` returns."""

import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.checks import checked_count, checked_flag
from ggml_cy._base.errors import ArgumentError, DTypeError, FormatError, UnsupportedError
from ggml_cy._base.locks import delays_fork
from ggml_cy._base.progress import progress_bar
from ggml_cy._base.settings import Settings
from ggml_cy._core import GGUF, Backend, Plan
from ggml_cy.formats.adapters import fetch_adapter
from ggml_cy.generation.continuation import Continuation
from ggml_cy.generation.drafters import DraftModel
from ggml_cy.generation.engine import Engine
from ggml_cy.generation.options import ChatOptions, Options, TemplateOptions, check_names
from ggml_cy.generation.request import AllLogits, NextLogits, Request, Scoring, log_total
from ggml_cy.generation.results import Generation
from ggml_cy.generation.scheduler import Scheduler, Stats
from ggml_cy.generation.stream import AsyncStream, Stream
from ggml_cy.models.architectures import build_network
from ggml_cy.models.architectures.ollama import with_vocabulary_size
from ggml_cy.models.encoders import Search, encoder_for
from ggml_cy.models.language.adapting import ONLY_ADAPTER, Source, add_adapter, named_sources
from ggml_cy.models.language.calibration import measure_importance, warn_if_cache_is_lossy
from ggml_cy.models.language.draft_files import network_with_any_draft_layers, network_with_draft_file
from ggml_cy.models.language.requests import Messages, RequestMaker, TextOrIds, starts_with
from ggml_cy.models.language.stored_prompts import open_stored_prompts
from ggml_cy.models.model import Model
from ggml_cy.models.network import LONGEST_DEFAULT_CONTEXT, Network
from ggml_cy.models.options import PROMPT_CACHE_BYTES
from ggml_cy.models.placement import cache_bytes
from ggml_cy.models.registry import Family
from ggml_cy.models.weights import text_tensors
from ggml_cy.text.tokenizer import Tokenizer

if TYPE_CHECKING:  # they import asyncio and Jinja, which most programs can do without
    from ggml_cy.generation.background import Background
    from ggml_cy.text.chat import ChatTemplate

MOST_OF_MEMORY = 0.8  # that packed weights may take; the rest is for caches, activations and other programs
PROMPT_KINDS = (str, list, tuple, np.ndarray)


def _network_for(file: GGUF, draft: object, is_mapped: bool) -> tuple[Network, Path | None]:
    """With the file of its draft layers, if they have one of their own."""
    if isinstance(draft, str | os.PathLike):
        return network_with_draft_file(file, Path(draft), is_mapped), Path(draft)
    if draft is False:
        return build_network(file.metadata, file.tensors, file.path, drafts=False), None
    if not isinstance(draft, LanguageModel | None):
        raise DTypeError(f"draft must be a language model, a file of draft layers or False, got {type(draft).__name__}")
    return network_with_any_draft_layers(file, is_mapped)


class LanguageModel(Model):
    """A model that continues text. Its calls, from any threads, are computed together.

    `context_length` is the most tokens in one request; by default the model's own, up to 32,768. At most `parallel`
    requests run at a time, and calls share those places. `cache_tokens` bounds the cache that they share, which takes
    memory only as it fills. By default it holds `parallel` contexts, up to 32,768 tokens, and never less than one.

    Speculation checks the guesses of the model's own draft layers, if they are in its file or in mtp-NAME.gguf beside
    it. `draft` is another file of such layers, or a smaller model with the same vocabulary, or False for no layers.

    `weights` says where the CPU reads them. "packed" is a private copy, which is the fastest and no longer needs the
    file. "mapped" is the file itself, which processes share and which may be larger than memory. Both give the same
    logits. "auto" packs unless memory is short, and the attribute `weights` says which it was.

    `adapter` is a LoRA adapter, as a PEFT folder, a GGUF file or a Hub id, and calls then use it. It may also be a dict
    of several by name, and then a call uses the one that it names. `adapters` lists the names.

    `mmproj` is the file with its encoder of pictures, which takes no memory until a picture comes. `load` finds it.
    `takes_pictures` says whether the model has an encoder.

    `prompt_cache` is a folder in which computed prefixes outlive the process, up to `prompt_cache_bytes` of them.
    """

    _kind = "a language model"
    weights: str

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
        draft: "LanguageModel | Source | Literal[False] | None" = None,
        weights: str = "auto",
        adapter: Source | Mapping[str, Source] | None = None,
        mmproj: Source | Literal[False] | Search | None = None,
        prompt_cache: Source | None = None,
        prompt_cache_bytes: int = PROMPT_CACHE_BYTES,
    ) -> None:
        super().__init__(
            file,
            n_threads,
            backend,
            gpu_layers,
            context_length=context_length,
            kv_type=kv_type,
            parallel=parallel,
            cache_tokens=cache_tokens,
            draft=draft,
            weights=weights,
            adapter=adapter,
            mmproj=None if isinstance(mmproj, Search) else mmproj,
            prompt_cache=prompt_cache,
            prompt_cache_bytes=prompt_cache_bytes,
        )
        is_mapped = self.weights == "mapped"
        network, draft_file = _network_for(file, draft, is_mapped)
        self._network = network
        vocabulary = with_vocabulary_size(file.metadata, network.vocab_size, file.path)
        self.tokenizer: Tokenizer = Tokenizer(vocabulary, file.path)
        self.vocab_size: int = network.vocab_size
        if self.tokenizer.vocab_size != network.vocab_size:
            raise FormatError(f"{file.path} has {self.tokenizer.vocab_size} tokens, but embeds {network.vocab_size}")

        wanted = None if context_length is None else checked_count(context_length, "context_length", 1)
        self.context_length: int = network.choose_context(wanted)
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
        kv_type = self.recipe.options.kv_type
        self._check_room(self._n_bytes + cache_bytes(network.layer_states(), self.context_length, kv_type))

        adapters = {name: fetch_adapter(source, progress=False) for name, source in named_sources(adapter).items()}
        self._encoder, why_no_pictures = encoder_for(file, mmproj, adapters.values(), self._planner, is_mapped)
        self.takes_pictures: bool = self._encoder is not None and network.takes_pictures
        self._engine = Engine(network, kv_type, self._planner, network.draft_layers is not None)
        self._engine.check_network()
        for name, path in adapters.items():
            add_adapter(self._engine, network, file, name, path)
        draft_model = self._checked_draft(draft) if isinstance(draft, LanguageModel) else None
        sources = [file.path, *([self._encoder.file.path] if self._encoder and self._encoder.file else [])]
        if draft_file:
            sources.append(str(draft_file))
        stored = open_stored_prompts(
            self.recipe.options, self._engine, sources, adapters, self.context_length, self.vocab_size
        )
        self._scheduler = Scheduler(self._engine, parallel, int(cache_tokens), draft_model, stored)
        self._steps_for_tasks: Background | None = None
        settings = Settings(file.metadata, file.path)
        self._maker = RequestMaker(
            self.tokenizer,
            settings,
            self._engine,
            self.context_length,
            bool(draft),
            self._encoder,
            why_no_pictures,
        )
        if adapter is not None and not isinstance(adapter, Mapping):
            self._maker.default_adapter = ONLY_ADAPTER
        self.adapters: tuple[str, ...] = tuple(self._engine.adapters)
        self._main_plans()  # packs the weights, and finds a type that cannot be computed with
        if self._engine.has_draft_layers and self._maker.speculates:
            self._engine.plan(self._engine.guess_shape())
        if self._engine.kv_type == "q8_0":
            warn_if_cache_is_lossy(self._engine, self.tokenizer, self.context_length)

    def _place_weights(self, file: GGUF) -> None:
        self._n_bytes = sum(tensor.nbytes for tensor in text_tensors(file.tensors).values())
        self.weights = self.recipe.options.weights
        if self.weights == "auto":
            available, _ = Backend("cpu").memory
            self.weights = "packed" if self._n_bytes <= MOST_OF_MEMORY * available else "mapped"
        if self.weights == "mapped":
            file.use_mapped_tensors()
        else:
            file.use_private_tensors()

    def adapters_to_choose(self) -> list[str]:
        return [name for name in self.adapters if name != self._maker.default_adapter]

    def _checked_draft(self, draft: "LanguageModel") -> DraftModel:
        n_shared = min(self.vocab_size, draft.vocab_size)
        ours, theirs = (model.metadata["tokenizer.ggml.tokens"][:n_shared] for model in (self, draft))
        # Sizes of one model may name their spare tokens differently.
        if sum(map(operator.eq, ours, theirs)) < 0.99 * max(self.vocab_size, draft.vocab_size):
            raise ArgumentError(f"draft must have this model's vocabulary, and {draft.path} has another")
        return draft.as_draft(n_shared, self._n_bytes)

    def as_draft(self, n_shared_tokens: int, n_bytes_of_other: int) -> DraftModel:
        cost = self._n_bytes / n_bytes_of_other  # of a step, which reads every weight
        return DraftModel(self._scheduler.complete, self.context_length, n_shared_tokens, cost)

    def network_to_train(self) -> Network:
        if self._maker.default_adapter is not None:
            raise UnsupportedError("a model with an adapter cannot be fine-tuned; merge the two first, with convert")
        if self._planner.on_cpu:
            raise UnsupportedError("a model that was loaded with gpu_layers cannot be fine-tuned; load it without")
        return self._network

    def _registered(self) -> list[type[Network] | type[Family]]:
        return [type(self._network)]

    def _main_plans(self) -> list[Plan]:
        with self._scheduler.paused():
            return [self._engine.plan(self._engine.shape_of_one(1)).plan]

    def _scheduler_stats(self) -> Stats:
        return self._scheduler.stats()

    def _stop(self) -> None:
        self._scheduler.close()
        if self._encoder:
            self._encoder.close()

    def reset(self) -> None:
        """Forget the tokens that are cached in memory. Requests that are under way compute theirs again."""
        self._scheduler.reset()

    # ---- Logits and scores

    def _run(self, requests: Sequence[Request], adapter: str | bool | None) -> None:
        for request in requests:
            request.adapter = self._maker.adapter(adapter)
        self._scheduler.complete(requests)

    def logits(self, token_ids: TextOrIds, *, adapter: str | bool | None = None) -> NDArray[np.float32]:
        """The logits after each token, with shape (tokens, vocabulary)."""
        request = AllLogits(self._maker.ids(token_ids), self.vocab_size)
        self._run([request], adapter)
        return request.result

    def next_logits(self, token_ids: TextOrIds, *, adapter: str | bool | None = None) -> NDArray[np.float32]:
        """The logits after the last token. A prefix that an earlier call has left in the cache is not computed."""
        request = NextLogits(self._maker.ids(token_ids))
        self._run([request], adapter)
        return request.result

    def score(
        self,
        prompt: TextOrIds | Messages,
        continuations: Sequence[str],
        *,
        adapter: str | bool | None = None,
        **options: Unpack[TemplateOptions],
    ) -> list[float]:
        """The log-probability that a prompt goes on with each text, or that the reply to some messages starts with it.

        It is the sum over the text's tokens. Messages take the options of `chat_ids`.
        """
        given: Any = prompt
        if starts_with(prompt, Mapping):
            given = self._maker.chat_prompt(given, options)
        else:
            check_names(options, {"adapter": None})
        start = self._maker.prompt(given)
        if not isinstance(continuations, list | tuple):
            raise DTypeError(f"continuations must be a list of texts, got {type(continuations).__name__}")
        endings = [self._maker.ids_after(start.tokens, text) for text in continuations]

        # The prompt's own logits score each first token, and a request for each longer text scores its others.
        first = NextLogits(start)
        rests = {
            i: Scoring(self._maker.prompt(start.extended(ending[:-1])), ending[1:])
            for i, ending in enumerate(endings)
            if len(ending) > 1
        }
        self._run([first], adapter)  # which leaves the prompt in the cache
        self._run(list(rests.values()), adapter)
        total = log_total(first.result)
        scores = []
        for i, ending in enumerate(endings):
            rest = rests[i].result.sum() if i in rests else 0
            scores.append(float(first.result[ending[0]] - total + rest))
        return scores

    # ---- Generation

    def _complete(self, requests: list[Continuation], progress: bool) -> list[Generation]:
        if progress:
            with progress_bar("generating", len(requests), True, unit=" requests") as advance:
                self._scheduler.complete(requests, advance)
        else:
            self._scheduler.complete(requests)
        return [request.result() for request in requests]

    def stream(self, prompt: TextOrIds, **options: Unpack[Options]) -> Stream:
        """`generate`, piece by piece."""
        return Stream(self._maker.for_prompts([prompt], options)[0], self._scheduler)

    @overload
    def generate(self, prompt: TextOrIds, *, progress: bool = False, **options: Unpack[Options]) -> Generation: ...
    @overload
    def generate(
        self, prompt: list[str] | list[list[int]], *, progress: bool = False, **options: Unpack[Options]
    ) -> list[Generation]: ...
    def generate(
        self, prompt: Any, *, progress: bool = False, **options: Unpack[Options]
    ) -> Generation | list[Generation]:
        """Continue a text or a list of token ids. A list of prompts is decoded together, and gives a list.

        Options, with their defaults. Sampling that the model's file recommends replaces these defaults.
            max_tokens=256: None goes on to the end of the context.
            temperature=0.8: 0 always takes the likeliest token.
            top_k=40, top_p=0.95, min_p=0.05: 0, 1 and 0 turn them off.
            repetition_penalty=1.0: above 1, makes the tokens of the prompt and the output less likely.
            seed=None: the same seed gives the same text.
            stop=None: a string, or several, at which to stop.
            ignore_eos=False: go on past an end-of-sequence token.
            speculate=None: check guessed tokens several at a time, which is faster where they are right. By default it
                is on for the CPU, where the text stays exactly the same, and for a model with a `draft`.
            presence_penalty=0, frequency_penalty=0: subtracted from the logit of each token in the output, once and
                for each occurrence.
            logit_bias=None: a dict from token ids to what is added to their logits. -inf bans a token, and any
                other value lifts a ban of the model's own.
            logits_processors=None: functions from (all the token ids so far, logits) to new logits.
            logprobs=None: a count; keep each token's log-probability, and those of that many likeliest tokens.
            schema=None: a JSON Schema, or a type such as a dataclass, that the output must fit; see `parsed`.
            strict=False: refuse a schema with a keyword that can only be checked on the finished output.
            regex=None, choices=None, grammar=None: the same for a pattern, a list of texts, or GBNF or Lark.
            adapter=None: the name of a loaded adapter, or False for none.
        """
        is_list = starts_with(prompt, *PROMPT_KINDS)
        requests = self._maker.for_prompts(prompt if is_list else [prompt], options)
        results = self._complete(requests, checked_flag(progress, "progress"))
        return results if is_list else results[0]

    # ---- Chat

    def chat_ids(self, messages: Messages, **options: Unpack[TemplateOptions]) -> list[int]:
        """The prompt that the model's template makes of messages such as {"role": "user", "content": "Hello"}.

        It takes `tools`, `template_args`, `prefill` and `max_image_tokens`, as `chat` does.
        """
        check_names(options, TemplateOptions.__annotations__)
        return self._maker.chat_ids(messages, options)

    def count_chat_tokens(self, messages: Messages, options: TemplateOptions) -> int:
        return self._maker.count_chat_tokens(messages, options)

    def chat_template(self, has_tools: bool = False, template_args: object = None) -> "ChatTemplate":
        return self._maker.template(has_tools, template_args)

    def stream_chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Stream:
        """`chat`, piece by piece."""
        return Stream(self._maker.for_chats([messages], options)[0], self._scheduler)

    @overload
    def chat(self, messages: Messages, *, progress: bool = False, **options: Unpack[ChatOptions]) -> Generation: ...
    @overload
    def chat(
        self, messages: Sequence[Messages], *, progress: bool = False, **options: Unpack[ChatOptions]
    ) -> list[Generation]: ...
    def chat(
        self, messages: Any, *, progress: bool = False, **options: Unpack[ChatOptions]
    ) -> Generation | list[Generation]:
        """The assistant's next message, or a list for a list of conversations. Earlier turns come from the cache.

        A content may be a list of parts, such as {"type": "image", "image": "dog.jpg"} and
        {"type": "text", "text": "What is this?"}.

        It takes the options of `generate`, and these:
            max_tokens=None: by default it goes on to the end of the context.
            tools=None: functions, or OpenAI's descriptions of them. The result has the calls; none is run.
            tool_choice="auto": or "none", "required", or one of the tools or its name.
            template_args=None: a dict of the template's own settings, such as enable_thinking.
            prefill="": the start of the answer, which the model goes on from.
            max_image_tokens=None: the most tokens for each picture, which is scaled down to fit.
        """
        is_list = starts_with(messages, list, tuple)
        requests = self._maker.for_chats(messages if is_list else [messages], options)
        results = self._complete(requests, checked_flag(progress, "progress"))
        return results if is_list else results[0]

    # ---- asyncio

    def _background(self) -> "Background":
        if self._steps_for_tasks:  # without the lock, which a thread that compiles a grammar may hold for long
            return self._steps_for_tasks
        with delays_fork:
            from ggml_cy.generation.background import Background

            self._steps_for_tasks = self._steps_for_tasks or Background(self._scheduler)
            return self._steps_for_tasks

    async def agenerate(self, prompt: Any, **options: Unpack[Options]) -> Any:
        """`generate`, to be awaited. Cancelling it ends its requests."""
        is_list = starts_with(prompt, *PROMPT_KINDS)
        results = await self._background().results(
            lambda: self._maker.for_prompts(prompt if is_list else [prompt], options)
        )
        return results if is_list else results[0]

    async def achat(self, messages: Any, **options: Unpack[ChatOptions]) -> Any:
        """`chat`, to be awaited. Cancelling it ends its requests."""
        is_list = starts_with(messages, list, tuple)
        results = await self._background().results(
            lambda: self._maker.for_chats(messages if is_list else [messages], options)
        )
        return results if is_list else results[0]

    def astream(self, prompt: TextOrIds, **options: Unpack[Options]) -> AsyncStream:
        """`stream`, for `async for`."""
        check_names(options, Options.__annotations__)
        return AsyncStream(self._background(), self._maker.for_prompts, prompt, options)

    def astream_chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> AsyncStream:
        """`stream_chat`, for `async for`."""
        check_names(options, ChatOptions.__annotations__)
        return AsyncStream(self._background(), self._maker.for_chats, messages, options)

    # ---- Calibration

    def importance(self, text: TextOrIds, *, progress: bool = False) -> dict[str, NDArray[np.float32]]:
        """For `convert`: the mean square of what meets each column of each weight, over a text of any length."""
        ids = self._maker.encode(text)
        if not ids or (isinstance(text, str) and not text.strip()):  # which may still give a BOS token
            raise ArgumentError("the calibration text is empty")
        with self._scheduler.paused():
            return measure_importance(self._engine, ids, self.context_length, checked_flag(progress, "progress"))
