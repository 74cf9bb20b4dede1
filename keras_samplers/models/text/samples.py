"""Training samples from text, tokenized as `generate` tokenizes it."""

from typing import Any

import numpy as np

from keras_samplers._arrays import to_python
from keras_samplers._checks import complaint
from keras_samplers.decoding.calls.arguments import bucket
from keras_samplers.models import lengths
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.prompts import Prompts, resize
from keras_samplers.models.text import inputs


def from_text(
    x: Any,
    tokenizer: Any,
    adapter: Adapter,
    chat_template: str | None,
    as_dict: bool,
    targets: bool,
) -> tuple[Any, ...]:
    """Inputs, with each next token as the target and padding weighted 0.

    Args:
        x: Texts or conversations; for a seq2seq model, a dict of two lists of texts.
        tokenizer: The model's.
        adapter: Likewise.
        chat_template: For conversations.
        as_dict: Whether the model takes KerasHub's dict, or else the ids alone.
        targets: If false, the result is the inputs alone, with all their tokens.
    """
    prompts = _prompts(x, tokenizer, adapter, chat_template)
    ids, real = prompts.token_ids, prompts.mask
    if not targets:
        ids, real = (np.pad(part, [(0, 0), (0, 1)]) for part in (ids, real))
    size = max(ids.shape[1] - 1, 1)
    # Few lengths, since each may compile. A user's own model may take only its context.
    size = bucket(size, adapter.context) if as_dict else adapter.context or size
    if adapter.seq2seq or not targets:
        lengths.check_prompts(prompts, adapter, None, "text")
    # A text that is longer than the context becomes several rows.
    whole = -(-(ids.shape[1] - 1) // size) * size or size
    ids, mask, y, weights = (
        resize(part, whole).reshape(-1, size)
        for part in (ids[:, :-1], real[:, :-1], ids[:, 1:], real[:, 1:])
    )
    used = weights.any(axis=1) if whole > size else slice(None)
    found: Any = ids[used]
    if as_dict:
        buffers = dict(zip(adapter.buffer_keys, (found, mask[used]), strict=True))
        found = {
            k: x.astype("int32") for k, x in (prompts.model_inputs | buffers).items()
        }
    return (found, y[used], weights[used].astype("float32")) if targets else (found,)


def _prompts(x: Any, tokenizer: Any, adapter: Adapter, template: str | None) -> Prompts:
    if adapter.seq2seq:
        if not (isinstance(x, dict) and {"encoder_text", "decoder_text"} <= x.keys()):
            expected = "a dict with 'encoder_text' and 'decoder_text'"
            raise TypeError(complaint("x", expected, x))
        return tokenizer.read_pairs({k: _listed(v) for k, v in x.items()}, whole=True)
    if conversations := inputs.as_conversations(items := _listed(x)):
        rows = [
            inputs.encode_chat(c, tokenizer, template, False) for c in conversations
        ]
        return Prompts.of(rows)
    if not all(isinstance(item, str) for item in items):
        raise TypeError(complaint("x", "texts or conversations", x))
    return tokenizer.encode(items)


def _listed(x: Any) -> list[Any]:
    items = to_python(x)
    return [items] if isinstance(items, str) else items
