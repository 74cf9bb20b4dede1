"""Notices what a template leaves out without saying so: tools, calls and results."""

import warnings

from keras_samplers.text.chat.messages import RESULT_ROLES, Message
from keras_samplers.text.chat.renderer import Renderer


def require_tools_written(renderer: Renderer) -> None:
    """Raises if the template writes the same with the call's tools as without."""
    without_tools = renderer.try_write(renderer.messages, True, tools=None)
    if without_tools == renderer.try_write(renderer.messages, True):
        raise ValueError(
            "The chat template ignores `tools`, so the model would not learn of them. "
            "Use a model that was trained for tools, or set a `chat_template` that "
            "lists them."
        )


def warn_of_left_out_messages(renderer: Renderer, stacklevel: int) -> None:
    """Warns if the template writes the same without the calls, or their results."""
    removals = {
        "a message's `tool_calls`": _without_separate_calls,
        "the result of a tool": _without_result,
    }
    for subject, remove in removals.items():
        changed = list(map(remove, renderer.messages))
        if changed == renderer.messages:
            continue
        if renderer.try_write(changed) == renderer.try_write(renderer.messages):
            warnings.warn(
                f"The chat template leaves out {subject}, so the model does not see "
                "it. Put it in the `content` of a message that is written.",
                stacklevel=stacklevel + 1,
            )


def _without_separate_calls(message: Message) -> Message:
    """`message` without its `tool_calls`, unless its content repeats them."""
    if not message.get("tool_calls") or '"name"' in str(message.get("content")):
        return message
    return {key: value for key, value in message.items() if key != "tool_calls"}


def _without_result(message: Message) -> Message:
    return message | {"content": ""} if message["role"] in RESULT_ROLES else message
