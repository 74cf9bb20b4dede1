"""Reshapes the state of a paused decode loop, between two of its stages.

A leaf of a state may have several rows for each prompt, such as one for each beam.
`models` are the model and then any draft model, bound to the new stage's length.
"""

import functools
from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.search.base import DecodeState, SearchConfig


def resize(state: DecodeState, models: Sequence[LanguageModel]) -> DecodeState:
    """`state` with caches of the models' length."""
    target, *drafts = models
    state = state._replace(cache=target.resize(state.cache))
    for draft in drafts:
        state = state._replace(draft_cache=draft.resize(state.draft_cache))
    return state


def shift(
    state: DecodeState,
    offset: int,
    config: SearchConfig,
    models: Sequence[LanguageModel],
) -> DecodeState:
    """As `resize`, with every token moved `offset` positions to the right."""
    target, *drafts = models
    state = state._replace(
        search=config.shift(state.search, offset),
        cache=target.shift(state.cache, offset),
    )
    for draft in drafts:
        state = state._replace(
            draft_cache=draft.shift(state.draft_cache, offset),
            draft_index=ops.maximum(state.draft_index + offset, 1),
        )
    return state


def take(state: DecodeState, prompts: np.ndarray) -> DecodeState:
    """The state in which prompt `i` has the rows of prompt `prompts[i]`."""

    @functools.cache
    def row_indices(rows_per_prompt: int) -> Tensor:
        indices = prompts[:, None] * rows_per_prompt + np.arange(rows_per_prompt)
        return ops.convert_to_tensor(indices.ravel().astype("int32"))

    def gather(leaf: Tensor) -> Tensor:
        return backend.gather(leaf, row_indices(leaf.shape[0] // len(prompts)))

    return rows.map_rows(gather, state)


def replace_rows(
    old: DecodeState, new: DecodeState, replaced: np.ndarray
) -> DecodeState:
    """`old`, with the rows of `new` for the prompts that are `replaced`, bool `[B]`.

    What belongs to no row comes from `old`, whose draft model may lag behind.
    """

    @functools.cache
    def row_mask(rows_per_prompt: int) -> Tensor:
        return ops.convert_to_tensor(np.repeat(replaced, rows_per_prompt))

    def choose(old_leaf: Tensor, new_leaf: Tensor) -> Tensor:
        mask = row_mask(old_leaf.shape[0] // len(replaced))
        mask = backend.reshape(mask, (-1, *[1] * (old_leaf.ndim - 1)))
        return ops.where(mask, new_leaf, old_leaf)

    return rows.map_rows(choose, old, new)
