"""Reads what users pass to `generate`, and answers in the same form."""

import dataclasses
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from keras_samplers import _containers
from keras_samplers._arrays import to_numpy, to_python
from keras_samplers._checks import complaint, is_integer
from keras_samplers.models.adapters.facts import ModelFacts
from keras_samplers.models.prompts import SOURCE_MASK, Prompts
from keras_samplers.models.text import chat
from keras_samplers.models.text.tokenizers import Tokenizer

_SAMPLED_LETTERS = 2**16


@dataclasses.dataclass(frozen=True)
class Inputs:
    prompts: Prompts
    form: Literal["text", "ids", "dict"]
    single: bool = False  # One prompt, given without a list around it.
    # What a whole answer begins with, if not the text of the prompt's ids.
    texts: list[str] | None = None
    chat: bool = False  # Whether the answers are replies, which continue no text.


def has_text(x: Any) -> bool:
    if isinstance(x, list | tuple | Mapping):
        return any(map(has_text, x.values() if isinstance(x, Mapping) else x))
    return (
        isinstance(x, str | bytes)
        or "string" in str(getattr(x, "dtype", ""))
        or getattr(getattr(x, "dtype", None), "kind", "") in ("U", "S", "O")
    )


def read(
    value: Any,
    adapter: ModelFacts,
    tokenizer: Tokenizer | None,
    length_for: Callable[[int, int], int],
    chat_template: str | None,
) -> Inputs:
    if _containers.is_dataset(value):
        value = _join(list(_containers.dataset_batches(value)))
    if isinstance(value, Mapping):
        return _read_dict(dict(value), adapter, tokenizer, length_for)
    items = to_python(list(value) if isinstance(value, range) else value)
    if conversations := as_conversations(items):
        tokenizer = need_tokenizer(tokenizer, value)
        ids = [encode_chat(x, tokenizer, chat_template) for x in conversations]
        return Inputs(
            tokenizer.read_ids(ids), "text", conversations[0] is items, chat=True
        )
    single = is_single(items)
    rows = [items] if single else items
    if isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        if tokenizer is None and adapter.seq2seq:
            expected = "a dict with the decoder's first tokens, without a preprocessor"
            raise TypeError(complaint("inputs", expected, value))
        prompts = tokenizer.read_ids(rows) if tokenizer and rows else Prompts.of(rows)
        return Inputs(prompts, "ids", single)
    if isinstance(rows, list) and all(isinstance(row, str) for row in rows):
        tokenizer = need_tokenizer(tokenizer, value)
        refuse_huge(encodable(rows), tokenizer, adapter.context)
        return Inputs(
            tokenizer.encode(rows), "text", single, None if adapter.seq2seq else rows
        )
    expected = "text, token ids, a conversation, a list of these, a dict or a dataset"
    raise TypeError(complaint("inputs", expected, value))


def is_single(items: Any) -> bool:
    """Whether it is one text or one list of ids, and no batch of them."""
    return isinstance(items, str) or (
        isinstance(items, list) and bool(items) and all(map(is_integer, items))
    )


def as_conversations(items: Any) -> list[Any]:
    """One conversation or a batch of them, as a batch; empty if `items` is neither."""
    if chat.is_conversation(items):
        return [items]
    if not (isinstance(items, list) and any(map(chat.is_conversation, items))):
        return []
    for i, item in enumerate(items):
        if not chat.is_conversation(item):
            raise ValueError(
                "In a batch of conversations, each must be a list of messages. "
                f"Received: conversation {i} is {reprlib.repr(item)}"
            )
    return items


def encode_chat(
    conversation: list[Any],
    tokenizer: Tokenizer,
    template: str | None,
    add_generation_prompt: bool = True,
) -> list[int]:
    tokens = tokenizer.named_tokens, tokenizer.special_tokens
    parts = chat.render(template, conversation, *tokens, add_generation_prompt)
    encodable([part for part in parts if isinstance(part, str)])
    return tokenizer.encode_parts(parts)


def need_tokenizer(
    tokenizer: Tokenizer | None, value: Any, name: str = "inputs"
) -> Tokenizer:
    if tokenizer is None:
        expected = "token ids, not text, since this model has no tokenizer"
        raise TypeError(complaint(name, expected, value))
    return tokenizer


def encodable(texts: list[str], name: str = "inputs") -> list[str]:
    for text in texts:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise ValueError(complaint(name, "valid Unicode", text)) from None
    return texts


def refuse_huge(texts: list[str], tokenizer: Tokenizer, context: int | None) -> None:
    """By its beginning, since a tokenizer may take minutes over a whole book."""
    for i, text in enumerate(texts):
        if context is None or len(text) <= _SAMPLED_LETTERS:
            continue
        start = tokenizer.encode([text[:_SAMPLED_LETTERS]])
        # The margin is for the word that was cut, which may be fewer tokens whole.
        if start.model_inputs.get(SOURCE_MASK, start.mask).sum() > 2 * context:
            raise ValueError(
                f"No prompt may be longer than the model's context, {context} tokens. "
                f"Received: prompt {i} has far more, in {len(text)} characters"
            )


def _read_dict(
    value: dict[str, Any],
    adapter: ModelFacts,
    tokenizer: Tokenizer | None,
    length_for: Callable[[int, int], int],
) -> Inputs:
    if {"role", "content"} <= value.keys():
        raise TypeError(complaint("inputs", "a list of messages, not a message", value))
    # Audio or images alone are for the preprocessor too.
    raw = tokenizer is not None and not any("token_ids" in key for key in value)
    if not (has_text(value) or (raw and value.keys() & {"audio", "images"})):
        return Inputs(adapter.read_dict(_arrays(value)), "dict")
    single = any(has_text(x) and isinstance(to_python(x), str) for x in value.values())
    if single:
        value = {k: [to_python(x) if has_text(x) else x] for k, x in value.items()}
    prompts = need_tokenizer(tokenizer, value).preprocess(value, length_for)
    if not isinstance(prompts, Prompts):
        prompts = adapter.read_dict(_arrays(prompts))
    return Inputs(prompts, "text", single)


def _arrays(values: dict[str, Any]) -> dict[str, np.ndarray]:
    arrays = {}
    for name, x in values.items():
        if x is None:
            continue
        try:
            arrays[name] = np.asarray(to_numpy(x))
        except ValueError:
            expected = "an array with rows of one length"
            raise ValueError(complaint(name, expected, x)) from None
    return arrays


def _join(elements: list[Any]) -> Any:
    """A dataset's elements, batched or not, as one input."""
    if elements and isinstance(elements[0], dict):
        # Unbatched, each value is a text or a row of ids.
        ranks = [np.ndim(x) + has_text(x) for x in elements[0].values()]
        join = np.stack if min(ranks) < 2 else np.concatenate
        return {key: join([x[key] for x in elements]) for key in elements[0]}
    rows: list[Any] = []
    for element in map(to_python, elements):
        batched = isinstance(element, list) and not any(map(is_integer, element))
        rows += element if batched else [element]
    return rows
