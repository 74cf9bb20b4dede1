"""Seeded random constraints, judged by `jsonschema`, `re` and `regex`."""

import itertools
import json
import os
import random
import re
import uuid

import jsonschema
import numpy as np
import pytest
import regex

import keras_samplers as ks
from keras_samplers.constraints.schema.formats import FORMATS
from tests.support.schemas import random_schema, random_value
from tests.support.tables import JSON_TOKENS, Walker

CASES = range(int(os.environ.get("PROPERTY_CASES", 20)))
Validator = jsonschema.Draft202012Validator
pytestmark = pytest.mark.filterwarnings("ignore:.* is left out")


def walks(constraint, count, seed=0):
    """Up to `count` random texts that the constraint's token table allows."""
    walker = Walker(constraint, JSON_TOKENS)
    rng = np.random.default_rng(seed)
    return [text for _ in range(count) if (text := walker.walk(rng)) is not None]


def try_to_build(schema):
    """The schema's constraint, or `None` if it is refused."""
    try:
        return ks.JsonSchema(schema, max_depth=2)
    except ValueError:
        return None


@pytest.mark.parametrize("seed", CASES)
def test_all_that_a_schema_allows_is_valid(seed):
    rng = random.Random(seed)
    checked = 0
    for schema in (random_schema(rng) for _ in range(8)):
        if constraint := try_to_build(schema):
            texts = walks(constraint, 15, seed)
            assert all(map(constraint.matches, texts))
            others = (json.dumps(random_value(rng)) for _ in range(200))
            is_valid = Validator(schema).is_valid
            for text in {*texts, *filter(constraint.matches, set(others))}:
                assert is_valid(json.loads(text)), (schema, text)
                checked += 1
    assert checked


def reorderings(value):
    """Copies of `value` with the properties of each object in every order."""
    if isinstance(value, list):
        return map(list, itertools.product(*map(reorderings, value)))
    if not isinstance(value, dict):
        return [value]
    return (
        dict(zip(names, members, strict=True))
        for names in itertools.permutations(value)
        for members in itertools.product(*(reorderings(value[name]) for name in names))
    )


@pytest.mark.parametrize("seed", CASES)
def test_a_valid_value_is_allowed_in_some_order(seed):
    rng = random.Random(seed)
    for schema in (random_schema(rng, 2, logic=False) for _ in range(10)):
        # Validators disagree on what these match, and undeclared names may repeat.
        if re.search(r"\\[wWD]|\$|minProperties", json.dumps(schema)):
            continue
        constraint = try_to_build(schema)
        is_valid = Validator(schema).is_valid
        for value in (random_value(rng) for _ in range(100)):
            if is_valid(value):
                texts = map(json.dumps, reorderings(value))
                assert constraint, (schema, value)
                assert any(map(constraint.matches, texts)), (schema, value)


UUID_VERSIONS = {f"uuid{version}": version for version in range(1, 9)}


@pytest.mark.parametrize(("name", "version"), UUID_VERSIONS.items())
def test_a_uuid_has_its_version(name, version):
    texts = walks(ks.JsonSchema({"type": "string", "format": name}), len(CASES))
    assert {uuid.UUID(json.loads(text)).version for text in texts} == {version}


@pytest.mark.parametrize(
    "name", sorted(set(FORMATS) - {"ip-address", "host-name", *UUID_VERSIONS})
)
def test_formats_are_valid(name):
    assert name in Validator.FORMAT_CHECKER.checkers
    texts = walks(ks.JsonSchema({"type": "string", "format": name}), 8 * len(CASES))
    assert len(texts) > 40
    if "iri" in name:  # Their checker's time grows steeply with a text's length.
        texts = [text for text in texts if len(text) <= 80][:20]
        assert len(texts) == 20
    for text in texts:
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
            rng.choice([name, f"exclusive{name.title()}"])
            for name in ("minimum", "maximum")
        ]
        bounds = rng.sample([*zip(names, (low, high), strict=True)], rng.randint(1, 2))
        schema = {"type": kind, **dict(bounds)}
        constraint = try_to_build(schema)
        is_valid = Validator(schema).is_valid
        near = [
            float(np.nextafter(float(bound), direction))
            for bound in (low, high)
            for direction in (-1e99, 1e99)
        ]
        near += [round(bound) + step for bound in (low, high) for step in (-1, 0, 1)]
        for value in (low, high, *near, *(number() for _ in range(50))):
            is_tiny = 0 < abs(value) < 1e-300
            if (kind == "number" or isinstance(value, int)) and not is_tiny:
                text = json.dumps(value)
                allowed = constraint is not None and constraint.matches(text)
                assert allowed == is_valid(value), (schema, value)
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
        oracle = regex.compile(greedy, regex.ASCII)
        tokens = rng.sample(TEXTS[1:40], 12)
        walker = Walker(ks.Regex(pattern), [x.encode() for x in tokens])
        positions = [(walker.start, "")]
        for position, text in itertools.islice(positions, 30):
            expected = [oracle.fullmatch(text)]
            expected += [oracle.fullmatch(text + x, partial=True) for x in tokens]
            assert [*walker.allowed(position)] == [*map(bool, expected)], (
                pattern,
                text,
            )
            # On longer texts the oracle backtracks for minutes.
            for token in np.flatnonzero(expected[1:]) if len(text) < 4 else ():
                positions.append(
                    (walker.after(position, token + 1), text + tokens[token])
                )


@pytest.mark.parametrize("seed", CASES)
def test_anchors_act_as_in_python(seed):
    rng = random.Random(seed)
    atoms = ["a", "b", "[ab]", "é", "", "^", "$"]
    for pattern in (random_regex(rng, 3, atoms) for _ in range(20)):
        searched = try_to_build({"type": "string", "pattern": pattern})
        for text in TEXTS:
            allowed = searched is not None and searched.matches(json.dumps(text))
            assert allowed == bool(re.search(pattern, text)), (pattern, text)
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
    positions = {"": walker.start}
    for text in sorted(beginnings):
        if text in positions:
            expected = [text in valid, *(text + x in beginnings for x in tokens)]
            assert [*walker.allowed(positions[text])] == expected, text
            for token in np.flatnonzero(expected[1:]):
                positions[text + tokens[token]] = walker.after(
                    positions[text], token + 1
                )
    assert len(positions) > 5


@pytest.mark.parametrize("seed", CASES)
def test_any_regex_gives_a_constraint_or_a_value_error(seed):
    rng = random.Random(seed)
    outcomes = set()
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

    def spoil(part):
        if rng.random() < 0.04:
            return rng.choice([*odd, random_value(rng)])
        if isinstance(part, dict):
            more = {rng.choice(keys): rng.choice(odd)} if rng.random() < 0.3 else {}
            return {key: spoil(value) for key, value in part.items()} | more
        return [*map(spoil, part)] if isinstance(part, list) else part

    schemas = (json.dumps(spoil(random_schema(rng, 2))) for _ in range(40))
    constraints = [try_to_build(schema) for schema in schemas]
    assert None in constraints
    assert any(constraints)
