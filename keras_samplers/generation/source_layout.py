"""Gives the sources of a batch one shape, without changing any answer.

Each shape is compiled, so ids are padded to one of few lengths. Where padding could
change an answer there is none, and only sources of equal shape share a batch.
"""

import warnings

import numpy as np

from keras_samplers.decoding.buckets import bucket
from keras_samplers.text.encoder_decoder_spec import (
    LONGEST_TRIAL,
    EncoderDecoderSpec,
    Shape,
)
from keras_samplers.text.prompt_batch import (
    SOURCE_FLOATS,
    SOURCE_MASK,
    PromptBatch,
    mask_ends,
    resize,
    stack,
)

_SHORTEST_SOURCE = 32


def batch_shapes(prompts: PromptBatch, spec: EncoderDecoderSpec | None) -> list[Shape]:
    """The shape of each prompt's source once it is padded. A batch has one such shape.

    Without a `spec`, all the prompts can share a batch, and have the same `()`.
    """
    if spec is None:
        return [()] * len(prompts)
    return [_padded_shape(shape, spec) for shape in prompts.source_shapes()]


def lay_out(
    prompts: PromptBatch, spec: EncoderDecoderSpec | None, context: int | None
) -> dict[str, np.ndarray]:
    """The sources of one batch, as the model's inputs.

    Args:
        prompts: The batch. Its prompts all have the same one of `batch_shapes`.
        spec: `None` for a causal model, and for a KerasHub seq2seq task.
        context: The longest source of such a task.
    """
    sources = prompts.model_inputs
    if not sources:
        return sources
    if spec is None:
        longest = int(mask_ends(sources[SOURCE_MASK]).max())
        length = bucket(max(longest, _SHORTEST_SOURCE), context)
    else:
        length = _padded_shape(prompts.source_shapes()[0], spec)[0]
    return _padded(sources, length)


def lay_out_for_training(
    prompts: PromptBatch, spec: EncoderDecoderSpec
) -> dict[str, np.ndarray]:
    """The sources of all examples as one array, whatever their `batch_shapes`."""
    shapes = sorted(set(prompts.source_shapes()))
    if len(shapes) > 1 and not spec.paddable:
        received = f"Received: sources of shape {shapes[0]} and {shapes[-1]}"
        if not spec.takes_ids:
            raise ValueError(f"To train, all sources must have one shape. {received}")
        warnings.warn(
            "This model reads padding, which it gets in training but not in "
            "`generate`. Give its embedding `mask_zero=True`, or its sources one "
            f"length. {received}",
            stacklevel=2,
        )
    return _padded(prompts.model_inputs, spec.source_shape[0] or shapes[-1][0])


def _padded(sources: dict[str, np.ndarray], length: int) -> dict[str, np.ndarray]:
    if SOURCE_FLOATS in sources:
        return sources | {SOURCE_FLOATS: stack(sources[SOURCE_FLOATS], length)}
    return {name: resize(array, length) for name, array in sources.items()}


def _padded_shape(shape: Shape, spec: EncoderDecoderSpec) -> Shape:
    if not spec.paddable:
        return shape
    limit = spec.max_source_length or max(LONGEST_TRIAL, shape[0])
    rounded = bucket(max(shape[0], _SHORTEST_SOURCE), limit)
    return spec.source_shape[0] or rounded, *shape[1:]
