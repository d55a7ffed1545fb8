"""The models here are random, so whatever is valid in their output is the constraint's work."""

import dataclasses
import datetime
import enum
import json
import pickle
import re
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
from oracles import need
from support import python, saying

import ggml_cy as gg

Word = Annotated[str, {"maxLength": 5}]
Digit = Annotated[int, {"minimum": 0, "maximum": 9}]


class Colour(enum.Enum):
    RED, BLUE = "red", "blue"


class Pet(TypedDict):
    kind: Literal["cat", "dog"]
    age: NotRequired[Digit]


@dataclasses.dataclass
class Person:
    name: Word
    born: datetime.date
    colour: Colour
    pets: Annotated[list[Pet], {"maxItems": 2}]
    place: tuple[Digit, bool]
    friend: "Person | None" = None


PROMPTS = [f"Person {i}" for i in range(12)]


def test_a_dataclass(model):
    for result in model.generate(PROMPTS, schema=Person, max_tokens=None, seed=1):
        person = result.parsed
        assert type(person) is Person and len(person.name) <= 5 and type(person.born) is datetime.date
        assert person.colour in Colour and type(person.place) is tuple and isinstance(person.friend, Person | None)
        assert all(pet["kind"] in ("cat", "dog") and pet.keys() <= {"kind", "age"} for pet in person.pets)
    assert pickle.loads(pickle.dumps(result)).parsed == person


def test_a_pydantic_model(model):
    pydantic = need("pydantic")

    class Line(pydantic.BaseModel):
        count: int = pydantic.Field(ge=1, le=3)

    class Order(pydantic.BaseModel):
        lines: list[Line] = pydantic.Field(min_length=1, max_length=2)

    assert all(type(result.parsed.lines[0]) is Line for result in model.generate(PROMPTS, schema=Order))
    assert model.generate("a", schema=tuple[Line, Order]).parsed[0].count in (1, 2, 3)


def test_a_json_schema(model):
    schema = {"type": "object", "properties": {"n": {"enum": [1, "two"]}}, "required": ["n"]}
    assert {json.dumps(result.parsed) for result in model.generate(PROMPTS, schema=schema, temperature=5)} <= {
        '{"n": 1}',
        '{"n": "two"}',
    }


def test_a_union_gives_the_member_that_fits(model):
    kind = list[float | Pet | Colour | str]
    result = model.generate("a", schema=kind, **saying(model, '[1, {"kind": "cat"}, "red", "green"]'))
    assert result.parsed == [1.0, {"kind": "cat"}, Colour.RED, "green"] and type(result.parsed[0]) is float


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"regex": r"[a-c]{2}/[0-9]{1,3} 日本"}, r"[a-c]{2}/[0-9]{1,3} 日本"),
        ({"choices": ["yes", "yes, but", ' "no"\n', "🙂"]}, 'yes|yes, but| "no"\n|🙂'),
        ({"grammar": 'root ::= item ("," item){1,2}\nitem ::= [x-z]'}, "[x-z](,[x-z]){1,2}"),
        ({"grammar": 'start: "(" DIGIT ")"\nDIGIT: /[0-9]/'}, r"\([0-9]\)"),
    ],
)
def test_patterns(model, options, pattern):
    results = model.generate(PROMPTS, seed=2, **options)
    assert all(re.fullmatch(pattern, result.parsed) for result in results)
    assert "".join(model.stream(PROMPTS[0], seed=2, speculate=False, **options)) == results[0].text


def test_sentencepiece_keeps_its_spaces(tiny_gguf, tmp_path):
    file = gg.GGUF(tiny_gguf)
    metadata = {key: value for key, value in file.typed_metadata().items() if not key.startswith("tokenizer.")}
    words = ["▁", "▁a", "a", "b", "▁b", *(f"w{i}" for i in range(136))]
    metadata["tokenizer.ggml.tokens"] = ["<unk>", "<s>", "</s>", *(f"<0x{i:02X}>" for i in range(256)), *words]
    metadata |= {"tokenizer.ggml.model": "llama", "tokenizer.ggml.token_type": [2, 3, 3, *[6] * 256, *[1] * 141]}
    gg.write_gguf(tmp_path / "model.gguf", file.tensors, metadata)
    model = gg.load(tmp_path / "model.gguf")
    for prompt in ("", "a"):
        for text in (" a b", "a b", "b é"):
            assert model.generate(prompt, choices=[text]).text == text
    ids = model.tokenizer.encode("a b")
    logits = model.next_logits(ids[:-1]).astype(float)
    assert model.score("a", [" b"]) == pytest.approx([logits[ids[-1]] - need("numpy").logaddexp.reduce(logits)])


def test_output_that_is_cut_short_says_so(model):
    result = model.generate("a", schema=Person, max_tokens=4)
    assert result.finish_reason == "length"
    with pytest.raises(gg.StateError, match="cut short by max_tokens"):
        _ = result.parsed
    exact = model.generate("a", choices=["x"], max_tokens=1)
    assert (exact.parsed, exact.finish_reason) == ("x", "eos")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": {"type": "text"}}, "type must be among"),
        ({"schema": {"type": "integer", "minimum": 3, "maximum": 2}}, "cannot be enforced"),
        ({"schema": {"$ref": "other.json"}}, "cannot be enforced"),
        ({"schema": set[int]}, "no form in JSON"),
        ({"schema": Annotated[int, range(3)]}, "Annotated"),
        ({"regex": "(a"}, "regex cannot be enforced"),
        ({"regex": r"(a)\1"}, "regex cannot be enforced"),
        ({"grammar": "root ::= missing"}, "grammar"),
        ({"grammar": "start: missing"}, "grammar cannot be enforced"),
        ({"choices": []}, "choices"),
        ({"regex": "a", "choices": ["a"]}, "together"),
    ],
)
def test_what_cannot_be_enforced_raises_before_any_work(model, options, message):
    with pytest.raises(gg.Error, match=message):
        model.stream("a", **options)
    assert not model._scheduler.stats().n_steps


def test_a_prefill_must_fit(model):
    with pytest.raises(gg.ArgumentError, match="prefill"):
        model.chat([{"role": "user", "content": "Hi"}], choices=["yes"], prefill="no")


def test_a_matcher_that_was_interrupted_finds_its_place(model):
    options = {"schema": Person, "max_tokens": None, "seed": 5, "speculate": False}
    stream, pieces = model.stream("a", **options), []
    for piece in stream:
        pieces.append(piece)
        if stream._request.matcher:
            stream._request.matcher.place = None
    assert "".join(pieces) == model.generate("a", **options).text


def test_long_chains_do_not_overflow_the_stack(tiny_gguf):
    script = """if True:
        import sys, ggml_cy as gg
        model, n = gg.load(sys.argv[1]), 4000
        rules = "start: r0\\n" + "".join(f"r{i}: r{i + 1}\\n" for i in range(n)) + f'r{n}: "a"'
        links = {f"d{i}": {"items": {"$ref": f"#/$defs/d{i + 1}"}} for i in range(n)} | {f"d{n}": {}}
        print(model.generate("a", grammar=rules).text)
        model.generate("a", schema={"$ref": "#/$defs/d0", "$defs": links}, max_tokens=1)
        model.generate("a", schema={"anyOf": [{"const": i} for i in range(60_000)]})
    """
    done = python("-c", script, tiny_gguf)
    assert (done.returncode, done.stdout) == (1, "a\n") and "over the limit" in done.stderr


def test_many_choices(model):
    choices = [f"item {i}" for i in range(5000)]
    assert model.generate("a", choices=choices).text in choices
