"""Pauses Python's garbage collector while it would find nothing to free."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused_collection() -> Iterator[None]:
    """Turns the collector off inside the scope. Scopes can be nested.

    Importing, loading and tracing create millions of objects that stay alive, and the
    collector would scan them again and again.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
