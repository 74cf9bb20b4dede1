"""What must hold on every backend."""

import subprocess
import sys

import keras
import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array, decode, toys
from tests.support.models import alphabet, generator, shared_model

BACKEND = keras.config.backend()
ON_TENSORFLOW = BACKEND == "tensorflow"
WORD_MASK = 2**32 - 1


def mix(x):
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        x = (x ^ x >> shift) * factor & WORD_MASK
    return x ^ x >> 16


def absorb(state, *words):
    for word in words:
        state = mix(state + word * 0x9E3779B9 & WORD_MASK)
    return state


def uniform(seed, position):
    """The hash in Python's integers, for a row with its own seed."""
    words = seed & WORD_MASK, seed >> 32 & WORD_MASK, 0, 0
    state = absorb(absorb(0x243F6A88, *words), position) ^ absorb(0x85A308D3, *words)
    return ((absorb(state, 1) >> 9) + 0.5) / 2**23


def test_one_seed_gives_the_same_numbers_on_every_backend(mode):
    seeds = [0, -7, 2**40 + 3]
    next = toys.constant([0] * 8 + [-50])
    tokens, _ = decode(ks.TopKSampler(8, **mode), next, [[0]] * 3, 20, seed=seeds)
    assert tokens == [
        [[int(8 * uniform(seed, i)) for i in range(1, 21)]] for seed in seeds
    ]


# The expected tokens are those of eager TensorFlow. Other backends run as by default.
FLAGS = {"run_eagerly": ON_TENSORFLOW}


@pytest.mark.parametrize(
    ("sampler", "on_tensorflow"),
    [
        (ks.RandomSampler(**FLAGS), [151, 249, 1, 220, 166, 283, 194, 5]),
        (ks.TopPSampler(0.6, **FLAGS), [151, 249, 1, 220, 166, 143, 194, 50]),
        (ks.MinPSampler(0.2, **FLAGS), [151, 141, 5, 166, 125, 296, 230, 165]),
        (
            ks.SpeculativeSampler(2, "top_p", **FLAGS),
            [195, 225, 189, 220, 166, 216, 194, 37],
        ),
    ],
    ids=["random", "top_p", "min_p", "speculative"],
)
def test_one_seed_gives_tensorflows_tokens(sampler, on_tensorflow):
    model = toys.Tables.random(300)
    draft = toys.Tables.random(300, seed=1)
    tokens, _ = decode(sampler, model.next, [[2, 3]], 8, seed=5, draft_next=draft.next)
    assert tokens == [[on_tensorflow]]


@pytest.mark.parametrize(
    "policy", ["float16", "bfloat16", "mixed_float16", "mixed_bfloat16"]
)
def test_own_models_in_half_precision(policy):
    table = keras.layers.Embedding(8, 8, weights=[20 * np.eye(8, k=1)], dtype=policy)
    result = generator(keras.Sequential([table]), "top_p").decode([[1]], 4)
    assert array(result.token_ids).tolist() == [[[1, 2, 3, 4]]]
    assert array(result.scores).dtype == "float32"


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "policy"),
    [
        ("gpt2", "mixed_bfloat16"),
        *(
            pytest.param(*case, marks=[pytest.mark.slow, pytest.mark.turns(2)])
            for case in [
                ("gpt2", "float16"),
                ("llama", "bfloat16"),
                ("llama", "mixed_float16"),
                ("gemma", "bfloat16"),
            ]
        ),
    ],
)
def test_keras_hub_models_in_half_precision(name, policy):
    exact = shared_model(name)
    backbone = type(exact.backbone).from_config(
        exact.backbone.get_config() | {"dtype": policy}
    )
    backbone.set_weights(exact.backbone.get_weights())
    rounded = type(exact)(backbone, preprocessor=None)
    result = generator(rounded, ks.BeamSampler(2)).decode([[5, 9, 14]], 7)
    ids = array(result.token_ids)[:, 0]
    logits = exact({"token_ids": ids, "padding_mask": np.ones_like(ids)})
    expected = array(keras.ops.log_softmax(logits))[0, range(2, 6), ids[0, 3:]]
    np.testing.assert_allclose(
        array(result.token_log_probs)[0, 0, 3:], expected, atol=0.15
    )


# It matters most on JAX and PyTorch, which must not import TensorFlow.
@pytest.mark.parametrize(
    "backend",
    [
        pytest.param(
            BACKEND, marks=[pytest.mark.slow, pytest.mark.turns(4)] * ON_TENSORFLOW
        )
    ],
)
def test_only_the_backend_in_use_is_imported(backend):
    script = (
        "import sys, keras; others = {'tensorflow', 'jax', 'torch'} - set(sys.modules);"
        "sys.modules.update(dict.fromkeys(others));"  # So that importing one fails.
        "from tests.support.models import alphabet, generator;"
        "assert list(generator(alphabet()).stream([2], 3)) == [[2, 3], [4]]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_export_says_which_backend_it_needs(monkeypatch, tmp_path):
    monkeypatch.setattr("keras_samplers.backend.NAME", "jax")
    with pytest.raises(RuntimeError, match="needs the TensorFlow backend"):
        generator(alphabet()).export(tmp_path / "model", max_length=4)
