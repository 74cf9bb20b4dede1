"""The protocol of a search: a config, and its form that is bound to a batch."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import footprint, rows
from keras_samplers.decoding.alignment import shift_axis
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.log_probs import LogProbs
from keras_samplers.decoding.result import STOP, Result
from keras_samplers.logits.chain import Chain
from keras_samplers.logits.logits_processor import LogitsProcessor

backend.register_dataclass(Result)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchConfig(abc.ABC):
    """The settings that shape an algorithm's program. Its numbers are `Batch.params`.

    Attributes:
        rows_per_prompt: How many rows the model sees for each prompt.
        num_return_sequences: How many sequences a result has for each.
        batch_beams: Whether one call of the model may take all of a prompt's rows.
        processors: The user's own.
        hook: The user's `get_next_token`.
        top_log_probs: How many of the likeliest tokens a result lists, if any.
    """

    rows_per_prompt: int
    num_return_sequences: int
    batch_beams: bool | str = "auto"
    processors: tuple[LogitsProcessor, ...] = ()
    hook: Callable[[Tensor], Tensor] | None = None
    top_log_probs: int | None = None

    name: ClassVar[str]
    """What error messages call it."""
    needs_hidden: ClassVar[bool] = False
    """Whether it compares the model's hidden states."""
    needs_draft: ClassVar[bool] = False
    """Whether it needs a second, smaller model."""
    speculates: ClassVar[bool] = False
    """Whether it may feed the model a position again, with another token."""
    reorders: ClassVar[bool] = False
    """Whether a prompt's rows take each other's place."""
    revises: ClassVar[bool] = False
    """Whether a later step may take back tokens of the result so far."""

    @abc.abstractmethod
    def bind(
        self, batch: Batch, vocab_size: int | None, with_log_probs: bool
    ) -> "Search":
        """Does, outside the loop, all the work that no step changes."""

    @property
    def runs_user_code(self) -> bool:
        """Whether a step calls a function that XLA may be unable to compile."""
        return bool(self.hook or self.processors)

    def chain(self, batch: Batch, vocab_size: int | None) -> Chain:
        """The processors, for the rows of `batch`."""
        inputs = batch.params | batch.tables
        return Chain(
            inputs, self.processors, batch.stop_ids, vocab_size, batch.max_new_tokens
        )

    @abc.abstractmethod
    def shift(self, state: Any, by: int) -> Any:
        """Its search's state, moved `by` places to the right in its buffers."""

    def step_bytes(self, vocab_size: int) -> int:
        """About how much memory a turn of the loop takes for each row."""
        return vocab_size * footprint.LOGIT_BYTES

    @property
    def position_bytes(self) -> int:
        """And how much its state takes for each position of a row."""
        return footprint.STATE_BYTES * (1 + (self.top_log_probs or 0))


class DecodeState(NamedTuple):
    """All that changes while the loop runs."""

    search: Any
    cache: Tree
    draft_cache: Tree = None
    draft_index: Tensor = None  # The first position that the draft has not been fed.


class Sequences(NamedTuple):
    """Sequences in their buffers. The leading axes are rows, or prompts and beams."""

    token_ids: Tensor  # int32 [..., T]
    log_probs: LogProbs | None  # [..., T]; `None` unless they are asked for.
    counts: Tensor  # int32 [...]: tokens generated.

    @classmethod
    def of_prompts(
        cls, batch: Batch, with_log_probs: bool, top: int | None
    ) -> "Sequences":
        ids = batch.token_ids
        zeros = LogProbs.zeros(ids, top) if with_log_probs else None
        return cls(ids, zeros, ops.zeros_like(batch.max_new_tokens))

    def shift(self, by: int) -> "Sequences":
        """Moved `by` places to the right."""

        axis = len(self.token_ids.shape) - 1

        def moved(x: Tensor) -> Tensor:
            frame = [[int(i == axis)] * 2 for i in range(len(x.shape))]
            framed = ops.pad(x, frame)  # So that zeros enter.
            return shift_axis(framed, by - 1, x.shape[axis], axis)

        ids, log_probs = rows.map_rows(moved, (self.token_ids, self.log_probs))
        return Sequences(ids, log_probs, self.counts)

    def extend(
        self, index: Tensor, where: Tensor, tokens: Tensor, log_probs: LogProbs | None
    ) -> "Sequences":
        """Writes `tokens` `[...]` at `index` in the sequences marked by `where`."""
        slot = ops.logical_and(where[..., None], positions(self.token_ids) == index)
        axis = len(slot.shape) - 1

        def written(new: Tensor, old: Tensor) -> Tensor:
            here = slot if len(old.shape) == len(slot.shape) else slot[..., None]
            return ops.where(here, ops.expand_dims(new, axis), old)

        if log_probs is not None:
            log_probs = rows.map_rows(written, log_probs, self.log_probs)
        token_ids = ops.where(slot, tokens[..., None], self.token_ids)
        return Sequences(token_ids, log_probs, self.counts + ops.cast(where, "int32"))


class Hypotheses(NamedTuple):
    """Sequences with their finish reasons: N for each prompt, as rows `b * N + n`."""

    sequences: Sequences
    reasons: Tensor  # int32 [B * N]
    scores: Tensor | None = None  # Beams only: what they are ranked by,
    sums: Tensor | None = None  # and the same before the length penalty.

    def to_result(self, batch: Batch, count: int) -> Result:
        token_ids, log_probs, counts = self.sequences
        own, *top = LogProbs.zeros(token_ids, None) if log_probs is None else log_probs
        lengths = batch.repeat(count).lengths(counts, self.reasons == STOP)
        scores = ops.sum(own, axis=-1) if self.scores is None else self.scores
        fields = (token_ids, lengths, own, scores, self.reasons, *top)
        return Result(*rows.group(fields, count))


class Search(abc.ABC):
    """A decoding algorithm, bound to a batch, as pure functions of its state.

    The state is a named tuple of tensors whose shapes never change. It has the field
    `index`, the position that the model is to predict next.
    """

    @abc.abstractmethod
    def init(self, hidden: Tensor | None) -> Any:
        """The first state. `hidden` is the prompts' hidden states `[B, T, size]`."""

    @abc.abstractmethod
    def buffer(self, state: Any) -> Tensor:
        """The tokens `[B * rows_per_prompt, T]` to show to the model."""

    @abc.abstractmethod
    def unfinished(self, state: Any) -> Tensor:
        """bool `[B * n]`: the n parts of each prompt's search that need a step."""

    @abc.abstractmethod
    def step(
        self, state: Any, logits: Tensor, hidden: Tensor | None
    ) -> tuple[Any, Tensor | None]:
        """The next state, and the row that each row continues (`None`: itself)."""

    @abc.abstractmethod
    def finalize(self, state: Any, count: int) -> Hypotheses:
        """`count` sequences for each prompt."""

    def running(self, state: Any) -> Tensor:
        """A scalar: whether another step is needed."""
        return ops.any(self.unfinished(state))

    def can_step(self, state: Any, model: LanguageModel) -> Tensor:
        """Whether another step is needed, and within what `model` sees."""
        if model.length is None:
            return self.running(state)
        return ops.logical_and(self.running(state), state.index <= model.length)

    def advance(
        self, models: Sequence[LanguageModel], state: DecodeState
    ) -> DecodeState:
        """One turn of the loop: a call of the model, and a step."""
        model, own = models[0], state.search
        logits, hidden, cache = model.forward(self.buffer(own), state.cache, own.index)
        own, parents = self.step(own, logits, hidden)
        cache = cache if parents is None else model.reorder(cache, parents)
        return state._replace(search=own, cache=cache)
