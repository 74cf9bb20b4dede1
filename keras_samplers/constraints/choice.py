"""`Choice`: one of a list of texts."""

import functools
from collections.abc import Iterable
from typing import Any

from keras_samplers.arguments import size_limits
from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints import automaton, expressions
from keras_samplers.constraints.constraint import Constraint
from keras_samplers.constraints.workspace import TooLarge, workspace


class Choice(Constraint):
    """The generated text must be exactly one of a list.

    Args:
        choices: The allowed texts. Spaces and letter case must match too.
        fast_forward: Whether to write forced text in its longest tokens.

    Example:

    >>> ks.Choice(["yes", "no"]).matches("no")
    True
    """

    def __init__(self, choices: Iterable[str], *, fast_forward: bool = False) -> None:
        super().__init__(fast_forward=fast_forward)
        is_list = isinstance(choices, Iterable) and not isinstance(choices, str | bytes)
        texts = list(choices) if is_list else []
        if not is_list or not all(isinstance(text, str) for text in texts):
            raise TypeError(complaint("choices", "a list of strings", choices))
        if not texts:
            raise ValueError(complaint("choices", "a list that is not empty", choices))
        # The round trip turns a subclass, such as NumPy's, into a plain `str`.
        self._choices = tuple(text.encode().decode() for text in texts)
        self._automaton = _automaton_of(self._choices)

    @property
    def choices(self) -> list[str]:
        """A copy of the list of allowed texts."""
        return list(self._choices)

    def get_config(self) -> dict[str, Any]:
        return {"choices": self.choices} | super().get_config()


@functools.lru_cache(maxsize=size_limits.CACHED_AUTOMATA)
def _automaton_of(choices: tuple[str, ...]) -> automaton.Automaton:
    try:
        with workspace():
            texts = (expressions.literal(text.encode()) for text in choices)
            result = automaton.build(expressions.union(texts))
    except TooLarge:
        limit = size_limits.CONSTRAINT_STATES
        raise ValueError(
            f"`choices` must fit an automaton of {limit:,} states; use fewer or "
            f"shorter ones. Received: {len(choices):,} choices"
        ) from None
    assert result is not None  # There is at least one choice, and it matches.
    return result
