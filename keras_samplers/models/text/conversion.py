"""The methods `tokenize` and `detokenize`."""

from typing import Any

from keras_samplers import _checks
from keras_samplers._arrays import to_python
from keras_samplers.models import lengths
from keras_samplers.models.adapters.facts import ModelFacts
from keras_samplers.models.prompts import SOURCE_IDS, SOURCE_MASK
from keras_samplers.models.text import inputs
from keras_samplers.models.text.tokenizers import Tokenizer


def tokenize(
    value: Any, adapter: ModelFacts, tokenizer: Tokenizer | None, template: str | None
) -> Any:
    length_for = lengths.for_dicts(adapter, None, None)
    given = inputs.read(value, adapter, tokenizer, length_for, template)
    prompts = given.prompts
    ids, mask = prompts.token_ids, prompts.mask
    if SOURCE_IDS in prompts.model_inputs:
        ids, mask = (prompts.model_inputs[key] for key in (SOURCE_IDS, SOURCE_MASK))
    rows = [row[real > 0].tolist() for row, real in zip(ids, mask, strict=True)]
    return rows[0] if given.single else rows


def detokenize(value: Any, tokenizer: Tokenizer | None) -> Any:
    if tokenizer is None:
        raise TypeError(
            "`detokenize` needs a tokenizer, and this model has none. "
            "Received: tokenizer=None"
        )
    items = to_python(value)
    several = isinstance(items, list) and any(isinstance(x, list) for x in items)
    rows = [list(_checks.token_ids("ids", x)) for x in (items if several else [items])]
    texts = tokenizer.decode(rows)
    return texts if several else texts[0]
