"""The sequences that a search builds, and how they become a `Result`."""

from typing import NamedTuple

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.datatypes.result import STOP, Result
from keras_samplers.decoding import rows
from keras_samplers.decoding.alignment import shift_axis
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.log_probs import LogProbs
from keras_samplers.logits.chain import is_among

backend.register_dataclass(Result)


class Sequences(NamedTuple):
    """Sequences in their buffers. The leading axes are rows, or prompts and beams.

    Attributes:
        token_ids: int32 `[..., T]`, prompts included.
        log_probs: Those of the generated tokens, `[..., T]`. `None` unless the caller
            asked for them.
        counts: int32 `[...]`, the number of generated tokens.
    """

    token_ids: Tensor
    log_probs: LogProbs | None
    counts: Tensor

    @classmethod
    def of_prompts(
        cls, batch: Batch, with_log_probs: bool, top_log_probs: int | None
    ) -> "Sequences":
        """Returns the batch's prompts, with nothing generated yet."""
        log_probs = None
        if with_log_probs:
            log_probs = LogProbs.zeros(batch.token_ids, top_log_probs)
        return cls(batch.token_ids, log_probs, ops.zeros_like(batch.max_new_tokens))

    def shift(self, by: int) -> "Sequences":
        """Moves the sequences right by `by` positions. Zeros enter at either end."""
        time_axis = len(self.token_ids.shape) - 1

        def move(x: Tensor) -> Tensor:
            # `shift_axis` repeats the ends, so put a zero at each.
            widths = [[int(axis == time_axis)] * 2 for axis in range(len(x.shape))]
            return shift_axis(ops.pad(x, widths), by - 1, x.shape[time_axis], time_axis)

        token_ids, log_probs = rows.map_rows(move, (self.token_ids, self.log_probs))
        return Sequences(token_ids, log_probs, self.counts)

    def extend(
        self, index: Tensor, where: Tensor, tokens: Tensor, log_probs: LogProbs | None
    ) -> "Sequences":
        """Writes `tokens` `[...]` at `index`, in the sequences that `where` marks."""
        slot = ops.logical_and(where[..., None], positions(self.token_ids) == index)
        time_axis = len(slot.shape) - 1

        def write(new: Tensor, old: Tensor) -> Tensor:
            mask = slot if len(old.shape) == len(slot.shape) else slot[..., None]
            return ops.where(mask, ops.expand_dims(new, time_axis), old)

        if log_probs is not None:
            log_probs = rows.map_rows(write, log_probs, self.log_probs)
        token_ids = ops.where(slot, tokens[..., None], self.token_ids)
        return Sequences(token_ids, log_probs, self.counts + ops.cast(where, "int32"))

    def stop_mask(self, batch: Batch) -> Tensor:
        """Returns bool `[R, T]`: where a stop id was generated. `batch` has R rows."""
        is_stop_id = is_among(self.token_ids, batch.stop_ids)
        return ops.logical_and(is_stop_id, batch.generated(self.counts))


class Hypotheses(NamedTuple):
    """Sequences with their finish reasons: N for each prompt, as rows `b * N + n`.

    Attributes:
        sequences: The tokens and their log-probabilities.
        reasons: int32 `[B * N]`, values of `FinishReason`, or `RUNNING`.
        scores: For beams only, the scores that they are ranked by.
        sums: For beams only, their scores before the length penalty.
    """

    sequences: Sequences
    reasons: Tensor
    scores: Tensor | None = None
    sums: Tensor | None = None

    def to_result(self, batch: Batch, count: int) -> Result:
        """Groups the rows into `count` sequences for each prompt of `batch`."""
        token_ids, log_probs, counts = self.sequences
        if log_probs is None:
            log_probs = LogProbs.zeros(token_ids, None)
        lengths = batch.repeat(count).lengths(counts, self.reasons == STOP)
        scores = self.scores
        if scores is None:
            scores = ops.sum(log_probs.chosen, axis=-1)
        fields = (
            token_ids,
            lengths,
            log_probs.chosen,
            scores,
            self.reasons,
            log_probs.top_ids,
            log_probs.top_values,
        )
        return Result(*rows.group(fields, count))
