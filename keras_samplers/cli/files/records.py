"""The lines of an output file. They are a stored format: see `docs/command-line.md`."""

import json
import math
import reprlib
from typing import Any

from keras_samplers.cli.files import json_text
from keras_samplers.cli.files.fields import Prompt, set_aside

FORMAT = 1
_OWN = ("text", "token_ids", "finish_reason", "score", "token_log_probs", "settings")
TOP = ("top_token_ids", "top_tokens", "top_log_probs")
"""Fields of the output only where they are asked for, and else free for the input."""


def _given(prompt: Prompt) -> dict[str, Any]:
    return set_aside(prompt.fields, _OWN)


def _encode(record: dict[str, Any]) -> bytes:
    return json_text.dumps(record).encode()


def _plain(record: dict[str, Any]) -> str:
    """The same however its numbers were spelled."""
    return json_text.dumps(json.loads(json_text.dumps(record)))


def number(x: float) -> float | None:
    """A score, as it is written."""
    return round(float(x), 5) if math.isfinite(x) else None  # JSON has no infinity.


def line(prompt: Prompt, answer: dict[str, Any], settings: dict[str, Any]) -> bytes:
    """Only a file's first line has any `settings`."""
    own = {"settings": {"format": FORMAT} | settings} if settings else {}
    return _encode(_given(prompt) | answer | own) + b"\n"


def may_begin(torn: bytes, prompt: Prompt) -> bool:
    """Whether `torn` may be what a kill left of the line of `prompt`."""
    given = _given(prompt)
    # The first release wrote `NaN` and `Infinity`, as Python does.
    spellings = _encode(given), json.dumps(given, ensure_ascii=False).encode()
    starts = (x.removesuffix(b"}") + b", " for x in spellings)
    # A machine that loses power may leave zeros where the last write was going.
    return any(x.startswith(torn.rstrip(b"\0")[: len(x)]) for x in starts)


def parse(stored: bytes, prompt: Prompt) -> dict[str, Any]:
    """A whole line, which must be the answer to `prompt`."""
    try:
        record = json.loads(stored)
    except (RecursionError, ValueError):
        record = None
    if not isinstance(record, dict) or not record.keys() & {"finish_reason", "score"}:
        raise ValueError("It is not an output of this command.")
    own = {*_OWN, *TOP} - (prompt.fields.keys() & set(TOP))
    given = {name: x for name, x in record.items() if name not in own}
    if _plain(given) != _plain(_given(prompt)):
        raise ValueError(f"It answers another input than {prompt.place}.")
    return record


def settings_of(record: dict[str, Any]) -> dict[str, Any]:
    """Those that a file's first `record` holds."""
    settings = record.get("settings")
    if not isinstance(settings, dict):
        raise ValueError("It does not say which settings it was made with.")
    if (format := settings.pop("format", None)) != FORMAT:
        raise ValueError(f"It needs a newer release. Received: format={format!r}")
    return settings


def check_same(stored: dict[str, Any], settings: dict[str, Any]) -> None:
    """Settings leave out what is at its default, so later releases can add more."""
    changes = [
        f"{name} was {_show(stored.get(name))} and is {_show(settings.get(name))}"
        for name in stored | settings
        if json.dumps(stored.get(name)) != json.dumps(settings.get(name))
    ]
    if changes:
        raise ValueError(f"It was made with other settings: {'; '.join(changes)}.")


def _show(value: Any) -> str:
    return "unset" if value is None else "set" if value is True else reprlib.repr(value)
