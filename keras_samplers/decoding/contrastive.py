"""Contrastive search: likely tokens whose hidden states differ from the history's."""

import dataclasses
from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.candidates import select
from keras_samplers.decoding.method import Method
from keras_samplers.decoding.sampling import Progress, Sampling, SamplingMethod
from keras_samplers.decoding.search import Outcome, model_log_probs
from keras_samplers.decoding.task import Task, positions
from keras_samplers.logits import blocks
from keras_samplers.logits.controls import Controls
from keras_samplers.logits.scores import BANNED, log_softmax, sanitize, usable
from keras_samplers.logits.truncation import Truncation


@dataclasses.dataclass(repr=False, kw_only=True)
class ContrastiveMethod(Method):
    width: int
    returned: int
    controls: Controls
    temperature: float
    alpha: float
    batch_beams: bool | str
    needs_hidden = reorders = True

    def __repr__(self) -> str:
        return "contrastive search"

    def search(self, task: Task, detailed: bool) -> "ContrastiveSearch":
        return ContrastiveSearch(self, task, detailed)


class Trial(NamedTuple):
    """The k tokens that are on trial for one position. Each field is `[B, k]`."""

    tokens: Tensor  # -1 where there are fewer than k.
    probabilities: Tensor
    log_probs: Tensor | None


class ContrastiveState(NamedTuple):
    index: Tensor  # []
    progress: Progress  # One position behind: that of the trial.
    trial: Trial
    directions: Tensor  # [B, T, width]: the hidden states, as unit vectors.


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


class ContrastiveSearch:
    """Feeds the model k tokens for each prompt, and keeps one.

    The call that shows their hidden states also gives the winner's next logits, so a
    token costs one call on `B * k` rows.
    """

    def __init__(self, method: ContrastiveMethod, task: Task, detailed: bool) -> None:
        self.width = method.width
        self._method = method
        self._task = task
        self._detailed = detailed
        plain = SamplingMethod(Truncation(), 1, method.controls)
        self._writer = Sampling(plain, task, detailed)

    def init(self) -> ContrastiveState:
        task = self._task
        if task.hidden is None or not backend.fits(
            task.hidden, (*task.kept.shape, None)
        ):
            shape = None if task.hidden is None else backend.static_shape(task.hidden)
            raise _no_hidden_states(f"hidden_states shape={shape}")
        progress = self._writer.init()._replace(index=task.start - 1)
        tokens = ops.zeros_like(task.limits)[:, None] + ops.full(
            (self.width,), -1, "int32"
        )
        zeros = ops.zeros_like(tokens, dtype="float32")
        trial = Trial(tokens, zeros, zeros if self._detailed else None)
        return ContrastiveState(task.start, progress, trial, _unit(task.hidden))

    def buffer(self, state: ContrastiveState) -> Tensor:
        tokens = rows.ungroup(state.trial.tokens)[:, None]
        token_ids = rows.repeat(state.progress.sequences.token_ids, self.width)
        slot = ops.logical_and(tokens >= 0, positions(token_ids) == state.index - 1)
        return ops.where(slot, tokens, token_ids)

    def running(self, state: ContrastiveState) -> Tensor:
        return self._writer.running(state.progress)

    def step(
        self, state: ContrastiveState, logits: Tensor, hidden: Tensor | None
    ) -> tuple[ContrastiveState, Tensor]:
        if hidden is None or not backend.fits(
            hidden, (None, state.directions.shape[2])
        ):
            shape = None if hidden is None else backend.static_shape(hidden)
            raise _no_hidden_states(f"a hidden state of shape={shape} from `next`")
        directions = rows.group(_unit(hidden), self.width)  # [B, k, width]
        winner = self._winner(state, directions)
        won, direction = select((state.trial, directions), winner)
        past = self._writer.past(state.progress)
        progress = self._writer.write(state.progress, past, won.tokens, won.log_probs)

        # The given states of the prompt hold up to the first position to fill.
        places = positions(self._task.kept)
        slot = ops.logical_and(places == state.index - 1, places >= self._task.start)
        history = ops.where(slot[..., None], direction[:, None], state.directions)

        parents = rows.numbers(winner) * self.width + winner
        trial = self._trial(progress, backend.gather(logits, parents))
        state = ContrastiveState(state.index + 1, progress, trial, history)
        return state, rows.repeat(parents, self.width)

    def finalize(self, state: ContrastiveState, count: int) -> Outcome:
        return rows.repeat(self._writer.finalize(state.progress, 1), count)

    def _winner(self, state: ContrastiveState, directions: Tensor) -> Tensor:
        task, alpha = self._task, self._method.alpha
        cosines = ops.matmul(directions, ops.transpose(state.directions, (0, 2, 1)))
        earlier = ops.logical_and(
            ops.logical_or(task.kept, task.free), positions(task.kept) < state.index - 1
        )
        likeness = ops.max(ops.where(earlier[:, None], cosines, -1.0), axis=-1)
        merits = (1.0 - alpha) * state.trial.probabilities - alpha * likeness
        real = ops.logical_and(state.trial.tokens >= 0, usable(merits))
        return backend.argmax(ops.where(real, merits, BANNED))

    def _trial(self, progress: Progress, logits: Tensor) -> Trial:
        scores = self._writer.process(logits, self._writer.past(progress))
        top, tokens = blocks.top_k(scores, self.width)
        if missing := self.width - tokens.shape[1]:
            top = ops.pad(top, [[0, 0], [0, missing]], constant_values=BANNED)
            tokens = ops.pad(tokens, [[0, 0], [0, missing]])
        real = ops.logical_and(usable(top), self._writer.active(progress)[:, None])
        tokens = ops.where(real, tokens, -1)
        own = log_softmax(sanitize(scores), self._method.temperature, of=top)
        log_probs = model_log_probs(logits, tokens) if self._detailed else None
        return Trial(tokens, ops.exp(own), log_probs)
