"""Checks of the Python arguments that users pass.

Most functions take the argument's `name`, for the error message, and its `value`. They
raise a `TypeError` for a wrong type and a `ValueError` for a wrong value. Otherwise
they return the value as a plain Python object: a NumPy integer becomes an `int`.
"""

import math
import numbers
import reprlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeGuard, TypeVar

from keras_samplers.arguments import size_limits

Option = TypeVar("Option")

INT32_MAX = 2**31 - 1


def complaint(name: str, expected: str, value: object) -> str:
    """The error message for the argument `name`, whose `value` is not as `expected`."""
    return f"`{name}` must be {expected}. Received: {name}={reprlib.repr(value)}"


def _is_numpy(value: object, type_name: str) -> TypeGuard[Any]:
    """Whether `value` has the NumPy type `type_name`. It does not import NumPy."""
    return isinstance(value, getattr(sys.modules.get("numpy"), type_name, ()))


def _is_bool(value: object) -> bool:
    return isinstance(value, bool) or _is_numpy(value, "bool_")


def is_integer(value: object) -> TypeGuard[int]:
    """Whether `value` is a Python or NumPy integer. Booleans do not count."""
    return isinstance(value, numbers.Integral) and not _is_bool(value)


def is_list(value: object) -> TypeGuard[Sequence[Any]]:
    """Whether `value` is a list, a tuple, a range, or a NumPy array with an axis."""
    if isinstance(value, list | tuple | range):
        return True
    return _is_numpy(value, "ndarray") and value.ndim > 0


def integer(name: str, value: object, minimum: int, maximum: int = INT32_MAX) -> int:
    """Checks an integer from `minimum` to `maximum`, both included."""
    expected = f"an integer of at least {minimum}"
    if not is_integer(value):
        raise TypeError(complaint(name, expected, value))
    if value < minimum:
        raise ValueError(complaint(name, expected, value))
    if value > maximum:
        raise ValueError(complaint(name, f"at most {maximum}", value))
    return int(value)


def optional_integer(name: str, value: object, minimum: int) -> int | None:
    """Checks an integer of at least `minimum`, or `None`."""
    return None if value is None else integer(name, value, minimum)


def number(
    name: str,
    value: object,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    above: bool = False,
) -> float:
    """Checks a finite number from `low` to `high`. With `above`, `low` is excluded."""
    if high < math.inf:
        expected = f"a number in {'(' if above else '['}{low:g}, {high:g}]"
    elif low > -math.inf:
        expected = f"a finite number {'above' if above else 'of at least'} {low:g}"
    else:
        expected = "a finite number"
    if not isinstance(value, numbers.Real) or _is_bool(value):
        raise TypeError(complaint(name, expected, value))
    result = float(value)
    meets_low = result > low if above else result >= low
    if not (math.isfinite(result) and meets_low and result <= high):
        raise ValueError(complaint(name, expected, value))
    return result


def flag(name: str, value: object) -> bool:
    """Checks `True` or `False`. Other truthy values, such as 1, are refused."""
    if not _is_bool(value):
        raise TypeError(complaint(name, "True or False", value))
    return bool(value)


def choice(name: str, value: object, choices: Sequence[Option]) -> Option:
    """Checks one of `choices`. The type must match too, so 1 does not select `True`."""
    plain_value = bool(value) if _is_bool(value) else value
    for option in choices:
        if isinstance(plain_value, type(option)) and plain_value == option:
            return option
    raise ValueError(complaint(name, f"one of {', '.join(map(repr, choices))}", value))


def unicode_text(name: str, value: object) -> str:
    """Checks a text that UTF-8 can encode, and returns it as a plain `str`."""
    if not isinstance(value, str):
        raise TypeError(complaint(name, "a string", value))
    try:
        return value.encode().decode()
    except UnicodeEncodeError:
        raise ValueError(complaint(name, "valid Unicode", value)) from None


def seed(value: object) -> int | None:
    """Checks the argument `seed`: an integer of any size, or `None`."""
    if value is None:
        return None
    if not is_integer(value):
        raise TypeError(complaint("seed", "an integer or None", value))
    return int(value)


def mode_flags(jit_compile: object, run_eagerly: object) -> tuple[bool | str, bool]:
    """Checks `jit_compile` and `run_eagerly` together, and returns them in order."""
    options: tuple[bool | str, ...] = ("auto", True, False)
    jit = choice("jit_compile", jit_compile, options)
    eager = flag("run_eagerly", run_eagerly)
    if jit is True and eager:
        raise ValueError(
            "At most one of `jit_compile` and `run_eagerly` can be True. "
            "Received: jit_compile=True, run_eagerly=True"
        )
    return jit, eager


def _is_list_or_set(value: object) -> TypeGuard[Iterable[Any]]:
    return is_list(value) or isinstance(value, set | frozenset)


def token_ids(name: str, value: object) -> tuple[int, ...]:
    """Checks a list or a set of token ids, which may be empty."""
    expected = "a list of token ids (integers of at least 0)"
    if not _is_list_or_set(value) or not all(map(is_integer, value)):
        raise TypeError(complaint(name, expected, value))
    if not all(0 <= token_id <= INT32_MAX for token_id in value):
        raise ValueError(complaint(name, expected, value))
    return tuple(int(token_id) for token_id in value)


def id_list(name: str, value: object) -> list[int] | None:
    """Checks a list of token ids, or `None`."""
    return None if value is None else list(token_ids(name, value))


def nonempty_id_list(name: str, value: object) -> list[int] | None:
    """Checks a list of at least one token id, or `None`."""
    ids = id_list(name, value)
    if ids == []:
        raise ValueError(complaint(name, "at least one token id, or None", value))
    return ids


def id_lists(name: str, value: object) -> list[list[int]] | None:
    """Checks a list of non-empty token sequences, or `None`."""
    if value is None:
        return None
    expected = "a list of lists of token ids, none of them empty"
    if not is_list(value) or not all(map(is_list, value)):
        raise TypeError(complaint(name, expected, value))
    if not all(map(len, value)):
        raise ValueError(complaint(name, expected, value))
    return [list(token_ids(name, ids)) for ids in value]


def id_to_bias(name: str, value: object) -> dict[int, float] | None:
    """Checks a dict from token id to bias, or `None`. A bias may be `-inf`.

    It also takes a list of `(id, bias)` pairs, which is how a config stores the dict.
    """
    if value is None:
        return None
    pairs = list(value.items()) if isinstance(value, Mapping) else value
    if not is_list(pairs) or not all(map(_is_pair, pairs)):
        raise TypeError(complaint(name, "a dict from token id to bias", value))
    ids = token_ids(name, [_id_from_json_key(key) for key, _ in pairs])
    if len(set(ids)) < len(ids):
        raise ValueError(complaint(name, "one bias for each id", value))
    biases = (bias if bias == -math.inf else number(name, bias) for _, bias in pairs)
    return dict(zip(ids, map(float, biases), strict=True))


def _is_pair(value: object) -> bool:
    return is_list(value) and len(value) == 2


def _id_from_json_key(key: object) -> object:
    """Undoes JSON's conversion of an integer key to a string."""
    return int(key) if isinstance(key, str) and key.isdecimal() else key


def stop_strings(value: object) -> tuple[str, ...]:
    """Checks the argument `stop_strings`: a text, a list of texts, or `None`."""
    if value is None:
        return ()
    strings = [value] if isinstance(value, str) else value
    expected = "a text or a list of texts, none of them empty"
    if not isinstance(strings, list | tuple) or not all(
        isinstance(string, str) for string in strings
    ):
        raise TypeError(complaint("stop_strings", expected, value))
    if not all(strings):
        raise ValueError(complaint("stop_strings", expected, value))
    if sum(len(string.encode()) for string in strings) > size_limits.STOP_STRING_BYTES:
        expected = f"at most {size_limits.STOP_STRING_BYTES} bytes in all"
        raise ValueError(complaint("stop_strings", expected, value))
    return tuple(strings)


def no_extras(
    owner: str, extras: Mapping[str, object], accepted_names: Iterable[str]
) -> None:
    """Refuses `extras`, the keyword arguments that `owner` did not recognize."""
    if not extras:
        return
    accepted = ", ".join(accepted_names)
    received = ", ".join(
        f"{name}={reprlib.repr(value)}" for name, value in extras.items()
    )
    raise TypeError(f"{owner} takes the arguments {accepted}. Received: {received}")


def sequence_length(length: int, received: str) -> None:
    """Refuses too long a sequence. `received` names the arguments that asked for it."""
    limit = size_limits.LENGTH
    if length > limit:
        raise ValueError(
            f"A sequence may have at most {limit} tokens. Received: {received}"
        )
