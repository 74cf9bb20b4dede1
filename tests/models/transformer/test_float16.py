"""Tiny models whose activations outgrow float16, compared with their float32 twins."""

import re

import keras
import numpy as np
import pytest

import keras_samplers as ks
from tests.models.transformer.test_families import (
    PROMPTS,
    SOURCES,
    build,
    input_dict,
    padded_dict,
)
from tests.support import array
from tests.support.models import FEW_STEPS, family, generator
from tests.support.whole_pass import assert_scored_by, first_sequences

pytestmark = [
    pytest.mark.hub,
    # KerasHub's own pass of T5, which building it traces, masks with -1e9.
    pytest.mark.filterwarnings("ignore:overflow encountered in cast"),
]
slow = pytest.mark.slow


def with_large_weights(name, pattern, factor, dtype="float32"):
    """A new task, in which the weights whose paths match `pattern` are scaled up."""
    model = build(name, dtype=dtype, num_layers=2)
    weights = [x for x in model.weights if re.search(pattern, x.path)]
    assert weights
    for weight in weights:
        weight.assign(array(weight).astype("float32") * factor)
    return model


def assert_close_to(exact, rounded, **flags):
    prefix = "decoder_" if "decoder_token_ids" in exact.input else ""
    sources = padded_dict("encoder_", SOURCES, 24) if prefix else {}
    prompts = [prompt[:4] for prompt in PROMPTS]
    inputs = sources | padded_dict(prefix, prompts, 7)
    result = generator(rounded, **flags).decode(
        inputs, max_new_tokens=3, stop_token_ids=None
    )
    logits = array(exact(sources | input_dict(prefix, *first_sequences(result))))
    assert_scored_by(lambda row, ids: logits[row], result, prompts, atol=0.03)


@pytest.mark.parametrize(
    ("name", "pattern", "factor", "dtype"),
    [
        pytest.param(
            "t5",
            "(input|value|output)_projector",
            400,
            "mixed_float16",
            id="t5_outputs",
            marks=[slow, pytest.mark.turns(2)],
        ),
        pytest.param("gemma3", "post_.*_norm", 3e4, "float16", id="gemma3_residuals"),
        pytest.param(
            "llama3",
            "feedforward_(gate|intermediate)",
            400,
            "mixed_float16",
            id="llama_gate",
        ),
        pytest.param("qwen2", "(query|key)/kernel", 300, "float16", id="qwen2_scores"),
    ],
)
@pytest.mark.turns(2)
def test_large_activations_give_the_float32_result(name, pattern, factor, dtype):
    exact = with_large_weights(name, pattern, factor)
    rounded = with_large_weights(name, pattern, factor, dtype)
    assert_close_to(exact, rounded, **FEW_STEPS)


@slow
@pytest.mark.turns(2)
def test_t5s_gated_mlp_when_compiled():
    arguments = "flan_t5", "(input|gate)_projector", 400
    exact = with_large_weights(*arguments)
    assert_close_to(exact, with_large_weights(*arguments, "float16"))


def copy_in(dtype, model):
    backbone = model.backbone
    copy = type(backbone).from_config(backbone.get_config() | {"dtype": dtype})
    copy.set_weights(backbone.get_weights())
    return type(model)(backbone=copy, preprocessor=None)


def off_the_fast_path(model):
    class Subclassed(type(model)):
        pass

    return Subclassed(backbone=model.backbone, preprocessor=None)


@pytest.mark.parametrize("wrap", [lambda model: model, off_the_fast_path])
def test_an_infinite_logit_is_no_token(wrap):
    if wrap is off_the_fast_path and keras.config.backend() == "jax":
        pytest.skip("JAX cannot compile KerasHub's attention in float16 for a CPU.")
    rounded = copy_in("float16", family("llama")[0])
    rounded.backbone.layer_norm.scale.assign(np.full(16, 1e3))
    # The logit of one of these two tokens overflows, and all others are 0.
    head = np.zeros((16, 32))
    head[0, 1:3] = 6e4, -6e4
    rounded.backbone.token_embedding.reverse_embeddings.assign(head)
    wrapped = generator(wrap(rounded), **FEW_STEPS)
    with pytest.warns(UserWarning, match="no usable token.*float16"):
        assert wrapped.generate([5, 9], 3) == [5, 9]
    with pytest.warns(UserWarning, match=r"pairs \[0\] score -inf.*float16") as caught:
        assert wrapped.score([5, 9], [3]) == -np.inf
    assert caught.pop(UserWarning).filename == __file__


def test_an_infinite_logit_of_a_users_model_is_no_token():
    table = np.eye(4, k=1)
    table[2, 3] = np.inf
    layer = keras.layers.Embedding(4, 4, weights=[table], dtype="float16")
    with pytest.warns(UserWarning, match="no usable token.*float16"):
        assert generator(keras.Sequential([layer])).generate([1], 4) == [1, 2]


@slow
@pytest.mark.turns(2)
@pytest.mark.parametrize(
    ("name", "layer"), [("t5", "T5LayerNorm"), ("gemma4", "Gemma4TextDecoderBlock")]
)
def test_layers_that_hide_an_overflow_are_refused(name, layer):
    model, inputs = family(name)
    rounded = copy_in("mixed_float16", model)
    if name == "t5":
        rounded = off_the_fast_path(rounded)
    with pytest.raises(ValueError, match=f"^KerasHub's {layer}.*'mixed_float16'$"):
        generator(rounded).generate(inputs)


def test_gemma_3_is_refused_off_the_fast_path():
    rounded = off_the_fast_path(copy_in("float16", family("gemma3")[0]))
    with pytest.raises(ValueError, match=r"Gemma3DecoderBlock.*dtype='float16'"):
        generator(rounded).generate([5, 9], 3)


@pytest.mark.parametrize("method", ["fit", "evaluate", "predict"])
def test_gemma_3_does_not_train_in_float16(method):
    model, inputs = family("gemma3")
    with pytest.raises(ValueError, match="Gemma3DecoderBlock"):
        getattr(generator(copy_in("mixed_float16", model)), method)(inputs)


@slow
@pytest.mark.turns(4)
def test_flan_t5_translates_in_float16():
    name = "hf://google/flan-t5-small"
    prompt = "translate English to German: The house is small."
    answers = []
    for dtype in ("float32", "float16"):
        model = ks.Generator.from_preset(name, dtype=dtype)
        model.compile(sampler="greedy", **FEW_STEPS)
        answers.append(model.generate(prompt, max_new_tokens=4, details=True))
    exact, rounded = answers
    assert rounded.text == exact.text
    np.testing.assert_allclose(
        rounded.token_log_probs, exact.token_log_probs, atol=0.02
    )
