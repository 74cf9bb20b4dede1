"""`Generator.score`: runs pairs of like length together, with few logits at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops

from keras_samplers import _checks, backend
from keras_samplers._typing import Tensor
from keras_samplers.backend import Mode
from keras_samplers.decoding import teacher_forcing
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.calls.arguments import tensors
from keras_samplers.decoding.log_probs import LogProbs
from keras_samplers.decoding.search.sampling import SamplingConfig
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.adapters.ensemble import EnsembleAdapter
from keras_samplers.models.adapters.fast_path import FastAdapter, FastModel
from keras_samplers.models.adapters.keras_model import KerasModelAdapter
from keras_samplers.models.group import fine_bucket
from keras_samplers.models.prompts import SOURCE_MASK, Prompts, mask_ends, resize
from keras_samplers.models.request import Setup
from keras_samplers.models.text import pairs

_CONFIG = SamplingConfig(rows_per_prompt=1, num_return_sequences=1)
_TOKENS, _ACCELERATOR_TOKENS = 512, 8192  # In a batch, by default.
_LOGITS = 2**24  # The most at a time, where the model can give a part of them.
_CHUNK = 256  # Positions that attend at once, which bounds the attention scores.


def score(
    setup: Setup, prompts: Any, continuations: Any, batch_size: Any, per_token: Any
) -> Any:
    batch_size = _checks.optional_integer("batch_size", batch_size, 1)
    per_token = _checks.flag("per_token", per_token)
    adapter = setup.models.adapters[0]
    whole, starts, single = pairs.read(
        prompts, continuations, adapter, setup.tokenizer, setup.chat_template
    )
    ends, found = whole.lengths, [np.zeros(0, "float32")] * len(whole)
    for numbers in _batches(whole, starts, batch_size):
        own = whole.take(numbers) if whole.divisible else whole
        log_probs = _Pass(setup, own, starts[numbers]).log_probs(adapter)
        for i, row in zip(numbers, log_probs, strict=False):
            found[i] = row[starts[i] : ends[i]].copy()
    answers = found if per_token else np.array([x.sum() for x in found], "float32")
    return answers[0] if single else answers


def _batches(
    whole: Prompts, starts: np.ndarray, batch_size: int | None
) -> Iterator[np.ndarray]:
    """The numbers of the pairs that have something to score, longest first."""
    if not whole.divisible:
        yield np.arange(len(whole))
        return
    sizes, order = whole.lengths, np.flatnonzero(whole.lengths > starts)
    if SOURCE_MASK in whole.model_inputs:
        sizes = sizes + mask_ends(whole.model_inputs[SOURCE_MASK] > 0)
    order = order[np.argsort(-sizes[order], kind="stable")]
    budget = _ACCELERATOR_TOKENS if backend.has_accelerator() else _TOKENS
    while len(order):
        count = batch_size or max(budget // sizes[order[0]], 1)
        yield order[:count]
        order = order[count:]


class _Pass:
    """Some pairs, on their way through a model."""

    def __init__(self, setup: Setup, whole: Prompts, starts: np.ndarray) -> None:
        self._setup, self._whole, self._starts = setup, whole, starts
        self._program = setup.models.programs.get(_CONFIG, "score")

    def log_probs(self, adapter: Adapter) -> np.ndarray:
        """`[B, T]`, with any rows and positions after those of the pairs."""
        if isinstance(adapter, EnsembleAdapter):
            end, count = self._whole.lengths.max(), len(self._whole)
            terms = [
                self.log_probs(member)[:count, :end] + np.float32(np.log(weight))
                for member, weight in adapter.weighted_members
            ]
            return np.logaddexp.reduce(terms)
        fast = isinstance(adapter, FastAdapter) and not self._whole.fixed
        # Whole products dwarf the cost of each op, so tracing would not pay.
        eager = fast and backend.NAME != "jax"
        mode = backend.effective_mode(
            self._setup.mode or (Mode.EAGER if eager else Mode.GRAPH)
        )
        batch = self._batch(adapter, backend.compiles(mode))
        count, length = batch.token_ids.shape
        self._setup.models.check_memory(_CONFIG, count, length, length, length)
        if isinstance(adapter, FastAdapter) and fast:
            return self._by_hidden_states(adapter, batch, mode)
        window = _LOGITS // (count * adapter.vocab_size)
        if isinstance(adapter, KerasModelAdapter):  # It gives all its logits anyway.
            window = length
        end = np.int32(self._whole.lengths.max())
        window = 1 if adapter.recurrent else max(min(window, length - 1), 1)
        found = self._run(_by_windows, adapter, mode, batch, end, window)
        return ops.convert_to_numpy(found)

    def _by_hidden_states(
        self, adapter: FastAdapter, batch: Batch, mode: Mode
    ) -> np.ndarray:
        """Only the positions of the continuations go through the model's head."""
        states = self._run(_hidden_states, adapter, mode, batch)
        ids, found = batch.token_ids, np.zeros(batch.token_ids.shape, "float32")
        places, length = np.arange(ids.shape[1]), ids.shape[1] - 1
        ends = self._whole.lengths[:, None]
        scored = np.argwhere((places >= self._starts[:, None]) & (places < ends))
        most = max(_LOGITS // adapter.vocab_size, 1)
        for part in np.array_split(scored, -(-len(scored) // most)):
            size = fine_bucket(len(part)) if backend.compiles(mode) else len(part)
            row, place = np.resize(part, (size, 2)).astype("int32").T
            arguments = states, row * length + place - 1, ids[row, place]
            own = self._run(_through_head, adapter, mode, *arguments)
            found[row, place] = ops.convert_to_numpy(own)
        return found

    def _batch(self, adapter: Adapter, few_shapes: bool) -> Batch:
        whole, start = self._whole, np.int32(self._starts.min())
        if not whole.fixed:
            rounded = fine_bucket if few_shapes else int
            whole = whole.take(np.resize(np.arange(len(whole)), rounded(len(whole))))

            def cut(arrays: list[np.ndarray], mask: np.ndarray) -> list[np.ndarray]:
                length = rounded(int(mask_ends(mask > 0).max()))
                return [
                    resize(x, min(length, adapter.context or length)) for x in arrays
                ]

            ids, mask = cut([whole.token_ids, whole.mask], whole.mask)
            if source := whole.model_inputs:
                arrays = cut(list(source.values()), source[SOURCE_MASK])
                source = dict(zip(source, arrays, strict=True))
            whole = Prompts(ids, mask, source)
        after = np.arange(whole.mask.shape[1]) >= whole.lengths[:, None]
        return Batch(
            whole.token_ids,
            whole.mask,
            {},
            {},
            whole.model_inputs,
            start,
            generate_mask=after,
        )

    def _run(self, function: Any, adapter: Adapter, mode: Mode, *args: Any) -> Tensor:
        def running(*args: Any) -> Tensor:
            with self._setup.models.running():
                return function(adapter, *args)

        arguments = tensors(args, keep=int | None)
        return self._program.run((function, id(adapter)), mode, running, *arguments)


def _hidden_states(adapter: FastAdapter, batch: Batch) -> Tensor:
    """`[B * (T - 1), size]`. No logits follow from the last token."""
    model = FastModel(adapter, batch, batch.token_ids.shape[1] - 1, _CONFIG)
    states = model.hidden_states(_CHUNK)
    return ops.reshape(states, (-1, states.shape[-1]))


def _through_head(
    adapter: FastAdapter, states: Tensor, places: Tensor, tokens: Tensor
) -> Tensor:
    logits = adapter.logits(backend.gather(states, places))
    return LogProbs.of(logits, tokens[:, None]).own[:, 0]


def _by_windows(adapter: Adapter, batch: Batch, end: Tensor, window: int) -> Tensor:
    if not adapter.exact_prefill:  # So the loop feeds every token.
        if any(0 not in x.shape for x in batch.model_inputs.values()):
            expected = "texts or ids alone, which this model must read one by one"
            raise ValueError(
                _checks.complaint("prompts", expected, sorted(batch.model_inputs))
            )
        nothing = ops.zeros_like(batch.prompt_mask)
        batch = batch._replace(prompt_mask=nothing, start=ops.ones_like(batch.start))
    model = adapter.bind(batch, batch.token_ids.shape[1], _CONFIG)
    return teacher_forcing.log_probs(model, batch, end, window)
