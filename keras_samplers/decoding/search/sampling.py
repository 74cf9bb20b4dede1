"""Greedy decoding and ancestral sampling: each row takes one token at a time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.datatypes.result import LENGTH, NO_TOKEN, RUNNING, STOP
from keras_samplers.decoding import rows
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.log_probs import LogProbs
from keras_samplers.decoding.search.base import Search, SearchConfig
from keras_samplers.decoding.search.sequences import Hypotheses, Sequences
from keras_samplers.decoding.tensor_checks import wrong_shape
from keras_samplers.logits.noise import Noise, make_keys
from keras_samplers.logits.truncation import Truncation


@dataclasses.dataclass(frozen=True, kw_only=True)
class SamplingConfig(SearchConfig):
    """Greedy decoding or sampling. Its params come from `truncation_params`."""

    name = "sampling"

    def bind(
        self, batch: Batch, vocab_size: int | None, with_log_probs: bool
    ) -> "Sampling":
        return Sampling(self, batch, vocab_size, with_log_probs)

    def shift(self, state: "SamplingState", by: int) -> "SamplingState":
        return state.shift(by)

    def chooser(self, truncation: Truncation) -> Callable[..., Tensor]:
        """Returns the function that chooses each row's token.

        It takes processed logits `[R, V]` and any `Noise`, and returns ids `[R]`, with
        -1 where no token is possible.
        """
        if self.hook is not None:
            return functools.partial(_choose_with_hook, self.hook, truncation)
        if truncation.may_all_be_greedy:
            return truncation.sample_unless_greedy
        return truncation.sample


def _choose_with_hook(
    hook: Callable[[Tensor], Tensor],
    truncation: Truncation,
    logits: Tensor,
    noise: Noise | None,
) -> Tensor:
    """Asks the user's `get_next_token`. An id outside the vocabulary becomes -1."""
    probabilities = truncation.probabilities(logits)
    ids = ops.convert_to_tensor(backend.user_function(hook)(probabilities))
    if not backend.matches_shape(ids, (logits.shape[0],)):
        raise wrong_shape("get_next_token()", ids, "`[batch]`")
    has_any_token = ops.max(probabilities, axis=-1) > 0.0
    in_vocabulary = ops.logical_and(ids >= 0, ids < logits.shape[1])
    is_valid = ops.logical_and(has_any_token, in_vocabulary)
    return ops.where(is_valid, ops.cast(ids, "int32"), -1)


class SamplingState(NamedTuple):
    """The state of R independent sequences.

    Attributes:
        index: int32 `[]`, the position to predict next.
        sequences: `[R, ...]`, the tokens so far.
        reasons: int32 `[R]`, each row's finish reason, or `RUNNING`.
        processors: `[R, ...]`, the processors' state.
        extra: `[R, ...]`, any state that a subclass of `Sampling` adds.
    """

    index: Tensor
    sequences: Sequences
    reasons: Tensor
    processors: Tree
    extra: Tree = None

    def shift(self, by: int) -> "SamplingState":
        """Moves the sequences right by `by` positions."""
        return self._replace(index=self.index + by, sequences=self.sequences.shift(by))


class Sampling(Search):
    """Draws `rows_per_prompt` independent sequences for each prompt.

    Attributes:
        batch: The batch, with a row for each sequence.
        truncation: The temperature and the cuts, such as top-k and top-p.
        choose: The function from `SamplingConfig.chooser`.
        chain: The processors.
    """

    def __init__(
        self,
        config: SamplingConfig,
        batch: Batch,
        vocab_size: int | None,
        with_log_probs: bool,
    ) -> None:
        batch = batch.repeat(config.rows_per_prompt)
        self.batch = batch
        self.truncation = Truncation(batch.params)
        self.choose = config.chooser(self.truncation)
        self.chain = config.chain(batch, vocab_size)
        self._with_log_probs = with_log_probs
        self._top_log_probs = config.top_log_probs
        self._keys = None
        if batch.seeds is not None and self.truncation.draws:
            sample_indices = rows.numbers(batch.seeds) % config.rows_per_prompt
            self._keys = make_keys(batch.seeds, sample_indices)
            # The noise depends on these, so that padding changes no draw.
            self._position_ids = batch.position_ids()

    def init(self, hidden: Tensor | None = None, behind: int = 0) -> SamplingState:
        """Returns the first state, which starts `behind` positions before `start`."""
        batch = self.batch
        start = batch.start - behind
        has_room = batch.max_new_tokens > 0
        reasons = ops.cast(ops.where(has_room, RUNNING, LENGTH), "int32")
        sequences = Sequences.of_prompts(
            batch, self._with_log_probs, self._top_log_probs
        )
        context = batch.context(batch.token_ids, start)
        processors = self.chain.init(context, batch.prompts)
        if (ended := self.chain.ends_at_once(processors, context)) is not None:
            reasons = ops.where(ended, STOP, reasons)
        return SamplingState(start, sequences, reasons, processors)

    def buffer(self, state: SamplingState) -> Tensor:
        return state.sequences.token_ids

    def unfinished(self, state: SamplingState) -> Tensor:
        return state.reasons == RUNNING

    def step(
        self, state: SamplingState, logits: Tensor, hidden: Tensor | None
    ) -> tuple[SamplingState, None]:
        tokens = self.choose(self.process(logits, state), self.noise(state.index))
        return self.write(state, tokens, self.log_probs(logits, tokens)), None

    def finalize(self, state: SamplingState, count: int) -> Hypotheses:
        return Hypotheses(state.sequences, state.reasons)

    def process(self, logits: Tensor, state: SamplingState) -> Tensor:
        """Applies the logits processors to `logits` `[R, V]`."""
        if not self.chain.changes_logits:
            return logits
        return self.chain.apply(logits, state.processors, self._context(state))

    def noise(self, index: Tensor) -> Noise | None:
        """Returns the random numbers for position `index`, or `None` if none draws."""
        if self._keys is None:
            return None
        return Noise.at(self._keys, backend.gather(self._position_ids, index, axis=1))

    def active(self, state: SamplingState) -> Tensor:
        """Returns bool `[R]`: the rows that take a token at this position."""
        generates = self.batch.generates_at(state.index)
        return ops.logical_and(state.reasons == RUNNING, generates)

    def log_probs(self, logits: Tensor, tokens: Tensor) -> LogProbs | None:
        """Returns the log-probabilities of `tokens` `[R]`, if they are recorded."""
        if not self._with_log_probs:
            return None
        log_probs = LogProbs.of(logits, tokens[:, None], self._top_log_probs)
        return rows.map_rows(lambda x: x[:, 0], log_probs)

    def write(
        self, state: SamplingState, tokens: Tensor, log_probs: LogProbs | None
    ) -> SamplingState:
        """Writes `tokens` `[R]` in the active rows, and moves on by one position.

        A token of -1 is not written, and ends its row with `NO_TOKEN`.
        """
        active = self.active(state)
        written = ops.logical_and(active, tokens >= 0)
        context = self._context(state)
        stops = self.chain.stops(tokens[:, None], state.processors, context)[:, 0]
        sequences = state.sequences.extend(state.index, written, tokens, log_probs)
        at_limit = sequences.counts >= self.batch.max_new_tokens
        reasons = ops.where(stops, STOP, ops.cast(at_limit, "int32") * LENGTH)
        reasons = ops.where(tokens < 0, NO_TOKEN, reasons)
        reasons = ops.where(active, reasons, state.reasons)
        processors = self.chain.update(
            state.processors, tokens, written, lambda: self.batch.prompt_at(state.index)
        )
        return SamplingState(state.index + 1, sequences, reasons, processors)

    def _context(self, state: SamplingState) -> Tree:
        """Returns the processors' `Context`, or `None` if there are no processors."""
        if not self.chain:
            return None
        return self.batch.context(state.sequences.token_ids, state.index)
