"""Checks the logits processors that a user gives to a sampler."""

import inspect

from keras_samplers.arguments.checks import complaint
from keras_samplers.logits.logits_processor import LogitsProcessor
from keras_samplers.logits.processors.user import keeps_state


def checked_processors(processors: object) -> list[LogitsProcessor] | None:
    """Returns the argument `processors` as a new list, or raises."""
    if processors is None:
        return None
    if not isinstance(processors, list | tuple) or not all(
        isinstance(processor, LogitsProcessor) for processor in processors
    ):
        expected = "a list of instances of `keras_samplers.LogitsProcessor`"
        raise TypeError(complaint("processors", expected, processors))
    for processor in processors:
        _check_signature(processor)
    if sum(processor._token_table is not None for processor in processors) > 1:
        raise ValueError(complaint("processors", "at most one constraint", processors))
    return list(processors)


def _check_signature(processor: LogitsProcessor) -> None:
    """Raises now if the decoding loop could not call `processor` later."""
    signature = inspect.signature(processor)
    if list(signature.parameters)[:2] == ["input_ids", "scores"]:  # Transformers' form.
        expected = "called as `(logits, context)`, not `(input_ids, scores)`"
        raise TypeError(complaint("processors", expected, [processor]))
    num_arguments = 3 if keeps_state(processor) else 2
    try:
        signature.bind(*[None] * num_arguments)
    except TypeError:
        raise TypeError(
            "A processor is called as `(logits, context)`, or if it defines "
            "`init_state`, as `(logits, context, state)`. "
            f"Received: {type(processor).__name__}.__call__{signature}"
        ) from None
