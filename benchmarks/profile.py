"""Where the time of a step goes, op by op: under XLA, and in an int8 LiteRT file.

python -m benchmarks.profile [--model NAME] [--only xla litert] [--cells "4 beams B8"]

Each time includes its share of the prefill. The whole step is timed without the
profiler. XLA runs some ops side by side, so their times can add up to more.
"""

import argparse
import collections
import functools
import tempfile

from benchmarks import export, litert_ops, sides, xla_ops
from benchmarks.generate import CELLS
from benchmarks.sides import NEW_TOKENS, Cell
from benchmarks.timing import print_setup, print_table, seconds

Profile = tuple[collections.Counter[str], float]  # Seconds by op, and in all.


def xla(files: export.Files, cell: Cell) -> Profile:
    run = functools.partial(sides.Ours(files.model.model).prepare(cell), NEW_TOKENS)
    seconds(run, repeats=3)  # Compiles, and fills the allocator's pools.
    return xla_ops.op_seconds(run), seconds(run)


def litert(files: export.Files, cell: Cell) -> Profile:
    """Profiles the signature `generate`. What no op accounts for is `WHILE` itself."""
    path = files.path("int8", cell.method)
    return litert_ops.op_seconds(path, export.signature_inputs(path, cell))


def print_profile(title: str, profile: Profile, num_ops: int) -> None:
    by_op, whole_call = profile
    rows = by_op.most_common(num_ops)
    rows.append(("other ops", by_op.total() - sum(time for _, time in rows)))
    rows.append(("the whole step", whole_call))
    print_table(
        [title, "ms a step"],
        ([name, f"{time / NEW_TOKENS * 1e3:.2f}"] for name, time in rows),
    )


def main() -> None:
    runtimes = {runtime.__name__: runtime for runtime in (xla, litert)}
    cells = {cell.name: cell for cell in CELLS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--only", choices=runtimes, nargs="+", default=list(runtimes))
    parser.add_argument(
        "--cells", choices=cells, nargs="+", default=["greedy B1", "4 beams B8"]
    )
    parser.add_argument("--ops", type=int, default=12, help="how many to list")
    args = parser.parse_args()
    print_setup("tensorflow", "ai-edge-litert")
    with tempfile.TemporaryDirectory() as folder:
        files = export.Files(args.model, folder)
        for runtime in args.only:
            for cell in args.cells:
                profile = runtimes[runtime](files, cells[cell])
                print_profile(f"{runtime}, {cell}", profile, args.ops)


if __name__ == "__main__":
    main()
