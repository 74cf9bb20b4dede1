"""Greedy decoding and ancestral sampling: each row takes one token at a time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import rows
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.calls import arguments
from keras_samplers.decoding.log_probs import LogProbs
from keras_samplers.decoding.result import LENGTH, NO_TOKEN, RUNNING, STOP
from keras_samplers.decoding.search.base import (
    Hypotheses,
    Search,
    SearchConfig,
    Sequences,
)
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.noise import Noise, make_keys
from keras_samplers.logits.truncation import Truncation


@dataclasses.dataclass(frozen=True, kw_only=True)
class SamplingConfig(SearchConfig):
    """Its params are those of `truncation_params`."""

    name = "sampling"

    def bind(
        self, batch: Batch, vocab_size: int | None, with_log_probs: bool
    ) -> "Sampling":
        return Sampling(self, batch, vocab_size, with_log_probs)

    def shift(self, state: "SamplingState", by: int) -> "SamplingState":
        return state.shift(by)

    def chooser(self, truncation: Truncation) -> Callable[..., Tensor]:
        """From processed logits and `Noise` to ids `[R]`, with -1 for no token."""
        if self.hook is None:
            return truncation.sample
        return functools.partial(_ask_hook, self.hook, truncation)


def _ask_hook(hook: Any, truncation: Truncation, logits: Tensor, noise: Any) -> Tensor:
    probabilities = truncation.probabilities(logits)
    ids = ops.convert_to_tensor(backend.user_function(hook)(probabilities))
    if not backend.fits(ids, (logits.shape[0],)):
        raise arguments.wrong_shape("get_next_token()", ids, "`[batch]`")
    possible = ops.max(probabilities, axis=-1) > 0.0
    known = ops.logical_and(ids >= 0, ids < logits.shape[1])
    return ops.where(ops.logical_and(possible, known), ops.cast(ids, "int32"), -1)


class SamplingState(NamedTuple):
    index: Tensor  # []
    sequences: Sequences  # [R, ...]
    reasons: Tensor  # [R]
    processors: Tree  # [R, ...]
    own: Tree = None  # [R, ...]: that of a subclass of `Sampling`.

    def shift(self, by: int) -> "SamplingState":
        return self._replace(index=self.index + by, sequences=self.sequences.shift(by))


class Sampling(Search):
    """Draws independent sequences for each prompt."""

    def __init__(
        self,
        config: SamplingConfig,
        batch: Batch,
        vocab_size: int | None,
        with_log_probs: bool,
    ) -> None:
        samples = config.rows_per_prompt
        self.batch = batch = batch.repeat(samples)
        self.truncation = Truncation(batch.params)
        self.choose = config.chooser(self.truncation)
        self._chain = config.chain(batch, vocab_size)
        self._with_log_probs, self._top = with_log_probs, config.top_log_probs
        self._keys = None
        if batch.seeds is not None and self.truncation.draws:
            self._keys = make_keys(batch.seeds, rows.numbers(batch.seeds) % samples)
            # Not the place in the buffer, so that padding changes no draw.
            self._position_ids = batch.position_ids()

    def init(self, hidden: Tensor | None = None, behind: int = 0) -> SamplingState:
        """It starts `behind` positions before the first to be generated."""
        batch, start = self.batch, self.batch.start - behind
        reasons = ops.cast(
            ops.where(batch.max_new_tokens > 0, RUNNING, LENGTH), "int32"
        )
        sequences = Sequences.of_prompts(batch, self._with_log_probs, self._top)
        context = batch.context(batch.token_ids, start)
        processors = self._chain.init(context, batch.prompts)
        if (ended := self._chain.ends_at_once(processors, context)) is not None:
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
        if not self._chain.changes_logits:
            return logits
        return self._chain.apply(logits, state.processors, self._context(state))

    def noise(self, index: Tensor) -> Noise | None:
        if self._keys is None:
            return None
        return Noise.at(self._keys, backend.gather(self._position_ids, index, axis=1))

    def active(self, state: SamplingState) -> Tensor:
        """bool `[R]`: the rows that take a token at this position."""
        here = self.batch.generates_at(state.index)
        return ops.logical_and(state.reasons == RUNNING, here)

    def log_probs(self, logits: Tensor, tokens: Tensor) -> LogProbs | None:
        if not self._with_log_probs:
            return None
        return rows.map_rows(
            lambda x: x[:, 0], LogProbs.of(logits, tokens[:, None], self._top)
        )

    def write(
        self, state: SamplingState, tokens: Tensor, log_probs: LogProbs | None
    ) -> SamplingState:
        """Moves on by one position. -1 among `tokens` `[R]` is no token."""
        active = self.active(state)
        written = ops.logical_and(active, tokens >= 0)
        context = self._context(state)
        stops = self._chain.stops(tokens[:, None], state.processors, context)[:, 0]
        sequences = state.sequences.extend(state.index, written, tokens, log_probs)
        full = sequences.counts >= self.batch.max_new_tokens
        reasons = ops.where(stops, STOP, ops.cast(full, "int32") * LENGTH)
        reasons = ops.where(tokens < 0, NO_TOKEN, reasons)
        return SamplingState(
            state.index + 1,
            sequences,
            ops.where(active, reasons, state.reasons),
            self._chain.update(
                state.processors,
                tokens,
                written,
                lambda: self.batch.prompt_at(state.index),
            ),
        )

    def _context(self, state: SamplingState) -> Context | Any:
        """`None` if there is no processor to read it."""
        ids = state.sequences.token_ids
        return self.batch.context(ids, state.index) if self._chain else None
