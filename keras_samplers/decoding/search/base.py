"""The protocol of a search: a `SearchConfig`, and the `Search` that it binds."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, TypeAlias

from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding import footprint
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.search.sequences import Hypotheses
from keras_samplers.logits.chain import Chain
from keras_samplers.logits.logits_processor import LogitsProcessor

# Each search defines its state: a named tuple of tensors whose shapes never change. It
# has the field `index`, the position that the model is to predict next.
SearchState: TypeAlias = Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchConfig(abc.ABC):
    """The settings that shape an algorithm's program, so that changing one compiles.

    Numeric settings, such as the temperature, are inputs instead: see `Batch.params`.

    Attributes:
        rows_per_prompt: How many rows the model sees for each prompt.
        num_return_sequences: How many sequences a result has for each prompt.
        batch_beams: Whether one call of the model may take all of a prompt's rows.
        processors: The user's logits processors.
        hook: The user's `get_next_token`, if a subclass of `Sampler` overrides it.
        top_log_probs: How many of the likeliest tokens a result lists, if any.
    """

    rows_per_prompt: int
    num_return_sequences: int
    batch_beams: bool | str = "auto"
    processors: tuple[LogitsProcessor, ...] = ()
    hook: Callable[[Tensor], Tensor] | None = None
    top_log_probs: int | None = None

    name: ClassVar[str]
    """The algorithm's name in error messages."""
    needs_hidden: ClassVar[bool] = False
    """Whether it compares the model's hidden states."""
    needs_draft: ClassVar[bool] = False
    """Whether it needs a second, smaller model."""
    speculates: ClassVar[bool] = False
    """Whether it may feed the model a position again, with another token."""
    reorders: ClassVar[bool] = False
    """Whether a row may continue another row, so that the cache must be reordered."""
    revises: ClassVar[bool] = False
    """Whether a later step may take back tokens of the result so far."""

    @abc.abstractmethod
    def bind(
        self, batch: Batch, vocab_size: int | None, with_log_probs: bool
    ) -> "Search":
        """Makes the search for `batch`, and does the work that is the same each step.

        Args:
            batch: The result of `Batch.completed`.
            vocab_size: `None` if it is unknown until the first logits.
            with_log_probs: Whether to record the log-probability of each token.
        """

    @property
    def runs_user_code(self) -> bool:
        """Whether a step calls a function that XLA may be unable to compile."""
        return bool(self.hook or self.processors)

    def chain(self, batch: Batch, vocab_size: int | None) -> Chain:
        """Returns the logits processors for the rows of `batch`."""
        inputs = batch.params | batch.tables
        return Chain(
            inputs, self.processors, batch.stop_ids, vocab_size, batch.max_new_tokens
        )

    @abc.abstractmethod
    def shift(self, state: SearchState, by: int) -> SearchState:
        """Moves the state of this search right by `by` positions in its buffers."""

    def step_bytes(self, vocab_size: int) -> int:
        """Estimates the memory that one iteration of the loop takes for each row."""
        return vocab_size * footprint.LOGIT_BYTES

    @property
    def position_bytes(self) -> int:
        """An estimate of the memory that the state takes for each position of a row."""
        return footprint.STATE_BYTES * (1 + (self.top_log_probs or 0))


class DecodeState(NamedTuple):
    """Everything that changes while the loop runs.

    Attributes:
        search: The state of the search.
        cache: The target model's cache.
        draft_cache: The draft model's cache, if there is a draft model.
        draft_index: int32 `[]`, the first position that the draft model has yet to
            predict.
    """

    search: SearchState
    cache: Tree
    draft_cache: Tree = None
    draft_index: Tensor = None


class Search(abc.ABC):
    """A decoding algorithm that is bound to a batch, as pure functions of its state."""

    @abc.abstractmethod
    def init(self, hidden: Tensor | None) -> SearchState:
        """Returns the first state, given the prompts' hidden states `[B, T, size]`."""

    @abc.abstractmethod
    def buffer(self, state: SearchState) -> Tensor:
        """Returns the tokens `[R, T]` to show to the model."""

    @abc.abstractmethod
    def unfinished(self, state: SearchState) -> Tensor:
        """Returns bool `[B * n]`: which parts of the search need another step.

        Each prompt has n parts that end independently, such as samples or beam groups.
        """

    @abc.abstractmethod
    def step(
        self, state: SearchState, logits: Tensor, hidden: Tensor | None
    ) -> tuple[SearchState, Tensor | None]:
        """Takes one step on the model's `logits` `[R, V]` and `hidden` `[R, size]`.

        Returns:
            The next state, and int32 `[R]`: the row that each row continues, or `None`
            if each continues itself.
        """

    @abc.abstractmethod
    def finalize(self, state: SearchState, count: int) -> Hypotheses:
        """Returns `count` sequences for each prompt, even before the search ends."""

    def running(self, state: SearchState) -> Tensor:
        """Returns a bool scalar: whether another step is needed."""
        return ops.any(self.unfinished(state))

    def can_step(self, state: SearchState, model: LanguageModel) -> Tensor:
        """Returns whether another step is needed, and fits in the model's `length`."""
        if model.length is None:
            return self.running(state)
        return ops.logical_and(self.running(state), state.index <= model.length)

    def advance(
        self, models: Sequence[LanguageModel], state: DecodeState
    ) -> DecodeState:
        """Runs one iteration of the loop: a call of the model, and then `step`."""
        model = models[0]
        token_ids = self.buffer(state.search)
        index = state.search.index
        logits, hidden, cache = model.forward(token_ids, state.cache, index)
        search_state, parents = self.step(state.search, logits, hidden)
        if parents is not None:
            cache = model.reorder(cache, parents)
        return state._replace(search=search_state, cache=cache)
