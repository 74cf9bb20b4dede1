"""The lines of an output file. They are a stored format: see `docs/command-line.md`."""

import json
import math
import reprlib
from collections.abc import Mapping

from keras_samplers.cli.files import json_text
from keras_samplers.cli.files.fields import Prompt, set_aside

FORMAT = 1
# An input's field with one of these names is renamed.
_OUTPUT_FIELDS = (
    "text",
    "token_ids",
    "finish_reason",
    "score",
    "token_log_probs",
    "settings",
)
# Only `--top-log-probs` writes these. Without it, an input may use the names.
TOP_FIELDS = ("top_token_ids", "top_tokens", "top_log_probs")
# Only a line whose reply is split has these. Any other input may use the names.
_REPLY_FIELDS = ("reasoning", "tool_calls")


def _input_fields(prompt: Prompt, has_reply_fields: bool) -> dict[str, object]:
    """The fields of the input, as the output repeats them."""
    reply_fields = _REPLY_FIELDS if has_reply_fields else ()
    return set_aside(prompt.fields, (*_OUTPUT_FIELDS, *reply_fields))


def _encode(record: Mapping[str, object]) -> bytes:
    return json_text.dumps(record).encode()


def _normalized(record: Mapping[str, object]) -> str:
    """The record as JSON that does not depend on how its numbers were spelled."""
    return json_text.dumps(json.loads(json_text.dumps(record)))


def number(score: float) -> float | None:
    """A score as it is written: to five decimals, or `None` if it is not finite."""
    return round(float(score), 5) if math.isfinite(score) else None


def line(
    prompt: Prompt, answer: dict[str, object], settings: dict[str, object]
) -> bytes:
    """The line for one answer. `settings` is empty for all lines but the first."""
    record = _input_fields(prompt, "tool_calls" in answer) | answer
    if settings:
        record["settings"] = {"format": FORMAT} | settings
    return _encode(record) + b"\n"


def is_torn_line_of(torn: bytes, prompt: Prompt) -> bool:
    """Whether `torn` may be what a kill left of the line that answers `prompt`."""
    # A machine that loses power may leave zeros where the last write was going.
    torn = torn.rstrip(b"\0")
    input_fields = _input_fields(prompt, has_reply_fields=False)
    beside_reply = _input_fields(prompt, has_reply_fields=True)
    # The first release wrote `NaN` and `Infinity`, as Python does.
    python_spelling = json.dumps(input_fields, ensure_ascii=False).encode()
    for spelling in (_encode(input_fields), _encode(beside_reply), python_spelling):
        start = spelling.removesuffix(b"}") + b", "
        if start.startswith(torn[: len(start)]):
            return True
    return False


def parse(stored_line: bytes, prompt: Prompt) -> dict[str, object]:
    """Parses a whole line, and raises unless it is the answer to `prompt`."""
    try:
        record = json.loads(stored_line)
    except (RecursionError, ValueError):
        record = None
    if not isinstance(record, dict) or not record.keys() & {"finish_reason", "score"}:
        raise ValueError("It is not an output of this command.")
    for has_reply_fields in (False, True):
        input_fields = _input_fields(prompt, has_reply_fields)
        optional_names = {*TOP_FIELDS, *(_REPLY_FIELDS if has_reply_fields else ())}
        answer_names = {*_OUTPUT_FIELDS, *(optional_names - input_fields.keys())}
        stored_input = {x: record[x] for x in record if x not in answer_names}
        if _normalized(stored_input) == _normalized(input_fields):
            return record
    raise ValueError(f"It answers another input than {prompt.place}.")


def settings_of(first_record: Mapping[str, object]) -> dict[str, object]:
    """The settings that a file was made with, from its first record."""
    settings = first_record.get("settings")
    if not isinstance(settings, dict):
        raise ValueError("It does not say which settings it was made with.")
    if (format := settings.pop("format", None)) != FORMAT:
        raise ValueError(f"It needs a newer release. Received: format={format!r}")
    return settings


def check_same_settings(
    stored: Mapping[str, object], current: Mapping[str, object]
) -> None:
    """Raises an error that lists the differences, if there are any.

    Both leave out the settings at their defaults, so later releases can add settings.
    """
    changes = [
        f"{name} was {_spell(stored.get(name))} and is {_spell(current.get(name))}"
        for name in {**stored, **current}
        if json.dumps(stored.get(name)) != json.dumps(current.get(name))
    ]
    if changes:
        raise ValueError(f"It was made with other settings: {'; '.join(changes)}.")


def _spell(value: object) -> str:
    if value is None:
        return "unset"
    return "set" if value is True else reprlib.repr(value)
