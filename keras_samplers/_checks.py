"""Checks of Python arguments. Each returns the value in its plain, stored form."""

import math
import numbers
import reprlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from keras_samplers import _limits

T = TypeVar("T")

INT32_MAX = 2**31 - 1


def complaint(name: str, expected: str, value: object) -> str:
    return f"`{name}` must be {expected}. Received: {name}={reprlib.repr(value)}"


def _is_numpy(value: object, name: str) -> bool:
    """Whether `value` is of NumPy's type `name`, without the time to import NumPy."""
    return isinstance(value, getattr(sys.modules.get("numpy"), name, ()))


def _is_bool(value: object) -> bool:
    return isinstance(value, bool) or _is_numpy(value, "bool_")


def is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not _is_bool(value)


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (
        _is_numpy(value, "ndarray") and value.ndim > 0
    )


def integer(name: str, value: Any, minimum: int, maximum: int = INT32_MAX) -> int:
    expected = f"an integer of at least {minimum}"
    if not is_integer(value):
        raise TypeError(complaint(name, expected, value))
    if value < minimum:
        raise ValueError(complaint(name, expected, value))
    if value > maximum:
        raise ValueError(complaint(name, f"at most {maximum}", value))
    return int(value)


def optional_integer(name: str, value: Any, minimum: int) -> int | None:
    return None if value is None else integer(name, value, minimum)


def number(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    above: bool = False,
) -> float:
    """A finite float from `low` to `high`; `above` leaves out `low` itself."""
    if high < math.inf:
        expected = f"a number in {'(' if above else '['}{low:g}, {high:g}]"
    elif low > -math.inf:
        expected = f"a finite number {'above' if above else 'of at least'} {low:g}"
    else:
        expected = "a finite number"
    if not isinstance(value, numbers.Real) or _is_bool(value):
        raise TypeError(complaint(name, expected, value))
    result = float(value)
    if not (math.isfinite(result) and low <= result <= high) or (
        above and result == low
    ):
        raise ValueError(complaint(name, expected, value))
    return result


def flag(name: str, value: Any) -> bool:
    if not _is_bool(value):
        raise TypeError(complaint(name, "True or False", value))
    return bool(value)


def choice(name: str, value: Any, choices: Sequence[T]) -> T:
    """One of `choices`, without taking 1 for `True`."""
    plain = bool(value) if _is_bool(value) else value
    for option in choices:
        if isinstance(plain, type(option)) and plain == option:
            return option
    raise ValueError(complaint(name, f"one of {', '.join(map(repr, choices))}", value))


def seed(value: Any) -> int | None:
    if value is not None and not is_integer(value):
        raise TypeError(complaint("seed", "an integer or None", value))
    return None if value is None else int(value)


def mode_flags(jit_compile: Any, run_eagerly: Any) -> tuple[bool | str, bool]:
    options: tuple[bool | str, ...] = ("auto", True, False)
    jit = choice("jit_compile", jit_compile, options)
    eager = flag("run_eagerly", run_eagerly)
    if jit is True and eager:
        raise ValueError(
            "At most one of `jit_compile` and `run_eagerly` can be True. "
            "Received: jit_compile=True, run_eagerly=True"
        )
    return jit, eager


def token_ids(name: str, value: Any) -> tuple[int, ...]:
    expected = "a list of token ids (integers of at least 0)"
    if not (is_list(value) or isinstance(value, set | frozenset)) or not all(
        is_integer(item) for item in value
    ):
        raise TypeError(complaint(name, expected, value))
    if not all(0 <= item <= INT32_MAX for item in value):
        raise ValueError(complaint(name, expected, value))
    return tuple(int(item) for item in value)


def id_list(name: str, value: Any) -> list[int] | None:
    return None if value is None else list(token_ids(name, value))


def some_ids(name: str, value: Any) -> list[int] | None:
    if (ids := id_list(name, value)) == []:
        raise ValueError(complaint(name, "at least one token id, or None", value))
    return ids


def id_lists(name: str, value: Any) -> list[list[int]] | None:
    if value is None:
        return None
    expected = "a list of lists of token ids, none of them empty"
    if not is_list(value) or not all(map(is_list, value)):
        raise TypeError(complaint(name, expected, value))
    if not all(map(len, value)):
        raise ValueError(complaint(name, expected, value))
    return [list(token_ids(name, ids)) for ids in value]


def id_to_bias(name: str, value: Any) -> dict[int, float] | None:
    """From a dict, or from the pairs that a config holds."""
    if value is None:
        return None
    pairs = list(value.items()) if isinstance(value, Mapping) else value
    if not is_list(pairs) or not all(is_list(x) and len(x) == 2 for x in pairs):
        raise TypeError(complaint(name, "a dict from token id to bias", value))
    # JSON has turned the keys of a dict into strings.
    keys = [int(k) if isinstance(k, str) and k.isdecimal() else k for k, _ in pairs]
    ids = token_ids(name, keys)
    if len(set(ids)) < len(ids):
        raise ValueError(complaint(name, "one bias for each id", value))
    biases = (x if x == -math.inf else number(name, x) for _, x in pairs)
    return dict(zip(ids, map(float, biases), strict=True))


def stop_strings(value: Any) -> tuple[str, ...]:
    strings = [value] if isinstance(value, str) else [] if value is None else value
    expected = "a text or a list of texts, none of them empty"
    if not isinstance(strings, list | tuple) or not all(
        isinstance(s, str) for s in strings
    ):
        raise TypeError(complaint("stop_strings", expected, value))
    if not all(strings):
        raise ValueError(complaint("stop_strings", expected, value))
    if sum(len(string.encode()) for string in strings) > _limits.STOP_STRING_BYTES:
        expected = f"at most {_limits.STOP_STRING_BYTES} bytes in all"
        raise ValueError(complaint("stop_strings", expected, value))
    return tuple(strings)


def no_extras(owner: str, extras: dict[str, Any], known: Iterable[str]) -> None:
    if extras:
        received = ", ".join(f"{k}={reprlib.repr(v)}" for k, v in extras.items())
        raise TypeError(
            f"{owner} takes the arguments {', '.join(known)}. Received: {received}"
        )
