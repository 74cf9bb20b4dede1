"""Reads and writes JSON so that a number beyond a float's range keeps its spelling."""

import json
import math
import re
from typing import Any

# `dumps` first writes a special number as a string that begins with this mark, and then
# removes the quotes. It is half a character, which no text that was read can hold.
_MARK = "\ud800"


class _SpelledFloat(float):
    """A number that overflowed or underflowed, with the text that it was read from."""

    text: str


def _parse_float(text: str) -> float:
    value = float(text)
    underflowed = value == 0 and re.match("[-0.]*[1-9]", text)
    if not (math.isinf(value) or underflowed):
        return value
    spelled = _SpelledFloat(value)
    spelled.text = text
    return spelled


def loads(text: str | bytes) -> Any:
    """As `json.loads`, but `dumps` can write `1e400` back as it was."""
    return json.loads(text, parse_float=_parse_float)


def dumps(value: object, nan: str = "null") -> str:
    """Valid JSON on one line. NaN is written as `nan`, and infinity as `1e999`."""

    def with_marks(item: object) -> object:
        if isinstance(item, dict):
            return dict(zip(item, map(with_marks, item.values()), strict=True))
        if isinstance(item, list | tuple):
            return list(map(with_marks, item))
        if isinstance(item, _SpelledFloat):
            return _MARK + item.text
        if isinstance(item, float) and math.isnan(item):
            return _MARK + nan
        if isinstance(item, float) and math.isinf(item):
            return _MARK + ("1e999" if item > 0 else "-1e999")
        return item

    text = json.dumps(with_marks(value), ensure_ascii=False)
    text = re.sub(f'"{_MARK}([^"]*)"', r"\1", text)
    # Some readers end a line at these characters, so they are escaped.
    return re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)
