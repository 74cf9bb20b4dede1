"""The inputs through which an exported file takes an `EncoderDecoder`'s source."""

import dataclasses
import math

import numpy as np
from keras import ops

from keras_samplers.arguments import checks, size_limits
from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding.batch import positions
from keras_samplers.litert.runtime.manifest import SOURCE_LENGTHS
from keras_samplers.text import sources
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec, Shape
from keras_samplers.text.prompt_batch import SOURCE_FLOATS, SOURCE_IDS, SOURCE_MASK
from keras_samplers.text.tokenizer import Tokenizer


def file_spec(
    spec: EncoderDecoderSpec | None,
    source_shape: object,
    max_length: int,
    tokenizer: Tokenizer | None,
) -> EncoderDecoderSpec | None:
    """Narrows a model's `spec` to the sources that fit in the file's input.

    Args:
        spec: `None` unless the model is an `EncoderDecoder`.
        source_shape: The argument of `export`.
        max_length: The length of the file's other buffers.
        tokenizer: The `Generator`'s own, if it has one.
    """
    if spec is None:
        if source_shape is not None:
            expected = "None, unless the model is an `EncoderDecoder`"
            raise ValueError(complaint("source_shape", expected, source_shape))
        return None
    if source_shape is None:
        shape = _default_shape(spec, max_length, spec.source_tokenizer or tokenizer)
    else:
        shape = _checked_shape(spec, source_shape)
    for check in spec.shape_checks:
        check(shape)
    if spec.takes_ids:
        return dataclasses.replace(spec, max_source_length=shape[0])
    return dataclasses.replace(spec, source_shape=shape)


def _default_shape(
    spec: EncoderDecoderSpec, max_length: int, tokenizer: Tokenizer | None
) -> Shape:
    shape = spec.source_shape
    if not spec.takes_ids and spec.first_shape is not None:
        shape = spec.first_shape
    fixed_sizes = tuple(size for size in shape if size is not None)
    if fixed_sizes == shape:
        return fixed_sizes
    if not spec.takes_ids:
        expected = f"given, since the model leaves sizes open in {spec.source_shape}"
        raise ValueError(complaint("source_shape", expected, None))
    padding = tokenizer and sources.kept_padding(spec, tokenizer)
    length = max(max_length, padding.length if padding else 0, spec.min_source_length)
    return (min(length, spec.max_source_length or length),)


def _checked_shape(spec: EncoderDecoderSpec, value: object) -> Shape:
    if not (isinstance(value, list | tuple) and all(map(checks.is_integer, value))):
        expected = "a tuple of integers, the shape of one source"
        raise TypeError(complaint("source_shape", expected, value))
    shape = tuple(map(int, value))
    unpadded = dataclasses.replace(spec, paddable=False)
    if not unpadded.fits(shape) or min(shape) < 1:
        expected = (
            f"the model's {spec.source_shape} with a positive size for each None, and "
            "have no batch axis"
        )
        raise ValueError(complaint("source_shape", expected, value))
    if spec.takes_ids:
        longest = spec.max_source_length or size_limits.EXPORT_LENGTH
        if not spec.min_source_length <= shape[0] <= longest:
            expected = f"a length from {spec.min_source_length} to {longest} tokens"
            raise ValueError(complaint("source_shape", expected, value))
    elif 4 * math.prod(shape) > size_limits.FLATBUFFER_BYTES:
        raise ValueError(complaint("source_shape", "that of under 2 GB", value))
    return shape


def read(
    inputs: dict[str, Tensor], spec: EncoderDecoderSpec
) -> tuple[dict[str, Tensor], Tensor]:
    """Makes the sources among a file's `inputs` safe for the encoder.

    Returns:
        The model's inputs, and bool `[B]`: whether each row's source is valid.
    """
    if not spec.takes_ids:
        floats, valid = _read_floats(inputs[SOURCE_FLOATS])
        return {SOURCE_FLOATS: floats}, valid
    lengths = inputs[SOURCE_LENGTHS]
    vocab_size = spec.source_vocab_size or np.iinfo("int32").max
    safe_lengths = ops.clip(lengths, spec.min_source_length, spec.max_source_length)
    ids, mask, valid = read_ids(inputs[SOURCE_IDS], safe_lengths, vocab_size)
    valid = ops.logical_and(valid, lengths == safe_lengths)
    if sources.masks_zeros(spec):
        valid = ops.logical_and(valid, ops.max(ids, axis=-1) > 0)
    return {SOURCE_IDS: ids, SOURCE_MASK: mask}, valid


def read_ids(
    ids: Tensor, lengths: Tensor, vocab_size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Makes right-padded ids `[B, T]` with the `lengths` `[B]` safe to look up.

    Returns:
        The ids, with 0 for padding and for any id outside the vocabulary. Their mask
        `[B, T]`, which marks at least one position in each row. And bool `[B]`: whether
        the row has any ids, and all are in the vocabulary.
    """
    mask = positions(ids) < ops.maximum(lengths, 1)[:, None]
    in_vocabulary = ops.logical_and(ids >= 0, ids < vocab_size)
    acceptable = ops.logical_or(in_vocabulary, ops.logical_not(mask))
    valid = ops.logical_and(ops.all(acceptable, axis=-1), lengths > 0)
    safe_ids = ops.where(ops.logical_and(in_vocabulary, mask), ids, 0)
    return safe_ids, mask, valid


def _read_floats(floats: Tensor) -> tuple[Tensor, Tensor]:
    """The sources with 0 for NaN and infinities, and whether each had none of those."""
    shape = floats.shape[1:]
    flat = ops.reshape(floats, (-1, math.prod(shape)))
    is_finite = ops.abs(flat) <= np.finfo("float32").max
    safe = ops.reshape(ops.where(is_finite, flat, 0.0), (-1, *shape))
    return safe, ops.all(is_finite, axis=-1)
