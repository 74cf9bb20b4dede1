"""Python functions as tools."""

import datetime
import enum
import functools
import json
from typing import Annotated, Literal

import pydantic
import pytest

from keras_samplers.constraints.tool_calls import arguments_constraint
from keras_samplers.text.chat.tools import read_tools


@functools.cache
def get_weather(city: str, days: "list[int]", exact: bool) -> "Missing":  # noqa: F821
    """Gets the weather.

    It may be late.

    Args:
        city: The city, such as
            Paris: the capital.
        days (list): Which days.
        exact: Whether to give decimals.

    Note:
        exact: is rarely needed.
    """


class Size(enum.Enum):
    SMALL = "s"


class Address(pydantic.BaseModel):
    title: str


class Shop:
    async def order(
        self,
        to: Address,
        count: Annotated[int, pydantic.Field(gt=0, description="How many.")],
        size: "Size | None" = None,
        unit: Literal["kg", "l"] = "kg",
        when: datetime.date | None = None,
        counts: dict[int, float] | None = None,
    ) -> str:
        pass


@pytest.mark.peers
def test_a_plain_function_is_described_as_in_transformers():
    from transformers.utils import get_json_schema

    def plain(city: str, days: list[int], exact: bool):
        """Gets the weather.

        Args:
            city: The city, such as
                Paris.
            days: Which days.
            exact: Whether to give decimals.
        """

    (tool,) = read_tools([plain])
    assert json.dumps(tool.definition) == json.dumps(get_json_schema(plain))


def test_the_docstring_describes_the_tool_and_its_arguments():
    function = read_tools([get_weather])[0].definition["function"]
    assert function["description"] == "Gets the weather.\n\nIt may be late."
    descriptions = [
        x["description"] for x in function["parameters"]["properties"].values()
    ]
    assert descriptions == [
        "The city, such as Paris: the capital.",
        "Which days.",
        "Whether to give decimals.",
    ]


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"count": 0},
        {"size": "s", "unit": "l"},
        {"size": None},
        {"size": "m"},
        {"when": "2024-02-29"},
        {"when": "today"},
        {"counts": {"12": 0.5}},
        {"counts": {"a": 0.5}},
        {"colour": "red"},
    ],
    ids=str,
)
def test_the_arguments_are_those_that_pydantic_accepts(more):
    (tool,) = read_tools([Shop().order])
    arguments = json.dumps({"to": {"title": "Dr"}, "count": 1} | more)
    try:
        pydantic.TypeAdapter(Shop().order).validate_json(arguments).close()
        is_valid = True
    except pydantic.ValidationError:
        is_valid = False
    assert arguments_constraint(tool.schema).matches(arguments) == is_valid


def test_a_function_without_arguments_takes_none():
    def now():
        pass

    constraint = arguments_constraint(read_tools([now])[0].schema)
    assert (constraint.matches("{}"), constraint.matches('{"a": 1}')) == (True, False)


def no_annotation(a):
    pass


def by_position(a: int, /):
    pass


def takes_object(a: Shop):
    pass


def takes_unknown(a: "Missing"):  # noqa: F821
    pass


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (no_annotation, "'no_annotation'.*`a` has no annotation"),
        (by_position, "`a` cannot be passed by name"),
        (takes_object, "'takes_object'.*no type of JSON"),
        (takes_unknown, "'takes_unknown'.*no type of JSON"),
        (lambda: 0, "it has no name"),
        (functools.partial(get_weather, "a"), "dicts or functions"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_named(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_tools([function])
