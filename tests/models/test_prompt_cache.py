"""A `PromptCache` changes what is read, and no result."""

import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.models.transformer.model import Passes
from tests.support import array
from tests.support.models import family, generator, random_model

pytestmark = pytest.mark.hub
TEXT = np.random.default_rng(0).integers(3, 32, 200).tolist()


def reused(made, prompts, cache, **arguments):
    """What a call with `cache` reuses. Its result must be that of one without."""
    arguments = {"max_new_tokens": 4, "seed": 1} | arguments
    warm, cold = (made.decode(prompts, cache=x, **arguments) for x in (cache, None))
    np.testing.assert_array_equal(array(warm.token_ids), array(cold.token_ids))
    np.testing.assert_allclose(array(warm.scores), array(cold.scores), atol=1e-3)
    return cache.reused


@pytest.fixture
def eager():
    return generator(family("llama")[0], run_eagerly=True)


@pytest.fixture
def reads(monkeypatch):
    """In eager code, the rows and the positions of each pass of the model."""
    found, read = [], Passes.decode

    def noted(passes, rows, tokens, cache, offset, count):
        found.append((len(tokens), count))
        return read(passes, rows, tokens, cache, offset, count)

    monkeypatch.setattr(Passes, "decode", noted)
    return found


def test_a_conversation_is_read_once():
    made, cache = generator(family("llama")[0], "top_p"), ks.PromptCache()
    first = made.generate(TEXT[:40], max_new_tokens=6, cache=cache)
    assert cache.reused == 0
    assert reused(made, first + TEXT[:9], cache) == 45


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_shorter_and_then_a_longer_prompt(name):
    made, cache = generator(family(name)[0], run_eagerly=True), ks.PromptCache()
    made.generate([1, 2, 3, 4], max_new_tokens=0, cache=cache)
    assert reused(made, [1, 2], cache, max_new_tokens=1) == 1
    assert reused(made, [1, 2, 3, 4], cache) == 2
    assert reused(made, [1, 2, 3, 4], cache) == 3
    assert reused(made, [9, 2, 3, 4], cache) == 0


def test_a_batch_reads_what_it_shares_once(eager, reads):
    prompts, cache = (
        [TEXT[:96] + [3 + i] * (1 + i % 3) for i in range(8)],
        ks.PromptCache(),
    )
    eager.generate(prompts, max_new_tokens=1, cache=cache)
    assert cache.reused == 96
    assert [x for x in reads if x[1] > 1] == [(1, 16)] * 6 + [(8, 16)]
    assert reused(eager, prompts, ks.PromptCache()) == 96
    assert reused(eager, prompts[0] + TEXT[:3], cache) == 97  # That row was padded.


@pytest.mark.parametrize(
    "sampler",
    [
        ks.BeamSampler(3),
        ks.BeamSampler(17),
        ks.TopKSampler(num_return_sequences=2),
        ks.PromptLookupSampler(2),
        ks.SpeculativeSampler(2),
    ],
    ids=repr,
)
def test_every_search_leaves_a_cache_that_holds(sampler):
    draft = family("gpt2")[0] if isinstance(sampler, ks.SpeculativeSampler) else None
    made = generator(family("llama")[0], sampler, run_eagerly=True, draft_model=draft)
    cache, prompts = ks.PromptCache(), [TEXT[:5] * 2, TEXT[:5] * 2 + [4]]
    made.generate(TEXT[:4], max_new_tokens=0, cache=cache)
    assert reused(made, prompts, cache) == 3
    result = made.decode(prompts, max_new_tokens=4, seed=1)
    sequence = array(result.token_ids)[0, 0, :14].tolist()
    assert reused(made, [*sequence, 5], cache, sampler="greedy") in (9, 13)


def test_a_stream_that_is_left_keeps_what_it_has_read(eager):
    cache = ks.PromptCache()
    pieces = eager.stream(TEXT[:9], cache=cache)
    sequence = next(pieces) + next(pieces)
    assert reused(eager, [*sequence, 7], cache) == 10


def test_a_cache_of_other_weights_or_layers_is_dropped(eager):
    from tests.support.tiny_models import llama

    made, cache = generator(llama()[0], run_eagerly=True), ks.PromptCache()
    eager.generate(TEXT[:9], max_new_tokens=1, cache=cache)
    assert reused(made, TEXT[:9], cache) == 0
    assert reused(made, TEXT[:9], cache) == 8
    ids = np.int32([TEXT[:9]])
    made.fit({"token_ids": ids, "padding_mask": ids > 0}, ids, verbose=0)
    assert reused(made, TEXT[:9], cache) == 0
    table = made.model.backbone.token_embedding.embeddings
    table.assign(array(table)[::-1])
    assert reused(made, TEXT[:9], cache) == 0
    made.model.backbone.enable_lora(2)
    assert reused(made, TEXT[:9], cache) == 0


def test_where_it_cannot_serve_it_is_ignored(eager):
    cache = ks.PromptCache()
    eager.generate(TEXT[:9], max_new_tokens=1, cache=cache)
    with pytest.warns(UserWarning, match="ignored, since contrastive search"):
        assert reused(eager, TEXT[:9], cache, sampler="contrastive") == 0
    with pytest.warns(UserWarning, match="ignored, since Sequential"):
        assert reused(generator(random_model(), run_eagerly=True), [2, 3], cache) == 0
    with pytest.raises(TypeError, match="Received: cache=True"):
        eager.generate([2], cache=True)
