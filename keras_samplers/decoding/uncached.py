"""Decoding with a function that looks at the whole buffer at every step."""

from collections.abc import Callable

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import NextFn, Tensor, Tree
from keras_samplers.decoding.task import Task, ends, positions

# From tokens and the mask of the filled ones, both `[B, T]`, to `[B, T, V]`.
BufferFn = Callable[[Tensor, Tensor], Tensor]


def as_next(
    function: BufferFn, task: Task, name: str, from_logits: bool = True
) -> tuple[NextFn, Tree]:
    """A `next` function and its cache. `name` is what errors call `function`."""

    @backend.untouched
    def next(tokens: Tensor, cache: Tree, index: Tensor) -> tuple[Tensor, None, Tree]:
        kept, free = cache  # In the cache, so that they follow the beams.
        filled = ops.logical_or(kept, ops.logical_and(free, positions(free) < index))
        output = ops.convert_to_tensor(backend.user_function(function)(tokens, filled))
        if not backend.fits(output, (*tokens.shape, None)) or not output.shape[2]:
            raise ValueError(
                f"{name} must return the shape `[batch, length, vocabulary]` for "
                f"tokens of shape {tuple(tokens.shape)}. "
                f"Received: output.shape={backend.static_shape(output)}"
            )
        last = ops.cast(backend.gather(output, index - 1, axis=1), "float32")
        return last if from_logits else ops.log(last), None, cache

    return next, (task.kept, task.free)


def lengths_before_stop(task: Task, token_ids: Tensor, counts: Tensor) -> Tensor:
    """The length of each sequence without its stop token."""
    stops = ops.logical_and(task.is_stop(token_ids), task.generated(counts))
    counts = counts - ops.sum(ops.cast(stops, "int32"), axis=-1)
    return ends(ops.logical_or(task.kept, task.generated(counts)))
