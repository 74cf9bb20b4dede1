"""Prompts of any length are read rightly, and on TensorFlow by one program."""

import keras
import numpy as np
import pytest

import keras_samplers as ks
from keras_samplers.generation import runner, stages
from keras_samplers.models.transformer import prefill
from tests.models.transformer.test_families import assert_as_uncached, shared
from tests.support import array
from tests.support.models import family, generator, shared_generator
from tests.support.whole_pass import assert_scored_by, first_sequences

pytestmark = pytest.mark.hub
reads_exactly = pytest.mark.skipif(
    keras.config.backend() != "tensorflow", reason="It needs dynamic shapes."
)


def random_prompts(*lengths):
    rng = np.random.default_rng(sum(lengths))
    return [rng.integers(3, 30, length).tolist() for length in lengths]


def assert_as_one_pass(live, prompts, steps=3, **options):
    result = live.decode(prompts, max_new_tokens=steps, stop_token_ids=None, **options)
    token_ids, mask = first_sequences(result)
    logits = array(live.model({"token_ids": token_ids, "padding_mask": mask}))
    assert_scored_by(lambda row, ids: logits[row], result, prompts)


@pytest.mark.parametrize("lengths", [(1, 1, 1), (2, 17, 9), (87, 3, 86), (300, 1, 171)])
def test_prompts_around_the_ends_of_chunks(lengths):
    assert_as_one_pass(shared_generator("llama"), random_prompts(*lengths))


@reads_exactly
@pytest.mark.parametrize("name", ["t5", "bart"])
def test_an_encoder_that_skips_its_padding_gives_the_same(name):
    """The sources have up to 24 tokens, and are padded to 32."""
    assert_as_uncached(shared(name), "greedy", 3, jit_compile=False)


@reads_exactly
def test_one_program_reads_only_the_prompts_positions(monkeypatch):
    import tensorflow as tf

    positions_read = tf.Variable(0)
    traces = []
    decode = prefill.TransformerRunner.decode
    start_batch = runner.Runner._prefill

    def counting_decode(*arguments, appends=False):
        if appends:
            positions_read.assign_add(arguments[-1])
        return decode(*arguments, appends=appends)

    monkeypatch.setattr(prefill.TransformerRunner, "decode", counting_decode)
    monkeypatch.setattr(
        runner.Runner, "_prefill", lambda *x: traces.append(1) or start_batch(*x)
    )
    live = generator(family("llama")[0], jit_compile=False)
    for length in (3, 40, 300):
        positions_read.assign(0)
        live.generate(random_prompts(length), max_length=400, max_new_tokens=1)
        assert positions_read.numpy() == length - 1  # The first step reads the last.
    assert len(traces) == 1


@pytest.mark.parametrize(("steps", "stage_length"), [(13, 32), (14, 64)])
def test_a_costly_cache_is_no_longer_than_its_last_step_needs(
    steps, stage_length, monkeypatch
):
    lengths = []
    planned = stages.StagePlanner.stage_length
    monkeypatch.setattr(stages, "_COSTLY_CACHE_BYTES", 0)
    monkeypatch.setattr(stages.backend, "has_accelerator", lambda: False)
    monkeypatch.setattr(
        stages.StagePlanner,
        "stage_length",
        lambda *x: lengths.append(planned(*x)) or lengths[-1],
    )
    live = shared_generator("llama", run_eagerly=True)
    assert_as_one_pass(live, random_prompts(20, 4), steps, sampler=ks.BeamSampler(2))
    assert set(lengths) == {stage_length}
