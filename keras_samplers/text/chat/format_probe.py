"""Learns how a model thinks and calls tools, by running its template on samples.

Each sample has words that no template writes, so the text around them is the format.
"""

import collections
import functools
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from keras_samplers.datatypes.reply_format import CallFormat, ThinkingTags
from keras_samplers.text.chat import template
from keras_samplers.text.chat.messages import REASONING_KEYS, Message
from keras_samplers.text.chat.options import THINKING_SWITCHES

_NAME = "sample_tool"
_TEXT = "Sample0text"
_THOUGHT = "Sample0thought"
_RESULT = "Sample0result"
_ARGUMENTS = {"first": 'a "b"', "second": [1, True]}
_CALL_ID = "sample000"  # Mistral's templates want nine letters and digits.
_QUESTION = {"role": "user", "content": "Sample0question"}
_CALL = {
    "id": _CALL_ID,
    "type": "function",
    "function": {"name": _NAME, "arguments": _ARGUMENTS},
}
_TOOL = {
    "type": "function",
    "function": {
        "name": _NAME,
        "description": "A sample.",
        "parameters": {
            "type": "object",
            "properties": {
                "first": {"type": "string", "description": "A text."},
                "second": {"type": "array", "description": "A list."},
            },
            "required": ["first", "second"],
        },
    },
}

_TAG = r"(?:<[^<>\s]+>|\[/?[A-Z_]+\])"  # Such as `<think>` or `[THINK]`.
# A call as JSON. The placeholders are those of a template's instructions to the model.
_JSON_CALL = (
    r'(?P<head>(?P<tag>{tag})?\s*(?P<key>\{{\s*"name")\s*:\s*){name}'
    r'(?P<middle>\s*,\s*"\w+"\s*:\s*){arguments}'
    r"(?P<tail>\s*\}}(?(tag)\s*{tag}))"
)
_RENDERED_CALL = re.compile(
    _JSON_CALL.format(
        tag=_TAG, name=f'"{_NAME}"', arguments=re.escape(json.dumps(_ARGUMENTS))
    )
)
_DESCRIBED_CALL = re.compile(
    _JSON_CALL.format(tag=_TAG, name="<[^<>]+>", arguments="<[^<>]+>")
)
_COMMON_TAGS = ThinkingTags("<think>", "</think>")


class ReplyFormat(NamedTuple):
    """What a chat template shows of its model's replies.

    Attributes:
        thinking: The tags around a thought, if the model thinks.
        calls: How it writes a call, if that is JSON which we can enforce.
        writes_calls: Whether the template writes a message's `tool_calls`. If not, it
            only describes them, and earlier calls must be in the `content`.
        tool_tags: The tags around a call and around a tool's result.
    """

    thinking: ThinkingTags | None
    calls: CallFormat | None
    writes_calls: bool
    tool_tags: tuple[str, ...]


def learn(source: str, named_tokens: Mapping[str, str]) -> ReplyFormat:
    """The format of the template `source`, whose variables include `named_tokens`."""
    return _learn(source, tuple(named_tokens.items()))


@functools.lru_cache(maxsize=8)
def _learn(source: str, named_tokens: tuple[tuple[str, str], ...]) -> ReplyFormat:
    probe = _Probe(source, dict(named_tokens))
    with_call = probe.write([_reply(tool_calls=[_CALL])], tools=[_TOOL])
    without_call = probe.write([_reply()], tools=[_TOOL])
    writes_calls = with_call != without_call
    calls = probe.rendered_calls() if writes_calls else probe.described_calls()
    call_tags = collections.Counter(re.findall(_TAG, with_call))
    call_tags -= collections.Counter(re.findall(_TAG, without_call))
    if calls is not None:
        call_tags.update(re.findall(_TAG, calls.head + calls.tail))
    tool_tags = (*call_tags, *probe.result_tags())
    return ReplyFormat(probe.thinking_tags(), calls, writes_calls, tool_tags)


def _reply(content: str = "", **fields: object) -> Message:
    return {"role": "assistant", "content": content, **fields}


class _Probe:
    """Runs one template on sample conversations."""

    def __init__(self, source: str, named_tokens: dict[str, str]) -> None:
        self._source = source
        self._named_tokens = named_tokens

    def write(
        self, messages: list[Message], prompt: bool = False, **variables: Any
    ) -> str:
        """The text of a question and `messages`; empty if the template refuses."""
        variables = self._named_tokens | variables
        try:
            return template.run(self._source, [_QUESTION, *messages], variables, prompt)
        except ValueError:
            return ""

    def rendered_calls(self) -> CallFormat | None:
        """The format in which the template writes a message's `tool_calls`."""
        one_call = self._written_calls(1)
        if not (match := _RENDERED_CALL.fullmatch(one_call)):
            return None
        two_calls = self._written_calls(2)
        if two_calls in ("", one_call):  # It refuses a second call, or leaves it out.
            return _call_format(match, None)
        separator = two_calls.removeprefix(one_call).removesuffix(one_call)
        return None if separator.strip() else _call_format(match, separator)

    def _written_calls(self, count: int) -> str:
        """What a reply with `count` calls has in the place of another reply's text."""
        plain = self.write([_reply(_TEXT)], tools=[_TOOL])
        before, _, after = plain.partition(_TEXT)
        text = self.write([_reply(tool_calls=[_CALL] * count)], tools=[_TOOL])
        return text.removeprefix(before.rstrip()).removesuffix(after).strip()

    def described_calls(self) -> CallFormat | None:
        """The format that the template asks the model for, if that has tags."""
        match = _DESCRIBED_CALL.search(self.write([], prompt=True, tools=[_TOOL]))
        return _call_format(match, "\n") if match and match["tag"] else None

    def result_tags(self) -> list[str]:
        """The pair of tags around a tool's result, if there is one."""
        result = {"role": "tool", "tool_call_id": _CALL_ID, "content": _RESULT}
        text = self.write([_reply(tool_calls=[_CALL]), result], tools=[_TOOL])
        match = re.search(rf"({_TAG})\s*{_RESULT}\s*({_TAG})", text)
        return list(match.groups()) if match and _are_pair(*match.groups()) else []

    def thinking_tags(self) -> ThinkingTags | None:
        """The tags of a thought, with thinking as it is by default, on or off."""
        for switch in THINKING_SWITCHES:
            if tags := self._tags_in_reply(switch) or self._tags_in_prompt(switch):
                return tags
        return _COMMON_TAGS if self._strips(_COMMON_TAGS) else None

    def _tags_in_reply(self, switch: Mapping[str, Any]) -> ThinkingTags | None:
        """Gemma 4 writes only the thought before a call, and has a word in its tag."""
        thoughts = dict.fromkeys(REASONING_KEYS, _THOUGHT)
        for calls in ({}, {"tool_calls": [_CALL]}):
            text = self.write([_reply(_TEXT, **thoughts, **calls)], **switch)
            match = re.search(rf"(({_TAG})\w*)\s*{_THOUGHT}\s*({_TAG})", text)
            if match and _are_pair(match[2], match[3]):
                return ThinkingTags(match[1], match[3])
        return None

    def _tags_in_prompt(self, switch: Mapping[str, Any]) -> ThinkingTags | None:
        """The tags of an empty thought, or of an open one, at the end of a prompt."""
        prompt = self.write([], prompt=True, **switch)
        if not (match := re.search(r"<(\w+)>\s*(</\1>)?\s*$", prompt)):
            return None
        tags = ThinkingTags(f"<{match[1]}>", f"</{match[1]}>")
        # An open tag may also be such as `<assistant>`, around the whole turn.
        is_thought = match[2] or tags == _COMMON_TAGS or self._strips(tags)
        return tags if is_thought else None

    def _strips(self, tags: ThinkingTags) -> bool:
        """Whether the template takes what is between `tags` out of an earlier reply."""
        reply = _reply(tags.opening + _THOUGHT + tags.closing + _TEXT)
        text = self.write([reply, _QUESTION], prompt=True)
        return _TEXT in text and _THOUGHT not in text


def _call_format(match: re.Match[str], separator: str | None) -> CallFormat:
    return CallFormat(
        opening=match["tag"] or match["key"],
        head=match["head"].lstrip() + '"',
        middle='"' + match["middle"],
        tail=match["tail"],
        separator=separator,
    )


def _are_pair(opening: str, closing: str) -> bool:
    """Whether two tags differ but have one name, like `<|turn>` and `<turn|>`."""
    names = {
        re.sub(r"start|begin|end|[\W_]", "", tag.lower()) for tag in (opening, closing)
    }
    return opening != closing and len(names) == 1
