"""Binds the constraints of a call to its model's tokens, as inputs of the loop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_samplers._table_layout import FIRST, START
from keras_samplers.constraints import Constraint, token_table
from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.processors import token_automaton
from keras_samplers.models.text.constrained import Constrained
from keras_samplers.models.text.inputs import Inputs
from keras_samplers.models.text.tokenizers import Tokenizer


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
