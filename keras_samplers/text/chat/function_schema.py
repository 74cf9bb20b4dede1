"""Describes a Python function as a tool. Import it only for one: it needs Pydantic."""

import functools
import inspect
import re
import textwrap
from typing import Any, NoReturn

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from keras_samplers.constraints.schema.pydantic_schema import NarrowSchemas, Schema

# In a docstring of Google's style: where the summary ends, and the arguments' section.
_HEADING = re.compile(r"^(Args|Arguments|Returns|Raises|Yields):", re.MULTILINE)
_ARGUMENTS = re.compile(r"^(?:Args|Arguments):[ ]*\n((?:[ ].*\n?|\n)*)", re.MULTILINE)
_ARGUMENT = re.compile(r"^(\w+)[ ]*(?:\([^\n]*?\))?:", re.MULTILINE)
_UNNAMED_KINDS = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL)


def describe(function: Any) -> tuple[dict[str, Any], Schema]:
    """Reads a function's annotations and its docstring.

    Returns:
        The tool as a template shows it to the model, and the schema of the arguments
        that Pydantic would accept for the function.
    """
    name = function.__name__

    def refuse(reason: str) -> NoReturn:
        raise ValueError(f"The function {name!r} cannot be a tool: {reason}") from None

    if not name.isidentifier():
        refuse("it has no name.")
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in _UNNAMED_KINDS:
            refuse(f"its argument `{parameter.name}` cannot be passed by name.")
        if parameter.annotation is parameter.empty:
            refuse(f"its argument `{parameter.name}` has no annotation.")
    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(
            _without_result(function)
        )
        shown = adapter.json_schema(schema_generator=_ShortSchemas)
        enforced = adapter.json_schema(schema_generator=NarrowSchemas)
    except (pydantic.PydanticUserError, NameError, SyntaxError) as error:
        refuse(f"an annotation is no type of JSON. {str(error).splitlines()[0]}")

    summary, descriptions = _read_docstring(inspect.getdoc(function) or "")
    for argument in shown["properties"].keys() & descriptions.keys():
        shown["properties"][argument].setdefault("description", descriptions[argument])
    if shown.get("additionalProperties") is False:
        del shown["additionalProperties"]
    definition = {"name": name, "description": summary, "parameters": shown}
    return {"type": "function", "function": definition}, enforced


def _without_result(function: Any) -> Any:
    """A stand-in without the annotation of the result, which may not be importable."""

    @functools.wraps(function)
    def stand_in() -> None: ...

    stand_in.__annotations__ = dict(function.__annotations__)
    stand_in.__annotations__.pop("return", None)
    return stand_in


class _ShortSchemas(GenerateJsonSchema):
    """Writes the schemas that models were trained on: `type` first, and no titles."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return _with_type_first(value)


def _with_type_first(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_type_first(item) for item in value]
    if not isinstance(value, dict):
        return value
    first = {"type": None} if isinstance(value.get("type"), str) else {}
    return first | {key: _with_type_first(item) for key, item in value.items()}


def _read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The text before any heading, and the description of each argument."""
    summary = _HEADING.split(docstring)[0]
    section = "".join(_ARGUMENTS.findall(docstring))
    _, *entries = _ARGUMENT.split(textwrap.dedent(section))
    descriptions = (" ".join(text.split()) for text in entries[1::2])
    return summary.strip(), dict(zip(entries[::2], descriptions, strict=True))
