"""Runs one of the user's own `LogitsProcessor` objects."""

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits.history import without_padding
from keras_samplers.logits.logits_processor import Context, LogitsProcessor
from keras_samplers.logits.processors.base import Processor, Stage, Step
from keras_samplers.logits.scores import sanitize


class UserProcessor(Processor):
    stage = Stage.USER

    def __init__(self, processor: LogitsProcessor, padding: Tensor | None) -> None:
        """`padding` `[R]` is how far a `Generator` has moved each row to the right."""
        super().__init__({}, None, None, None)
        self._processor, self._padding = processor, padding

    def _own(self, context: Context) -> Context:
        """The rows as they would lie in the buffer alone."""
        if (padding := self._padding) is None:
            return context
        length = context.token_ids.shape[1]
        return Context(*(without_padding(x, padding, length) for x in context))

    def apply(self, logits: Tensor, step: Step) -> Tensor:
        call = backend.user_function(self._processor.__call__)
        output = call(sanitize(logits), self._own(step.context))
        output = None if output is None else ops.convert_to_tensor(output)
        if output is None or not backend.fits(output, tuple(logits.shape)):
            shape = None if output is None else backend.static_shape(output)
            raise ValueError(
                f"{type(self._processor).__name__} must return logits of the shape it "
                f"was given, {tuple(logits.shape)}. Received: shape={shape}"
            )
        # The reshape restores a vocabulary size that the processor may have hidden.
        return ops.reshape(ops.cast(output, "float32"), ops.shape(logits))
