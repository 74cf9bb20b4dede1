"""Finds a first batch that an `EncoderDecoder` can read. It also builds the model."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_samplers import backend
from keras_samplers.arguments.host_arrays import to_numpy
from keras_samplers.models.encoder_decoder import split
from keras_samplers.models.encoder_decoder.layout import Input, Role
from keras_samplers.models.encoder_decoder.model import EncoderDecoder
from keras_samplers.models.encoder_decoder.trials import Trial
from keras_samplers.text.encoder_decoder_spec import Shape
from keras_samplers.text.generate_inputs import has_text

# What is tried for an open axis, until one works. Convolutions may need a large size.
_SMALL_SIZES = (7, 3, 64, 1)
_LARGE_SIZES = (512, 4096, 32768)
_TARGET_LENGTHS = (5, 2)
_MOST_TRIAL_VALUES = 2**22


def build_on_first_source(net: object, inputs: Any) -> None:
    """Calls an `EncoderDecoder` that is not built, and that declares no source.

    Nothing tells the rank of its source, so an array is taken for a batch.
    """
    if not isinstance(net, EncoderDecoder) or net.built or net._source_input().shape:
        return
    first = np.zeros((), "int32")
    if not has_text(getattr(inputs, "element_spec", inputs)):
        if not (isinstance(inputs, list | tuple) or getattr(inputs, "shape", None)):
            return
        first = np.asarray(to_numpy(next(iter(inputs), first)))
    takes_ids = first.dtype.kind in "iu" and first.ndim < 2
    shapes = [(size,) for size in _SMALL_SIZES] if takes_ids else [first.shape]
    _first_working(net, shapes, takes_ids)


def first_trial(net: EncoderDecoder) -> tuple[Trial, np.ndarray]:
    """Returns a batch of one row that the model can read, and its output.

    A source of one axis is ids there, if ids work. Floats may work too.
    """
    source = net._source_input()
    if source.shape is None and not net.built and net.source_tokenizer is None:
        raise ValueError(
            "This `EncoderDecoder` does not declare its source, so it must first "
            "be called, trained or given a source to generate from. "
            f"Received: model={type(net.model).__name__}, which is not built"
        )
    may_be_ids = len(source.shape or (None,)) == 1
    return _first_working(net, _source_shapes(net, source, may_be_ids), may_be_ids)


def _source_shapes(
    net: EncoderDecoder, source: Input, may_be_ids: bool
) -> Iterator[Shape]:
    """The shapes to try, in order."""
    shape = source.shape or (None,)

    def filled(sizes: Iterable[int]) -> list[Shape]:
        return list(dict.fromkeys(tuple(x or size for x in shape) for size in sizes))

    # A decoder may fix a length that its `encoder` leaves open.
    decoder_shape = net._layout().input_for(Role.SOURCE).shape or ()
    small_shapes = filled([*_SMALL_SIZES, *filter(None, decoder_shape[:1])])
    yield from small_shapes
    if None not in shape:
        if may_be_ids and source.dtype is None:  # Its first call may have failed.
            yield from ((size,) for size in _SMALL_SIZES)
        return
    # Attention over a large source can take all the memory. So the source grows only
    # as long as it is the encoder that fails.
    tried = small_shapes[:3]
    for candidate in filled(_LARGE_SIZES):
        trials = (Trial.of_shape(x, False, 2, net.start_token_id) for x in tried)
        is_too_large = math.prod(candidate) > _MOST_TRIAL_VALUES
        if is_too_large or any(split.encoder_works(net, trial) for trial in trials):
            return
        yield candidate
        tried = [candidate]


def _target_lengths(net: EncoderDecoder) -> list[int]:
    """The lengths to try, in order."""
    target = net._layout().input_for(Role.TARGET)
    known_length = target.shape[0] if target.shape else None
    if known_length is None:
        return list(_TARGET_LENGTHS)
    if target.dtype is not None:
        return [known_length]
    return [_TARGET_LENGTHS[0], known_length, *_TARGET_LENGTHS[1:]]


def _first_working(
    net: EncoderDecoder, source_shapes: Iterable[Shape], may_be_ids: bool
) -> tuple[Trial, np.ndarray]:
    kinds = (True, False) if may_be_ids else (False,)
    variants = list(itertools.product(_target_lengths(net), kinds))
    trials = (
        Trial.of_shape(shape, as_ids, length, net.start_token_id)
        for shape in source_shapes
        for length, as_ids in variants
    )
    failures: list[tuple[Trial, Exception | None, str]] = []
    for trial in trials:
        try:
            output = trial.run(net, backend.checked_lookups)
        except Exception as error:  # Each backend and layer raises another kind.
            failures.append((trial, error, f"the {type(error).__name__} above"))
            continue
        if output.shape[:2] != trial.target.shape:
            failures.append((trial, None, f"the output shape {output.shape}"))
            break
        if not np.isnan(output).any():
            return trial, output
        failures.append((trial, None, "NaN"))
    trial, cause, outcome = failures[0]
    raise ValueError(
        "`model` must give logits `[batch, target length, vocabulary]` for a source "
        "and target ids, which begin with `start_token_id`. The target is its last "
        f"input, or the one that `target_input` names. Received: {outcome}, for a "
        f"source of shape {trial.source.shape} and the target "
        f"{trial.target[0, :8].tolist()}"
    ) from cause
