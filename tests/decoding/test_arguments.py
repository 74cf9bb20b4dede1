import numpy as np
import pytest
from keras import ops

import keras_samplers as ks
from tests.support import toys

NEXT = toys.count_up()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"next": 3}, TypeError, "`next` must be a function"),
        ({"prompt": [1, 0]}, ValueError, r"\[batch, length\].*prompt.shape=\(2,\)"),
        (
            {"prompt": "hello"},
            TypeError,
            "token ids, not text.*Received: prompt='hello'",
        ),
        ({"prompt": [["a", "b"]]}, TypeError, "not text"),
        ({"prompt": [[1], [1, 2]]}, ValueError, "rows of one length"),
        ({"prompt": np.zeros((1, 0))}, ValueError, "at least one token"),
        ({"index": 9}, ValueError, "Received: index=9"),
        ({"index": -1}, ValueError, "Received: index=-1"),
        ({"mask": [[True]]}, ValueError, r"mask.shape=\(1, 1\)"),
        ({"stop_token_ids": ["a"]}, TypeError, "Received: stop_token_ids"),
        ({"stop_token_ids": [-1]}, ValueError, "Received: stop_token_ids"),
        ({"max_new_tokens": -1}, ValueError, "Received: max_new_tokens=-1"),
        ({"max_new_tokens": 1.5}, TypeError, "Received: max_new_tokens=1.5"),
        ({"max_new_tokens": [1, 2]}, ValueError, "one for each prompt"),
        ({"seed": [1, 2]}, ValueError, "one for each prompt"),
        ({"seed": "x"}, TypeError, "Received: seed='x'"),
        (
            {"next": lambda p, c, i: ops.zeros((1, 5))},
            TypeError,
            "must return `\\(logits",
        ),
        (
            {"next": lambda p, c, i: (ops.zeros((1, 3, 5)), None, c)},
            ValueError,
            r"logits.shape=\(1, 3, 5\)",
        ),
        (
            {"next": lambda p, c, i: (ops.zeros((4, 5)), None, c)},
            ValueError,
            "one row of logits for each",
        ),
        (
            {"next": lambda p, c, i: (ops.zeros((1, 5)), None, None), "cache": [0.0]},
            ValueError,
            "structure and dtypes",
        ),
        (
            {"next": toys.count_up(300), "prompt": np.ones((1, 3), "uint8")},
            ValueError,
            "wide enough for ids up to 299",
        ),
    ],
)
def test_decode_names_a_bad_argument(arguments, error, message):
    arguments = {"next": NEXT, "prompt": [[1, 0, 0]], "index": 1} | arguments
    with pytest.raises(error, match=message):
        ks.TopKSampler().decode(**arguments)


@pytest.mark.parametrize(
    ("prompt", "max_length", "error", "message"),
    [
        ([], 4, ValueError, "at least one token"),
        ([[1], []], 4, ValueError, "at least one token"),
        ([1, 2, 3], 2, ValueError, "longer than `max_length`.*max_length=2"),
        ("hello", 4, TypeError, "not text"),
        (np.ones((1, 1, 1), "int32"), 4, ValueError, r"prompt.shape=\(1, 1, 1\)"),
        ([1], 0, ValueError, "Received: max_length=0"),
        ([1], 2.5, TypeError, "Received: max_length=2.5"),
    ],
)
def test_the_short_form_names_a_bad_argument(prompt, max_length, error, message):
    with pytest.raises(error, match=message):
        ks.GreedySampler()(prompt, lambda ids, _: ops.one_hot(ids, 4), max_length)


def test_the_short_form_needs_logits_at_every_position():
    with pytest.raises(ValueError, match=r"\[batch, length, vocabulary\].*\(1, 4\)"):
        ks.GreedySampler()([1], lambda ids, _: ops.one_hot(ids[:, 0], 4), 3)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"logits": np.zeros((1, 2, 3))}, ValueError, r"logits.shape=\(1, 2, 3\)"),
        ({"logits": []}, ValueError, "logits.shape"),
        ({"logits": "text"}, TypeError, "not text"),
        (
            {"logits": [0.0, 1.0], "history": [2]},
            ValueError,
            "below the vocabulary size",
        ),
        ({"logits": [[0.0, 1.0]], "history": [[0], [1]]}, ValueError, "history.shape"),
    ],
)
def test_sample_names_a_bad_argument(arguments, error, message):
    with pytest.raises(error, match=message):
        ks.RandomSampler().sample(**arguments)


def test_a_plain_call_returns_only_one_sequence():
    with pytest.raises(ValueError, match="use `decode`"):
        ks.TopKSampler(num_return_sequences=2)(NEXT, [[1, 0]], index=1)


def test_a_search_has_no_single_step():
    with pytest.raises(TypeError, match="use `decode` for a search"):
        ks.BeamSampler().sample([0.0, 1.0])


def test_the_base_class_needs_its_hook():
    with pytest.raises(TypeError, match="must override `get_next_token"):
        ks.Sampler()(NEXT, [[1, 0]], index=1)


def test_a_cache_must_have_the_batch_first_to_follow_beams():
    with pytest.raises(ValueError, match=r"batch, 1, on axis 0.*\(7, 1\)"):
        ks.BeamSampler()(NEXT, [[1, 0]], cache=np.zeros((7, 1)), index=1)
