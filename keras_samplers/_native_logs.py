"""Hides what native libraries print to standard error, whatever their settings."""

import atexit
import contextlib
import functools
import os
import re
import sys
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def hidden(noise: bytes = b"") -> Iterator[None]:
    """Drops the lines that begin with the pattern `noise`, and shows the rest later.

    Python's own `sys.stderr` is left as it is.
    """
    sys.stderr.flush()
    with (
        open(os.dup(2), "w", 1, errors="replace") as shown,
        tempfile.TemporaryFile() as sink,
    ):
        os.dup2(sink.fileno(), 2)
        try:
            own = shown if sys.stderr is sys.__stderr__ else sys.stderr
            with contextlib.redirect_stderr(own):
                yield
        finally:
            os.dup2(shown.fileno(), 2)
            sink.seek(0)
            shown.buffer.write(b"".join(x for x in sink if not re.match(noise, x)))


@functools.cache
def hide_at_exit() -> None:
    """For what their destructors print, after Python has ended."""
    atexit.register(lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 2))
