"""Stages, buckets and the fast path change the cost of generating, not its result."""

import functools

import keras
import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array, lay_out, new_tokens
from tests.support.models import (
    family,
    generator,
    pretrained,
    random_model,
    shared_generator,
    shared_model,
)

slow = pytest.mark.slow
SOMETIMES = [slow, pytest.mark.turns(4)]
PROMPTS = [[5, 9, 14], [7, 21, 3, 30, 11] * 4, [8]]


class Watched(keras.Model):
    """Records the shape of each call, which in a graph is each compilation."""

    shapes = None

    def call(self, ids):
        Watched.shapes.append(tuple(ids.shape))
        return keras.ops.one_hot((ids + 1) % 8, 8)


@pytest.fixture
def watched():
    wrapper = generator(Watched())
    Watched.shapes = []
    wrapper.generate([], 1)
    Watched.shapes.clear()
    return wrapper


def test_the_buffer_follows_the_tokens_not_the_limit(watched):
    assert watched.generate([1], 5000, stop_token_ids=[5]) == [1, 2, 3, 4, 5]
    assert max(length for _, length in Watched.shapes) <= 64
    assert watched.generate([0], 300) == [i % 8 for i in range(300)]


def test_prompts_of_many_lengths_come_back_in_order(watched):
    prompts = [
        [n % 8] * n for n in np.random.default_rng(0).permutation(np.arange(1, 101))
    ]
    answers = watched.generate(prompts, max_new_tokens=2, verbose=0)
    assert answers == [[*p, (p[0] + 1) % 8, (p[0] + 2) % 8] for p in prompts]
    assert len({rows for rows, _ in Watched.shapes}) == 1


def drop_in(model, sampler, prompts, steps):
    """Through KerasHub's own prefill, cache and attention, in one buffer."""
    call = lay_out(prompts, max(map(len, prompts)) + steps)
    model.compile(sampler=sampler)
    inputs = {"token_ids": call["prompt"], "padding_mask": call["mask"]}
    if "Gemma3" in type(model).__name__:
        inputs["images"] = np.zeros((len(prompts), 0, 1, 1, 3), "float32")
    return model.generate(inputs, stop_token_ids=None)["token_ids"]


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "sampler", "steps"),
    [
        ("gpt2", ks.BeamSampler(3, no_repeat_ngram_size=3), 30),
        ("llama", ks.GreedySampler(repetition_penalty=1.5), 150),
        pytest.param("llama", ks.GroupBeamSampler(4, 2), 130, marks=SOMETIMES),
        pytest.param("llama", ks.BeamSampler(2, batch_beams=False), 9, marks=SOMETIMES),
        pytest.param("gpt2", ks.BeamSampler(20), 9, marks=SOMETIMES),
        pytest.param("llama", ks.ContrastiveSampler(3), 130, marks=SOMETIMES),
        pytest.param(
            "gemma", ks.GreedySampler(repetition_penalty=1.5), 150, marks=SOMETIMES
        ),
        pytest.param("gemma3", ks.BeamSampler(2), 130, marks=SOMETIMES),
    ],
    ids=str,
)
def test_stages_give_what_one_buffer_gives(name, sampler, steps):
    model = family(name)[0]
    expected = drop_in(model, sampler, PROMPTS, steps)
    answers = shared_generator(name).generate(
        PROMPTS, expected.shape[1], sampler=sampler
    )
    assert answers == expected.tolist()


@pytest.mark.hub
def test_a_batch_may_fill_the_context_row_by_row():
    generate = functools.partial(shared_generator("gpt2").generate, sampler="top_p")
    prompts = [[3] * 60, [4]]
    both = generate(prompts, seed=[1, 2])
    assert both == [generate(prompts[0], seed=[1]), generate(prompts[1], seed=[2])]
    assert [len(ids) for ids in both] == [64, 64]


@pytest.mark.hub
@slow
@pytest.mark.turns(3)
@pytest.mark.parametrize("change", ["lora", "int8", "subclass"])
def test_a_changed_model_keeps_its_changes(change):
    from tests.support.tiny_models import llama

    model = llama()[0]
    plain = generator(model, run_eagerly=True).generate(PROMPTS, 28)
    if change == "lora":
        model.backbone.enable_lora(2)
        for weight in model.trainable_weights:
            weight.assign(np.random.default_rng(0).normal(size=weight.shape))
    elif change == "int8":
        model.quantize("int8")
    else:

        class Contrary(type(model)):
            def call_with_cache(self, *args):
                logits, hidden, cache = super().call_with_cache(*args)
                return -logits, hidden, cache

        model = Contrary(model.backbone, preprocessor=None)
    answers = generator(model, run_eagerly=True).generate(PROMPTS, 28)
    assert answers == drop_in(model, "greedy", PROMPTS, 8).tolist()
    assert change == "int8" or answers != plain


def speculating(model, draft, base=None, **flags):
    return generator(model, ks.SpeculativeSampler(3, base), draft_model=draft, **flags)


def test_speculation_on_own_models(mode):
    base = ks.GreedySampler(no_repeat_ngram_size=3)
    prompts = [[2, 3], [4] * 9]
    plain = shared_generator(random_model, run_eagerly=True)
    expected = plain.generate(prompts, max_new_tokens=12, sampler=base)
    with_draft = speculating(
        plain.model, shared_model(random_model, 16, 1), base, **mode
    )
    assert with_draft.generate(prompts, max_new_tokens=12) == expected


@pytest.mark.hub
@slow
@pytest.mark.parametrize(
    ("name", "draft"), [("llama", "gemma"), ("gemma3", "gemma3"), ("gemma4", "gemma4")]
)
@pytest.mark.turns(3)
def test_speculation_equals_greedy(name, draft):
    """The first pair is compiled, and runs into a second stage."""
    flags = {"run_eagerly": name != "llama"}
    model, call = family(name)[0], {"max_new_tokens": 125 if name == "llama" else 16}
    expected = generator(model, **flags).generate(PROMPTS[:2], **call)
    answers = speculating(model, family(draft)[0], **flags).generate(
        PROMPTS[:2], **call
    )
    assert answers == expected
    assert (
        generator(model, "prompt_lookup", **flags).generate(PROMPTS[1], **call)
        == expected[1]
    )


@pytest.mark.hub
@slow
def test_speculation_on_seq2seq_equals_greedy():
    model, inputs = family("t5")
    expected = generator(model, run_eagerly=True).generate(inputs)["decoder_token_ids"]
    answers = speculating(model, family("bart")[0], run_eagerly=True).generate(inputs)[
        "decoder_token_ids"
    ]
    np.testing.assert_array_equal(answers, expected)


@pytest.mark.hub
@slow
@pytest.mark.by_hand  # It downloads 900 MB.
def test_distilgpt2_drafts_for_gpt2():
    model, prompts = (
        pretrained("openai-community/gpt2"),
        [[50256, 464, 3139, 286, 4881, 318]],
    )
    expected = generator(model).decode(prompts, max_new_tokens=40)
    answers = speculating(model, pretrained()).decode(prompts, max_new_tokens=40)
    assert new_tokens(answers, prompts) == new_tokens(expected, prompts)
    np.testing.assert_allclose(array(answers.scores), array(expected.scores), atol=1e-2)


@pytest.mark.hub
@pytest.mark.peers
@slow
def test_smollm2_gives_the_tokens_and_scores_of_transformers():
    import torch
    from transformers import AutoModelForCausalLM

    name, prompts = "HuggingFaceTB/SmolLM2-135M-Instruct", [[504, 3575, 282], [6403]]
    wrapper = ks.Generator.from_preset(f"hf://{name}", dtype="float32")
    wrapper.compile(sampler="greedy", run_eagerly=True)
    answers = wrapper.decode(prompts, max_new_tokens=8, stop_token_ids=None)
    peer = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    for row, tokens in enumerate(new_tokens(answers, prompts)):
        ids = torch.tensor([prompts[row] + tokens[0]])
        best = peer(ids).logits[0, -9:-1].detach().log_softmax(-1).max(-1)
        assert tokens[0] == best.indices.tolist()
        total = best.values.sum().item()
        assert array(answers.scores)[row, 0] == pytest.approx(total, abs=1e-2)


def test_a_draft_that_does_not_fit_is_named():
    with pytest.raises(ValueError, match="vocabulary sizes=16 and 9"):
        speculating(random_model(), random_model(9))
    with pytest.raises(ValueError, match="needs a draft model"):
        generator(random_model(), "speculative").generate([2])
    with pytest.raises(ValueError, match="to use a `draft_model`"):
        generator(random_model(), draft_model=random_model())


@pytest.mark.hub
@pytest.mark.parametrize("name", ["rwkv7", "qwen3_5"])
def test_a_recurrent_cache_is_refused(name):
    model, other = family(name)[0], family("gpt2")[0]
    for pair in ((model, other), (other, model)):
        with pytest.raises(ValueError, match="recurrent cache"):
            speculating(*pair)
    with pytest.raises(ValueError, match="recurrent cache"):
        generator(model, "prompt_lookup").generate([2])
