"""Long use, many threads and large sizes. The models have random weights.

python -m benchmarks.stress [soak] [threads] [scale]
"""

import argparse
import functools
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import NamedTuple

import keras
import keras_hub
import numpy as np

import keras_samplers as ks
from benchmarks import memory
from benchmarks.timing import print_setup, print_table, seconds, take_turns
from keras_samplers.datatypes.aliases import NextFn, Tensor, Tree

CALLS = 2000
THREADS = 8
SAMPLERS: dict[str, Callable[[], ks.Sampler]] = {
    "top-p with penalties": lambda: ks.TopPSampler(
        repetition_penalty=1.2, no_repeat_ngram_size=3
    ),
    "4 beams": lambda: ks.BeamSampler(4),
}


def small_gpt2(sampler: ks.Sampler, vocab_size: int = 1000) -> ks.Generator:
    backbone = keras_hub.models.GPT2Backbone(vocab_size, 1, 2, 32, 64)
    generator = ks.Generator(keras_hub.models.GPT2CausalLM(backbone))
    generator.compile(sampler=sampler)
    return generator


def table_model(vocab_size: int) -> NextFn:
    """A `next` that costs almost nothing, so that the sampler's own cost shows."""
    logits = np.random.default_rng(0).normal(0, 3, (16, vocab_size))
    table = keras.Variable(logits, dtype="float32")

    def next(prompt: Tensor, cache: Tree, index: Tensor) -> tuple[Tensor, None, Tree]:
        last = keras.ops.take(prompt, index - 1, axis=1)
        return keras.ops.take(table, (last + index) % 16, axis=0), None, cache

    return next


def mixed_calls() -> dict[str, Callable[[int], object]]:
    """Three kinds of call. Each takes a number, which seeds its shapes and inputs."""
    sampler = SAMPLERS["top-p with penalties"]()
    next = table_model(1000)
    generator = small_gpt2(sampler)

    def sample(number: int) -> object:
        rng = np.random.default_rng(number)
        rows, length = rng.integers(1, [9, 1001])
        logits = rng.normal(size=(rows, 32_000)).astype("float32")
        history = rng.integers(1000, size=(rows, length))
        return sampler.sample(logits, history, seed=number).numpy().tolist()

    def decode(number: int) -> object:
        rng = np.random.default_rng(number)
        prompt = rng.integers(
            1000, size=rng.integers(1, [5, 21]) * [4, 10], dtype="int32"
        )
        result = sampler.decode(next, prompt, index=4, max_new_tokens=4, seed=number)
        return result.token_ids.numpy().tolist()

    def generate(number: int) -> object:
        rng = np.random.default_rng(number)
        sizes = rng.integers(1, 101, rng.integers(1, 9))
        prompts = [rng.integers(1000, size=size).tolist() for size in sizes]
        call = {"max_new_tokens": int(rng.integers(1, 21)), "seed": number}
        if number % 4:
            return generator.generate(prompts, **call)
        return list(generator.stream(prompts, **call))

    return {"sample": sample, "decode": decode, "generate and stream": generate}


def soak() -> None:
    """Shows whether memory or time grows over many calls."""
    rows = []
    quarters = np.split(np.arange(CALLS), 4)
    for name, call in mixed_calls().items():
        cells = []
        for numbers in quarters:
            began = time.perf_counter()
            for number in numbers:
                call(int(number))
            took = (time.perf_counter() - began) / len(numbers)
            cells.append(f"{memory.resident() / 1e6:,.0f} MB, {took * 1e3:.0f} ms")
        rows.append([name, *cells])
    print_table(
        [
            "Memory, and time a call",
            *(f"to {numbers[-1] + 1:,}" for numbers in quarters),
        ],
        rows,
    )


def threads() -> None:
    """Shows whether threads that share a sampler get the results of one thread."""
    rows = []
    numbers = range(400)
    for name, call in mixed_calls().items():
        with ThreadPoolExecutor(THREADS) as pool:
            rivals = {
                "shared": lambda pool=pool, call=call: list(pool.map(call, numbers)),
                "alone": lambda call=call: list(map(call, numbers)),
            }
            actual = rivals["shared"]()  # First, so that the threads also compile.
            expected = rivals["alone"]()
            times = take_turns(rivals, rounds=3, turn_seconds=0)
        same = sum(x == y for x, y in zip(actual, expected, strict=True))
        ratio = times["shared"] / times["alone"]
        rows.append([name, f"{same} of {len(numbers)}", f"{ratio:.2f}"])
    print_table([f"{THREADS} threads", "Same as one thread", "Time over one's"], rows)


class Size(NamedTuple):
    batch: int = 8
    length: int = 100
    vocabulary: int = 32_000


@functools.cache
def _prepared(name: str, in_generator: bool, size: Size) -> Callable[[], object]:
    sampler = SAMPLERS[name]()
    prompt = np.ones((size.batch, size.length), "int32")
    if in_generator:
        generate = small_gpt2(sampler, size.vocabulary).generate
        return lambda: generate(prompt[:, :1], size.length, batch_size=size.batch)
    return functools.partial(sampler, table_model(size.vocabulary), prompt, index=1)


def _memory(name: str, in_generator: bool, size: Size) -> int:
    """What the model, compiling it and a first call add to the peak."""
    _prepared(name, in_generator, Size(1, 4, 16))()  # Starts the runtime.
    before = memory.reset_peak()
    _prepared(name, in_generator, size)()
    return memory.peak() - before


def _seconds(name: str, in_generator: bool, size: Size) -> float:
    return seconds(_prepared(name, in_generator, size))


def scale() -> None:
    """Shows how time and memory grow when one size is multiplied by ten."""
    spawn = multiprocessing.get_context("spawn")
    usual = Size()
    sizes = [usual]
    for field, value in usual._asdict().items():
        sizes.append(usual._replace(**{field: 10 * value}))
    setups = [(name, False) for name in SAMPLERS] + [("top-p with penalties", True)]
    rows = []
    for name, in_generator in setups:
        cases = {
            ProcessPoolExecutor(1, spawn): (name, in_generator, size) for size in sizes
        }
        added = [pool.submit(_memory, *case).result() for pool, case in cases.items()]
        turns = [
            [pool.submit(_seconds, *case).result() for pool, case in cases.items()]
            for _ in range(3)
        ]
        for pool in cases:
            pool.shutdown()
        took = np.median(turns, axis=0)
        row = [f"{name}, in Generator" if in_generator else name]
        row.append(f"{took[0]:.2f} s, {added[0] / 1e6:.0f} MB")
        for duration, added_bytes in zip(took[1:], added[1:], strict=True):
            row.append(f"{duration / took[0]:.1f}x, {added_bytes / added[0]:.1f}x")
        rows.append(row)
    columns = [f"10x {field}" for field in Size._fields]
    print_table(["Time and memory", "Usual", *columns], rows)


def main() -> None:
    parts = {part.__name__: part for part in (soak, threads, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    names = parser.parse_args().parts or parts
    print_setup("tensorflow", "keras", "keras-hub")
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
