"""Keeping a request within a grammar: llguidance says which tokens may come next."""

import functools
import json
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from ggml_cy._base.errors import AllocationError, ArgumentError, StateError
from ggml_cy._base.locks import delays_fork, import_dependency
from ggml_cy.generation.engine import Logits
from ggml_cy.text.expressions import Ranges, common, complement, merged
from ggml_cy.text.gbnf import read_gbnf
from ggml_cy.text.gbnf_lexemes import lark_of
from ggml_cy.text.gbnf_rewriting import TokenSets
from ggml_cy.text.tokenizer import Tokenizer

CONTROL_PREFIX = b"\xff"  # by which llguidance knows a token that is no text
MAX_COMPILED = 16
# For each byte of a mask, what is added to its 8 logits. Looking that up is several times faster than `np.where`.
CHANGES = np.where(np.arange(256)[:, None] >> np.arange(8) & 1, np.float32(0), np.float32(-np.inf))
# llguidance's compiler recurses through rules and references, and a full stack would end the process. Each level
# takes under 4 KB, and needs one of these marks in the grammar.
LEVEL_MARKS, STACK_PER_MARK = ":([{", 12 << 10
FEW_MARKS, MAX_MARKS = 100, 50_000
MAX_STACK = 255 << 20 if sys.platform == "win32" else sys.maxsize  # Python allows no more there: 5 KB for each mark
# For one mask. llguidance's own limits are too low for a grammar that has to be parsed by the character.
LIMITS = {"max_items_in_row": 20_000, "step_max_items": 1_000_000, "step_lexer_fuel": 2_000_000}


class _Vocabulary:
    """A tokenizer as llguidance wants it. One more token stands for the end, since a model may have several or none.

    The `hidden` tokens count as no text, like control tokens.
    """

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, hidden: Ranges = ()) -> None:
        self.tokenizer, self.eos_token_id = tokenizer, tokenizer.vocab_size
        texts = [tokenizer.token_bytes(token, skip_special=True) for token in range(tokenizer.vocab_size)]
        for first, last in hidden:
            texts[first : last + 1] = [b""] * (last + 1 - first)
        self.tokens = [
            text if text and token not in tokenizer.end_ids else CONTROL_PREFIX + b"<[%d]>" % token
            for token, text in enumerate([*texts, b""])
        ]
        self.of_byte = {text[0]: token for token, text in enumerate(self.tokens) if len(text) == 1}
        controls = [token for token, text in enumerate(self.tokens[:-1]) if text.startswith(CONTROL_PREFIX + b"<")]
        self.not_text = merged((token, token) for token in controls)

    def __call__(self, data: bytes) -> list[int]:
        ids = self.tokenizer.encode_inside(data.decode(errors="replace"))
        if b"".join(self.tokens[token] for token in ids) == data:
            return ids
        return [self.of_byte[byte] for byte in data if byte in self.of_byte]  # the tokenizer normalizes this text


class _View(NamedTuple):
    vocabulary: _Vocabulary
    tokenizer: Any  # llguidance's


class Matcher:
    """One request's place in a grammar. It follows the request's tokens, wherever Ctrl-C has cut in."""

    def __init__(self, start: Any, end_ids: Sequence[int]) -> None:
        self.start, self.end_ids = start, end_ids
        self.place: tuple[Any, int] | None = None  # llguidance's matcher, and the tokens that it has taken

    def _after(self, tokens: Sequence[int]) -> Any:
        place, self.place = self.place, None
        matcher, n_taken = place if place and place[1] <= len(tokens) else (self.start.deep_copy(), 0)
        matcher.consume_tokens(list(tokens[n_taken:]))
        self.place = matcher, len(tokens)
        return matcher

    def _check(self, matcher: Any) -> None:
        if matcher.is_error():
            raise StateError(f"the constraint cannot be followed any further: {_in_one_line(matcher.get_error())}")

    def masked(self, logits: Logits, tokens: Sequence[int]) -> Logits:
        matcher = self._after(tokens)
        bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
        self._check(matcher)
        changes = CHANGES.take(bits, axis=0).ravel()
        changes[self.end_ids] = changes[len(logits)]
        scores = changes[: len(logits)]
        return np.add(scores, logits, out=scores)

    def is_complete(self, tokens: Sequence[int]) -> bool:
        """Whether nothing can follow."""
        matcher = self._after(tokens)
        self._check(matcher)
        return matcher.is_stopped()


def _in_one_line(message: str) -> str:
    return " ".join(message.partition("<backtrace>")[0].replace("<non-verbose/>", "").split())[:400]


def _with_stack_for(grammar: str, work: Callable[[], Any], what: str) -> Any:
    n_marks = sum(map(grammar.count, LEVEL_MARKS))
    if n_marks > MAX_MARKS:
        raise ArgumentError(f"{what} is over the limit of {MAX_MARKS} colons and opening brackets")
    if n_marks <= FEW_MARKS:
        return work()
    with ThreadPoolExecutor(1) as pool:
        with delays_fork:
            usual = threading.stack_size(min((8 << 20) + (n_marks * STACK_PER_MARK >> 20 << 20), MAX_STACK))
            try:
                future = pool.submit(work)
            except RuntimeError:
                raise AllocationError(f"there is not enough memory to compile {what}") from None
            finally:
                threading.stack_size(usual)
        return future.result()


class Compiler:
    """Grammars for one vocabulary."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.library, self.tokenizer = import_dependency("llguidance"), tokenizer
        self.usual = self._new_view(())
        self.other: tuple[Ranges, _View] = (), self.usual  # for the latest grammar that named tokens which are text
        self.compiled: dict[tuple[str, str], Any] = {}

    def _new_view(self, hidden: Ranges) -> _View:
        vocabulary = _Vocabulary(self.tokenizer, hidden)
        return _View(vocabulary, self.library.LLTokenizer(self.library.TokenizerWrapper(vocabulary)))

    def _view(self, named_ids: Ranges) -> _View:
        """In GBNF, characters do not match a token that the grammar names."""
        if not (hidden := common(named_ids, complement(self.usual.vocabulary.not_text))):
            return self.usual
        other = self.other
        if other[0] != hidden:
            other = self.other = hidden, self._new_view(hidden)
        return other[1]

    def _translated(self, grammar: str) -> tuple[str, _View]:
        """With Lark in the place of GBNF, which only the answer's constraint can be."""
        listed, view, size = json.loads(grammar), self.usual, self.tokenizer.vocab_size
        for entry in listed["grammars"]:
            if "gbnf" in entry:
                encode = functools.partial(self.tokenizer.encode, add_special=False)
                rules, named_ids = read_gbnf(entry.pop("gbnf"), encode, size)
                view = self._view(named_ids)
                entry["lark_grammar"] = lark_of(rules, TokenSets(size, view.vocabulary.not_text))
        return json.dumps(listed), view

    def _compile(self, grammar: str, view: _View, prefill: str, what: str) -> Any:
        limits = self.library.LLParserLimits(verbose_errors=False, **LIMITS)
        matcher = self.library.LLMatcher(view.tokenizer, grammar, log_level=0, limits=limits)
        matcher.compute_bitmask()  # which finds a grammar that nothing fits
        if problem := matcher.get_error() or " ".join(matcher.get_grammar_warnings()):
            raise ArgumentError(f"{what} cannot be enforced: {_in_one_line(problem)}")
        if prefill and not matcher.consume_tokens(view.vocabulary(prefill.encode())):
            raise ArgumentError(f"prefill is not the start of what {what} allows")
        return matcher

    def start(self, grammar: str, prefill: str, what: str) -> Any:
        """For `Matcher`. `what` names the option in an error."""
        if (matcher := self.compiled.get((grammar, prefill))) is None:
            translated, view = self._translated(grammar)
            matcher = _with_stack_for(translated, lambda: self._compile(translated, view, prefill, what), what)
            latest = list(self.compiled.items())[1 - MAX_COMPILED :]
            self.compiled = dict(latest) | {(grammar, prefill): matcher}  # a new dict, as other threads read the old
        return matcher
