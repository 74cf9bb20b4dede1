"""Runs a whole search on a user's function as one program, for both call forms."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import TypedDict

from keras import tree

from keras_samplers import backend
from keras_samplers.backend import Mode
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding import footprint
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.drivers import shared
from keras_samplers.decoding.strategy import Strategy
from keras_samplers.decoding.tensor_checks import dtype_of


class NextFunctionKeywords(TypedDict):
    """The arguments of `NextFunction` that are the same for each model of a call."""

    rows_per_prompt: int
    batch_beams: bool | str
    dtype: str
    on_vocab_size: Callable[[int], None]


def run(
    strategy: Strategy,
    mode: Mode | None,
    form: Hashable,
    user_functions: Sequence[object],
    search: Callable[..., Tree],
    batch: Batch,
    *args: Tree,
) -> Tree:
    """Runs `search`, which is compiled once for all similar samplers.

    Args:
        strategy: The sampler.
        mode: How to run the program, or `None` for "auto".
        form: Equal for calls whose `search` does the same, given `user_functions`.
        user_functions: The user's functions that `search` calls. Some may be `None`.
        search: Takes `NextFunctionKeywords`, the completed batch, and `args`.
        batch: The prompts. Its params and tables are filled in here.
        args: The program's other inputs.
    """
    # XLA may be unable to compile the user's function, so it is never the default.
    mode = mode or Mode.GRAPH
    program = shared.program(strategy, *user_functions)

    def on_vocab_size(vocab_size: int) -> None:
        program.family.vocab_size = vocab_size
        strategy.check_ids(vocab_size)

    keywords = NextFunctionKeywords(
        rows_per_prompt=strategy.config.rows_per_prompt,
        batch_beams=strategy.config.batch_beams,
        dtype=dtype_of(batch.token_ids),
        on_vocab_size=on_vocab_size,
    )
    # A program that is already compiled does not call `on_vocab_size` again.
    if program.family.vocab_size is not None:
        strategy.check_ids(program.family.vocab_size)
    batch = batch._replace(
        params=shared.params(strategy, program, mode, (form, *batch.token_ids.shape)),
        tables=shared.tables(strategy, mode),
    )

    def complete_and_search(batch: Batch, *args: Tree) -> Tree:
        return search(keywords, batch.completed(), *args)

    return program.run(form, mode, complete_and_search, batch, *args)


def check_rows(token_ids: Tensor, caches: Tree, copies: int, reorders: bool) -> None:
    """Raises unless the search can make `copies` of each row of the buffer and caches.

    Each leaf of `caches` must have the batch on axis 0, and all must fit in memory.
    """
    batch_size, length = token_ids.shape
    row_bytes = (length or 0) * footprint.STATE_BYTES
    for leaf in tree.flatten(caches):
        if leaf is None or not len(leaf.shape):
            continue
        if not backend.matches_shape(leaf, (batch_size, *leaf.shape[1:])):
            raise ValueError(
                f"Each leaf of `cache` must have the batch, {batch_size}, on axis 0. "
                f"Received: cache leaf shape={tuple(leaf.shape)}"
            )
        values_per_row = math.prod(size or 1 for size in leaf.shape[1:])
        row_bytes += values_per_row * footprint.cache_bytes(dtype_of(leaf), reorders)
    footprint.check(batch_size or 1, copies, length or 0, row_bytes)
