"""Times rivals in turns, so that a noisy machine treats them alike."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import metadata
from typing import TypeVar

Key = TypeVar("Key")


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def take_turns(
    rivals: Mapping[Key, Callable[[], object]], rounds: int, turn: float = 0.03
) -> dict[Key, float]:
    """The median seconds per call. A turn repeats a call for about `turn` seconds."""
    repeats = {}
    for key, work in rivals.items():
        work()  # Compiles.
        repeats[key] = max(round(turn / seconds(work)), 1) if turn else 1
    times: dict[Key, list[float]] = {key: [] for key in rivals}
    for _ in range(rounds):
        for key, work in rivals.items():
            times[key].append(seconds(work, repeats[key]))
    return {key: statistics.median(values) for key, values in times.items()}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def print_setup(*packages: str) -> None:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    print(f"{platform.machine()}, {os.cpu_count()} cores; {versions}\n")
