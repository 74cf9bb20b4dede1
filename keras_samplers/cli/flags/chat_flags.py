"""The flags for tools and the chat template, and the same fields in a line."""

import argparse
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_samplers.cli.files import json_records
from keras_samplers.cli.files.fields import Prompt
from keras_samplers.settings.resolver import Values

# The arguments of `Generator.generate` that only a conversation takes.
NAMES = ("tools", "tool_choice", "chat_template_kwargs", "continue_final_message")


def add(parser: argparse.ArgumentParser, names: Sequence[str] = NAMES) -> None:
    """Adds the flags for these of `NAMES` to a command's parser."""
    options: dict[str, dict[str, Any]] = {
        "tools": {"metavar": "FILE", "help": "a JSON array of the tools to call"},
        "tool_choice": {"metavar": "NAME", "help": "auto, required, none or a tool"},
        "chat_template_kwargs": {
            "metavar": "JSON",
            "type": _json_object,
            "help": "for the template, such as '{\"enable_thinking\": false}'",
        },
        "continue_final_message": {
            "action": argparse.BooleanOptionalAction,
            "help": "continue a last reply (default), or start a new turn",
        },
    }
    group = parser.add_argument_group("conversations")
    for name in names:
        group.add_argument(f"--{name.replace('_', '-')}", **options[name])


def _json_object(text: str) -> dict[str, object]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(
            f"must be a JSON object, such as '{{\"enable_thinking\": false}}'. "
            f"Received: {text!r}"
        )
    return value


def values(args: argparse.Namespace) -> Values:
    """The arguments that the flags set. It reads the file of tools."""
    arguments = {name: getattr(args, name, None) for name in NAMES}
    if arguments["tools"] is not None:
        arguments["tools"] = _read_tools(args.tools)
    return {name: value for name, value in arguments.items() if value is not None}


def _read_tools(path: str) -> list[object]:
    """Reads an array of tools, an object with that under `tools`, or one tool."""
    try:
        content = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path}: The tools must be one array of JSON. {error}."
        ) from None
    if isinstance(content, dict):
        content = content.get("tools", [content])
    if not (isinstance(content, list) and content):
        raise ValueError(f"{path}: The tools must be an array with at least one tool.")
    return content


def of_line(prompt: Prompt) -> Values:
    """The arguments that a conversation has beside it, as fields of its line.

    Tables and many data sets hold such a value as JSON text, which is parsed.
    """
    if prompt.kind != "messages":
        return {}
    arguments = {}
    for name in NAMES:
        value = prompt.fields.get(name)
        if isinstance(value, str) and value and name != "tool_choice":
            is_flag = name == "continue_final_message"  # Spreadsheets write `TRUE`.
            try:
                value = json_records.parse(value.lower() if is_flag else value)
            except ValueError as error:
                raise ValueError(
                    f"{prompt.place}: `{name}` must be JSON. {error}."
                ) from None
        if value not in (None, ""):
            arguments[name] = value
    return arguments


def describe(arguments: Values) -> dict[str, object]:
    """`arguments`, for the settings in an output file. The tools become a digest."""
    settings: dict[str, object] = dict(arguments)
    if "tools" in arguments:
        text = json.dumps(arguments["tools"])
        settings["tools"] = hashlib.sha256(text.encode()).hexdigest()[:16]
    return settings
