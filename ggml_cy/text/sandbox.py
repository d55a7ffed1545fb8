"""Running a chat template, which is a stranger's program, in bounded time and memory.

Jinja's sandbox keeps it from Python's objects. Here every value that it makes is also weighed, so that no one step can
take long, and the clock is read between steps. A step whose cost can grow with two of its arguments is weighed first.
"""

import encodings.unicode_escape  # noqa: F401  Jinja's lexer would import it on first use, when a fork may strike
import functools
import json
import re
import string
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from jinja2 import nodes, pass_context
from jinja2.ext import LoopControlExtension
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

MAX_TEMPLATE = 1 << 17  # characters
MAX_SECONDS = 2  # of this thread's processor time
MAX_VALUE = 1 << 22  # characters in one value, or in the result
MAX_WORK = 1 << 28  # characters that one step may handle, and that all steps together may make
ITEM_SIZE = 8

# These can take far longer than their arguments suggest, and chat templates have no use for them.
REMOVED_FILTERS = ("pprint", "round", "striptags", "sum", "urlize", "wordwrap")
# transformers marks the text to train on with {% generation %}, which writes nothing.
TRAINING_TAG = re.compile(r"(?:(?<={% )|(?<={%[-+] ))(end)?generation(?= [-+]?%})")
# Jinja adds the variables of the enclosing loop or block to each call under these names, and takes them off again.
SCOPE_KEYWORDS = ("_loop_vars", "_block_vars")
WIDE_PERCENT_FIELD = re.compile(r"[%)][-+ #.\d]*?(\*|\d{4})")
WIDE_FORMAT_SPEC = re.compile(r"\{|\d{4}")


class Meter:
    def __init__(self) -> None:
        self.deadline, self.made = time.thread_time() + MAX_SECONDS, 0

    def size_of(self, value: Any) -> int:
        """Roughly the length of its text. What it holds twice counts twice."""
        if time.thread_time() > self.deadline:
            raise OverflowError(f"it runs for over {MAX_SECONDS} seconds")
        size, waiting = 0, [value]
        while waiting and size <= MAX_VALUE:
            item = waiting.pop()
            if isinstance(item, str):
                size += len(item)
            elif isinstance(item, int):
                size += item.bit_length() ** 2 // 256  # arithmetic is quadratic
            elif isinstance(item, Collection) and (size := size + ITEM_SIZE * len(item)) <= MAX_VALUE:
                waiting += [*item, *item.values()] if isinstance(item, Mapping) else item
        if size > MAX_VALUE:
            raise OverflowError(f"it makes a value of over {MAX_VALUE} characters")
        return size

    def admit(self, value: Any) -> Any:
        size = self.size_of(value)
        self.made += size if isinstance(value, str) else ITEM_SIZE * len(value) if isinstance(value, Collection) else 0
        if self.made > MAX_WORK:
            raise OverflowError(f"it makes over {MAX_WORK} characters in all")
        return value

    def check_step(self, subject: Any, arguments: list[Any]) -> None:
        """A number among the arguments may be a count, as in `"ab" * 9` or `text.center(9)`."""
        size = sum(abs(value) if isinstance(value, int) else self.size_of(value) for value in arguments)
        if size > 1 and size * max(1, self.size_of(subject)) > MAX_WORK:
            raise OverflowError("one of its steps is too large")


_meter: ContextVar[Meter] = ContextVar("meter")


def _check_widths(pattern: re.Pattern[str], *texts: str) -> None:
    if any(map(pattern.search, texts)):
        raise OverflowError("it formats a value to a huge or computed width")


def _metered(function: Callable[..., Any]) -> Callable[..., Any]:
    """A filter or a test. Others, such as `map`, call these too."""
    n_passed = hasattr(function, "jinja_pass_arg")

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        meter = _meter.get()
        subject, *others = (list(one) if isinstance(one, Iterator) else one for one in arguments[n_passed:])
        if others or options:
            meter.check_step(subject, [*others, *options.values()])
        return meter.admit(function(*arguments[:n_passed], subject, *others, **options))

    return call


class Variables(Namespace):
    """The one value that can change after it was weighed, so it does not show what it holds."""

    def __repr__(self) -> str:
        return "<namespace>"


class Metering(NodeTransformer):
    """Passes whatever makes or emits a value through the meter, and looks at the clock in each turn of a loop."""

    MAKERS = (nodes.BinExpr, nodes.Call, nodes.Compare, nodes.Concat, nodes.Dict, nodes.List, nodes.Tuple)

    @staticmethod
    def admitted(node: nodes.Node) -> nodes.Filter:
        return nodes.Filter(node, "admit", [], [], None, None, lineno=node.lineno)

    def visit(self, node: nodes.Node, *arguments: Any, **options: Any) -> Any:
        self.generic_visit(node)
        if isinstance(node, nodes.For):
            node.body.insert(0, nodes.ExprStmt(self.admitted(nodes.Const(0, lineno=node.lineno)), lineno=node.lineno))
            node.test = node.test and self.admitted(node.test)
        elif isinstance(node, nodes.Output | nodes.Concat):
            node.nodes = [*map(self.admitted, node.nodes)]
        elif isinstance(node, nodes.CallBlock):
            node.call = node.call.node  # type: ignore[assignment]
        is_slice = isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)
        is_made = is_slice or (isinstance(node, self.MAKERS) and getattr(node, "ctx", "load") == "load")
        return self.admitted(node) if is_made else node


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**", "%"])

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[LoopControlExtension])
        filters = {name: function for name, function in self.filters.items() if name not in REMOVED_FILTERS}
        filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        filters["format"] = lambda text, *values, **named: self.percent(str(text), named or values)
        self.filters = {name: _metered(function) for name, function in filters.items()}
        self.filters["admit"] = pass_context(lambda context, value: _meter.get().admit(value))
        self.tests["in"] = _metered(lambda value, collection: value in collection)
        self.globals = {"range": self.globals["range"], "dict": dict, "namespace": Variables}
        self.globals["strftime_now"] = lambda layout: time.strftime(layout[:200])

    @staticmethod
    def percent(left: Any, right: Any) -> Any:
        if isinstance(left, str):
            _check_widths(WIDE_PERCENT_FIELD, left)
            _meter.get().check_step(left, [[right]])
        return left % right

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%":
            return self.percent(left, right)
        if operator == "**" and abs(right) > 64:
            raise OverflowError("it takes a huge power")
        for value, count in (left, right), (right, left):
            if isinstance(value, Collection) and abs(count) * _meter.get().size_of(value) > MAX_VALUE:
                raise OverflowError(f"it repeats a value to over {MAX_VALUE} characters")
        return super().call_binop(context, operator, left, right)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return attr not in ("encode", "to_bytes") and super().is_safe_attribute(obj, attr, value)

    def wrap_str_format(self, value: Any) -> Any:
        if formats := super().wrap_str_format(value):
            _check_widths(WIDE_FORMAT_SPEC, *(spec or "" for _, _, spec, _ in string.Formatter().parse(value.__self__)))
            formats.__self__ = value.__self__  # type: ignore[attr-defined]
        return formats

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        meter, owner = _meter.get(), getattr(function, "__self__", None)
        arguments = tuple(list(one) if isinstance(one, Iterator) else one for one in arguments)
        given = {name: value for name, value in options.items() if name not in SCOPE_KEYWORDS}
        if isinstance(owner, Collection):
            meter.check_step(owner, [*arguments, *given.values()])
        meter.size_of([arguments, given])  # a macro gets them as one value
        return super().call(context, function, *arguments, **options)


@functools.lru_cache(maxsize=8)
def _compile(template: str) -> Any:
    if len(template) > MAX_TEMPLATE:
        raise OverflowError(f"it has over {MAX_TEMPLATE} characters")
    sandbox, template = Sandbox(), TRAINING_TAG.sub(lambda tag: "endif" if tag[1] else "if true", template)
    return sandbox.from_string(Metering().visit(sandbox.parse(template)).set_environment(sandbox))


def run_template(template: str, variables: Mapping[str, Any]) -> str:
    compiled, meter = _compile(template), Meter()
    previous = _meter.set(meter)
    try:
        return meter.admit(compiled.render(variables))
    finally:
        _meter.reset(previous)
