"""What `Concat`, `Until` and tool calls share: free text, and parts that are built."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras_samplers.arguments import size_limits
from keras_samplers.constraints import automaton, byte_codes, characters
from keras_samplers.constraints.automaton import Automaton
from keras_samplers.constraints.constraint import Constraint
from keras_samplers.constraints.expressions import (
    ANY_BYTE,
    ANYTHING,
    Expression,
    complement,
    intersection,
    literal,
    repeat,
    sequence,
)
from keras_samplers.constraints.workspace import TooLarge, workspace


class Pieces(NamedTuple):
    """What a composed expression is made of.

    Attributes:
        parts: The expression of each constraint that it holds.
        special_tokens: The texts that stand for a special token in a literal.
    """

    parts: list[Expression]
    special_tokens: tuple[str, ...]

    def literal(self, text: str) -> Expression:
        """Matches exactly `text`, with the special tokens that it spells."""
        numbers = {token: i for i, token in enumerate(self.special_tokens)}
        return literal(byte_codes.encode(text, numbers))


def any_text() -> Expression:
    """Matches any text in UTF-8, which holds no special token."""
    return repeat(characters.utf8(characters.ALL_CHARACTERS))


def text_without(marker: Expression) -> Expression:
    """Matches any text in which `marker` does not occur."""
    return intersection(any_text(), complement(sequence(ANYTHING, marker, ANYTHING)))


def until(marker: Expression, all_markers: Expression | None = None) -> Expression:
    """Matches any text that ends with `marker`, where that occurs for the first time.

    If there are `all_markers`, none of them may end earlier in the text.
    """
    ends_earlier = sequence(ANYTHING, all_markers or marker, ANY_BYTE, ANYTHING)
    return intersection(sequence(any_text(), marker), complement(ends_earlier))


def compose(
    parts: Sequence[Constraint],
    combine: Callable[[Pieces], Expression],
    special_tokens: tuple[str, ...],
    unrolled_limits: frozenset[int],
) -> Automaton:
    """The automaton of the expression that `combine` makes of `parts`.

    The last two arguments are those of `Constraint._build`.
    """
    while True:
        automata = [
            part._automaton_for(special_tokens, unrolled_limits) for part in parts
        ]
        try:
            with workspace():
                expressions = [automaton.as_expression(x) for x in automata]
                result = automaton.build(combine(Pieces(expressions, special_tokens)))
        except automaton.MixedCaps as mixed:
            # Try again, with a state for each length in place of the counter.
            unrolled_limits |= mixed.limits
        except TooLarge:
            raise ValueError(
                "Together the constraints or tools are too large for "
                f"{size_limits.CONSTRAINT_STATES:,} states; use fewer or smaller ones. "
                f"Received: {len(parts)} of them"
            ) from None
        else:
            assert result is not None  # Each part has a text that matches it.
            return result
