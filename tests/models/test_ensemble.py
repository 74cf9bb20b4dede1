"""`Generator.ensemble` gives the mean of its members' probabilities."""

import keras
import numpy as np
import pytest
from scipy.special import softmax

import keras_samplers as ks
from tests.support import array, oracle
from tests.support.models import Letters, family, pretrained, random_model, text_gpt2


class Mixed:
    """The weighted mean of whole, uncached passes."""

    def __init__(self, models, shares, wrap=lambda ids: ids):
        self.models = models
        self.shares = shares
        self.wrap = wrap

    def logits(self, ids):
        inputs = self.wrap(np.array([ids], "int32"))
        parts = [softmax(array(model(inputs))[0, -1]) for model in self.models]
        return np.log(np.dot(self.shares, parts))


def with_mask(ids):
    return {"token_ids": ids, "padding_mask": np.ones_like(ids)}


def test_an_ensemble_generates_saves_and_loads(tmp_path):
    members = [random_model(seed=1), random_model(seed=2)]
    ensemble = ks.Generator.ensemble([ks.Generator(members[0]), members[1]], [1, 4])
    ensemble.compile(sampler="greedy", run_eagerly=True)
    expected = [2, 3, *oracle.greedy(Mixed(members, [0.2, 0.8]), [2, 3], 8)]
    assert ensemble.generate([2, 3], 10) == expected
    ensemble.save(tmp_path / "both.keras")
    loaded = keras.saving.load_model(tmp_path / "both.keras")
    assert loaded.generate([2, 3], 10) == expected


def test_the_first_members_tokenizer_is_used():
    ensemble = ks.Generator.ensemble(
        [ks.Generator(random_model(), Letters()), random_model()]
    )
    assert ensemble.generate("ab", 2) == "ab"


def test_members_must_share_a_vocabulary():
    with pytest.raises(ValueError, match=r"vocabulary sizes=\[16, 9\]"):
        ks.Generator.ensemble([random_model(), random_model(9)])


@pytest.mark.hub
def test_keras_hub_families_mix():
    members = [family("gpt2")[0], family("llama")[0]]
    ensemble = ks.Generator.ensemble(members)
    ensemble.compile(sampler="greedy", jit_compile=False)
    expected = oracle.greedy(Mixed(members, [0.5, 0.5], with_mask), [5, 9], 6)
    assert ensemble.generate([5, 9], 8, strip_prompt=True) == expected
    with pytest.raises(ValueError, match="all causal or all seq2seq"):
        ks.Generator.ensemble([members[0], family("bart")[0]])


@pytest.mark.hub
def test_members_must_number_their_tokens_alike():
    first, second = text_gpt2(), text_gpt2()
    tokenizer = second.preprocessor.tokenizer
    swapped = tokenizer.vocabulary | {"!": 1, '"': 0}
    tokenizer.set_vocabulary_and_merges(swapped, tokenizer.merges)
    with pytest.raises(ValueError, match="id 0 is '!' and '\"'"):
        ks.Generator.ensemble([first, second])


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.by_hand  # The two checkpoints are 900 MB.
def test_gpt2_with_distilgpt2():
    members = [pretrained("openai-community/gpt2"), pretrained()]
    ensemble = ks.Generator.ensemble(members, weights=[0.7, 0.3])
    ensemble.compile(sampler=ks.BeamSampler(2, length_penalty=0))
    result = ensemble.decode("The capital of France is", max_new_tokens=4)
    ids = array(result.token_ids)[0, 0].tolist()
    expected = oracle.log_probs(Mixed(members, [0.7, 0.3], with_mask), ids[:5], ids[5:])
    assert array(result.scores)[0, 0] == pytest.approx(sum(expected), abs=1e-3)
