"""Ten KerasHub model families, through `Generator` and with our samplers dropped in."""

import functools

import numpy as np
import pytest
from scipy.special import log_softmax

import keras_samplers as ks
from tests.support import array
from tests.support.models import FAMILIES, family, generator, shared_generator

pytestmark = pytest.mark.hub

METHODS = {
    "greedy": ks.GreedySampler,
    "top_p": functools.partial(ks.TopPSampler, seed=1),
    "beam": functools.partial(ks.BeamSampler, 3),
    "group_beam": functools.partial(ks.GroupBeamSampler, 4, 2, 0.0),
}
# The cases that are not slow with a turn at every sixth commit. Each family that is off
# the fast path has one for every commit; `transformer/` checks the others that often.
MARKS = {
    ("gpt2", "top_p"): [],
    ("gemma3", "beam"): [pytest.mark.turns(2)],
    ("t5", "group_beam"): [pytest.mark.turns(2)],
    ("rwkv7", "greedy"): [],
    ("gemma4", "greedy"): [pytest.mark.slow],
    ("qwen3_5", "greedy"): [pytest.mark.slow],
    ("t5gemma", "greedy"): [pytest.mark.slow],
}


def cases():
    for name in FAMILIES:
        for method in METHODS:
            marks = MARKS.get((name, method), [pytest.mark.slow, pytest.mark.turns(6)])
            yield pytest.param(name, method, marks=marks)


def real_tokens(outputs):
    prefix = "decoder_" if "decoder_token_ids" in outputs else ""
    return outputs[f"{prefix}token_ids"] * outputs[f"{prefix}padding_mask"].astype(bool)


def uncached_log_probs(name, ids):
    """The log-probability of each token of the buffer `ids`, from one whole pass."""
    model, inputs = family(name)
    prefix = "decoder_" if "decoder_token_ids" in inputs else ""
    feed = {key: inputs[key] for key in model.input if key in inputs}
    tokens = ids
    mask = np.ones_like(ids)
    if name == "rwkv7":
        tokens = np.concatenate([inputs["token_ids"], ids], axis=1)
        mask = np.concatenate([inputs["input_padding_mask"], mask], axis=1)
    feed |= {f"{prefix}token_ids": tokens, f"{prefix}padding_mask": mask}
    if "position_ids" in model.input:
        feed["position_ids"] = np.cumsum(mask, axis=1) - 1
    log_probs = log_softmax(array(model(feed))[:, -ids.shape[1] : -1], -1)
    chosen = np.take_along_axis(log_probs, ids[:, 1:, None], -1)[..., 0]
    return np.pad(chosen, [(0, 0), (1, 0)])


@pytest.mark.parametrize(("name", "method"), list(cases()))
def test_generator_and_drop_in_agree_with_a_whole_pass(name, method):
    model, inputs = family(name)
    # Tracing a family takes far longer than running it, so only beam search is traced.
    flags = {} if method == "beam" else {"run_eagerly": True}
    wrapped = shared_generator(name, **flags)
    # KerasHub's cached pass of RWKV takes a generated id 0 for padding.
    settings = {"banned_token_ids": [0]} if name == "rwkv7" else {}
    sampler = functools.partial(METHODS[method], **settings)
    ours = wrapped.generate(inputs, sampler=sampler(), stop_token_ids=[1, 2])
    model.compile(sampler=sampler(), **flags)
    dropped_in = model.generate(inputs, stop_token_ids=[1, 2])
    # A dropped-in sampler gets KerasHub's cached pass, which is wrong for Qwen3.5.
    if name != "qwen3_5":
        np.testing.assert_array_equal(real_tokens(ours), real_tokens(dropped_in))
    if name == "qwen3_5" or method == "group_beam":
        result = wrapped.decode(inputs, sampler=sampler(), stop_token_ids=None)
        log_probs = array(result.token_log_probs)[:, 0]
        expected = uncached_log_probs(name, array(result.token_ids)[:, 0])
        assert (log_probs != 0).sum() >= 16
        np.testing.assert_allclose(log_probs, expected * (log_probs != 0), atol=2e-3)
    if method == "greedy":
        model.compile(sampler="greedy", **flags)
        theirs = model.generate(inputs, stop_token_ids=[1, 2])
        np.testing.assert_array_equal(real_tokens(dropped_in), real_tokens(theirs))


@pytest.mark.parametrize(
    "name",
    ["rwkv7", pytest.param("gemma4", marks=[pytest.mark.slow, pytest.mark.turns(2)])],
)
def test_lists_of_ids_give_what_the_models_dict_gives(name):
    from tests.support.tiny_models import PROMPTS

    _, inputs = family(name)
    wrapped = shared_generator(name, run_eagerly=name == "rwkv7")
    from_dict = wrapped.generate(inputs, max_new_tokens=5, strip_prompt=True)
    from_lists = wrapped.generate(PROMPTS, max_new_tokens=5, strip_prompt=True)
    assert from_lists == from_dict["token_ids"][:, :5].tolist()


@pytest.mark.parametrize("name", ["rwkv7", "t5gemma"])
@pytest.mark.turns(2)
def test_a_family_without_hidden_states_says_so(name):
    _, inputs = family(name)
    with pytest.raises(ValueError, match="compares hidden states"):
        shared_generator(name, run_eagerly=True).generate(inputs, sampler="contrastive")


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        pytest.param("gpt2", {"run_eagerly": True}, id="gpt2"),
        pytest.param(
            "bart", {}, id="bart", marks=[pytest.mark.slow, pytest.mark.turns(2)]
        ),
    ],
)
def test_contrastive_is_the_same_dropped_in(name, flags):
    model, inputs = family(name)
    model.compile(sampler=ks.ContrastiveSampler(3), **flags)
    dropped_in = model.generate(inputs, stop_token_ids=None)
    wrapped = shared_generator(name, **flags)
    ours = wrapped.generate(inputs, sampler=ks.ContrastiveSampler(3))
    np.testing.assert_array_equal(real_tokens(ours), real_tokens(dropped_in))


def test_seq2seq_text_goes_to_the_encoder():
    from keras_hub import models

    tokens = ["<s>", "<pad>", "</s>", "<mask>", "<unk>", "ab"]
    tokens += "abcdefghijklmnopqrstuvwxyz"
    vocabulary = {token: i for i, token in enumerate(tokens)}
    tokenizer = models.BartTokenizer(vocabulary, ["a b"])
    preprocessor = models.BartSeq2SeqLMPreprocessor(tokenizer, 16, 16)
    model = models.BartSeq2SeqLM(family("bart")[0].backbone, preprocessor)
    model.compile(sampler="greedy", run_eagerly=True)
    wrapped = generator(model, run_eagerly=True)
    sources = ["dog", "fish"]
    assert wrapped.generate(sources, 9) == model.generate(sources, 9)
    pairs = {"encoder_text": sources, "decoder_text": ["x", "yz"]}
    assert wrapped.generate(pairs, 9) == model.generate(pairs, 9)
    with pytest.raises(ValueError, match="No source may be longer"):
        wrapped.generate("z" * 70)
    with pytest.raises(TypeError, match="without a preprocessor"):
        shared_generator("bart").generate([4, 5])
