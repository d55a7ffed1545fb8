"""From a caller's prompts, messages and options to requests for the scheduler."""

import array
import contextlib
import copy
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ggml_cy._base.checks import checked_count
from ggml_cy._base.errors import ArgumentError, ContextOverflow, DTypeError, UnsupportedError
from ggml_cy._base.locks import delays_fork, preload
from ggml_cy._base.settings import Settings
from ggml_cy.generation.constraints import Compiler, Matcher
from ggml_cy.generation.continuation import Continuation
from ggml_cy.generation.defaults import Defaults
from ggml_cy.generation.engine import Engine
from ggml_cy.generation.options import ChatOptions, Options, TemplateOptions, check_names
from ggml_cy.generation.prompt import Prompt
from ggml_cy.models.language.pictures import PictureReader, blaming
from ggml_cy.models.network import Network
from ggml_cy.text.channels import ChannelParser
from ggml_cy.text.grammars import Constraint, constraint_in
from ggml_cy.text.markup import Mode
from ggml_cy.text.replies import ReplyParser
from ggml_cy.text.reply_grammar import whole_grammar
from ggml_cy.text.tokenizer import Tokenizer, checked_ids
from ggml_cy.text.tools import NO_TOOLS, ToolChoice, Tools, checked_tools, chosen_tools

if TYPE_CHECKING:  # it imports Jinja
    from ggml_cy.models.vision import VisionEncoder
    from ggml_cy.text.chat import ChatTemplate

TEMPLATE_KEY = "tokenizer.chat_template"
MOST_COUNTED_TOKENS = 1 << 20

TextOrIds = str | Sequence[int] | NDArray[np.integer[Any]]
Messages = Sequence[Mapping[str, Any]]


def starts_with(value: object, *kinds: type) -> bool:
    """Whether it is a list whose first item is of one of these kinds."""
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], kinds)


class RequestMaker:
    def __init__(
        self,
        tokenizer: Tokenizer,
        settings: Settings,
        engine: Engine,
        context_length: int,
        has_draft: bool,
        encoder: "VisionEncoder | None" = None,
        why_no_pictures: str = "",
    ) -> None:
        self.tokenizer, self.settings, self.engine, self.context_length = tokenizer, settings, engine, context_length
        # Whether a token's logits are the same, bit for bit, however the tokens are split into steps.
        self.is_exact = engine.planner.backend.name == "cpu"
        self.speculates = has_draft or self.is_exact
        self.default_adapter: str | None = None
        self.defaults = Defaults(settings.values, settings.source, tokenizer.vocab_size)
        self.pictures = None if encoder is None else PictureReader(encoder)
        self.why_no_pictures = why_no_pictures
        self._templates: dict[str, ChatTemplate] = {}
        self._compiler: Compiler | None = None

    # ---- Tokens

    def encode(self, prompt: TextOrIds) -> "array.array[int]":
        if isinstance(prompt, str):
            return array.array("i", self.tokenizer.encode_prompt(prompt))
        return array.array("i", checked_ids(prompt, self.tokenizer.vocab_size).tobytes())

    def ids(self, prompt: TextOrIds) -> "array.array[int]":
        if isinstance(prompt, str):
            self.tokenizer.refuse_hopeless(prompt, self.context_length, parse_special=True)
        ids = self.encode(prompt)
        if isinstance(prompt, str) and not ids and self.tokenizer.bos_id is not None:
            ids.append(self.tokenizer.bos_id)
        self._check_length(len(ids))
        return ids

    def _check_length(self, n_tokens: int) -> None:
        if not n_tokens:
            raise ArgumentError("the prompt is empty")
        if n_tokens > self.context_length:
            raise ContextOverflow(f"the prompt has {n_tokens} tokens, but the context holds {self.context_length}")

    def prompt(self, given: TextOrIds | Prompt) -> Prompt:
        """One that fits the context."""
        if not isinstance(given, Prompt):
            return Prompt(self.ids(given))
        self._check_length(len(given))
        return given

    def ids_after(self, prompt: Sequence[int], text: str) -> list[int]:
        if not (isinstance(text, str) and text):
            raise DTypeError(f"a continuation must be text that is not empty, got {text!r:.60}")
        self.tokenizer.refuse_hopeless(text, self.context_length, parse_special=False)
        if self.tokenizer.adds_space_after(prompt[-1]):
            return self.tokenizer.encode(text, add_special=False, parse_special=False)
        return self.tokenizer.encode_inside(text)

    def _template_source(self, has_tools: bool, template_args: object) -> str:
        """Some models have a template of its own for tools, or for answering from documents."""
        has_documents = isinstance(template_args, Mapping) and "documents" in template_args
        for name, is_wanted in {"tool_use": has_tools, "rag": has_documents}.items():
            if is_wanted and (source := self.settings.get(f"{TEMPLATE_KEY}.{name}", str, "")):
                return source
        return self.settings.get(TEMPLATE_KEY, str, "")

    def template(self, has_tools: bool = False, template_args: object = None) -> "ChatTemplate":
        preload("ggml_cy.text.chat")
        from ggml_cy.text.chat import ChatTemplate, implied_template

        if not (source := self._template_source(has_tools, template_args) or implied_template(self.tokenizer)):
            if names := self.settings.list_of("tokenizer.chat_templates", str, []):
                raise UnsupportedError(f"this model has no default chat template, only {', '.join(names)!r:.80}")
            raise UnsupportedError("this model has no chat template; use generate")
        if source not in self._templates:
            placeholder = self.pictures.encoder.placeholder if self.pictures else ""
            self._templates[source] = ChatTemplate(
                source, self.tokenizer, self.context_length, placeholder, self.why_no_pictures
            )
        return self._templates[source]

    def _templated(
        self, template: "ChatTemplate", messages: Messages, tools: Tools, options: TemplateOptions
    ) -> tuple[Prompt, Mode]:
        """And the mode that the reply starts in."""
        max_image_tokens = options.get("max_image_tokens")
        if max_image_tokens is not None:
            max_image_tokens = checked_count(max_image_tokens, "max_image_tokens", 1)
        lay_out = None
        if self.pictures:
            lay_out = functools.partial(self.pictures.lay_out, max_tokens=max_image_tokens)
        made = template.prompt(messages, tools, options.get("template_args"), options.get("prefill", ""), lay_out)
        spans = [run.span_at(start) for start, run in made.runs]
        if isinstance(network := self.engine.network, Network):  # which it is until the model is closed
            for span in spans:
                network.check_span(span)
        return Prompt(made.ids, spans), made.mode

    def chat_prompt(self, messages: Messages, options: TemplateOptions) -> Prompt:
        check_names(options, TemplateOptions.__annotations__)
        tools = checked_tools(options.get("tools"))
        template = self.template(bool(tools), options.get("template_args"))
        return self._templated(template, messages, tools, options)[0]

    def chat_ids(self, messages: Messages, options: TemplateOptions) -> list[int]:
        return self.chat_prompt(messages, options).tokens.tolist()

    def count_chat_tokens(self, messages: Messages, options: TemplateOptions) -> int:
        """They need not fit the context."""
        tools = checked_tools(options.get("tools"))
        template = copy.copy(self.template(bool(tools), options.get("template_args")))
        template.max_tokens = max(MOST_COUNTED_TOKENS, self.context_length)
        return len(self._templated(template, messages, tools, options)[0])

    # ---- Requests

    def adapter(self, choice: object) -> str | None:
        if choice is None or choice is False:
            return self.default_adapter if choice is None else None
        if not (isinstance(choice, str) and choice in self.engine.adapters):
            loaded = ", ".join(self.engine.adapters) or "none"
            raise ArgumentError(
                f"adapter must be False or the name of one that is loaded ({loaded}), got {choice!r:.60}"
            )
        return choice

    def _continuation(
        self,
        prompt: TextOrIds | Prompt,
        options: Options,
        scope: object,
        constraint: Constraint | None,
        reply: ReplyParser | None = None,
        choice: ToolChoice = NO_TOOLS,
    ) -> Continuation:
        options = self.defaults.under(options)
        if options.get("speculate") is None:
            options = options | {"speculate": self.speculates}
        request = Continuation(self.prompt(prompt), self.tokenizer, self.context_length, options, scope, reply)
        request.adjustments.bans = self.defaults.bans
        request.adapter, request.constraint = self.adapter(options.get("adapter")), constraint
        reply = request.reply
        if grammar := whole_grammar(constraint, reply.markup, reply.mode, choice, self.tokenizer.special_tokens):
            if self._compiler is None:
                with delays_fork:
                    self._compiler = self._compiler or Compiler(self.tokenizer)
            what = constraint.kind if constraint and not choice.must_call else "a tool's schema"
            start = self._compiler.start(grammar, reply.held, what)
            request.matcher = Matcher(start, sorted(request.end_ids))
        return request

    def for_prompts(self, prompts: Sequence[TextOrIds], options: Options) -> list[Continuation]:
        check_names(options, Options.__annotations__)
        scope = None if self.is_exact else object()  # a call must repeat its text whatever the cache holds
        constraint = constraint_in(options)
        return [self._continuation(prompt, options, scope, constraint) for prompt in prompts]

    def for_chats(self, conversations: Sequence[Messages], options: ChatOptions) -> list[Continuation]:
        check_names(options, ChatOptions.__annotations__)
        options = {"max_tokens": None, **options}  # reasoning alone can take thousands of tokens
        constraint = constraint_in(options)
        offered, prefill = checked_tools(options.get("tools")), options.get("prefill", "")
        choice = chosen_tools(offered, options.get("tool_choice"))
        shown = offered if choice.tools else {}  # the prompt stays the same when one of them is forced
        template = self.template(bool(shown), options.get("template_args"))
        parser = ChannelParser if template.markup.call_headers else ReplyParser
        requests = []
        for i, messages in enumerate(conversations):
            with blaming(f"conversation {i}") if len(conversations) > 1 else contextlib.nullcontext():
                prompt, mode = self._templated(template, messages, shown, options)
                reply = parser(
                    template.markup,
                    choice.tools,
                    mode,
                    prefill,
                    is_constrained=constraint is not None,
                    must_fit=constraint is not None or choice.is_enforced,
                    control_tokens=self.tokenizer.special_tokens,
                )
                requests.append(self._continuation(prompt, options, None, constraint, reply, choice))
        return requests
