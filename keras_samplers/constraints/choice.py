"""`Choice`: one of a list of texts."""

import functools
from collections.abc import Iterable
from typing import Any

from keras_samplers import _limits
from keras_samplers._checks import complaint
from keras_samplers.constraints import automaton, expressions
from keras_samplers.constraints.constraint import Constraint


class Choice(Constraint):
    """The generated text must be exactly one of a list.

    Args:
        choices: Texts. They are taken as they are, spaces and letter case included.

    Example:

    >>> ks.Choice(["yes", "no"]).matches("no")
    True
    """

    def __init__(self, choices: Iterable[str]) -> None:
        listed = isinstance(choices, Iterable) and not isinstance(choices, str | bytes)
        texts = list(choices) if listed else []
        if not listed or not all(isinstance(text, str) for text in texts):
            raise TypeError(complaint("choices", "a list of strings", choices))
        if not texts:
            raise ValueError(complaint("choices", "a list that is not empty", choices))
        self._choices = tuple(text.encode().decode() for text in texts)  # Plain `str`.
        self._automaton = _automaton_of(self._choices)

    @property
    def choices(self) -> list[str]:
        """A copy of the list."""
        return list(self._choices)

    def get_config(self) -> dict[str, Any]:
        return {"choices": self.choices}


@functools.lru_cache(maxsize=_limits.KEPT_AUTOMATA)
def _automaton_of(choices: tuple[str, ...]) -> Any:
    try:
        with expressions.workspace():
            texts = (expressions.literal(text.encode()) for text in choices)
            return automaton.build(expressions.union(texts))
    except expressions.TooLarge:
        raise ValueError(
            f"`choices` must fit an automaton of {_limits.CONSTRAINT_STATES:,} states; "
            f"use fewer or shorter ones. Received: {len(choices):,} choices"
        ) from None
