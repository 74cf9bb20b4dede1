"""`fit` and `evaluate`: which tokens they count, and how."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from scipy.special import log_softmax, softmax

import keras_samplers as ks
from tests.support import array
from tests.support.models import FEW_STEPS, Letters, generator, table_model

TABLE = np.random.default_rng(0).normal(size=(16, 16)).astype("float32")
TEXTS = ["ab", "cdefghij", "k", "lmnab"]
ANSWERS = ["cde", "a", "", "ff$"]
WEIGHTS = [2.0, 0.0, 1.0, 0.5]
from_rows = tf.data.Dataset.from_tensor_slices
CrossEntropy = keras.losses.SparseCategoricalCrossentropy


def pairs_in(text, first_target=1):
    """Each token that is a target, after the token before it."""
    ids = Letters().encode(text)
    return [(ids[i - 1], ids[i]) for i in range(first_target, len(ids))]


TEXT_PAIRS = [pairs_in(text) for text in TEXTS]
ANSWER_PAIRS = [
    pairs_in(text + answer.rstrip("$") + "$", len(text))
    for text, answer in zip(TEXTS, ANSWERS, strict=True)
]


def mean_of(pairs, weights=None, values=None):
    """The weighted mean over all tokens of `values`, by default of the loss."""
    values = -log_softmax(TABLE, -1) if values is None else values
    weights = np.repeat(weights or [1] * len(pairs), list(map(len, pairs)))
    return np.average([values[pair] for row in pairs for pair in row], weights=weights)


def new_generator(model=None, **flags):
    """Its learning rate is 0, so `fit` must report what `evaluate` does."""
    flags = {"optimizer": keras.optimizers.SGD(0.0), **FEW_STEPS, **flags}
    return generator(model or table_model(TABLE), tokenizer=Letters(), **flags)


@functools.cache
def shared():
    return new_generator(run_eagerly=False)


def loss_of(model, *args, **kwargs):
    return pytest.approx(model.evaluate(*args, verbose=0, **kwargs), 1e-5)


@pytest.mark.parametrize("batch_size", [1, 3, 32])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_the_loss_is_the_mean_over_real_tokens(batch_size, weights):
    options = {"batch_size": batch_size, "sample_weight": weights}
    assert loss_of(shared(), TEXTS, **options) == mean_of(TEXT_PAIRS, weights)
    assert loss_of(shared(), TEXTS, ANSWERS, **options) == mean_of(
        ANSWER_PAIRS, weights
    )


def test_each_form_of_the_data_gives_the_same_loss():
    texts = [{"text": text, "id": 7} for text in TEXTS]
    for x in (texts, {"text": TEXTS}, np.array(TEXTS), from_rows(TEXTS).batch(3)):
        assert loss_of(shared(), x) == mean_of(TEXT_PAIRS)
    columns = {"prompt": TEXTS, "completion": ANSWERS}
    for x in (columns, from_rows(columns), from_rows((TEXTS, ANSWERS)).batch(2)):
        assert loss_of(shared(), x) == mean_of(ANSWER_PAIRS)
    weighted = from_rows((TEXTS, ANSWERS, WEIGHTS))
    expected = mean_of(ANSWER_PAIRS, WEIGHTS)
    assert loss_of(shared(), weighted, batch_size=3) == expected
    assert shared().evaluate(TEXTS, ANSWERS, 2, 0, WEIGHTS) == pytest.approx(expected)
    assert loss_of(shared(), TEXTS, sample_weight=np.zeros(4)) == 0


def test_fit_reports_that_loss_for_its_validation_data_too():
    options = {"batch_size": 3, "verbose": 0}
    for validation_data in (
        (TEXTS, ANSWERS, WEIGHTS),
        from_rows((TEXTS, ANSWERS, WEIGHTS)),
    ):
        logs = shared().fit(TEXTS, validation_data=validation_data, **options).history
        assert logs["loss"] == pytest.approx([mean_of(TEXT_PAIRS)])
        assert logs["val_loss"] == pytest.approx([mean_of(ANSWER_PAIRS, WEIGHTS)])
    logs = shared().fit(TEXTS, ANSWERS, validation_split=0.25, **options).history
    assert logs["loss"] == pytest.approx([mean_of(ANSWER_PAIRS[:3])])
    assert logs["val_loss"] == pytest.approx([mean_of(ANSWER_PAIRS[3:])])


def test_a_weight_scales_the_gradient_even_in_a_batch_of_one():
    model = new_generator(table_model(TABLE, 6), optimizer=keras.optimizers.SGD(1.0))
    model.fit(["ab"], ["c"], sample_weight=[3], verbose=0)
    expected = TABLE.copy()
    for token, target in pairs_in("abc$", 2):
        expected[token] -= 3 * (softmax(TABLE[token]) - np.eye(16)[target]) / 2
    np.testing.assert_allclose(model.get_weights()[0], expected, atol=1e-5)


def test_metrics_count_the_same_tokens():
    model = new_generator(metrics=[keras.metrics.SparseTopKCategoricalAccuracy(8)])
    is_in_top_half = np.median(TABLE, -1, keepdims=True) < TABLE
    expected = [mean_of(TEXT_PAIRS), mean_of(TEXT_PAIRS, values=is_in_top_half)]
    assert loss_of(model, TEXTS) == expected
    assert loss_of(model, from_rows(TEXTS).batch(3)) == expected


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ignore_class": 0},
        {"reduction": "sum"},
        {"reduction": "mean_with_sample_weight"},
    ],
    ids=str,
)
def test_a_loss_of_ones_own_is_reported_alike(options):
    table = layers.Embedding(
        16, 16, weights=[TABLE], mask_zero=True, embeddings_regularizer="l2"
    )
    loss = CrossEntropy(from_logits=True, **options)
    model = new_generator(keras.Sequential([table]), loss=loss)
    expected = mean_of(TEXT_PAIRS, WEIGHTS) + 0.01 * np.square(TABLE).sum()
    assert loss_of(model, TEXTS, sample_weight=WEIGHTS, batch_size=3) == expected


def test_ids_are_weighted_by_their_padding_mask():
    inputs = [keras.Input((None,), dtype="int32") for _ in range(2)]
    logits = table_model(TABLE)(inputs[0] * inputs[1])
    model = new_generator(keras.Model(inputs, logits))
    ids = np.array([[2, 3, 4, 5], [6, 7, 0, 0]])
    x = [ids[:, :-1], ids[:, 1:] > 0]
    pairs = [pairs_in("abcd"), pairs_in("ef")]
    assert loss_of(model, x, ids[:, 1:], batch_size=1) == mean_of(pairs)
    weights = np.array([1.0, 4.0])
    assert loss_of(model, x, ids[:, 1:], sample_weight=weights) == mean_of(
        pairs, [1, 4]
    )
    assert loss_of(model, from_rows(["abcd", "ef"]).batch(2)) == mean_of(pairs)


def test_a_long_text_is_split_but_a_long_pair_is_refused():
    model = new_generator(table_model(TABLE, 3))
    expected = mean_of(TEXT_PAIRS, [1, 2, 3, 4])
    assert loss_of(model, TEXTS, sample_weight=[1, 2, 3, 4]) == expected
    with pytest.raises(ValueError, match=r"context, 3 tokens.*example 1 has 10"):
        model.fit(TEXTS, ANSWERS)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("y", {"y": ANSWERS[:2]}),
        ("y", {"y": np.ones((4, 3), int)}),
        ("y", {"x": np.ones((4, 3), int), "y": ANSWERS}),
        ("y", {"x": {"prompt": TEXTS, "completion": ANSWERS}, "y": ANSWERS}),
        ("y", {"x": from_rows(TEXTS), "y": ANSWERS}),
        ("x", {"x": ["a", "b"]}),
        ("x", {"x": ["ab", None]}),
        ("x", {"x": [{"question": "a", "answer": "b"}]}),
        ("x", {"x": {"prompts": TEXTS, "responses": ANSWERS}}),
        ("tools", {"x": [{"text": "ab", "tools": [{"name": "f"}]}]}),
        ("sample_weight", {"sample_weight": [1, 1]}),
        ("sample_weight", {"sample_weight": np.ones((4, 7))}),
        ("sample_weight", {"sample_weight": [1, -1, 1, 1]}),
        ("sample_weight", {"sample_weight": [1, np.nan, 1, 1]}),
        ("sample_weight", {"x": from_rows(TEXTS), "sample_weight": WEIGHTS}),
        ("class_weight", {"class_weight": {0: 2.0}}),
        ("batch_size", {"x": from_rows(TEXTS).batch(2), "batch_size": 4}),
        ("validation_split", {"validation_split": 0.5, "validation_data": TEXTS}),
        ("validation_split", {"validation_split": 0.9}),
        ("validation_data", {"validation_data": tuple(TEXTS)}),
        ("assistant_only_loss", {"assistant_only_loss": True}),
        ("assistant_only_loss", {"x": from_rows(TEXTS), "assistant_only_loss": True}),
        ("assistant_only_loss", {"x": np.ones((4, 3)), "assistant_only_loss": True}),
    ],
)
def test_an_argument_that_cannot_be_used_is_named(name, arguments):
    with pytest.raises(ValueError, match=f"`{name}`") as error:
        shared().fit(**{"x": TEXTS} | arguments)
    assert len(str(error.value)) < 200


def test_predict_keeps_each_texts_last_token():
    logits = array(
        ks.Generator(table_model(TABLE), Letters()).predict(["ab"], verbose=0)
    )
    np.testing.assert_allclose(logits, TABLE[None, [2, 3]])
