"""A function of the whole buffer as a `LanguageModel`. It has no KV cache."""

import dataclasses
from collections.abc import Callable
from typing import Any

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.language_model import Prediction
from keras_samplers.decoding.next_function import NextFunction
from keras_samplers.logits.history import without_padding

# From tokens and the mask of the filled ones, both `[B, T]`, to `[B, T, V]`.
BufferFn = Callable[[Tensor, Tensor], Tensor]


class BufferModel(NextFunction):
    """Its cache is the rows' masks and padding, so that each call gets its own.

    Args:
        function: It sees each row without the left padding of `batch.params`.
        name: What errors call it.
        from_logits: Whether it gives logits, and not probabilities.
        batch: A `completed` one.
        longest: The most positions that it can take.
        **kwargs: For `NextFunction`.
    """

    def __init__(
        self,
        function: BufferFn,
        name: str,
        from_logits: bool,
        batch: Batch,
        longest: int | None = None,
        **kwargs: Any,
    ) -> None:
        layout = batch.prompt_mask, batch.generate_mask, batch.params.get("padding")
        read = _Reader(function, name, from_logits, longest)
        super().__init__(read.next, read.verify, prefilled=(layout, None), **kwargs)

    def shift(self, cache: Tree, by: int) -> Tree:
        return self.prefill()[0]


@dataclasses.dataclass(frozen=True, eq=False)
class _Reader:
    function: BufferFn
    name: str
    from_logits: bool
    longest: int | None

    @backend.untouched
    def next(self, tokens: Tensor, layout: Tree, index: Tensor) -> Prediction:
        return self._logits(tokens, layout, index, index - 1), None, layout

    @backend.untouched
    def verify(
        self, tokens: Tensor, layout: Tree, index: Tensor, k: int
    ) -> tuple[Tensor, Tree]:
        places = index + backend.arange(-1, k)
        return self._logits(tokens, layout, index + k, places), layout

    def _logits(
        self, tokens: Tensor, layout: Tree, end: Tensor, places: Tensor
    ) -> Tensor:
        *masks, padding = layout
        prompt, generated = (mask[:, : tokens.shape[1]] for mask in masks)
        generated = ops.logical_and(generated, positions(generated) < end)
        filled = ops.logical_or(prompt, generated)
        if padding is not None:
            length = min(tokens.shape[1], self.longest or tokens.shape[1])
            filled = without_padding(filled, padding, length)
            tokens = ops.where(filled, without_padding(tokens, padding, length), 0)
        output = backend.user_function(self.function)(tokens, filled)
        output = ops.convert_to_tensor(output)
        if not backend.fits(output, (*tokens.shape, None)) or not output.shape[2]:
            raise ValueError(
                f"{self.name} must return the shape `[batch, length, vocabulary]` for "
                f"tokens of shape {tuple(tokens.shape)}. "
                f"Received: output.shape={backend.static_shape(output)}"
            )
        if padding is None:
            chosen = backend.gather(output, places, axis=1)
        else:
            own = places - (padding[:, None] if len(places.shape) else padding)
            chosen = backend.gather_each(output, ops.clip(own, 0, length - 1))
        chosen = ops.cast(chosen, "float32")
        return chosen if self.from_logits else ops.log(chosen)
