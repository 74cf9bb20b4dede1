"""Times alternatives in turns, so that noise affects them all equally."""

import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import TypeVar

Key = TypeVar("Key")
Clock = Callable[[], float]


def seconds(
    work: Callable[[], object], repeats: int = 1, clock: Clock = time.perf_counter
) -> float:
    """The mean time of one call of `work`."""
    start = clock()
    for _ in range(repeats):
        work()
    return (clock() - start) / repeats


def take_turns(
    rivals: Mapping[Key, Callable[[], object]],
    rounds: int,
    turn_seconds: float = 0.03,
    clock: Clock = time.perf_counter,
) -> dict[Key, float]:
    """Returns the median seconds per call for each of `rivals`.

    In each round, each rival is repeated for about `turn_seconds`, and at least once.
    """
    repeats = {}
    for key, work in rivals.items():
        work()  # Compiles.
        repeats[key] = (
            max(round(turn_seconds / seconds(work)), 1) if turn_seconds else 1
        )
    times: dict[Key, list[float]] = {key: [] for key in rivals}
    for _ in range(rounds):
        for key, work in rivals.items():
            times[key].append(seconds(work, repeats[key], clock))
    return {key: statistics.median(values) for key, values in times.items()}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table in Markdown."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def print_setup(*packages: str) -> None:
    """Prints the processor, and the versions of `packages`."""
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    processor = platform.machine()
    if (cpu_info := Path("/proc/cpuinfo")).exists():
        names = re.findall(r"model name\s*: (.*)", cpu_info.read_text())
        processor = names[0] if names else processor
    print(f"{processor}, {os.cpu_count()} cores; {versions}\n")
