"""Failures as one line, with the file that the system's errors often leave out."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

# Their messages speak for themselves.
_EXPECTED = (ImportError, MemoryError, OSError, RuntimeError, TypeError, ValueError)


def cause(error: Exception) -> str:
    text = str(error)
    if not (text and isinstance(error, _EXPECTED)):
        text = f"{type(error).__name__}: {text}"
    text = re.sub(r"\s*[\r\n]\s*", " ", re.sub(r"\x1b\[\d*m", "", text)).strip()
    return text if len(text) <= 2000 else f"{text[:1000]} ... {text[-1000:]}"


@contextlib.contextmanager
def writing(what: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OSError(f"Cannot write {what}: {error.strerror or error}.") from None


@contextlib.contextmanager
def closing(file: Any) -> Iterator[Any]:
    """For a file whose user flushes it. What a full disk refused is not tried again."""
    try:
        yield file
    finally:
        file.raw.close()
