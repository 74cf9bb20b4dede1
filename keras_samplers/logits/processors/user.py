"""Runs one of the user's own `LogitsProcessor` objects."""

from typing import Any

from keras import ops, tree
from keras.backend import standardize_dtype

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.logits.history import without_padding
from keras_samplers.logits.logits_processor import Context, LogitsProcessor
from keras_samplers.logits.processors.base import Processor, Stage, Step
from keras_samplers.logits.scores import sanitize


def keeps_state(processor: LogitsProcessor) -> bool:
    return type(processor).init_state is not LogitsProcessor.init_state


def _outline(state: Tree) -> list[tuple[Any, ...]]:
    return [
        (standardize_dtype(x.dtype), *x.shape)
        for x in tree.flatten(state)
        if x is not None
    ]


def _tensors(state: Tree) -> Tree:
    return tree.map_structure(
        lambda x: None if x is None else ops.convert_to_tensor(x), state
    )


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

    def init(self, context: Context) -> Tree:
        if not keeps_state(self._processor):
            return None
        init = backend.user_function(self._processor.init_state)
        state, count = _tensors(init(self._own(context))), context.token_ids.shape[0]
        for x in (x for x in tree.flatten(state) if x is not None):
            if not backend.fits(x, (count, *x.shape[1:])):
                raise ValueError(
                    f"{type(self._processor).__name__}.init_state must return tensors "
                    "with a row for each of `context.token_ids` on axis 0. "
                    f"Received: state={_outline(state)} for {count} rows"
                )
        return state

    def update(self, state: Tree, tokens: Tensor) -> Tree:
        update = backend.user_function(self._processor.update_state)
        # New containers, which it may change in place. -1 is a row without a token.
        after = _tensors(update(_tensors(state), ops.maximum(tokens, 0)))
        old, new = _outline(state), _outline(after)
        pairs = zip(tree.flatten(state), tree.flatten(after), strict=False)
        if [x[0] for x in old] != [x[0] for x in new] or not all(
            x is None or backend.fits(y, tuple(x.shape)) for x, y in pairs
        ):
            raise ValueError(
                f"{type(self._processor).__name__}.update_state must return a state "
                f"like the one it was given, {old}. Received: state={new}"
            )
        return tree.pack_sequence_as(state, tree.flatten(after))

    def apply(self, logits: Tensor, step: Step) -> Tensor:
        call = backend.user_function(self._processor.__call__)
        state = [_tensors(step.state)] if keeps_state(self._processor) else []
        output = call(sanitize(logits), self._own(step.context), *state)
        output = None if output is None else ops.convert_to_tensor(output)
        if output is None or not backend.fits(output, tuple(logits.shape)):
            shape = None if output is None else backend.static_shape(output)
            raise ValueError(
                f"{type(self._processor).__name__} must return logits of the shape it "
                f"was given, {tuple(logits.shape)}. Received: shape={shape}"
            )
        # The reshape restores a vocabulary size that the processor may have hidden.
        return ops.reshape(ops.cast(output, "float32"), ops.shape(logits))
