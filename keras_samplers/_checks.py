"""Checks of Python arguments. Each returns the value in its plain, stored form."""

import math
import numbers
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

INT32_MAX = 2**31 - 1


def complaint(name: str, expected: str, value: object) -> str:
    return f"`{name}` must be {expected}. Received: {name}={reprlib.repr(value)}"


def _is_bool(value: object) -> bool:
    return isinstance(value, bool | np.bool_)


def is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not _is_bool(value)


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple | range) or (
        isinstance(value, np.ndarray) and value.ndim > 0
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


def no_extras(owner: str, extras: dict[str, Any], known: Iterable[str]) -> None:
    if extras:
        received = ", ".join(f"{k}={reprlib.repr(v)}" for k, v in extras.items())
        raise TypeError(
            f"{owner} takes the arguments {', '.join(known)}. Received: {received}"
        )
