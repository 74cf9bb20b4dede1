"""The tools that a file was exported with, and the constraints on their calls."""

import dataclasses

from keras_samplers.arguments.host_arrays import to_python
from keras_samplers.constraints.tool_calls import CallRule, ReplyGrammar, ToolCalls
from keras_samplers.litert.runtime.manifest import Manifest
from keras_samplers.text.chat import tools
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.chat.tools import ToolChoice
from keras_samplers.text.generate_inputs import as_conversations


class FileTools:
    """Fills in a call's tools, and finds the file's constraint for each reply."""

    def __init__(self, manifest: Manifest) -> None:
        self._tools = [tools.from_stored(stored) for stored in manifest.tools]
        self._configs = manifest.constraints
        self._choices = list(
            dict.fromkeys(_choice_of(x) for x in self._configs if "tool_choice" in x)
        )

    def or_default(self, value: object, inputs: object) -> object:
        """The argument `tools`. For conversations, `None` means those of the file."""
        if value is not None or not (self._tools and isinstance(inputs, list | tuple)):
            return value
        return (
            self._tools if not inputs or as_conversations(to_python(inputs)) else None
        )

    def with_default_choice(self, chat: ChatOptions) -> ChatOptions:
        """`chat` with the first `tool_choice` that the file has built in."""
        if not (chat.tools and self._choices):
            return chat
        return dataclasses.replace(chat, tool_choice=self._choices[0])

    def constraint_number(self, grammar: ReplyGrammar, chat: ChatOptions) -> int:
        """The index of the constraint that allows the replies of `grammar`."""
        config = ToolCalls(grammar).get_config()
        if config in self._configs:
            return self._configs.index(config)
        if {x.schema for x in chat.tools} != {x.schema for x in self._tools}:
            names = [tool.schema.name for tool in self._tools]
            raise ValueError(
                f"This file checks the calls of the `tools` that it was exported with, "
                f"{names}. Export it again for other tools or schemas. "
                f"Received: tools={[tool.schema.name for tool in chat.tools]}"
            )
        if chat.tool_choice not in self._choices:
            raise ValueError(
                f"This file was exported with a `tool_choice` of "
                f"{list(map(str, self._choices))}. "
                f"Received: tool_choice={str(chat.tool_choice)!r}"
            )
        raise ValueError(
            "This file has no constraint for this `chat_template`, or for a call that "
            "is forced in a reply which is already begun. "
            f"Received: tool_choice={str(chat.tool_choice)!r}"
        )


def _choice_of(config: dict[str, str]) -> ToolChoice:
    rule = CallRule(config["tool_choice"])
    return ToolChoice(rule, config["tool_names"][0] if rule is CallRule.ONE else None)
