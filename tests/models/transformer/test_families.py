"""Each family of the fast path, compared with KerasHub's uncached pass."""

import functools

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.models.adapters.choice import adapter_for
from keras_samplers.models.adapters.fast_path import FastAdapter
from keras_samplers.models.families import FAMILIES, Family, family_of_task
from keras_samplers.models.transformer import runner
from tests.support import array, lay_out
from tests.support.models import generator
from tests.support.whole_pass import assert_scored_by, first_sequences

pytestmark = pytest.mark.hub
slow = pytest.mark.slow

PROMPTS = [[5, 9, 14], [7, 21, 3, 30, 11] * 4, [8]]
# A seq2seq model's decoder starts from these, and its encoder reads `SOURCES`.
DECODER_PROMPTS = [[5, 9, 14], [7, 21, 3, 30], [8, 2]]
SOURCES = [[4, 17, 8, 25, 13, 6] * 4, [19, 10, 28], [6]]
SIZE = {"vocabulary_size": 32, "hidden_dim": 16, "intermediate_dim": 24}
GROUPED = {"num_query_heads": 4, "num_key_value_heads": 2}
# Elsewhere KerasHub's Qwen uses a fused op, and forgets its window.
WINDOW = 5 if keras.config.backend() == "tensorflow" else 512
GEMMA2 = {
    "use_post_ffw_norm": True,
    "use_post_attention_norm": True,
    "attention_logit_soft_cap": 1.5,
    "final_logit_soft_cap": 2.0,
    "use_sliding_window_attention": True,
    "sliding_window_size": 5,
}
# For each case, the prefix of its KerasHub classes and the options of its backbone.
MODELS = {
    "gpt2": ("GPT2", {"num_heads": 2, "max_sequence_length": 64}),
    "llama3": (
        "Llama3",
        GROUPED
        | {
            "rope_frequency_adjustment_factor": 8.0,
            "rope_low_freq_factor": 1.0,
            "rope_high_freq_factor": 4.0,
            "rope_pretraining_sequence_length": 16,
            "tie_word_embeddings": True,
        },
    ),
    "mistral": ("Mistral", GROUPED | {"sliding_window": 5, "head_dim": 6}),
    "qwen2": (
        "Qwen",
        GROUPED
        | {
            "use_sliding_window_attention": True,
            "sliding_window_size": WINDOW,
            "rope_scaling_factor": 2.0,
        },
    ),
    "qwen3": (
        "Qwen3",
        GROUPED
        | {"head_dim": 6, "sliding_window_size": WINDOW, "tie_word_embeddings": False},
    ),
    "gemma": ("Gemma", {"num_query_heads": 2, "num_key_value_heads": 1, "head_dim": 6}),
    "gemma2": ("Gemma", GROUPED | GEMMA2 | {"head_dim": 6}),
    "gemma3": (
        "Gemma3",
        GROUPED
        | GEMMA2
        | {"head_dim": 6, "image_size": None, "num_layers": 6}
        | {"global_rope_scaling_factor": 8.0},
    ),
    "phi3": ("Phi3", GROUPED),
    "smollm3": (
        "SmolLM3",
        {
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "attention_bias": True,
            "attention_dropout": 0.0,
            "rope_layer_enabled_list": [True, False],
            "layer_types": ["full_attention"] * 2,
            "mlp_bias": True,
            "layer_norm_epsilon": 1e-2,
            "max_position_embeddings": 64,
            "rope_theta": 100.0,
            "partial_rotary_factor": 1.0,
        },
    ),
    "t5": ("T5", {"num_heads": 2, "key_value_dim": 6, "use_gated_activation": False}),
    "flan_t5": ("T5", {"num_heads": 2, "tie_embedding_weights": False}),
    "bart": ("Bart", {"num_heads": 2, "max_sequence_length": 64}),
}


def build(name, **changes):
    """A new task. Every weight is random, so that no bias or scale can go unread."""
    from keras_hub import models

    prefix, options = MODELS[name]
    options = SIZE | {"num_layers": 2} | options | changes
    backbone = getattr(models, f"{prefix}Backbone")(**options)
    rng = np.random.default_rng(0)
    for weight in backbone.trainable_weights:
        usual = array(weight) if len(weight.shape) == 1 else 0
        weight.assign(usual + 0.3 * rng.normal(size=weight.shape))
    kind = "Seq2SeqLM" if prefix in ("T5", "Bart") else "CausalLM"
    return getattr(models, prefix + kind)(backbone=backbone, preprocessor=None)


shared = functools.cache(build)


def input_dict(prefix, ids, mask):
    return {f"{prefix}token_ids": ids, f"{prefix}padding_mask": mask}


def padded_dict(prefix, rows, length):
    buffers = lay_out(rows, length)
    return input_dict(prefix, buffers["prompt"], np.int32(buffers["mask"]))


def assert_as_uncached(model, sampler, steps=12, atol=2e-3, **flags):
    if "decoder_token_ids" in model.input:
        prefix = "decoder_"
        prompts = DECODER_PROMPTS
        sources = padded_dict("encoder_", SOURCES, 24)
        inputs = sources | padded_dict(prefix, prompts, 4 + steps)
    else:
        prefix = ""
        inputs = prompts = PROMPTS
        sources = {}
    wrapped = generator(model, sampler, **flags)
    result = wrapped.decode(inputs, max_new_tokens=steps, stop_token_ids=None, seed=1)
    outputs = model(sources | input_dict(prefix, *first_sequences(result)))
    logits = array(keras.ops.cast(outputs, "float32"))
    assert_scored_by(lambda row, ids: logits[row], result, prompts, atol)


def test_every_family_on_the_fast_path_is_among_the_cases():
    described = {
        family for family in FAMILIES if type(family).describe is not Family.describe
    }
    assert {family_of_task(shared(name)) for name in MODELS} == described


@pytest.mark.parametrize("name", MODELS)
def test_beams_get_the_models_own_probabilities(name):
    assert isinstance(adapter_for(shared(name)), FastAdapter)
    assert_as_uncached(shared(name), ks.BeamSampler(2), 6, run_eagerly=True)


def test_a_decoder_may_be_shallower_than_its_encoder():
    from keras_hub.models import T5Seq2SeqLM

    from keras_samplers.models.keras_hub.uneven_backbones import UnevenT5Backbone

    backbone = UnevenT5Backbone.with_depths(2, 1, num_heads=2, **SIZE)
    model = T5Seq2SeqLM(backbone, preprocessor=None)
    assert len(adapter_for(model).transformer.self_attentions) == 1
    assert_as_uncached(model, ks.BeamSampler(2), 3, run_eagerly=True)


@slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.turns(4)
def test_compiled_samples_get_the_models_own_probabilities(name):
    assert_as_uncached(shared(name), ks.RandomSampler(num_return_sequences=2))


@slow
@pytest.mark.parametrize("name", ["gemma2", "t5"])
def test_verified_drafts_get_the_models_own_probabilities(name):
    model = shared(name)
    sampler = ks.SpeculativeSampler(3)
    assert_as_uncached(model, sampler, draft_model=model, run_eagerly=True)


@slow
def test_t5_holds_beyond_its_last_bucket_of_distances():
    assert_as_uncached(shared("t5"), "random", 150)


@slow
@pytest.mark.parametrize("name", ["gemma2", "qwen3", "bart"])
@pytest.mark.parametrize("change", ["int8", "bfloat16", "mixed_bfloat16"])
@pytest.mark.turns(6)
def test_other_precisions_stay_on_the_fast_path(name, change):
    model = build(name, **{} if change == "int8" else {"dtype": change})
    if change == "int8":
        model.quantize("int8")
    assert isinstance(adapter_for(model), FastAdapter)
    assert_as_uncached(model, "greedy", 3, 0.3, run_eagerly=True)


def test_what_no_family_describes_keeps_keras_hubs_own_pass():
    factors = {f"rope_scaling_{x}_factor": [1.0, 2.0] for x in ("short", "long")}
    long_phi3 = build("phi3", num_layers=1, rope_scaling_type="su", **factors)
    both_ways = build("gemma3", num_layers=1, use_bidirectional_attention=True)
    for model in (long_phi3, both_ways):
        assert not isinstance(adapter_for(model), FastAdapter)


@pytest.mark.skipif(keras.config.backend() == "torch", reason="It traces nothing.")
def test_identical_layers_are_traced_once_for_prefill_and_once_for_steps(monkeypatch):
    calls = []
    run_block = runner.run_block
    monkeypatch.setattr(
        runner, "run_block", lambda *args: calls.append(1) or run_block(*args)
    )
    assert_as_uncached(shared("gemma3"), "greedy", jit_compile=False)
    assert len(calls) == 2
