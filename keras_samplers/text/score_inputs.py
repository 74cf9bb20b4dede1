"""Reads the prompts and the continuations that `score` is given."""

import reprlib
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.arguments.host_arrays import to_python
from keras_samplers.text import generate_inputs, lengths, pair_encoding, prompt_checks
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.chat.prompt import ChatPrompt
from keras_samplers.text.model_facts import ModelFacts
from keras_samplers.text.pair_encoding import Pair
from keras_samplers.text.prompt_batch import (
    SOURCE_KEYS,
    PromptBatch,
    resize,
)
from keras_samplers.text.tokenizer import Tokenizer

# The keys under which KerasHub's dicts hold a text that the model continues.
_CONTINUED_KEYS = ("decoder_text", "prompts")


class Pairs(NamedTuple):
    """B pairs of a prompt and a continuation, as ids.

    Attributes:
        sequences: Each prompt, followed by its continuation.
        starts: int `[B]`, the position at which each continuation begins.
        single: Whether there is one pair, with no list around either of its sides.
    """

    sequences: PromptBatch
    starts: np.ndarray
    single: bool


def read(
    prompts: object,
    continuations: object,
    model: ModelFacts,
    tokenizer: Tokenizer | None,
    chat: ChatOptions,
) -> Pairs:
    """Checks, pairs up and tokenizes the first two arguments of `Generator.score`."""
    endings, single_ending = _read_continuations(continuations)
    has_texts = bool(endings) and isinstance(endings[0], str)
    if model.encoder_decoder is None:
        prompts = generate_inputs.without_dataset(prompts)
    moved_spaces: list[str] = []
    if has_texts and isinstance(prompts, Mapping):
        prompts, moved_spaces = _trim_dict(prompts)
    length_for = lengths.buffer_length_rule(model, None, None)
    inputs = generate_inputs.read(prompts, model, tokenizer, length_for, chat)
    prompt_checks.check_prompts(inputs.prompts, model, None, "prompt")

    prompt_indices = _prompt_indices(inputs, len(endings), single_ending)
    count = len(prompt_indices)
    if single_ending:
        endings *= count
    batch = inputs.prompts
    if len(batch) != count:
        batch = batch.take(prompt_indices)
    prompt_ids = batch.rows()

    if has_texts:
        name = "continuations"
        tokenizer = generate_inputs.require_tokenizer(tokenizer, continuations, name)
        prompt_checks.check_unicode(endings, name)
        prompt_checks.check_not_huge(endings, tokenizer, model.context)
        if moved_spaces:
            endings = [
                text and moved_spaces[i] + text
                for i, text in zip(prompt_indices, endings, strict=True)
            ]
        if model.seq2seq:
            pairs = _target_pairs(prompt_ids, endings, tokenizer)
        elif inputs.replies:
            conversations = generate_inputs.as_conversations(to_python(prompts))
            chat_prompts = [ChatPrompt(x, tokenizer, chat) for x in conversations]
            pairs = [
                pair_encoding.after_conversation(chat_prompts[i], ending)
                for i, ending in zip(prompt_indices, endings, strict=True)
            ]
        elif inputs.texts is not None:
            texts = [inputs.texts[i] for i in prompt_indices]
            pairs = pair_encoding.after_texts(texts, endings, tokenizer)
        else:
            pairs = [
                pair_encoding.after_ids(*pair, tokenizer)
                for pair in zip(prompt_ids, endings, strict=True)
            ]
        _check_pairs(pairs, endings)
        prompt_ids = [pair.prompt for pair in pairs]
        endings = [pair.continuation for pair in pairs]

    sequences = _concatenate(batch, prompt_ids, endings)
    prompt_checks.check_prompts(sequences, model, None, "pair")
    starts = np.array([len(ids) for ids in prompt_ids], int)
    return Pairs(sequences, starts, single_ending and inputs.single)


def _prompt_indices(
    inputs: generate_inputs.Inputs, num_continuations: int, single_continuation: bool
) -> np.ndarray:
    """The prompt of each pair. A single one of either side goes with all the others."""
    if inputs.single:
        return np.zeros(num_continuations, int)
    if not single_continuation and num_continuations != len(inputs.prompts):
        raise ValueError(
            "There must be a continuation for each prompt, or a single one of either. "
            f"Received: {num_continuations} continuations for {len(inputs.prompts)} "
            "prompts"
        )
    return np.arange(len(inputs.prompts))


def _read_continuations(value: object) -> tuple[list[Any], bool]:
    """Returns a list of texts or of id lists, and whether `value` was a single one."""
    items = to_python(list(value) if isinstance(value, range) else value)
    single = generate_inputs.is_single(items)
    if single:
        items = [items]
    if generate_inputs.is_list_of(str, items):
        return list(items), single
    if generate_inputs.is_list_of(list, items):
        return [list(checks.token_ids("continuations", ids)) for ids in items], single
    expected = "a text, token ids, or a list of one of these"
    raise TypeError(complaint("continuations", expected, value))


def _trim_dict(features: Mapping[str, Any]) -> tuple[Mapping[str, Any], list[str]]:
    """Takes the whitespace off the end of a dict's texts, and returns it for each."""
    for key in _CONTINUED_KEYS:
        value = to_python(features.get(key))
        texts = [value] if isinstance(value, str) else value
        if generate_inputs.is_list_of(str, texts):
            trimmed = [text.rstrip() for text in texts]
            spaces = [text[len(text.rstrip()) :] for text in texts]
            new_value = trimmed[0] if isinstance(value, str) else trimmed
            return {**features, key: new_value}, spaces
    return features, []


def _target_pairs(
    decoder_prompts: list[list[int]], targets: list[str], tokenizer: Tokenizer
) -> list[Pair]:
    """A seq2seq model's pairs. Each target goes on to its end token."""
    whole_targets = tokenizer.encode_targets(targets, decoder_prompts)
    pairs = list(map(Pair, decoder_prompts, whole_targets))
    for i, beginning in enumerate(tokenizer.decode(decoder_prompts)):
        if beginning:  # The target continues a `decoder_text`.
            prompt = decoder_prompts[i]
            ids = pair_encoding.after_ids(prompt, targets[i], tokenizer).continuation
            (end_ids,) = tokenizer.encode_targets([""], [prompt])
            pairs[i] = Pair(prompt, ids + end_ids)
    return pairs


def _check_pairs(pairs: list[Pair], continuations: list[str]) -> None:
    """Raises for a text that has no token to score, and warns of a cut token."""
    for i, (pair, text) in enumerate(zip(pairs, continuations, strict=True)):
        if text and not pair.continuation:
            raise ValueError(
                "The tokenizer drops all of a continuation, so it has no score. Give "
                "`continuations` that the model can write. "
                f"Received: {reprlib.repr(text)} in pair {i}"
            )
    if cut := [i for i, pair in enumerate(pairs) if pair.is_cut]:
        warnings.warn(
            f"In the pairs {cut[:10]} a token spans the prompt's end, so the "
            "continuation is tokenized apart, and may score low. Split between two "
            "words.",
            stacklevel=5,
        )


def _concatenate(
    prompts: PromptBatch, prompt_ids: list[list[int]], continuation_ids: list[list[int]]
) -> PromptBatch:
    """Appends the continuations, and keeps the prompts' padding and other inputs."""
    pairs = zip(prompt_ids, continuation_ids, strict=True)
    joined = PromptBatch.from_rows([prompt + ending for prompt, ending in pairs])
    length = joined.token_ids.shape[1]
    # Other inputs, such as an image's mask, may have the length of the buffer.
    fixed = bool(prompts.model_inputs.keys() - SOURCE_KEYS)
    if fixed:
        buffer_length = prompts.token_ids.shape[1]
        if length > buffer_length:
            raise ValueError(
                f"Each pair must fit the input dict's buffer, {buffer_length} tokens. "
                f"Received: pair {joined.lengths.argmax()} has {length} tokens"
            )
        length = buffer_length
    after_prompt = np.arange(length) >= prompts.lengths[:, None]
    mask = resize(joined.mask, length) & (resize(prompts.mask, length) | after_prompt)
    token_ids = resize(joined.token_ids, length)
    return PromptBatch(token_ids, mask, prompts.model_inputs, fixed)
