"""Notices when a Python value that is built into a trace has changed."""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

import keras

from keras_samplers.decoding import fingerprints

# The fingerprint of each watched value, under a key that says where the value is.
Fingerprints = Mapping[Hashable, object]


class Guard:
    """Compares values with a snapshot that was taken before tracing.

    A value that the traced code changes itself, such as a counter of its calls, says
    nothing about the trace, and is ignored from then on. So are the items of a list
    whose length it changes.

    Args:
        snapshot: The values as they are when the guard is made.
    """

    def __init__(self, snapshot: Fingerprints) -> None:
        self._snapshot = snapshot
        self._ignored: frozenset[Hashable] = frozenset()

    def holds(self, current: Fingerprints) -> bool:
        """Returns whether the traces are still valid for the `current` values."""
        if self._snapshot == current:
            return True
        return all(
            key in self._ignored or fingerprints.is_item_of(key, self._ignored)
            for key in _changed_keys(self._snapshot, current)
        )

    @contextlib.contextmanager
    def running(self, read: Callable[[], Fingerprints]) -> Iterator[None]:
        """A scope for the user's code. Values that change in it are ignored later.

        Args:
            read: Returns the current values.
        """
        before = read()
        try:
            yield
        finally:
            after = read()
            if before != after:
                self._ignored |= _changed_keys(before, after)


def _changed_keys(old: Fingerprints, new: Fingerprints) -> set[Hashable]:
    return {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}


def captured_values(functions: Iterable[object]) -> Fingerprints:
    """Fingerprints what functions and callable objects read, besides arguments."""
    return fingerprints.take(functions)


def layer_values(objects: Iterable[object]) -> Fingerprints:
    """Fingerprints the Keras layers among `objects`, and all that they read."""
    return fingerprints.take(x for x in objects if isinstance(x, keras.Layer))
