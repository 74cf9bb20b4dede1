"""Ten KerasHub model families, through `Generator` and with our samplers dropped in."""

import functools

import numpy as np
import pytest
from scipy.special import log_softmax

import keras_samplers as ks
from tests.support import array
from tests.support.models import FAMILIES, family, generator

pytestmark = pytest.mark.hub

METHODS = {
    "greedy": ks.GreedySampler,
    "top_p": functools.partial(ks.TopPSampler, seed=1),
    "beam": functools.partial(ks.BeamSampler, 3),
    "group_beam": functools.partial(ks.GroupBeamSampler, 4, 2, 0.0),
}
QUICK = {
    ("gpt2", "top_p"),
    ("gemma3", "beam"),
    ("rwkv7", "greedy"),
    ("t5", "group_beam"),
}


def real_tokens(outputs):
    prefix = "decoder_" if "decoder_token_ids" in outputs else ""
    ids, mask = outputs[f"{prefix}token_ids"], outputs[f"{prefix}padding_mask"]
    return ids * mask.astype(bool)


def uncached_log_probs(name, ids):
    """Those of the tokens `ids` `[B, T]` of the buffer, from one whole pass."""
    model, inputs = family(name)
    prefix = "decoder_" if "decoder_token_ids" in inputs else ""
    feed = {key: inputs[key] for key in model.input if key in inputs}
    tokens, mask = ids, np.ones_like(ids)
    if name == "rwkv7":
        tokens = np.concatenate([inputs["token_ids"], ids], axis=1)
        mask = np.concatenate([inputs["input_padding_mask"], mask], axis=1)
    feed |= {f"{prefix}token_ids": tokens, f"{prefix}padding_mask": mask}
    if "position_ids" in model.input:
        feed["position_ids"] = np.cumsum(mask, axis=1) - 1
    logits = array(model(feed))[:, -ids.shape[1] : -1]
    own = np.take_along_axis(log_softmax(logits, -1), ids[:, 1:, None], -1)[..., 0]
    return np.pad(own, [(0, 0), (1, 0)])


@pytest.mark.parametrize(
    ("name", "method"),
    [
        pytest.param(
            name, method, marks=[pytest.mark.slow] * ((name, method) not in QUICK)
        )
        for name in FAMILIES
        for method in METHODS
    ],
)
@pytest.mark.some(9)
def test_generator_and_drop_in_agree_with_a_whole_pass(name, method):
    model, inputs = family(name)
    # Tracing a family takes far longer than running it, so one method stands for all.
    flags = {"run_eagerly": method != "beam"}
    made = generator(model, METHODS[method](), **flags)
    found = made.generate(inputs, stop_token_ids=[1, 2])
    model.compile(sampler=METHODS[method](), **flags)
    dropped_in = model.generate(inputs, stop_token_ids=[1, 2])
    np.testing.assert_array_equal(real_tokens(found), real_tokens(dropped_in))
    # KerasHub's own cached and uncached passes of Qwen3.5 disagree.
    if name != "qwen3_5" and method == "group_beam":
        result = made.decode(inputs, stop_token_ids=None)
        log_probs = array(result.token_log_probs)[:, 0]
        expected = uncached_log_probs(name, array(result.token_ids)[:, 0])
        assert (log_probs != 0).sum() >= 16
        np.testing.assert_allclose(log_probs, expected * (log_probs != 0), atol=2e-3)
    if method == "greedy":
        model.compile(sampler="greedy", **flags)
        theirs = real_tokens(model.generate(inputs, stop_token_ids=[1, 2]))
        np.testing.assert_array_equal(real_tokens(found), theirs)


@pytest.mark.parametrize(
    "name",
    [
        "rwkv7",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("gemma4",)),
    ],
)
def test_lists_of_ids_give_what_the_models_dict_gives(name):
    from tests.support.tiny_models import PROMPTS

    model, inputs = family(name)
    made = generator(model, run_eagerly=name == "rwkv7")
    outputs = made.generate(inputs, max_new_tokens=5, strip_prompt=True)
    found = made.generate(PROMPTS, max_new_tokens=5, strip_prompt=True)
    assert found == outputs["token_ids"][:, :5].tolist()


@pytest.mark.parametrize("name", ["rwkv7", "t5gemma"])
@pytest.mark.some(1)
def test_a_family_without_hidden_states_says_so(name):
    model, inputs = family(name)
    with pytest.raises(ValueError, match="compares hidden states"):
        generator(model, "contrastive").generate(inputs)


@pytest.mark.parametrize("name", ["gpt2", pytest.param("bart", marks=pytest.mark.slow)])
def test_contrastive_is_the_same_dropped_in(name):
    model, inputs = family(name)
    model.compile(sampler=ks.ContrastiveSampler(3))
    expected = real_tokens(model.generate(inputs, stop_token_ids=None))
    found = generator(model, ks.ContrastiveSampler(3)).generate(inputs)
    np.testing.assert_array_equal(real_tokens(found), expected)


def test_seq2seq_text_goes_to_the_encoder():
    from keras_hub import models

    letters = [
        "<s>",
        "<pad>",
        "</s>",
        "<mask>",
        "<unk>",
        "ab",
        *"abcdefghijklmnopqrstuvwxyz",
    ]
    tokenizer = models.BartTokenizer({t: i for i, t in enumerate(letters)}, ["a b"])
    preprocessor = models.BartSeq2SeqLMPreprocessor(tokenizer, 16, 16)
    model = models.BartSeq2SeqLM(family("bart")[0].backbone, preprocessor)
    model.compile(sampler="greedy")
    made, pair = (
        generator(model),
        {"encoder_text": ["dog", "fish"], "decoder_text": ["x", "yz"]},
    )
    assert made.generate(pair["encoder_text"], 9) == model.generate(
        pair["encoder_text"], 9
    )
    assert made.generate(pair, 9) == model.generate(pair, 9)
    with pytest.raises(ValueError, match="No source may be longer"):
        made.generate("z" * 70)
    with pytest.raises(TypeError, match="without a preprocessor"):
        generator(family("bart")[0]).generate([4, 5])
