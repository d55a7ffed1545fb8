"""Tools described in fewer of JSON Schema's forms, for templates that fail on the others.

These templates turn a schema into Python or TypeScript. What is taken out of a schema goes into its description.
"""

import json
from typing import Any


def _plain(given: Any) -> dict[str, Any]:
    schema = dict(given) if isinstance(given, dict) else {}
    moved = {}
    if not isinstance(schema.get("type", ""), str):
        moved["type"] = schema.pop("type")
    if not isinstance(schema.get("default", ""), str):
        moved["default"] = schema.pop("default")
    if isinstance(schema.get("items"), list):
        moved["items"] = schema.pop("items")
    notes = [f"({key}: {json.dumps(value, ensure_ascii=False)})" for key, value in moved.items()]
    schema["description"] = " ".join([str(schema.get("description") or ""), *notes]).strip()

    if schema.get("type") == "object":
        schema.setdefault("properties", {})
        if not schema["properties"]:
            schema.setdefault("additionalProperties", {})
    if isinstance(schema.get("properties"), dict):
        schema["properties"] = {name: _plain(one) for name, one in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = _plain(schema["items"])
    for key in ("anyOf", "oneOf"):
        if isinstance(schema.get(key), list):
            schema[key] = [_plain(one) for one in schema[key]]
    return schema


def plain_tools(tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        tool | {"function": tool["function"] | {"parameters": _plain(tool["function"]["parameters"])}} for tool in tools
    ]
