"""A JSON Schema of any draft, brought into the one form that the grammar and the check both read.

That form is draft 2020-12 without annotations. Each reference is replaced by its target, so the nodes may form cycles.
`const` is an `enum`, `type` is a list, and `true` and `false` are the nodes {} and {"not": {}}.
"""

from collections.abc import Callable
from typing import Any

from ggml_cy._base.errors import ArgumentError
from ggml_cy._base.locks import import_dependency
from ggml_cy.text.schemas import Schema

TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
COUNTS = (
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minContains",
    "maxContains",
    "minProperties",
    "maxProperties",
)
BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
WITH_ONE_SCHEMA = (
    "items",
    "contains",
    "additionalProperties",
    "propertyNames",
    "not",
    "if",
    "then",
    "else",
    "unevaluatedItems",
    "unevaluatedProperties",
)
WITH_LIST = ("allOf", "anyOf", "oneOf", "prefixItems")
WITH_MAP = ("properties", "patternProperties", "dependentSchemas")
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


class Node(dict[str, Any]):
    """One schema. It is known by its identity, since its content may be endless."""

    __hash__, __eq__, __ne__ = object.__hash__, object.__eq__, object.__ne__  # type: ignore[assignment]

    def __repr__(self) -> str:
        shown = {key: value for key, value in self.items() if key not in (*WITH_ONE_SCHEMA, *WITH_LIST, *WITH_MAP)}
        return f"{shown!r:.100}"


ANYTHING = Node()
NOTHING = Node({"not": ANYTHING})


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_count(value: Any) -> bool:
    return _is_number(value) and value >= 0 and value % 1 == 0


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


# The keywords that hold no schema: what each must be, and the test for that.
PLAIN: dict[str, tuple[str, Callable[[Any], bool]]] = {
    **dict.fromkeys(COUNTS, ("a count", _is_count)),
    **dict.fromkeys(BOUNDS, ("a number", _is_number)),
    **dict.fromkeys(("pattern", "format"), ("text", lambda value: isinstance(value, str))),
    "multipleOf": ("a positive number", lambda value: _is_number(value) and value > 0),
    "type": (f"among {', '.join(TYPES)}", lambda value: _is_names(value) and set(value) <= set(TYPES)),
    "enum": ("a list", lambda value: isinstance(value, list)),
    "required": ("a list of names", _is_names),
    "uniqueItems": ("true or false", lambda value: isinstance(value, bool)),
    "dependentRequired": (
        "lists of names",
        lambda value: isinstance(value, dict) and all(map(_is_names, value.values())),
    ),
}


def _expect(is_so: bool, keyword: str, wanted: str, value: object) -> None:
    if not is_so:
        raise ArgumentError(f"the schema's {keyword} must be {wanted}, got {value!r:.60}")


def _in_latest_draft(given: Schema) -> Schema:
    """Also reads OpenAPI's `nullable` and `discriminator`. A keyword that is null counts as absent."""
    schema = {key: value for key, value in given.items() if value is not None}
    also: list[Schema] = []
    if "const" in given:
        also.append({"enum": [given["const"]]})
    if isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"]]
    if schema.get("nullable") is True and isinstance(schema.get("type"), list):
        schema["type"] = [*schema["type"], "null"]
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.get("additionalItems", True)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("dependencies"), dict):
        for name, needed in schema["dependencies"].items():
            also.append({"dependentRequired" if isinstance(needed, list) else "dependentSchemas": {name: needed}})

    if isinstance(schema.get("required"), bool):  # draft 3's, which is read with the object around it
        del schema["required"]
    if isinstance(schema.get("properties"), dict):
        for name, one in schema["properties"].items():
            if isinstance(one, dict) and one.get("required") is True:
                also.append({"required": [name]})
    # Pydantic does not list a tag with a default as required, but cannot pick the member of a union without it.
    if isinstance(tag := schema.get("discriminator"), dict) and "propertyName" in tag:
        also.append({"required": [tag["propertyName"]]})

    if also and isinstance(schema.get("allOf", []), list):
        schema["allOf"] = [*schema.get("allOf", []), *also]
    return schema


class _Reader:
    """It works from a list, since references can form chains of any length."""

    def __init__(self, root: Schema) -> None:
        self.library = import_dependency("referencing")
        drafts = import_dependency("referencing.jsonschema")
        self.draft = drafts.specification_with(str(root.get("$schema")), default=drafts.DRAFT202012)
        self.nodes: dict[int, tuple[Schema, Node]] = {}  # by the id of the schema, which is kept alive
        self.waiting: list[tuple[Schema, Node, Any]] = []

    def node(self, schema: object, resolver: Any, keyword: str) -> Node:
        if isinstance(schema, bool):
            return ANYTHING if schema else NOTHING
        if not isinstance(schema, dict):
            raise ArgumentError(f"the schema's {keyword} must hold schemas, got {schema!r:.60}")
        if id(schema) not in self.nodes:
            self.nodes[id(schema)] = schema, Node()
            self.waiting.append((*self.nodes[id(schema)], resolver))
        return self.nodes[id(schema)][1]

    def _part(self, schema: object, resolver: Any, keyword: str) -> Node:
        if isinstance(schema, dict) and isinstance(schema.get("$id"), str):
            resolver = resolver.in_subresource(self.draft.create_resource(schema))
        return self.node(schema, resolver, keyword)

    def _target(self, reference: object, resolver: Any, keyword: str) -> Node:
        try:
            found = resolver.lookup(reference)
        except (self.library.exceptions.Unresolvable, AttributeError, TypeError, ValueError):  # it trusts its input
            raise ArgumentError(
                f"schema cannot be enforced: its {keyword} {reference!r:.80} is no part of it, and nothing is fetched"
            ) from None
        return self.node(found.contents, found.resolver, keyword)

    def fill(self, given: Schema, node: Node, resolver: Any) -> None:
        schema = _in_latest_draft(given)
        for key, value in schema.items():
            if key in PLAIN:
                wanted, test = PLAIN[key]
                _expect(test(value), key, wanted, value)
                node[key] = int(value) if key in COUNTS else value
            elif key in WITH_ONE_SCHEMA:
                node[key] = self._part(value, resolver, key)
            elif key in WITH_LIST:
                _expect(isinstance(value, list), key, "a list", value)
                node[key] = [self._part(one, resolver, key) for one in value]
            elif key in WITH_MAP:
                _expect(isinstance(value, dict), key, "an object", value)
                node[key] = {name: self._part(one, resolver, key) for name, one in value.items()}
        for key in REFERENCES:
            if key in schema:
                node["allOf"] = [self._target(schema[key], resolver, key), *node.get("allOf", [])]


def root_node(schema: Schema) -> Node:
    reader = _Reader(schema)
    try:  # an empty registry retrieves nothing
        resolver = reader.library.Registry().resolver_with_root(reader.draft.create_resource(schema))
        root = reader.node(schema, resolver, "root")
        while reader.waiting:
            reader.fill(*reader.waiting.pop())
    except ArgumentError:
        raise
    except (AttributeError, TypeError, ValueError) as error:
        raise ArgumentError(f"the schema has an $id that is not valid: {error!s:.100}") from None
    return root
