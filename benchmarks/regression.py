"""Times this package's sampler steps and generations against an earlier revision's.

python -m benchmarks.regression REVISION

Each cell is today's time over the revision's. Each version has a process of its own,
and they take turns. Both run this code, so it uses only the public API.
"""

import argparse
import functools
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

import numpy as np

from benchmarks import sides
from benchmarks.generate import CELLS
from benchmarks.revision import current_and_earlier
from benchmarks.timing import print_table, seconds

# The names of `step.SHAPES`. Only a worker may import `step`, since it imports the
# package, and each worker must first choose its version.
SHAPE_NAMES = ["B 1, V 50,257", "B 16, V 50,257", "B 1, V 256,000", "B 16, V 256,000"]
SINGLE_STEPS = ["greedy", "random", "top-k 50", "top-p 0.9", "top-p 0.9, flat"]
LOOP_STEPS = ["4 beams in the loop", "penalties in the loop"]

Work = Callable[[], object]
# In a worker: the current cell's work in each mode, and how often a turn repeats it.
_prepared: list[tuple[Work, int]] = []


@functools.cache
def _real_logits() -> np.ndarray:
    from benchmarks import step

    return step.real_logits()


@functools.cache
def _our_side(model: str) -> sides.Ours:
    return sides.Ours(model)


def _step_work(case: str, shape_index: int) -> list[Work]:
    import keras_samplers as ks
    from benchmarks import step

    logits = _real_logits()
    rows, vocab_size = step.SHAPES[shape_index]
    if case in step.CASES:
        class_name, settings = step.CASES[case]
        sampler = getattr(ks, class_name)(**settings)
        source = np.zeros_like(logits) if "flat" in case else logits
        inputs = step.resized(source, rows, vocab_size)
        function = step.our_step(sampler)
    else:
        if "beams" in case:
            sampler = ks.BeamSampler(4, batch_beams=True)
        else:
            sampler = ks.TopPSampler(**step.PENALTIES)
        beams = getattr(sampler, "num_beams", 1)
        inputs = step.loop_logits(logits, rows * beams, vocab_size)
        function = step.in_loop(sampler, rows)
    modes = step.in_each_mode(function, inputs, [sampler])
    return [lambda run=run: step.ops.convert_to_numpy(run(inputs)) for run in modes]


def _generation_work(cell: sides.Cell, model: str) -> list[Work]:
    return [functools.partial(_our_side(model).prepare(cell), sides.NEW_TOKENS)]


def _prepare(make_work: Callable[[], list[Work]]) -> None:
    """Compiles a cell's work, and chooses repeats that fill about 30 ms."""
    modes = make_work()
    for work in modes:
        work()
    _prepared[:] = [(work, max(round(0.03 / seconds(work)), 1)) for work in modes]


def _time_each_mode() -> list[float]:
    return [seconds(work, repeats) for work, repeats in _prepared]


def ratio(
    workers: Sequence[Executor], rounds: int, make_work: Callable[[], list[Work]]
) -> str:
    """The current time over the earlier one. Each is the median in its faster mode."""
    for worker in workers:
        worker.submit(_prepare, make_work).result()
    times: list[list[list[float]]] = [[] for _ in workers]  # [worker, round, mode]
    for _ in range(rounds):
        for worker, worker_times in zip(workers, times, strict=True):
            worker_times.append(worker.submit(_time_each_mode).result())
    current, earlier = (
        min(map(statistics.median, zip(*worker_times, strict=True)))
        for worker_times in times
    )
    return f"{current / earlier:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=("steps", "generations"))
    args = parser.parse_args()
    with current_and_earlier(args.revision) as workers:
        if args.only != "generations":
            table = []
            for case in SINGLE_STEPS + LOOP_STEPS:
                row = [case]
                for shape_index in range(len(SHAPE_NAMES)):
                    make_work = functools.partial(_step_work, case, shape_index)
                    row.append(ratio(workers, 4 * args.rounds, make_work))
                table.append(row)
            print_table(["A step", *SHAPE_NAMES], table)
        if args.only != "steps":
            row = []
            for cell in CELLS:
                make_work = functools.partial(_generation_work, cell, args.model)
                row.append(ratio(workers, args.rounds, make_work))
            print_table([cell.name for cell in CELLS], [row])


if __name__ == "__main__":
    main()
