"""Contrastive search: likely tokens whose hidden states differ from the history's.

From Su et al. 2022, "A Contrastive Framework for Neural Text Generation".
"""

import dataclasses
from typing import NamedTuple

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.alignment import shift_axis
from keras_samplers.decoding.batch import Batch, positions
from keras_samplers.decoding.log_probs import LogProbs
from keras_samplers.decoding.search.base import Search, SearchConfig
from keras_samplers.decoding.search.candidates import select
from keras_samplers.decoding.search.sampling import SamplingConfig, SamplingState
from keras_samplers.decoding.search.sequences import Hypotheses
from keras_samplers.logits import blocks
from keras_samplers.logits.params import column
from keras_samplers.logits.scores import BANNED, log_softmax, sanitize, usable


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContrastiveConfig(SearchConfig):
    """Contrastive search among k candidates, where k is `rows_per_prompt`.

    Its params are `inverse_temperature` and `alpha`.
    """

    name = "contrastive search"
    needs_hidden = True
    reorders = True

    def bind(
        self, batch: Batch, vocab_size: int | None, with_log_probs: bool
    ) -> "ContrastiveSearch":
        return ContrastiveSearch(self, batch, vocab_size, with_log_probs)

    def shift(self, state: "ContrastiveState", by: int) -> "ContrastiveState":
        return state._replace(
            index=state.index + by,
            accepted=state.accepted.shift(by),
            directions=shift_axis(state.directions, by, state.directions.shape[1], 1),
        )


class TopTokens(NamedTuple):
    """The k candidates for one position. Each field is `[B, k]`.

    Attributes:
        tokens: Their ids, padded with -1 if fewer than k are possible.
        probabilities: Their probabilities after the processors and the temperature.
        log_probs: Their unprocessed log-probabilities, if those are recorded.
    """

    tokens: Tensor
    probabilities: Tensor
    log_probs: LogProbs | None


class ContrastiveState(NamedTuple):
    """The accepted tokens, and the candidates that the model is to read next.

    Attributes:
        index: int32 `[]`, the position to predict next.
        accepted: The tokens that have won. Its own index is `index - 1`.
        candidates: The tokens that compete for position `index - 1`.
        directions: `[B, T, hidden size]`, the history's hidden states as unit vectors.
    """

    index: Tensor
    accepted: SamplingState
    candidates: TopTokens
    directions: Tensor


def _unit_vectors(x: Tensor) -> Tensor:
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
    """Feeds the model k candidate tokens for each prompt, and keeps one.

    The call that gives their hidden states also gives the winner's next logits, so a
    token costs one call on `B * k` rows.
    """

    def __init__(
        self,
        config: ContrastiveConfig,
        batch: Batch,
        vocab_size: int | None,
        with_log_probs: bool,
    ) -> None:
        self._k = config.rows_per_prompt
        self._batch = batch
        self._with_log_probs = with_log_probs
        self._top_log_probs = config.top_log_probs
        # It runs the processors, writes each winner and ends rows. It never draws.
        self._writer = SamplingConfig(
            rows_per_prompt=1,
            num_return_sequences=1,
            processors=config.processors,
            top_log_probs=config.top_log_probs,
        ).bind(batch, vocab_size, with_log_probs)
        self._alpha = column(batch.params, "alpha")
        self._inverse_temperature = column(batch.params, "inverse_temperature")

    def init(self, hidden: Tensor | None) -> ContrastiveState:
        batch = self._batch
        if hidden is None or not backend.matches_shape(
            hidden, (*batch.prompt_mask.shape, None)
        ):
            shape = None if hidden is None else backend.static_shape(hidden)
            raise _no_hidden_states(f"hidden_states shape={shape}")
        accepted = self._writer.init(behind=1)
        zeros = ops.zeros_like(batch.max_new_tokens)[:, None]
        tokens = zeros + ops.full((self._k,), -1, "int32")
        probabilities = ops.zeros_like(tokens, dtype="float32")
        log_probs = None
        if self._with_log_probs:
            log_probs = LogProbs.zeros(tokens, self._top_log_probs)
        no_candidates = TopTokens(tokens, probabilities, log_probs)
        directions = _unit_vectors(hidden)
        return ContrastiveState(batch.start, accepted, no_candidates, directions)

    def buffer(self, state: ContrastiveState) -> Tensor:
        tokens = rows.ungroup(state.candidates.tokens)[:, None]
        token_ids = rows.repeat(state.accepted.sequences.token_ids, self._k)
        slot = ops.logical_and(tokens >= 0, positions(token_ids) == state.index - 1)
        return ops.where(slot, tokens, token_ids)

    def unfinished(self, state: ContrastiveState) -> Tensor:
        return self._writer.unfinished(state.accepted)

    def step(
        self, state: ContrastiveState, logits: Tensor, hidden: Tensor | None
    ) -> tuple[ContrastiveState, Tensor]:
        hidden_size = state.directions.shape[2]
        if hidden is None or not backend.matches_shape(hidden, (None, hidden_size)):
            shape = None if hidden is None else backend.static_shape(hidden)
            raise _no_hidden_states(f"a hidden state of shape={shape} from `next`")
        directions = rows.group(_unit_vectors(hidden), self._k)  # [B, k, hidden size]
        winner_index = self._winner_index(state, directions)
        winner, direction = select((state.candidates, directions), winner_index)
        accepted = self._writer.write(state.accepted, winner.tokens, winner.log_probs)

        # Before `start`, the history keeps the hidden states from the prefill.
        indices = positions(self._batch.prompt_mask)
        slot = ops.logical_and(indices == state.index - 1, indices >= self._batch.start)
        history = ops.where(slot[..., None], direction[:, None], state.directions)

        parents = rows.numbers(winner_index) * self._k + winner_index
        candidates = self._top_tokens(accepted, backend.gather(logits, parents))
        state = ContrastiveState(state.index + 1, accepted, candidates, history)
        return state, rows.repeat(parents, self._k)

    def finalize(self, state: ContrastiveState, count: int) -> Hypotheses:
        return rows.repeat(self._writer.finalize(state.accepted, 1), count)

    def _winner_index(self, state: ContrastiveState, directions: Tensor) -> Tensor:
        """Returns `[B]`: the candidate that best trades likelihood for novelty."""
        mask = self._batch.token_mask
        alpha = 0.0 if self._alpha is None else self._alpha
        cosines = ops.matmul(directions, ops.transpose(state.directions, (0, 2, 1)))
        earlier = ops.logical_and(mask, positions(mask) < state.index - 1)
        similarity = ops.max(ops.where(earlier[:, None], cosines, -1.0), axis=-1)
        scores = (1.0 - alpha) * state.candidates.probabilities - alpha * similarity
        is_real = ops.logical_and(state.candidates.tokens >= 0, usable(scores))
        return backend.argmax(ops.where(is_real, scores, BANNED))

    def _top_tokens(self, accepted: SamplingState, logits: Tensor) -> TopTokens:
        """Returns the k likeliest tokens under the winner's `logits` `[B, V]`."""
        scores = self._writer.process(logits, accepted)
        top, tokens = blocks.top_k(scores, self._k)
        if missing := self._k - tokens.shape[1]:  # The vocabulary is smaller than k.
            top = ops.pad(top, [[0, 0], [0, missing]], constant_values=BANNED)
            tokens = ops.pad(tokens, [[0, 0], [0, missing]])
        is_real = ops.logical_and(usable(top), self._writer.active(accepted)[:, None])
        tokens = ops.where(is_real, tokens, -1)
        top = log_softmax(sanitize(scores), self._inverse_temperature, of=top)
        log_probs = None
        if self._with_log_probs:
            log_probs = LogProbs.of(logits, tokens, self._top_log_probs)
        return TopTokens(tokens, ops.exp(top), log_probs)
