"""Binds the constraints of a call to its model's tokens, and spells their answers."""

import codecs
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_samplers._checks import complaint
from keras_samplers._table_layout import FIRST, START, TokenTable
from keras_samplers.constraints import Constraint, token_table
from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.processors import token_automaton
from keras_samplers.models.text.inputs import Inputs
from keras_samplers.models.text.tokenizers import Tokenizer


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


def bind(
    constraints: list[Constraint | None],
    strategies: list[Strategy],
    inputs: Inputs,
    tokenizer: Tokenizer | None,
    vocabulary_of: Callable[[], Vocabulary],
    stop_ids: list[int],
) -> list[Constrained | None]:
    """`vocabulary_of()` is called only if there is a constraint."""
    distinct = dict.fromkeys(filter(None, {id(x): x for x in constraints}.values()))
    if distinct and tokenizer is None:
        raise ValueError(
            "A `constraint` needs a tokenizer, and this `Generator` has none; `bind` "
            f"takes the tokens' bytes. Received: constraint={next(iter(distinct))}"
        )
    vocabulary: Any = vocabulary_of() if distinct else None
    tables = {x: token_table.table_for(x, vocabulary, stop_ids) for x in distinct}
    found: list[Constrained | None] = []
    for i, (constraint, strategy) in enumerate(
        zip(constraints, strategies, strict=True)
    ):
        if constraint is None:
            found.append(strategy.token_table and Constrained(strategy.token_table))
        elif strategy.token_table is not None:
            raise ValueError(
                "A prompt takes one constraint, and its sampler's `processors` hold "
                f"another. Received: constraint={constraint}"
            )
        else:
            prompt = inputs.prompts.token_ids[i][inputs.prompts.mask[i]].tolist()
            at_start = inputs.chat or not any(vocabulary.sizes[prompt])
            found.append(Constrained(tables[constraint], vocabulary, at_start))
    return found


def batch_inputs(
    rows: list[Constrained | None], spare: Constrained | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The params and the table of `TokenAutomaton`.

    If all rows are free the table is that of `spare`, so that the batches of a call
    share a program. Without one there is none.
    """
    if spare is None:
        return {}, {}
    tables = tuple(dict.fromkeys(x.table for x in rows if x)) or (spare.table,)
    joined, bases = token_automaton.joined(tables, shared=True)
    base = [bases[tables.index(x.table)] if x else -1 for x in rows]
    start = [FIRST if x and x.at_start else START for x in rows]
    params = {"TokenAutomaton.base": base, "TokenAutomaton.start": start}
    return {name: np.array(x, "int32") for name, x in params.items()}, joined
