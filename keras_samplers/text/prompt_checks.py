"""Checks that a model can read the prompts that it is given."""

import numpy as np

from keras_samplers.arguments import checks
from keras_samplers.text.model_facts import ModelFacts
from keras_samplers.text.prompt_batch import (
    SOURCE_IDS,
    SOURCE_MASK,
    PromptBatch,
    mask_ends,
)
from keras_samplers.text.tokenizer import Tokenizer

_SAMPLE_CHARACTERS = 2**16  # How much of a long text `check_not_huge` tokenizes.


def check_unicode(texts: list[str], name: str = "inputs") -> None:
    """Raises if a text of the argument `name` cannot be encoded as UTF-8."""
    for text in texts:
        checks.unicode_text(name, text)


def check_not_huge(texts: list[str], tokenizer: Tokenizer, context: int | None) -> None:
    """Raises if the beginning of a text is already far longer than the context.

    This comes before tokenizing, which may take minutes for a whole book.
    """
    for i, text in enumerate(texts):
        if context is None or len(text) <= _SAMPLE_CHARACTERS:
            continue
        sample = tokenizer.encode([text[:_SAMPLE_CHARACTERS]])
        # The margin is for the word that was cut, which may be fewer tokens when whole.
        if sample.model_inputs.get(SOURCE_MASK, sample.mask).sum() > 2 * context:
            raise ValueError(
                f"No prompt may be longer than the model's context, {context} tokens. "
                f"Received: prompt {i} has far more, in {len(text)} characters"
            )


def check_prompts(
    prompts: PromptBatch, model: ModelFacts, max_length: int | None, noun: str
) -> None:
    """Raises if a prompt or a source is empty, too long or holds an unknown id.

    Args:
        prompts: The tokenized prompts.
        model: Gives the context and the vocabulary size.
        max_length: The call's own limit, if it has one.
        noun: What an error calls a prompt, such as "conversation".
    """
    limits = model.vocab_size, model.context, model.context_name
    check_tokens(noun, prompts.token_ids, prompts.mask, *limits)
    has_source = {SOURCE_IDS, SOURCE_MASK} <= set(prompts.model_inputs)
    if has_source and model.encoder_decoder is None:  # That has limits of its own.
        source_mask = prompts.model_inputs[SOURCE_MASK].astype(bool)
        check_tokens("source", prompts.model_inputs[SOURCE_IDS], source_mask, *limits)
    if max_length is not None:
        _check_lengths(noun, prompts.lengths, max_length, "`max_length`")


def check_tokens(
    noun: str,
    ids: np.ndarray,
    mask: np.ndarray,
    vocab_size: int | None,
    limit: int | None,
    limit_name: str,
) -> None:
    """Raises if a row of `ids` is empty, longer than `limit` or holds an unknown id."""
    lengths = mask_ends(mask)
    if not lengths.all():
        raise ValueError(
            f"Each {noun} must hold at least one token. "
            f"Received: {noun} {lengths.argmin()} is empty"
        )
    if limit is not None:
        _check_lengths(noun, lengths, limit, limit_name)
    if vocab_size is None:
        return
    unknown = mask & ((ids < 0) | (ids >= vocab_size))
    if unknown.any():
        raise ValueError(
            f"Token ids must be from 0 to {vocab_size - 1}, the model's "
            f"vocabulary. Received: id={ids[unknown][0]} in {noun} "
            f"{unknown.any(axis=1).argmax()}"
        )


def _check_lengths(noun: str, lengths: np.ndarray, limit: int, limit_name: str) -> None:
    if (lengths > limit).any():
        raise ValueError(
            f"No {noun} may be longer than {limit_name}, {limit} tokens. "
            f"Received: {noun} {lengths.argmax()} has {lengths.max()} tokens"
        )
