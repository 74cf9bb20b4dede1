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
from keras_samplers.decoding.rules import Past, Rules
from keras_samplers.decoding.search import Outcome, Sequences, model_log_probs
from keras_samplers.decoding.task import Task
from keras_samplers.logits.controls import Controls
from keras_samplers.logits.noise import Noise, make_keys
from keras_samplers.logits.processor import Context
from keras_samplers.logits.truncation import Truncation


class SamplingMethod(Method):
    """Chooses each token from its own distribution.

    Args:
        truncation: That distribution, given the logits.
        samples: Sequences for each prompt.
        controls: What changes the logits first.
        seed_generator: The source of a call's seed where none is given.
        hook: The user's way to choose among probabilities, in place of ours.
    """

    def __init__(
        self,
        truncation: Truncation,
        samples: int,
        controls: Controls,
        *,
        seed_generator: SeedGenerator | None = None,
        hook: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.width = self.returned = samples
        self.truncation = truncation
        self._seed_generator = None if truncation.greedy else seed_generator
        self.draws = self._seed_generator is not None
        self.hook = hook
        self.controls = controls

    def search(self, task: Task, detailed: bool) -> "Sampling":
        return Sampling(self, task, detailed)

    def seed_words(self, given: Tensor | None) -> Tensor | None:
        if self._seed_generator is None:
            return None
        if given is None:
            return ops.cast(backend.next_seed(self._seed_generator), "int32")
        return given

    def choose(self, logits: Tensor, noise: Noise | None) -> Tensor:
        """Ids `[R]`, with -1 for no token."""
        if self.hook is None:
            return self.truncation.sample(logits, noise)
        probabilities = self.truncation.probabilities(logits)
        ids = ops.convert_to_tensor(backend.user_function(self.hook)(probabilities))
        if not backend.fits(ids, (logits.shape[0],)):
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
        return self.choose(self._process(logits, history), noise)

    def probabilities(self, logits: Tensor, history: Tensor | None) -> Tensor:
        return self.truncation.probabilities(self._process(logits, history))

    def _process(self, logits: Tensor, history: Tensor | None) -> Tensor:
        self.controls.check_ids(logits.shape[-1])
        if not self.controls.changes_logits:
            return logits
        if history is None:
            history = ops.zeros_like(logits[:, :1], dtype="int32") - 1
        context = Context(ops.maximum(history, 0), history >= 0, history >= 0)
        return self.controls.apply(logits, context, None)


class Progress(NamedTuple):
    index: Tensor  # []
    sequences: Sequences  # [B * N, ...]
    reasons: Tensor  # [B * N]


class Sampling:
    """Draws independent sequences for each prompt."""

    def __init__(self, method: SamplingMethod, task: Task, detailed: bool) -> None:
        self.width = samples = method.width
        self._method = method
        self.task = task = task.repeat(samples)
        self._detailed = detailed
        self._rules = Rules(method.controls, task)
        self.process = self._rules.process
        self._keys = None
        if task.seeds is not None:
            self._keys = make_keys(task.seeds, rows.numbers(task.seeds) % samples)
            # Not the place in the buffer, so that padding changes no draw.
            self._positions = task.history_lengths()

    def init(self) -> Progress:
        task = self.task
        reasons = ops.where(task.limits > 0, RUNNING, LENGTH)
        sequences = Sequences.of_prompts(task, self._detailed)
        return Progress(task.start, sequences, ops.cast(reasons, "int32"))

    def buffer(self, state: Progress) -> Tensor:
        return state.sequences.token_ids

    def running(self, state: Progress) -> Tensor:
        return ops.any(state.reasons == RUNNING)

    def step(
        self, state: Progress, logits: Tensor, hidden: Tensor | None
    ) -> tuple[Progress, None]:
        past = self.past(state)
        tokens = self._method.choose(
            self.process(logits, past), self.noise(state.index)
        )
        return self.write(state, past, tokens, self.log_probs(logits, tokens)), None

    def past(self, state: Progress) -> Past:
        return self._rules.past(state.sequences, state.index)

    def active(self, state: Progress) -> Tensor:
        """bool `[R]`: the rows that take a token at this position."""
        return ops.logical_and(state.reasons == RUNNING, self.task.is_free(state.index))

    def log_probs(self, logits: Tensor, tokens: Tensor) -> Tensor | None:
        return (
            model_log_probs(logits, tokens[:, None])[:, 0] if self._detailed else None
        )

    def write(
        self, state: Progress, past: Past, tokens: Tensor, log_probs: Tensor | None
    ) -> Progress:
        """Moves on by one position. -1 among `tokens` `[R]` is no token."""
        active = self.active(state)
        written = ops.logical_and(active, tokens >= 0)
        stops, automaton = rows.column(self._rules.follow(past, tokens[:, None]), 0)
        sequences = state.sequences.extend(
            state.index, written, tokens, log_probs, automaton
        )
        reasons = ops.cast(sequences.counts >= self.task.limits, "int32") * LENGTH
        reasons = ops.where(tokens < 0, NO_TOKEN, ops.where(stops, STOP, reasons))
        return Progress(
            state.index + 1, sequences, ops.where(active, reasons, state.reasons)
        )

    def finalize(self, state: Progress, count: int) -> Outcome:
        return Outcome(state.sequences, state.reasons)

    def noise(self, index: Tensor) -> Noise | None:
        if self._keys is None:
            return None
        return Noise.at(self._keys, backend.gather(self._positions, index, axis=1))
