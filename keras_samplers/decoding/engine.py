"""`Engine`: the one place that joins a search, its models and the loop."""

import functools
from collections.abc import Callable

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel, Prefix
from keras_samplers.decoding.result import Result
from keras_samplers.decoding.search.base import DecodeState, Hypotheses, SearchConfig


class Engine:
    """Decodes one batch. Its methods are pure, and an instance serves one trace.

    A direct call runs `prefill`, `decode` and `result` in one program. `Generator`
    compiles them apart and calls `decode` again and again, as an exported file's
    `step` does. `Sampler.start` has no model, and gives its logits to `feed`.

    Args:
        config: The algorithm.
        batch: A `completed` one.
        models: The model, and then any draft model.
        with_log_probs: Whether to keep the log-probability of each token.
    """

    def __init__(
        self,
        config: SearchConfig,
        batch: Batch,
        *models: LanguageModel,
        with_log_probs: bool = True,
    ) -> None:
        self._config, self._batch, self._models = config, batch, models
        vocab_size = models[0].vocab_size if models else None
        self._search = config.bind(batch, vocab_size, with_log_probs)

    def prefill(self, prefix: Prefix | None = None) -> DecodeState:
        """Reads the prompts. The target model starts after any `prefix`."""
        prefilled = [
            model.prefill() if i or prefix is None else model.prefill_after(prefix)
            for i, model in enumerate(self._models)
        ]
        (cache, hidden), *drafts = prefilled or [(None, None)]
        if self._config.needs_hidden and hidden is not None and self._models[0].length:
            spare = self._batch.token_ids.shape[1] - hidden.shape[1]
            hidden = ops.pad(hidden, [[0, 0], [0, spare], [0, 0]])
        state = DecodeState(self._search.init(hidden), cache)
        if not drafts:
            return state
        return state._replace(draft_cache=drafts[0][0], draft_index=self._batch.start)

    def decode(
        self,
        state: DecodeState,
        max_steps: Tensor = None,
        fewest: Tensor = None,
        step: Callable[[DecodeState], DecodeState] | None = None,
    ) -> DecodeState:
        """Runs the loop until every row has ended, or the models' `length` is full.

        With `max_steps` it also stops once it has passed that many positions, and
        with `fewest`, once fewer prompts than that are unfinished. `step` is a compiled
        form of the method, for a loop that runs in Python.
        """
        search, models, start = self._search, self._models, state.search.index
        for model in models:
            model.prepare()

        def unfinished(state: DecodeState) -> Tensor:
            more = search.can_step(state.search, models[0])
            if fewest is not None:
                count = ops.sum(ops.cast(self.unfinished(state), "int32"))
                more = ops.logical_and(more, count >= fewest)
            if max_steps is None:
                return more
            return ops.logical_and(more, state.search.index - start < max_steps)

        advance = functools.partial(search.advance, models)
        return backend.while_loop(unfinished, step or advance, state)

    def step(self, state: DecodeState) -> DecodeState:
        """One turn of the loop."""
        for model in self._models:
            model.prepare()
        return self._search.advance(self._models, state)

    def feed(
        self, state: DecodeState, logits: Tensor
    ) -> tuple[DecodeState, Tensor, Tensor | None]:
        """One step on the caller's logits: the state, the tokens and their parents."""
        after, parents = self._search.step(state.search, logits, None)
        tokens = backend.gather(self._search.buffer(after), state.search.index, axis=1)
        return DecodeState(after, None), tokens, parents

    def running(self, state: DecodeState) -> Tensor:
        """A scalar: whether any row has yet to end."""
        return self._search.running(state.search)

    def unfinished(self, state: DecodeState) -> Tensor:
        """bool `[B]`: the prompts that have yet to end."""
        parts = self._search.unfinished(state.search)
        return ops.any(ops.reshape(parts, (self._batch.token_ids.shape[0], -1)), -1)

    def hypotheses(self, state: DecodeState, count: int) -> Hypotheses:
        """`count` sequences for each prompt, at any point of the search."""
        return self._search.finalize(state.search, count)

    def result(self, state: DecodeState) -> Result:
        count = self._config.num_return_sequences
        return self.hypotheses(state, count).to_result(self._batch, count)
