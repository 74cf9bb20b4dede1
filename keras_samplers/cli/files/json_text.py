"""JSON that passes through: a number beyond a float's range stays as it is spelled."""

import json
import math
import re
from typing import Any

_MARK = "\ud800"  # Half a character, which no text that was read can hold.


class _Spelled(float):
    text: str


def _number(text: str) -> float:
    value = float(text)
    if not (math.isinf(value) or (value == 0 and re.match("[-0.]*[1-9]", text))):
        return value
    spelled = _Spelled(value)
    spelled.text = text
    return spelled


def loads(text: str | bytes) -> Any:
    return json.loads(text, parse_float=_number)


def dumps(value: Any, nan: str = "null") -> str:
    """Valid JSON on one line, though Python's own `NaN` and `Infinity` were read."""

    def marked(x: Any) -> Any:
        if isinstance(x, dict):
            return dict(zip(x, map(marked, x.values()), strict=True))
        if isinstance(x, list | tuple):
            return list(map(marked, x))
        if isinstance(x, _Spelled):
            return _MARK + x.text
        if isinstance(x, float) and not math.isfinite(x):
            return _MARK + (nan if math.isnan(x) else "1e999" if x > 0 else "-1e999")
        return x

    text = json.dumps(marked(value), ensure_ascii=False)
    text = re.sub(f'"{_MARK}([^"]*)"', r"\1", text)
    # Some readers end a line at these.
    return re.sub("[\x85\u2028\u2029]", lambda x: f"\\u{ord(x[0]):04x}", text)
