"""Wraps a function of the whole token buffer as a `LanguageModel` with no KV cache."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.language_model import Prediction
from keras_samplers.decoding.next_function import NextFunction
from keras_samplers.logits.history import without_padding

# Takes the tokens and the mask of the filled ones, both `[B, T]`. Returns `[B, T, V]`.
BufferFn = Callable[[Tensor, Tensor], Tensor]


class BufferRows(NamedTuple):
    """Where the tokens of R rows lie, for a model that reads them without left padding.

    Attributes:
        prompt_mask: bool `[R, T]`, as in `Batch`.
        generate_mask: bool `[R, T]`, as in `Batch`.
        padding: int32 `[R]`, how far each row was moved to the right, if any was.
    """

    prompt_mask: Tensor
    generate_mask: Tensor
    padding: Tensor | None

    @classmethod
    def of(cls, batch: Batch) -> "BufferRows":
        return cls(batch.prompt_mask, batch.generate_mask, batch.params.get("padding"))

    def filled(
        self, tokens: Tensor, end: Tensor, max_length: int | None
    ) -> tuple[Tensor, Tensor]:
        """Returns the model's tokens, and the mask of those that are there by `end`."""
        length = tokens.shape[1]
        generate_mask = self.generate_mask[:, :length]
        generated = ops.logical_and(generate_mask, positions(generate_mask) < end)
        filled = ops.logical_or(self.prompt_mask[:, :length], generated)
        if self.padding is None:
            return tokens, filled
        length = min(length, max_length or length)
        filled = without_padding(filled, self.padding, length)
        return ops.where(
            filled, without_padding(tokens, self.padding, length), 0
        ), filled

    def select(self, output: Tensor, indices: Tensor) -> Tensor:
        """Returns the model's `output` at the buffer's `indices`, `[]` or `[n]`."""
        if self.padding is None:
            return backend.gather(output, indices, axis=1)
        padding = self.padding[:, None] if len(indices.shape) else self.padding
        unpadded = ops.clip(indices - padding, 0, ops.shape(output)[1] - 1)
        return backend.gather_each(output, unpadded)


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
        masks = BufferRows.of(batch)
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
    def next(self, tokens: Tensor, masks: BufferRows, index: Tensor) -> Prediction:
        return self._logits(tokens, masks, index, index - 1), None, masks

    @backend.without_autograph
    def verify(
        self, tokens: Tensor, masks: BufferRows, index: Tensor, k: int
    ) -> tuple[Tensor, BufferRows]:
        indices = index + backend.arange(-1, k)
        return self._logits(tokens, masks, index + k, indices), masks

    def _logits(
        self, tokens: Tensor, masks: BufferRows, end: Tensor, indices: Tensor
    ) -> Tensor:
        """Returns the output at `indices`, `[]` or `[n]`, given tokens up to `end`."""
        tokens, filled = masks.filled(tokens, end, self.max_length)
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
        selected = ops.cast(masks.select(output, indices), "float32")
        return selected if self.from_logits else ops.log(selected)
