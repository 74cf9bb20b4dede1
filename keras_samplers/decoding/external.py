"""A search that its caller drives, for a model that lives outside the graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from keras_samplers import _checks, backend
from keras_samplers._checks import complaint
from keras_samplers._typing import Tensor
from keras_samplers.decoding import alignment, arguments, footprint, rows
from keras_samplers.decoding.method import Method
from keras_samplers.decoding.result import Result, map_fields
from keras_samplers.decoding.task import Task

# Runs a function of `(method, *args)` in the sampler's mode.
Run = Callable[..., Any]

_ROUNDING = 64  # Of the buffer's length, so that searches share their traces.


def _step(
    method: Method, task: Task, state: Any, logits: Tensor
) -> tuple[Any, Tensor, Tensor, Tensor]:
    search = method.search(task, True)
    after, parents = search.step(state, ops.cast(logits, "float32"), None)
    tokens = backend.gather(search.buffer(after), state.index, axis=1)
    parents = rows.numbers(tokens) if parents is None else parents
    return after, tokens, parents, search.running(after)


def _result(method: Method, task: Task, state: Any) -> Result:
    outcome = method.search(task, True).finalize(state, method.returned)
    return outcome.to_result(task, method.returned)


def read_prompts(prompts: Any) -> tuple[np.ndarray, np.ndarray]:
    """Ids padded on the right, and the length of each prompt."""
    if backend.is_ragged(prompts):
        prompts = prompts.to_list()
    elif ops.is_tensor(prompts) or hasattr(prompts, "detach"):
        prompts = np.asarray(
            ops.convert_to_numpy(arguments.numeric("prompts", prompts, "ids"))
        )
    if not _checks.is_list(prompts) or any(map(_checks.is_integer, prompts)):
        raise TypeError(complaint("prompts", "a list of lists of token ids", prompts))
    ids, mask = arguments.pad_rows("prompts", prompts)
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
        method: Method,
        run: Run,
        ids: np.ndarray,
        lengths: np.ndarray,
        limits: Tensor,
        stop_ids: Tensor | None,
        seed: Tensor | None,
    ) -> None:
        self._run, self._method, self._width = run, method, method.width
        most = int(ops.max(limits))
        self._length = ids.shape[1] + most
        footprint.check_length(self._length, f"max_new_tokens={most}")
        size = -(-self._length // _ROUNDING) * _ROUNDING
        footprint.check(len(ids), method.width, size, size * footprint.STATE_BYTES)
        # Padded on the left, all prompts get their first token at the first step.
        self._padding = ids.shape[1] - lengths
        buffers = np.pad(ids, [(0, 0), (0, size - ids.shape[1])])
        token_ids, kept = (
            ops.convert_to_tensor(alignment.roll(x, self._padding))
            for x in (buffers, np.arange(size) < lengths[:, None])
        )
        seeds = arguments.row_seeds(seed, kept)
        self._task = Task.build(
            token_ids, kept, max_new_tokens=limits, stop_ids=stop_ids, seeds=seeds
        )
        search = method.search(self._task, True)
        self._state = search.init()
        self._vocab_size: int | None = None
        self.done = not search.running(self._state)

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
        first = self._vocab_size is None
        count = len(self._padding) * (1 if first else self._width)
        logits = arguments.numeric("logits", logits, "numbers")
        if not (backend.fits(logits, (count, self._vocab_size)) and logits.shape[1]):
            expected = f"`[{count}, {self._vocab_size or 'vocabulary'}]` at this step"
            raise arguments.wrong_shape("logits", logits, expected)
        if first:
            row_bytes = self._method.step_bytes(logits.shape[1])
            footprint.check(count, self._width, self._length, row_bytes)
        spread = self._width if first else 1
        self._state, tokens, parents, running = self._run(
            _step, self._task, self._state, rows.repeat(logits, spread)
        )
        self._vocab_size, self.done = logits.shape[1], not running
        tokens, parents = map(ops.convert_to_numpy, (tokens, parents))
        return np.array(tokens), parents // spread

    def result(self) -> Result:
        """The sequences so far. One that has not ended has the finish reason 0."""
        found = map_fields(
            ops.convert_to_numpy, self._run(_result, self._task, self._state)
        )
        return map_fields(
            ops.convert_to_tensor,
            alignment.shift_back(found, self._padding, self._length),
        )
