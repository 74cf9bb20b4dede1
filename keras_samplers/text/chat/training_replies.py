"""Finds the tokens of a rendered conversation that the assistant writes.

Few templates mark them. Many also write a reply in one way when it is the last message
and in another when it is history, so a shorter conversation need not be a prefix of a
longer one. So we render the conversation again with one message changed, and see where
the two texts differ.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from keras_samplers.constraints.byte_codes import token_pattern
from keras_samplers.text.chat.messages import Message
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.chat.renderer import Renderer
from keras_samplers.text.chat.template import has_generation_tags
from keras_samplers.text.common_prefix import common_prefix_length
from keras_samplers.text.prompt_checks import check_unicode
from keras_samplers.text.tokenizer import Tokenizer

# Unicode reserves this character for a program's internal use, so no text has it.
_PLACEHOLDER = "\ufdd0"


def encode_whole(
    conversation: Sequence[object], tokenizer: Tokenizer, chat_template: str | None
) -> list[int]:
    """The ids of a finished conversation, which opens no further turn."""
    renderer = Renderer(conversation, tokenizer, ChatOptions(chat_template))
    return renderer.encode(renderer.write(renderer.messages))


def encode_with_replies(
    conversation: Sequence[object],
    tokenizer: Tokenizer,
    chat_template: str | None,
    first_message: int = 0,
) -> tuple[list[int], np.ndarray]:
    """Tokenizes a finished conversation, and marks the replies with their ends of turn.

    Args:
        conversation: Dicts with a `role` and a `content`.
        tokenizer: The model's tokenizer.
        chat_template: The Jinja source.
        first_message: Replies before the message with this index are not marked.

    Returns:
        The ids of the whole conversation, and a bool for each.
    """
    renderer = Renderer(conversation, tokenizer, ChatOptions(chat_template))
    messages = renderer.messages
    text = renderer.write(messages)
    check_unicode([text], "x")
    replies = [
        i
        for i in range(first_message, len(messages))
        if messages[i]["role"] == "assistant"
    ]
    for i in replies:
        _check_written(renderer, messages, i, text)
    if first_message == 0 and has_generation_tags(renderer.template):
        spans = _tagged_spans(renderer, messages, text)
    else:
        finder = _ReplyFinder(renderer, tokenizer.stop_ids, messages, text)
        spans = [finder.span(i) for i in replies]

    ids = renderer.encode(text)
    is_reply = np.zeros(len(ids), bool)
    for start, end in spans:
        before = renderer.encode(text[:start])
        through = renderer.encode(text[:end])
        # A token that spans either edge belongs to the reply.
        first = common_prefix_length(before, ids)
        last = min(common_prefix_length(through, ids) + 1, len(through))
        is_reply[first:last] = True
    return ids, is_reply


def _check_written(
    renderer: Renderer, messages: list[Message], index: int, text: str
) -> None:
    """Raises if the template leaves out a reply, which would teach a model silence."""
    reply = renderer.checked[index]
    if not (reply.get("tool_calls") or reply["content"].strip()):
        return
    silent = [*messages]
    silent[index] = {"role": "assistant", "content": ""}
    if renderer.try_write(silent) == text:
        key = "tool_calls" if reply.get("tool_calls") else "content"
        raise ValueError(
            "To train on replies alone, as `assistant_only_loss` does, the chat "
            "template must write them. Received: a chat_template that leaves out the "
            f"`{key}` of message {index}"
        )


def _tagged_spans(
    renderer: Renderer, messages: list[Message], text: str
) -> list[tuple[int, int]]:
    """Where each `{% generation %}` block begins and ends in `text`."""
    pieces = renderer.write(messages, generation_mark=_PLACEHOLDER).split(_PLACEHOLDER)
    if "".join(pieces) != text or len(pieces) % 2 == 0:
        raise ValueError(
            "`assistant_only_loss` needs each `{% generation %}` block in the text as "
            "it is. Received: a chat_template that edits such a block's output"
        )
    edges = list(itertools.accumulate(map(len, pieces[:-1])))
    return list(zip(edges[::2], edges[1::2], strict=True))


class _ReplyFinder:
    """Finds each reply of `messages` in `text`, their rendering."""

    def __init__(
        self,
        renderer: Renderer,
        stop_ids: Sequence[int],
        messages: list[Message],
        text: str,
    ) -> None:
        self._renderer = renderer
        self._messages = messages
        self._text = text
        special_ids = renderer.tokenizer.special_tokens
        self._special_pattern = token_pattern(special_ids)
        self._stop_pattern = token_pattern(
            token for token, token_id in special_ids.items() if token_id in stop_ids
        )

    def span(self, index: int) -> tuple[int, int]:
        """Where the reply at `index` begins in the text, and where its turn ends."""
        start = self._start(index)
        limit = self._next_input(index)
        stop = self._stop_pattern.search(self._text, start, limit)
        end = stop.end() if stop else self._end_without_stop_token(index, limit)
        if end is None or not start < end <= limit:
            raise ValueError(
                "To train on replies alone, as `assistant_only_loss` does, the chat "
                "template must end each one's turn with a stop token, or mark it with "
                "`{% generation %}`. Received: a chat_template that does neither for "
                f"message {index}"
            )
        return start, end

    def _start(self, index: int) -> int:
        """Where the model begins to write: after the prompt that `generate` makes."""
        history = self._messages[:index]
        prompt = self._renderer.try_write(history, add_generation_prompt=True)
        if history and prompt is not None and self._text.startswith(prompt):
            return len(prompt)
        # That prompt has more than the text, such as an open `<think>`.
        bare_reply = {"role": "assistant", "content": _PLACEHOLDER}
        changed = [*history, bare_reply, *self._messages[index + 1 :]]
        return common_prefix_length(self._text, self._renderer.write(changed))

    def _next_input(self, index: int) -> int:
        """Where the text of the next message that is no reply begins, if any does."""
        changed = [
            message
            if i <= index or message["role"] == "assistant"
            else message | {"content": _PLACEHOLDER}
            for i, message in enumerate(self._messages)
        ]
        return common_prefix_length(self._text, self._renderer.write(changed))

    def _end_without_stop_token(self, index: int, limit: int) -> int | None:
        """Where a turn ends that plain text, or some other special token, closes."""
        message = self._messages[index] | {"content": _PLACEHOLDER}
        history = self._messages[:index]
        changed = self._renderer.write(
            [*history, message, *self._messages[index + 1 :]]
        )
        if _PLACEHOLDER not in changed:
            return None
        following = changed.rpartition(_PLACEHOLDER)[2]
        if not self._text.endswith(following):
            return None
        content_end = len(self._text) - len(following)

        # What follows the last message closes its turn, up to any end of the text.
        closing = self._renderer.write([*history, message]).rpartition(_PLACEHOLDER)[2]
        closing = self._stop_pattern.split(closing)[0]
        if closing and following.startswith(closing):
            return content_end + len(closing.rstrip() or closing)
        # GPT-OSS ends its last reply with a stop token, and others with `<|end|>`.
        token = self._special_pattern.match(self._text, content_end, limit)
        return token.end() if token else None
