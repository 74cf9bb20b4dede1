"""The settings that a file may take as inputs, and the values that each allows."""

import math
from typing import Any, NamedTuple

from keras_samplers import _checks


class Setting(NamedTuple):
    off: int | float  # Its type is that of the input: int32 or float32.
    low: float = -math.inf
    high: float = math.inf
    above: bool = False  # Whether `low` itself is left out.

    @property
    def dtype(self) -> str:
        return "int32" if isinstance(self.off, int) else "float32"

    def check(self, name: str, value: Any) -> int | float:
        if isinstance(self.off, int):
            return _checks.integer(name, value, int(self.low))
        return _checks.number(name, value, self.low, self.high, above=self.above)


CUTS = {
    "temperature": Setting(1.0, 0.0),
    "top_k": Setting(0, 0),
    "top_p": Setting(1.0, 0.0, 1.0, above=True),
    "min_p": Setting(0.0, 0.0, 1.0),
}
PENALTIES = {
    "repetition_penalty": Setting(1.0, 0.0, above=True),
    "presence_penalty": Setting(0.0),
    "frequency_penalty": Setting(0.0),
}
SETTINGS = {
    "max_new_tokens": Setting(0, 0),
    **CUTS,
    **PENALTIES,
    "length_penalty": Setting(0.0),
}
