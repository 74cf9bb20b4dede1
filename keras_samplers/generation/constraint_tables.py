"""Binds the constraints of a call to its model's tokens, as inputs of the loop."""

import numpy as np
from keras import ops

from keras_samplers.constraints import Constraint, token_table
from keras_samplers.constraints.tool_calls import ToolCalls
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.datatypes.table_layout import FIRST, START
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.logits.processors import token_automaton
from keras_samplers.logits.processors.token_automaton import TokenAutomaton
from keras_samplers.models.pipeline import Pipeline
from keras_samplers.text.generate_inputs import Inputs
from keras_samplers.text.prompt_constraint import PromptConstraint


def bind(
    constraints: list[Constraint | None],
    strategies: list[Strategy],
    inputs: Inputs,
    pipeline: Pipeline,
    stop_ids: Tensor | None,
) -> list[PromptConstraint | None]:
    """The token table of each prompt: for its constraint, its tools or its sampler."""
    if inputs.replies:
        constraints = [
            ToolCalls(reply.grammar) if reply.grammar else constraint
            for reply, constraint in zip(inputs.replies, constraints, strict=True)
        ]
    bound = [
        None if x.token_table is None else PromptConstraint(x.token_table)
        for x in strategies
    ]
    # By identity first, since hashing a large schema takes time.
    distinct = {id(x): x for x in constraints if x is not None}
    if not distinct:
        return bound
    if pipeline.tokenizer is None:
        raise ValueError(
            "A `constraint` needs a tokenizer, and this `Generator` has none; `bind` "
            "takes the tokens' bytes. "
            f"Received: constraint={next(iter(distinct.values()))}"
        )
    vocab_size = pipeline.adapter.vocab_size
    vocabulary = pipeline.vocabularies.get(pipeline.tokenizer, vocab_size)
    stops = [] if stop_ids is None else ops.convert_to_numpy(stop_ids)[0].tolist()
    tables = {
        constraint: token_table.table_for(constraint, vocabulary, stops)
        for constraint in dict.fromkeys(distinct.values())
    }
    for i, constraint in enumerate(constraints):
        if constraint is None:
            continue
        if bound[i] is not None:
            raise ValueError(
                "A prompt takes one constraint, and its sampler's `processors` hold "
                f"another. Received: constraint={constraint}"
            )
        follows_text = any(vocabulary.sizes[inputs.continued_ids(i)])
        bound[i] = PromptConstraint(tables[constraint], vocabulary, not follows_text)
    return bound


def batch_inputs(
    rows: list[PromptConstraint | None], fallback: PromptConstraint | None
) -> tuple[dict[str, np.ndarray], dict[str, Tensor]]:
    """The `Batch.params` and `Batch.tables` that make each row follow its constraint.

    Args:
        rows: The constraint of each row, or `None` for a free row.
        fallback: Any constraint of the call. A batch of free rows gets its table, and
            so shares a program with the call's other batches.
    """
    if fallback is None:
        return {}, {}
    tables = tuple(dict.fromkeys(row.table for row in rows if row)) or (fallback.table,)
    joined_tables, offsets = token_automaton.join_tables(tables, shared=True)
    bases = [offsets[tables.index(row.table)] if row else -1 for row in rows]
    starts = [FIRST if row and row.at_start else START for row in rows]
    params = TokenAutomaton.batch_params(
        base=np.array(bases, "int32"), start=np.array(starts, "int32")
    )
    return params, joined_tables
