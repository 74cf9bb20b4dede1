"""Beam search with a pool of finished hypotheses, in one group or several."""

import dataclasses
from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding import candidates, footprint, rows
from keras_samplers.decoding.candidates import Candidates, select
from keras_samplers.decoding.method import Method
from keras_samplers.decoding.result import LENGTH, NO_TOKEN, RUNNING, STOP
from keras_samplers.decoding.rules import Rules
from keras_samplers.decoding.search import Outcome, Sequences, model_log_probs
from keras_samplers.decoding.task import Task
from keras_samplers.logits.controls import Controls
from keras_samplers.logits.scores import BANNED, usable


@dataclasses.dataclass(repr=False, kw_only=True)
class BeamMethod(Method):
    width: int
    returned: int
    controls: Controls
    temperature: float
    length_penalty: float
    length_normalization: str
    early_stopping: bool | str
    batch_beams: bool | str
    all_beams: bool
    groups: int = 1
    diversity_penalty: float = 0.0
    reorders = revises = True

    def __repr__(self) -> str:
        return "beam search"

    def search(self, task: Task, detailed: bool) -> "BeamSearch":
        return BeamSearch(self, task, detailed)

    def step_bytes(self, vocab_size: int) -> int:
        ways = min(self.width // self.groups, vocab_size)
        return super().step_bytes(vocab_size) + ways * footprint.CANDIDATE_BYTES

    def score(self, sums: Tensor, counts: Tensor) -> Tensor:
        """Summed log-probabilities, normalised for `counts` generated tokens."""
        if self.length_penalty == 0.0:
            return sums
        length = ops.cast(ops.maximum(counts, 1), "float32")
        if self.length_normalization == "gnmt":
            length = (5.0 + length) / 6.0
        return ops.where(usable(sums), sums / length**self.length_penalty, BANNED)


class BeamState(NamedTuple):
    """K live and K finished hypotheses per row, best first; empty ones score -inf.

    Each group of a prompt is a row of its own, and K is the size of a group.
    """

    index: Tensor  # []
    open: Tensor  # bool [B]: whether the row's pool can still improve.
    live: Sequences  # [B, K, ...]
    live_sums: Tensor  # [B, K]
    finished: Outcome  # [B, K, ...]


def _join(first: Outcome, second: Outcome) -> Outcome:
    return rows.map_rows(lambda *xs: ops.concatenate(xs, axis=1), first, second)


def _best(hypotheses: Outcome, count: int) -> Outcome:
    """Each row's `count` best. Equals stay in their order."""
    return select(hypotheses, backend.top_k(hypotheses.scores, count)[1])


class BeamSearch:
    """Keeps the K likeliest continuations of each prompt.

    A step costs one log-sum-exp and one blockwise top-k over `[B * K, V]`. All else
    works on the few candidates of each beam that can matter.
    """

    def __init__(self, method: BeamMethod, task: Task, detailed: bool) -> None:
        self.width = method.width
        self._size = method.width // method.groups
        self._method = method
        self._task = task.repeat(method.groups)
        self._rules = Rules(method.controls, self._task, self._size)
        self._detailed = detailed

    def init(self) -> BeamState:
        task, size = self._task, self._size
        prompts = Sequences.of_prompts(task, self._detailed)
        live = rows.group(rows.repeat(prompts, size), size)
        is_open = task.limits > 0
        # Only one beam is real at first, or all would find the same tokens.
        first = backend.arange(size)[None] == 0
        zeros = ops.zeros_like(live.counts, dtype="float32")
        # A prompt with no room to grow is its own finished hypothesis, once.
        leads = rows.numbers(is_open) % self._method.groups == 0
        whole = ops.logical_and(leads, ops.logical_not(is_open))[:, None]
        whole = ops.logical_and(first, whole)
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
        found = self._candidates(state, logits, active)
        if self._detailed:
            count = found.tokens.shape[1]
            own = model_log_probs(
                logits, ops.reshape(found.tokens, (-1, count // size))
            )
            found = found._replace(log_probs=ops.reshape(own, (-1, count)))
        finished = self._finish(state, found.best(size), active)
        chosen = found.best_going_on(size)

        # An empty beam may point past the vocabulary, which the model must not see.
        tokens = ops.where(usable(chosen.sums), chosen.tokens, chosen.tokens[:, :1])
        beams = ops.where(active, chosen.beams, backend.arange(size))
        grows = ops.logical_and(active, usable(chosen.sums[:, :1]))
        live = select(state.live, beams).extend(
            state.index, grows, tokens, chosen.log_probs, chosen.automaton
        )
        live_sums = ops.where(active, chosen.sums, state.live_sums)

        still_open = self._can_improve(live_sums[:, 0], live.counts[:, 0], finished)
        is_open = ops.where(active[:, 0], still_open, state.open)
        parents = rows.numbers(beams)[:, None] * size + beams
        state = BeamState(state.index + 1, is_open, live, live_sums, finished)
        return state, rows.ungroup(parents)

    def finalize(self, state: BeamState, count: int) -> Outcome:
        """The best of all groups. Where a row is still open, its live beams compete."""
        sums = ops.where(state.open[:, None], state.live_sums, BANNED)
        reasons = ops.zeros_like(state.live.counts) + RUNNING
        live = Outcome(
            state.live, reasons, self._method.score(sums, state.live.counts), sums
        )
        # Among empty slots the pool's come first, and they read `NO_TOKEN`.
        pools = (
            rows.group(rows.ungroup(x), self.width) for x in (state.finished, live)
        )
        return rows.ungroup(_best(_join(*pools), count))

    def _candidates(
        self, state: BeamState, logits: Tensor, active: Tensor
    ) -> Candidates:
        method = self._method
        past = self._rules.past(rows.ungroup(state.live), state.index)
        common = self._rules, logits, state.live_sums, past, method.temperature
        if method.groups == 1:
            return candidates.of_beams(*common)
        counted = rows.group(active[:, 0], method.groups)
        return candidates.of_groups(*common, method.diversity_penalty, counted)

    def _finish(self, state: BeamState, top: Candidates, active: Tensor) -> Outcome:
        """The pool, with those of the K best candidates that end here."""
        real = ops.logical_and(active, usable(top.sums))
        sequences = select(state.live, top.beams).extend(
            state.index, real, top.tokens, top.log_probs, top.automaton
        )
        at_limit = sequences.counts >= self._task.limits[:, None]
        ended = ops.logical_and(real, ops.logical_or(top.stops, at_limit))
        sums = ops.where(ended, top.sums, BANNED)
        reasons = ops.where(top.stops, STOP, ops.zeros_like(top.tokens) + LENGTH)
        scores = self._method.score(sums, sequences.counts)
        newcomers = Outcome(sequences, reasons, scores, sums)
        return _best(_join(state.finished, newcomers), self._size)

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
