"""Beam search with a pool of finished hypotheses."""

import dataclasses
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import rows
from keras_samplers.decoding.method import Method
from keras_samplers.decoding.result import LENGTH, NO_TOKEN, STOP
from keras_samplers.decoding.search import Outcome, Sequences, model_log_probs
from keras_samplers.decoding.task import Task
from keras_samplers.logits import blocks
from keras_samplers.logits.scores import BANNED, log_softmax, sanitize, usable


@dataclasses.dataclass(repr=False, kw_only=True)
class BeamMethod(Method):
    width: int
    returned: int
    temperature: float
    length_penalty: float
    length_normalization: str
    early_stopping: bool | str
    batch_beams: bool | str
    all_beams: bool

    def __repr__(self) -> str:
        return "beam search"

    def search(self, task: Task, detailed: bool) -> "BeamSearch":
        return BeamSearch(self, task, detailed)

    def score(self, sums: Tensor, counts: Tensor) -> Tensor:
        """Summed log-probabilities, normalised for `counts` generated tokens."""
        if self.length_penalty == 0.0:
            return sums
        length = ops.cast(ops.maximum(counts, 1), "float32")
        if self.length_normalization == "gnmt":
            length = (5.0 + length) / 6.0
        return ops.where(usable(sums), sums / length**self.length_penalty, BANNED)


class BeamState(NamedTuple):
    """K live and K finished hypotheses per row, best first; empty ones score -inf."""

    index: Tensor  # []
    open: Tensor  # bool [B]: whether the row's pool can still improve.
    live: Sequences  # [B, K, ...]
    live_sums: Tensor  # [B, K]
    finished: Outcome  # [B, K, ...]


class Candidates(NamedTuple):
    """Ways to extend a row's live beams by a token. Each field is `[B, C]`."""

    sums: Tensor
    beams: Tensor
    tokens: Tensor
    stops: Tensor
    log_probs: Tensor | None


def _select(hypotheses: Tree, places: Tensor) -> Tree:
    return rows.map_rows(lambda x: backend.gather_each(x, places), hypotheses)


def _best(first: Outcome, second: Outcome, count: int) -> Outcome:
    """Each row's `count` best of both. Among equals, `first` comes first."""
    both = rows.map_rows(lambda *xs: ops.concatenate(xs, axis=1), first, second)
    return _select(both, backend.top_k(both.scores, count)[1])


class BeamSearch:
    """Keeps the K likeliest continuations of each prompt.

    A step costs one log-sum-exp and one blockwise top-k over `[B * K, V]`. All else
    works on the few candidates of each beam that can matter.
    """

    def __init__(self, method: BeamMethod, task: Task, detailed: bool) -> None:
        self.width = self._size = method.width
        self._method = method
        self._task = task
        self._detailed = detailed

    def init(self) -> BeamState:
        task, size = self._task, self._size
        prompts = Sequences.of_prompts(task, self._detailed)
        live = rows.group(rows.repeat(prompts, size), size)
        is_open = task.limits > 0
        # Only one beam is real at first, or all would find the same tokens.
        first = np.arange(size)[None] == 0
        zeros = ops.zeros_like(live.counts, dtype="float32")
        # A prompt with no room to grow is its own finished hypothesis.
        whole = ops.logical_and(first, ops.logical_not(is_open)[:, None])
        scores = ops.where(whole, zeros, BANNED)
        reasons = ops.where(whole, LENGTH, live.counts + NO_TOKEN)
        finished = Outcome(live, reasons, scores, scores)
        live_sums = ops.where(first, zeros, BANNED)
        return BeamState(task.start, is_open, live, live_sums, finished)

    def buffer(self, state: BeamState) -> Tensor:
        return rows.ungroup(state.live.token_ids)

    def running(self, state: BeamState) -> Tensor:
        return ops.any(state.open)

    def step(
        self, state: BeamState, logits: Tensor, hidden: Tensor | None
    ) -> tuple[BeamState, Tensor]:
        size = self._size
        active = ops.logical_and(state.open, self._task.is_free(state.index))[:, None]
        candidates = self._candidates(state, logits)
        finished = self._finish(state, candidates, active)

        going_on = ops.where(candidates.stops, BANNED, candidates.sums)
        sums, places = backend.top_k(going_on, size)
        chosen = _select(candidates, places)
        # An empty beam may point past the vocabulary, which the model must not see.
        tokens = ops.where(usable(sums), chosen.tokens, chosen.tokens[:, :1])
        beams = ops.where(active, chosen.beams, np.arange(size, dtype="int32"))
        grows = ops.logical_and(active, usable(sums[:, :1]))
        live = _select(state.live, beams).extend(
            state.index, grows, tokens, chosen.log_probs
        )
        live_sums = ops.where(active, sums, state.live_sums)

        still_open = self._can_improve(live_sums[:, 0], live.counts[:, 0], finished)
        is_open = ops.where(active[:, 0], still_open, state.open)
        parents = rows.numbers(beams)[:, None] * size + beams
        state = BeamState(state.index + 1, is_open, live, live_sums, finished)
        return state, rows.ungroup(parents)

    def finalize(self, state: BeamState, count: int) -> Outcome:
        best = rows.map_rows(lambda x: x[:, :count], state.finished)
        return rows.ungroup(best)

    def _candidates(self, state: BeamState, logits: Tensor) -> Candidates:
        """Enough of each beam's best tokens to leave K that do not stop."""
        task = self._task
        count = self._size + (0 if task.stop_ids is None else task.stop_ids.shape[1])
        scores, tokens = blocks.top_k(logits, count)
        steps = log_softmax(sanitize(logits), self._method.temperature, of=scores)
        log_probs = model_log_probs(logits, tokens) if self._detailed else None
        sums = rows.ungroup(state.live_sums)[:, None] + steps
        beams = ops.zeros_like(tokens) + rows.numbers(tokens)[:, None] % self._size
        return rows.map_rows(
            lambda x: ops.reshape(x, (-1, self._size * tokens.shape[1])),
            Candidates(sums, beams, tokens, task.is_stop(tokens), log_probs),
        )

    def _finish(
        self, state: BeamState, candidates: Candidates, active: Tensor
    ) -> Outcome:
        """The pool, with those of the K best candidates that end here."""
        top = _select(candidates, backend.top_k(candidates.sums, self._size)[1])
        real = ops.logical_and(active, usable(top.sums))
        sequences = _select(state.live, top.beams).extend(
            state.index, real, top.tokens, top.log_probs
        )
        at_limit = sequences.counts >= self._task.limits[:, None]
        ended = ops.logical_and(real, ops.logical_or(top.stops, at_limit))
        sums = ops.where(ended, top.sums, BANNED)
        reasons = ops.where(top.stops, STOP, ops.zeros_like(top.tokens) + LENGTH)
        scores = self._method.score(sums, sequences.counts)
        newcomers = Outcome(sequences, reasons, scores, sums)
        return _best(state.finished, newcomers, self._size)

    def _can_improve(self, best: Tensor, counts: Tensor, finished: Outcome) -> Tensor:
        """Whether each row's `best` live sum, after `counts` tokens, has a future."""
        method, limits = self._method, self._task.limits
        alive = ops.logical_and(usable(best), counts < limits)
        worst = ops.min(finished.scores, axis=-1)
        hopeful = ops.logical_not(usable(worst))
        if method.early_stopping is not True:
            if method.early_stopping == "never" and method.length_penalty > 0.0:
                counts = limits
            hopeful = ops.logical_or(hopeful, method.score(best, counts) > worst)
        return ops.logical_and(alive, hopeful)
