"""`Regex`: text that a regular expression matches."""

import functools
from typing import Any

from keras_samplers.arguments import size_limits
from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints import automaton, patterns
from keras_samplers.constraints.constraint import Constraint
from keras_samplers.constraints.workspace import TooLarge, workspace


class Regex(Constraint):
    r"""The whole of the generated text must match a regular expression.

    Args:
        pattern: A regex in the syntax that Python and Rust share. `\d`, `\w` and `\s`
            match only ASCII. Look-around and back-references are refused.
        fast_forward: Whether to write forced text in its longest tokens.

    Example:

    >>> ks.Regex(r"\d{4}-\d{2}").matches("2024-05")
    True
    """

    def __init__(self, pattern: str, *, fast_forward: bool = False) -> None:
        super().__init__(fast_forward=fast_forward)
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
        """The regex that was passed to the constructor."""
        return self._pattern

    def get_config(self) -> dict[str, Any]:
        return {"pattern": self._pattern} | super().get_config()


@functools.lru_cache(maxsize=size_limits.CACHED_AUTOMATA)
def _automaton_of(pattern: str) -> automaton.Automaton:
    """Builds the automaton, or raises a `ValueError` with the reason alone."""
    try:
        with workspace():
            result = automaton.build(patterns.full_match(pattern))
    except (TooLarge, RecursionError):
        raise ValueError(
            f"it is too large for an automaton of {size_limits.CONSTRAINT_STATES:,} "
            "states; lower its counts"
        ) from None
    if result is None:
        raise ValueError("no text matches it")
    return result
