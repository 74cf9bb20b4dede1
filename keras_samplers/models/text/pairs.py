"""Reads the prompts and the continuations that `score` is given."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from keras_samplers import _checks
from keras_samplers._arrays import to_python
from keras_samplers._checks import complaint
from keras_samplers.models import lengths
from keras_samplers.models.adapters.facts import ModelFacts
from keras_samplers.models.prompts import SOURCE_IDS, SOURCE_MASK, Prompts, resize
from keras_samplers.models.text import inputs
from keras_samplers.models.text.tokenizers import Tokenizer


class Pairs(NamedTuple):
    whole: Prompts  # Each prompt with its continuation.
    starts: np.ndarray  # int [B]: where the continuation begins.
    single: bool  # One pair, given without a list on either side.


def read(
    prompts: Any,
    continuations: Any,
    adapter: ModelFacts,
    tokenizer: Tokenizer | None,
    chat_template: str | None,
) -> Pairs:
    length_for = lengths.for_dicts(adapter, None, None)
    given = inputs.read(prompts, adapter, tokenizer, length_for, chat_template)
    lengths.check_prompts(given.prompts, adapter, None, "prompt")
    endings, single = _listed(continuations)
    count = len(endings) if given.single else len(given.prompts)
    endings *= count if single else 1
    if len(endings) != count:
        raise ValueError(
            "There must be a continuation for each prompt, or a single one of either. "
            f"Received: {len(endings)} continuations for {count} prompts"
        )
    numbers = np.arange(count) * (not given.single)
    own = given.prompts if count == len(given.prompts) else given.prompts.take(numbers)
    heads = [
        x[:end].tolist() for x, end in zip(own.token_ids, own.lengths, strict=True)
    ]
    if endings and isinstance(endings[0], str):
        tokenizer = inputs.need_tokenizer(tokenizer, continuations, "continuations")
        inputs.encodable(endings, "continuations")
        if given.texts is not None:
            texts = [given.texts[i] for i in numbers]
            heads, endings = _split(texts, endings, heads, tokenizer, adapter)
        elif adapter.seq2seq:
            endings = tokenizer.encode_targets(endings, heads)
        else:
            endings = [tokenizer.encode_parts([x]) if x else [] for x in endings]
    whole = _joined(own, heads, endings)
    lengths.check_prompts(whole, adapter, None, "pair")
    return Pairs(whole, np.array([len(x) for x in heads], int), single and given.single)


def _listed(value: Any) -> tuple[list[Any], bool]:
    """Texts or lists of ids, and whether `value` was a single one."""
    items = to_python(list(value) if isinstance(value, range) else value)
    single = inputs.is_single(items)
    items = [items] if single else items
    if isinstance(items, list) and all(isinstance(x, str) for x in items):
        return list(items), single
    if isinstance(items, list) and all(isinstance(x, list) for x in items):
        return [list(_checks.token_ids("continuations", x)) for x in items], single
    expected = "a text, token ids, or a list of one of these"
    raise TypeError(complaint("continuations", expected, value))


def _split(
    texts: list[str],
    endings: list[str],
    heads: list[list[int]],
    tokenizer: Tokenizer,
    adapter: ModelFacts,
) -> tuple[list[list[int]], list[list[int]]]:
    """The ids of the joined texts, before and after the number of their `heads`."""
    joined = [text + ending for text, ending in zip(texts, endings, strict=True)]
    inputs.refuse_huge(joined, tokenizer, adapter.context)
    found, before, after = tokenizer.encode(joined), [], []
    for text, ending, head, ids, end in zip(
        texts, endings, heads, found.token_ids.tolist(), found.lengths, strict=True
    ):
        ids = ids[:end]
        if ending and not text and ids[: len(head)] != head:
            ids = head + ids  # The start token, which only an empty text is given.
        before.append(ids[: len(head)])
        after.append(ids[len(head) :])
    if changed := [i for i, x in enumerate(heads) if x != before[i]]:
        warnings.warn(
            f"In the pairs {changed[:10]} a token spans the prompt's end, so a part of "
            "the continuation is not scored. Split between two words, and put the "
            "space in the continuation.",
            stacklevel=5,
        )
    return before, after


def _joined(
    prompts: Prompts, heads: list[list[int]], endings: list[list[int]]
) -> Prompts:
    whole = Prompts.of([x + y for x, y in zip(heads, endings, strict=True)])
    size, given = whole.token_ids.shape[1], prompts.token_ids.shape[1]
    # Other inputs, such as an image's mask, may have the length of the buffer.
    fixed = bool(prompts.model_inputs.keys() - {SOURCE_IDS, SOURCE_MASK})
    if fixed and size > given:
        raise ValueError(
            f"Each pair must fit the input dict's buffer, {given} tokens. "
            f"Received: pair {whole.lengths.argmax()} has {size} tokens"
        )
    size = given if fixed else size
    in_prompt = np.arange(size) < prompts.lengths[:, None]
    mask = resize(whole.mask, size) & (resize(prompts.mask, size) | ~in_prompt)
    return Prompts(resize(whole.token_ids, size), mask, prompts.model_inputs, fixed)
