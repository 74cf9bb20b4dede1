"""Splits a reply, whole or so far, into its thought, its text and its tool calls."""

import copy
import dataclasses
import json
from typing import Any, NamedTuple

from keras_samplers.constraints.tool_calls import CallRule, ReplyGrammar
from keras_samplers.datatypes.reply_format import WHITESPACE, ThinkingTags
from keras_samplers.datatypes.result import RUNNING, STOP
from keras_samplers.text.chat.messages import Message
from keras_samplers.text.chat.shown_tokens import ShownTokens
from keras_samplers.text.incremental import partial_match_length

ToolCall = dict[str, Any]


class ReplyParts(NamedTuple):
    """What is certain of a reply. As the reply grows, each part only grows.

    Attributes:
        reasoning: The thought, or `None` if none has begun.
        text: What is neither a thought nor a call.
        tool_calls: The calls that are complete.
        calls_start: Where the first call opens in the whole text, if one does.
        calls_end: Where the last complete call ends there.
    """

    reasoning: str | None = None
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    calls_start: int | None = None
    calls_end: int = 0


@dataclasses.dataclass(frozen=True)
class ExpectedReply:
    """What may follow one conversation's prompt. Its methods take text with marks.

    Attributes:
        shown_tokens: The special tokens that the text keeps.
        thinking: The tags of a thought that may come first, if one may.
        in_thought: Whether the prompt has opened that thought already.
        grammar: The valid replies, if there are tools in a format that we know.
        content_has_calls: Whether a message must repeat its calls in its `content`.
        begun: The message that the reply continues, as far as the prompt has it.
    """

    shown_tokens: ShownTokens
    thinking: ThinkingTags | None
    in_thought: bool
    grammar: ReplyGrammar | None
    content_has_calls: bool
    begun: Message | None

    @property
    def begun_text(self) -> str:
        """The text that the reply continues, which is empty in a new turn."""
        return self.begun["content"] if self.begun else ""

    def under(self, constraint_config: dict[str, Any]) -> "ExpectedReply":
        """The reply under a user's constraint, which replaces the grammar.

        If that begins by waiting for the closing tag, all before the tag is the
        thought. If it does not name the tag at all, all of its text is the answer.
        """
        reply = dataclasses.replace(self, grammar=None)
        config_text = json.dumps(constraint_config, ensure_ascii=False)
        config_text = config_text.replace("\\", "")  # A regex may escape the tag.
        if self.thinking is None or self.thinking.closing not in config_text:
            return dataclasses.replace(reply, thinking=None, in_thought=False)
        if self.thinking.closing in _first_marker(constraint_config):
            return dataclasses.replace(reply, in_thought=True)
        return reply

    def split(self, text: str, finish_reason: int) -> ReplyParts:
        """The parts of the generated `text`.

        What may be the beginning of a tag is left out, unless the model has stopped.
        """
        reasoning, answer_start = self._thought(text, finish_reason)
        if reasoning is not None:
            reasoning = self.shown_tokens.unmark(reasoning)
        if answer_start is None:
            return ReplyParts(reasoning)
        answer = text[answer_start:]
        length, opens_call = self._text_length(answer, finish_reason)
        answer_text = answer[:length]
        is_all = length == len(answer) and finish_reason != RUNNING
        if self.grammar is not None and not is_all:
            answer_text = answer_text.rstrip(WHITESPACE)  # It may only lead to a call.
        parts = ReplyParts(reasoning, self.shown_tokens.unmark(answer_text))
        if opens_call:
            return self._with_calls(parts, text, answer_start + length)
        return parts

    def message(self, text: str, parts: ReplyParts) -> Message:
        """The whole reply as a message, given its generated `text` and the `parts`."""
        unmark = self.shown_tokens.unmark
        message = self.begun or {"role": "assistant"}
        content = self.begun_text + parts.text
        if self.begun_text and parts.reasoning is not None:
            # The thought was begun in the content, so it stays there with its tags.
            content = self.begun_text + unmark(text[: parts.calls_start])
            content = content.rstrip(WHITESPACE) if parts.tool_calls else content
        elif parts.reasoning:
            message = message | {"reasoning_content": parts.reasoning}
        if not parts.tool_calls:
            return message | {"content": content}
        if self.content_has_calls:
            calls = unmark(text[parts.calls_start : parts.calls_end])
            content = f"{content}\n{calls}" if content else calls
        return message | {
            "content": content,
            "tool_calls": copy.deepcopy([*parts.tool_calls]),
        }

    def _thought(self, text: str, finish_reason: int) -> tuple[str | None, int | None]:
        """The thought so far, and where the answer starts if that is known yet."""
        if self.thinking is None:
            return None, 0
        opening, closing = map(self.shown_tokens.mark, self.thinking)
        start = 0
        if not (self.in_thought and self.begun_text):
            start = _skip_whitespace(text, 0)
            if text.startswith(opening, start):
                start = _skip_whitespace(text, start + len(opening))
            elif _may_become(opening, text[start:], finish_reason):
                return None, None
            elif not self.in_thought:
                return None, 0
        thought, is_closed, rest = text[start:].partition(closing)
        if not is_closed and finish_reason != STOP:
            thought = thought[: len(thought) - partial_match_length(thought, [closing])]
        gap = rest[: _skip_whitespace(rest, 0)]
        if gap == rest:
            return thought.rstrip(WHITESPACE), None
        # The indentation of the answer's first line stays.
        gap_length = gap.rfind("\n") + 1 or len(gap)
        return thought.rstrip(WHITESPACE), len(text) - len(rest) + gap_length

    def _text_length(self, answer: str, finish_reason: int) -> tuple[int, bool]:
        """How much of `answer` is text for certain, and whether a call opens there."""
        grammar = self.grammar
        if grammar is None or grammar.rule is CallRule.NONE:
            return len(answer), False
        if not grammar.follows_text:
            opening = self.shown_tokens.mark(grammar.call_format.opening)
            start = _skip_whitespace(answer, 0)
            if answer.startswith(opening, start):
                return start, True
            if _may_become(opening, answer[start:], finish_reason):
                return 0, False
        triggers = list(map(self.shown_tokens.mark, grammar.triggers))
        if positions := [i for i in map(answer.find, triggers) if i >= 0]:
            return min(positions), True
        if finish_reason == STOP:
            return len(answer), False
        return len(answer) - partial_match_length(answer, triggers), False

    def _with_calls(self, parts: ReplyParts, text: str, start: int) -> ReplyParts:
        """`parts` with the complete calls that `text` has from `start` on."""
        calls = []
        end = start
        while (result := self._call_at(text, _skip_whitespace(text, end))) is not None:
            call, end = result
            calls.append(call)
        return parts._replace(tool_calls=tuple(calls), calls_start=start, calls_end=end)

    def _call_at(self, text: str, start: int) -> tuple[ToolCall, int] | None:
        """The call that begins at `start` and its end; `None` if it is cut short."""
        assert self.grammar is not None
        call_format = self.grammar.call_format
        head, tail = map(self.shown_tokens.mark, (call_format.head, call_format.tail))
        if not text.startswith(head, start):
            return None
        name, _, rest = text[start + len(head) :].partition(call_format.middle)
        try:
            # The arguments end where their JSON does, whatever their strings hold.
            arguments, length = json.JSONDecoder().raw_decode(rest)
        except json.JSONDecodeError:
            return None
        if not rest.startswith(tail, length):
            return None
        call = {"type": "function", "function": {"name": name, "arguments": arguments}}
        return call, len(text) - len(rest) + length + len(tail)


def _first_marker(config: dict[str, Any]) -> str:
    """The marker of the `Until` that a constraint begins with, or an empty text."""
    first_part = config.get("parts", [""])[0]
    if isinstance(first_part, dict):
        return _first_marker(*first_part.values())
    return config.get("marker", "")


def _skip_whitespace(text: str, start: int) -> int:
    return len(text) - len(text[start:].lstrip(WHITESPACE))


def _may_become(tag: str, text: str, finish_reason: int) -> bool:
    """Whether `text` may be the beginning of `tag`, as more comes or was cut off."""
    if not text:
        return finish_reason == RUNNING
    return finish_reason != STOP and tag.startswith(text)
