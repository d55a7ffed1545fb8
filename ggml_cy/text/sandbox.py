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
from jinja2.exceptions import SecurityError
from jinja2.ext import LoopControlExtension
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from ggml_cy._base.errors import ArgumentError, Error, FormatError
from ggml_cy.text.meter import MAX_VALUE, Clock, Meter

MAX_TEMPLATE = 1 << 17  # characters

# These can take far longer than their arguments suggest, and chat templates have no use for them.
REMOVED_FILTERS = ("pprint", "round", "striptags", "sum", "urlize", "wordwrap")
# transformers marks the text to train on with {% generation %}, which writes nothing.
TRAINING_TAG = re.compile(r"(?:(?<={% )|(?<={%[-+] ))(end)?generation(?= [-+]?%})")
# Jinja adds the variables of the enclosing loop or block to each call under these names, and takes them off again.
SCOPE_KEYWORDS = ("_loop_vars", "_block_vars")
WIDE_PERCENT_FIELD = re.compile(r"[%)][-+ #.\d]*?(\*|\d{4})")
WIDE_FORMAT_SPEC = re.compile(r"\{|\d{4}")
DICT_ATTRIBUTES = frozenset(dir(dict))

_meter: ContextVar[Meter] = ContextVar("meter")


def _check_widths(pattern: re.Pattern[str], *texts: str) -> None:
    if any(map(pattern.search, texts)):
        raise OverflowError("it formats a value to a huge or computed width")


def _listed(value: Any) -> Any:
    """What a filter such as `map` yields can only be weighed once it is all there."""
    if type(value) is not str and isinstance(value, Iterator):
        return _meter.get().admit(list(value))
    return value


def _metered(function: Callable[..., Any]) -> Callable[..., Any]:
    """A filter or a test. Others, such as `map`, call these too."""
    n_passed = hasattr(function, "jinja_pass_arg")

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        meter = _meter.get()
        subject, *others = map(_listed, arguments[n_passed:])
        if others or options:
            meter.check_step(subject, [*others, *options.values()])
        return meter.admit(function(*arguments[:n_passed], subject, *others, **options))

    return call


class Variables(Namespace):
    """The one value that can change after it was weighed, so it does not show what it holds."""

    __getattribute__ = object.__getattribute__  # the sandbox reads `held` itself, which is much quicker

    def __init__(self, /, *arguments: Any, **named: Any) -> None:
        self.held = _meter.get().admit_part(dict(*arguments, **named))

    def __setitem__(self, name: str, value: Any) -> None:
        self.held[name] = value

    def __repr__(self) -> str:
        return "<namespace>"


# ---- What Metering puts in a template. Jinja would run these as it compiles, if they did not take the context.


@pass_context
def _tick(context: Context, value: Any) -> Any:
    _meter.get().clock.check()
    return value


@pass_context
def _admit(context: Context, value: Any) -> Any:
    return _meter.get().admit(value)


@pass_context
def _admit_part(context: Context, value: Any) -> Any:
    return _meter.get().admit_part(value)


@pass_context
def _emit(context: Context, value: Any) -> Any:
    return _meter.get().emit(value)


@pass_context
def _concatenate(context: Context, values: list[Any]) -> str:
    meter = _meter.get()
    meter.size_of(values)
    return meter.admit("".join(map(str, values)))


@pass_context
def _change_list(context: Context, owner: Any, name: str, method: str, *arguments: Any) -> Any:
    """`owner.name.append(x)` or `.pop()`, as Kimi's templates have. A namespace gets a changed copy of its list."""
    if not (isinstance(owner, Variables) and isinstance(owner.held.get(name), list)):
        raise SecurityError(f"it can {method} only in a list that a namespace holds")
    changed = list(owner.held[name])
    result = getattr(changed, method)(*arguments)
    owner[name] = _meter.get().admit(changed)
    return result


# A template cannot spell a name with a space in it.
STEPS = {f"meter {step.__name__}": step for step in (_tick, _admit, _admit_part, _emit, _concatenate, _change_list)}


def _through(step: Callable[..., Any], node: nodes.Node, *arguments: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, f"meter {step.__name__}", list(arguments), [], None, None, lineno=node.lineno)


def _is_quick(comparison: nodes.Compare) -> bool:
    """Such as `role == "user"`, whose cost the template's own length bounds."""
    return all(one.op in ("eq", "ne") and isinstance(one.expr, nodes.Const) for one in comparison.ops)


class Metering(NodeTransformer):
    """Passes whatever makes or emits a value through the meter, and looks at the clock in each turn of a loop."""

    MAKERS = (nodes.BinExpr, nodes.Call, nodes.Dict, nodes.List, nodes.Tuple)

    def visit(self, node: nodes.Node, *arguments: Any, **options: Any) -> Any:
        self.generic_visit(node)
        match node:
            case nodes.For():
                tick = _through(_tick, nodes.Const(0, lineno=node.lineno))
                node.body.insert(0, nodes.ExprStmt(tick, lineno=node.lineno))
                node.test = node.test and _through(_tick, node.test)
            case nodes.Output():
                node.nodes = [_through(_emit, part) for part in node.nodes]
            case nodes.CallBlock():
                node.call = node.call.node  # type: ignore[assignment]
            case nodes.Concat():
                return _through(_concatenate, nodes.List(node.nodes, lineno=node.lineno))
            case nodes.Compare() if not _is_quick(node):
                return _through(_tick, node)
            case nodes.Getitem(arg=nodes.Slice()):
                return _through(_admit_part, node)
            case nodes.Call(node=nodes.Getattr(node=nodes.Getattr() as target, attr="append" | "pop" as method)):
                return _through(_change_list, target.node, nodes.Const(target.attr), nodes.Const(method), *node.args)
            case nodes.And() | nodes.Or() | nodes.Tuple(ctx="store"):  # these make nothing
                pass
            case _ if isinstance(node, self.MAKERS):
                return _through(_admit, node)
        return node


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**", "%"])

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[LoopControlExtension])
        filters = {name: function for name, function in self.filters.items() if name not in REMOVED_FILTERS}
        filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        filters["format"] = lambda text, *values, **named: self.percent(str(text), named or values)
        self.filters = {name: _metered(function) for name, function in filters.items()} | STEPS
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

    def getattr(self, obj: Any, attribute: str) -> Any:
        """The two common cases come first, as some templates go through all messages for each one."""
        if type(obj) is Variables:
            items = obj.held
        elif type(obj) is dict and attribute not in DICT_ATTRIBUTES:
            items = obj
        else:
            return super().getattr(obj, attribute)
        return items[attribute] if attribute in items else self.undefined(obj=obj, name=attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return self.getattr(obj, argument) if type(obj) is Variables else super().getitem(obj, argument)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if type(obj) is Variables or attr in ("encode", "to_bytes"):
            return False
        return super().is_safe_attribute(obj, attr, value)

    def wrap_str_format(self, value: Any) -> Any:
        if formats := super().wrap_str_format(value):
            _check_widths(WIDE_FORMAT_SPEC, *(spec or "" for _, _, spec, _ in string.Formatter().parse(value.__self__)))
            formats.__self__ = value.__self__  # type: ignore[attr-defined]
        return formats

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        meter, owner = _meter.get(), getattr(function, "__self__", None)
        arguments = tuple(map(_listed, arguments))
        given = {name: value for name, value in options.items() if name not in SCOPE_KEYWORDS}
        if isinstance(owner, Collection):
            meter.check_step(owner, [*arguments, *given.values()])
        meter.clock.check()
        meter.size_of([arguments, given])  # a macro gets them as one value
        return super().call(context, function, *arguments, **options)


@functools.lru_cache(maxsize=8)
def _compile(template: str) -> Any:
    if len(template) > MAX_TEMPLATE:
        raise OverflowError(f"it has over {MAX_TEMPLATE} characters")
    sandbox, template = Sandbox(), TRAINING_TAG.sub(lambda tag: "endif" if tag[1] else "if true", template)
    return sandbox.from_string(Metering().visit(sandbox.parse(template)).set_environment(sandbox))


def _run(template: str, variables: Mapping[str, Any], clock: Clock) -> str:
    compiled = _compile(template)
    meter = Meter(clock, variables)
    previous = _meter.set(meter)
    try:
        return meter.admit(compiled.render(variables))
    finally:
        _meter.reset(previous)


def _refuse(reason: str) -> None:
    raise ArgumentError(f"the model's chat template refuses these messages: {reason}")


def render(template: str, clock: Clock | None = None, /, **variables: Any) -> str:
    """Several runs may share a clock."""
    try:
        return _run(template, {"raise_exception": _refuse, **variables}, clock or Clock())
    except Error:
        raise
    except Exception as error:  # a template can raise nearly anything
        raise FormatError(f"the model's chat template failed: {error}") from error


def is_past_a_limit(error: Error) -> bool:
    return isinstance(error.__cause__, OverflowError)
