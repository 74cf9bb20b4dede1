import json
import pickle

import keras
import pytest

import keras_samplers as ks
from keras_samplers.arguments import size_limits
from keras_samplers.constraints import token_table
from keras_samplers.constraints.vocabulary import Vocabulary

ORDERED = {"properties": {"b": {"const": 1}, "a": {"const": 2}}, "required": ["a", "b"]}


@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        (ks.Regex("é+"), "éé"),
        (ks.Choice(["a.", "é"]), "a."),
        (ks.JsonSchema(ORDERED, max_depth=1, strict=False), '{"b": 1, "a": 2}'),
    ],
)
def test_a_constraint_is_serializable(constraint, text):
    config = json.loads(json.dumps(ks.serialize(constraint), sort_keys=True))
    copies = ks.deserialize(config), keras.saving.deserialize_keras_object(config)
    for copy in (*copies, pickle.loads(pickle.dumps(constraint))):
        assert (copy, hash(copy)) == (constraint, hash(constraint))
        assert copy.matches(text)
        assert not copy.matches(text + "x")
    with pytest.raises(TypeError, match="a sampler's name"):
        ks.get(config)


def test_a_bound_constraint_is_serializable():
    processor = ks.Regex("ab?").bind([None, b"a", b"b"], stop_token_ids=4)
    config = keras.saving.serialize_keras_object(processor)
    released_config = config | {"module": "keras_samplers.constraints.bound"}
    copies = map(keras.saving.deserialize_keras_object, (config, released_config))
    for copy in (*copies, pickle.loads(pickle.dumps(processor))):
        assert copy.get_config() == processor.get_config()
        assert copy._token_table == processor._token_table


def test_classes_are_ascii_and_the_match_is_full():
    classes = ks.Regex(r"\d\w\s")
    assert classes.matches("1a ")
    assert not any(map(classes.matches, ["\u0661a ", "1é ", "1a\xa0"]))
    dot = ks.Regex("a.$")
    assert dot.matches("a😀")
    assert not any(map(dot.matches, ["a\n", "ab\n", b"a\xff", "a\ud800"]))


@pytest.mark.parametrize(
    ("cls", "argument", "message"),
    [
        (ks.Regex, "(a", "missing \\)"),
        (ks.Regex, "a(?=b)", "look-around"),
        (ks.Regex, r"\ba", "word boundary"),
        (ks.Regex, r"(a)\1", "back-reference"),
        (ks.Regex, "[[:alpha:]]", "nested set"),
        (ks.Regex, "a^b", "no text matches"),
        (ks.Regex, "(" * 2000 + ")" * 2000, "nested too deeply"),
        (ks.Regex, "[ab]*a[ab]{40}", "too large"),
        (ks.Regex, b"a", "a string"),
        (ks.Choice, [], "not empty"),
        (ks.Choice, "yes", "a list of strings"),
        (ks.Choice, ["a" * 6000], "5,000 states; use fewer or shorter ones"),
        (ks.Choice, [1], "a list of strings"),
        (ks.JsonSchema, int, "a Pydantic class"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_names_its_cause(cls, argument, message, monkeypatch):
    monkeypatch.setattr(size_limits, "CONSTRAINT_STATES", 5000)
    with pytest.raises((TypeError, ValueError), match=message):
        cls(argument)


def test_tables_are_built_once_and_the_oldest_are_dropped(monkeypatch):
    def table(pattern):
        vocabulary = Vocabulary([b"x", b"y", b"z"])
        return token_table.table_for(ks.Regex(pattern), vocabulary, []).array

    x_table = table("x")
    y_table = table("y")
    monkeypatch.setattr(size_limits, "CACHED_TABLE_BYTES", 2 * x_table.nbytes)
    assert table("x") is x_table
    table("z")
    assert table("x") is x_table
    assert table("y") is not y_table
