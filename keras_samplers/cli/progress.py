"""Tells how far a job is: one line on a terminal, and a line now and then in a log."""

import datetime
import math
import sys
import time

_SECONDS_BETWEEN_LINES = 30


class Progress:
    """For `total` prompts, of which an earlier run has answered `done`."""

    def __init__(self, total: int, done: int, shown: bool) -> None:
        self._total, self._before, self._added = total, done, 0
        self._shown, self._in_place = shown, sys.stderr.isatty()
        self._began, self._said = time.monotonic(), -math.inf
        if done == total:
            self._say(f"all {total} prompts are answered already")
            return
        if done:
            self._say(f"resuming after {done} of {total} prompts")
        self.add(0)

    def add(self, count: int) -> None:
        self._added += count
        now, done = time.monotonic(), self._before + self._added
        early = now - self._said < _SECONDS_BETWEEN_LINES
        if done < self._total and early and not self._in_place:
            return
        line, self._said = f"{done}/{self._total} prompts", now
        if self._added and done < self._total:
            left = (now - self._began) / self._added * (self._total - done)
            line += f", about {datetime.timedelta(seconds=round(left))} left"
        if self._in_place:
            self._say(line.ljust(50), "\r" if done < self._total else "\n")
        else:
            self._say(line)

    def _say(self, line: str, end: str = "\n") -> None:
        if self._shown:
            print(f"keras-samplers: {line}", end=end, file=sys.stderr, flush=True)
