import numpy as np
import pytest
from keras import ops

from keras_samplers.logits import blocks
from tests.logits import TURNS_ON_JAX
from tests.support import array

pytestmark = TURNS_ON_JAX


def awkward_rows(size):
    rng = np.random.default_rng(size)
    rows = rng.normal(size=(6, size)).astype("float32")
    rows[1] = rng.integers(-2, 2, size)  # Ties.
    rows[2] = 3.0
    rows[3, rng.random(size) < 0.5] = np.nan
    rows[4] = np.where(rng.random(size) < 0.5, 0.0, -0.0)
    rows[5, :-1] = -np.inf
    return rows


@pytest.mark.parametrize("size", [2, 7, 64, 1000, 50257])
@pytest.mark.parametrize("k", [1, 5, 50])
def test_top_k_equals_a_stable_sort(size, k):
    rows = awkward_rows(size)
    clean = np.where(np.isnan(rows), -np.inf, rows)
    order = np.argsort(-clean, axis=-1, kind="stable")[:, :k]
    expected = np.take_along_axis(clean, order, axis=-1)
    values, ids = map(array, blocks.top_k(ops.convert_to_tensor(rows), k))
    np.testing.assert_array_equal(values, expected)
    np.testing.assert_array_equal(ids[expected > -np.inf], order[expected > -np.inf])


@pytest.mark.parametrize("size", [7, 64, 1000, 50257])
def test_best_is_the_first_maximum(size):
    rows = awkward_rows(size)
    ids = blocks.Blocks(ops.convert_to_tensor(rows)).argmax()
    np.testing.assert_array_equal(array(ids), np.nanargmax(rows, axis=-1))
