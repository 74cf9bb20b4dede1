"""Wraps a function of the whole token buffer as a `LanguageModel` with no KV cache."""

import dataclasses
from collections.abc import Callable
from typing import Any

from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.language_model import Prediction
from keras_samplers.decoding.next_function import NextFunction
from keras_samplers.logits.history import without_padding

# Takes the tokens and the mask of the filled ones, both `[B, T]`. Returns `[B, T, V]`.
BufferFn = Callable[[Tensor, Tensor], Tensor]
# The prompt mask and the generate mask `[R, T]`, and any left padding `[R]`.
_RowMasks = tuple[Tensor, Tensor, Tensor | None]


class BufferModel(NextFunction):
    """A model that reads the whole buffer again for each token.

    Its "cache" holds only the rows' masks and padding. That way each call of the
    function gets those of its rows, however the search repeats or splits them.

    Args:
        function: The model. It sees each row without the left padding that
            `batch.params["padding"]` states.
        name: What error messages call the function.
        from_logits: Whether the function returns logits, or else probabilities.
        batch: A completed batch.
        max_length: The most positions that the function can take.
        **kwargs: The arguments of `NextFunction`.
    """

    def __init__(
        self,
        function: BufferFn,
        name: str,
        from_logits: bool,
        batch: Batch,
        max_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        masks = batch.prompt_mask, batch.generate_mask, batch.params.get("padding")
        steps = _BufferSteps(function, name, from_logits, max_length)
        super().__init__(steps.next, steps.verify, prefilled=(masks, None), **kwargs)

    def shift(self, cache: Tree, by: int) -> Tree:
        return self.prefill()[0]


@dataclasses.dataclass(frozen=True, eq=False)
class _BufferSteps:
    """The `next` and `verify` functions of a `BufferModel`."""

    function: BufferFn
    name: str
    from_logits: bool
    max_length: int | None

    @backend.without_autograph
    def next(self, tokens: Tensor, masks: _RowMasks, index: Tensor) -> Prediction:
        return self._logits(tokens, masks, index, index - 1), None, masks

    @backend.without_autograph
    def verify(
        self, tokens: Tensor, masks: _RowMasks, index: Tensor, k: int
    ) -> tuple[Tensor, _RowMasks]:
        indices = index + backend.arange(-1, k)
        return self._logits(tokens, masks, index + k, indices), masks

    def _logits(
        self, tokens: Tensor, masks: _RowMasks, end: Tensor, indices: Tensor
    ) -> Tensor:
        """Returns the output at `indices`, `[]` or `[n]`, given tokens up to `end`."""
        prompt_mask, generate_mask, padding = masks
        length = tokens.shape[1]
        prompt_mask = prompt_mask[:, :length]
        generate_mask = generate_mask[:, :length]
        generated = ops.logical_and(generate_mask, positions(generate_mask) < end)
        filled = ops.logical_or(prompt_mask, generated)
        if padding is not None:
            length = min(length, self.max_length or length)
            filled = without_padding(filled, padding, length)
            tokens = ops.where(filled, without_padding(tokens, padding, length), 0)
        output = backend.user_function(self.function)(tokens, filled)
        output = ops.convert_to_tensor(output)
        if (
            not backend.matches_shape(output, (*tokens.shape, None))
            or not output.shape[2]
        ):
            raise ValueError(
                f"{self.name} must return the shape `[batch, length, vocabulary]` for "
                f"tokens of shape {tuple(tokens.shape)}. "
                f"Received: output.shape={backend.static_shape(output)}"
            )
        if padding is None:
            selected = backend.gather(output, indices, axis=1)
        else:
            unpadded = indices - (padding[:, None] if len(indices.shape) else padding)
            selected = backend.gather_each(output, ops.clip(unpadded, 0, length - 1))
        selected = ops.cast(selected, "float32")
        return selected if self.from_logits else ops.log(selected)
