"""Learns which inputs an `EncoderDecoder` takes, by running it on a few small ones.

A model declares little: its ids may have a float dtype, an open length may end at a
table of positions, and nothing says whether it masks its padding.
"""

import bisect

import keras
import numpy as np
from keras import ops

from keras_samplers.arguments.checks import complaint
from keras_samplers.models import model_io
from keras_samplers.models.adapters import model_checks
from keras_samplers.models.encoder_decoder import sliding_windows
from keras_samplers.models.encoder_decoder.first_trial import first_trial
from keras_samplers.models.encoder_decoder.layout import Role
from keras_samplers.models.encoder_decoder.model import EncoderDecoder
from keras_samplers.models.encoder_decoder.padding_check import ignores_padding
from keras_samplers.models.encoder_decoder.trials import (
    Trial,
    largest_working,
    opened_weights,
)
from keras_samplers.models.plain_tokenizer import PlainTokenizer
from keras_samplers.text.encoder_decoder_spec import (
    LONGEST_TRIAL,
    EncoderDecoderSpec,
    OpenShape,
    Shape,
)


class Inspection:
    """What trials show about an `EncoderDecoder`. Making one runs them.

    Attributes:
        trial: A batch of one row that the model can read.
        output_size: The size of its output's last axis.
        vocab_size: The same, or more if the start token is one that it only reads.
        from_logits: Whether it returns logits, and not probabilities.
        spec: The sources that it takes.
    """

    def __init__(self, net: EncoderDecoder) -> None:
        self._net = net
        source = net._source_input()
        shape = source.shape or (None,)
        self.trial, output = first_trial(net)
        takes_ids = len(shape) == 1 and self._reads_ids(source.dtype)
        if not takes_ids:
            self.trial = self.trial.with_source(self.trial.source.astype("float32"))
        self.output_size = output.shape[-1]
        self.vocab_size = max(self.output_size, net.start_token_id + 1)
        self.from_logits = not model_io.are_probabilities(
            net, ops.convert_to_tensor(output)
        )
        self._check_token_ids()
        self._smallest_shape = self.trial.source.shape[1:]
        self._largest_shape = self._smallest_shape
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
            self._net, forward, length, self.output_size, self.from_logits
        )
        if position is not None:
            hint = ""
            if self._net.start_token_id == 0:
                hint = "It may not mask its start token, as `mask_zero=True` does. "
            raise ValueError(
                "The decoder must be causal, as with `use_causal_mask=True`, and the "
                f"target its last input or the one that `target_input` names. {hint}"
                f"Received: a model whose output before position {position} depends on "
                "later target ids"
            )

    def _reads_ids(self, dtype: str | None) -> bool:
        """Whether a source of one axis is ids, which a look-up rounds down."""
        if self.trial.source.dtype == "float32":
            return False
        if dtype is not None and not keras.backend.is_float_dtype(dtype):
            return True
        # The fractions differ, since a normalization would take away a common one.
        fractions = np.random.default_rng(0).uniform(0.1, 0.4, self.trial.source.shape)
        values = (self.trial.source + fractions).astype("float32")
        fractional = self.trial.with_source(values)
        if not fractional.works(self._net):
            return True
        with opened_weights(self._net):
            return np.array_equal(self.trial.run(self._net), fractional.run(self._net))

    def _check_token_ids(self) -> None:
        largest_table = max(model_io.table_sizes(self._net.model), default=0)
        limits = {
            "start_token_id": max(self.output_size, largest_table),
            "end_token_id": self.output_size,
        }
        for name, limit in limits.items():
            token_id = getattr(self._net, name)
            if token_id is not None and token_id >= limit:
                expected = f"below the model's vocabulary size, {self.output_size}"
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
            # One less fails where the model needs an even size, or this is its least.
            sizes = filter(None, (shape[axis] - 1, 2 * shape[axis]))
            others = ((*shape[:axis], size, *shape[axis + 1 :]) for size in sizes)
            return any(self.trial.with_source_shape(x).works(self._net) for x in others)

        return tuple(None if is_open(i) else size for i, size in enumerate(shape))

    def _source_spec(self, shape: OpenShape, takes_ids: bool) -> EncoderDecoderSpec:
        net = self._net
        source = net._source_input()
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
            paddable = bool(shape[0]) or ignores_padding(
                net,
                self.trial.target,
                from_logits=self.from_logits,
                max_source_length=longest,
                source_vocab_size=vocab_size,
            )
        shortest = self._shortest_source() if takes_ids and not paddable else 1
        return EncoderDecoderSpec(
            start_token_id=net.start_token_id,
            end_token_id=net.end_token_id,
            source_shape=shape,
            takes_ids=takes_ids,
            paddable=paddable,
            takes_mask=net._takes_source_mask(),
            min_source_length=shortest,
            max_source_length=longest,
            source_vocab_size=vocab_size,
            first_shape=None if source.dtype else source.shape,
            target_length=self._fixed_target_length(),
            source_tokenizer=tokenizer,
            shape_checks=(self._check_large_enough, self._check_small_enough),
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

    def _check_large_enough(self, shape: Shape) -> None:
        """Raises if a source of floats is too small for a convolution or a pooling."""
        if self.spec.takes_ids or np.greater_equal(shape, self._smallest_shape).all():
            return
        has_windows = sliding_windows.unpadded_layers(self._net)
        if has_windows and not self.trial.with_source_shape(shape).works(self._net):
            raise ValueError(
                "The model cannot read a source of this size, as when it is smaller "
                f"than a convolution needs. Received: a source of shape {shape}"
            )
        if np.less_equal(shape, self._smallest_shape).all():
            self._smallest_shape = shape

    def _check_small_enough(self, shape: Shape) -> None:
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
