"""One sampler step on real logits, beside KerasHub, a sort and a bare argmax.

python -m benchmarks.step

It runs on the backend that KERAS_BACKEND names, and on its default device.
"""

import argparse
import itertools
from collections.abc import Callable
from statistics import geometric_mean
from typing import Any

import keras
import keras_hub
import numpy as np
from keras import ops
from scipy.special import log_softmax

import keras_samplers as ks
from benchmarks.text import TEXT
from benchmarks.timing import print_setup, print_table, take_turns

# `benchmarks.regression` also runs this file against earlier revisions, so it imports
# nothing private from the package.
Tensor = Any
Step = Callable[[Tensor], Tensor]  # From logits to tokens.

BACKEND = keras.config.backend()
SHAPES = [(1, 50257), (16, 50257), (1, 256000), (16, 256000)]
SHAPE_NAMES = [f"B {rows}, V {vocab_size:,}" for rows, vocab_size in SHAPES]
LOOP_STEPS = 8
CASES = {
    "greedy": ("GreedySampler", {}),
    "random": ("RandomSampler", {}),
    "top-k 50": ("TopKSampler", {"k": 50}),
    "top-p 0.9": ("TopPSampler", {"p": 0.9}),
    "top-p 0.9, flat": ("TopPSampler", {"p": 0.9}),
}
PENALTIES = {
    "repetition_penalty": 1.2,
    "presence_penalty": 0.2,
    "frequency_penalty": 0.2,
    "no_repeat_ngram_size": 3,
}


def real_logits() -> np.ndarray:
    """distilgpt2's predictions at each position of `TEXT`."""
    model = ks.Generator.from_preset("hf://distilbert/distilgpt2").model
    inputs = model.preprocessor.generate_preprocess([TEXT], sequence_length=100)
    return log_softmax(ops.convert_to_numpy(model(inputs))[0, 4:], axis=-1)


def resized(logits: np.ndarray, rows: int, vocab_size: int, shift: int = 0) -> Tensor:
    """Logits `[rows, vocab_size]`, starting at the position `shift`.

    For a larger vocabulary, the logits of several positions are concatenated.
    """
    table = np.resize(np.roll(logits, -shift, axis=0), (rows, 6 * logits.shape[1]))
    return ops.convert_to_tensor(table[:, :vocab_size], "float32")


def loop_logits(logits: np.ndarray, rows: int, vocab_size: int) -> Tensor:
    """The input of `in_loop`: two sets of logits, as `[2, rows, vocab_size]`."""
    return ops.stack([resized(logits, rows, vocab_size, shift) for shift in (0, 7)])


def in_each_mode(step: Step, example: Tensor, samplers: list[Any]) -> list[Step]:
    """Compiles `step` for inputs like `example`, in each mode that may be fastest."""
    if BACKEND == "torch":
        return [step]
    if BACKEND == "tensorflow":
        import tensorflow as tf

        functions = (
            tf.function(step, jit_compile=jit, autograph=False) for jit in (False, True)
        )
        return [function.get_concrete_function(example) for function in functions]
    import jax

    variables = [variable for sampler in samplers for variable in sampler.variables]

    @jax.jit
    def stateless(logits: Tensor, values: list[Tensor]) -> Tensor:
        with keras.StatelessScope(list(zip(variables, values, strict=True))):
            return step(logits)

    values = [variable.value for variable in variables]
    return [lambda logits: stateless(logits, values)]


def sorted_top_p(logits: Tensor) -> Tensor:
    """The textbook top-p 0.9, with a fixed random number in place of a draw."""
    order = ops.argsort(-logits, axis=-1)
    ends = ops.cumsum(ops.softmax(ops.take_along_axis(logits, order, axis=-1)), axis=-1)
    return ops.take_along_axis(
        order, ops.sum(ends < 0.9 / 2, axis=-1, keepdims=True), -1
    )


def argmax(logits: Tensor) -> Tensor:
    if BACKEND == "tensorflow":  # Keras's `argmax` adds passes over the logits.
        import tensorflow as tf

        return tf.argmax(logits, axis=-1)
    return logits.argmax(-1)


def race(
    steps: dict[str, Step],
    inputs: list[Tensor],
    samplers: list[Any],
    rounds: int,
) -> dict[str, float]:
    """The seconds per step of each side in its faster mode."""
    rivals = {}
    for side, step in steps.items():
        for i, run in enumerate(in_each_mode(step, inputs[0], samplers)):
            feed = itertools.cycle(inputs)
            rivals[side, i] = lambda run=run, feed=feed: ops.convert_to_numpy(
                run(next(feed))
            )
    times = take_turns(rivals, rounds)
    return {
        side: min(time for (name, _), time in times.items() if name == side)
        for side in steps
    }


def our_step(sampler: Any) -> Step:
    return lambda logits: sampler.sample(logits)


def keras_hub_step(sampler: Any) -> Step:
    return lambda logits: sampler.get_next_token(sampler.compute_probabilities(logits))


def single_steps(logits: np.ndarray, rounds: int) -> None:
    rows = []
    for case, (name, settings) in CASES.items():
        ours = getattr(ks, name)(**settings)
        theirs = getattr(keras_hub.samplers, name)(**settings)
        steps = {"ours": our_step(ours), "hub": keras_hub_step(theirs), "floor": argmax}
        if case == "top-p 0.9":
            steps["sort"] = sorted_top_p
        source = np.zeros_like(logits) if "flat" in case else logits
        cells = [
            race(
                steps,
                [resized(source, *shape, 7 * i) for i in range(4)],
                [ours, theirs],
                rounds,
            )
            for shape in SHAPES
        ]
        gains = [cell["hub"] / cell["ours"] for cell in cells]
        floors = [cell["ours"] / cell["floor"] for cell in cells]
        times = [
            f"{cell['ours'] * 1e3:.2f} ms, {gain:.1f}x"
            for cell, gain in zip(cells, gains, strict=True)
        ]
        means = (f"{geometric_mean(ratios):.1f}x" for ratios in (gains, floors))
        rows.append([case, *times, *means])
        if "sort" in steps:
            over_sort = geometric_mean(cell["sort"] / cell["ours"] for cell in cells)
    print_table(
        ["Sampler", *SHAPE_NAMES, "Faster than KerasHub", "Time over argmax"], rows
    )
    print(f"Top-p is {over_sort:.1f}x faster than a plain sort.\n")


def in_loop(sampler: Any, prompts: int) -> Step:
    """Generates the last `LOOP_STEPS` tokens of a buffer of 512.

    The model is a stand-in that alternates between the two sets of `loop_logits`.
    """
    prompt = np.random.default_rng(0).zipf(1.3, (prompts, 512)).astype("int32") % 50257

    def run(logits: Tensor) -> Tensor:
        def next(
            prompt: Tensor, cache: None, index: Tensor
        ) -> tuple[Tensor, None, None]:
            return ops.take(logits, index % 2, axis=0), None, cache

        start = prompt.shape[1] - LOOP_STEPS
        mask = np.broadcast_to(np.arange(prompt.shape[1]) < start, prompt.shape)
        ids, mask = map(ops.convert_to_tensor, (prompt, mask))
        return sampler(next, ids, index=start, mask=mask)

    return run


def loop_steps(logits: np.ndarray, rounds: int) -> None:
    pairs = {
        "4 beams, over KerasHub's": (
            ks.BeamSampler(4, batch_beams=True),
            keras_hub.samplers.BeamSampler(4),
        ),
        "top-p, over KerasHub's": (
            ks.TopPSampler(0.9),
            keras_hub.samplers.TopPSampler(0.9),
        ),
        "top-p with all penalties and 3-gram blocking, over plain top-p": (
            ks.TopPSampler(**PENALTIES),
            ks.TopPSampler(),
        ),
    }
    rows = []
    for case, (ours, peer) in pairs.items():
        cells = []
        for prompts, vocab_size in SHAPES:
            count = prompts * getattr(ours, "num_beams", 1)
            inputs = loop_logits(logits, count, vocab_size)
            steps = {"ours": in_loop(ours, prompts), "peer": in_loop(peer, prompts)}
            times = race(steps, [inputs], [ours, peer], rounds)
            step_time = times["ours"] / LOOP_STEPS
            ratio = times["ours"] / times["peer"]
            cells.append(f"{step_time * 1e3:.2f} ms, {ratio:.3f}")
        rows.append([case, *cells])
    print_table(["Time of a step in the loop", *SHAPE_NAMES], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=("steps", "loops"))
    args = parser.parse_args()
    rounds = args.rounds
    print_setup(BACKEND, "keras", "keras-hub")
    logits = real_logits()
    if args.only != "loops":
        single_steps(logits, rounds)
    if args.only != "steps":
        loop_steps(logits, rounds)


if __name__ == "__main__":
    main()
