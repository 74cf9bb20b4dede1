"""Beam search with a pool of finished hypotheses, in one group or several.

The rules are those of Transformers. The "gnmt" length penalty is from Wu et al. 2016,
"Google's Neural Machine Translation System", and the groups are from Vijayakumar et
al. 2018, "Diverse Beam Search".
"""

import dataclasses
from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import footprint, rows
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.log_probs import LogProbs
from keras_samplers.decoding.result import LENGTH, NO_TOKEN, RUNNING, STOP
from keras_samplers.decoding.search.base import (
    Hypotheses,
    Search,
    SearchConfig,
    Sequences,
)
from keras_samplers.decoding.search.candidates import (
    Beams,
    Candidates,
    Expander,
    select,
)
from keras_samplers.logits.params import column
from keras_samplers.logits.scores import BANNED, usable


@dataclasses.dataclass(frozen=True, kw_only=True)
class BeamConfig(SearchConfig):
    """Its params: `inverse_temperature`, `length_penalty` and `diversity_penalty`."""

    length_normalization: str
    early_stopping: bool | str
    return_all_beams: bool
    renormalize: bool
    num_groups: int = 1

    name = "beam search"
    reorders = revises = True

    def bind(
        self, batch: Batch, vocab_size: int | None, with_log_probs: bool
    ) -> "BeamSearch":
        return BeamSearch(self, batch, vocab_size, with_log_probs)

    def shift(self, state: "BeamState", by: int) -> "BeamState":
        pool = state.finished.sequences.shift(by)
        return state._replace(
            index=state.index + by,
            live=state.live.shift(by),
            finished=state.finished._replace(sequences=pool),
        )

    def step_bytes(self, vocab_size: int) -> int:
        candidates = min(self.rows_per_prompt // self.num_groups, vocab_size)
        return super().step_bytes(vocab_size) + candidates * footprint.CANDIDATE_BYTES


class BeamState(NamedTuple):
    """K live and K finished hypotheses per row, best first; empty ones score -inf.

    Each group of a prompt is a row of its own, and K is the size of a group.
    """

    index: Tensor  # []
    open: Tensor  # bool [B]: whether the row's pool can still improve.
    live: Sequences  # [B, K, ...]
    live_sums: Tensor  # [B, K]: summed log-probabilities.
    processors: Tree  # [B * K, ...]: their state in each live beam.
    finished: Hypotheses  # [B, K, ...]


def _join(first: Hypotheses, second: Hypotheses) -> Hypotheses:
    return rows.map_rows(lambda *xs: ops.concatenate(xs, axis=1), first, second)


def _best(hypotheses: Hypotheses, count: int) -> Hypotheses:
    """Each row's `count` best. Equals stay in their order."""
    return select(hypotheses, backend.top_k(hypotheses.scores, count)[1])


class BeamSearch(Search):
    """Keeps the K likeliest continuations of each prompt.

    A step costs one log-sum-exp and one blockwise top-k over `[B * K, V]`. All else
    works on the few candidates of each beam that can matter.
    """

    def __init__(
        self,
        config: BeamConfig,
        batch: Batch,
        vocab_size: int | None,
        with_log_probs: bool,
    ) -> None:
        groups = config.num_groups
        self._config, self._with_log_probs = config, with_log_probs
        self._size = size = config.rows_per_prompt // groups
        self._batch = batch.repeat(groups)
        self._beam_batch = self._batch.repeat(size)
        self._chain = chain = config.chain(self._beam_batch, vocab_size)
        one_group = self._beam_batch
        if groups > 1:
            one_group = batch.repeat(size)
            chain = config.chain(one_group, vocab_size)
        scale = column(one_group.params, "inverse_temperature")
        self._expander = Expander(chain, scale, size, config.renormalize)
        self._diversity_penalty = column(one_group.params, "diversity_penalty")
        self._length_penalty = column(self._batch.params, "length_penalty")

    def init(self, hidden: Tensor | None) -> BeamState:
        batch, beams, size = self._batch, self._beam_batch, self._size
        top = self._config.top_log_probs
        live = rows.group(Sequences.of_prompts(beams, self._with_log_probs, top), size)
        context = beams.context(beams.token_ids, batch.start)
        processors = self._chain.init(context, beams.prompts)
        is_open, reasons = batch.max_new_tokens > 0, live.counts + LENGTH
        if (ended := self._chain.ends_at_once(processors, context)) is not None:
            ended = rows.group(ended, size)
            is_open = ops.logical_and(is_open, ops.logical_not(ended[:, 0]))
            reasons = ops.where(ended, STOP, reasons)
        # Only one beam is real at first, or all would find the same tokens.
        first = backend.arange(size)[None] == 0
        zeros = ops.zeros_like(live.counts, dtype="float32")
        # A prompt with no room to grow is its own finished hypothesis, once.
        leads = rows.numbers(is_open) % self._config.num_groups == 0
        whole = ops.logical_and(leads, ops.logical_not(is_open))[:, None]
        whole = ops.logical_and(first, whole)
        scores = ops.where(whole, zeros, BANNED)
        reasons = ops.where(whole, reasons, NO_TOKEN)
        finished = Hypotheses(live, reasons, scores, scores)
        live_sums = ops.where(first, zeros, BANNED)
        return BeamState(batch.start, is_open, live, live_sums, processors, finished)

    def buffer(self, state: BeamState) -> Tensor:
        return rows.ungroup(state.live.token_ids)

    def unfinished(self, state: BeamState) -> Tensor:
        return state.open

    def step(
        self, state: BeamState, logits: Tensor, hidden: Tensor | None
    ) -> tuple[BeamState, Tensor]:
        size, index = self._size, state.index
        active = ops.logical_and(state.open, self._batch.generates_at(index))[:, None]
        found = self._candidates(state, logits, active)
        if self._with_log_probs:
            count = found.tokens.shape[1]
            by_beam = ops.reshape(found.tokens, (-1, count // size))
            own = rows.map_rows(
                lambda x: ops.reshape(x, (-1, count, *x.shape[2:])),
                LogProbs.of(logits, by_beam, self._config.top_log_probs),
            )
            found = found._replace(log_probs=own)
        finished = self._finish(state, found.best(size), active)
        chosen = found.best_unfinished(size)

        # An empty beam may point past the vocabulary, which the model must not see.
        tokens = ops.where(usable(chosen.sums), chosen.tokens, chosen.tokens[:, :1])
        beams = ops.where(active, chosen.beams, backend.arange(size))
        grows = ops.logical_and(active, usable(chosen.sums[:, :1]))
        live = select(state.live, beams).extend(index, grows, tokens, chosen.log_probs)
        live_sums = ops.where(active, chosen.sums, state.live_sums)
        parents = rows.ungroup(rows.numbers(beams)[:, None] * size + beams)
        processors = self._chain.update(
            rows.take(state.processors, parents),
            rows.ungroup(tokens),
            rows.repeat(grows[:, 0], size),
            lambda: self._beam_batch.prompt_at(index),
        )

        still_open = self._can_improve(live_sums[:, :1], live.counts[:, :1], finished)
        is_open = ops.where(active[:, 0], still_open[:, 0], state.open)
        state = BeamState(index + 1, is_open, live, live_sums, processors, finished)
        return state, parents

    def finalize(self, state: BeamState, count: int) -> Hypotheses:
        """The best of all groups. Where a row is still open, its live beams compete."""
        sums = ops.where(state.open[:, None], state.live_sums, BANNED)
        reasons = ops.zeros_like(state.live.counts) + RUNNING
        live = Hypotheses(
            state.live, reasons, self._score(sums, state.live.counts), sums
        )
        # Among empty slots the pool's come first, and they read `NO_TOKEN`.
        pools = (
            rows.group(rows.ungroup(x), self._config.rows_per_prompt)
            for x in (state.finished, live)
        )
        return rows.ungroup(_best(_join(*pools), count))

    def _candidates(
        self, state: BeamState, logits: Tensor, active: Tensor
    ) -> Candidates:
        context: Tree = None
        if self._chain:
            context = self._beam_batch.context(self.buffer(state), state.index)
        beams = Beams(logits, rows.ungroup(state.live_sums), state.processors, context)
        if (groups := self._config.num_groups) == 1:
            return self._expander.expand(beams)
        penalty = 0.0 if self._diversity_penalty is None else self._diversity_penalty
        counted = rows.group(active[:, 0], groups)
        return self._expander.expand_groups(beams, penalty, counted)

    def _finish(self, state: BeamState, top: Candidates, active: Tensor) -> Hypotheses:
        """The pool, with those of the K best candidates that end here."""
        real = ops.logical_and(active, usable(top.sums))
        sequences = select(state.live, top.beams).extend(
            state.index, real, top.tokens, top.log_probs
        )
        at_limit = sequences.counts >= self._batch.max_new_tokens[:, None]
        ended = ops.logical_and(real, ops.logical_or(top.stops, at_limit))
        sums = ops.where(ended, top.sums, BANNED)
        reasons = ops.where(top.stops, STOP, ops.zeros_like(top.tokens) + LENGTH)
        scores = self._score(sums, sequences.counts)
        newcomers = Hypotheses(sequences, reasons, scores, sums)
        return _best(_join(state.finished, newcomers), self._size)

    def _score(self, sums: Tensor, counts: Tensor) -> Tensor:
        """Summed log-probabilities `[B, n]`, normalised for `counts` new tokens."""
        if self._length_penalty is None:
            return sums
        length = ops.cast(ops.maximum(counts, 1), "float32")
        if self._config.length_normalization == "gnmt":
            length = (5.0 + length) / 6.0
        return ops.where(usable(sums), sums / length**self._length_penalty, BANNED)

    def _can_improve(
        self, best: Tensor, counts: Tensor, finished: Hypotheses
    ) -> Tensor:
        """Whether each row's `best` live sum `[B, 1]` can still improve on its pool."""
        early_stopping, limits = self._config.early_stopping, self._batch.max_new_tokens
        alive = ops.logical_and(usable(best), counts < limits[:, None])
        worst = ops.min(finished.scores, axis=-1, keepdims=True)
        improves = ops.logical_not(usable(worst))
        if early_stopping is not True:
            if early_stopping == "never" and self._length_penalty is not None:
                counts = ops.where(self._length_penalty > 0.0, limits[:, None], counts)
            improves = ops.logical_or(improves, self._score(best, counts) > worst)
        return ops.logical_and(alive, improves)
