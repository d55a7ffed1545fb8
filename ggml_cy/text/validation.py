"""Checking a value against a JSON Schema, in a limited time."""

import functools
import time
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from ggml_cy._base.locks import import_dependency
from ggml_cy.text.schema_nodes import Node, root_node
from ggml_cy.text.schema_patterns import compiled_pattern
from ggml_cy.text.schemas import Schema

MAX_SECONDS = 2.0  # of processor time


class Checker:
    """The jsonschema library, with a deadline after which it raises TimeoutError.

    The library matches patterns with `re`, which has other rules than JSON Schema and cannot be stopped. So the
    keywords that use patterns are ours.
    """

    def __init__(self, seconds: float) -> None:
        self.deadline = time.thread_time() + seconds

    def seconds_left(self) -> float:
        left = self.deadline - time.thread_time()
        if left <= 0:
            raise TimeoutError
        return left

    def matches(self, pattern: str, text: str) -> bool:
        return bool(compiled_pattern(pattern).search(text, timeout=self.seconds_left(), concurrent=True))

    def errors(self, node: Node, value: Any) -> Iterator[Any]:
        return self._validator(node).iter_errors(value)

    def fits(self, node: Node, value: Any) -> bool:
        return next(self.errors(node, value), None) is None

    @functools.cached_property
    def _validator(self) -> Any:
        library = import_dependency("jsonschema")
        self.error = library.ValidationError
        keywords = library.Draft202012Validator.VALIDATORS | {
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
            "additionalProperties": self._additional_properties,
            "unevaluatedProperties": self._unevaluated_properties,
            "multipleOf": self._multiple_of,
        }
        timed = {name: functools.partial(self._in_time, check) for name, check in keywords.items()}
        return library.validators.extend(library.Draft202012Validator, timed)

    def _in_time(self, check: Any, *arguments: Any) -> Any:
        self.seconds_left()
        return check(*arguments)

    def _multiple_of(self, validator: Any, step: float, value: Any, node: Node) -> Iterator[Any]:
        """In decimal, since 0.07 is no multiple of 0.01 in binary."""
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield self.error(f"{value} is not a multiple of {step}")

    def _pattern(self, validator: Any, pattern: str, value: Any, node: Node) -> Iterator[Any]:
        if isinstance(value, str) and not self.matches(pattern, value):
            yield self.error(f"{value!r:.80} does not match {pattern!r:.80}")

    def _pattern_properties(self, validator: Any, schemas: dict[str, Node], value: Any, node: Node) -> Iterator[Any]:
        for key in value if isinstance(value, dict) else ():
            for pattern, schema in schemas.items():
                if self.matches(pattern, key):
                    yield from validator.descend(value[key], schema, path=key)

    def _is_listed(self, node: Node, key: str) -> bool:
        patterns = node.get("patternProperties", ())
        return key in node.get("properties", ()) or any(self.matches(pattern, key) for pattern in patterns)

    def _additional_properties(self, validator: Any, schema: Node, value: Any, node: Node) -> Iterator[Any]:
        for key in value if isinstance(value, dict) else ():
            if not self._is_listed(node, key):
                yield from validator.descend(value[key], schema, path=key)

    def _evaluated_keys(self, node: Node, value: dict[str, Any]) -> set[str]:
        """Those that the node speaks of, itself or through its parts that the value fits."""
        if "additionalProperties" in node:
            return set(value)
        parts = [*node.get("allOf", ()), *node.get("anyOf", ()), *node.get("oneOf", ())]
        parts += [part for key, part in node.get("dependentSchemas", {}).items() if key in value]
        if "if" in node:
            taken = ("if", "then") if self.fits(node["if"], value) else ("else",)
            parts += [node[keyword] for keyword in taken if keyword in node]
        keys = {key for key in value if self._is_listed(node, key)}
        for part in parts:
            if self.fits(part, value):
                keys |= set(value) if "unevaluatedProperties" in part else self._evaluated_keys(part, value)
        return keys

    def _unevaluated_properties(self, validator: Any, schema: Node, value: Any, node: Node) -> Iterator[Any]:
        if isinstance(value, dict):
            for key in sorted(value.keys() - self._evaluated_keys(node, value)):
                yield from validator.descend(value[key], schema, path=key)


def violation(schema: Schema, value: Any) -> str | None:
    """Why a value does not fit a schema, or None if it does. A `format` is not checked."""
    root = root_node(schema)
    try:
        error = next(Checker(MAX_SECONDS).errors(root, value), None)
    except TimeoutError:
        return f"it could not be checked in {MAX_SECONDS:g} s; a pattern may backtrack too much"
    except RecursionError:
        return "it could not be checked, since it or the schema's references nest too deeply"
    if error is None:
        return None
    if error.validator == "not" and not error.validator_value:
        return f"{error.json_path:.100} is not allowed"
    return f"{error.json_path:.100} breaks {error.validator}: {error.message:.200}"
