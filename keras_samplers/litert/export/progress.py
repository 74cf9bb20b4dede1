"""Tells the user how far an export has come."""

import sys
import time


class ExportProgress:
    """Prints a line such as `[2/4, at 9 s] Converting...` as each stage begins.

    Args:
        num_stages: How many stages the export has.
        verbose: Whether to print anything. The lines go to standard error.
    """

    def __init__(self, num_stages: int, verbose: bool) -> None:
        self._num_stages = num_stages
        self._verbose = verbose
        self._stage = 0
        self._start_time = time.monotonic()

    def begin_stage(self, description: str) -> None:
        self._stage += 1
        if self._verbose:
            seconds = time.monotonic() - self._start_time
            position = f"{self._stage}/{self._num_stages}, at {seconds:.0f} s"
            print(f"[{position}] {description}...", file=sys.stderr, flush=True)
