"""Says on standard error what the library logs of its long waits."""

import contextlib
import logging
import sys
from collections.abc import Iterator


class _FirstTimeOnly(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def shown(wanted: bool) -> Iterator[None]:
    logger, handler = logging.getLogger("keras_samplers"), _FirstTimeOnly()
    level, propagates = logger.level, logger.propagate
    logger.setLevel(logging.INFO if wanted else level)
    logger.addHandler(handler)
    logger.propagate = False  # TensorFlow gives the root logger a handler of its own.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagates
