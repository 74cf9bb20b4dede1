"""Reads the arguments `tools` and `tool_choice`."""

import collections
import inspect
import json
import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.constraints.tool_calls import CallRule, ToolSchema

_GENERAL_CHOICES = (CallRule.AUTO.value, CallRule.REQUIRED.value, CallRule.NONE.value)
# A template writes a name between quotes as it is, so it must need no escape.
_NAME = re.compile(r'[^"\\\x00-\x1f]+')
_TOOL_KEYS = {
    "type",
    "name",
    "description",
    "parameters",
    "return",
    "response",
    "strict",
}
# The keywords that an object's schema may have: those that limit it, and the others.
_LIMITING_KEYWORDS = {
    *("properties", "required", "additionalProperties", "patternProperties"),
    *("propertyNames", "minProperties", "maxProperties", "unevaluatedProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas", "const", "enum"),
    *("$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "discriminator"),
}
_OTHER_KEYWORDS = {
    *("type", "title", "description", "default", "examples", "deprecated"),
    *("$schema", "$id", "$comment", "$defs", "definitions"),
}


class Tool(NamedTuple):
    """One tool.

    Attributes:
        definition: The dict that the chat template shows to the model.
        schema: Its name, and the schema that the arguments of a call must meet.
    """

    definition: dict[str, Any]
    schema: ToolSchema


class ToolChoice(NamedTuple):
    """How many calls a reply must have, and for `CallRule.ONE` the tool's name."""

    rule: CallRule = CallRule.AUTO
    name: str | None = None

    def __str__(self) -> str:
        return self.name or self.rule.value


def read_tools(value: object) -> tuple[Tool, ...]:
    """Checks the argument `tools`. `None` gives no tools."""
    if value is None:
        return ()
    if not isinstance(value, list | tuple):
        raise TypeError(complaint("tools", "a list of dicts or functions", value))
    tools = tuple(map(_read_tool, value))
    counts = collections.Counter(tool.schema.name for tool in tools)
    for name, count in counts.items():
        if count > 1:
            raise ValueError(
                "Each of the `tools` must have a name of its own. "
                f"Received: {count} tools named {name!r}"
            )
    return tools


def _read_tool(value: object) -> Tool:
    if isinstance(value, Tool):  # An exported file has stored it.
        return value
    if isinstance(value, Mapping):
        return _from_dict(value)
    # What `functools.cache` returns is no function, but it wraps one.
    if (
        inspect.isfunction(value)
        or inspect.ismethod(value)
        or hasattr(value, "__wrapped__")
    ):
        return _from_function(value)
    raise TypeError(
        "The `tools` must be dicts or functions that `def` has made, and not classes "
        f"or other objects. Received: {reprlib.repr(value)}"
    )


def _from_function(function: Any) -> Tool:
    try:
        from keras_samplers.text.chat import function_schema
    except ImportError as error:
        raise ImportError(
            f"A function as a tool needs `pip install pydantic`. Received: {error}"
        ) from error
    definition, arguments = function_schema.describe(function)
    return Tool(definition, ToolSchema(function.__name__, json.dumps(arguments)))


def _from_dict(value: Mapping[str, Any]) -> Tool:
    try:
        definition = json.loads(json.dumps(dict(value)))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(complaint("tools", f"valid JSON ({error})", value)) from None
    function = definition.get("function", definition)
    name = function.get("name") if isinstance(function, dict) else None
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(
            "Each of the `tools` must have a `name`, with no quote, backslash or "
            "control character: "
            '{"type": "function", "function": {"name": ...}}. '
            f"Received: {reprlib.repr(value)}"
        )
    checks.unicode_text("tools", name)
    return Tool(definition, ToolSchema(name, json.dumps(_arguments_schema(function))))


def _arguments_schema(function: dict[str, Any]) -> dict[str, Any]:
    """The tool's `parameters`, narrowed to objects."""
    name = function["name"]
    parameters = function.get("parameters")
    if parameters is None:
        if unknown := sorted(function.keys() - _TOOL_KEYS):
            raise ValueError(
                f"The tool {name!r} must have its schema under the key `parameters`. "
                f"Received: the keys {unknown}"
            )
        parameters = {}
    if not isinstance(parameters, dict) or parameters.get("type", "object") != "object":
        raise ValueError(
            f"The `parameters` of the tool {name!r} must be the JSON schema of an "
            f"object. Received: {reprlib.repr(parameters)}"
        )
    unknown = sorted(parameters.keys() - _LIMITING_KEYWORDS - _OTHER_KEYWORDS)
    if unknown and "properties" not in parameters:
        raise ValueError(
            f"The `parameters` of the tool {name!r} must list its arguments under "
            f"`properties`. Received: the keys {unknown}"
        )
    takes_arguments = any(parameters.get(key) for key in _LIMITING_KEYWORDS)
    closed = {} if takes_arguments else {"additionalProperties": False}
    return closed | parameters | {"type": "object"}


def to_stored(tool: Tool) -> dict[str, Any]:
    """A tool as an exported file's manifest holds it."""
    name, arguments = tool.schema
    return {
        "name": name,
        "definition": tool.definition,
        "schema": json.loads(arguments),
    }


def from_stored(stored: Mapping[str, Any]) -> Tool:
    """Undoes `to_stored`."""
    schema = ToolSchema(stored["name"], json.dumps(stored["schema"]))
    return Tool(stored["definition"], schema)


def read_choice(value: object, tools: Sequence[Tool]) -> ToolChoice:
    """Checks the argument `tool_choice`. `None` is `"auto"`."""
    names = [tool.schema.name for tool in tools]
    name = value
    if isinstance(value, Mapping) and isinstance(value.get("function"), Mapping):
        name = value["function"].get("name")  # The form of OpenAI's API.
    elif value is None:
        return ToolChoice()
    elif isinstance(value, str) and value in _GENERAL_CHOICES:
        if value == CallRule.REQUIRED and not tools:
            raise ValueError(complaint("tool_choice", "None without `tools`", value))
        return ToolChoice(CallRule(value))
    if not (isinstance(name, str) and name in names):
        expected = f"one of {_GENERAL_CHOICES}, or the name of a tool: {names}"
        raise ValueError(complaint("tool_choice", expected, value))
    return ToolChoice(CallRule.ONE, name)


def all_choices(tools: Sequence[Tool]) -> list[ToolChoice]:
    """Each value that `tool_choice` can have for these tools, the default first."""
    general = [ToolChoice(CallRule(choice)) for choice in _GENERAL_CHOICES]
    return general + [ToolChoice(CallRule.ONE, tool.schema.name) for tool in tools]
