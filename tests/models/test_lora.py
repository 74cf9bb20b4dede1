"""`enable_lora`, and what saving keeps of it."""

import pickle

import keras
import numpy as np
import pytest
from keras import layers

import keras_samplers as ks
from tests.support import array
from tests.support.checkpoints import write_llama
from tests.support.models import FEW_STEPS, generator, random_model, text_gpt2

IDS = np.array([[2, 5, 3, 7, 4]])
SAMPLE = (IDS[:, :-1], IDS[:, 1:])


def trainable_names(model):
    return sorted(weight.name for weight in model.trainable_weights)


def frozen_values(model):
    return [array(weight).copy() for weight in model.non_trainable_weights]


def step(model, data=SAMPLE):
    """Trains a step, which must change the scores and no frozen weight."""
    frozen = frozen_values(model)
    score = model.score([2], [5, 3])
    model.fit(*data, verbose=0)
    np.testing.assert_equal(frozen_values(model), frozen)
    assert model.score([2], [5, 3]) != score


def copies(model, folder):
    model.save(folder / "model.keras")
    yield keras.saving.load_model(folder / "model.keras")
    yield pickle.loads(pickle.dumps(model))


@pytest.mark.filterwarnings("error::UserWarning")
def test_only_the_lora_trains_and_a_copy_goes_on_alike(tmp_path):
    model = generator(random_model(), optimizer=keras.optimizers.Adam(0.1), **FEW_STEPS)
    model.enable_lora(2)
    assert trainable_names(model) == ["lora_kernel_a", "lora_kernel_b"]
    step(model)
    loaded_models = list(copies(model, tmp_path))
    step(model)
    for loaded in loaded_models:
        assert trainable_names(loaded) == trainable_names(model)
        step(loaded)
        np.testing.assert_equal(loaded.get_weights(), model.get_weights())


@pytest.mark.parametrize("through", ["generator", "layer"])
@pytest.mark.turns(2)
def test_lora_may_follow_training(through):
    model = generator(random_model(), optimizer=keras.optimizers.Adam(0.1))
    model.fit(*SAMPLE, validation_data=SAMPLE, verbose=0)
    (model if through == "generator" else model.model.layers[-1]).enable_lora(2)
    step(model)
    loss = model.evaluate(*SAMPLE, verbose=0)
    assert loss == pytest.approx(-model.score([2], [5, 3, 7, 4]) / 4, 1e-4)


@pytest.mark.turns(2)
def test_weights_without_a_lora_leave_it_able_to_learn(tmp_path):
    ks.Generator(random_model()).save_weights(tmp_path / "base.weights.h5")
    model = ks.Generator(random_model(seed=1))
    model.enable_lora(2)
    model.load_weights(tmp_path / "base.weights.h5")
    model.compile(**FEW_STEPS)
    step(model)


@pytest.mark.turns(2)
def test_attention_gets_it_on_queries_and_values_in_each_member():
    def member():
        tokens = keras.Input((None,), dtype="int32")
        x = layers.BatchNormalization()(layers.Embedding(8, 4)(tokens))
        x = layers.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True)
        return keras.Model(tokens, layers.Dense(8)(x))

    both = ks.Generator.ensemble([member(), member()])
    both.compile(**FEW_STEPS)
    both.enable_lora(2)
    holders = [weight.path.split("/")[-2] for weight in both.trainable_weights]
    assert holders == ["query", "query", "value", "value"] * 2
    step(both)


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*optimizer:UserWarning")
@pytest.mark.parametrize("through", ["generator", "backbone"])
def test_a_keras_hub_model_stays_frozen_when_loaded(through, tmp_path):
    model = generator(text_gpt2(), optimizer=keras.optimizers.Adam(0.1), **FEW_STEPS)
    (model if through == "generator" else model.model.backbone).enable_lora(2)
    biases = ["bias"] * 2 * (through == "backbone")  # KerasHub trains these too.
    expected = biases + ["lora_kernel_a"] * 2 + ["lora_kernel_b"] * 2
    assert trainable_names(model) == expected
    step(model, [["the end"]])
    for loaded in copies(model, tmp_path):
        assert trainable_names(loaded) == expected
        np.testing.assert_equal(loaded.get_weights(), model.get_weights())
    step(loaded, [["the end"]])


@pytest.mark.hub
@pytest.mark.turns(2)
def test_a_llama_with_a_tied_head_loads_as_it_was_saved(tmp_path):
    folder = write_llama(tmp_path, without="lm_head.weight", tie_word_embeddings=True)
    model = ks.Generator.from_preset(folder)
    model.enable_lora(2)
    loaded = pickle.loads(pickle.dumps(model))
    assert trainable_names(loaded) == trainable_names(model)
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())


def test_what_cannot_get_a_lora_is_named():
    model = ks.Generator(random_model())
    with pytest.raises(ValueError, match="`rank`"):
        model.enable_lora(0)
    model.enable_lora(1)
    with pytest.raises(ValueError, match="only once"):
        model.enable_lora(1)
    with pytest.raises(ValueError, match="needs a `Dense`"):
        ks.Generator(keras.Sequential([layers.Embedding(4, 4)])).enable_lora(1)
