"""JSON Schemas, against jsonschema, Pydantic and `re`: what a grammar gives must fit, and what fits must be allowed."""

import datetime
import enum
import ipaddress
import itertools
import json
import os
import pathlib
import random
import re
import uuid
from typing import Annotated, Literal

import numpy as np
import pytest
from oracles import need
from support import saying

import ggml_cy as gg
from ggml_cy.text import validation
from ggml_cy.text.grammars import json_grammar
from ggml_cy.text.schema_grammar import _byte_tokenizer, translation
from ggml_cy.text.schemas import schema_of
from ggml_cy.text.validation import violation

EFFORT = int(os.environ.get("GGML_CY_TEST_EFFORT", "1"))
END = 255
WEIGHTS = np.array([1.0] * 128 + [0.1] * 127 + [20])  # of the bytes, such that strings and lists end soon
WEIGHTS[list(b'"]}')], WEIGHTS[list(b"\\u@.:,/")] = 20, 4


def matcher_for(schema, strict=False):
    lark = json_grammar(schema, strict)["lark_grammar"]
    return need("llguidance").LLMatcher(_byte_tokenizer(), lark, log_level=0)


def allows(matcher, text):
    matcher = matcher.deep_copy()
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


def samples(matcher, count):
    """Random texts of the grammar. None may reach a dead end."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        walker, data = matcher.deep_copy(), bytearray()
        while len(data) < 400:
            totals = np.cumsum(WEIGHTS * (np.frombuffer(walker.compute_logit_bias(), np.uint8)[:256] > 0))
            assert not walker.is_error(), data
            if (byte := int(totals.searchsorted(rng.random() * totals[-1], "right"))) == END:
                yield data.decode()
                break
            data.append(byte)
            walker.consume_token(byte)


def spellings(value):
    escaped = json.dumps(value)
    in_capitals = re.sub(r"\\u(....)", lambda found: f"\\u{found[1].upper()}", escaped)
    return [json.dumps(value, ensure_ascii=False), escaped, in_capitals]


def text(**keywords):
    return {"type": "string", **keywords}


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


# ---- Escapes

NAME = 'José 你🙂\n"\\'


@pytest.mark.parametrize(
    ("schema", "value", "others"),
    [
        (text(), NAME, []),
        (text(minLength=len(NAME), maxLength=len(NAME)), NAME, [NAME[1:], NAME + "🙂"]),
        (text(pattern="^[^,è😀]+$"), NAME, ["è", "😀", ","]),
        (text(pattern=r"^\p{Lu}\p{Ll}+$", maxLength=4), "Éo𐐨ï", ["éo", "É×", "Éo𐐀"]),
        ({"enum": [NAME, "Ana"]}, NAME, ["Josè"]),
        ({"const": {NAME: [NAME, 1]}}, {NAME: [NAME, 1]}, [{NAME: [NAME]}]),
        (record(NAME, **{NAME: text()}), {NAME: NAME}, [{}]),
        (record(é={"type": "null"}) | {"additionalProperties": text()}, {"è": "è"}, [{"é": "è"}]),
    ],
)
def test_a_letter_may_be_escaped(schema, value, others):
    matcher = matcher_for(schema, strict=True)
    assert all(allows(matcher, one) for one in spellings(value))
    assert not any(allows(matcher, one) for other in others for one in spellings(other))


def test_escapes_give_only_valid_text(model):
    matcher = matcher_for(text())
    assert allows(matcher, r'"\/\u0027\b"')
    assert not any(allows(matcher, f'"{one}"') for one in (r"\ud83d", r"\ude42\ud83d", r"\ud83da", r"\x41", "\n"))
    assert model.generate("a", schema=str, **saying(model, json.dumps(NAME))).parsed == NAME


def test_an_escape_does_not_get_a_listed_key_past_its_schema():
    matcher = matcher_for(record(a={"type": "null"}) | {"additionalProperties": text()})
    assert allows(matcher, r'{"\u0062": ""}') and not allows(matcher, r'{"\u0061": ""}')


def test_numbers_are_finite():
    matcher = matcher_for({"type": "number"})
    starts = ("0", "-1", "1.7976931348623157", "1.8", "9.99")
    for number in map("".join, itertools.product(starts, ("", "e-999", "E+07", "e307", "e308", "e309", "e1000"))):
        if not number.startswith("0e"):
            assert allows(matcher, number) == np.isfinite(float(number)), number


# ---- Patterns


def random_pattern(rng, depth=0):
    def item():
        kind = rng.random()
        if kind < 0.15:
            return rng.choice(["^", "$", "$", r"\b"])
        if kind < 0.3 and depth < 2:
            return f"({rng.choice(['?=', '?!', '?!'])}{random_pattern(rng, depth + 1)})"
        atom = rng.choice(["a", "b", "é", ".", "[^a]", "[a-é]", r"\d", r"[\W1]", '"'])
        if kind < 0.45 and depth < 2:
            atom = f"({rng.choice(['', '?:'])}{random_pattern(rng, depth + 1)})"
        return atom + rng.choice(["", "", "", "*", "+?", "?", "{2}", "{0,2}"])

    options = ["".join(item() for _ in range(rng.randint(1, 3))) for _ in range(rng.choice([1, 1, 2]))]
    return "|".join("^" * (depth == 0 and rng.random() < 0.5) + option for option in options)


def test_random_patterns():
    rng, n_exact = random.Random(0), 0
    for _ in range(100 * EFFORT):
        pattern = random_pattern(rng)
        schema = {"type": ["string", "null"], "pattern": pattern}
        matcher, is_exact = matcher_for(schema), not translation(json.dumps(schema)).unenforced
        checker = validation.Checker(60)
        n_exact += is_exact
        for _ in range(30):
            value = "".join(rng.choices('aabé1"', k=rng.randint(0, 4)))
            fits = bool(re.search(pattern, value, re.ASCII))
            assert checker.matches(pattern, value) == fits, (pattern, value)
            if fits or is_exact:
                assert allows(matcher, rng.choice(spellings(value))) == fits, (pattern, value)
    assert n_exact > 50 * EFFORT


@pytest.mark.parametrize(
    ("pattern", "fitting", "others"),
    [
        (r"^\d\w$", ["1_"], ["٣a", "1é", "1a\n"]),
        (r"^[\w-.]+\/[.-\d][^]$", ["a-./-\n"], ["a//a", ",/.a"]),
        (r"^\u{1F642}\ud83d\ude42\x41\cJ{a}]$", ["🙂🙂A\n{a}]"], ["🙂"]),
        (r"(?i)^(?P<word>[[:alpha:]]é)(?-i:x)\z", ["aÉx", "Béx"], ["aéX", "1éx"]),
        ("(?x) ^ a + # many\n b $", ["aab"], ["a b"]),
        (r"^(?!^[-+.]*$)[+-]?\d*\.?\d*$", ["-.5"], ["", "-."]),
    ],
)
def test_the_syntax_of_patterns(pattern, fitting, others):
    matcher = matcher_for(text(pattern=pattern), strict=True)
    for value in fitting + others:
        assert allows(matcher, json.dumps(value)) == (value in fitting), value
        assert (violation(text(pattern=pattern), value) is None) == (value in fitting), value


# ---- Whole schemas


def random_schema(rng, depth=0):
    def part():
        return random_schema(rng, depth + 1)

    def names():
        return sorted(rng.sample("abc", rng.randint(0, 2)))

    small = [None, True, 0, 1, 2.5, "a", "é", [], [1], {"a": 1}]
    keywords = {
        "type": lambda: rng.sample(["null", "boolean", "integer", "number", "string", "array", "object"], 2),
        "enum": lambda: rng.sample(small, 4),
        "pattern": lambda: rng.choice(["^a", "é$"]),
        "required": names,
        "multipleOf": lambda: rng.choice([2, 3, 0.5]),
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {"a": ["b"]},
    }
    for name in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"):
        keywords[name] = lambda: rng.choice([-1, 0, 1, 2.5])
    for name in ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"):
        keywords[name] = lambda: rng.randint(0, 3)
    if depth < 2:
        for name in ("items", "additionalProperties", "propertyNames", "unevaluatedProperties", "not", "contains"):
            keywords[name] = part
        for name in ("anyOf", "oneOf", "allOf", "prefixItems"):
            keywords[name] = lambda: [part(), part()]
        keywords["properties"] = lambda: {name: part() for name in names()}
        keywords["patternProperties"] = lambda: {pattern: part() for pattern in rng.sample(["^a", "b", "."], 2)}
    if depth and rng.random() < 0.15:
        return rng.choice([True, False])
    schema = {name: keywords[name]() for name in rng.sample(sorted(keywords), rng.randint(1, 5 - 2 * depth))}
    return schema if depth else schema | {"type": rng.choice(["object", "object", "array", "string", "number"])}


def random_value(rng, depth=0):
    kind = rng.random() if depth < 2 else 1
    if kind < 0.25:
        return [random_value(rng, depth + 1) for _ in range(rng.randint(0, 3))]
    if kind < 0.55:
        return {key: random_value(rng, depth + 1) for key in rng.sample("abc", rng.randint(0, 3))}
    return rng.choice([None, True, -1, 0, 1, 2, 6, 2.5, "", "a", "é", "abé"])


def test_random_schemas():
    jsonschema, rng, n_valid = need("jsonschema"), random.Random(0), 0
    for _ in range(150 * EFFORT):
        schema = random_schema(rng)
        is_valid, values = jsonschema.Draft202012Validator(schema).is_valid, [random_value(rng) for _ in range(12)]
        for value in values[:3]:
            assert (violation(schema, value) is None) == is_valid(value), (schema, value)
        try:
            matcher = matcher_for(schema)
        except gg.ArgumentError:
            matcher = None
        for value in filter(is_valid, values):
            is_free = not re.search(
                "'(properties|patternProperties|required|enum)'", str(schema)
            )  # these fix the keys or their order
            if is_free or "{" not in str(value):
                assert matcher and allows(matcher, json.dumps(value)), (schema, value)
        for sample in samples(matcher, 4) if matcher else ():
            if not translation(json.dumps(schema)).unenforced and not re.search(r"\d{15}|\d[eE][-+]?\d{3}", sample):
                assert is_valid(json.loads(sample)), (schema, sample)  # floats would round those that are left out
                n_valid += 1
    assert n_valid > 200 * EFFORT


def test_what_pydantic_writes():
    pydantic = need("pydantic")
    Field = pydantic.Field

    class Cat(pydantic.BaseModel):
        kind: Literal["cat"] = "cat"

    class Dog(pydantic.BaseModel):
        kind: Literal["dog"] = "dog"
        puppy: "Dog | None" = None

    kinds = [
        *(pathlib.Path, bytes, pydantic.SecretStr, uuid.UUID, pydantic.UUID4, ipaddress.IPv4Address),
        *(ipaddress.IPv6Address, pydantic.IPvAnyAddress, pydantic.Base64Bytes, pydantic.AnyUrl),
        *(datetime.date, datetime.time, pydantic.AwareDatetime, tuple[int, str], dict[Literal["a", "b"], bool]),
        dict[enum.Enum("Side", {"LEFT": "left", "RIGHT": "right"}), bool],
        dict[Annotated[str, Field(pattern="^x[0-9]$")], bool],
        Annotated[Cat | Dog, Field(discriminator="kind")],
        Annotated[int, Field(ge=-(2**63), lt=2**64, multiple_of=7)],
        Annotated[float, Field(gt=0, le=1.7976931348623157e308)],
        Annotated[str, Field(pattern=r"^\pL{2}-\d$", examples=["ab-1"])],
    ]
    for kind in kinds:
        adapter = pydantic.TypeAdapter(kind)
        found = list(samples(matcher_for(adapter.json_schema(), strict=True), 6 * EFFORT))
        assert found, kind
        for sample in found:
            if not re.search(r'^"[^"/]*://', sample):  # hosts have limits of their own
                adapter.validate_json(sample)


def test_dates_are_those_of_the_calendar():
    matcher = matcher_for(text(format="date"))
    for year in (0, 1900, 2000, 2023, 2024):
        for month, day in itertools.product(range(14), (0, 1, 10, 28, 29, 30, 31, 32)):
            date = f"{year:04}-{month:02}-{day:02}"
            try:
                exists = bool(datetime.date.fromisoformat(date))
            except ValueError:
                exists = False
            assert allows(matcher, f'"{date}"') == exists, date


@pytest.mark.parametrize(
    ("schema", "fitting", "others"),
    [
        (text(format="colour", title="A", examples=[1], default=None, **{"x-note": {"type": 3}}), ["red"], [1]),
        (text(format="uri"), ["https://a.org:80/b?c=d%20#e", "urn:isbn:1", "http://[::1]/"], ["a b", "/b"]),
        (text(format="email"), ["o'neil+a@b-c.org"], ["a@b", "a..b@c.org"]),
        (text(format="duration"), ["P1DT2.5S", "P3W"], ["P", "PT"]),
        (text(format="time", pattern=r"^\d\d:\d\d$"), ["12:30"], ["12:30:00Z"]),
        (text(nullable=True), [None, ""], [1]),
        ({"type": "integer", "minimum": 0, "exclusiveMinimum": True}, [1], [0]),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, [1e-5, 1], [1e16, 5, -1e-5, 0]),
        ({"type": "number", "minimum": -50}, [-2.5e-7, 6.02e23], [-1e16]),
        ({"type": "integer", "minimum": -(2**63), "maximum": 2**60 - 1}, [-(2**62), 2**59], [2**60]),
        ({"type": "number", "multipleOf": 0.01}, [0.07], [0.075]),
        ({"items": [text()], "additionalItems": {"type": "null"}}, [["a", None]], [["a", "b"], [None]]),
        ({"properties": {"a": text(required=True)}}, [{"a": ""}], [{}]),
        (record(a=text(maxLength=1), b={"$ref": "#/properties/a"}), [{"b": "x"}], [{"b": "xy"}, {"c": 1}]),
        ({"$ref": "#t", "$defs": {"a": text(**{"$anchor": "t"})}}, [""], [1]),
        ({"$id": "urn:a", "$ref": "urn:b", "$defs": {"b": text(**{"$id": "urn:b"})}}, [""], [1]),
        ({"allOf": [record("a", a=text()), record(b=text())]}, [{"a": "", "b": ""}], [{"a": "", "c": ""}]),
        (record(a=text(), b=text()) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, [{"b": ""}], [{}]),
        (record(a=text(), b=text(), c=text()) | {"minProperties": 2, "maxProperties": 2}, [dict(a="", c="")], [{}]),
        (record(a={"not": {}}, b=text(pattern="^a$", minLength=2), c=text()), [{"c": ""}], [{"a": 1}]),
        ({"anyOf": [{"const": [1]}, {"items": {"enum": [1, 12]}}]}, [[1], [1, 12]], [[2]]),
        (record(a={"$ref": "#"}) | {"$schema": "http://json-schema.org/draft-07/schema#"}, [{"a": {}}], [{"a": 1}]),
    ],
)
def test_what_other_programs_write(schema, fitting, others):
    matcher = matcher_for(schema, strict=True)
    assert [value for value in fitting + others if allows(matcher, json.dumps(value))] == fitting
    assert not any(violation(schema, value) for value in fitting)
    assert not any(violation(schema, json.loads(sample)) for sample in samples(matcher, 3))


@pytest.mark.parametrize(
    ("keyword", "schema", "fitting", "broken"),
    [
        ("uniqueItems", {"items": {"type": "integer"}, "uniqueItems": True}, [1, 2], [1, 1]),
        ("contains", {"contains": text()}, [1, ""], [1]),
        ("not", {"not": {"type": "null"}}, 1, None),
        ("oneOf", {"oneOf": [{"type": "integer"}, {"minimum": 2}]}, 1, 3),
        ("pattern", text(pattern=r"^(.)\1$"), "aa", "ab"),
        ("dependentRequired", record(a=text()) | {"dependencies": {"a": ["b"]}}, {"a": "", "b": 1}, {"a": ""}),
        ("if|maximum", {"if": {"minimum": 5}, "then": {"maximum": 6}}, 6, 7),
        ("multipleOf", {"multipleOf": 1_000_003}, 2_000_006, 5),
    ],
)
def test_what_cannot_be_enforced_is_checked_afterwards(model, keyword, schema, fitting, broken):
    assert model.generate("a", schema=schema, **saying(model, json.dumps(fitting))).parsed == fitting
    result = model.generate("a", schema=schema, **saying(model, json.dumps(broken)))
    assert result.text == json.dumps(broken)
    with pytest.raises(gg.FormatError, match=f"breaks ({keyword})"):
        _ = result.parsed
    with pytest.raises(gg.ArgumentError, match=f"strict, but its ({keyword})"):
        model.stream("a", schema=schema, strict=True)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"$ref": "other.json#/a"}, "nothing is fetched"),
        ({"items": {"$ref": "#/$defs/missing"}}, "no part of it"),
        ({"$ref": 3}, "no part of it"),
        ({"type": "int"}, "type must be among"),
        ({"maxLength": -1}, "maxLength must be a count"),
        ({"properties": {"a": "string"}}, "properties must hold schemas"),
        (text(pattern="(a"), "not closed"),
        (text(pattern="((a{999}){999}){999}"), "repeats past the limit"),
        (text(pattern="(" * 5000), "within each other"),
        (record("a", a={"$ref": "#"}), "no value fits"),
    ],
)
def test_mistakes_are_named(schema, message):
    with pytest.raises(gg.ArgumentError, match=message):
        json_grammar(schema)


SLOW_PATTERN, SLOW_TEXT = r"^(a|a|aa)+\1$", "a" * 60 + "!"
DOUBLING = {str(i): {"anyOf": [{"$ref": f"#/$defs/{i + 1}"}] * 2} for i in range(50)} | {"50": False}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (text(pattern=SLOW_PATTERN), SLOW_TEXT),
        ({"additionalProperties": False, "patternProperties": {SLOW_PATTERN: {}}}, {SLOW_TEXT: 1}),
        ({"unevaluatedProperties": False, "patternProperties": {SLOW_PATTERN: {}}}, {SLOW_TEXT: 1}),
        ({"$ref": "#/$defs/0", "$defs": DOUBLING}, 1),
        ({"$ref": "#"}, 1),
    ],
)
def test_a_check_always_ends(monkeypatch, schema, value):
    monkeypatch.setattr(validation, "MAX_SECONDS", 0.1)
    assert "could not be checked" in violation(schema, value)


def test_nested_classes_of_one_name_keep_their_own_schemas():
    pydantic, jsonschema = need("pydantic"), need("jsonschema")
    first, second = (
        pydantic.create_model("Outer", item=(pydantic.create_model("Item", value=(kind, ...)), ...))
        for kind in (int, str)
    )
    validator = jsonschema.Draft202012Validator(schema_of(tuple[first, second]))
    assert validator.is_valid([{"item": {"value": 1}}, {"item": {"value": "a"}}])
    assert not validator.is_valid([{"item": {"value": "a"}}, {"item": {"value": "a"}}])
