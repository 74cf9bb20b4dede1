"""A model offers its own cache by `init_cache` and `call_with_cache`."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_samplers as ks
from tests.support.models import generator, shared_generator, shared_model
from tests.support.whole_pass import assert_scored_by, first_sequences

PROMPTS = [[5, 9, 14], [7, 2, 3, 1, 11] * 4, [8]]


class Base(keras.Model):
    def __init__(self):
        super().__init__()
        table = np.random.default_rng(0).normal(size=(16, 16))
        self.table = keras.layers.Embedding(16, 16, weights=[table])


class Recurrent(Base):
    """Its logits follow from a running sum, which starts at 1."""

    def call(self, ids):
        return 2 * ops.sin(1 + ops.cumsum(self.table(ids), axis=1))

    def init_cache(self, batch_size, max_length):
        return {"sum": ops.ones((batch_size, 1, 16))}

    def call_with_cache(self, token_ids, cache, index):
        total = cache["sum"] + self.table(token_ids)
        return 2 * ops.sin(total), {"sum": total}


class ByPosition(Base):
    """The same logits, from a cache entry for each position. An empty one holds 7."""

    call = Recurrent.call

    def init_cache(self, batch_size, max_length):
        return ops.full((batch_size, max_length, 16), 7.0)

    def call_with_cache(self, token_ids, cache, index):
        cache = ops.slice_update(cache, [0, index, 0], self.table(token_ids))
        seen = (ops.arange(cache.shape[1]) <= index)[:, None]
        total = ops.sum(ops.where(seen, cache, 0.0), axis=1, keepdims=True)
        return 2 * ops.sin(1 + total), cache


def assert_as_uncached(wrapped, sampler=None, steps=9):
    result = wrapped.decode(PROMPTS, sampler=sampler, max_new_tokens=steps, seed=1)
    logits = wrapped.model(first_sequences(result)[0])
    assert_scored_by(lambda row, ids: logits[row], result, PROMPTS)


@pytest.mark.parametrize("cls", [Recurrent, ByPosition])
def test_beams_get_the_models_own_probabilities(cls, mode):
    assert_as_uncached(shared_generator(cls, **mode), ks.BeamSampler(2))


def test_the_cache_grows_with_the_text():
    assert_as_uncached(
        shared_generator(ByPosition, jit_compile=False), "random", steps=150
    )


def test_call_is_not_used_for_a_step():
    model = Recurrent()
    wrapped = generator(model, run_eagerly=True)
    expected = wrapped.generate([3], 6)
    model.call_with_cache = lambda ids, cache, index: (ops.one_hot(ids, 16), cache)
    assert wrapped.generate([3], 6) == [3] * 6 != expected


def test_only_an_entry_for_each_position_allows_speculation():
    model = shared_model(ByPosition)
    assert_as_uncached(generator(model, "speculative", draft_model=ByPosition()))
    with pytest.raises(ValueError, match="recurrent cache"):
        shared_generator(Recurrent).generate([2], sampler="prompt_lookup")


def test_its_context_is_its_max_sequence_length():
    model = Recurrent()
    model.max_sequence_length = 5
    assert len(generator(model, run_eagerly=True).generate([3])) == 5


@pytest.mark.parametrize(
    ("method", "fault", "message"),
    [
        ("init_cache", lambda rows, length: ops.zeros((2, rows)), "batch on axis 0"),
        ("call_with_cache", lambda ids, cache, i: ids, r"logits `\[batch, 1, 16\]`"),
    ],
)
def test_a_method_that_breaks_the_protocol_is_named(method, fault, message):
    model = Recurrent()
    setattr(model, method, fault)
    with pytest.raises(ValueError, match=f"`{method}` must return.*{message}"):
        generator(model, run_eagerly=True).generate([3], 4)
