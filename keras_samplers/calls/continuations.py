"""From the tokens that were generated after a prompt to their text."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

from keras_samplers.calls.call import Call, Detokenizer
from keras_samplers.datatypes.result import STOP
from keras_samplers.text.chat.reply import ExpectedReply
from keras_samplers.text.common_prefix import common_prefix_length
from keras_samplers.text.prompt_constraint import (
    ConstrainedDetokenizer,
    PromptConstraint,
)


@dataclasses.dataclass(frozen=True)
class Continuation:
    """The generated tokens of one sequence, with all that their text depends on.

    Attributes:
        prompt_ids: The tokens that they continue. Empty for a new turn in a chat, and
            for the answer of an `EncoderDecoder`.
        generated_ids: The generated tokens.
        stopped: Whether the finish reason is `STOP`.
        stop_strings: The text ends before one of these, if it stopped the sequence.
        prompt_text: The prompt as the user wrote it; `None` to decode `prompt_ids`.
        constraint: If there is one, the text is the very bytes that it checked.
        reply: How to read the text, if the prompt is a conversation.
    """

    prompt_ids: list[int]
    generated_ids: list[int]
    stopped: bool
    stop_strings: Sequence[str]
    prompt_text: str | None
    constraint: PromptConstraint | None
    reply: ExpectedReply | None

    @classmethod
    def of(
        cls, call: Call, prompt_index: int, generated_ids: list[int], stopped: bool
    ) -> Self:
        """The continuation of one of the call's prompts."""
        inputs = call.inputs
        reply = inputs.replies[prompt_index] if inputs.replies else None
        automaton = call.stop_automata[prompt_index]
        constraint = call.constraints[prompt_index]
        stop_strings = automaton.visible if automaton else ()
        if constraint is not None and not (reply and reply.grammar):
            stop_strings = ()  # Such a string is a part of the valid text, so it stays.
        prompt_text = None if inputs.texts is None else inputs.texts[prompt_index]
        if reply is not None:
            stop_strings = (*stop_strings, *map(reply.shown_tokens.mark, stop_strings))
            prompt_text = ""
        return cls(
            prompt_ids=inputs.continued_ids(prompt_index),
            generated_ids=generated_ids,
            stopped=stopped,
            stop_strings=stop_strings,
            prompt_text=prompt_text,
            constraint=constraint if constraint and constraint.vocabulary else None,
            reply=reply,
        )

    def constrained_detokenizer(self) -> ConstrainedDetokenizer:
        """A new detokenizer for the generated tokens. There must be a `constraint`."""
        assert self.constraint is not None
        marks = self.reply.shown_tokens.marks if self.reply else {}
        return ConstrainedDetokenizer(self.constraint, marks)

    def unmark(self, text: str) -> str:
        """A generated text as the user gets it, with a reply's tags written out."""
        return self.reply.shown_tokens.unmark(text) if self.reply else text


class Texts(NamedTuple):
    """The two parts of a sequence's text. A reply's tags may still be marks."""

    prompt: str
    generated: str


def decode(
    continuations: Sequence[Continuation], tokenizer: Detokenizer
) -> list[Texts]:
    """The text of each continuation, and that of its prompt."""
    texts = _decode_uncut(continuations, tokenizer)
    # Those that a stop string may have ended, without their last token.
    shortened = {
        i: dataclasses.replace(x, generated_ids=x.generated_ids[:-1])
        for i, x in enumerate(continuations)
        if x.stopped and x.stop_strings and not _has_calls(x, texts[i].generated)
    }
    earlier_texts = _decode_uncut(list(shortened.values()), tokenizer)
    for i, earlier in zip(shortened, earlier_texts, strict=True):
        generated = texts[i].generated
        last_start = common_prefix_length(generated, earlier.generated)
        texts[i] = Texts(texts[i].prompt, _cut(generated, last_start, continuations[i]))
    return texts


def _decode_uncut(
    continuations: Sequence[Continuation], tokenizer: Detokenizer
) -> list[Texts]:
    """Decodes the tokens with their prompt, as a tokenizer may drop a first space."""
    if not continuations:
        return []
    prompts = tokenizer.decode([x.prompt_ids for x in continuations])
    wholes = tokenizer.decode([x.prompt_ids + x.generated_ids for x in continuations])
    texts = []
    for continuation, prompt, whole in zip(continuations, prompts, wholes, strict=True):
        generated = whole[common_prefix_length(whole, prompt) :]
        if continuation.constraint is not None:
            detokenizer = continuation.constrained_detokenizer()
            generated = detokenizer.extend(continuation.generated_ids, is_last=True)
        if continuation.prompt_text is not None:
            prompt = continuation.prompt_text
        texts.append(Texts(prompt, generated))
    return texts


def _has_calls(continuation: Continuation, text: str) -> bool:
    """A stop string at the end of a tool call is a part of that call."""
    reply = continuation.reply
    return reply is not None and bool(reply.split(text, STOP).tool_calls)


def _cut(text: str, last_start: int, continuation: Continuation) -> str:
    """`text` up to the first stop string that reaches into its last token.

    That token's text begins at `last_start`. An earlier stop string did not end the
    sequence, as when a minimum length held it back, and so it stays in the text.
    """
    positions = [
        text.find(string, max(last_start - len(string) + 1, 0))
        for string in continuation.stop_strings
    ]
    return text[: min((x for x in positions if x >= 0), default=len(text))]
