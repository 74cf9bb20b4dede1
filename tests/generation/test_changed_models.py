"""A `Generator` answers from its model as it is now, and as the model computes."""

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.models.adapters.choice import adapter_for
from keras_samplers.models.adapters.fast_path import FastAdapter
from tests.support import array, oracle
from tests.support.models import generator, random_model

PROMPT = [5, 9, 14]


def whole_passes(model, steps=5):
    """Greedy tokens from the model's own `call`, with no cache."""

    class Plain:
        def logits(self, ids):
            ids = np.int32([ids])
            hub = hasattr(model, "backbone")
            inputs = {"token_ids": ids, "padding_mask": ids * 0 + 1} if hub else ids
            return array(model(inputs))[0, -1]

    return PROMPT + oracle.greedy(Plain(), PROMPT, steps)


def add_lora(layer):
    layer.enable_lora(2)
    for weight in layer.trainable_weights:
        weight.assign(2 * np.random.default_rng(0).normal(size=weight.shape))


def quantize(model):
    """Also negates a layer's scale, since quantizing alone may change no token."""
    model.quantize("int8")
    scale = next(x for x in reversed(model.weights) if x.name == "kernel_scale")
    scale.assign(-0.1 * array(scale))


KERAS_CHANGES = {
    "lora": lambda model: add_lora(model.layers[-1]),
    "quantize": quantize,
    "activation": lambda model: setattr(
        model.layers[-1], "activation", keras.ops.negative
    ),
    "layer": lambda model: model.add(keras.layers.Lambda(keras.ops.negative)),
}


@pytest.mark.parametrize("change", KERAS_CHANGES.values(), ids=KERAS_CHANGES)
def test_a_change_between_calls_is_noticed(change):
    wrapper = generator(random_model())
    before = wrapper.generate(PROMPT, 8)
    change(wrapper.model)
    assert wrapper.generate(PROMPT, 8) == whole_passes(wrapper.model) != before


def test_a_change_to_a_member_of_an_ensemble_is_noticed():
    model = random_model()
    wrapper = ks.Generator.ensemble([random_model(seed=1), model], [0, 1])
    before = wrapper.generate(PROMPT, 8, sampler="greedy")
    add_lora(model.layers[-1])
    assert (
        wrapper.generate(PROMPT, 8, sampler="greedy") == whole_passes(model) != before
    )


def attention(model):
    return model.backbone.transformer_layers[1]._self_attention_layer


def negated(call):
    def replacement(*args, **kwargs):
        output = call(*args, **kwargs)
        return (-output[0], output[1]) if isinstance(output, tuple) else -output

    return replacement


def subclass(model, monkeypatch):
    layer = attention(model)
    layer.__class__ = type(
        type(layer).__name__, (type(layer),), {"call": negated(type(layer).call)}
    )


HUB_CHANGES = {
    "lora": lambda model, _: add_lora(model.backbone),
    "quantize": lambda model, _: quantize(model),
    "subclass": subclass,
    "call": lambda model, _: setattr(
        attention(model), "call", negated(attention(model).call)
    ),
    "class's call": lambda model, patch: patch.setattr(
        type(attention(model)), "call", negated(type(attention(model)).call)
    ),
    "rotation": lambda model, _: setattr(
        attention(model).rotary_embedding_layer, "max_wavelength", 0.01
    ),
}


@pytest.mark.hub
@pytest.mark.parametrize("change", HUB_CHANGES)
@pytest.mark.slow
@pytest.mark.turns(3)
def test_a_changed_llama_gives_its_own_tokens(change, monkeypatch):
    from tests.support.tiny_models import llama

    wrapper = generator(llama()[0], jit_compile=False)
    before = wrapper.generate(PROMPT, 8)
    HUB_CHANGES[change](wrapper.model, monkeypatch)
    assert wrapper.generate(PROMPT, 8) == whole_passes(wrapper.model) != before
    fast = isinstance(adapter_for(wrapper.model), FastAdapter)
    assert fast == (change in ("lora", "quantize", "rotation"))


@pytest.mark.hub
def test_a_missing_private_attribute_falls_back(monkeypatch):
    from keras_samplers.models.families.gpt2 import GPT2
    from tests.support.tiny_models import gpt2

    model = gpt2()[0]
    assert isinstance(adapter_for(model), FastAdapter)
    monkeypatch.setattr(GPT2, "describe", lambda _, backbone: backbone._renamed_since)
    with pytest.warns(UserWarning, match=r"KerasHub's own.*_renamed_since"):
        answer = generator(model, run_eagerly=True).generate(PROMPT, 8)
    assert answer == whole_passes(model)


@pytest.mark.hub
@pytest.mark.parametrize(("kind", "size"), [("gpt2", 37), ("gpt2", 32), ("gemma", 32)])
def test_a_head_as_large_as_a_buffer_is_not_resized(kind, size):
    from keras_hub import models

    if kind == "gpt2":
        model = models.GPT2CausalLM(
            models.GPT2Backbone(32, 1, 1, size, 8, 0, 256), None
        )
    else:
        model = models.GemmaCausalLM(
            models.GemmaBackbone(32, 1, 1, 1, 8, 8, size), None
        )
    assert generator(model).generate(PROMPT, 8) == whole_passes(model)
