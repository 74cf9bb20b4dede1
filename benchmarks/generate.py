"""Whole generations, beside KerasHub, Transformers and CTranslate2.

python -m benchmarks.generate [--model NAME] [--plot docs/speed.png]

Each library has a process of its own, and they take turns.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

from benchmarks import memory, sides
from benchmarks.sides import NEW, Cell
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
    step: float  # Seconds for a token in each row, the prefill included.
    first: float  # Seconds to the first token.
    compile: float  # What the first call took beyond that.
    memory: float  # Peak bytes of the process, over this cell.


def _load(side: str, model: str) -> None:
    _worker["side"] = SIDES[side](model)


def _prepare(cell: Cell, *options: Any) -> float:
    memory.reset_peak()
    run = _worker[options] = _worker["side"].prepare(cell, *options)
    return seconds(lambda: run(1))


def _time(*options: Any) -> tuple[float, float, float]:
    run = _worker[options]
    step, first = seconds(lambda: run(NEW)) / NEW, seconds(lambda: run(1))
    return step, first, memory.peak()


def measure(pools: dict[str, Any], cell: Cell, rounds: int) -> dict[str, Figures]:
    """Each side's best round, in its faster mode."""
    rivals: list[tuple[Any, ...]] = [(side,) for side in pools if side != "KerasHub"]
    # KerasHub's beam search takes 4 to 7 times as long on the plain graph.
    modes = [True, False] if cell.method != "beam" else [True]
    rivals += [("KerasHub", jit) for jit in modes if "KerasHub" in pools]
    cold = {x: pools[x[0]].submit(_prepare, cell, *x[1:]).result() for x in rivals}
    found: dict[str, list[Figures]] = {side: [] for side in pools}
    for _ in range(rounds):
        for rival in rivals:
            step, first, peak = pools[rival[0]].submit(_time, *rival[1:]).result()
            found[rival[0]].append(
                Figures(step, first, max(cold[rival] - first, 0), peak)
            )
    return {side: min(figures) for side, figures in found.items()}


def report(names: list[str], table: list[dict[str, Figures]]) -> None:
    for title, show in [
        ("ms per step", lambda x: f"{x.step * 1e3:.0f}"),
        ("First token, ms", lambda x: f"{x.first * 1e3:.0f}"),
        ("Compilation, s", lambda x: f"{x.compile:.1f}"),
        ("Peak memory, GB", lambda x: f"{x.memory / 1e9:.1f}"),
    ]:
        print_table(
            [title, *names], ([s, *(show(x[s]) for x in table)] for s in table[0])
        )
    ours, *peers = table[0]
    gains = ([s, *(f"{x[s].step / x[ours].step:.2f}" for x in table)] for s in peers)
    print_table(["Their time over ours", *names], gains)


def plot(
    names: list[str], table: list[dict[str, Figures]], model: str, path: str
) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(8, 3.2), layout="constrained")
    colors = ["#d00000", "#555555", "#999999", "#cccccc"]
    for i, (side, color) in enumerate(zip(table[0], colors, strict=False)):
        places = [n + 0.21 * (i - 1.5) for n in range(len(names))]
        bars = axes.bar(
            places, [x[side].step * 1e3 for x in table], 0.2, color=color, label=side
        )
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
    for loading in [
        pool.submit(_load, side, args.model) for side, pool in pools.items()
    ]:
        loading.result()
    table = [measure(pools, CELLS[names.index(x)], args.rounds) for x in args.cells]
    report(args.cells, table)
    if args.plot:
        plot(args.cells, table, args.model.rpartition("/")[2], args.plot)


if __name__ == "__main__":
    main()
