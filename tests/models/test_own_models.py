"""The forms in which people write their own Keras models."""

import warnings

import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy.special import log_softmax

import keras_samplers as ks
from tests.support import array
from tests.support.models import alphabet, generator, random_model, shared_generator

# A few steps run quicker eagerly, except on JAX, where eager code compiles each op.
EAGER_IS_QUICKER = keras.config.backend() != "jax"
IDS = np.arange(8)[None]
TABLE = np.random.default_rng(0).normal(size=(8, 8)).astype("float32")


def counting():
    """A `Sequential` without an `Input` that gives each id's successor."""
    return keras.Sequential([layers.Embedding(8, 8, weights=[9 * np.eye(8, k=1)])])


def test_a_first_call_fixes_no_context():
    wrapped = ks.Generator(counting())
    for _ in range(2):
        wrapped.compile(sampler="greedy", run_eagerly=EAGER_IS_QUICKER)
        assert wrapped.generate([1], max_new_tokens=4) == [1, 2, 3, 4, 5]
    assert len(generator(wrapped.model).generate([1], max_new_tokens=40)) == 41


@pytest.mark.parametrize("trained", ["by the generator", "alone", "alone and saved"])
def test_training_fixes_no_context(trained, tmp_path):
    model = counting()
    if trained == "by the generator":
        generator(model, run_eagerly=EAGER_IS_QUICKER).fit(
            IDS[:, :-1], IDS[:, 1:], verbose=0
        )
    else:
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("sgd", loss, run_eagerly=EAGER_IS_QUICKER)
        model.fit(IDS[:, :-1], IDS[:, 1:], verbose=0)
    if trained == "alone and saved":
        model.save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
    ids = generator(model, run_eagerly=EAGER_IS_QUICKER).generate(
        [1], max_new_tokens=20
    )
    assert len(ids) == 21
    assert ids[:7] == [1, 2, 3, 4, 5, 6, 7]


def test_layers_that_can_read_only_so_much_set_the_context():
    class Positions(layers.Layer):
        def call(self, x):
            return x + ops.zeros((12, 8))[: x.shape[1]]

    model = keras.Sequential([*counting().layers, Positions()])
    model(IDS[:, :7])
    assert len(generator(model, run_eagerly=EAGER_IS_QUICKER).generate([1])) == 12


class Softmaxed(keras.Model):
    def call(self, ids):
        return ops.softmax(ops.take(TABLE, ids, axis=0))


# Keras warns when its loss finds the softmax inside `call`, and then gets it right.
@pytest.mark.filterwarnings("ignore:.*received `from_logits=True`:UserWarning")
@pytest.mark.parametrize("last", ["layer", "activation", "function"])
def test_probabilities_are_used_as_such(last):
    table = layers.Embedding(8, 8, weights=[TABLE])
    model = {
        "layer": keras.Sequential([table, layers.Softmax()]),
        "activation": keras.Sequential([table, layers.Activation("softmax")]),
        "function": Softmaxed(),
    }[last]
    for wrapped in (ks.Generator(model), ks.Generator.ensemble([model, model])):
        result = wrapped.decode(
            [3], 2, sampler=ks.GreedySampler(run_eagerly=EAGER_IS_QUICKER)
        )
        assert array(result.token_ids).tolist() == [[[3, TABLE[3].argmax()]]]
        np.testing.assert_allclose(
            array(result.scores), log_softmax(TABLE[3]).max(), 1e-5
        )
    loss = ks.Generator(model).evaluate(IDS, IDS, verbose=0)
    assert loss == pytest.approx(-log_softmax(TABLE, -1).diagonal().mean(), 1e-4)


def test_a_saturated_softmax_is_still_one():
    table = layers.Embedding(8, 8, weights=[999 * np.eye(8, k=1)])
    wrapped = generator(
        keras.Sequential([table, layers.Softmax()]),
        "random",
        run_eagerly=EAGER_IS_QUICKER,
    )
    assert wrapped.generate([[1]] * 9, 5) == [[1, 2, 3, 4, 5]] * 9


@pytest.mark.parametrize(
    "outputs",
    [
        lambda logits, hidden: [logits, hidden],
        lambda logits, hidden: (hidden, logits),
        lambda logits, hidden: {"hidden": hidden, "logits": logits},
    ],
)
def test_hidden_states_may_be_among_the_outputs(outputs):
    ids = keras.Input((8,), dtype="int32")
    hidden = layers.Embedding(8, 11)(ids)
    model = keras.Model(ids, outputs(layers.Dense(8)(hidden), hidden))
    wrapped = ks.Generator(model)
    sampler = ks.GreedySampler(run_eagerly=EAGER_IS_QUICKER)
    wrapped.compile(keras.optimizers.Adam(0.2), sampler=sampler)
    batches = IDS.repeat(20, axis=0)
    wrapped.fit(batches, np.roll(batches, -1, axis=1), batch_size=1, verbose=0)
    assert wrapped.generate([5], max_new_tokens=4) == [5, 6, 7, 0, 1]


def test_a_drafts_shorter_context_shortens_no_answer():
    plain = shared_generator(random_model, run_eagerly=EAGER_IS_QUICKER)
    wrapped = generator(
        plain.model,
        "speculative",
        draft_model=alphabet(6),
        run_eagerly=EAGER_IS_QUICKER,
    )
    prompts = [[2], [3], [4] * 9]
    limits = [3, 20, 2]
    with pytest.warns(UserWarning, match=r"\[1, 2\] may outgrow the draft model's"):
        answers = wrapped.generate(prompts, max_new_tokens=limits)
    assert answers == plain.generate(prompts, max_new_tokens=limits)


def test_a_limit_that_the_user_did_not_give_is_named():
    both = ks.Generator.ensemble([alphabet(), alphabet(4)])
    both.compile(run_eagerly=EAGER_IS_QUICKER)
    with pytest.warns(UserWarning, match="shortest context in the ensemble, 4 tokens"):
        assert both.generate([2], max_new_tokens=9, sampler="greedy") == [2, 3, 4, 5]
    wrapped = shared_generator(alphabet, run_eagerly=EAGER_IS_QUICKER)
    inputs = {"token_ids": [[2, 0, 0]], "padding_mask": [[1, 0, 0]]}
    with pytest.warns(UserWarning, match="the input dict's buffer, 3 tokens"):
        wrapped.decode(inputs, max_new_tokens=9)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        wrapped.generate(inputs)
        wrapped.generate(inputs, 9, stop_token_ids=[3])
        both.generate([2], max_new_tokens=3)
