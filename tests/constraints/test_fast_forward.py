"""`fast_forward=True`, beside brute force over all the texts of a constraint."""

import itertools
import os
import pickle

import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.constraints.token_table import table_for
from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.datatypes import table_layout as layout

STOP = 0


def spellings(constraint, tokens, first_bytes=None, stop_ids=(STOP,)):
    """Every list of tokens that the table allows up to a stop. Id 0 is special."""
    vocabulary = Vocabulary([b"", *map(str.encode, tokens)], first_bytes)
    token_table = table_for(constraint, vocabulary, stop_ids)
    table = np.empty_like(token_table.array)
    token_table.write(table)

    def walk(state):
        for token, name in enumerate(["", *tokens]):
            entry = table[table[state + layout.ROW] + table[layout.COLUMNS + token]]
            if entry == layout.BANNED:
                continue
            if token == STOP:
                yield ()
            elif token not in stop_ids:
                edge = state + layout.FIRST_EDGE + 2 * (entry // layout.STATUSES)
                yield from ((name, *rest) for rest in walk(table[edge]))

    return set(walk(table[layout.FIRST if first_bytes else layout.START]))


def expected_spellings(texts, tokens, written=""):
    """The rule of the manual, for a vocabulary that has each letter."""
    rests = [text[len(written) :] for text in texts if text.startswith(written)]
    forced = os.path.commonprefix(rests)  # noqa: RUF071
    longest = max((x for x in tokens if forced.startswith(x)), key=len, default="")
    expected = {()} if "" in rests else set()
    for token in tokens:
        if len(token) >= len(longest) and any(x.startswith(token) for x in rests):
            endings = expected_spellings(texts, tokens, written + token)
            expected |= {(token, *ending) for ending in endings}
    return expected


@pytest.mark.parametrize("seed", range(30))
def test_forced_text_has_its_longest_tokens_and_no_text_is_lost(seed):
    rng = np.random.default_rng(seed)

    def words(count, shortest, longest):
        sizes = rng.integers(shortest, longest + 1, count)
        return {"".join(rng.choice(list("abc"), size)) for size in sizes}

    texts = {"".join(x) for x in itertools.product(words(2, 0, 4), words(2, 1, 5))}
    tokens = sorted({*"abc", *words(20, 2, 4)})
    actual = spellings(ks.Choice(sorted(texts), fast_forward=True), tokens)
    assert actual == expected_spellings(texts, tokens)
    assert {"".join(x) for x in actual} == texts


def test_a_token_may_run_past_the_forced_text():
    constraint = ks.Regex("so (a|b)", fast_forward=True)
    actual = spellings(constraint, ["s", "o", "so", " ", "a", "b", " a"])
    assert actual == {("so", " ", "a"), ("so", " ", "b"), ("so", " a")}


def test_the_longest_token_is_passed_over_if_it_leads_to_a_dead_end():
    constraint = ks.Choice(["abc"], fast_forward=True)
    assert spellings(constraint, ["a", "ab", "bc"]) == {("a", "bc")}


def test_a_stop_token_is_not_the_spelling_of_a_text():
    constraint = ks.Choice(["ab"], fast_forward=True)
    assert spellings(constraint, ["a", "b", "ab"], stop_ids=(STOP, 3)) == {("a", "b")}


def test_a_text_may_begin_with_a_token_whose_space_is_dropped():
    constraint = ks.Choice(["abc"], fast_forward=True)
    tokens = [" ", " abc", "a", "ab", "c"]
    assert spellings(constraint, tokens, {1: b"", 2: b"abc"}) == {(" abc",)}
    assert spellings(constraint, tokens) == {("ab", "c")}


@pytest.mark.parametrize(
    ("cls", "argument"),
    [(ks.Regex, "ab"), (ks.Choice, ["ab"]), (ks.JsonSchema, {"const": "ab"})],
)
def test_the_setting_is_checked_and_kept(cls, argument):
    constraint = cls(argument, fast_forward=True)
    assert constraint.fast_forward
    assert not cls(argument).fast_forward
    assert constraint != cls(argument)
    assert pickle.loads(pickle.dumps(constraint)) == constraint
    assert ks.deserialize(ks.serialize(constraint)) == constraint
    assert repr(constraint).endswith(", fast_forward=True)")
    with pytest.raises(TypeError, match="Received: fast_forward='yes'"):
        cls(argument, fast_forward="yes")
