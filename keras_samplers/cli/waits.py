"""Shows on standard error the messages that the library logs during long waits."""

import contextlib
import logging
import sys
from collections.abc import Iterator


class _PrintOnce(logging.Handler):
    """Prints each distinct message the first time that it is logged."""

    def __init__(self) -> None:
        super().__init__()
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._printed:
            self._printed.add(message)
            print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def shown(enabled: bool) -> Iterator[None]:
    """Prints the library's log to standard error in this block, each message once.

    `enabled` sets the level to INFO, at which slow loading and compiling are logged.
    """
    logger = logging.getLogger("keras_samplers")
    previous_level = logger.level
    previous_propagate = logger.propagate
    handler = _PrintOnce()
    if enabled:
        logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False  # TensorFlow gives the root logger a handler of its own.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate
