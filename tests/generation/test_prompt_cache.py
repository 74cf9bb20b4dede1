"""A `PromptCache` changes what is read, and no result."""

import functools
import os

import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.models.transformer.runner import TransformerRunner
from tests.support import array
from tests.support.models import family, generator, random_model, shared_generator
from tests.support.weight_changes import CHANGES, bits_of

pytestmark = pytest.mark.hub
TEXT = np.random.default_rng(0).integers(3, 32, 200).tolist()


def reused(model, prompts, cache, **arguments):
    """How many tokens a call reuses. Its result must be the same as without `cache`."""
    arguments = {"max_new_tokens": 4, "seed": 1} | arguments
    warm = model.decode(prompts, cache=cache, **arguments)
    assert_same(warm, model.decode(prompts, **arguments))
    return cache.reused


def assert_same(warm, cold):
    np.testing.assert_array_equal(array(warm.token_ids), array(cold.token_ids))
    np.testing.assert_allclose(array(warm.scores), array(cold.scores), atol=1e-3)


@functools.cache
def compiled_llama():
    """A shared Llama with a draft. Its calls of one prompt use the same programs."""
    model = generator(family("llama")[0], "speculative", draft_model=family("gpt2")[0])
    model.sampler = "top_p"
    return model


@pytest.fixture
def eager():
    return shared_generator("llama", run_eagerly=True)


@pytest.fixture
def reads(monkeypatch):
    """In eager code, the rows and the positions of each pass of the model."""
    shapes = []
    read = TransformerRunner.decode

    def noted(passes, rows, tokens, cache, offset, count):
        shapes.append((len(tokens), count))
        return read(passes, rows, tokens, cache, offset, count)

    monkeypatch.setattr(TransformerRunner, "decode", noted)
    return shapes


def test_a_conversation_is_read_once():
    model = compiled_llama()
    cache = ks.PromptCache()
    first = model.generate(TEXT[:40], max_new_tokens=6, cache=cache)
    assert cache.reused == 0
    assert reused(model, first + TEXT[:9], cache) == 45


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_shorter_and_then_a_longer_prompt(name):
    model = (
        compiled_llama()
        if name == "llama"
        else shared_generator(name, run_eagerly=True)
    )
    cache = ks.PromptCache()
    model.generate([1, 2, 3, 4], max_new_tokens=0, cache=cache)
    assert reused(model, [1, 2], cache, max_new_tokens=1) == 1
    assert reused(model, [1, 2, 3, 4], cache) == 2
    assert reused(model, [1, 2, 3, 4], cache) == 3
    assert reused(model, [9, 2, 3, 4], cache) == 0


def test_a_batch_reads_what_it_shares_once(eager, reads):
    prompts = [TEXT[:96] + [3 + i] * (1 + i % 3) for i in range(8)]
    cache = ks.PromptCache()
    eager.generate(prompts, max_new_tokens=1, cache=cache)
    assert cache.reused == 96
    assert [x for x in reads if x[1] > 1] == [(1, 96), (8, 16)]
    assert reused(eager, prompts, ks.PromptCache()) == 96
    assert reused(eager, prompts[0] + TEXT[:3], cache) == 97  # That row was padded.


@pytest.mark.parametrize(
    "sampler",
    [
        ks.BeamSampler(3, run_eagerly=True),
        ks.BeamSampler(17, run_eagerly=True),
        ks.TopKSampler(num_return_sequences=2, run_eagerly=True),
        ks.PromptLookupSampler(2, run_eagerly=True),
        ks.SpeculativeSampler(2, run_eagerly=True),
    ],
    ids=["3 beams", "17 beams", "2 samples", "prompt lookup", "speculative"],
)
def test_every_search_leaves_a_cache_that_holds(sampler):
    model = compiled_llama()
    cache = ks.PromptCache()
    prompts = [TEXT[:5] * 2, TEXT[:5] * 2 + [4]]
    model.generate(TEXT[:4], max_new_tokens=0, cache=cache, sampler=sampler)
    call = {"sampler": sampler, "max_new_tokens": 4, "seed": 1}
    result = model.decode(prompts, cache=cache, **call)
    assert_same(result, model.decode(prompts, **call))
    assert cache.reused == 3
    sequence = array(result.token_ids)[0, 0, :14].tolist()
    assert reused(model, [*sequence, 5], cache) in (9, 13)


def test_a_stream_that_is_left_keeps_what_it_has_read(eager):
    cache = ks.PromptCache()
    pieces = eager.stream(TEXT[:9], cache=cache)
    sequence = next(pieces) + next(pieces)
    assert reused(eager, [*sequence, 7], cache) == 10


def test_a_cache_of_other_weights_or_layers_is_dropped(eager):
    from tests.support.tiny_models import llama

    model = generator(llama()[0], run_eagerly=True)
    cache = ks.PromptCache()

    def reused_now():
        return reused(model, TEXT[:9], cache, max_new_tokens=1)

    eager.generate(TEXT[:9], max_new_tokens=1, cache=cache)
    assert reused_now() == 0
    assert reused_now() == 8
    ids = np.int32([TEXT[:9]])
    model.fit({"token_ids": ids, "padding_mask": ids > 0}, ids, verbose=0)
    assert reused_now() == 0
    table = model.model.backbone.token_embedding.embeddings
    table.assign(array(table)[::-1])
    assert reused_now() == 0
    model.model.backbone.enable_lora(2)
    assert reused_now() == 0


def _with_lora(model):
    model.backbone.enable_lora(2)


def _quantized(model):
    model.quantize("int8")


@pytest.mark.parametrize(
    "prepare",
    [
        _with_lora,
        pytest.param(_quantized, marks=[pytest.mark.slow, pytest.mark.turns(3)]),
    ],
)
def test_any_change_of_any_weight_drops_the_cache(prepare):
    from tests.support.tiny_models import gpt2

    task = gpt2()[0]
    prepare(task)
    model = generator(task, jit_compile=False)
    cache = ks.PromptCache()
    rng = np.random.default_rng(0)

    def reused_now():
        model.decode(TEXT[:9], max_new_tokens=1, cache=cache)
        return cache.reused

    reused_now()
    for _ in range(max(int(os.environ.get("PROPERTY_CASES", 20)) // 20, 1)):
        for weight in task.weights:
            original = bits_of(weight)
            change = CHANGES[rng.integers(len(CHANGES))]
            changed = change(original.copy(), rng)
            if (
                np.isnan(changed.view(weight.dtype)).any()
                or (changed == original).all()
            ):
                changed = CHANGES[0](original.copy(), rng)
            weight.assign(changed.view(weight.dtype))
            assert reused_now() == 0, (weight.path, change.__name__)
        assert reused_now() == 8


def test_where_it_cannot_serve_it_is_ignored(eager):
    cache = ks.PromptCache()
    eager.generate(TEXT[:9], max_new_tokens=1, cache=cache)
    with pytest.warns(UserWarning, match="ignored, since contrastive search"):
        assert reused(eager, TEXT[:9], cache, sampler="contrastive") == 0
    with pytest.warns(UserWarning, match="ignored, since Sequential"):
        assert reused(shared_generator(random_model), [2, 3], cache) == 0
    with pytest.raises(TypeError, match="Received: cache=True"):
        eager.generate([2], cache=True)
