"""From the tokens that were generated after a prompt to their text."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

from keras_samplers.calls.call import Call
from keras_samplers.text.common_prefix import common_prefix_length
from keras_samplers.text.prompt_constraint import PromptConstraint
from keras_samplers.text.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True)
class Continuation:
    """The generated tokens of one sequence, with all that their text depends on.

    Attributes:
        prompt_ids: The tokens that they continue. Empty for a reply in a chat, and for
            the answer of an `EncoderDecoder`.
        generated_ids: The generated tokens.
        stopped: Whether the finish reason is `STOP`.
        stop_strings: The text ends before one of these, if it stopped the sequence.
        prompt_text: The prompt as the user wrote it; `None` to decode `prompt_ids`.
        constraint: If there is one, the text is the very bytes that it checked.
    """

    prompt_ids: list[int]
    generated_ids: list[int]
    stopped: bool
    stop_strings: Sequence[str]
    prompt_text: str | None
    constraint: PromptConstraint | None

    @classmethod
    def of(
        cls, call: Call, prompt_index: int, generated_ids: list[int], stopped: bool
    ) -> Self:
        """The continuation of one of the call's prompts."""
        inputs = call.inputs
        mask = call.prompts.mask[prompt_index]
        prompt_ids = call.prompts.token_ids[prompt_index][mask].tolist()
        automaton = call.stop_automata[prompt_index]
        constraint = call.constraints[prompt_index]
        # Under a constraint a stop string is part of the valid text, so it stays.
        stop_strings = automaton.visible if automaton and constraint is None else ()
        return cls(
            prompt_ids=prompt_ids if inputs.are_continued else [],
            generated_ids=generated_ids,
            stopped=stopped,
            stop_strings=stop_strings,
            prompt_text=None if inputs.texts is None else inputs.texts[prompt_index],
            constraint=constraint if constraint and constraint.vocabulary else None,
        )


class Texts(NamedTuple):
    """The two parts of a sequence's text."""

    prompt: str
    generated: str


def decode(continuations: Sequence[Continuation], tokenizer: Tokenizer) -> list[Texts]:
    """The text of each continuation, and that of its prompt.

    The tokens are decoded together with their prompt, since a tokenizer may drop the
    space at the start of a text.
    """
    prompts = tokenizer.decode([x.prompt_ids for x in continuations])
    wholes = tokenizer.decode([x.prompt_ids + x.generated_ids for x in continuations])
    before_last_token = _before_last_token(continuations, tokenizer)
    texts = []
    for i, continuation in enumerate(continuations):
        prompt, whole = prompts[i], wholes[i]
        start = common_prefix_length(whole, prompt)
        if continuation.constraint is not None:
            checked_bytes = continuation.constraint.text_bytes(
                continuation.generated_ids
            )
            generated = checked_bytes.decode(errors="replace")
        elif i in before_last_token:
            last_start = common_prefix_length(whole, before_last_token[i])
            generated = _cut(whole[start:], last_start - start, continuation)
        else:
            generated = whole[start:]
        if continuation.prompt_text is not None:
            prompt = continuation.prompt_text
        texts.append(Texts(prompt, generated))
    return texts


def _before_last_token(
    continuations: Sequence[Continuation], tokenizer: Tokenizer
) -> dict[int, str]:
    """The text up to the last token, for each that a stop string may have ended."""
    token_ids = {
        i: continuation.prompt_ids + continuation.generated_ids[:-1]
        for i, continuation in enumerate(continuations)
        if continuation.stopped and continuation.stop_strings
    }
    texts = tokenizer.decode(list(token_ids.values())) if token_ids else []
    return dict(zip(token_ids, texts, strict=True))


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
