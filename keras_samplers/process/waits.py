"""Logs the reason for a long wait, at level INFO of the logger "keras_samplers"."""

import contextlib
import logging
import threading
from collections.abc import Iterator

LOGGER = logging.getLogger("keras_samplers")
COMPILING = "Compiling the model, once for each size of batch and text..."
_LONG_SECONDS = 1.5


@contextlib.contextmanager
def announced(message: str) -> Iterator[None]:
    """Logs `message` once the scope has lasted `_LONG_SECONDS`."""
    timer = threading.Timer(_LONG_SECONDS, LOGGER.info, ["%s", message])
    timer.daemon = True
    if LOGGER.isEnabledFor(logging.INFO):
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
