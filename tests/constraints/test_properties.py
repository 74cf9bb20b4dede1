"""Seeded random constraints, judged by `jsonschema`, `re` and `regex`."""

import itertools
import json
import os
import random
import re

import jsonschema
import numpy as np
import pytest
import regex

import keras_samplers as ks
from keras_samplers.constraints.schema.formats import FORMATS
from tests.support.schemas import random_schema, random_value
from tests.support.tables import JSON_TOKENS, Walker

CASES = range(int(os.environ.get("PROPERTY_CASES", 10)))
Validator = jsonschema.Draft202012Validator


def walks(constraint, count, seed=0):
    walker, rng = Walker(constraint, JSON_TOKENS), np.random.default_rng(seed)
    return [text for _ in range(count) if (text := walker.walk(rng)) is not None]


def built(schema):
    """`None` if it is refused."""
    try:
        return ks.JsonSchema(schema, max_depth=2)
    except ValueError:
        return None


@pytest.mark.parametrize("seed", CASES)
def test_all_that_a_schema_allows_is_valid(seed):
    rng, checked = random.Random(seed), 0
    for schema in (random_schema(rng) for _ in range(8)):
        if constraint := built(schema):
            texts = walks(constraint, 15, seed)
            assert all(map(constraint.matches, texts))
            others = (json.dumps(random_value(rng)) for _ in range(200))
            for text in (*texts, *filter(constraint.matches, others)):
                assert Validator(schema).is_valid(json.loads(text)), (schema, text)
                checked += 1
    assert checked


def spellings(value):
    """With the properties of each object in every order."""
    if isinstance(value, list):
        return map(list, itertools.product(*map(spellings, value)))
    if not isinstance(value, dict):
        return [value]
    return (
        dict(zip(names, own, strict=True))
        for names in itertools.permutations(value)
        for own in itertools.product(*(spellings(value[x]) for x in names))
    )


@pytest.mark.parametrize("seed", CASES)
def test_a_valid_value_is_allowed_in_some_order(seed):
    rng = random.Random(seed)
    for schema in (random_schema(rng, 2, logic=False) for _ in range(10)):
        constraint, text = built(schema), json.dumps(schema)
        # Validators disagree on what these match, and undeclared names may repeat.
        if re.search(r"\\[wWD]|\$|minProperties", text):
            continue
        for value in (random_value(rng) for _ in range(100)):
            if Validator(schema).is_valid(value):
                texts = map(json.dumps, spellings(value))
                assert constraint, (schema, value)
                assert any(map(constraint.matches, texts)), (schema, value)


@pytest.mark.parametrize("name", sorted(set(FORMATS) - {"ip-address", "host-name"}))
def test_formats_are_valid(name):
    assert name in Validator.FORMAT_CHECKER.checkers
    texts = walks(ks.JsonSchema({"type": "string", "format": name}), 8 * len(CASES))
    assert len(texts) > 40
    for text in texts[: 20 if "iri" in name else None]:  # Its check is slow.
        Validator.FORMAT_CHECKER.check(json.loads(text), name)


@pytest.mark.parametrize("seed", CASES)
def test_a_range_allows_the_numbers_in_it_and_no_others(seed):
    rng = random.Random(seed)

    def number():
        size = rng.choice([0, 1, 1, 10, 1000, 1e-6, 1e20]) * rng.uniform(-9, 9)
        return rng.choice([round(size), round(size, 2), float(f"{size:.0e}"), size])

    for kind in ("integer", "number") * 3:
        low, high = sorted([number(), number()])
        names = [
            rng.choice([x, f"exclusive{x.title()}"]) for x in ("minimum", "maximum")
        ]
        bounds = rng.sample([*zip(names, (low, high), strict=True)], rng.randint(1, 2))
        schema = {"type": kind, **dict(bounds)}
        constraint, is_valid = built(schema), Validator(schema).is_valid
        near = [
            float(np.nextafter(float(x), y)) for x in (low, high) for y in (-1e99, 1e99)
        ]
        near += [round(x) + step for x in (low, high) for step in (-1, 0, 1)]
        for x in (low, high, *near, *(number() for _ in range(50))):
            if (kind == "number" or isinstance(x, int)) and not 0 < abs(x) < 1e-300:
                allowed = constraint is not None and constraint.matches(json.dumps(x))
                assert allowed == is_valid(x), (schema, x)
        for text in walks(constraint, 30, seed) if constraint else ():
            assert is_valid(json.loads(text)), (schema, text)


def random_regex(rng, depth, atoms):
    if not depth or rng.random() < 0.15:
        return rng.choice(atoms)
    first, second = (random_regex(rng, depth - 1, atoms) for _ in range(2))
    count = rng.choice(["*", "+", "?", "{2}", "{1,3}", "{3,}", "*?"])
    return rng.choice(
        [first + second] * 2 + [f"({first}|{second})", f"({first}){count}"]
    )


ATOMS = ["a", "b", "é", "[ab]", "[^a]", ".", r"\w", r"\W", "", "(?i:A)"]
TEXTS = ["".join(x) for n in range(5) for x in itertools.product("abé", repeat=n)]


@pytest.mark.parametrize("seed", CASES)
def test_the_mask_equals_brute_force(seed):
    rng = random.Random(seed)
    for pattern in (random_regex(rng, 3, ATOMS) for _ in range(10)):
        greedy = pattern.replace("*?", "*")  # Partial matches of lazy ones are wrong.
        oracle, tokens = regex.compile(greedy, regex.ASCII), rng.sample(TEXTS[1:40], 12)
        walker = Walker(ks.Regex(pattern), [x.encode() for x in tokens])
        places = [(walker.start, "")]
        for place, text in itertools.islice(places, 30):
            expected = [oracle.fullmatch(text)]
            expected += [oracle.fullmatch(text + x, partial=True) for x in tokens]
            assert [*walker.allowed(place)] == [*map(bool, expected)], (pattern, text)
            # On longer texts the oracle backtracks for minutes.
            for token in np.flatnonzero(expected[1:]) if len(text) < 4 else ():
                places.append((walker.after(place, token + 1), text + tokens[token]))


@pytest.mark.parametrize("seed", CASES)
def test_anchors_act_as_in_python(seed):
    rng, atoms = random.Random(seed), ["a", "b", "[ab]", "é", "", "^", "$"]
    for pattern in (random_regex(rng, 3, atoms) for _ in range(20)):
        searched = built({"type": "string", "pattern": pattern})
        for text in TEXTS:
            found = searched is not None and searched.matches(json.dumps(text))
            assert found == bool(re.search(pattern, text)), (pattern, text)
        if matched := [x for x in TEXTS if re.fullmatch(pattern, x)]:
            assert [*filter(ks.Regex(pattern).matches, TEXTS)] == matched, pattern


@pytest.mark.parametrize("pattern", ["", "^a*bbb$", "^(ab|bbba)+$"])
@pytest.mark.parametrize("lengths", [(0, 4), (2, 5)])
def test_the_length_counter_leaves_exactly_what_can_be_completed(pattern, lengths):
    limits = dict(zip(("minLength", "maxLength"), lengths, strict=True))
    item = {"type": "string", "pattern": pattern or "^[ab]*$", **limits}
    words = ["".join(x) for n in range(7) for x in itertools.product("ab", repeat=n)]
    words = list(filter(Validator(item).is_valid, words))
    valid = {f'["{x}","{y}"]' for x in words for y in words}
    beginnings = {x[:n] for x in valid for n in range(len(x) + 1)}
    tokens = ["a", "b", "ab", "bbb", '["', '["a', 'b","a', '","', 'a"]', '","aaaaaa"]']
    schema = {"type": "array", "items": item, "minItems": 2, "maxItems": 2}
    walker = Walker(ks.JsonSchema(schema), [x.encode() for x in tokens])
    places = {"": walker.start}
    for text in sorted(beginnings):
        if text in places:
            expected = [text in valid, *(text + x in beginnings for x in tokens)]
            assert [*walker.allowed(places[text])] == expected, text
            for token in np.flatnonzero(expected[1:]):
                places[text + tokens[token]] = walker.after(places[text], token + 1)
    assert len(places) > 5


@pytest.mark.parametrize("seed", CASES)
def test_any_regex_gives_a_constraint_or_a_value_error(seed):
    rng, outcomes = random.Random(seed), set()
    parts = [*"ab()[]{}|*+?^$.\\-,:=!<>#1é\ud800", "(?", "(?i)", "{2}", "{9,1}", r"\b"]
    parts += [r"\1", r"\x", r"\N{", r"\U00110000", "(?P<a>", "{99999999999}", "(?L)"]
    for _ in range(200):
        try:
            ks.Regex("".join(rng.choices(parts, k=rng.randrange(7))))
            outcomes.add("built")
        except ValueError:
            outcomes.add("refused")
    assert len(outcomes) == 2


@pytest.mark.parametrize("seed", CASES)
def test_any_schema_gives_a_constraint_or_a_value_error(seed):
    rng = random.Random(seed)
    keys = [
        "$ref",
        "$id",
        "id",
        "$schema",
        "$defs",
        "$anchor",
        "format",
        "const",
        "type",
    ]
    keys += ["items", "additionalItems", "dependencies", "required", "enum", "maxItems"]
    odd = ["#", "#/items", "#/a/0", "#a", "a.json", "http://[", "(", "\ud800", 10**400]
    odd += [float("nan"), 1e308, -1, [[]], {"$ref": "#"}, {"not": {"$ref": "#"}}]
    odd += ["http://json-schema.org/draft-04/schema#", "date", {"a": {"$id": 1}}]

    def spoil(x):
        if rng.random() < 0.04:
            return rng.choice([*odd, random_value(rng)])
        if isinstance(x, dict):
            more = {rng.choice(keys): rng.choice(odd)} if rng.random() < 0.3 else {}
            return {k: spoil(own) for k, own in x.items()} | more
        return [*map(spoil, x)] if isinstance(x, list) else x

    found = [built(json.dumps(spoil(random_schema(rng, 2)))) for _ in range(40)]
    assert None in found
    assert any(found)
