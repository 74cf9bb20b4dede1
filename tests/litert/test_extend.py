"""`extend` under the samplers that lay out their KV cache in other ways."""

import numpy as np
import pytest
import tensorflow as tf

import keras_samplers as ks
from tests.support import encoder_decoders, exports
from tests.support.exports import assert_same, inputs_for, state_in, stepwise
from tests.support.models import generator, llama_checkpoint, shared_model

pytestmark = pytest.mark.hub
LENGTH = 24


@pytest.mark.slow
@pytest.mark.turns(6)
@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (ks.BeamSampler(3, num_return_sequences=2), {}),
        (ks.BeamSampler(17), {"batch_size": 2}),  # Too many beams to share a row.
        (ks.RandomSampler(num_return_sequences=3), {}),
        (ks.PromptLookupSampler(2), {}),
        (ks.SpeculativeSampler(2, "top_p"), {"target": "web"}),
    ],
    ids=["beams", "many_beams", "several", "lookup", "draft"],
)
def test_a_cache_changes_no_token(sampler, options, tmp_path):
    draft = shared_model("gpt2") if isinstance(sampler, ks.SpeculativeSampler) else None
    live = generator(shared_model("gpt2"), sampler, draft_model=draft, run_eagerly=True)
    loaded = exports.export(live, tmp_path, LENGTH, prompt_cache=True, **options).loaded
    rng = np.random.default_rng(0)
    cache = ks.PromptCache()
    history = [5, 6, 5, 6]
    total_reused = 0
    for turn in range(30):
        kept = history[: rng.integers(2, 18)]
        endings = (rng.integers(2, 9, rng.integers(4)).tolist() for _ in range(2))
        prompts = [kept + x for x in endings][: 1 + turn % 2]
        call = {"max_new_tokens": int(rng.integers(1, 5)), "seed": turn}
        result = loaded.decode(prompts, cache=cache, **call)
        assert_same(result, loaded.decode(prompts, **call))
        history = result.token_ids[0, 0, : result.lengths[0, 0]].tolist()
        total_reused += cache.reused
    assert total_reused > 100


@pytest.mark.slow
@pytest.mark.turns(6)
def test_a_saved_model_has_extend_and_text_too(tmp_path):
    live = generator(shared_model(llama_checkpoint, "pieces"), run_eagerly=True)
    options = {"prompt_cache": True, "text_output": True, "verbose": False}
    live.export(tmp_path / "saved", max_length=LENGTH, **options)
    saved = tf.saved_model.load(tmp_path / "saved")
    signatures = {name: getattr(saved, name) for name in ("prefill", "step", "extend")}
    earlier, later = (
        inputs_for([live.tokenize(text)], LENGTH, [0])
        for text in ("the fox ran", "the fox is home")
    )
    state = state_in(stepwise(signatures, earlier)[-1])
    expected = live.generate("the fox is home", LENGTH, strip_prompt=True)
    assert exports.texts_in(stepwise(signatures, later, state)[-1]) == [expected]


@pytest.mark.parametrize(
    ("model", "sampler", "cause"),
    [
        ("gpt2", "contrastive", "hidden states"),
        (encoder_decoders.hub_layers, "greedy", "its whole source"),
    ],
)
def test_what_can_have_no_cache_is_refused(model, sampler, cause, tmp_path):
    live = generator(shared_model(model), sampler)
    with pytest.raises(ValueError, match=f"{cause}.*Received: prompt_cache=True"):
        exports.export(live, tmp_path, 7, prompt_cache=True)
