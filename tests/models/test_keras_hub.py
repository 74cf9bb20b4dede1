"""KerasHub models, through `Generator` and with our samplers dropped in."""

import sys

import keras
import numpy as np
import pytest

import keras_samplers as ks
from tests.support.models import family, generator, text_gpt2

TEXTS = ["the other", "añb 日本", "a"]


@pytest.fixture(scope="module")
def lm():
    return text_gpt2()


@pytest.mark.hub
def test_drop_in_greedy_equals_keras_hubs(mode):
    model, inputs = family("gpt2")
    model.compile(sampler="greedy")
    expected = model.generate(inputs, stop_token_ids=None)
    model.compile(sampler=ks.get("greedy"), **mode)
    found = model.generate(inputs, stop_token_ids=None)
    np.testing.assert_array_equal(found["token_ids"], expected["token_ids"])


@pytest.mark.hub
@pytest.mark.some(2)
def test_drop_in_sampling_advances_its_seed(mode):
    model, inputs = family("gpt2")

    def calls():
        model.compile(sampler=ks.TopPSampler(seed=1), **mode)
        return [
            model.generate(inputs, stop_token_ids=[1])["token_ids"] for _ in range(2)
        ]

    first, second = calls()
    assert (first != second).any()
    np.testing.assert_array_equal(calls(), [first, second])


@pytest.mark.hub
@pytest.mark.parametrize("strip_prompt", [False, True])
def test_text_equals_keras_hubs(lm, strip_prompt):
    lm.compile(sampler="greedy")
    expected = lm.generate(TEXTS, 20, strip_prompt=strip_prompt)
    assert generator(lm).generate(TEXTS, 20, strip_prompt=strip_prompt) == expected


@pytest.mark.hub
def test_the_wrapped_model_is_left_as_it_was(lm):
    lm.compile(sampler="greedy")
    before = dict(vars(lm)), lm.preprocessor.sequence_length
    generator(lm, "beam").generate("the", max_new_tokens=3)
    assert vars(lm).keys() == before[0].keys()
    assert all(vars(lm)[name] is value for name, value in before[0].items())
    assert lm.preprocessor.sequence_length == before[1]


@pytest.mark.hub
def test_a_long_text_is_never_cut(lm):
    made, text = generator(lm), "日本" * 10
    assert made.generate(text, max_new_tokens=0) == text
    with pytest.raises(ValueError, match=r"context, 96.*has 121 tokens"):
        made.generate(text * 2)


@pytest.mark.hub
@pytest.mark.filterwarnings("error:.*(compile|optimizer):UserWarning")
@pytest.mark.slow
def test_fit_on_text_then_save_and_load(tmp_path):
    made = ks.Generator(text_gpt2())
    made.compile(keras.optimizers.Adam(0.03), sampler=ks.BeamSampler(2))
    history = made.fit(
        ["the end"] * 41, batch_size=2, epochs=3, validation_split=0.05, verbose=0
    )
    assert history.history["val_loss"][-1] < 0.1
    assert made.generate("the") == "the end"
    made.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.sampler.num_beams == 2
    assert loaded.generate("the") == "the end"


@pytest.mark.hub
def test_from_preset_reads_a_folder(lm, tmp_path):
    lm.save_to_preset(tmp_path)
    loaded = ks.Generator.from_preset(tmp_path)
    assert type(loaded.sampler) is ks.TopKSampler
    assert loaded.generate("the", 9, seed=1) == ks.Generator(lm).generate(
        "the", 9, seed=1
    )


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
