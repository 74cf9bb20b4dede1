"""`Regex`: text that a regular expression matches."""

import functools
from typing import Any

from keras_samplers import _limits
from keras_samplers._checks import complaint
from keras_samplers.constraints import automaton, expressions, patterns
from keras_samplers.constraints.constraint import Constraint


class Regex(Constraint):
    r"""The whole of the generated text must match a regular expression.

    Args:
        pattern: In the syntax that Python and Rust share. `\d`, `\w` and `\s` are
            ASCII. Look-around and back-references are refused.

    Example:

    >>> ks.Regex(r"\d{4}-\d{2}").matches("2024-05")
    True
    """

    def __init__(self, pattern: str) -> None:
        if not isinstance(pattern, str):
            raise TypeError(complaint("pattern", "a string", pattern))
        self._pattern = pattern
        try:
            self._automaton = _automaton_of(pattern)
        except ValueError as error:
            expected = f"a regex that can be enforced, but {error}"
            raise ValueError(complaint("pattern", expected, pattern)) from None

    @property
    def pattern(self) -> str:
        """As it was given."""
        return self._pattern

    def get_config(self) -> dict[str, Any]:
        return {"pattern": self._pattern}


@functools.lru_cache(maxsize=_limits.KEPT_AUTOMATA)
def _automaton_of(pattern: str) -> automaton.Automaton:
    try:
        with expressions.workspace():
            found = automaton.build(patterns.full_match(pattern))
    except (expressions.TooLarge, RecursionError):
        raise ValueError(
            f"it is too large for an automaton of {_limits.CONSTRAINT_STATES:,} "
            "states; lower its counts"
        ) from None
    if found is None:
        raise ValueError("no text matches it")
    return found
