import functools

import numpy as np
import pytest
from keras import ops
from scipy import stats

from keras_samplers.logits.noise import Noise, make_keys
from tests.support import array

COUNT = 100_000
COUNTERS = ("seed", "high word", "row", "sequence", "position")


@functools.cache
def uniforms(counter, round_=0):
    """The random numbers `[COUNT, 2]` as one of the counters runs from 0."""
    words = np.zeros((COUNT, 5), "int32")
    words[:, COUNTERS.index(counter)] = np.arange(COUNT)
    words = ops.convert_to_tensor(words)
    keys = make_keys(words[:, :3], words[:, 3])
    return array(Noise.at(keys, words[:, 4]).uniforms(round_)).astype("float64")


def assert_independent(x, y):
    assert abs(np.corrcoef(x, y)[0, 1]) < 4.5 / np.sqrt(len(x))
    cells, _, _ = np.histogram2d(x, y, bins=32, range=[[0, 1], [0, 1]])
    assert 1e-5 < stats.chisquare(cells.ravel()).pvalue < 1 - 1e-5


@pytest.mark.parametrize("counter", COUNTERS)
def test_numbers_are_uniform(counter):
    for x in uniforms(counter).T:
        assert x.min() > 0
        assert x.max() < 1
        assert stats.kstest(x, "uniform").pvalue > 1e-4


@pytest.mark.parametrize("counter", COUNTERS)
@pytest.mark.parametrize("lag", [1, 2, 256])
def test_neighbours_are_independent(counter, lag):
    x = uniforms(counter)[:, 0]
    assert_independent(x[:-lag], x[lag:])


def test_counters_rounds_and_pairs_are_independent():
    streams = [uniforms(counter)[1:, 0] for counter in COUNTERS]
    streams += [uniforms("seed")[1:, 1], *uniforms("seed", round_=1)[1:].T]
    for i, x in enumerate(streams):
        for y in streams[:i]:
            assert_independent(x, y)


@pytest.mark.parametrize("counter", COUNTERS)
def test_one_step_of_a_counter_flips_each_bit_half_the_time(counter):
    bits = (uniforms(counter)[:, 0] * 2**23).astype("int64")
    flips = (bits[::2] ^ bits[1::2])[:, None] >> np.arange(23) & 1
    np.testing.assert_allclose(flips.mean(axis=0), 0.5, atol=0.011)
