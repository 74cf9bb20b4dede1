import datetime
import enum
import json
import math
import socket
import sys
from typing import Literal

import jsonschema
import pydantic
import pytest

import keras_samplers as ks
from keras_samplers.arguments import size_limits

TEXT = {"type": "string"}
INTEGER = {"type": "integer"}
NUMBER = {"type": "number"}
LARGEST = sys.float_info.max
LOOK_AHEAD = TEXT | {"pattern": "(?=a)"}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
TREE = {"type": "array", "items": {"$ref": "#"}}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def formatted(name):
    return {"type": "string", "format": name}


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ({"type": ["integer", "null"]}, [1, None, 1.5, "1", True]),
        (
            {"enum": [1, "a", [1], {"b": None}]},
            [1, 1.0, True, "a", [1], [True], {"b": None}, {}],
        ),
        ({"const": False}, [False, 0]),
        (
            record(a=TEXT) | {"additionalProperties": INTEGER},
            [{"a": "", "b": 1}, {"a": "", "b": ""}, {}],
        ),
        (
            {"prefixItems": [TEXT], "items": INTEGER, "maxItems": 2},
            [[], ["", 1], [1], ["", 1, 1]],
        ),
        (DRAFT_4 | {"items": [TEXT], "additionalItems": False}, [[""], ["", ""]]),
        (DRAFT_4 | {"minimum": 1, "exclusiveMinimum": True}, [1, 1.5, 2]),
        (NUMBER | {"maximum": 1e308}, [1e308, 1.1e308, 0.5, -1.7e308, 10**309]),
        (NUMBER | {"exclusiveMinimum": -LARGEST}, [-LARGEST, -1.7e308, LARGEST]),
        ({"minimum": 1e308}, [1e308, 9e307, 10**309]),
        ({"exclusiveMinimum": LARGEST}, [LARGEST, 1, None]),
        ({"minimum": -(10**400), "maximum": math.inf}, [-(10**401), 1, 1e308]),
        ({"minimum": math.inf}, [10**309, None]),
        ({"enum": [1e308]}, [1e308, 1]),
        ({"multipleOf": 7}, [0, 14, -49, 15, 14.0, 7.5]),
        ({"minLength": 2, "maxLength": 32767}, ["a", "😀é", "a" * 32767, "a" * 32768]),
        (
            {"anyOf": [TEXT | {"maxLength": 2}, {"enum": ["abcd"]}]},
            ["ab", "abc", "abcd"],
        ),
        ({"oneOf": [INTEGER, {"type": "number", "minimum": 2}]}, [1, 2, 2.5, 1.5]),
        (
            {"oneOf": [record(a=TEXT), record(b=TEXT)]},
            [{"a": ""}, {"b": ""}, {"a": "", "b": ""}],
        ),
        ({"oneOf": [formatted("ipv4"), formatted("ipv6")]}, ["1.2.3.4", "::1", "1"]),
        (
            {"allOf": [record(a=TEXT), record(b=INTEGER)]},
            [{"a": "", "b": 1}, {"a": ""}],
        ),
        (TEXT | {"not": {"enum": ["a"]}}, ["a", "ab", ""]),
        ({"if": {"minimum": 5}, "then": {"multipleOf": 2}}, [3, 6, 7]),
        (
            {"dependentRequired": {"a": ["b"]}},
            [{"a": 1}, {"a": 1, "b": 1}, {"b": 1}, 1],
        ),
        (
            {"patternProperties": {"^x": TEXT}, "additionalProperties": False},
            [{"xy": ""}, {"x": 1}, {"y": ""}],
        ),
        (
            {"$defs": {"a/b": TEXT}, "$ref": "#/$defs/a~1b", "maxLength": 1},
            ["a", "ab", 1],
        ),
        (
            {"$defs": {"a": TEXT | {"$anchor": "b"}}, "items": {"$ref": "#b"}},
            [[""], [1]],
        ),
        ({"$id": "urn:a", "$defs": {"b": TEXT}, "$ref": "urn:a#/$defs/b"}, ["", 1]),
        (TREE, [[[], [[]]], [1]]),
        (
            formatted("date"),
            ["2024-02-29", "2023-02-29", "1900-02-29", "2000-02-29", "2024-04-31"],
        ),
        (
            formatted("date-time"),
            ["2024-01-31T23:59:59.5+01:00", "2024-01-31T23:59:59"],
        ),
        (formatted("email") | {"maxLength": 12}, ["a.b@c-d.org", "a.b@c-d.co.uk", "a"]),
        (
            formatted("uri") | {"maxLength": 2083},
            ["https://a.org:8080/b?c=%20#d", "a b", "/a"],
        ),
        (formatted("colour") | {"x-note": {"uniqueItems": True}}, ["red", 1]),
    ],
)
def test_it_agrees_with_the_jsonschema_library(schema, values):
    cls = jsonschema.validators.validator_for(schema)
    expected = [*map(cls(schema, format_checker=cls.FORMAT_CHECKER).is_valid, values)]
    assert set(expected) == {True, False}
    for style in ({}, {"separators": (",", ":"), "ensure_ascii": False}):
        texts = (json.dumps(value, **style) for value in values)
        assert [*map(ks.JsonSchema(schema).matches, texts)] == expected


def test_a_length_counts_characters_however_they_are_spelled():
    matches = ks.JsonSchema(TEXT | {"maxLength": 1}).matches
    assert all(map(matches, [r'"\n"', r'"\u00e9"', '"é"', r'"\ud83d\ude00"', r'"\/"']))
    assert not any(map(matches, ['"\t"', r'"\q"', '"ab"', r'"\ud83d"', b'"\xc3"']))


def test_a_declared_name_cannot_come_again_in_disguise():
    matches = ks.JsonSchema(record(a=INTEGER)).matches
    assert matches('{"a": 1, "ab": ""}')
    assert not any(map(matches, ['{"a": 1, "a": ""}', r'{"a": 1, "\u0061": ""}']))


def test_whitespace_is_bounded():
    assert not any(map(ks.JsonSchema({}).matches, [" 1", "1\n", "[1,  2]", "{\n}"]))


class Size(enum.Enum):
    SMALL = "small"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    size: Size


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    born: datetime.date | None = None


class Owner(pydantic.BaseModel):
    age: int = pydantic.Field(gt=0, le=120)
    pets: list[Cat | Dog] = pydantic.Field(max_length=2)
    best: Cat | Dog = pydantic.Field(discriminator="kind")
    place: tuple[float, float]
    counts: dict[str, int]
    parent: "Owner | None" = None


def test_a_pydantic_class():
    cat = Cat(size="small")
    dog = Dog(born="2020-02-29")
    child = Owner(age=1, pets=[cat, dog], best=dog, place=(1e-9, 2), counts={"a": 1})
    text = child.model_copy(update={"parent": child}).model_dump_json()
    matches = ks.JsonSchema(Owner).matches
    assert matches(text)
    assert not matches(text.replace('"age":1', '"age":0'))


@pytest.mark.parametrize("depth", [0, 2])
def test_max_depth(depth):
    for schema, most in (({}, depth), (TREE, depth + 1)):
        matches = ks.JsonSchema(schema, max_depth=depth).matches
        assert [matches("[" * n + "]" * n) for n in range(1, 6)] == [
            n <= most for n in range(1, 6)
        ]


def test_additional_properties_can_be_left_out_everywhere():
    schema = record(a=record(b=INTEGER))
    texts = ['{"a": {"b": 1}}', '{"a": {"b": 1, "c": 1}}', '{"a": {"b": 1}, "c": 1}']
    assert all(map(ks.JsonSchema(schema).matches, texts))
    closed = ks.JsonSchema(schema, additional_properties=False)
    assert [*map(closed.matches, texts)] == [True, False, False]


@pytest.mark.parametrize(
    ("keywords", "value"),
    [
        ({"uniqueItems": True}, [1, 1]),
        ({"contains": TEXT}, [1]),
        ({"pattern": "(?=a)"}, "b"),
        ({"multipleOf": 0.01}, 0.005),
        ({"minProperties": 3}, {}),
    ],
)
def test_what_cannot_be_enforced_is_refused_or_ignored_with_a_warning(keywords, value):
    named = f"`{next(iter(keywords))}` at #/properties/a cannot be enforced"
    with pytest.raises(ValueError, match=named):
        ks.JsonSchema(record(a=keywords))
    for _ in range(2):  # The second comes from the cache.
        with pytest.warns(UserWarning, match=named):
            lenient = ks.JsonSchema(record(a=keywords), strict=False)
    assert lenient.matches(json.dumps({"a": value}))


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("schema", "allowed", "blocked"),
    [
        ({"anyOf": [NUMBER, LOOK_AHEAD]}, 1, "b"),
        ({"oneOf": [NUMBER, LOOK_AHEAD]}, 1, "b"),
        ({"anyOf": [NUMBER, {"type": "object", "minProperties": 3}]}, 1, {}),
        ({"anyOf": [NUMBER, {"$ref": "#/$defs/a"}], "$defs": {"a": LOOK_AHEAD}}, 1, ""),
        ({"anyOf": [NUMBER, {"anyOf": [record(a=LOOK_AHEAD)]}]}, 1, {"a": "b"}),
        # What meets the branch that is left out still counts against a `oneOf`.
        ({"oneOf": [{}, LOOK_AHEAD]}, 1, "a"),
        ({"oneOf": [{}, {"type": "array", "not": {"uniqueItems": True}}]}, 1, [1, 1]),
        (
            {"oneOf": [record(a={"const": 1}), record(a={"const": 2}, b=LOOK_AHEAD)]},
            {"a": 1},
            {"a": 2, "b": "b"},
        ),
    ],
)
def test_a_branch_that_cannot_be_enforced_is_left_out(schema, allowed, blocked, strict):
    with pytest.warns(UserWarning, match=r"the branch #/\w+Of/1 is left out") as caught:
        matches = ks.JsonSchema(schema, strict=strict).matches
    assert len(caught) == 1
    assert matches(json.dumps(allowed))
    assert not matches(json.dumps(blocked))


@pytest.mark.parametrize(
    "schema",
    [
        {"anyOf": [LOOK_AHEAD]},
        TEXT | {"anyOf": [NUMBER, LOOK_AHEAD]},
        {"anyOf": [TEXT, {"$ref": "#/allOf/0"}], "allOf": [LOOK_AHEAD]},
        {"not": {"anyOf": [NUMBER, LOOK_AHEAD | {"minLength": 2}]}},
    ],
)
def test_a_branch_that_is_needed_is_not_left_out(schema):
    with pytest.raises(ValueError, match=r"`pattern` at #.* cannot be enforced"):
        ks.JsonSchema(schema)
    with pytest.warns(UserWarning, match="cannot be enforced"):
        assert ks.JsonSchema(schema, strict=False).matches('"b"')


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (False, "Nothing satisfies.*`false`"),
        (
            record(a=INTEGER | {"minimum": 2, "maximum": 1}),
            "'a' is required.*`minimum`, `maximum` at #/properties/a",
        ),
        (TEXT | {"pattern": "^aaa", "maxLength": 2}, "Nothing satisfies.*`pattern`"),
        ({"enum": []}, "Nothing satisfies.*`enum`"),
        (record(a={"$ref": "#"}), "deeper than `max_depth`"),
        ({"$ref": "#"}, "`\\$ref` to itself"),
        ({"$ref": "#/$defs/a"}, "must point to a part of this schema"),
        ({"type": "text"}, "`type` at # must be among"),
        ({"items": {"required": True}}, "`required` at #/items must be a list"),
        ('{"type": ', "not valid JSON"),
        ('{"items": ' * 65 + "{}" + "}" * 65, "at most 64"),
    ],
)
def test_an_error_names_its_cause(schema, message):
    with pytest.raises(ValueError, match=message):
        ks.JsonSchema(schema)


def test_a_reference_opens_no_file_and_no_address(tmp_path, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    (path := tmp_path / "a.json").write_text("{}")
    for target in (path.as_uri(), str(path), "https://example.invalid/a.json"):
        with pytest.raises(ValueError, match="no file or address is opened"):
            ks.JsonSchema({"$ref": target})


@pytest.mark.parametrize(
    "part",
    [
        {"maxItems": 10**6, "type": "array"},
        {"minLength": 10**9},
        {"pattern": "a[ab]{40}$"},
        {"multipleOf": 10**9 + 7, "type": "integer"},
    ],
)
def test_too_large_a_schema_names_the_part_to_loosen(part, monkeypatch):
    monkeypatch.setattr(size_limits, "CONSTRAINT_STATES", 5000)
    named = f"Loosen `{next(iter(part))}` at #/properties/b"
    with pytest.raises(ValueError, match=named):
        ks.JsonSchema(record(a={"type": "array", "maxItems": 2}, b=part), max_depth=1)


def test_many_long_strings_need_few_states():
    strings = {"type": "array", "items": TEXT | {"maxLength": 100}, "maxItems": 15}
    constraint = ks.JsonSchema(strings)
    assert len(constraint._automaton.complete) < 500
    assert constraint.matches(json.dumps(["é" * 100] * 15))
    assert not constraint.matches(json.dumps(["é" * 100] * 14 + ["é" * 101]))
