"""The signature and the checks of the keywords that every sampler takes."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from keras_samplers._checks import complaint
from keras_samplers._keywords import KEYWORDS
from keras_samplers.logits.logits_processor import LogitsProcessor
from keras_samplers.logits.processors.user import keeps_state

Init = TypeVar("Init", bound=Callable[..., None])


def with_keywords(init: Init) -> Init:
    """Puts `KEYWORDS` into the signature, after `temperature`."""
    own = list(inspect.signature(init).parameters.values())
    kind = inspect.Parameter.KEYWORD_ONLY
    listed = [
        inspect.Parameter(k, kind, default=x.default) for k, x in KEYWORDS.items()
    ]
    vars(init)["__signature__"] = inspect.Signature([*own[:2], *listed, *own[2:]])
    return init


def checked_processors(value: Any) -> list[LogitsProcessor] | None:
    if value is None:
        return None
    if not isinstance(value, list | tuple) or not all(
        isinstance(item, LogitsProcessor) for item in value
    ):
        expected = "a list of instances of `keras_samplers.LogitsProcessor`"
        raise TypeError(complaint("processors", expected, value))
    for item in value:
        _check_call(item)
    if sum(item._token_table is not None for item in value) > 1:
        raise ValueError(complaint("processors", "at most one constraint", value))
    return list(value)


def _check_call(processor: LogitsProcessor) -> None:
    signature = inspect.signature(processor)
    if list(signature.parameters)[:2] == ["input_ids", "scores"]:
        expected = "called as `(logits, context)`, not `(input_ids, scores)`"
        raise TypeError(complaint("processors", expected, [processor]))
    try:
        signature.bind(*[None] * (2 + keeps_state(processor)))
    except TypeError:
        raise TypeError(
            "A processor is called as `(logits, context)`, or if it defines "
            "`init_state`, as `(logits, context, state)`. "
            f"Received: {type(processor).__name__}.__call__{signature}"
        ) from None
