"""`Concat` and `Until`, beside brute force over all short texts."""

import functools
import itertools
import json
import pickle
import re

import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.constraints.token_table import table_for
from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.datatypes import table_layout as layout
from tests.constraints.test_fast_forward import spellings
from tests.support.tables import BYTES, Walker

SPECIAL = "S"  # The text of a special token.


def random_parts(rng, letters):
    def word(shortest, longest):
        return "".join(rng.choice(list(letters), rng.integers(shortest, longest + 1)))

    kinds = [
        lambda: ks.Until(word(1, 3)),
        lambda: word(0, 2),
        lambda: ks.Choice([word(0, 2).replace(SPECIAL, "a") for _ in range(2)]),
        lambda: ks.Regex(str(rng.choice(["a*", "(ab)+", "b?a", "[ab]*b"]))),
    ]
    return [kinds[0](), kinds[rng.integers(4)]()][:: rng.choice([1, -1])]


def is_match(parts, text):
    """Tries every way to share `text` out among `parts`."""
    if not parts:
        return not text
    return any(
        part_matches(parts[0], text[:end]) and is_match(parts[1:], text[end:])
        for end in range(len(text) + 1)
    )


def part_matches(part, text):
    if isinstance(part, ks.Until):
        free_text, marker, rest = text.partition(part.marker)
        return bool(marker) and not rest and SPECIAL not in free_text
    if isinstance(part, ks.Regex):
        return bool(re.fullmatch(part.pattern, text))
    return text in (part.choices if isinstance(part, ks.Choice) else [part])


@functools.cache
def all_texts(with_special):
    letters, longest = ("ab" + SPECIAL, 9) if with_special else ("ab", 11)
    products = (itertools.product(letters, repeat=n) for n in range(longest + 1))
    return ["".join(x) for x in itertools.chain.from_iterable(products)]


@pytest.mark.parametrize("with_special", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_masks_equal_brute_force(seed, with_special):
    rng = np.random.default_rng(seed)
    parts = random_parts(rng, "ab" + SPECIAL * with_special)
    valid = {text for text in all_texts(with_special) if is_match(parts, text)}
    prefixes = {text[:end] for text in valid for end in range(len(text) + 1)}
    tokens = ["", SPECIAL, "a", "b", "ab", "ba", "bb"]
    vocabulary = Vocabulary(
        [b"", b"", *map(str.encode, tokens[2:])], special_ids={SPECIAL: 1}
    )
    constraint = ks.Concat(*parts)
    token_table = table_for(constraint, vocabulary, [0])
    table = np.empty_like(token_table.array)
    token_table.write(table)
    # Each text that is checked can be completed within six more letters.
    longest_checked = len(all_texts(with_special)[-1]) - 6

    def check(state, text):
        for token, name in enumerate(tokens):
            if len(text + name) > longest_checked:
                continue
            entry = table[table[state + layout.ROW] + table[layout.COLUMNS + token]]
            expected = text + name in (prefixes if token else valid)
            assert (entry != layout.BANNED) == expected, (parts, text, name)
            if expected and token:
                edge = state + layout.FIRST_EDGE + 2 * (entry // layout.STATUSES)
                check(table[edge], text + name)

    check(table[layout.START], "")
    if not with_special:
        assert {text for text in all_texts(False) if constraint.matches(text)} == valid


def test_a_token_may_hold_the_end_of_a_marker_and_what_follows():
    tokens = ["<", "/", ">", "x</", "/>y", "/>n", ">>", "y"]
    walker = Walker(ks.Concat(ks.Until("</>"), "y"), [x.encode() for x in tokens])
    position = walker.after(walker.start, 1)
    allowed = [
        x for x, ok in zip(tokens, walker.allowed(position)[1:], strict=True) if ok
    ]
    assert allowed == ["<", "/", ">", "x</", "/>y", ">>", "y"]


def test_free_text_is_valid_utf8_and_no_token_can_imitate_a_special_one():
    constraint = ks.Until("é")
    assert constraint.matches("🦊é")
    assert not constraint.matches(b"\xff\xc3\xa9")
    vocabulary = Vocabulary([b"", b"\xff\xf8\xff", *BYTES], special_ids={"<s>": 0})
    token_table = table_for(ks.Concat("<s>"), vocabulary, [])
    table = token_table.array
    row = table[table[layout.START] + layout.ROW]
    entries = table[row + table[layout.COLUMNS :][: len(vocabulary)]]
    assert np.flatnonzero(entries != layout.BANNED).tolist() == [0]


def test_a_stop_token_may_only_end_a_constraint():
    vocabulary = Vocabulary([b"", b"a"], special_ids={"</s>": 0})
    table = table_for(ks.Until("</s>"), vocabulary, [0])
    assert (table.stop_ids, table.special_ids) == (frozenset(), (0,))
    with pytest.raises(ValueError, match=r"goes on after '</s>'.*`stop_token_ids`"):
        table_for(ks.Concat(ks.Until("</s>"), "a"), vocabulary, [0])


@pytest.mark.parametrize("before", ["=", ks.Until("="), ks.Regex('[="a]*')], ids=repr)
def test_a_schema_keeps_its_length_limit(before):
    word = ks.JsonSchema({"type": "string", "minLength": 1, "maxLength": 3})
    constraint = ks.Concat(before, word, ",", word)
    for first, second in itertools.product(range(5), repeat=2):
        text = f'="{"é" * first}","{"é" * second}"'
        assert constraint.matches(text) == (0 < first < 4 and 0 < second < 4)


def test_fast_forward_holds_for_the_parts_that_ask_for_it():
    def spelled(*parts, **options):
        return spellings(ks.Concat(*parts, **options), ["a", "b", "ab"])

    fast = ks.Choice(["ab"], fast_forward=True)
    assert len(spelled("ab", "ab")) == 4
    assert spelled("ab", fast) == {("a", "b", "ab"), ("ab", "ab")}
    assert spelled(ks.Concat(fast), "ab") == {("ab", "a", "b"), ("ab", "ab")}
    assert spelled("ab", ks.Choice(["ab"]), fast_forward=True) == {("ab", "ab")}


def test_both_are_stored_like_other_constraints():
    inner = ks.Concat(ks.Regex("a+", fast_forward=True), ks.Choice(["b"]))
    schema = ks.JsonSchema({"type": "null"})
    for constraint, text in [
        (ks.Concat(ks.Until("."), "\n", inner, schema, fast_forward=True), ".\nabnull"),
        (ks.Until("."), "a."),
    ]:
        config = json.loads(json.dumps(ks.serialize(constraint)))
        for copy in (ks.deserialize(config), pickle.loads(pickle.dumps(constraint))):
            assert copy == constraint
            assert hash(copy) == hash(constraint)
            assert copy.matches(text)
    assert ks.Concat("a", "b") != ks.Concat("b", "a")
    assert repr(ks.Concat(ks.Until("."), "a")) == "Concat(Until('.'), 'a')"


def test_a_bound_one_is_a_processor():
    constraint = ks.Concat(ks.Until("ab"), "c")
    processor = constraint.bind([None, b"a", b"b", b"c"], stop_token_ids=[0])
    sampler = ks.deserialize(ks.serialize(ks.RandomSampler(processors=[processor])))
    for history, expected in [([1], [0, 1, 1, 1]), ([3, 1, 2], [0, 0, 0, 1])]:
        probabilities = sampler.distribution([0.0] * 4, history=history)
        assert [x > 0 for x in probabilities] == list(map(bool, expected))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ks.Concat(), "at least one"),
        (lambda: ks.Concat(["a", "b"]), "each as an argument of its own"),
        (lambda: ks.Concat("a", None), "parts=None"),
        (lambda: ks.Concat("\ud800"), "valid Unicode"),
        (lambda: ks.Concat.from_config({"parts": [{"Nope": {}}]}), "one of the keys"),
        (lambda: ks.Until(""), "1 to 256 characters"),
        (lambda: ks.Until(["a"]), "must be a string"),
    ],
)
def test_an_error_names_its_cause(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
