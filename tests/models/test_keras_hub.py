"""KerasHub models, through `Generator` and with our samplers dropped in."""

import functools
import sys

import keras
import numpy as np
import pytest

import keras_samplers as ks
from tests.support.models import (
    family,
    generator,
    shared_generator,
    shared_model,
    text_gpt2,
)

TEXTS = ["the other", "añb 日本", "a"]


@pytest.fixture(scope="module")
def lm():
    return shared_model(text_gpt2)


@pytest.fixture(scope="module")
def wrapped():
    return shared_generator(text_gpt2, run_eagerly=True)


def short_gpt2():
    """The shared GPT-2, and inputs with room for five and for three new tokens."""
    model, inputs = family("gpt2")
    return model, {key: value[:, :8] for key, value in inputs.items()}


@functools.cache
def keras_hubs_greedy_ids():
    model, inputs = short_gpt2()
    model.compile(sampler="greedy", run_eagerly=True)
    return model.generate(inputs, stop_token_ids=None)["token_ids"]


def two_draws(**flags):
    """The ids from two calls of KerasHub's `generate`, with a new seeded sampler."""
    model, inputs = short_gpt2()
    model.compile(sampler=ks.TopPSampler(seed=1), **flags)
    return [model.generate(inputs, stop_token_ids=[1])["token_ids"] for _ in range(2)]


@functools.cache
def two_eager_draws():
    return two_draws(run_eagerly=True)


@pytest.mark.hub
def test_drop_in_greedy_equals_keras_hubs(mode):
    model, inputs = short_gpt2()
    expected = keras_hubs_greedy_ids()
    model.compile(sampler=ks.get("greedy"), **mode)
    outputs = model.generate(inputs, stop_token_ids=None)
    np.testing.assert_array_equal(outputs["token_ids"], expected)


@pytest.mark.hub
def test_drop_in_sampling_advances_its_seed(mode):
    first, second = two_draws(**mode)
    assert (first != second).any()
    np.testing.assert_array_equal([first, second], two_eager_draws())


@pytest.mark.hub
@pytest.mark.parametrize("strip_prompt", [False, True])
def test_text_equals_keras_hubs(lm, wrapped, strip_prompt):
    lm.compile(sampler="greedy", run_eagerly=True)
    expected = lm.generate(TEXTS, 20, strip_prompt=strip_prompt)
    assert wrapped.generate(TEXTS, 20, strip_prompt=strip_prompt) == expected


@pytest.mark.hub
def test_the_wrapped_model_is_left_as_it_was(lm):
    lm.compile(sampler="greedy")
    attributes = dict(vars(lm))
    sequence_length = lm.preprocessor.sequence_length
    generator(lm, "beam", run_eagerly=True).generate("the", max_new_tokens=3)
    assert vars(lm).keys() == attributes.keys()
    assert all(vars(lm)[name] is value for name, value in attributes.items())
    assert lm.preprocessor.sequence_length == sequence_length


@pytest.mark.hub
def test_a_long_text_is_never_cut(wrapped):
    text = "日本" * 10
    assert wrapped.generate(text, max_new_tokens=0) == text
    with pytest.raises(ValueError, match=r"context, 96.*has 121 tokens"):
        wrapped.generate(text * 2)


@pytest.mark.hub
@pytest.mark.filterwarnings("error:.*(compile|optimizer):UserWarning")
@pytest.mark.slow
def test_fit_on_text_then_save_and_load(tmp_path):
    trained = ks.Generator(text_gpt2())
    trained.compile(keras.optimizers.Adam(0.02), sampler=ks.BeamSampler(2))
    history = trained.fit(
        ["the end"] * 41, batch_size=2, epochs=6, validation_split=0.05, verbose=0
    )
    assert history.history["val_loss"][-1] < 0.1
    assert trained.generate("the") == "the end"
    trained.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.sampler.num_beams == 2
    assert loaded.generate("the") == "the end"


@pytest.mark.hub
def test_from_preset_reads_a_folder(lm, wrapped, tmp_path):
    lm.save_to_preset(tmp_path)
    loaded = ks.Generator.from_preset(tmp_path)
    assert type(loaded.sampler) is ks.TopKSampler
    loaded.compile(run_eagerly=True)
    expected = wrapped.generate("the", 9, sampler="top_k", seed=1)
    assert loaded.generate("the", 9, seed=1) == expected


@pytest.mark.hub
def test_a_model_that_cannot_be_used_is_named(lm, tmp_path):
    for name in ("no_such_preset", str(tmp_path)):
        with pytest.raises(ValueError, match=f"Could not load.*name='{name}'") as error:
            ks.Generator.from_preset(name)
        assert len(str(error.value)) < 700
    with pytest.raises(ValueError, match='Give "hf://distilbert/distilgpt2"'):
        ks.Generator.from_preset("distilbert/distilgpt2")
    with pytest.raises(TypeError, match="causal or seq2seq task"):
        ks.Generator(lm.backbone)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[hub\]"'):
        ks.Generator.from_preset("gpt2_base_en")
