"""Contrastive search: likely tokens whose hidden states differ from the history's.

From Su et al. 2022, "A Contrastive Framework for Neural Text Generation".
"""

import dataclasses
from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.alignment import shift_axis
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.log_probs import LogProbs
from keras_samplers.decoding.search.base import (
    Hypotheses,
    Search,
    SearchConfig,
)
from keras_samplers.decoding.search.candidates import select
from keras_samplers.decoding.search.sampling import SamplingConfig, SamplingState
from keras_samplers.logits import blocks
from keras_samplers.logits.params import column
from keras_samplers.logits.scores import BANNED, log_softmax, sanitize, usable


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContrastiveConfig(SearchConfig):
    """Its params are `inverse_temperature` and `alpha`, and k is `rows_per_prompt`."""

    name = "contrastive search"
    needs_hidden = reorders = True

    def bind(
        self, batch: Batch, vocab_size: int | None, with_log_probs: bool
    ) -> "ContrastiveSearch":
        return ContrastiveSearch(self, batch, vocab_size, with_log_probs)

    def shift(self, state: "ContrastiveState", by: int) -> "ContrastiveState":
        return state._replace(
            index=state.index + by,
            written=state.written.shift(by),
            directions=shift_axis(state.directions, by, state.directions.shape[1], 1),
        )


class TopTokens(NamedTuple):
    """The k candidates for one position. Each field is `[B, k]`."""

    tokens: Tensor  # -1 where there are fewer than k.
    probabilities: Tensor
    log_probs: LogProbs | None


class ContrastiveState(NamedTuple):
    index: Tensor  # []
    written: SamplingState  # One position behind: that of the candidates.
    candidates: TopTokens
    directions: Tensor  # [B, T, hidden size]: the hidden states, as unit vectors.


def _unit(x: Tensor) -> Tensor:
    x = ops.cast(x, "float32")
    norm = ops.sqrt(ops.sum(x * x, axis=-1, keepdims=True))
    return x / ops.maximum(norm, 1e-30)


def _no_hidden_states(received: str) -> ValueError:
    return ValueError(
        "Contrastive search compares hidden states, so the model must give them: "
        "`[batch, length, width]` for the whole buffer, and `[batch, width]` from each "
        f"call of `next`. Received: {received}"
    )


class ContrastiveSearch(Search):
    """Feeds the model k tokens for each prompt, and keeps one.

    The call that shows their hidden states also gives the winner's next logits, so a
    token costs one call on `B * k` rows.
    """

    def __init__(
        self,
        config: ContrastiveConfig,
        batch: Batch,
        vocab_size: int | None,
        with_log_probs: bool,
    ) -> None:
        self._k, self._batch = config.rows_per_prompt, batch
        self._with_log_probs, self._top = with_log_probs, config.top_log_probs
        self._writer = SamplingConfig(
            rows_per_prompt=1,
            num_return_sequences=1,
            processors=config.processors,
            top_log_probs=self._top,
        ).bind(batch, vocab_size, with_log_probs)
        self._alpha = column(batch.params, "alpha")
        self._scale = column(batch.params, "inverse_temperature")

    def init(self, hidden: Tensor | None) -> ContrastiveState:
        batch = self._batch
        if hidden is None or not backend.fits(hidden, (*batch.prompt_mask.shape, None)):
            shape = None if hidden is None else backend.static_shape(hidden)
            raise _no_hidden_states(f"hidden_states shape={shape}")
        written = self._writer.init(behind=1)
        tokens = ops.zeros_like(batch.max_new_tokens)[:, None] + ops.full(
            (self._k,), -1, "int32"
        )
        zeros = ops.zeros_like(tokens, dtype="float32")
        log_probs = LogProbs.zeros(tokens, self._top) if self._with_log_probs else None
        none_yet = TopTokens(tokens, zeros, log_probs)
        return ContrastiveState(batch.start, written, none_yet, _unit(hidden))

    def buffer(self, state: ContrastiveState) -> Tensor:
        tokens = rows.ungroup(state.candidates.tokens)[:, None]
        token_ids = rows.repeat(state.written.sequences.token_ids, self._k)
        slot = ops.logical_and(tokens >= 0, positions(token_ids) == state.index - 1)
        return ops.where(slot, tokens, token_ids)

    def unfinished(self, state: ContrastiveState) -> Tensor:
        return self._writer.unfinished(state.written)

    def step(
        self, state: ContrastiveState, logits: Tensor, hidden: Tensor | None
    ) -> tuple[ContrastiveState, Tensor]:
        if hidden is None or not backend.fits(
            hidden, (None, state.directions.shape[2])
        ):
            shape = None if hidden is None else backend.static_shape(hidden)
            raise _no_hidden_states(f"a hidden state of shape={shape} from `next`")
        directions = rows.group(_unit(hidden), self._k)  # [B, k, hidden size]
        winner = self._winner(state, directions)
        won, direction = select((state.candidates, directions), winner)
        written = self._writer.write(state.written, won.tokens, won.log_probs)

        # The given states of the prompt hold up to the first position to fill.
        places = positions(self._batch.prompt_mask)
        slot = ops.logical_and(places == state.index - 1, places >= self._batch.start)
        history = ops.where(slot[..., None], direction[:, None], state.directions)

        parents = rows.numbers(winner) * self._k + winner
        candidates = self._top_tokens(written, backend.gather(logits, parents))
        state = ContrastiveState(state.index + 1, written, candidates, history)
        return state, rows.repeat(parents, self._k)

    def finalize(self, state: ContrastiveState, count: int) -> Hypotheses:
        return rows.repeat(self._writer.finalize(state.written, 1), count)

    def _winner(self, state: ContrastiveState, directions: Tensor) -> Tensor:
        mask, alpha = (
            self._batch.token_mask,
            0.0 if self._alpha is None else self._alpha,
        )
        cosines = ops.matmul(directions, ops.transpose(state.directions, (0, 2, 1)))
        earlier = ops.logical_and(mask, positions(mask) < state.index - 1)
        similarity = ops.max(ops.where(earlier[:, None], cosines, -1.0), axis=-1)
        scores = (1.0 - alpha) * state.candidates.probabilities - alpha * similarity
        real = ops.logical_and(state.candidates.tokens >= 0, usable(scores))
        return backend.argmax(ops.where(real, scores, BANNED))

    def _top_tokens(self, written: SamplingState, logits: Tensor) -> TopTokens:
        scores = self._writer.process(logits, written)
        top, tokens = blocks.top_k(scores, self._k)
        if missing := self._k - tokens.shape[1]:
            top = ops.pad(top, [[0, 0], [0, missing]], constant_values=BANNED)
            tokens = ops.pad(tokens, [[0, 0], [0, missing]])
        real = ops.logical_and(usable(top), self._writer.active(written)[:, None])
        tokens = ops.where(real, tokens, -1)
        own = log_softmax(sanitize(scores), self._scale, of=top)
        log_probs = (
            LogProbs.of(logits, tokens, self._top) if self._with_log_probs else None
        )
        return TopTokens(tokens, ops.exp(own), log_probs)
