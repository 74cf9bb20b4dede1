"""Under any mix of samplers, constraints, stops and lengths, a row is as if alone.

The batches run on the plain graph, which raises for an index that XLA would clamp. Each
case follows from its number. `PROPERTY_CASES=500` runs more of them.
"""

import os

import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array
from tests.support.models import (
    FEW_STEPS,
    LETTERS,
    Letters,
    random_model,
    shared_generator,
)
from tests.support.random_settings import pick, random_sampler, some

COUNT = int(os.environ.get("PROPERTY_CASES", "20"))
ROUNDS = 3  # The calls of one case, which mostly share their programs.
SHARING_A_BATCH = ["greedy", "random", "top_k", "min_p"]
SEARCHES = ["top_p", "mirostat", "beam", "group_beam", "prompt_lookup"]
CONSTRAINTS = [
    ks.Regex("[a-n]{1,30}"),
    ks.Regex("(ab|c[d-h]+)*n"),
    ks.Regex("k?"),
    ks.Choice(["b", "n"]),
    ks.Choice(["abba", "abc", "made", "feedback"]),
]


class MoreLetters(Letters):
    """For the 32 ids of a tiny KerasHub model. Those beyond `LETTERS` have no text."""

    def decode(self, ids):
        return super().decode(i for i in ids if i < len(LETTERS))


def random_samplers(rng, searches):
    """A few samplers. Some share a batch, with settings that differ."""
    search = pick(rng, *searches)
    names = [pick(rng, *SHARING_A_BATCH) for _ in range(3)]
    names = pick(rng, names, [search] * 2, [*names[:2], search])
    samplers = []
    for name in names:
        sampler, _ = random_sampler(rng, name, len(LETTERS), {})
        if name == "prompt_lookup":  # What speculation samples may depend on the batch.
            base = sampler.base_sampler.replace(temperature=0)
            sampler = sampler.replace(base_sampler=base)
        elif name in SHARING_A_BATCH:
            stops = [rng.integers(16, size=size).tolist() for size in (1, 2)]
            sampler = sampler.replace(**some(rng, stop_sequences=stops))
        samplers.append(sampler)
    # `decode` needs all to return as many sequences.
    count = min(sampler.num_return_sequences for sampler in samplers)
    return [sampler.replace(num_return_sequences=count) for sampler in samplers]


def check_rows(rng, model, tokenizer, searches):
    batched = shared_generator(model, tokenizer=tokenizer, jit_compile=False)
    alone = shared_generator(model, tokenizer=tokenizer, **FEW_STEPS)
    samplers = random_samplers(rng, searches)
    count = int(rng.integers(5, 10))
    batch_size = pick(rng, 2, 2, 3, 4)
    shared = {"stop_token_ids": pick(rng, None, [1], [1, 5]), "verbose": 0}
    shared |= some(rng, stop_strings=["ab", "e"], top_log_probs=2, max_length=48)
    for _ in range(ROUNDS):
        rows = [
            {
                "inputs": rng.integers(2, 16, pick(rng, 1, 2, 5, 9, 40)).tolist(),
                "sampler": pick(rng, *samplers),
                "constraint": pick(rng, None, pick(rng, *CONSTRAINTS)),
                "max_new_tokens": pick(rng, 0, 1, 2, 4, 7, 12),
                "seed": int(rng.integers(99)),
            }
            for _ in range(count)
        ]
        by_argument = {name: [row[name] for row in rows] for name in rows[0]}
        together = batched.decode(**by_argument, **shared, batch_size=batch_size)
        for number, row in enumerate(rows):
            expected = alone.decode(**{name: [x] for name, x in row.items()}, **shared)
            assert_row_equals(together, number, expected)


def assert_row_equals(together, number, alone):
    """The batch's arrays may be longer, since they also hold longer rows."""
    for name, expected in vars(alone).items():
        expected = array(expected)[0]
        actual = array(getattr(together, name))[number]
        actual = actual[tuple(map(slice, expected.shape))]
        np.testing.assert_allclose(actual, expected, atol=1e-3, err_msg=name)


@pytest.mark.slow
@pytest.mark.turns(12)
@pytest.mark.parametrize("case", range(COUNT))
def test_a_model_without_a_cache(case):
    check_rows(np.random.default_rng(case), random_model, Letters, SEARCHES)


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.turns(12)
@pytest.mark.parametrize("case", range(COUNT // 2))
def test_the_fast_path(case):
    rng = np.random.default_rng([1, case])
    check_rows(rng, "gpt2", MoreLetters, [*SEARCHES, "contrastive"])
