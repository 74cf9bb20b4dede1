"""A bounded cache of traced functions."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TypeAlias

from keras_samplers.datatypes.aliases import Tree
from keras_samplers.process.waits import COMPILING, announced

Trace: TypeAlias = Callable[..., Tree]  # A function, traced for one set of shapes.


class Traces:
    """A thread-safe cache that evicts the least recently used trace when it is full."""

    def __init__(self, capacity: float = 64) -> None:
        self._capacity = capacity
        self._traces: OrderedDict[Hashable, Trace] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable, make_trace: Callable[[], Trace]) -> Trace:
        """Returns the trace for `key`, from `make_trace()` if it is not cached."""
        with self._lock:
            if key not in self._traces:
                self._traces[key] = make_trace()
                if len(self._traces) > self._capacity:
                    self._traces.popitem(last=False)
            self._traces.move_to_end(key)
            return self._traces[key]

    def run(self, key: Hashable, make_trace: Callable[[], Trace], *args: Tree) -> Tree:
        """Calls the trace for `key`.

        A backend compiles a trace in its first call, so that wait is announced.
        """
        if key in self._traces:
            return self.get(key, make_trace)(*args)
        with announced(COMPILING):
            return self.get(key, make_trace)(*args)
