"""Reports a failure as one line, and names the file, which `OSError` often does not."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

# The messages of these errors are clear without the name of their class.
_SELF_EXPLAINING = (
    ImportError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)
_MAX_LENGTH = 2000  # Characters.


def one_line(error: Exception) -> str:
    """The error's message on one line, without colours, and shortened if very long."""
    text = str(error)
    if not (text and isinstance(error, _SELF_EXPLAINING)):
        text = f"{type(error).__name__}: {text}"
    text = re.sub(r"\x1b\[\d*m", "", text)
    text = re.sub(r"\s*[\r\n]\s*", " ", text).strip()
    if len(text) <= _MAX_LENGTH:
        return text
    half = _MAX_LENGTH // 2
    return f"{text[:half]} ... {text[-half:]}"


@contextlib.contextmanager
def writing(file_name: str) -> Iterator[None]:
    """Adds `file_name` to any `OSError` in this block, except for a broken pipe."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OSError(f"Cannot write {file_name}: {error.strerror or error}.") from None


@contextlib.contextmanager
def closing_unflushed(file: Any) -> Iterator[Any]:
    """Closes a buffered binary file without flushing it, which its user must do.

    So a write that a full disk has refused is not tried again.
    """
    try:
        yield file
    finally:
        file.raw.close()
