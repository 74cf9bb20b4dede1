"""Our side of the step and generation benchmarks, beside an earlier revision's.

python -m benchmarks.regression REVISION

Each revision has a process of its own, and they take turns.
"""

import argparse
import functools
import statistics
from collections.abc import Callable
from typing import Any

from benchmarks import sides
from benchmarks.generate import CELLS
from benchmarks.revision import now_and_then
from benchmarks.timing import print_table, seconds

SHAPES = range(4)
STEPS = ["greedy", "random", "top-k 50", "top-p 0.9", "top-p 0.9, flat"]
LOOPS = ["4 beams in the loop", "penalties in the loop"]
_worker: dict[str, Any] = {}


def _step_runs(case: str, shape: int) -> list[Callable[[], Any]]:
    import keras_samplers as ks
    from benchmarks import step

    if "logits" not in _worker:
        _worker["logits"] = step.real_logits()
    logits, (rows, size) = _worker["logits"], step.SHAPES[shape]
    if case in step.CASES:
        name, settings = step.CASES[case]
        sampler = getattr(ks, name)(**settings)
        x = step.shaped(logits * ("flat" not in case), rows, size)
        function = sampler.sample
    else:
        beams = 4 if "beams" in case else 1
        sampler = (
            ks.BeamSampler(4, batch_beams=True)
            if beams > 1
            else ks.TopPSampler(**step.PENALTIES)
        )
        x = step.ops.stack([step.shaped(logits, rows * beams, size, i) for i in (0, 7)])
        function = step.in_loop(sampler, rows)
    runs = step.variants(lambda x: function(x), x, [sampler])
    return [lambda run=run: step.ops.convert_to_numpy(run(x)) for run in runs]


def _prepare(case: Any, shape: int | None, model: str) -> None:
    if shape is not None:
        runs = _step_runs(case, shape)
    else:
        side = _worker["side"] = _worker.get("side") or sides.Ours(model)
        runs = [functools.partial(side.prepare(case), sides.NEW)]
    for run in runs:
        run()
    _worker["runs"] = [(run, max(round(0.03 / seconds(run)), 1)) for run in runs]


def _time() -> list[float]:
    return [seconds(run, repeats) for run, repeats in _worker["runs"]]


def ratio(pools: list[Any], rounds: int, *cell: Any) -> str:
    """The time now over the time then, each the median in its faster mode."""
    for pool in pools:
        pool.submit(_prepare, *cell).result()
    turns = [[pool.submit(_time).result() for pool in pools] for _ in range(rounds)]
    now, then = (
        min(map(statistics.median, zip(*own, strict=True)))
        for own in zip(*turns, strict=True)
    )
    return f"{now / then:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=("steps", "generations"))
    args = parser.parse_args()
    with now_and_then(args.revision) as pools:
        if args.only != "generations":
            print_table(
                [
                    "A step",
                    "B 1, V 50,257",
                    "B 16, V 50,257",
                    "B 1, V 256,000",
                    "B 16, V 256,000",
                ],
                (
                    [
                        case,
                        *(ratio(pools, 4 * args.rounds, case, i, "") for i in SHAPES),
                    ]
                    for case in STEPS + LOOPS
                ),
            )
        if args.only != "steps":
            found = [
                ratio(pools, args.rounds, cell, None, args.model) for cell in CELLS
            ]
            print_table([cell.name for cell in CELLS], [found])


if __name__ == "__main__":
    main()
