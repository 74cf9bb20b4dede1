"""The constraint of each prompt in a call, and the text of a constrained answer."""

import codecs
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints import Constraint
from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.datatypes.table_layout import TokenTable


class PromptConstraint(NamedTuple):
    """One prompt's constraint, bound to the model's tokens.

    Attributes:
        table: The constraint's automaton over tokens.
        vocabulary: The bytes of each token. It is `None` if the constraint came as one
            of the sampler's `processors`, which brings only its table.
        at_start: Whether no text comes before the answer, as for a reply or a
            translation. Some tokenizers drop a leading space there.
    """

    table: TokenTable
    vocabulary: Vocabulary | None = None
    at_start: bool = False

    def text_bytes(self, ids: Sequence[int]) -> bytes:
        """The text of generated `ids`, as the bytes that the constraint checked.

        A tokenizer's `decode` might tidy them into a text that breaks the constraint.
        """
        assert self.vocabulary is not None
        text_ids = [token for token in ids if token not in self.table.stop_ids]
        return self.vocabulary.spell(text_ids, self.at_start)


class ConstrainedDetokenizer:
    """Streams the text of a constrained answer, and holds back half a character."""

    def __init__(self, constraint: PromptConstraint) -> None:
        self._constraint = constraint
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def extend(self, ids: list[int]) -> str:
        """Takes the newly generated ids, and returns the characters they complete."""
        constraint = self._constraint
        assert constraint.vocabulary is not None
        if any(constraint.vocabulary.sizes[ids]):  # The next ids will follow some text.
            self._constraint = constraint._replace(at_start=False)
        return self._decoder.decode(constraint.text_bytes(ids))


def for_each_prompt(value: object, count: int) -> list[Constraint | None]:
    """Checks the argument `constraint`, and returns one for each of `count` prompts."""
    constraints: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, Constraint | None) for item in constraints):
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
