"""Beam search with a pool of finished hypotheses, in one group or several.

The rules are those of Transformers. The "gnmt" length penalty is from Wu et al. 2016,
"Google's Neural Machine Translation System", and the groups are from Vijayakumar et
al. 2018, "Diverse Beam Search".
"""

import dataclasses
from typing import NamedTuple

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.datatypes.result import LENGTH, NO_TOKEN, RUNNING, STOP
from keras_samplers.decoding import footprint, rows
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.log_probs import LogProbs
from keras_samplers.decoding.search.base import Search, SearchConfig
from keras_samplers.decoding.search.candidates import (
    BeamExpander,
    Candidates,
    LiveBeams,
    select,
)
from keras_samplers.decoding.search.sequences import Hypotheses, Sequences
from keras_samplers.logits.params import column
from keras_samplers.logits.scores import BANNED, usable


@dataclasses.dataclass(frozen=True, kw_only=True)
class BeamConfig(SearchConfig):
    """Beam search with `rows_per_prompt` beams. `BeamSampler` describes the fields.

    Its params are `inverse_temperature`, `length_penalty` and `diversity_penalty`.
    """

    length_normalization: str
    early_stopping: bool | str
    return_all_beams: bool
    renormalize: bool
    num_groups: int = 1

    name = "beam search"
    reorders = True
    revises = True

    def bind(
        self, batch: Batch, vocab_size: int | None, with_log_probs: bool
    ) -> "BeamSearch":
        return BeamSearch(self, batch, vocab_size, with_log_probs)

    def shift(self, state: "BeamState", by: int) -> "BeamState":
        finished_sequences = state.finished.sequences.shift(by)
        return state._replace(
            index=state.index + by,
            live=state.live.shift(by),
            finished=state.finished._replace(sequences=finished_sequences),
        )

    def step_bytes(self, vocab_size: int) -> int:
        candidates = min(self.rows_per_prompt // self.num_groups, vocab_size)
        return super().step_bytes(vocab_size) + candidates * footprint.CANDIDATE_BYTES


class BeamState(NamedTuple):
    """K live beams and K finished hypotheses for each group, best first.

    Here B counts the groups of all prompts, and K is the size of a group. Plain beam
    search has one group for each prompt. An empty slot has the score -inf.

    Attributes:
        index: int32 `[]`, the position to predict next.
        is_open: bool `[B]`, whether the group's finished hypotheses can still improve.
        live: `[B, K, ...]`, the beams that are still growing.
        live_sums: `[B, K]`, their summed log-probabilities.
        processors: `[B * K, ...]`, the processors' state in each live beam.
        finished: `[B, K, ...]`, the pool of the best hypotheses that have ended.
    """

    index: Tensor
    is_open: Tensor
    live: Sequences
    live_sums: Tensor
    processors: Tree
    finished: Hypotheses


def _concatenate(first: Hypotheses, second: Hypotheses) -> Hypotheses:
    """Joins hypotheses `[B, m, ...]` and `[B, n, ...]` into `[B, m + n, ...]`."""
    return rows.map_rows(lambda *pair: ops.concatenate(pair, axis=1), first, second)


def _best(hypotheses: Hypotheses, count: int) -> Hypotheses:
    """Returns each row's `count` best hypotheses. Ties keep their order."""
    _, indices = backend.top_k(hypotheses.scores, count)
    return select(hypotheses, indices)


class BeamSearch(Search):
    """Keeps the K likeliest continuations of each prompt.

    A step costs one log-sum-exp and one blockwise top-k over `[B * K, V]`. The rest
    works only on the few candidates of each beam that can matter.
    """

    def __init__(
        self,
        config: BeamConfig,
        batch: Batch,
        vocab_size: int | None,
        with_log_probs: bool,
    ) -> None:
        self._config = config
        self._with_log_probs = with_log_probs
        self._group_size = config.rows_per_prompt // config.num_groups
        self._group_batch = batch.repeat(config.num_groups)  # A row for each group.
        self._beam_batch = self._group_batch.repeat(self._group_size)  # For each beam.
        self._chain = config.chain(self._beam_batch, vocab_size)

        # The expander works on one group of each prompt at a time.
        if config.num_groups == 1:
            one_group = self._beam_batch
            one_group_chain = self._chain
        else:
            one_group = batch.repeat(self._group_size)
            one_group_chain = config.chain(one_group, vocab_size)
        self._expander = BeamExpander(
            one_group_chain,
            column(one_group.params, "inverse_temperature"),
            self._group_size,
            config.renormalize,
        )
        self._diversity_penalty = column(one_group.params, "diversity_penalty")
        self._length_penalty = column(self._group_batch.params, "length_penalty")

    def init(self, hidden: Tensor | None) -> BeamState:
        beam_batch = self._beam_batch
        start = beam_batch.start
        prompts = Sequences.of_prompts(
            beam_batch, self._with_log_probs, self._config.top_log_probs
        )
        live = rows.group(prompts, self._group_size)
        context = beam_batch.context(beam_batch.token_ids, start)
        processors = self._chain.init(context, beam_batch.prompts)
        is_open = self._group_batch.max_new_tokens > 0
        reasons = live.counts + LENGTH
        if (ended := self._chain.ends_at_once(processors, context)) is not None:
            ended = rows.group(ended, self._group_size)
            is_open = ops.logical_and(is_open, ops.logical_not(ended[:, 0]))
            reasons = ops.where(ended, STOP, reasons)

        # Only one beam is real at first, or all would find the same tokens.
        is_first_beam = backend.arange(self._group_size)[None] == 0
        zeros = ops.zeros_like(live.counts, dtype="float32")
        # A prompt that cannot grow is itself a finished hypothesis, in one slot only.
        is_first_group = rows.numbers(is_open) % self._config.num_groups == 0
        is_complete = ops.logical_and(is_first_group, ops.logical_not(is_open))[:, None]
        is_complete = ops.logical_and(is_first_beam, is_complete)
        scores = ops.where(is_complete, zeros, BANNED)
        reasons = ops.where(is_complete, reasons, NO_TOKEN)
        finished = Hypotheses(live, reasons, scores, scores)
        live_sums = ops.where(is_first_beam, zeros, BANNED)
        return BeamState(start, is_open, live, live_sums, processors, finished)

    def buffer(self, state: BeamState) -> Tensor:
        return rows.ungroup(state.live.token_ids)

    def unfinished(self, state: BeamState) -> Tensor:
        return state.is_open

    def step(
        self, state: BeamState, logits: Tensor, hidden: Tensor | None
    ) -> tuple[BeamState, Tensor]:
        size = self._group_size
        index = state.index
        generates = self._group_batch.generates_at(index)
        active = ops.logical_and(state.is_open, generates)[:, None]  # [B, 1]
        candidates = self._candidates(state, logits, active)
        if self._with_log_probs:
            log_probs = self._candidate_log_probs(logits, candidates.tokens)
            candidates = candidates._replace(log_probs=log_probs)
        finished = self._update_pool(state, candidates.best(size), active)
        chosen = candidates.best_unfinished(size)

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
        is_open = ops.where(active[:, 0], still_open[:, 0], state.is_open)
        state = BeamState(index + 1, is_open, live, live_sums, processors, finished)
        return state, parents

    def finalize(self, state: BeamState, count: int) -> Hypotheses:
        """Returns each prompt's `count` best hypotheses, over all its beam groups.

        In a group that is still searching, the live beams compete with finished ones.
        """
        sums = ops.where(state.is_open[:, None], state.live_sums, BANNED)
        reasons = ops.zeros_like(state.live.counts) + RUNNING
        scores = self._score(sums, state.live.counts)
        live = Hypotheses(state.live, reasons, scores, sums)

        def by_prompt(by_group: Hypotheses) -> Hypotheses:
            return rows.group(rows.ungroup(by_group), self._config.rows_per_prompt)

        # The pool comes first, so an empty slot of the result reads `NO_TOKEN`.
        hypotheses = _concatenate(by_prompt(state.finished), by_prompt(live))
        return rows.ungroup(_best(hypotheses, count))

    def _candidates(
        self, state: BeamState, logits: Tensor, active: Tensor
    ) -> Candidates:
        context: Tree = None
        if self._chain:
            context = self._beam_batch.context(self.buffer(state), state.index)
        sums = rows.ungroup(state.live_sums)
        beams = LiveBeams(logits, sums, state.processors, context)
        if self._config.num_groups == 1:
            return self._expander.expand(beams)
        penalty = 0.0 if self._diversity_penalty is None else self._diversity_penalty
        active_groups = rows.group(active[:, 0], self._config.num_groups)
        return self._expander.expand_groups(beams, penalty, active_groups)

    def _candidate_log_probs(self, logits: Tensor, tokens: Tensor) -> LogProbs:
        """Returns the unprocessed log-probabilities of the candidates' `[B, C]`."""
        count = tokens.shape[1]
        by_beam = ops.reshape(tokens, (-1, count // self._group_size))
        log_probs = LogProbs.of(logits, by_beam, self._config.top_log_probs)
        return rows.map_rows(
            lambda x: ops.reshape(x, (-1, count, *x.shape[2:])), log_probs
        )

    def _update_pool(
        self, state: BeamState, top: Candidates, active: Tensor
    ) -> Hypotheses:
        """Adds to the pool those of the K `top` candidates that end at this step."""
        is_real = ops.logical_and(active, usable(top.sums))
        sequences = select(state.live, top.beams).extend(
            state.index, is_real, top.tokens, top.log_probs
        )
        at_limit = sequences.counts >= self._group_batch.max_new_tokens[:, None]
        ended = ops.logical_and(is_real, ops.logical_or(top.stops, at_limit))
        sums = ops.where(ended, top.sums, BANNED)
        reasons = ops.where(top.stops, STOP, ops.zeros_like(top.tokens) + LENGTH)
        scores = self._score(sums, sequences.counts)
        newly_finished = Hypotheses(sequences, reasons, scores, sums)
        return _best(_concatenate(state.finished, newly_finished), self._group_size)

    def _score(self, sums: Tensor, counts: Tensor) -> Tensor:
        """Applies the length penalty for `counts` new tokens to `sums` `[B, n]`."""
        if self._length_penalty is None:
            return sums
        length = ops.cast(ops.maximum(counts, 1), "float32")
        if self._config.length_normalization == "gnmt":
            length = (5.0 + length) / 6.0
        return ops.where(usable(sums), sums / length**self._length_penalty, BANNED)

    def _can_improve(
        self, best_sum: Tensor, counts: Tensor, finished: Hypotheses
    ) -> Tensor:
        """Returns bool `[B, 1]`: whether each group's best live beam can join its pool.

        Args:
            best_sum: `[B, 1]`, that beam's summed log-probability.
            counts: `[B, 1]`, the number of tokens that it has generated.
            finished: The pool.
        """
        early_stopping = self._config.early_stopping
        limits = self._group_batch.max_new_tokens[:, None]
        can_grow = ops.logical_and(usable(best_sum), counts < limits)
        worst_score = ops.min(finished.scores, axis=-1, keepdims=True)
        improves = ops.logical_not(usable(worst_score))  # The pool has an empty slot.
        if early_stopping is not True:
            if early_stopping == "never" and self._length_penalty is not None:
                # A positive penalty is kindest to the beam at its greatest length.
                counts = ops.where(self._length_penalty > 0.0, limits, counts)
            beats_worst = self._score(best_sum, counts) > worst_score
            improves = ops.logical_or(improves, beats_worst)
        return ops.logical_and(can_grow, improves)
