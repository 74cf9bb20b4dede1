"""`Engine`: the one place that joins a search, its models and the loop."""

import functools
from collections.abc import Callable

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.datatypes.result import Result
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel, Prefix
from keras_samplers.decoding.search.base import DecodeState, SearchConfig
from keras_samplers.decoding.search.sequences import Hypotheses


class Engine:
    """Decodes one batch. Its methods are pure, and an instance serves one trace.

    A sampler's direct call runs `prefill`, `decode` and `result` in one program.
    `Generator` compiles them separately and calls `decode` repeatedly, as an exported
    file's `step` does. `Sampler.start` has no model, and gives its logits to `feed`.

    Args:
        config: The algorithm.
        batch: A completed batch.
        models: The target model, followed by the draft model if there is one.
        with_log_probs: Whether to record the log-probability of each token.
    """

    def __init__(
        self,
        config: SearchConfig,
        batch: Batch,
        *models: LanguageModel,
        with_log_probs: bool = True,
    ) -> None:
        self._config = config
        self._batch = batch
        self._models = models
        vocab_size = models[0].vocab_size if models else None
        self._search = config.bind(batch, vocab_size, with_log_probs)

    def prefill(self, prefix: Prefix | None = None) -> DecodeState:
        """Reads the prompts, and returns the first state.

        The target model skips any cached `prefix`. A draft model reads it all.
        """
        if not self._models:
            return DecodeState(self._search.init(None), None)
        target, *drafts = self._models
        if prefix is None:
            cache, hidden = target.prefill()
        else:
            cache, hidden = target.prefill_after(prefix)
        draft_cache = drafts[0].prefill()[0] if drafts else None
        if self._config.needs_hidden and hidden is not None and target.length:
            missing = self._batch.token_ids.shape[1] - hidden.shape[1]
            hidden = ops.pad(hidden, [[0, 0], [0, missing], [0, 0]])
        draft_index = self._batch.start if drafts else None
        return DecodeState(self._search.init(hidden), cache, draft_cache, draft_index)

    def decode(
        self,
        state: DecodeState,
        max_steps: Tensor = None,
        min_unfinished: Tensor = None,
        step: Callable[[DecodeState], DecodeState] | None = None,
    ) -> DecodeState:
        """Runs the loop until every row has ended, or the model's `length` is full.

        Args:
            state: The state from `prefill`, or from an earlier `decode`.
            max_steps: Also stop after moving on by this many positions.
            min_unfinished: Also stop once fewer prompts than this are unfinished.
            step: A compiled form of `Engine.step`, for a loop that runs in Python.
        """
        start = state.search.index
        for model in self._models:
            model.prepare()

        def should_continue(state: DecodeState) -> Tensor:
            more = self._search.can_step(state.search, self._models[0])
            if min_unfinished is not None:
                count = ops.sum(ops.cast(self.unfinished(state), "int32"))
                more = ops.logical_and(more, count >= min_unfinished)
            if max_steps is not None:
                more = ops.logical_and(more, state.search.index - start < max_steps)
            return more

        advance = functools.partial(self._search.advance, self._models)
        if step is None and self._steps_are_pure:
            return backend.pure_loop(should_continue, advance, state)
        return backend.while_loop(should_continue, step or advance, state)

    @property
    def _steps_are_pure(self) -> bool:
        if self._config.runs_user_code or self._config.speculates:
            return False
        return all(model.is_pure for model in self._models)

    def step(self, state: DecodeState) -> DecodeState:
        """Runs one iteration of the loop."""
        for model in self._models:
            model.prepare()
        return self._search.advance(self._models, state)

    def feed(
        self, state: DecodeState, logits: Tensor
    ) -> tuple[DecodeState, Tensor, Tensor | None]:
        """Takes one step on the caller's `logits` `[R, V]`.

        Returns:
            The new state, the new tokens `[R]`, and the row that each continues (`None`
            if each row continues itself).
        """
        search_state, parents = self._search.step(state.search, logits, None)
        buffer = self._search.buffer(search_state)
        tokens = backend.gather(buffer, state.search.index, axis=1)
        return DecodeState(search_state, None), tokens, parents

    def running(self, state: DecodeState) -> Tensor:
        """Returns a bool scalar: whether any row has yet to end."""
        return self._search.running(state.search)

    def unfinished(self, state: DecodeState) -> Tensor:
        """Returns bool `[B]`: the prompts that have yet to end."""
        parts = self._search.unfinished(state.search)
        batch_size = self._batch.token_ids.shape[0]
        return ops.any(ops.reshape(parts, (batch_size, -1)), -1)

    def hypotheses(self, state: DecodeState, count: int) -> Hypotheses:
        """Returns `count` sequences for each prompt, at any point of the search."""
        return self._search.finalize(state.search, count)

    def result(self, state: DecodeState) -> Result:
        """Returns `num_return_sequences` sequences for each prompt, as a `Result`."""
        count = self._config.num_return_sequences
        return self.hypotheses(state, count).to_result(self._batch, count)
