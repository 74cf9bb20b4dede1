"""Checks that the keywords of a schema have values of the right form."""

import reprlib
import sys
from collections.abc import Callable
from typing import TypeGuard

from keras_samplers.constraints.schema.rules import NUMBERS, TYPES

COUNT_KEYWORDS = (
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
)
DEPENDENCY_KEYWORDS = ("dependencies", "dependentRequired", "dependentSchemas")
# Our own keyword, for Pydantic's `Decimal`. A string must then spell a number that
# meets the keywords for numbers, and any number's text must match this pattern.
NUMBER_PATTERN = "x-numberPattern"
# For each name that `type` may hold, the `TYPES` that it stands for.
TYPES_BY_NAME = {
    "number": NUMBERS,
    **{name: frozenset({name}) for name in sorted(TYPES - {"fraction"})},
}


def is_number(value: object) -> TypeGuard[float]:
    """Whether `value` is a number that a float can hold. Booleans do not count."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return abs(value) <= sys.float_info.max


def is_bound(value: object) -> TypeGuard[float]:
    """Whether `value` is a number of any size, or an infinity."""
    is_nan = value != value
    return isinstance(value, int | float) and not isinstance(value, bool) and not is_nan


def is_name_list(value: object) -> TypeGuard[list[str]]:
    """Whether `value` is a list of strings."""
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_count(value: object) -> bool:
    return is_number(value) and value >= 0 and value % 1 == 0


def _is_positive(value: object) -> bool:
    return is_number(value) and value > 0


def _is_exclusive_bound(value: object) -> bool:
    return is_bound(value) or isinstance(value, bool)  # In draft 4 it is a flag.


def _is_type_names(value: object) -> bool:
    names = [value] if isinstance(value, str) else value
    return is_name_list(names) and set(names) <= set(TYPES_BY_NAME)


def _is_a(python_type: type) -> Callable[[object], bool]:
    return lambda value: isinstance(value, python_type)


# For each keyword: how an error describes its value, and the test of that value.
_EXPECTED: dict[str, tuple[str, Callable[[object], bool]]] = {
    keyword: (description, is_valid)
    for keywords, description, is_valid in (
        (COUNT_KEYWORDS, "a count", _is_count),
        (["minimum", "maximum"], "a number", is_bound),
        (["exclusiveMinimum", "exclusiveMaximum"], "a number", _is_exclusive_bound),
        (["multipleOf"], "a number above 0", _is_positive),
        (["type"], f"among {', '.join(TYPES_BY_NAME)}", _is_type_names),
        (["required"], "a list of names", is_name_list),
        (["pattern", "format", "$ref", NUMBER_PATTERN], "a string", _is_a(str)),
        (["enum", "allOf", "anyOf", "oneOf", "prefixItems"], "a list", _is_a(list)),
        (["properties", "patternProperties"], "an object", _is_a(dict)),
        (DEPENDENCY_KEYWORDS, "an object", _is_a(dict)),
    )
    for keyword in keywords
}


def check_keyword(keyword: str, value: object, path: str) -> None:
    """Raises a `ValueError` if `value` is malformed. Unknown keywords always pass."""
    if keyword in _EXPECTED:
        description, is_valid = _EXPECTED[keyword]
        if not is_valid(value):
            raise malformed(f"`{keyword}`", path, description, value)


def malformed(subject: str, path: str, expected: str, value: object) -> ValueError:
    """The error for the part of a schema at `path`, which is not as `expected`."""
    received = reprlib.repr(value)
    return ValueError(f"{subject} at {path} must be {expected}. Received: {received}")
