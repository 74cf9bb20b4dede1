"""Long use, many threads and large sizes. The models have random weights.

python -m benchmarks.stress [soak] [threads] [scale]
"""

import argparse
import functools
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, NamedTuple

import keras
import keras_hub
import numpy as np

import keras_samplers as ks
from benchmarks import memory
from benchmarks.timing import print_setup, print_table, seconds, take_turns

CALLS, THREADS = 2000, 8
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


def table_model(vocab_size: int) -> Any:
    """A `next` that costs almost nothing, so that the sampler's own cost shows."""
    logits = np.random.default_rng(0).normal(0, 3, (16, vocab_size))
    table = keras.Variable(logits, dtype="float32")

    def next(prompt: Any, cache: Any, index: Any) -> Any:
        last = keras.ops.take(prompt, index - 1, axis=1)
        return keras.ops.take(table, (last + index) % 16, axis=0), None, cache

    return next


def mixed_calls() -> dict[str, Callable[[int], Any]]:
    """Each makes the call with a given number, whose shapes follow from that."""
    sampler, next = SAMPLERS["top-p with penalties"](), table_model(1000)
    generator = small_gpt2(sampler)

    def sample(number: int) -> Any:
        rng = np.random.default_rng(number)
        rows, length = rng.integers(1, [9, 1001])
        logits = rng.normal(size=(rows, 32_000)).astype("float32")
        history = rng.integers(1000, size=(rows, length))
        return sampler.sample(logits, history, seed=number).numpy().tolist()

    def decode(number: int) -> Any:
        rng = np.random.default_rng(number)
        prompt = rng.integers(
            1000, size=rng.integers(1, [5, 21]) * [4, 10], dtype="int32"
        )
        result = sampler.decode(next, prompt, index=4, max_new_tokens=4, seed=number)
        return result.token_ids.numpy().tolist()

    def generate(number: int) -> Any:
        rng = np.random.default_rng(number)
        sizes = rng.integers(1, 101, rng.integers(1, 9))
        prompts = [rng.integers(1000, size=size).tolist() for size in sizes]
        call = {"max_new_tokens": int(rng.integers(1, 21)), "seed": number}
        if number % 4:
            return generator.generate(prompts, **call)
        return list(generator.stream(prompts, **call))

    return {"sample": sample, "decode": decode, "generate and stream": generate}


def soak() -> None:
    rows, quarters = [], np.split(np.arange(CALLS), 4)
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
        ["Memory, and time a call", *(f"to {x[-1] + 1:,}" for x in quarters)], rows
    )


def threads() -> None:
    rows, numbers = [], range(400)
    for name, call in mixed_calls().items():
        with ThreadPoolExecutor(THREADS) as pool:
            rivals = {
                "shared": lambda pool=pool, call=call: list(pool.map(call, numbers)),
                "alone": lambda call=call: list(map(call, numbers)),
            }
            found, expected = (run() for run in rivals.values())  # Threads compile.
            times = take_turns(rivals, rounds=3, turn=0)
        same = sum(x == y for x, y in zip(found, expected, strict=True))
        ratio = times["shared"] / times["alone"]
        rows.append([name, f"{same} of {len(numbers)}", f"{ratio:.2f}"])
    print_table([f"{THREADS} threads", "Same as one thread", "Time over one's"], rows)


class Size(NamedTuple):
    batch: int = 8
    length: int = 100
    vocabulary: int = 32_000


@functools.cache
def _prepared(name: str, wrapped: bool, size: Size) -> Callable[[], Any]:
    sampler, prompt = SAMPLERS[name](), np.ones((size.batch, size.length), "int32")
    if wrapped:
        generate = small_gpt2(sampler, size.vocabulary).generate
        return lambda: generate(prompt[:, :1], size.length, batch_size=size.batch)
    return functools.partial(sampler, table_model(size.vocabulary), prompt, index=1)


def _memory(*case: Any) -> int:
    """What the model, compiling it and a first call add to the peak."""
    _prepared(*case[:2], Size(1, 4, 16))()  # Starts the runtime.
    before = memory.reset_peak()
    _prepared(*case)()
    return memory.peak() - before


def _seconds(*case: Any) -> float:
    return seconds(_prepared(*case))


def scale() -> None:
    usual, spawn, rows = Size(), multiprocessing.get_context("spawn"), []
    sizes = [
        usual,
        *(usual._replace(**{k: 10 * x}) for k, x in usual._asdict().items()),
    ]
    for name, wrapped in [
        *((x, False) for x in SAMPLERS),
        (next(iter(SAMPLERS)), True),
    ]:
        cases = {ProcessPoolExecutor(1, spawn): (name, wrapped, x) for x in sizes}
        added = [x.submit(_memory, *case).result() for x, case in cases.items()]
        turns = [
            [x.submit(_seconds, *case).result() for x, case in cases.items()]
            for _ in range(3)
        ]
        for pool in cases:
            pool.shutdown()
        took = np.median(turns, axis=0)
        grown = (
            f"{t / took[0]:.1f}x, {m / added[0]:.1f}x"
            for t, m in zip(took[1:], added[1:], strict=True)
        )
        first = f"{took[0]:.2f} s, {added[0] / 1e6:.0f} MB"
        rows.append([name + ", in Generator" * wrapped, first, *grown])
    print_table(["Time and memory", "Usual", *(f"10x {x}" for x in Size._fields)], rows)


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
