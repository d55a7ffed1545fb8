"""From Python's types to JSON Schema, and from JSON back to values of those types."""

import collections.abc
import dataclasses
import datetime
import enum
import inspect
import itertools
import json
import types
import typing
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Required, get_args, get_origin

from ggml_cy._base.errors import ArgumentError, DTypeError, UnsupportedError

Schema = dict[str, Any]

SIMPLE = {str: "string", int: "integer", float: "number", bool: "boolean", types.NoneType: "null"}
FORMATTED: dict[type, tuple[str, Callable[[str], Any]]] = {
    datetime.date: ("date", datetime.date.fromisoformat),
    datetime.time: ("time", datetime.time.fromisoformat),
    datetime.datetime: ("date-time", datetime.datetime.fromisoformat),
    uuid.UUID: ("uuid", uuid.UUID),
}
UNIONS = (typing.Union, types.UnionType)
LISTS = (list, collections.abc.Sequence)
MAPPINGS = (dict, collections.abc.Mapping)
MAX_SCHEMA = 1 << 20  # characters


class Field(NamedTuple):
    kind: Any
    is_required: bool


def _hints(owner: Any) -> dict[str, Any]:
    try:
        own_name = {owner.__name__: owner} if isinstance(owner, type) else None  # for a class that refers to itself
        return typing.get_type_hints(owner, localns=own_name, include_extras=True)
    except (NameError, TypeError) as error:
        raise ArgumentError(f"the annotations of {owner!r:.60} cannot be read: {error}") from None


def _fields(kind: Any) -> dict[str, Field] | None:
    """Of a dataclass or a TypedDict."""
    if not isinstance(kind, type):
        return None
    if dataclasses.is_dataclass(kind):
        hints, missing = _hints(kind), dataclasses.MISSING
        fields = [field for field in dataclasses.fields(kind) if field.init]
        return {f.name: Field(hints[f.name], f.default is missing and f.default_factory is missing) for f in fields}
    if not hasattr(kind, "__required_keys__"):
        return None
    found = {}
    for name, hint in _hints(kind).items():
        if get_origin(hint) in (Required, NotRequired):
            found[name] = Field(get_args(hint)[0], get_origin(hint) is Required)
        else:
            found[name] = Field(hint, name in kind.__required_keys__)
    return found


def _is_pydantic(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_json_schema")


def _is_enum(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, enum.Enum)


def _one_of(values: list[Any]) -> Schema:
    kinds = {SIMPLE.get(type(value)) for value in values}
    return {"type": kinds.pop(), "enum": values} if len(kinds) == 1 else {"enum": values}


class _Describer:
    """Records are written out in place, as chat templates want them. One that holds itself also goes in $defs."""

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self.open: list[type] = []
        self.names: dict[type, str] = {}  # in the definitions

    def whole(self, schema: Schema) -> Schema:
        return schema | {"$defs": self.definitions} if self.definitions else schema

    def record(self, fields: dict[str, Field]) -> Schema:
        properties = {name: self.describe(field.kind) for name, field in fields.items()}
        required = [name for name, field in fields.items() if field.is_required]
        return {"type": "object", "properties": properties, "required": required}

    def _free_suffix(self, names: Iterable[str]) -> str:
        """Classes of different modules may have the same name."""
        suffixes = ("_" * length for length in itertools.count())
        return next(suffix for suffix in suffixes if not any(name + suffix in self.definitions for name in names))

    def _class(self, kind: type, fields: dict[str, Field]) -> Schema:
        if kind in self.open:
            if kind not in self.names:
                self.names[kind] = kind.__name__ + self._free_suffix([kind.__name__])
                self.definitions[self.names[kind]] = {}
            return {"$ref": f"#/$defs/{self.names[kind]}"}
        self.open.append(kind)
        schema = self.record(fields)
        self.open.pop()
        if kind in self.names:
            self.definitions[self.names[kind]] = schema
        return schema

    def _pydantic(self, kind: Any) -> Schema:
        own = kind.model_json_schema().get("$defs", {})
        is_same = all(self.definitions.get(name, one) == one for name, one in own.items())
        suffix = "" if is_same else self._free_suffix(own)
        schema: Schema = kind.model_json_schema(ref_template="#/$defs/{model}" + suffix)
        self.definitions |= {name + suffix: one for name, one in schema.pop("$defs", {}).items()}
        return schema

    def _annotated(self, kind: Any, *notes: object) -> Schema:
        schema = self.describe(kind)
        for note in notes:
            if not isinstance(note, str | dict):
                raise UnsupportedError(f"Annotated takes a description or a dict of JSON Schema, got {note!r:.60}")
            schema = schema | ({"description": note} if isinstance(note, str) else note)
        return schema

    def describe(self, kind: Any) -> Schema:
        origin, arguments = get_origin(kind) or kind, get_args(kind)
        if kind is Any:
            return {}
        if origin is Annotated:
            return self._annotated(*arguments)
        if origin is Literal:
            return _one_of(list(arguments))
        if origin in UNIONS:
            return {"anyOf": [self.describe(one) for one in arguments]}
        if origin in LISTS or (origin is tuple and (not arguments or arguments[-1] is ...)):
            return {"type": "array", "items": self.describe(arguments[0] if arguments else Any)}
        if origin is tuple:
            items = [self.describe(one) for one in arguments]
            return {"type": "array", "prefixItems": items, "minItems": len(items), "maxItems": len(items)}
        if origin in MAPPINGS and (not arguments or arguments[0] is str):
            return {"type": "object", "additionalProperties": self.describe(arguments[1] if arguments else Any)}
        if kind in SIMPLE:
            return {"type": SIMPLE[kind]}
        if kind in FORMATTED:
            return {"type": "string", "format": FORMATTED[kind][0]}
        if _is_enum(kind):
            return _one_of([member.value for member in kind])
        if _is_pydantic(kind):
            return self._pydantic(kind)
        if (fields := _fields(kind)) is not None:
            return self._class(kind, fields)
        raise UnsupportedError(f"the type {kind!r:.60} has no form in JSON")


def plain_json(value: object, name: str) -> Any:
    """A copy that holds nothing but what JSON can."""
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False)
        text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise DTypeError(f"{name} cannot be written as JSON: {error}") from None
    if len(text) > MAX_SCHEMA:
        raise ArgumentError(f"{name} is over the limit of {MAX_SCHEMA} characters")
    return json.loads(text)


def schema_of(schema: object) -> Schema:
    """From a JSON Schema, or from a type."""
    if isinstance(schema, Mapping):
        return plain_json(dict(schema), "schema")
    if not (isinstance(schema, type) or get_origin(schema)):
        raise DTypeError(f"schema must be a JSON Schema in a dict, or a type such as a dataclass; got {schema!r:.60}")
    describer = _Describer()
    return plain_json(describer.whole(describer.describe(schema)), "schema")


def parameters_of(function: Callable[..., Any]) -> Schema:
    hints, fields = _hints(function), {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            fields[name] = Field(hints.get(name, Any), parameter.default is parameter.empty)
    describer = _Describer()
    return describer.whole(describer.record(fields))


def _expect(is_so: bool, kind: Any) -> None:
    if not is_so:
        raise ValueError(f"expected {kind!r:.60}")


def value_of(kind: Any, data: Any) -> Any:
    """Raises ValueError or TypeError if the data does not fit, which is how a union finds its member."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if kind is Any:
        return data
    if origin is Annotated:
        return value_of(arguments[0], data)
    if origin is Literal:
        return arguments[arguments.index(data)]
    if origin in UNIONS:
        for member in arguments[:-1]:
            try:
                return value_of(member, data)
            except (ValueError, TypeError):
                continue
        return value_of(arguments[-1], data)
    if origin in LISTS or origin is tuple:
        _expect(isinstance(data, list), kind)
        is_fixed = origin is tuple and arguments and arguments[-1] is not ...
        kinds = arguments if is_fixed else (arguments[:1] or (Any,)) * len(data)
        items = [value_of(*pair) for pair in zip(kinds, data, strict=True)]
        return tuple(items) if origin is tuple else items
    if origin in MAPPINGS:
        _expect(isinstance(data, dict), kind)
        return {key: value_of(arguments[1] if arguments else Any, item) for key, item in data.items()}
    if kind in SIMPLE:
        _expect(type(data) is kind or (kind is float and type(data) is int), kind)
        return float(data) if kind is float else data
    if kind in FORMATTED:
        _expect(isinstance(data, str), kind)
        return FORMATTED[kind][1](data.upper())
    if _is_enum(kind):
        return kind(data)
    if _is_pydantic(kind):
        return kind.model_validate_json(json.dumps(data))
    fields = _fields(kind) or {}
    required = {name for name, field in fields.items() if field.is_required}
    _expect(isinstance(data, dict) and required <= data.keys() <= fields.keys(), kind)
    return kind(**{name: value_of(fields[name].kind, item) for name, item in data.items()})
