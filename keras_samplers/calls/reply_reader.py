"""Moves a reply's thought and tool calls out of an `Answer`'s text."""

import dataclasses

from keras_samplers.datatypes.answer import Answer
from keras_samplers.datatypes.result import RUNNING
from keras_samplers.text.chat.reply import ExpectedReply, ReplyParts


class ReplyReader:
    """Reads one reply, at once or in the pieces of a stream."""

    def __init__(self, reply: ExpectedReply) -> None:
        self._reply = reply
        self._reported = ReplyParts()

    def split(self, answer: Answer, text: str) -> Answer:
        """`answer` with what is new in `text`, which is all of the reply so far."""
        has_ended = answer.finish_reason is not None
        parts = self._reply.split(text, answer.finish_reason or RUNNING)
        reported = self._reported
        self._reported = parts
        reasoning = None
        if parts.reasoning is not None and parts.reasoning != reported.reasoning:
            reasoning = parts.reasoning[len(reported.reasoning or "") :]
        return dataclasses.replace(
            answer,
            text=parts.text[len(reported.text) :],
            reasoning=reasoning,
            tool_calls=list(parts.tool_calls[len(reported.tool_calls) :]),
            message=self._reply.message(text, parts) if has_ended else None,
        )
