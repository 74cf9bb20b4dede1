"""Reads and checks the sources of an `EncoderDecoder`: texts, ids or floats."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_samplers.arguments import containers
from keras_samplers.arguments.checks import complaint
from keras_samplers.arguments.host_arrays import to_numpy
from keras_samplers.text import prompt_checks
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec
from keras_samplers.text.prompt_batch import (
    SOURCE_FLOATS,
    SOURCE_IDS,
    SOURCE_MASK,
    IdRows,
    PromptBatch,
    ragged,
)
from keras_samplers.text.tokenizer import Padding, Tokenizer


def from_texts(
    texts: list[str], spec: EncoderDecoderSpec, tokenizer: Tokenizer
) -> PromptBatch:
    """Tokenizes source texts."""
    prompt_checks.check_unicode(texts)
    prompt_checks.check_not_huge(texts, tokenizer, spec.max_source_length)
    rows = tokenizer.encode(texts).rows()
    padding = kept_padding(spec, tokenizer)
    if padding is None:
        return from_ids(rows, spec)
    padded_rows = [
        row + [padding.token_id] * (padding.length - len(row)) if row else row
        for row in rows
    ]
    return from_ids(padded_rows, spec)


def kept_padding(spec: EncoderDecoderSpec, tokenizer: Tokenizer) -> Padding | None:
    """The tokenizer's padding to a fixed length, if it stays a part of the source.

    It stays for a model that reads padding, since that was trained with it.
    """
    padding = tokenizer.padding
    if padding is None or spec.takes_mask or (spec.paddable and padding.token_id == 0):
        return None
    return padding


def masks_zeros(spec: EncoderDecoderSpec) -> bool:
    """Whether the model takes the id 0 in a source for padding."""
    return spec.paddable and spec.source_shape == (None,) and not spec.takes_mask


def from_ids(rows: IdRows, spec: EncoderDecoderSpec) -> PromptBatch:
    """Makes a prompt of the start token for each source. The ids are used as given."""
    prompts = PromptBatch.from_rows([[spec.start_token_id]] * len(rows), rows)
    ids = prompts.model_inputs[SOURCE_IDS]
    prompt_checks.check_tokens(
        "source",
        ids,
        prompts.model_inputs[SOURCE_MASK],
        spec.source_vocab_size,
        spec.max_source_length,
        spec.limit_name,
    )
    lengths = prompts.model_inputs[SOURCE_MASK].sum(axis=1)
    if (lengths < spec.min_source_length).any():
        raise ValueError(
            f"This model needs a source of at least {spec.min_source_length} tokens. "
            f"Received: source {lengths.argmin()} has {lengths.min()}"
        )
    if masks_zeros(spec) and not ids.any(axis=1).all():
        raise ValueError(
            "Each source must hold an id other than 0, which this model takes for "
            f"padding. Received: source {ids.any(axis=1).argmin()} has only zeros"
        )
    _check_shapes(prompts, spec)
    return prompts


def from_floats(value: object, spec: EncoderDecoderSpec) -> tuple[PromptBatch, bool]:
    """Reads one source of floats, or a batch of them.

    Returns:
        The prompts, and whether `value` was a single source.
    """
    single = False
    if containers.is_dataset(value):
        elements = containers.dataset_batches(value)
        arrays = [x for element in elements for x in _split(element, spec)[0]]
    else:
        arrays, single = _split(value, spec)
    arrays = [_checked(spec.convert_source(x), i, spec) for i, x in enumerate(arrays)]
    prompt = [spec.start_token_id, *spec.forced_ids]
    prompts = PromptBatch.from_rows([prompt] * len(arrays))
    model_inputs = {SOURCE_FLOATS: ragged(arrays)}
    prompts = PromptBatch(prompts.token_ids, prompts.mask, model_inputs)
    _check_shapes(prompts, spec)
    return prompts, single


def _check_shapes(prompts: PromptBatch, spec: EncoderDecoderSpec) -> None:
    for shape in sorted(set(prompts.source_shapes()), reverse=True):
        for check in spec.shape_checks:
            check(shape)


def _split(value: Any, spec: EncoderDecoderSpec) -> tuple[list[np.ndarray], bool]:
    """The array of each source in `value`, and whether it is a single source."""
    rank = len(spec.source_shape)
    if containers.is_ragged(value):
        value = value.to_list()
    if isinstance(value, list | tuple):
        first = _as_array(value[0]) if value else None
        is_array = first is not None and not isinstance(value[0], list | tuple)
        if first is None or first.ndim == rank or (is_array and first.ndim):
            return [_as_array(item) for item in value], False
    array = _as_array(value)
    if array.ndim == rank + 1:
        return list(array), False
    return [array], True


def _as_array(value: object) -> np.ndarray:
    expected = "an array of numbers, or a list of arrays, since the model reads floats"
    if isinstance(value, Mapping):
        raise TypeError(complaint("inputs", expected, value))
    try:
        array = np.asarray(to_numpy(value))
    except ValueError:  # Its rows have different lengths.
        raise ValueError(complaint("inputs", expected, value)) from None
    if not np.can_cast(array.dtype, "float32", "same_kind"):
        raise TypeError(complaint("inputs", expected, value))
    return array


def _checked(array: np.ndarray, index: int, spec: EncoderDecoderSpec) -> np.ndarray:
    """The source as float32. It is not copied if it is that already."""
    if not spec.fits(array.shape):
        shorter = ", or be shorter along its first axis" if spec.paddable else ""
        raise ValueError(
            f"A source must have the shape {spec.source_shape}{shorter}, and not be "
            "empty. A batch has one more axis. "
            f"Received: source {index} has the shape {array.shape}"
        )
    with np.errstate(over="ignore"):
        floats = array.astype("float32", copy=False)
    is_finite = np.isfinite(floats)
    if not is_finite.all():
        raise ValueError(
            "A source must hold finite numbers, and no NaN. "
            f"Received: source {index} has {reprlib.repr(array[~is_finite][0].item())}"
        )
    return floats
