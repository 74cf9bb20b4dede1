"""The constraint of each prompt in a call, and the text of a constrained answer."""

import codecs
from collections.abc import Mapping, Sequence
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


class ConstrainedDetokenizer:
    """Gives the very text that a constraint checked, and holds back half a character.

    A tokenizer's `decode` might tidy that into a text that breaks the constraint.

    Args:
        constraint: It must have a vocabulary.
        marks: What to write for some of the special tokens that the constraint spells.
            The others are written out.
    """

    def __init__(self, constraint: PromptConstraint, marks: Mapping[int, str]) -> None:
        assert constraint.vocabulary is not None
        self._vocabulary = constraint.vocabulary
        self._stop_ids = constraint.table.stop_ids
        self._at_start = constraint.at_start
        self._special_texts = {
            token: marks.get(token, text)
            for text, token in self._vocabulary.special_ids.items()
            if token in constraint.table.special_ids
        }
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def extend(self, ids: Sequence[int], is_last: bool = False) -> str:
        """Takes the newly generated ids, and returns the characters they complete."""
        pieces = [self._text_of(token) for token in ids if token not in self._stop_ids]
        return "".join(pieces) + self._decoder.decode(b"", is_last)

    def _text_of(self, token: int) -> str:
        if token in self._special_texts:
            self._at_start = False
            return self._special_texts[token]
        token_bytes = self._vocabulary.spelling(token, self._at_start)
        self._at_start &= not self._vocabulary.has_text(token)
        return self._decoder.decode(token_bytes)


def for_each_prompt(value: object, count: int) -> list[Constraint | None]:
    """Checks the argument `constraint`, and returns one for each of `count` prompts."""
    constraints: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, Constraint | None) for item in constraints):
        expected = (
            "a constraint, such as a `Regex`, `Choice` or `JsonSchema`, or one or None "
            "for each prompt"
        )
        raise TypeError(complaint("constraint", expected, value))
    if not isinstance(value, list | tuple):
        return constraints * count
    if len(constraints) != count:
        raise ValueError(
            "A list of constraints must have one, or None, for each prompt. "
            f"Received: {len(constraints)} constraints for {count} prompts"
        )
    return constraints
