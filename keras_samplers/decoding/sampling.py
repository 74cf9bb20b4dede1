"""Decoding in which each sequence takes one token at a time and never looks back."""

from collections.abc import Callable
from typing import NamedTuple

from keras import ops
from keras.random import SeedGenerator

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding import arguments, rows
from keras_samplers.decoding.method import Method
from keras_samplers.decoding.result import LENGTH, NO_TOKEN, RUNNING, STOP
from keras_samplers.decoding.search import Outcome, Sequences, model_log_probs
from keras_samplers.decoding.task import Task
from keras_samplers.logits.noise import Noise, make_keys
from keras_samplers.logits.truncation import Truncation


class SamplingMethod(Method):
    """Chooses each token from its own distribution.

    Args:
        truncation: That distribution, given the logits.
        samples: Sequences for each prompt.
        seed_generator: The source of a call's seed where none is given.
        hook: The user's way to choose among probabilities, in place of ours.
    """

    def __init__(
        self,
        truncation: Truncation,
        samples: int,
        *,
        seed_generator: SeedGenerator | None = None,
        hook: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.width = self.returned = samples
        self._truncation = truncation
        self._seed_generator = None if truncation.greedy else seed_generator
        self._hook = hook
        self.runs_user_code = hook is not None

    def search(self, task: Task, detailed: bool) -> "Sampling":
        return Sampling(self, task, detailed)

    def seed_words(self, given: Tensor | None) -> Tensor | None:
        if self._seed_generator is None:
            return None
        if given is None:
            return ops.cast(self._seed_generator.next(), "int32")
        return given

    def choose(self, logits: Tensor, noise: Noise | None) -> Tensor:
        """Ids `[R]`, with -1 for no token."""
        if self._hook is None:
            return self._truncation.sample(logits, noise)
        probabilities = self._truncation.probabilities(logits)
        ids = ops.convert_to_tensor(backend.user_function(self._hook)(probabilities))
        if not arguments.fits(ids, (logits.shape[0],)):
            raise arguments.wrong_shape("get_next_token()", ids, "`[batch]`")
        possible = ops.max(probabilities, axis=-1) > 0.0
        known = ops.logical_and(ids >= 0, ids < logits.shape[1])
        return ops.where(ops.logical_and(possible, known), ops.cast(ids, "int32"), -1)

    def sample(
        self, logits: Tensor, history: Tensor | None, seeds: Tensor | None
    ) -> Tensor:
        """One step outside a loop. `history` `[R, H]` is padded with -1."""
        noise = None
        if seeds is not None:
            zeros = ops.zeros_like(seeds[:, 0])
            lengths = zeros if history is None else ops.sum(history >= 0, axis=-1)
            noise = Noise.at(make_keys(seeds, zeros), lengths)
        return self.choose(logits, noise)

    def probabilities(self, logits: Tensor, history: Tensor | None) -> Tensor:
        return self._truncation.probabilities(logits)


class SamplingState(NamedTuple):
    index: Tensor  # []
    sequences: Sequences  # [B * N, ...]
    reasons: Tensor  # [B * N]


class Sampling:
    """Draws independent sequences for each prompt."""

    def __init__(self, method: SamplingMethod, task: Task, detailed: bool) -> None:
        self.width = samples = method.width
        self._method = method
        self._task = task = task.repeat(samples)
        self._detailed = detailed
        self._keys = None
        if task.seeds is not None:
            self._keys = make_keys(task.seeds, rows.numbers(task.seeds) % samples)
            # Not the place in the buffer, so that padding changes no draw.
            self._positions = task.history_lengths()

    def init(self) -> SamplingState:
        task = self._task
        reasons = ops.where(task.limits > 0, RUNNING, LENGTH)
        sequences = Sequences.of_prompts(task, self._detailed)
        return SamplingState(task.start, sequences, ops.cast(reasons, "int32"))

    def buffer(self, state: SamplingState) -> Tensor:
        return state.sequences.token_ids

    def running(self, state: SamplingState) -> Tensor:
        return ops.any(state.reasons == RUNNING)

    def step(
        self, state: SamplingState, logits: Tensor, hidden: Tensor | None
    ) -> tuple[SamplingState, None]:
        task, index = self._task, state.index
        tokens = self._method.choose(logits, self._noise(index))
        log_probs = None
        if self._detailed:
            log_probs = model_log_probs(logits, tokens[:, None])[:, 0]

        active = ops.logical_and(state.reasons == RUNNING, task.is_free(index))
        written = ops.logical_and(active, tokens >= 0)
        sequences = state.sequences.extend(index, written, tokens, log_probs)

        reasons = ops.cast(sequences.counts >= task.limits, "int32") * LENGTH
        if task.stop_ids is not None:
            reasons = ops.where(task.is_stop(tokens), STOP, reasons)
        reasons = ops.where(tokens < 0, NO_TOKEN, reasons)
        reasons = ops.where(active, reasons, state.reasons)
        return SamplingState(index + 1, sequences, reasons), None

    def finalize(self, state: SamplingState, count: int) -> Outcome:
        return Outcome(state.sequences, state.reasons)

    def _noise(self, index: Tensor) -> Noise | None:
        if self._keys is None:
            return None
        return Noise.at(self._keys, backend.gather(self._positions, index, axis=1))
