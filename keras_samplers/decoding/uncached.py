"""Decoding with a function that looks at the whole buffer at every step."""

from collections.abc import Callable

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding.model import Stepper
from keras_samplers.decoding.task import Task, ends, positions

# From tokens and the mask of the filled ones, both `[B, T]`, to `[B, T, V]`.
BufferFn = Callable[[Tensor, Tensor], Tensor]


def cache(task: Task) -> Tree:
    """The masks are the cache, so that they follow the beams."""
    return task.kept, task.free


def stepper(function: BufferFn, name: str, from_logits: bool = True) -> Stepper:
    """`name` is what errors call `function`."""

    def logits(tokens: Tensor, masks: Tree, end: Tensor, places: Tensor) -> Tensor:
        kept, free = (mask[:, : tokens.shape[1]] for mask in masks)
        filled = ops.logical_or(kept, ops.logical_and(free, positions(free) < end))
        output = ops.convert_to_tensor(backend.user_function(function)(tokens, filled))
        if not backend.fits(output, (*tokens.shape, None)) or not output.shape[2]:
            raise ValueError(
                f"{name} must return the shape `[batch, length, vocabulary]` for "
                f"tokens of shape {tuple(tokens.shape)}. "
                f"Received: output.shape={backend.static_shape(output)}"
            )
        chosen = ops.cast(backend.gather(output, places, axis=1), "float32")
        return chosen if from_logits else ops.log(chosen)

    @backend.untouched
    def next(tokens: Tensor, masks: Tree, index: Tensor) -> tuple[Tensor, None, Tree]:
        return logits(tokens, masks, index, index - 1), None, masks

    @backend.untouched
    def verify(
        tokens: Tensor, masks: Tree, index: Tensor, k: int
    ) -> tuple[Tensor, Tree]:
        places = index + backend.arange(-1, k)
        return logits(tokens, masks, index + k, places), masks

    return Stepper(next, verify)


def lengths_before_stop(task: Task, token_ids: Tensor, counts: Tensor) -> Tensor:
    """The length of each sequence without its stop token."""
    stops = ops.logical_and(task.is_stop(token_ids), task.generated(counts))
    counts = counts - ops.sum(ops.cast(stops, "int32"), axis=-1)
    return ends(ops.logical_or(task.kept, task.generated(counts)))
