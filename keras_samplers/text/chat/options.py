"""`ChatOptions`: the checked arguments of a call that concern conversations."""

import dataclasses
import json
import re
import warnings
from collections.abc import Mapping
from typing import Self

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.text.chat.tools import Tool, ToolChoice, read_choice, read_tools

# The variables that the library sets, from other arguments.
_RESERVED = ("messages", "tools", "add_generation_prompt", "continue_final_message")
# A template that lacks this variable has only one way, so a call may pass it to any.
_THINKING_SWITCH = "enable_thinking"
# The variables that leave thinking at its default, turn it on, and turn it off.
THINKING_SWITCHES: list[dict[str, bool]] = [
    {},
    {_THINKING_SWITCH: True},
    {_THINKING_SWITCH: False},
]


@dataclasses.dataclass(frozen=True)
class ChatOptions:
    """How to turn a conversation into a prompt.

    Attributes:
        template: The Jinja source, if the model has a chat template.
        tools: Those that the model may call.
        tool_choice: Which of them it must call.
        variables: The `chat_template_kwargs`.
        continue_final_message: Whether to continue the last message. `None` does so if
            that is the assistant's text.
    """

    template: str | None
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = ToolChoice()  # noqa: RUF009
    variables: Mapping[str, object] = dataclasses.field(default_factory=dict)
    continue_final_message: bool | None = None

    @classmethod
    def read(
        cls,
        template: str | None,
        tools: object = None,
        chat_template_kwargs: object = None,
        continue_final_message: object = None,
        tool_choice: object = None,
    ) -> Self:
        """Checks the arguments of these names, which `Generator.generate` describes."""
        checked_tools = read_tools(tools)
        continues = None
        if continue_final_message is not None:
            continues = checks.flag("continue_final_message", continue_final_message)
        return cls(
            template,
            checked_tools,
            read_choice(tool_choice, checked_tools),
            _checked_variables(chat_template_kwargs, template),
            continues,
        )

    def require_template(self) -> str:
        """Returns `template`, or raises because there is none."""
        if self.template is None:
            raise ValueError(
                "This model has no chat template, so it takes no conversation. Give it "
                "text, or set `chat_template`. Received: chat_template=None"
            )
        return self.template

    def require_unused(self, inputs: object) -> None:
        """Raises if an option is set, though `inputs` is no conversation."""
        in_use = {
            "tools": self.tools,
            "chat_template_kwargs": self.variables,
            "continue_final_message": self.continue_final_message,
        }
        for name, value in in_use.items():
            if value:
                expected = f"a conversation, for `{name}` to reach a chat template"
                raise ValueError(complaint("inputs", expected, inputs))


def _checked_variables(value: object, template: str | None) -> dict[str, object]:
    name = "chat_template_kwargs"
    if value is None:
        return {}
    if not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise TypeError(complaint(name, "a dict of the template's variables", value))
    try:  # Special tokens could hide in the text of any other object.
        json.dumps(dict(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(complaint(name, f"valid JSON ({error})", value)) from None
    for key in value:
        if key in _RESERVED:
            expected = f"without `{key}`, which other arguments of the call decide"
            raise ValueError(complaint(name, expected, value))
        is_read = template is None or re.search(rf"\b{re.escape(key)}\b", template)
        if not is_read and key != _THINKING_SWITCH:
            warnings.warn(
                f"The chat template has no variable `{key}`, so it ignores that entry "
                f"of `{name}`.",
                stacklevel=4,
            )
    return dict(value)
