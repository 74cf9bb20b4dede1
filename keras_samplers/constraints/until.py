"""`Until`: any text, up to a marker."""

import functools
from typing import Any

from keras_samplers.arguments import checks, size_limits
from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints import composition
from keras_samplers.constraints.automaton import Automaton
from keras_samplers.constraints.constraint import Constraint


class Until(Constraint):
    """The generated text is free, and ends with the first occurrence of a marker.

    The model cannot stop before it has written the marker. In a `Concat`, this lets it
    think before the next part begins.

    Args:
        marker: The text that ends it. Where this spells a special token, the model
            must write that token.
        fast_forward: Whether to write forced text in its longest tokens.

    Example:

    >>> ks.Until(".").matches("One."), ks.Until(".").matches("One. Two.")
    (True, False)
    """

    def __init__(self, marker: str, *, fast_forward: bool = False) -> None:
        super().__init__(fast_forward=fast_forward)
        self._marker = checks.unicode_text("marker", marker)
        if not 0 < len(marker) <= size_limits.MARKER_CHARACTERS:
            expected = f"a text of 1 to {size_limits.MARKER_CHARACTERS} characters"
            raise ValueError(complaint("marker", expected, marker))
        self._automaton = _automaton_of(self._marker, ())

    @property
    def marker(self) -> str:
        """The text that was passed to the constructor."""
        return self._marker

    def get_config(self) -> dict[str, Any]:
        return {"marker": self._marker} | super().get_config()

    def _literals(self) -> list[str]:
        return [self._marker]

    def _build(
        self, special_tokens: tuple[str, ...], unrolled_limits: frozenset[int]
    ) -> Automaton:
        return _automaton_of(self._marker, special_tokens)


@functools.lru_cache(maxsize=size_limits.CACHED_AUTOMATA)
def _automaton_of(marker: str, special_tokens: tuple[str, ...]) -> Automaton:
    return composition.compose(
        [],
        lambda pieces: composition.until(pieces.literal(marker)),
        special_tokens,
        frozenset(),
    )
