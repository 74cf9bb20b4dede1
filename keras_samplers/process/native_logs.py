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
    """Captures what native code writes to standard error inside the scope.

    Lines that begin with the regex `noise` are dropped; by default that is all lines.
    The others are printed when the scope ends. What Python writes to `sys.stderr` still
    appears at once.
    """
    sys.stderr.flush()
    with (
        open(os.dup(2), "w", 1, errors="replace") as real_stderr,
        tempfile.TemporaryFile() as captured,
    ):
        os.dup2(captured.fileno(), 2)
        try:
            python_stderr = real_stderr if sys.stderr is sys.__stderr__ else sys.stderr
            with contextlib.redirect_stderr(python_stderr):
                yield
        finally:
            os.dup2(real_stderr.fileno(), 2)
            captured.seek(0)
            lines = (line for line in captured if not re.match(noise, line))
            real_stderr.buffer.write(b"".join(lines))


@functools.cache
def hide_at_exit() -> None:
    """Hides what native libraries' destructors print after Python has ended."""
    atexit.register(lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 2))
