"""Eight threads that share a sampler or a `Generator` get what one thread gets."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import keras_samplers as ks
from tests.support import array, lay_out, toys
from tests.support.models import Letters, generator, random_model, text_gpt2

UNIFORM = toys.constant(np.zeros(1000))


def in_threads(work, count):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, range(count)))


@pytest.mark.parametrize(
    "call",
    [
        lambda sampler: sampler.sample(np.zeros((4, 1000), "float32")),
        lambda sampler: sampler(UNIFORM, **lay_out([[1]], 5)),
    ],
    ids=["sample", "loop"],
)
def test_no_two_calls_draw_the_same_seed(call):
    shared = ks.RandomSampler(seed=1)
    single = ks.RandomSampler(seed=1)
    draws = in_threads(lambda _: array(call(shared)).tolist(), 200)
    assert sorted(draws) == sorted(array(call(single)).tolist() for _ in range(200))


@pytest.mark.parametrize(
    "parts",
    [
        lambda: (random_model(), "top_p", Letters()),
        pytest.param(lambda: (text_gpt2(), "top_p"), marks=pytest.mark.hub),
    ],
    ids=["keras", "keras_hub"],
)
@pytest.mark.turns(2)
def test_threads_share_a_generator_from_its_first_call(parts):
    model = generator(*parts())

    def work(i):
        prompt = "abcdefg"[: 1 + i % 7]
        call = {"max_new_tokens": 3 + i % 5, "seed": i, "stop_strings": "cdefg"[i % 5]}
        if i % 2:
            return "".join(model.stream(prompt, **call))
        return model.generate(prompt, **call)

    assert in_threads(work, 24) == [work(i) for i in range(24)]
