"""The constraint of each prompt in a call, and how its answer is spelled."""

import codecs
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_samplers._checks import complaint
from keras_samplers._table_layout import TokenTable
from keras_samplers.constraints import Constraint
from keras_samplers.constraints.vocabulary import Vocabulary


class Constrained(NamedTuple):
    """The constraint of one prompt.

    Attributes:
        vocabulary: `None` if its sampler brought the table, as a processor.
        at_start: Whether the answer follows no text, as a reply or a translation does.
    """

    table: TokenTable
    vocabulary: Vocabulary | None = None
    at_start: bool = False

    def spell(self, ids: Sequence[int]) -> bytes:
        """The very bytes that the automaton read, which a tokenizer might tidy."""
        assert self.vocabulary is not None
        text = [token for token in ids if token not in self.table.stop_ids]
        return self.vocabulary.spell(text, self.at_start)


class IncrementalBytes:
    """Streams the text of a constrained answer, holding back half a character."""

    def __init__(self, constrained: Any) -> None:
        self._constrained = constrained
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def extend(self, ids: list[int]) -> str:
        own = self._constrained
        if any(own.vocabulary.sizes[ids]):
            self._constrained = own._replace(at_start=False)
        return self._decoder.decode(own.spell(ids))


def listed(value: Any, count: int) -> list[Constraint | None]:
    """The argument `constraint`, as one for each prompt."""
    constraints = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(x, Constraint | None) for x in constraints):
        expected = "a `Regex`, `Choice` or `JsonSchema`, or one or None for each prompt"
        raise TypeError(complaint("constraint", expected, value))
    if not isinstance(value, list | tuple):
        return constraints * count
    if len(constraints) != count:
        raise ValueError(
            "A list of constraints must have one, or None, for each prompt. "
            f"Received: {len(constraints)} constraints for {count} prompts"
        )
    return constraints
