"""Reads the `inputs` of `generate`: texts, ids, conversations, dicts or a dataset."""

import dataclasses
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from keras_samplers.arguments import containers
from keras_samplers.arguments.checks import complaint, is_integer
from keras_samplers.arguments.host_arrays import to_numpy, to_python
from keras_samplers.datatypes.aliases import Tree
from keras_samplers.text import sources
from keras_samplers.text.chat.messages import is_conversation
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.chat.prompt import ChatPrompt
from keras_samplers.text.chat.reply import ExpectedReply
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec
from keras_samplers.text.model_facts import ModelFacts
from keras_samplers.text.prompt_batch import PromptBatch
from keras_samplers.text.prompt_checks import check_not_huge, check_unicode
from keras_samplers.text.tokenizer import BufferLengthRule, Tokenizer

Form: TypeAlias = Literal["text", "ids", "dict"]


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The prompts of a call, and the form that they came in, which the answers take.

    Attributes:
        prompts: The prompts as ids.
        form: Whether to answer with texts, with lists of ids or with a dict of arrays.
        single: Whether there is one prompt, which came without a list around it.
        texts: The user's texts, if the answers continue them. A returned text begins
            with these, and not with their decoded ids, which may differ.
        replies: What may follow each prompt, if the prompts are conversations.
        has_start_token: Whether the prompts are only a decoder's start, which is no
            part of an answer.
    """

    prompts: PromptBatch
    form: Form
    single: bool = False
    texts: list[str] | None = None
    replies: Sequence[ExpectedReply] = ()
    has_start_token: bool = False

    def continued_ids(self, index: int) -> list[int]:
        """The tokens whose text one prompt's answer continues. A new turn has none."""
        starts_turn = self.replies and not self.replies[index].begun_text
        if starts_turn or self.has_start_token:
            return []
        return self.prompts.token_ids[index][self.prompts.mask[index]].tolist()


def read(
    value: object,
    model: ModelFacts,
    tokenizer: Tokenizer | None,
    length_for: BufferLengthRule,
    chat: ChatOptions,
) -> Inputs:
    """Finds out which form `value` has, and tokenizes it if it holds text.

    Args:
        value: What the user passed as `inputs`.
        model: The model that will read the prompts.
        tokenizer: The model's tokenizer, if it has one.
        length_for: Chooses the buffer length, if a preprocessor has to read a dict.
        chat: How to render conversations.
    """
    if isinstance(value, Inputs):  # The library itself has made them.
        return value
    if model.encoder_decoder is not None:
        chat.require_unused(value)
        return read_sources(value, model.encoder_decoder, tokenizer)
    value = without_dataset(value)
    if isinstance(value, Mapping):
        inputs = _read_dict(dict(value), model, tokenizer, length_for)
        chat.require_unused(value)
        return inputs
    items = to_python(list(value) if isinstance(value, range) else value)

    if conversations := as_conversations(items):
        tokenizer = require_tokenizer(tokenizer, value)
        prompts = [ChatPrompt(messages, tokenizer, chat) for messages in conversations]
        batch = tokenizer.read_ids([prompt.token_ids() for prompt in prompts])
        replies = [prompt.expected_reply() for prompt in prompts]
        return Inputs(batch, "text", is_conversation(items), replies=replies)

    if items != []:
        chat.require_unused(value)
    single = is_single(items)
    rows = [items] if single else items
    if is_list_of(list, rows):
        if tokenizer is None and model.seq2seq:
            expected = "a dict with the decoder's first tokens, without a preprocessor"
            raise TypeError(complaint("inputs", expected, value))
        if tokenizer is None or not rows:
            return Inputs(PromptBatch.from_rows(rows), "ids", single)
        return Inputs(tokenizer.read_ids(rows), "ids", single)
    if is_list_of(str, rows):
        tokenizer = require_tokenizer(tokenizer, value)
        check_unicode(rows)
        check_not_huge(rows, tokenizer, model.context)
        continued_texts = None if model.seq2seq else rows
        return Inputs(tokenizer.encode(rows), "text", single, continued_texts)
    expected = "text, token ids, a conversation, a list of these, a dict or a dataset"
    raise TypeError(complaint("inputs", expected, value))


def without_dataset(value: object) -> object:
    """A dataset's elements as one dict or one list. Any other value stays as it is."""
    if containers.is_dataset(value):
        return _join_elements(list(containers.dataset_batches(value)))
    return value


def has_text(value: object) -> bool:
    """Whether `value` holds a string, or a tensor or spec of strings, anywhere."""
    if isinstance(value, Mapping):
        return any(map(has_text, value.values()))
    if isinstance(value, list | tuple):
        return any(map(has_text, value))
    dtype = getattr(value, "dtype", "")
    return (
        isinstance(value, str | bytes)
        or "string" in str(dtype)
        or getattr(dtype, "kind", "") in ("U", "S", "O")
    )


def is_list_of(item_type: type, value: object) -> bool:
    """Whether `value` is a list, possibly empty, whose items all have this type."""
    return isinstance(value, list) and all(isinstance(x, item_type) for x in value)


def is_single(value: object) -> bool:
    """Whether `value` is one text or one list of ids, and not a batch of them."""
    if isinstance(value, list):
        return bool(value) and all(map(is_integer, value))
    return isinstance(value, str)


def as_conversations(value: Any) -> list[list[object]]:
    """One conversation or a batch of them, as a batch. Empty if `value` is neither."""
    if is_conversation(value):
        return [value]
    if not (isinstance(value, list) and any(map(is_conversation, value))):
        return []
    for i, item in enumerate(value):
        if not is_conversation(item):
            raise ValueError(
                "In a batch of conversations, each must be a list of messages. "
                f"Received: conversation {i} is {reprlib.repr(item)}"
            )
    return value


def require_tokenizer(
    tokenizer: Tokenizer | None, value: object, name: str = "inputs"
) -> Tokenizer:
    """Returns `tokenizer`, or raises because the argument `name` holds text."""
    if tokenizer is None:
        expected = "token ids, not text, since this model has no tokenizer"
        raise TypeError(complaint(name, expected, value))
    return tokenizer


def read_sources(
    value: object, spec: EncoderDecoderSpec, tokenizer: Tokenizer | None
) -> Inputs:
    """Reads the sources of an `EncoderDecoder`. Ids give ids, and all else a text."""
    form: Form = "ids" if tokenizer is None else "text"
    if not spec.takes_ids:
        prompts, single = sources.from_floats(value, spec)
        return Inputs(prompts, form, single, has_start_token=True)
    value = without_dataset(value)
    items = to_python(list(value) if isinstance(value, range) else value)
    single = is_single(items)
    rows = [items] if single else items
    if is_list_of(list, rows):
        return Inputs(sources.from_ids(rows, spec), "ids", single, has_start_token=True)
    if is_list_of(str, rows):
        source_tokenizer = require_tokenizer(spec.source_tokenizer or tokenizer, value)
        prompts = sources.from_texts(rows, spec, source_tokenizer)
        return Inputs(prompts, form, single, has_start_token=True)
    expected = "a text, token ids, a list of one of these, or a dataset"
    raise TypeError(complaint("inputs", expected, value))


def _read_dict(
    features: dict[str, Any],
    model: ModelFacts,
    tokenizer: Tokenizer | None,
    length_for: BufferLengthRule,
) -> Inputs:
    """Reads one of KerasHub's dicts: of ids and masks, or of text, images or audio."""
    if {"role", "content"} <= features.keys():
        expected = "a list of messages, not a message"
        raise TypeError(complaint("inputs", expected, features))
    # Audio or images with neither text nor ids are for the preprocessor too.
    has_raw_media = (
        tokenizer is not None
        and not any("token_ids" in key for key in features)
        and ("audio" in features or "images" in features)
    )
    if not (has_text(features) or has_raw_media):
        return Inputs(model.read_dict(_as_arrays(features)), "dict")

    single = any(
        has_text(feature) and isinstance(to_python(feature), str)
        for feature in features.values()
    )
    if single:
        features = {
            name: [to_python(feature) if has_text(feature) else feature]
            for name, feature in features.items()
        }
    prompts = require_tokenizer(tokenizer, features).preprocess(features, length_for)
    if not isinstance(prompts, PromptBatch):
        prompts = model.read_dict(_as_arrays(prompts))
    return Inputs(prompts, "text", single)


def _as_arrays(features: Mapping[str, object]) -> dict[str, np.ndarray]:
    """Converts each value to an array, and leaves out those that are `None`."""
    arrays = {}
    for name, feature in features.items():
        if feature is None:
            continue
        try:
            arrays[name] = np.asarray(to_numpy(feature))
        except ValueError:
            expected = "an array with rows of one length"
            raise ValueError(complaint(name, expected, feature)) from None
    return arrays


def _join_elements(elements: list[Tree]) -> dict[str, np.ndarray] | list[object]:
    """Joins a dataset's elements, batched or not, into one dict or one list."""
    if elements and isinstance(elements[0], dict):
        # In an unbatched element, some value is a single text or a single row of ids.
        first = elements[0]
        ranks = [np.ndim(feature) + has_text(feature) for feature in first.values()]
        join = np.stack if min(ranks) < 2 else np.concatenate
        return {key: join([element[key] for element in elements]) for key in first}
    rows: list[object] = []
    for element in map(to_python, elements):
        batched = isinstance(element, list) and not any(map(is_integer, element))
        rows += element if batched else [element]
    return rows
