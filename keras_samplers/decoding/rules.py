"""What a sequence may generate next, and which tokens would end it."""

from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.search import Sequences
from keras_samplers.decoding.task import Task, positions
from keras_samplers.logits.controls import Controls
from keras_samplers.logits.processor import Context


class Past(NamedTuple):
    """All that the rules know about R rows. A part that no rule reads is `None`."""

    context: Context | None
    automaton: Tensor | None  # int32 [R]: each row's state in `Task.stop_table`.


class Rules:
    """A sampler's controls and a task's stops, for `width` rows per prompt."""

    def __init__(self, controls: Controls, task: Task, width: int = 1) -> None:
        self.changes_logits = controls.changes_logits
        self._controls = controls
        self._task = task
        self._masks = None
        if controls.changes_logits or controls.stop_sequences:
            filled = ops.logical_or(task.kept, task.free)
            self._masks = rows.repeat((filled, task.free), width)

    @property
    def stop_count(self) -> int | None:
        """The most tokens that can end a row at one step; `None` if unbounded."""
        if self._task.stop_table is not None:
            return None
        last = {sequence[-1] for sequence in self._controls.stop_sequences or ()}
        stop_ids = self._task.stop_ids
        return len(last) + (0 if stop_ids is None else stop_ids.shape[1])

    def past(self, sequences: Sequences, index: Tensor) -> Past:
        """What precedes `index` in `sequences` `[R, T]`."""
        if self._masks is None:
            return Past(None, sequences.automaton)
        before = positions(sequences.token_ids) < index
        masks = (ops.logical_and(mask, before) for mask in self._masks)
        return Past(Context(sequences.token_ids, *masks), sequences.automaton)

    def process(self, logits: Tensor, past: Past) -> Tensor:
        self._controls.check_ids(logits.shape[-1])
        if past.context is None:
            return logits
        return self._controls.apply(logits, past.context, self._task.stop_ids)

    def follow(self, past: Past, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        """Whether each of `tokens` `[R, n]` ends its row, and the automaton's state."""
        stops, late, states = self._task.is_stop(tokens), [], None
        if past.automaton is not None:
            table: Tensor = self._task.stop_table
            known = ops.clip(tokens, 0, table.shape[1] - 1)
            places = past.automaton[:, None] * table.shape[1] + known
            moves = backend.gather(ops.reshape(table, (-1,)), places)
            late.append(moves % 2 == 1)
            states = moves // 2
        if past.context is not None:
            if (last := self._controls.stopping(past.context)) is not None:
                late.append(ops.any(tokens[:, :, None] == last[:, None], axis=-1))
            if self._controls.min_new_tokens:
                allowed = ops.logical_not(self._controls.too_short(past.context))
                late = [ops.logical_and(found, allowed) for found in late]
        for found in late:
            stops = ops.logical_or(stops, found)
        return stops, states
