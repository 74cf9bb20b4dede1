"""Whole generations, beside KerasHub, Transformers and CTranslate2.

python -m benchmarks.generate [--model NAME] [--plot docs/speed.png]

Each library has a process of its own, and they take turns.
"""

import argparse
import multiprocessing
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import Any, NamedTuple

from benchmarks import memory, sides
from benchmarks.sides import NEW_TOKENS, Cell
from benchmarks.timing import print_setup, print_table, seconds

CELLS = [
    Cell("greedy B1", "greedy", 1),
    Cell("greedy B8", "greedy", 8),
    Cell("top-p B8", "top_p", 8),
    Cell("4 beams B1", "beam", 1),
    Cell("4 beams B8", "beam", 8),
    Cell("limit 1,024", "greedy", 1, 1024),
]
SIDES = {
    "keras_samplers": sides.Ours,
    "KerasHub": sides.KerasHub,
    "Transformers": sides.Transformers,
    "CTranslate2": sides.CTranslate2,
}
_worker: dict[Any, Any] = {}  # In each process: its side, and the runs of one cell.


class Figures(NamedTuple):
    """What is measured for one side in one cell."""

    step: float  # Seconds per token, the prefill included.
    first: float  # Seconds to the first token.
    compile: float  # The extra seconds that the first call took.
    memory: float  # Peak bytes of the process, over this cell.


def _load(side: str, model: str) -> None:
    _worker["side"] = SIDES[side](model)


def _prepare(cell: Cell, *options: bool) -> float:
    """Sets up a run in this worker, and returns the seconds of its first call."""
    memory.reset_peak()
    run = _worker[options] = _worker["side"].prepare(cell, *options)
    return seconds(lambda: run(1))


def _time(*options: bool) -> tuple[float, float, float]:
    """Returns `step`, `first` and `memory` of `Figures`, for one round."""
    run = _worker[options]
    step = seconds(lambda: run(NEW_TOKENS)) / NEW_TOKENS
    first = seconds(lambda: run(1))
    return step, first, memory.peak()


def measure(pools: dict[str, Executor], cell: Cell, rounds: int) -> dict[str, Figures]:
    """Each side's best round, in its faster mode."""
    # A rival is a side, and the further arguments of its `prepare`.
    rivals = [(side, ()) for side in pools if side != "KerasHub"]
    if "KerasHub" in pools:
        # KerasHub's beam search takes 4 to 7 times as long without XLA.
        jit_modes = [True] if cell.method == "beam" else [True, False]
        rivals += [("KerasHub", (jit,)) for jit in jit_modes]
    first_calls = {
        (side, options): pools[side].submit(_prepare, cell, *options).result()
        for side, options in rivals
    }
    results: dict[str, list[Figures]] = {side: [] for side in pools}
    for _ in range(rounds):
        for side, options in rivals:
            step, first, peak = pools[side].submit(_time, *options).result()
            compile_time = max(first_calls[side, options] - first, 0)
            results[side].append(Figures(step, first, compile_time, peak))
    return {side: min(figures) for side, figures in results.items()}


def report(names: list[str], table: list[dict[str, Figures]]) -> None:
    """Prints a table for each figure. `table` has a column for each of `names`."""
    for title, show in [
        ("ms per step", lambda figures: f"{figures.step * 1e3:.0f}"),
        ("First token, ms", lambda figures: f"{figures.first * 1e3:.0f}"),
        ("Compilation, s", lambda figures: f"{figures.compile:.1f}"),
        ("Peak memory, GB", lambda figures: f"{figures.memory / 1e9:.1f}"),
    ]:
        rows = [[side, *(show(column[side]) for column in table)] for side in table[0]]
        print_table([title, *names], rows)
    ours, *peers = table[0]
    rows = []
    for peer in peers:
        ratios = (column[peer].step / column[ours].step for column in table)
        rows.append([peer, *(f"{ratio:.2f}" for ratio in ratios)])
    print_table(["Their time over ours", *names], rows)


def plot(
    names: list[str], table: list[dict[str, Figures]], model: str, path: str
) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(8, 3.2), layout="constrained")
    colors = ["#d00000", "#555555", "#999999", "#cccccc"]
    for i, (side, color) in enumerate(zip(table[0], colors, strict=False)):
        heights = [column[side].step * 1e3 for column in table]
        positions = [n + 0.21 * (i - 1.5) for n in range(len(names))]
        bars = axes.bar(positions, heights, 0.2, color=color, label=side)
        axes.bar_label(bars, fmt="%.0f", fontsize=8)
    axes.set_xticks(range(len(names)), names)
    axes.set(ylabel="ms per step (lower is better)", title=f"{model}, float32, CPU")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", metavar="PATH")
    names = [cell.name for cell in CELLS]
    parser.add_argument("--cells", nargs="+", choices=names, default=names)
    ours, *peers = SIDES
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers)
    args = parser.parse_args()
    print_setup("tensorflow", "keras", "keras-hub", "transformers", "ctranslate2")
    spawn = multiprocessing.get_context("spawn")
    pools = {side: ProcessPoolExecutor(1, spawn) for side in (ours, *args.peers)}
    loads = [pool.submit(_load, side, args.model) for side, pool in pools.items()]
    for load in loads:
        load.result()
    cells = [CELLS[names.index(name)] for name in args.cells]
    table = [measure(pools, cell, args.rounds) for cell in cells]
    report(args.cells, table)
    if args.plot:
        plot(args.cells, table, args.model.rpartition("/")[2], args.plot)


if __name__ == "__main__":
    main()
