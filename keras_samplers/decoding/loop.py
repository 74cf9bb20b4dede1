"""Runs a search and its model, in one loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding.model import Model
from keras_samplers.decoding.search import Search


class Models(NamedTuple):
    target: Model
    draft: Model | None = None


class Carry(NamedTuple):
    """All that changes while the loop runs."""

    state: Any
    cache: Tree
    draft_cache: Tree = None
    draft_index: Tensor | None = None  # The first position that the draft has not had.


def step(search: Search, models: Models, carry: Carry) -> Carry:
    """One call of the model, and one step of the search."""
    state, model = carry.state, models.target
    logits, hidden, cache = model(search.buffer(state), carry.cache, state.index)
    state, parents = search.step(state, logits, hidden)
    cache = cache if parents is None else model.reorder(cache, parents)
    return carry._replace(state=state, cache=cache)


def goes_on(search: Search, model: Model, state: Any) -> Tensor:
    """Whether there is another step, within what `model` can read."""
    if model.length is None:
        return search.running(state)
    return ops.logical_and(search.running(state), state.index <= model.length)


def run(
    advance: Callable[[Any, Models, Carry], Carry],
    search: Search,
    models: Models,
    carry: Carry,
    rounds: Tensor | None = None,
) -> Carry:
    """Repeats `advance`, which is like `step`, until the search ends.

    It stops sooner after `rounds`, or at the end of what the models can read.
    """

    def unfinished(counted: tuple[Tensor | None, Carry]) -> Tensor:
        left, carry = counted
        more = goes_on(search, models.target, carry.state)
        return more if left is None else ops.logical_and(more, left > 0)

    def body(counted: tuple[Tensor | None, Carry]) -> tuple[Tensor | None, Carry]:
        left, carry = counted
        return None if left is None else left - 1, advance(search, models, carry)

    return backend.while_loop(unfinished, body, (rounds, carry))[1]
