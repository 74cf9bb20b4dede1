"""The checksum of some weights changes exactly when one of their bits does."""

import os

import keras
import numpy as np
import pytest

from keras_samplers import backend
from tests.support.weight_changes import CHANGES, bits_of

CASES = int(os.environ.get("PROPERTY_CASES", 20))
SHAPES = [(), (7,), (6, 6), (5, 3, 2)]
DTYPES = ["float32", "float16", "bfloat16", "int8"]


def assert_notices_every_change(shapes, dtype, rounds):
    rng = np.random.default_rng(0)
    weights = [
        keras.Variable(30 * rng.normal(size=shape), dtype=dtype, trainable=False)
        for shape in shapes
    ]
    checksum = backend.checksum_function(weights)
    checksum_by_bits = {}
    for _ in range(rounds):
        for change in CHANGES:
            weight = weights[rng.integers(len(weights))]
            original = bits_of(weight)
            for bits in (change(original.copy(), rng), original):
                weight.assign(bits.view(weight.dtype))
                all_bits = b"".join(bits_of(x).tobytes() for x in weights)
                assert checksum_by_bits.setdefault(all_bits, checksum()) == checksum()
    assert len(checksum_by_bits) > rounds
    assert len(set(checksum_by_bits.values())) == len(checksum_by_bits)


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_change_of_any_weight(dtype):
    assert_notices_every_change(SHAPES, dtype, CASES // 2)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_form_for_an_accelerator(dtype, monkeypatch):
    if backend.NAME == "torch":
        monkeypatch.setattr("torch.Tensor.is_cpu", False)
    elif backend.NAME == "jax":
        monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    else:
        monkeypatch.setattr(backend.tf_checksum, "has_accelerator", lambda: True)
    assert_notices_every_change([(6, 6)], dtype, CASES // 2)


def test_a_weight_that_is_read_in_blocks(monkeypatch):
    if backend.NAME == "torch":
        monkeypatch.setattr(backend.torch_checksum, "_WORDS_PER_BLOCK", 12)
    monkeypatch.setattr(backend.checksums, "_BYTES_PER_BLOCK", 40)
    assert_notices_every_change([(7, 4)], "float32", CASES // 2)
