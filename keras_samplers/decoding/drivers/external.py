"""`Sampler.start`: a search that its caller drives, for a model outside the graph."""

import functools
import math
from collections.abc import Callable

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.arguments.host_arrays import pad_rows
from keras_samplers.backend import Mode
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.datatypes.result import Result, map_fields
from keras_samplers.decoding import (
    alignment,
    call_arguments,
    footprint,
    rows,
    tensor_checks,
)
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.drivers import shared
from keras_samplers.decoding.engine import Engine
from keras_samplers.decoding.search.base import DecodeState, SearchConfig
from keras_samplers.decoding.strategy import Strategy

# The buffer's length is a multiple of this, so that searches share their programs.
_LENGTH_MULTIPLE = 64


def _step(
    config: SearchConfig, batch: Batch, state: DecodeState, logits: Tensor
) -> tuple[DecodeState, Tensor, Tensor, Tensor]:
    """Returns the new state, the tokens, their parent rows, and whether to go on."""
    engine = Engine(config, batch)
    state, tokens, parents = engine.feed(state, ops.cast(logits, "float32"))
    if parents is None:
        parents = rows.numbers(tokens)
    return state, tokens, parents, engine.running(state)


def _result(config: SearchConfig, batch: Batch, state: DecodeState) -> Result:
    return Engine(config, batch).result(state)


def _read_prompts(prompts: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ids padded on the right, and the length of each prompt."""
    if backend.is_ragged(prompts):
        prompts = prompts.to_list()
    elif ops.is_tensor(prompts) or hasattr(prompts, "detach"):
        tensor = tensor_checks.numeric("prompts", prompts, "ids")
        prompts = np.asarray(ops.convert_to_numpy(tensor))
    if not checks.is_list(prompts) or any(map(checks.is_integer, prompts)):
        raise TypeError(complaint("prompts", "a list of lists of token ids", prompts))
    token_ids, mask = pad_rows("prompts", prompts)
    if not (len(mask) and mask.any(axis=1).all()):
        expected = "one or more prompts, each of at least one token"
        raise ValueError(complaint("prompts", expected, prompts))
    return token_ids, mask.sum(axis=1)


class ExternalSearch:
    """A search that takes the model's logits step by step. `Sampler.start` makes it.

    Attributes:
        done: Whether every sequence has ended.
    """

    def __init__(
        self,
        strategy: Strategy,
        prompts: object,
        max_new_tokens: object,
        stop_token_ids: object,
        seed: object,
    ) -> None:
        self._strategy = strategy
        config = strategy.config
        if config.needs_hidden:
            raise TypeError(
                "`start` gives a search only logits, and this one needs hidden states "
                f"too; use `decode`. Received: sampler={config.name}"
            )
        prompt_ids, prompt_lengths = _read_prompts(prompts)
        batch_size, longest_prompt = prompt_ids.shape
        limits = call_arguments.max_new_tokens(max_new_tokens, batch_size)
        if limits is None:
            expected = "an integer, or integers"
            raise TypeError(complaint("max_new_tokens", expected, None))
        largest_limit = int(ops.max(limits))
        self._length = longest_prompt + largest_limit
        checks.sequence_length(self._length, f"max_new_tokens={largest_limit}")
        buffer_length = math.ceil(self._length / _LENGTH_MULTIPLE) * _LENGTH_MULTIPLE
        row_bytes = buffer_length * footprint.STATE_BYTES
        footprint.check(batch_size, config.rows_per_prompt, buffer_length, row_bytes)

        # With padding on the left, all prompts get their first token at the first step.
        self._padding = longest_prompt - prompt_lengths
        token_ids = np.pad(prompt_ids, [(0, 0), (0, buffer_length - longest_prompt)])
        prompt_mask = np.arange(buffer_length) < prompt_lengths[:, None]
        self._program = shared.program(strategy)
        self._mode = strategy.mode or Mode.GRAPH
        call_key = _step, batch_size, buffer_length
        self._batch = Batch(
            ops.convert_to_tensor(alignment.roll(token_ids, self._padding)),
            ops.convert_to_tensor(alignment.roll(prompt_mask, self._padding)),
            params=shared.params(strategy, self._program, self._mode, call_key),
            tables=shared.tables(strategy, self._mode),
            model_inputs={},
            max_new_tokens=limits,
            stop_ids=call_arguments.stop_ids(stop_token_ids),
            seeds=strategy.seed_words(seed, batch_size),
        ).completed()
        engine = Engine(config, self._batch)
        self._state = engine.prefill()
        self._vocab_size: int | None = None  # Known from the first step on.
        self.done = not engine.running(self._state)

    def step(self, logits: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Takes the model's logits for the next position.

        Args:
            logits: `[batch, vocabulary]` at the first step. Later, a row for each of
                the tokens that the last step returned. Those of ended rows are ignored.

        Returns:
            `tokens` to feed to the model, and `beam_indices`: for each token, the row
            of `logits` that it continues. Reorder the model's cache by them.
        """
        if self.done:
            raise ValueError(
                "`step` was called after the search had ended: loop `while not "
                "search.done`, then take `search.result()`. Received: done=True"
            )
        config = self._strategy.config
        is_first = self._vocab_size is None
        # At the first step, one row of logits stands for all of a prompt's rows.
        copies = config.rows_per_prompt if is_first else 1
        num_rows = len(self._padding) * config.rows_per_prompt // copies
        logits = tensor_checks.numeric("logits", logits, "numbers")
        if not (
            backend.matches_shape(logits, (num_rows, self._vocab_size))
            and logits.shape[1]
        ):
            shape = f"`[{num_rows}, {self._vocab_size or 'vocabulary'}]` at this step"
            raise tensor_checks.wrong_shape("logits", logits, shape)
        vocab_size = logits.shape[1]
        if is_first:
            self._strategy.check_ids(vocab_size)
            row_bytes = config.step_bytes(vocab_size)
            footprint.check(num_rows, config.rows_per_prompt, self._length, row_bytes)
        logits = rows.repeat(logits, copies)
        self._state, tokens, parents, running = self._run(_step, logits)
        self._vocab_size = vocab_size
        self.done = not running
        beam_indices = ops.convert_to_numpy(parents) // copies
        return np.array(ops.convert_to_numpy(tokens)), beam_indices

    def result(self) -> Result:
        """Returns the sequences so far. An unfinished one has the finish reason 0."""
        padded = map_fields(ops.convert_to_numpy, self._run(_result))
        unpadded = alignment.shift_back(padded, self._padding, self._length)
        return map_fields(ops.convert_to_tensor, unpadded)

    def _run(self, function: Callable[..., Tree], *args: Tensor) -> Tree:
        """Runs `_step` or `_result` on the current state, as a shared program."""
        bound = functools.partial(function, self._strategy.config)
        return self._program.run(
            function, self._mode, bound, self._batch, self._state, *args
        )
