"""A bounded cache of traces."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from keras_samplers._waits import COMPILING, announced


class Traces:
    """Forgets the least recently used, and is safe to use from several threads."""

    def __init__(self, capacity: float = 64) -> None:
        self._capacity = capacity
        self._traces: OrderedDict[Hashable, Any] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable, trace: Callable[[], Any]) -> Any:
        with self._lock:
            if key not in self._traces:
                self._traces[key] = trace()
                if len(self._traces) > self._capacity:
                    self._traces.popitem(last=False)
            self._traces.move_to_end(key)
            return self._traces[key]

    def run(self, key: Hashable, trace: Callable[[], Any], *args: Any) -> Any:
        """Calls the trace. A backend compiles it in its first call."""
        if key in self._traces:
            return self.get(key, trace)(*args)
        with announced(COMPILING):
            return self.get(key, trace)(*args)
