"""The protocol that joins every algorithm to every driver."""

from typing import Any, NamedTuple, Protocol

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.result import STOP, Result
from keras_samplers.decoding.task import Task, positions
from keras_samplers.logits.scores import log_softmax, sanitize


class Sequences(NamedTuple):
    """Sequences in their buffers. The leading axes differ from use to use."""

    token_ids: Tensor  # int32 [..., T]
    log_probs: Tensor | None  # [..., T]; `None` unless the caller wants details.
    counts: Tensor  # int32 [...]: tokens generated.
    automaton: Tensor | None  # int32 [...]: the state in `Task.stop_table`.

    @classmethod
    def of_prompts(cls, task: Task, detailed: bool) -> "Sequences":
        zeros = ops.zeros_like(task.token_ids, dtype="float32") if detailed else None
        counts = ops.zeros_like(task.limits)
        automaton = None if task.stop_table is None else counts
        return cls(task.token_ids, zeros, counts, automaton)

    def extend(
        self,
        index: Tensor,
        where: Tensor,
        tokens: Tensor,
        log_probs: Tensor | None,
        automaton: Tensor | None,
    ) -> "Sequences":
        """Writes `tokens` `[...]` at `index` in the sequences marked by `where`."""
        slot = ops.logical_and(where[..., None], positions(self.token_ids) == index)
        if log_probs is not None:
            log_probs = ops.where(slot, log_probs[..., None], self.log_probs)
        token_ids = ops.where(slot, tokens[..., None], self.token_ids)
        if automaton is not None:
            automaton = ops.where(where, automaton, self.automaton)
        counts = self.counts + ops.cast(where, "int32")
        return Sequences(token_ids, log_probs, counts, automaton)


class Outcome(NamedTuple):
    """The N sequences of each prompt, as rows `b * N + n`."""

    sequences: Sequences
    reasons: Tensor  # int32 [B * N]
    scores: Tensor | None = None  # Beams only: what they are ranked by,
    sums: Tensor | None = None  # and the same before the length penalty.

    def to_result(self, task: Task, count: int) -> Result:
        token_ids, log_probs, counts, _ = self.sequences
        if log_probs is None:
            log_probs = ops.zeros_like(token_ids, dtype="float32")
        lengths = task.repeat(count).lengths(counts, self.reasons == STOP)
        scores = ops.sum(log_probs, axis=-1) if self.scores is None else self.scores
        fields = (token_ids, lengths, log_probs, scores, self.reasons)
        return Result(*rows.group(fields, count))


class Search(Protocol):
    """A decoding algorithm, bound to a `Task`, as pure functions of its state.

    The state is a named tuple of tensors whose shapes never change. It has the field
    `index`, the position that the model is to be asked about next.
    """

    width: int
    """Rows that the model sees for each prompt."""

    def init(self) -> Any: ...

    def buffer(self, state: Any) -> Tensor:
        """The tokens `[B * width, T]` to show to the model."""

    def running(self, state: Any) -> Tensor:
        """A scalar: whether another step is needed."""

    def step(
        self, state: Any, logits: Tensor, hidden: Tensor | None
    ) -> tuple[Any, Tensor | None]:
        """The next state, and the row that each row continues (`None`: itself)."""

    def finalize(self, state: Any, count: int) -> Outcome:
        """`count` sequences for each prompt."""


def model_log_probs(logits: Tensor, tokens: Tensor) -> Tensor:
    """The log-probabilities `[R, n]` that untouched `logits` give to `tokens`."""
    scores = sanitize(logits)
    known = ops.clip(tokens, 0, logits.shape[1] - 1)
    return log_softmax(scores, of=backend.gather_each(scores, known))
