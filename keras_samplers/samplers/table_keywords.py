"""Makes rows of the settings table into keyword arguments of a constructor."""

import inspect
from collections.abc import Callable, Mapping
from typing import TypeVar

from keras_samplers.settings.table import Setting

Constructor = TypeVar("Constructor", bound=Callable[..., None])


def with_keywords(
    rows: Mapping[str, Setting], *, after: str
) -> Callable[[Constructor], Constructor]:
    """A decorator that lists `rows` in a constructor's signature, with their defaults.

    `help`, `repr` and `replace` read that signature. The values still arrive in
    `**kwargs`, from which `pop_keywords` takes them.

    Args:
        rows: The settings to list, as keyword-only arguments.
        after: The name of the argument that they follow.
    """
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=row.default)
        for name, row in rows.items()
    ]

    def decorate(constructor: Constructor) -> Constructor:
        declared = inspect.signature(constructor).parameters
        position = list(declared).index(after) + 1
        parameters = list(declared.values())
        parameters[position:position] = keywords
        vars(constructor)["__signature__"] = inspect.Signature(parameters)
        return constructor

    return decorate


def pop_keywords(
    rows: Mapping[str, Setting], kwargs: dict[str, object]
) -> dict[str, object]:
    """Pops the value of each of `rows` from `kwargs`, or else takes its default."""
    return {name: kwargs.pop(name, row.default) for name, row in rows.items()}
