"""A tiny model of each KerasHub family exports, and gives the tokens of `decode`."""

import pytest
import tensorflow as tf

import keras_samplers as ks
from tests.support import array
from tests.support.exports import assert_gives, assert_same, export, inputs_for
from tests.support.models import FAMILIES, family, generator, shared_model, text_gpt2

pytestmark = [pytest.mark.hub, pytest.mark.slow]

AT_EVERY_COMMIT = ["bart", "t5"]
IN_TURNS = [name for name in FAMILIES if name not in (*AT_EVERY_COMMIT, "rwkv7")]


@pytest.mark.parametrize(
    "name",
    [
        *AT_EVERY_COMMIT,
        *(pytest.param(name, marks=pytest.mark.turns(6)) for name in IN_TURNS),
    ],
)
def test_each_family_exports(name, tmp_path):
    from tests.support import tiny_models

    model, model_inputs = family(name)
    sampler = ks.BeamSampler(2) if name in ("gpt2", "gemma3") else ks.TopKSampler()
    file = export(generator(model, sampler, run_eagerly=True), tmp_path)
    prompts = tiny_models.PROMPTS
    inputs = inputs_for(prompts, 12, [3, 4])
    if "encoder_token_ids" in model_inputs:
        prompts = model_inputs
        sources = inputs_for(tiny_models.SOURCES, 12, [])
        inputs["encoder_token_ids"] = sources["token_ids"]
        inputs["encoder_lengths"] = sources["prompt_lengths"]
    expected = file.generator.decode(prompts, 12, stop_token_ids=[1], seed=[3, 4])
    assert_gives(file.interpreter, inputs, expected)


@pytest.mark.turns(12)
def test_rwkv_exports_only_as_a_saved_model(tmp_path):
    live = generator(shared_model("rwkv7"), run_eagerly=True)
    with pytest.raises(ValueError, match="Received: ops=TensorListReserve"):
        export(live, tmp_path)
    live.export(tmp_path / "model", max_length=8)
    loaded = tf.saved_model.load(tmp_path / "model")
    prompts = [[5, 9, 14], [7, 12, 3, 10, 11]]
    outputs = loaded.generate(**inputs_for(prompts, 8, [0, 0]))
    assert_same(outputs, live.decode(prompts, 8))


@pytest.mark.turns(4)
@pytest.mark.parametrize(
    "sampler", ["top_k", ks.BeamSampler(2, min_new_tokens=70)], ids=["top_k", "beam"]
)
def test_the_cache_grows_through_a_long_text(sampler, tmp_path):
    live = generator(shared_model(text_gpt2), sampler, jit_compile=False)
    file = export(live, tmp_path, max_length=90)
    prompts = [list(range(5, 25)), list(range(3, 60))]
    expected = live.decode(prompts, 90, stop_token_ids=[1], seed=[1, 2])
    assert array(expected.lengths).max() == 90
    assert_gives(file.interpreter, inputs_for(prompts, 90, [1, 2]), expected)
    assert_same(file.loaded.decode(prompts, 90, seed=[1, 2]), expected)
