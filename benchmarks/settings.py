"""What it costs to change a setting, and to mix settings in one batch.

python -m benchmarks.settings
"""

import argparse
import contextlib
import functools
import statistics
from collections.abc import Callable, Hashable, Iterator
from unittest import mock

import numpy as np

import keras_samplers as ks
from benchmarks import memory
from benchmarks.sides import NEW_TOKENS, random_prompts
from benchmarks.timing import print_setup, print_table, seconds, take_turns
from keras_samplers.backend.traces import Traces

CALL = {"max_new_tokens": NEW_TOKENS, "stop_token_ids": None, "seed": 1}
MIXES = {
    "8 temperatures and p values": [
        ks.TopPSampler(p, temperature=2 * p) for p in np.linspace(0.5, 0.95, 8)
    ],
    "8 samplers of every kind, with penalties": [
        ks.GreedySampler(repetition_penalty=1.2),
        ks.RandomSampler(temperature=0.8),
        ks.TopKSampler(5),
        ks.TopKSampler(40, presence_penalty=0.5),
        ks.TopPSampler(0.9),
        ks.TopPSampler(0.8, 50, temperature=1.3),
        ks.MinPSampler(0.05, frequency_penalty=0.2),
        ks.MinPSampler(0.1, temperature=1.5),
    ],
}


@contextlib.contextmanager
def recorded_traces() -> Iterator[list[Hashable]]:
    """Yields a list that gains an item for each program that is compiled."""
    keys = []
    get = Traces.get

    def recording_get(cache: Traces, key: Hashable, trace: Callable[[], object]):
        def record_and_trace() -> object:
            keys.append(key)
            return trace()

        return get(cache, key, record_and_trace)

    with mock.patch.object(Traces, "get", recording_get):
        yield keys


def sweep(model: ks.Generator) -> None:
    """Generates with 60 different settings, and counts the programs compiled."""
    values = np.random.default_rng(0).uniform([0, 0.1, 1], [2, 1, 2], (60, 3))
    prompts = random_prompts(1)
    times = []
    sizes = []
    counts = []
    with recorded_traces() as traces:
        for temperature, p, penalty in values:
            sampler = ks.TopPSampler(
                p, temperature=temperature, repetition_penalty=penalty
            )
            call = functools.partial(
                model.generate, prompts, max_new_tokens=8, sampler=sampler
            )
            times.append(seconds(call))
            sizes.append(memory.resident())
            counts.append(len(traces))
    print_table(
        ["60 settings, 8 tokens each", "The first", "The other 59"],
        [
            ["programs compiled", counts[0], counts[-1] - counts[0]],
            [
                "seconds a call",
                f"{times[0]:.1f}",
                f"{statistics.median(times[1:]):.2f}",
            ],
            ["memory after, MB", f"{sizes[0] / 1e6:,.0f}", f"{sizes[-1] / 1e6:,.0f}"],
        ],
    )


def mixes(model: ks.Generator, rounds: int) -> None:
    """Times batches in which each row has another sampler."""
    run = functools.partial(model.generate, random_prompts(8), **CALL)
    samplers = {"one top-p sampler": ks.TopPSampler(0.9), **MIXES}
    rivals = {
        name: functools.partial(run, sampler=sampler)
        for name, sampler in samplers.items()
    }
    times = take_turns(rivals, rounds, turn_seconds=0)
    baseline = times["one top-p sampler"]
    print_table(
        ["A batch of 8", "ms per step", "Time over one sampler's"],
        (
            [name, f"{t / NEW_TOKENS * 1e3:.1f}", f"{t / baseline:.2f}"]
            for name, t in times.items()
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    print_setup("tensorflow", "keras", "keras-hub")
    model = ks.Generator.from_preset("hf://distilbert/distilgpt2")
    sweep(model)
    mixes(model, rounds)


if __name__ == "__main__":
    main()
