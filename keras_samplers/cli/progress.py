"""Tells how far a job is: a bar on a terminal, and plain lines in a log."""

import datetime
import math
import sys
import time

import keras

_SECONDS_BETWEEN_LINES = 30


class Progress:
    """For `total` prompts, of which an earlier run has answered `done`."""

    def __init__(self, total: int, done: int, shown: bool) -> None:
        self._total, self._before, self._added = total, done, 0
        self._shown = shown
        self._began, self._said = time.monotonic(), -math.inf
        self._bar = None
        if done == total:
            self._say(f"all {total} prompts are answered already")
            return
        if done:
            self._say(f"resuming after {done} of {total} prompts")
        if shown and sys.stderr.isatty():
            self._bar = keras.utils.Progbar(total - done, unit_name="prompt")
        self.add(0)

    def add(self, count: int) -> None:
        self._added += count
        if self._bar is not None:
            self._bar.update(self._added)
            return
        now, done = time.monotonic(), self._before + self._added
        if done < self._total and now - self._said < _SECONDS_BETWEEN_LINES:
            return
        line, self._said = f"{done}/{self._total} prompts", now
        if self._added and done < self._total:
            left = (now - self._began) / self._added * (self._total - done)
            line += f", about {datetime.timedelta(seconds=round(left))} left"
        self._say(line)

    def _say(self, line: str) -> None:
        if self._shown:
            print(f"keras-samplers: {line}", file=sys.stderr, flush=True)
