"""Learns which inputs an `EncoderDecoder` takes, by running it on a few small ones.

A model declares little: its ids may have a float dtype, an open length may end at a
table of positions, and nothing says whether it masks its padding.
"""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_samplers.arguments.checks import complaint
from keras_samplers.arguments.host_arrays import to_numpy
from keras_samplers.models import model_io
from keras_samplers.models.adapters import model_checks
from keras_samplers.models.encoder_decoder.layout import Role
from keras_samplers.models.encoder_decoder.model import EncoderDecoder
from keras_samplers.models.encoder_decoder.trials import Trial, largest_working
from keras_samplers.models.plain_tokenizer import PlainTokenizer
from keras_samplers.text.encoder_decoder_spec import (
    LONGEST_TRIAL,
    EncoderDecoderSpec,
    OpenShape,
    Shape,
)
from keras_samplers.text.generate_inputs import has_text
from keras_samplers.text.prompt_batch import resize

# What is tried for an open axis, until one works. Convolutions may need a large size.
_SOURCE_SIZES = (7, 3, 64, 512, 4096, 32768)
_TARGET_LENGTHS = (5, 2)
_MOST_TRIAL_VALUES = 2**22
_PADDED_LENGTH = 16
# Padding may move an output by this share of how far other ids do, and by roundings.
_TOLERATED_SHARE = 1e-4
_TOLERATED_ROUNDINGS = 4
_FINEST_ROUNDING = 1e-6  # Even in float32, a longer sum differs by this much.
# A weight below this is taken to be closed at its start, and to open in training.
_NEGLIGIBLE_WEIGHT = 1e-3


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
    shape = _SOURCE_SIZES[:1] if takes_ids else first.shape
    _first_working_trial(net, [shape], takes_ids)


class Inspection:
    """What trials show about an `EncoderDecoder`. Making one runs them.

    Attributes:
        trial: A batch of one row that the model can read.
        vocab_size: The size of its output's last axis.
        from_logits: Whether it returns logits, and not probabilities.
        spec: The sources that it takes.
    """

    def __init__(self, net: EncoderDecoder) -> None:
        self._net = net
        source = net._source_input()
        if source.shape is None and not net.built and net.source_tokenizer is None:
            raise ValueError(
                "This `EncoderDecoder` does not declare its source, so it must first "
                "be called, trained or given a source to generate from. "
                f"Received: model={type(net.model).__name__}, which is not built"
            )
        shape = source.shape or (None,)
        may_be_ids = len(shape) == 1
        self.trial, output = _first_working_trial(net, _trial_shapes(shape), may_be_ids)
        takes_ids = may_be_ids and self._reads_ids(source.dtype)
        if not takes_ids:
            self.trial = self.trial.with_source(self.trial.source.astype("float32"))
        self.vocab_size = output.shape[-1]
        self.from_logits = not model_io.are_probabilities(
            net, ops.convert_to_tensor(output)
        )
        self._check_token_ids()
        self._largest_shape = self.trial.source.shape[1:]
        if source.dtype is None:
            shape = self._open_axes()
        self.spec = self._source_spec(shape, takes_ids)

    def longest_target(self) -> int | None:
        """The most target positions that the model can read, or `None` for any."""
        return self.spec.target_length or largest_working(
            lambda length: self.trial.with_target_length(length).works(self._net),
            self.trial.target.shape[1],
            LONGEST_TRIAL,
            self._weight_sizes(),
        )

    def check_causal(self) -> None:
        """Raises if the output at a position depends on later target ids."""

        def forward(target: np.ndarray, mask: np.ndarray) -> np.ndarray:
            target = np.concatenate([self.trial.target[:, :1], target[:, 1:]], axis=1)
            return Trial(self.trial.source, target, target_mask=mask).run(self._net)

        length = self.trial.target.shape[1]
        position = model_checks.first_leak(
            self._net, forward, length, self.vocab_size, self.from_logits
        )
        if position is not None:
            raise ValueError(
                "The decoder must be causal, as with `use_causal_mask=True`, and the "
                "target its last input or the one that `target_input` names. "
                f"Received: a model whose output before position {position} depends on "
                "later target ids"
            )

    def _reads_ids(self, dtype: str | None) -> bool:
        """Whether a source of one axis is ids, which a look-up rounds down."""
        if self.trial.source.dtype == "float32":
            return False
        if dtype is not None and not keras.backend.is_float_dtype(dtype):
            return True
        fractional = self.trial.with_source(self.trial.source.astype("float32") + 0.25)
        if not fractional.works(self._net):
            return True
        with _opened_weights(self._net):
            return np.array_equal(self.trial.run(self._net), fractional.run(self._net))

    def _check_token_ids(self) -> None:
        for name in ("start_token_id", "end_token_id"):
            token_id = getattr(self._net, name)
            if token_id is not None and token_id >= self.vocab_size:
                expected = f"below the model's vocabulary size, {self.vocab_size}"
                raise ValueError(complaint(name, expected, token_id))

    def _fixed_target_length(self) -> int | None:
        length = self.trial.target.shape[1]
        target = self._net._layout().input_for(Role.TARGET)
        if target.dtype is not None and target.shape:
            return target.shape[0]
        shorter = self.trial.with_target_length(length - 1)
        return None if length < 3 or shorter.works(self._net) else length

    def _open_axes(self) -> OpenShape:
        """The source's shape with `None` for each axis that also takes another size."""
        shape = self.trial.source.shape[1:]

        def is_open(axis: int) -> bool:
            other = list(shape)
            other[axis] = shape[axis] - 1 if shape[axis] > 2 else shape[axis] + 1
            return self.trial.with_source_shape(tuple(other)).works(self._net)

        return tuple(None if is_open(i) else size for i, size in enumerate(shape))

    def _source_spec(self, shape: OpenShape, takes_ids: bool) -> EncoderDecoderSpec:
        net = self._net
        tokenizer = None
        if net.source_tokenizer is not None:
            if not takes_ids:
                expected = "None, since the model's source is floats"
                raise ValueError(
                    complaint("source_tokenizer", expected, net.source_tokenizer)
                )
            tokenizer = PlainTokenizer(net.source_tokenizer)
        longest = vocab_size = None
        paddable = False
        if takes_ids:
            longest = shape[0] or self._longest_source()
            vocab_size = self._source_vocab_size()
            paddable = bool(shape[0]) or self._ignores_padding(longest, vocab_size)
        return EncoderDecoderSpec(
            start_token_id=net.start_token_id,
            end_token_id=net.end_token_id,
            source_shape=shape,
            takes_ids=takes_ids,
            paddable=paddable,
            takes_mask=net._takes_source_mask(),
            min_source_length=1
            if paddable or not takes_ids
            else self._shortest_source(),
            max_source_length=longest,
            source_vocab_size=vocab_size,
            target_length=self._fixed_target_length(),
            source_tokenizer=tokenizer,
            shape_checks=(self._check_shape,),
        )

    def _shortest_source(self) -> int:
        def works(length: int) -> bool:
            return self.trial.with_source_shape((length,)).works(self._net)

        lengths = range(self.trial.source.shape[1])
        return 1 if works(1) else bisect.bisect_left(lengths, True, 2, key=works)

    def _longest_source(self) -> int | None:
        longest = largest_working(
            lambda length: self.trial.with_source_shape((length,)).works(self._net),
            self.trial.source.shape[1],
            LONGEST_TRIAL,
            self._weight_sizes(),
        )
        self._largest_shape = (longest or LONGEST_TRIAL,)
        return longest

    def _source_vocab_size(self) -> int | None:
        def takes_ids_below(size: int) -> bool:
            ids = np.full_like(self.trial.source, size - 1)
            return self.trial.with_source(ids).works(self._net)

        sizes = model_io.table_sizes(self._net)
        return largest_working(takes_ids_below, 2, max(sizes, default=2) + 1, sizes)

    def _ignores_padding(self, longest: int | None, vocab_size: int | None) -> bool:
        """Whether zeros after a source leave the output as it is, with any weights."""
        net = self._net
        padded_length = min(_PADDED_LENGTH, longest or _PADDED_LENGTH)
        length = min(self.trial.source.shape[1], padded_length - 1)
        ids = np.random.default_rng(0).integers(
            1, vocab_size or 3, (1, length), "int32"
        )
        epsilon = max(model_checks.coarsest_epsilon(net), _FINEST_ROUNDING)

        def logits(source: np.ndarray, length: int | None = None) -> np.ndarray:
            source = resize(source, length or source.shape[1])
            output = Trial(source, self.trial.target, source != 0).run(net)
            return output if self.from_logits else np.log(output + epsilon)

        # An odd and an even length, since a strided layer may treat them differently.
        sources = [ids, ids[:, 1:]]
        if not self.trial.with_source(sources[1]).works(net):
            return False
        with _opened_weights(net):
            alone = np.stack([logits(source) for source in sources])
            padded = np.stack([logits(source, padded_length) for source in sources])
        is_finite = np.isfinite(alone)
        effect = model_checks.distance(alone[0], alone[1])
        rounding = epsilon * abs(alone).max(initial=0, where=is_finite & (alone > -1e4))
        tolerance = _TOLERATED_SHARE * effect + _TOLERATED_ROUNDINGS * rounding
        return effect > 2 * tolerance and np.allclose(alone, padded, 0, tolerance)

    def _check_shape(self, shape: Shape) -> None:
        """Raises if a source is too long for a table of positions in the model.

        Under XLA, an index beyond a table would silently get the table's last row.
        """
        if np.less_equal(shape, self._largest_shape).all():
            return
        has_tables = model_io.table_sizes(self._net.encoder or self._net.model)
        if has_tables and not self.trial.with_source_shape(shape).works(self._net):
            raise ValueError(
                "The model cannot read a source of this size, as when it is longer "
                f"than a table of positions. Received: a source of shape {shape}"
            )
        self._largest_shape = shape

    def _weight_sizes(self) -> set[int]:
        """Sizes that a table of positions may have."""
        tables = (weight.shape for weight in self._net.weights if len(weight.shape) > 1)
        return {shape[-2] for shape in tables}


def _trial_shapes(shape: OpenShape) -> Iterator[Shape]:
    """Ways to fill in the open axes, in the order in which to try them."""
    filled = (tuple(x or size for x in shape) for size in _SOURCE_SIZES)
    for i, candidate in enumerate(dict.fromkeys(filled)):
        if i == 0 or math.prod(candidate) <= _MOST_TRIAL_VALUES:
            yield candidate


def _first_working_trial(
    net: EncoderDecoder, source_shapes: Iterable[Shape], may_be_ids: bool
) -> tuple[Trial, np.ndarray]:
    """Returns a batch that the model can read, and its output."""
    target = net._layout().input_for(Role.TARGET)
    known_length = target.shape[0] if target.shape else None
    lengths = [known_length] if known_length else []
    if not (known_length and target.dtype):
        lengths = [*_TARGET_LENGTHS[:1], *lengths, *_TARGET_LENGTHS[1:]]
    kinds = (True, False) if may_be_ids else (False,)
    failures: list[tuple[Trial, Exception | None, str]] = []
    for shape, length, as_ids in itertools.product(source_shapes, lengths, kinds):
        trial = Trial.of_shape(shape, as_ids, length, net.start_token_id)
        try:
            output = trial.run(net)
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


def _opened_weights(net: EncoderDecoder) -> keras.StatelessScope:
    """A scope in which the weights that start at zero are not.

    A path that such a weight closes may open in training, so a trial must see it.
    """
    rng = np.random.default_rng(0)
    mapping = [
        (weight, rng.uniform(0, 0.1, weight.shape).astype("float32"))
        for weight in net.weights
        if keras.backend.is_float_dtype(weight.dtype)
        and ops.max(ops.abs(weight)) < _NEGLIGIBLE_WEIGHT
    ]
    return keras.StatelessScope(mapping)
