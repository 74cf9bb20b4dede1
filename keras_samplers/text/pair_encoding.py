"""Tokenizes a continuation as a model would write it after its prompt.

Tokenized alone, a text may get other tokens than in its place: SentencePiece gives it a
leading space, and a space at the prompt's end belongs to the next word's token.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from keras_samplers.constraints.byte_codes import token_pattern
from keras_samplers.text.chat.prompt import ChatPrompt
from keras_samplers.text.tokenizer import Tokenizer

# Texts to put before a continuation, so that a tokenizer does not take it for the start
# of a text. They are tried in turn, since each may merge with what follows it.
_LEAD_INS = ("", "\n", "0", ".")
_CONTEXT_TOKENS = 8  # Enough of a prompt to show whether a token gets a leading space.


class Pair(NamedTuple):
    """The ids of a prompt, and of the continuation that is scored after them.

    Attributes:
        is_cut: Whether the joined text has a token that spans the two. Then they are
            tokenized apart, which is a less usual spelling.
    """

    prompt: list[int]
    continuation: list[int]
    is_cut: bool = False


def after_texts(
    prompts: list[str], continuations: list[str], tokenizer: Tokenizer
) -> list[Pair]:
    r"""Tokenizes each pair of texts joined, and splits it where its prompt ends.

    Whitespace at a prompt's end moves into the continuation, except for what the
    prompt's last token holds, such as the newline in a token `?\n`.
    """
    joined = ["".join(pair) for pair in zip(prompts, continuations, strict=True)]
    joined_rows = tokenizer.encode(joined).rows()
    trimmed_rows = tokenizer.encode([prompt.rstrip() for prompt in prompts]).rows()
    return [
        _split_text(*arguments, tokenizer)
        for arguments in zip(prompts, joined, trimmed_rows, joined_rows, strict=True)
    ]


def _split_text(
    prompt: str,
    joined: str,
    trimmed_ids: list[int],
    joined_ids: list[int],
    tokenizer: Tokenizer,
) -> Pair:
    def ids_of(text: str) -> list[int]:
        return tokenizer.encode([text]).rows()[0]

    if joined == prompt:
        return Pair(joined_ids, [])
    end = len(prompt.rstrip())
    if pair := _split(joined_ids, trimmed_ids):
        return pair
    if trimmed_ids and not end:  # Only an empty text gets the start token.
        return Pair(trimmed_ids, joined_ids)
    for later_end in range(end + 1, len(prompt) + 1):
        if pair := _split(joined_ids, ids_of(prompt[:later_end])):
            return pair

    prompt_ids = trimmed_ids
    if not prompt_ids:  # It is only whitespace, and there is no start token.
        prompt_ids = ids_of(prompt)
        end = len(prompt)
    # In a plain text, a special token's text is that token. `split` puts those at the
    # odd indices.
    special_ids = tokenizer.special_tokens
    text, *rest = token_pattern(special_ids).split(joined[end:])
    later_parts = [x if i % 2 else special_ids[x] for i, x in enumerate(rest) if x]
    ids = after_ids(prompt_ids, text, tokenizer).continuation
    return Pair(prompt_ids, ids + tokenizer.encode_parts(later_parts), is_cut=True)


def after_conversation(prompt: ChatPrompt, reply: str) -> Pair:
    """Tokenizes a reply as it is in the rendered conversation.

    Whitespace at the end of the template's prompt stays there, unless the reply's first
    token takes it in.
    """
    tokenizer = prompt.tokenizer
    parts = list(prompt.parts)
    prompt_ids = prompt.token_ids()
    if not reply:
        return Pair(prompt_ids, [])
    gap = prompt.gap_before_reply()
    reply = gap + reply.removeprefix(gap)
    last_text = parts.pop() if parts and isinstance(parts[-1], str) else ""
    assert isinstance(last_text, str)
    joined_ids = tokenizer.encode_parts([*parts, last_text + reply])
    if pair := _split(joined_ids, prompt_ids):
        return pair
    for end in reversed(range(len(last_text.rstrip()), len(last_text))):
        if pair := _split(
            joined_ids, tokenizer.encode_parts([*parts, last_text[:end]])
        ):
            return pair
    return after_ids(prompt_ids, reply, tokenizer)._replace(is_cut=True)


def after_ids(prompt_ids: list[int], text: str, tokenizer: Tokenizer) -> Pair:
    """Keeps the prompt's ids, and finds ids that add `text` to them, with no space."""
    if not text:
        return Pair(prompt_ids, [])
    context = list(filter(tokenizer.has_text, prompt_ids))[-_CONTEXT_TOKENS:]
    for ids in _spellings(text, tokenizer):
        before, after = tokenizer.decode([context, context + ids])
        if _leading_spaces(after[len(before) :]) == _leading_spaces(text):
            return Pair(prompt_ids, ids)
    # Some tokenizers, such as those of whole words, put a space before every token.
    return Pair(prompt_ids, tokenizer.encode_parts([text]))


def _spellings(text: str, tokenizer: Tokenizer) -> Iterator[list[int]]:
    """Yields the ids that `text` has after each lead-in that stays apart from it."""
    for lead_in in _LEAD_INS:
        # A user's tokenizer may raise for a character that it lacks.
        with contextlib.suppress(LookupError, ValueError):
            lead_in_ids = tokenizer.encode_parts([lead_in]) if lead_in else []
            ids = tokenizer.encode_parts([lead_in + text])
            if ids[: len(lead_in_ids)] == lead_in_ids and ids != lead_in_ids:
                yield ids[len(lead_in_ids) :]


def _leading_spaces(text: str) -> int:
    return len(text) - len(text.lstrip())


def _split(joined_ids: list[int], prompt_ids: list[int]) -> Pair | None:
    """The pair, if `joined_ids` are `prompt_ids` and more. Neither may be empty."""
    end = len(prompt_ids)
    if 0 < end < len(joined_ids) and joined_ids[:end] == prompt_ids:
        return Pair(prompt_ids, joined_ids[end:])
    return None
