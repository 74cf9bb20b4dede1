"""`Generator.score`: the log-probabilities that a model gives to known continuations.

Pairs of similar length run together, with a bounded number of logits at a time.
"""

import collections
import math
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.arguments import checks
from keras_samplers.backend import Mode
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding import teacher_forcing
from keras_samplers.decoding.batch import Batch, to_tensors
from keras_samplers.decoding.buckets import fine_bucket
from keras_samplers.decoding.log_probs import LogProbs
from keras_samplers.decoding.search.sampling import SamplingConfig
from keras_samplers.generation import source_layout
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.adapters.ensemble import EnsembleAdapter
from keras_samplers.models.adapters.fast_path import FastAdapter, FastModel
from keras_samplers.models.pipeline import Pipeline
from keras_samplers.text import score_inputs
from keras_samplers.text.chat.options import ChatOptions
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec, Shape
from keras_samplers.text.prompt_batch import (
    SOURCE_FLOATS,
    SOURCE_MASK,
    PromptBatch,
    mask_ends,
    resize,
)

_ONE_ROW = SamplingConfig(rows_per_prompt=1, num_return_sequences=1)
# How many tokens a batch holds, unless the user gives a `batch_size`.
_CPU_BATCH_TOKENS = 512
_ACCELERATOR_BATCH_TOKENS = 8192
_FLOAT_SOURCE_TOKENS = 256  # The most that a source of floats counts for.
# The most logits to compute at once, if the model can give a part of them.
_MAX_LOGITS = 2**24
# How many positions attend at once, which bounds the size of the attention scores.
_ATTENTION_CHUNK = 256


def score(
    pipeline: Pipeline,
    prompts: object,
    continuations: object,
    batch_size: object,
    per_token: object,
    chat: ChatOptions,
) -> np.float32 | np.ndarray | list[np.ndarray]:
    """Implements `Generator.score`, which describes the arguments and the result."""
    max_pairs = checks.optional_integer("batch_size", batch_size, 1)
    per_token = checks.flag("per_token", per_token)
    adapter = pipeline.adapter
    sequences, starts, single = score_inputs.read(
        prompts, continuations, adapter, pipeline.tokenizer, chat
    )
    ends = sequences.lengths
    token_log_probs = [np.zeros(0, "float32")] * len(sequences)
    shapes = source_layout.batch_shapes(sequences, adapter.encoder_decoder)
    for indices in _batches(sequences, starts, shapes, max_pairs):
        batch = sequences.take(indices) if sequences.divisible else sequences
        log_probs = _BatchScorer(pipeline, batch, starts[indices]).log_probs(adapter)
        for i, row in zip(indices, log_probs, strict=False):  # It may have filler rows.
            token_log_probs[i] = row[starts[i] : ends[i]].copy()
    if adapter.compute_dtype == "float16":
        _warn_of_overflow(token_log_probs)
    if per_token:
        return token_log_probs[0] if single else token_log_probs
    sums = np.array([row.sum() for row in token_log_probs], "float32")
    return sums[0] if single else sums


def _warn_of_overflow(token_log_probs: list[np.ndarray]) -> None:
    if pairs := [i for i, row in enumerate(token_log_probs) if np.isinf(row).any()]:
        warnings.warn(
            f"The pairs {pairs[:10]} score -inf, as they do where float16 overflows. "
            "Load the model in bfloat16 or float32.",
            stacklevel=4,
        )


def _batches(
    sequences: PromptBatch,
    starts: np.ndarray,
    source_shapes: list[Shape],
    batch_size: int | None,
) -> Iterator[np.ndarray]:
    """Yields the indices of each batch's pairs, the longest pairs first.

    It leaves out the pairs whose continuation is empty. The pairs of a batch have the
    same one of `source_shapes`.
    """
    if not sequences.divisible:
        yield np.arange(len(sequences))
        return
    sizes = sequences.lengths
    ends = sequences.lengths
    if SOURCE_MASK in sequences.model_inputs:
        sizes = sizes + mask_ends(sequences.model_inputs[SOURCE_MASK] > 0)
    elif SOURCE_FLOATS in sequences.model_inputs:
        sizes = sizes + [min(shape[0], _FLOAT_SOURCE_TOKENS) for shape in source_shapes]
    by_shape = collections.defaultdict(list)
    for i in np.argsort(-sizes, kind="stable"):
        if ends[i] > starts[i]:
            by_shape[source_shapes[i]].append(i)
    on_accelerator = backend.has_accelerator()
    max_tokens = _ACCELERATOR_BATCH_TOKENS if on_accelerator else _CPU_BATCH_TOKENS
    for waiting in map(np.array, by_shape.values()):
        while len(waiting):
            count = batch_size or max(max_tokens // sizes[waiting[0]], 1)
            yield waiting[:count]
            waiting = waiting[count:]


class _BatchScorer:
    """Scores one batch of pairs, in the way that suits each kind of model.

    Args:
        pipeline: The model, its programs and its mode.
        sequences: Each prompt, followed by its continuation.
        starts: int `[B]`, the position at which each continuation begins.
    """

    def __init__(
        self, pipeline: Pipeline, sequences: PromptBatch, starts: np.ndarray
    ) -> None:
        self._pipeline = pipeline
        self._sequences = sequences
        self._starts = starts
        self._program = pipeline.models.programs.get(_ONE_ROW, "score")

    def log_probs(self, adapter: Adapter) -> np.ndarray:
        """`[B, T]`: the log-probability of each token, at least in the continuations.

        It may have more rows and positions than the pairs have. Ignore those.
        """
        if isinstance(adapter, EnsembleAdapter):
            return self._ensemble_log_probs(adapter)
        fast = isinstance(adapter, FastAdapter) and not self._sequences.fixed
        # Over whole sequences, the matrix products take far longer than dispatching
        # each op, so tracing would not pay.
        auto_mode = Mode.EAGER if fast and backend.NAME != "jax" else Mode.GRAPH
        mode = backend.effective_mode(self._pipeline.mode or auto_mode)
        batch = self._padded_batch(adapter, use_buckets=backend.compiles(mode))
        count, length = batch.token_ids.shape
        self._pipeline.models.check_memory(_ONE_ROW, count, length, length, length)
        if isinstance(adapter, FastAdapter) and fast:
            return self._fast_path_log_probs(adapter, batch, mode)
        end = np.int32(self._sequences.lengths.max())
        window = _window_size(adapter, count, length)
        log_probs = self._run(_teacher_force, adapter, mode, batch, end, window)
        return ops.convert_to_numpy(log_probs)

    def _ensemble_log_probs(self, adapter: EnsembleAdapter) -> np.ndarray:
        """The log of the weighted mean of the members' probabilities."""
        count = len(self._sequences)
        end = self._sequences.lengths.max()
        terms = [
            self.log_probs(member)[:count, :end] + np.float32(np.log(weight))
            for member, weight in adapter.weighted_members
        ]
        return np.logaddexp.reduce(terms)

    def _fast_path_log_probs(
        self, adapter: FastAdapter, batch: Batch, mode: Mode
    ) -> np.ndarray:
        """Computes all hidden states, but logits only for the continuations."""
        hidden_states = self._run(_hidden_states, adapter, mode, batch)
        ids = batch.token_ids
        all_positions = np.arange(ids.shape[1])
        after_start = all_positions >= self._starts[:, None]
        before_end = all_positions < self._sequences.lengths[:, None]
        scored = np.argwhere(after_start & before_end)  # [tokens, 2]: row and position.

        log_probs = np.zeros(ids.shape, "float32")
        max_tokens = max(_MAX_LOGITS // adapter.vocab_size, 1)
        for chunk in np.array_split(scored, math.ceil(len(scored) / max_tokens)):
            size = fine_bucket(len(chunk)) if backend.compiles(mode) else len(chunk)
            # `np.resize` fills the bucket by repeating the chunk.
            rows, positions = np.resize(chunk, (size, 2)).astype("int32").T
            # A token is predicted by the hidden state of the position before it.
            state_indices = rows * (ids.shape[1] - 1) + positions - 1
            arguments = (hidden_states, state_indices, ids[rows, positions])
            chunk_log_probs = self._run(_head_log_probs, adapter, mode, *arguments)
            log_probs[rows, positions] = ops.convert_to_numpy(chunk_log_probs)
        return log_probs

    def _padded_batch(self, adapter: Adapter, use_buckets: bool) -> Batch:
        """The pairs as a `Batch` of arrays, whose `start` is the first to be scored."""
        sequences = self._sequences
        if not sequences.fixed:
            round_up = fine_bucket if use_buckets else int
            sequences = _fit_shapes(
                sequences,
                round_up,
                adapter.context,
                self._pipeline.models.encoder_decoder,
            )
        positions = np.arange(sequences.mask.shape[1])
        return Batch(
            token_ids=sequences.token_ids,
            prompt_mask=sequences.mask,
            params={},
            tables={},
            model_inputs=sequences.model_inputs,
            start=np.int32(self._starts.min()),
            generate_mask=positions >= sequences.lengths[:, None],
        )

    def _run(
        self, function: Callable[..., Tensor], adapter: Adapter, mode: Mode, *args: Tree
    ) -> Tensor:
        """Returns `function(adapter, *args)`, which is compiled if `mode` says so."""

        def with_adapter(*args: Tree) -> Tensor:
            with self._pipeline.models.running():
                return function(adapter, *args)

        arguments = to_tensors(args, keep=int | None)
        program_key = (function, id(adapter))
        return self._program.run(program_key, mode, with_adapter, *arguments)


def _fit_shapes(
    sequences: PromptBatch,
    round_up: Callable[[int], int],
    context: int | None,
    spec: EncoderDecoderSpec | None,
) -> PromptBatch:
    """Gives each axis the size that its real tokens need, rounded by `round_up`.

    Rows are added by repeating the first ones. No length goes beyond `context`.
    """
    count = len(sequences)
    sequences = sequences.take(np.resize(np.arange(count), round_up(count)))

    def length_for(mask: np.ndarray) -> int:
        length = round_up(int(mask_ends(mask > 0).max()))
        return min(length, context or length)

    source = sequences.model_inputs
    if spec is not None:
        source = source_layout.lay_out(sequences, spec, context)
    elif source:
        source_length = length_for(source[SOURCE_MASK])
        source = {name: resize(array, source_length) for name, array in source.items()}
    length = length_for(sequences.mask)
    token_ids = resize(sequences.token_ids, length)
    return PromptBatch(token_ids, resize(sequences.mask, length), source)


def _window_size(adapter: Adapter, rows: int, length: int) -> int:
    """How many positions a model that is not on the fast path scores in one call."""
    if adapter.recurrent:
        return 1
    if adapter.reads_whole_buffer:  # It gives all its logits anyway.
        window = length
    else:
        window = _MAX_LOGITS // (rows * adapter.vocab_size)
    return max(min(window, length - 1), 1)


def _hidden_states(adapter: FastAdapter, batch: Batch) -> Tensor:
    """`[B * (T - 1), hidden]`. The last position predicts no token that is scored."""
    batch = adapter.complete_prompts(batch)
    model = FastModel(adapter, batch, batch.token_ids.shape[1] - 1, _ONE_ROW)
    states = model.hidden_states(_ATTENTION_CHUNK)
    return ops.reshape(states, (-1, states.shape[-1]))


def _head_log_probs(
    adapter: FastAdapter, hidden_states: Tensor, indices: Tensor, tokens: Tensor
) -> Tensor:
    """`[N]`: the log-probabilities that the states at `indices` give to `tokens`."""
    logits = adapter.logits(backend.gather(hidden_states, indices))
    return LogProbs.of(logits, tokens[:, None]).chosen[:, 0]


def _teacher_force(adapter: Adapter, batch: Batch, end: Tensor, window: int) -> Tensor:
    """`[B, T]`: feeds the tokens through the model's cache, `window` at a time."""
    model = adapter.bind(batch, batch.token_ids.shape[1], _ONE_ROW)
    return teacher_forcing.log_probs(model, batch, end, window)
