"""How a model writes its thoughts and its tool calls."""

from typing import NamedTuple

WHITESPACE = " \t\r\n"  # What may surround a thought or a call.


class ThinkingTags(NamedTuple):
    """The texts around a thought, such as `<think>` and `</think>`."""

    opening: str
    closing: str


class CallFormat(NamedTuple):
    r"""A call as JSON: `head`, the tool's name, `middle`, its arguments, and `tail`.

    Attributes:
        opening: The beginning of `head` that opens a call: a tag such as `<tool_call>`,
            or else `{"name"`.
        head: Such as `<tool_call>\n{"name": "`.
        middle: Such as `", "arguments": `.
        tail: Such as `}\n</tool_call>`.
        separator: What comes between two calls. `None` if a reply has at most one.
    """

    opening: str
    head: str
    middle: str
    tail: str
    separator: str | None

    @property
    def is_bare(self) -> bool:
        """Whether a call is a JSON object with no tags around it."""
        return self.opening.startswith("{")

    def header(self, name: str) -> str:
        """All of a call that comes before its arguments."""
        return self.head + name + self.middle
