"""A function of the whole buffer as a `LanguageModel`. It has no KV cache."""

from collections.abc import Callable
from typing import Any

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.next_function import NextFunction

# From tokens and the mask of the filled ones, both `[B, T]`, to `[B, T, V]`.
BufferFn = Callable[[Tensor, Tensor], Tensor]


def buffer_model(
    function: BufferFn,
    name: str,
    from_logits: bool,
    batch: Batch,
    **kwargs: Any,
) -> NextFunction:
    """`name` is what errors call `function`. The rest is for `NextFunction`."""

    def logits(tokens: Tensor, masks: Tree, end: Tensor, places: Tensor) -> Tensor:
        prompt, generated = (mask[:, : tokens.shape[1]] for mask in masks)
        generated = ops.logical_and(generated, positions(generated) < end)
        output = backend.user_function(function)(
            tokens, ops.logical_or(prompt, generated)
        )
        output = ops.convert_to_tensor(output)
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

    # The masks are the cache, so that each call gets those of its own rows.
    masks = batch.prompt_mask, batch.generate_mask
    return NextFunction(next, verify, prefilled=(masks, None), **kwargs)
