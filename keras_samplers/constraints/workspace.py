"""The scope in which one automaton is built: its caches, and its budget of work."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from keras_samplers.arguments import size_limits
from keras_samplers.process.garbage import paused_collection

Function = TypeVar("Function", bound=Callable[..., Any])

_LOCK = threading.Lock()
_cache_clearers: list[Callable[[], None]] = []
_steps_spent = 0


class TooLarge(Exception):
    """An automaton or a token table would exceed one of the size limits."""


@contextlib.contextmanager
def workspace() -> Iterator[None]:
    """Starts a new budget for `spend`, and empties the `memoized` caches at its end.

    Expressions must be created and used inside one workspace. Only one thread at a time
    can be in a workspace.
    """
    global _steps_spent
    # The garbage collector would find nothing, and take half of the time.
    with _LOCK, paused_collection():
        _steps_spent = 0
        try:
            yield
        finally:
            for clear_cache in _cache_clearers:
                clear_cache()


def memoized(function: Function) -> Function:
    """A decorator that caches a function's results until the workspace ends."""
    cached = functools.cache(function)
    _cache_clearers.append(cached.cache_clear)
    return cast(Function, cached)


def spend(steps: int) -> None:
    """Counts work, so that an oversized constraint is refused within seconds.

    Raises:
        TooLarge: If the workspace's budget is used up.
    """
    global _steps_spent
    _steps_spent += steps
    if _steps_spent > size_limits.CONSTRAINT_STEPS:
        raise TooLarge
