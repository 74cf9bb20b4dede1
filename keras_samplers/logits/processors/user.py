"""Runs one of the user's own `LogitsProcessor` objects."""

from keras import tree
from keras.backend import standardize_dtype

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.logits.history import without_padding
from keras_samplers.logits.logits_processor import Context, LogitsProcessor
from keras_samplers.logits.processors.base import Processor, ProcessorStep
from keras_samplers.logits.scores import sanitize


def keeps_state(processor: LogitsProcessor) -> bool:
    """Whether the user's class overrides `init_state`."""
    return type(processor).init_state is not LogitsProcessor.init_state


def _leaves(state: Tree) -> list[Tensor]:
    return [leaf for leaf in tree.flatten(state) if leaf is not None]


def _dtypes(state: Tree) -> list[str]:
    return [standardize_dtype(leaf.dtype) for leaf in _leaves(state)]


def _describe(state: Tree) -> list[tuple[object, ...]]:
    """Returns the dtype and the sizes of each leaf, for an error message."""
    return [(standardize_dtype(leaf.dtype), *leaf.shape) for leaf in _leaves(state)]


def _have_same_types(old_state: Tree, new_state: Tree) -> bool:
    """Whether the leaves of two states have the same dtypes and shapes."""
    pairs = zip(tree.flatten(old_state), tree.flatten(new_state), strict=False)
    return _dtypes(old_state) == _dtypes(new_state) and all(
        old is None or backend.matches_shape(new, tuple(old.shape))
        for old, new in pairs
    )


def _as_tensors(state: Tree) -> Tree:
    """Converts the leaves. The containers are new, so user code may mutate them."""
    return tree.map_structure(
        lambda leaf: None if leaf is None else ops.convert_to_tensor(leaf), state
    )


class UserProcessor(Processor):
    """Adapts a `LogitsProcessor` to the chain, and checks what it returns.

    Args:
        processor: The user's object.
        padding: int32 `[R]`, how far a `Generator` has shifted each row to the right.
    """

    def __init__(self, processor: LogitsProcessor, padding: Tensor | None) -> None:
        super().__init__({}, None, None, None)
        self._processor = processor
        self._name = type(processor).__name__
        self._padding = padding

    def _unpadded(self, context: Context) -> Context:
        """Shifts each row back to where it would be in a batch of its own."""
        if self._padding is None:
            return context
        length = context.token_ids.shape[1]
        return Context(*(without_padding(x, self._padding, length) for x in context))

    def init(self, context: Context) -> Tree:
        if not keeps_state(self._processor):
            return None
        init_state = backend.user_function(self._processor.init_state)
        state = _as_tensors(init_state(self._unpadded(context)))
        rows = context.token_ids.shape[0]
        for leaf in _leaves(state):
            if not backend.matches_shape(leaf, (rows, *leaf.shape[1:])):
                raise ValueError(
                    f"{self._name}.init_state must return tensors with a row for each "
                    "of `context.token_ids` on axis 0. "
                    f"Received: state={_describe(state)} for {rows} rows"
                )
        return state

    def update(self, state: Tree, tokens: Tensor) -> Tree:
        update_state = backend.user_function(self._processor.update_state)
        valid_tokens = ops.maximum(tokens, 0)  # A row without a token has -1.
        new_state = _as_tensors(update_state(_as_tensors(state), valid_tokens))
        if not _have_same_types(state, new_state):
            raise ValueError(
                f"{self._name}.update_state must return a state like the one it was "
                f"given, {_describe(state)}. Received: state={_describe(new_state)}"
            )
        return tree.pack_sequence_as(state, tree.flatten(new_state))

    def apply(self, logits: Tensor, step: ProcessorStep) -> Tensor:
        call = backend.user_function(self._processor.__call__)
        arguments = [sanitize(logits), self._unpadded(step.context)]
        if keeps_state(self._processor):
            arguments.append(_as_tensors(step.state))
        output = call(*arguments)
        if output is not None:
            output = ops.convert_to_tensor(output)
        if output is None or not backend.matches_shape(output, tuple(logits.shape)):
            shape = None if output is None else backend.static_shape(output)
            raise ValueError(
                f"{self._name} must return logits of the shape it was given, "
                f"{tuple(logits.shape)}. Received: shape={shape}"
            )
        # The reshape restores the static vocabulary size, if the processor lost it.
        return ops.reshape(ops.cast(output, "float32"), ops.shape(logits))
