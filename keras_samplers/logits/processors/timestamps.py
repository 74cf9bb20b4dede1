"""Whisper's rules for timestamp tokens, from Radford et al. 2022.

Each segment of text lies between two timestamps, and time never runs backwards. The
details are those of Transformers' `WhisperTimeStampLogitsProcessor`.
"""

from typing import NamedTuple

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.processors.base import Processor, ProcessorStep
from keras_samplers.logits.scores import BANNED, peak, usable

# What a row generated last.
_NOTHING = 0
_OPENING_TIMESTAMP = 1
_TEXT = 2
_CLOSING_TIMESTAMP = 3


class TimestampState(NamedTuple):
    """Each field is int32 `[R, 1]`.

    Attributes:
        is_off: 1 in a row whose prompt turns timestamps off.
        last_kind: What the row generated last.
        last_time: Its latest timestamp, as an index among the timestamps, or -1.
    """

    is_off: Tensor
    last_kind: Tensor
    last_time: Tensor


class Timestamps(Processor):
    """Applies the rules to each row whose prompt lacks the no-timestamps token."""

    @classmethod
    def batch_tables(
        cls, end_id: int, no_timestamps_id: int, max_initial_time: int
    ) -> dict[str, int]:
        """Returns the `Batch.tables` that turn the rules on.

        Args:
            end_id: The end token. All lower ids are text.
            no_timestamps_id: All higher ids are timestamps.
            max_initial_time: The index of the latest timestamp that may come first.
        """
        constants = {
            "end_id": end_id,
            "no_timestamps_id": no_timestamps_id,
            "max_initial_time": max_initial_time,
        }
        return cls.qualify(constants)

    def init(self, context: Context) -> TimestampState:
        turns_off = ops.logical_and(
            context.token_ids == self.params["no_timestamps_id"], context.history_mask
        )
        is_off = ops.max(ops.cast(turns_off, "int32"), axis=-1, keepdims=True)
        zeros = ops.zeros_like(is_off)
        return TimestampState(is_off, zeros + _NOTHING, zeros - 1)

    def update(self, state: TimestampState, tokens: Tensor) -> TimestampState:
        time = tokens[:, None] - (self.params["no_timestamps_id"] + 1)
        zeros = ops.zeros_like(time)
        timestamp_kind = ops.where(
            state.last_kind == _TEXT, _CLOSING_TIMESTAMP, zeros + _OPENING_TIMESTAMP
        )
        return state._replace(
            last_kind=ops.where(time >= 0, timestamp_kind, _TEXT),
            last_time=ops.where(time >= 0, time, state.last_time),
        )

    def apply(self, logits: Tensor, step: ProcessorStep) -> Tensor:
        state: TimestampState = step.state
        end_id = self.params["end_id"]
        no_timestamps_id = self.params["no_timestamps_id"]
        is_on = state.is_off == 0
        is_first = state.last_kind == _NOTHING
        is_closed = state.last_kind == _CLOSING_TIMESTAMP

        # The end token and the other special tokens may follow a closed segment.
        text = logits[:, :end_id]
        special = logits[:, end_id:no_timestamps_id]
        best_text = ops.where(is_closed, BANNED, _best(text))
        best_other = ops.maximum(best_text, _best(special))

        timestamps = logits[:, no_timestamps_id + 1 :]
        allowed_times = self._allowed_times(state, timestamps.shape[1])
        keeps = ops.logical_and(allowed_times, usable(timestamps))
        keeps = ops.logical_or(keeps, state.is_off > 0)
        timestamps = ops.where(keeps, timestamps, BANNED)
        # A timestamp must follow if all of them together beat any other token.
        best_time = peak(timestamps)
        total = ops.sum(ops.exp(timestamps - best_time), axis=-1, keepdims=True)
        needs_time = ops.logical_or(is_first, best_time + ops.log(total) > best_other)

        bans_special = ops.logical_and(is_on, needs_time)
        bans_text = ops.logical_or(bans_special, ops.logical_and(is_on, is_closed))
        no_timestamps = logits[:, no_timestamps_id : no_timestamps_id + 1]
        parts = [
            ops.where(bans_text, BANNED, text),
            ops.where(bans_special, BANNED, special),
            ops.where(is_on, BANNED, no_timestamps),
            timestamps,
        ]
        return ops.concatenate(parts, axis=1)

    def _allowed_times(self, state: TimestampState, count: int) -> Tensor:
        """Returns bool `[R, count]`: the timestamps that may come next."""
        times = backend.arange(count)
        # A segment may begin when the last one ends, but may not be empty.
        is_closed = state.last_kind == _CLOSING_TIMESTAMP
        earliest = ops.where(is_closed, state.last_time, state.last_time + 1)
        latest = ops.zeros_like(earliest) + count
        latest = ops.where(
            state.last_kind == _NOTHING, self.params["max_initial_time"], latest
        )
        latest = ops.where(state.last_kind == _OPENING_TIMESTAMP, -1, latest)
        return ops.logical_and(times >= earliest, times <= latest)


def _best(logits: Tensor) -> Tensor:
    """Returns each row's highest logit `[R, 1]`. NaN counts as banned."""
    return peak(ops.where(usable(logits), logits, BANNED))
