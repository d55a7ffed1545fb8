"""What a tool's schema says about its arguments. Between tags strings are bare, so only it tells their types."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from ggml_cy.text.calls.literals import whole_value

Schema = dict[str, Any]

JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


def type_of(value: object) -> str:
    return JSON_TYPES.get(type(value), "null")


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


class Parameters:
    """The schema has not been checked, so whatever is malformed in it says nothing."""

    def __init__(self, root: Schema) -> None:
        self.root = root
        self.schemas: dict[str, list[Any]] = {}  # of each argument, wherever the root's parts describe it
        self.others: list[Any] = []  # of arguments that are not listed
        for part in self.parts(root):
            if isinstance(properties := part.get("properties"), dict):
                for key, schema in properties.items():
                    self.schemas.setdefault(key, []).append(schema)
            self.others.append(part.get("additionalProperties"))
        self.required = {key for key in _list(root.get("required")) if isinstance(key, str)}

    def _target(self, reference: str) -> Any:
        target: Any = self.root if reference.startswith("#") else None
        for step in unquote(reference).split("/")[1:]:
            if isinstance(target, list):
                target = {str(i): item for i, item in enumerate(target)}
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return target

    def parts(self, *schemas: Any) -> Iterator[Schema]:
        """These schemas, and all that they refer to or are combined from."""
        waiting, seen = list(schemas), set()
        while waiting:
            part = waiting.pop()
            if not isinstance(part, dict) or id(part) in seen:
                continue
            seen.add(id(part))
            yield part
            waiting += [member for key in ("anyOf", "oneOf", "allOf") for member in _list(part.get(key))]
            if isinstance(part.get("$ref"), str):
                waiting.append(self._target(part["$ref"]))

    def allowed(self, key: str) -> tuple[set[str], list[Any]]:
        """The types of which an argument may have any value, and the single values that are listed for it."""
        types, values = set(), []
        for part in self.parts(*self.schemas.get(key, self.others)):
            listed = [part["const"]] if "const" in part else _list(part.get("enum"))
            values += listed
            if not listed and "type" in part:
                types |= {str(name).lower() for name in _list(part["type"]) or [part["type"]]}
            if part.get("nullable") is True:  # OpenAPI's way
                types.add("null")
        return types, values

    def typed(self, key: str, text: str) -> Any:
        """The value that a bare text stands for."""
        types, values = self.allowed(key)
        if text in values:
            return text
        try:
            value = whole_value(text)
        except ValueError:
            return text
        kind = type_of(value)
        types |= {*map(type_of, values), *(["integer"] if "number" in types else [])}
        if types and "string" not in types:
            return value
        # It may be a string, so it is anything else only if that is allowed and loses nothing, as 3.10 would.
        is_rewritten = kind in ("integer", "number") and json.dumps(value) != text.strip()
        return text if kind == "string" or is_rewritten or (types and kind not in types) else value
