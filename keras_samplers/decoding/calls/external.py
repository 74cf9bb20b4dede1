"""A search that its caller drives, for a model that lives outside the graph."""

import functools
from typing import Any

import numpy as np
from keras import ops

from keras_samplers import _checks, backend
from keras_samplers._arrays import pad_rows
from keras_samplers._checks import complaint
from keras_samplers._typing import Tensor
from keras_samplers.backend import Mode
from keras_samplers.decoding import alignment, footprint, rows
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.calls import arguments, shared
from keras_samplers.decoding.engine import Engine
from keras_samplers.decoding.result import Result, map_fields
from keras_samplers.decoding.search.base import DecodeState, SearchConfig
from keras_samplers.decoding.strategy import Strategy

_ROUNDING = 64  # Of the buffer's length, so that searches share their traces.


def _step(
    config: SearchConfig, batch: Batch, state: DecodeState, logits: Tensor
) -> tuple[DecodeState, Tensor, Tensor, Tensor]:
    engine = Engine(config, batch)
    state, tokens, parents = engine.feed(state, ops.cast(logits, "float32"))
    parents = rows.numbers(tokens) if parents is None else parents
    return state, tokens, parents, engine.running(state)


def _result(config: SearchConfig, batch: Batch, state: DecodeState) -> Result:
    return Engine(config, batch).result(state)


def _read_prompts(prompts: Any) -> tuple[np.ndarray, np.ndarray]:
    """Ids padded on the right, and the length of each prompt."""
    if backend.is_ragged(prompts):
        prompts = prompts.to_list()
    elif ops.is_tensor(prompts) or hasattr(prompts, "detach"):
        prompts = np.asarray(
            ops.convert_to_numpy(arguments.numeric("prompts", prompts, "ids"))
        )
    if not _checks.is_list(prompts) or any(map(_checks.is_integer, prompts)):
        raise TypeError(complaint("prompts", "a list of lists of token ids", prompts))
    ids, mask = pad_rows("prompts", prompts)
    if not (len(mask) and mask.any(axis=1).all()):
        expected = "one or more prompts, each of at least one token"
        raise ValueError(complaint("prompts", expected, prompts))
    return ids, mask.sum(axis=1)


class ExternalSearch:
    """What `Sampler.start` returns.

    Attributes:
        done: Whether every sequence has ended.
    """

    def __init__(
        self,
        strategy: Strategy,
        prompts: Any,
        max_new_tokens: Any,
        stop_token_ids: Any,
        seed: Any,
    ) -> None:
        self._strategy, config = strategy, strategy.config
        if config.needs_hidden:
            raise TypeError(
                "`start` gives a search only logits, and this one needs hidden states "
                f"too; use `decode`. Received: sampler={config.name}"
            )
        ids, lengths = _read_prompts(prompts)
        if (limits := arguments.max_new_tokens(max_new_tokens, len(ids))) is None:
            expected = "an integer, or integers"
            raise TypeError(complaint("max_new_tokens", expected, None))
        most = int(ops.max(limits))
        self._length = ids.shape[1] + most
        footprint.check_length(self._length, f"max_new_tokens={most}")
        size = -(-self._length // _ROUNDING) * _ROUNDING
        row_bytes = size * footprint.STATE_BYTES
        footprint.check(len(ids), config.rows_per_prompt, size, row_bytes)
        # Padded on the left, all prompts get their first token at the first step.
        self._padding = ids.shape[1] - lengths
        buffers = np.pad(ids, [(0, 0), (0, size - ids.shape[1])])
        token_ids, prompt_mask = (
            ops.convert_to_tensor(alignment.roll(x, self._padding))
            for x in (buffers, np.arange(size) < lengths[:, None])
        )
        self._program, self._mode = (
            shared.program(strategy),
            strategy.mode or Mode.GRAPH,
        )
        self._batch = Batch(
            token_ids,
            prompt_mask,
            shared.params(strategy, self._program, self._mode, (_step, *buffers.shape)),
            shared.tables(strategy, self._mode),
            model_inputs={},
            max_new_tokens=limits,
            stop_ids=arguments.stop_ids(stop_token_ids),
            seeds=strategy.seed_words(seed, len(ids)),
        ).completed()
        engine = Engine(config, self._batch)
        self._state = engine.prefill()
        self._vocab_size: int | None = None
        self.done = not engine.running(self._state)

    def _run(self, form: Any, *args: Any) -> Any:
        function = functools.partial(form, self._strategy.config)
        return self._program.run(
            form, self._mode, function, self._batch, self._state, *args
        )

    def step(self, logits: Any) -> tuple[np.ndarray, np.ndarray]:
        """Takes the model's logits for the next position.

        Args:
            logits: `[batch, vocabulary]` at the first step. Later, a row for each of
                the tokens that the last step returned. Those of ended rows are ignored.

        Returns:
            `tokens` to feed to the model, and `beam_indices`: for each, the row of
            `logits` that it continues. Reorder the model's cache by them.
        """
        if self.done:
            raise ValueError(
                "`step` was called after the search had ended: loop `while not "
                "search.done`, then take `search.result()`. Received: done=True"
            )
        config, first = self._strategy.config, self._vocab_size is None
        count = len(self._padding) * (1 if first else config.rows_per_prompt)
        logits = arguments.numeric("logits", logits, "numbers")
        if not (backend.fits(logits, (count, self._vocab_size)) and logits.shape[1]):
            expected = f"`[{count}, {self._vocab_size or 'vocabulary'}]` at this step"
            raise arguments.wrong_shape("logits", logits, expected)
        if first:
            self._strategy.check_ids(logits.shape[1])
            row_bytes = config.step_bytes(logits.shape[1])
            footprint.check(count, config.rows_per_prompt, self._length, row_bytes)
        copies = config.rows_per_prompt if first else 1
        self._state, tokens, parents, running = self._run(
            _step, rows.repeat(logits, copies)
        )
        self._vocab_size, self.done = logits.shape[1], not running
        tokens, parents = map(ops.convert_to_numpy, (tokens, parents))
        return np.array(tokens), parents // copies

    def result(self) -> Result:
        """The sequences so far. One that has not ended has the finish reason 0."""
        found = map_fields(ops.convert_to_numpy, self._run(_result))
        return map_fields(
            ops.convert_to_tensor,
            alignment.shift_back(found, self._padding, self._length),
        )
