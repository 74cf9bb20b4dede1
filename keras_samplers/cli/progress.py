"""Tells how far a job is: one line on a terminal, and a line now and then in a log."""

import datetime
import math
import sys
import time

_SECONDS_BETWEEN_LINES = 30
_LINE_WIDTH = 50  # On a terminal, each line must cover the one before.


class ProgressReport:
    """Reports a job's progress on standard error.

    Args:
        total: The number of prompts.
        num_resumed: How many of them an earlier run has answered.
        enabled: Whether to print anything.
    """

    def __init__(self, total: int, num_resumed: int, enabled: bool) -> None:
        self._total = total
        self._num_resumed = num_resumed
        self._num_added = 0
        self._enabled = enabled
        self._is_terminal = sys.stderr.isatty()
        self._start_time = time.monotonic()
        self._last_report_time = -math.inf
        if num_resumed == total:
            self._print(f"all {total} prompts are answered already")
            return
        if num_resumed:
            self._print(f"resuming after {num_resumed} of {total} prompts")
        self.add(0)

    def add(self, count: int) -> None:
        """Counts `count` more answers, and prints a line if one is due."""
        self._num_added += count
        num_answered = self._num_resumed + self._num_added
        num_left = self._total - num_answered
        now = time.monotonic()
        is_due = now - self._last_report_time >= _SECONDS_BETWEEN_LINES
        if num_left and not (is_due or self._is_terminal):
            return
        self._last_report_time = now
        line = f"{num_answered}/{self._total} prompts"
        if self._num_added and num_left:
            seconds_left = (now - self._start_time) / self._num_added * num_left
            line += f", about {datetime.timedelta(seconds=round(seconds_left))} left"
        if self._is_terminal:
            self._print(line.ljust(_LINE_WIDTH), end="\r" if num_left else "\n")
        else:
            self._print(line)

    def _print(self, line: str, end: str = "\n") -> None:
        if self._enabled:
            print(f"keras-samplers: {line}", end=end, file=sys.stderr, flush=True)
