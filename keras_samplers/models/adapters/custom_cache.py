"""The adapter for a user's model that has `init_cache` and `call_with_cache`."""

import math

import keras
from keras import ops, tree

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding import footprint, rows
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel, Prediction
from keras_samplers.decoding.next_function import NextFunction, predict
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.decoding.tensor_checks import dtype_of
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.keras_hub.classes import is_hub

_PROBE_ROWS = 3  # The batch size of the trial caches, unlike their lengths of 1 and 2.

_State = tuple[Tree, Tree]  # The model's cache, and the memory of `CacheMethods`.


def offers_cache(model: keras.Model) -> bool:
    """Whether `model` has both methods. A KerasHub task's follow another protocol."""
    methods = (getattr(model, name, None) for name in ("init_cache", "call_with_cache"))
    return all(map(callable, methods)) and not is_hub(model, "Task")


class CacheMethods:
    """Calls the two methods of a causal model.

    A subclass for an encoder-decoder also gives them its *memory*, which is a tree of
    tensors with a row for each sequence. Here that is empty.
    """

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self.context: int | None = getattr(model, "max_sequence_length", None)

    def memory(self, batch: Batch) -> Tree:
        return ()

    def trial_memory(self, num_rows: int) -> Tree:
        return ()

    def init_cache(self, num_rows: int | Tensor, length: int, memory: Tree) -> Tree:
        return backend.user_function(self._model.init_cache)(num_rows, length)

    def call_with_cache(
        self, token_ids: Tensor, cache: Tree, index: Tensor, memory: Tree
    ) -> Tree:
        call_with_cache = backend.user_function(self._model.call_with_cache)
        return call_with_cache(token_ids, cache, index)


class CustomCacheAdapter(Adapter):
    """Runs a model with the cache that the model itself defines.

    It feeds each position once and in order, so the cache may also be recurrent.

    Args:
        methods: The model's `init_cache` and `call_with_cache`.
        uncached: The adapter that it would have without them.
    """

    def __init__(self, methods: CacheMethods, uncached: Adapter) -> None:
        self.methods = methods
        self.vocab_size = uncached.vocab_size
        self.num_input_only_tokens = uncached.num_input_only_tokens
        self.from_logits = uncached.from_logits
        self.seq2seq = uncached.seq2seq
        self.encoder_decoder = uncached.encoder_decoder
        self.context = uncached.context or methods.context

        memory = methods.trial_memory(_PROBE_ROWS)
        short_cache = tree.flatten(self.empty_cache(_PROBE_ROWS, 1, memory))
        long_cache = tree.flatten(self.empty_cache(_PROBE_ROWS, 2, memory))
        shapes = [tuple(leaf.shape) for leaf in short_cache]
        if not shapes or any(shape[:1] != (_PROBE_ROWS,) for shape in shapes):
            raise ValueError(
                "`init_cache` must return tensors with the batch on axis 0. Received: "
                f"shapes={shapes} for batch_size={_PROBE_ROWS}"
            )
        self._first_position_bytes = _bytes_per_row(short_cache)
        self._position_bytes = _bytes_per_row(long_cache) - self._first_position_bytes
        # A tensor that does not grow with the length is a state, which cannot forget.
        pairs = zip(short_cache, long_cache, strict=True)
        self.recurrent = any(short.shape == long.shape for short, long in pairs)

    def empty_cache(self, num_rows: int | Tensor, length: int, memory: Tree) -> Tree:
        cache = self.methods.init_cache(num_rows, length, memory)
        return tree.map_structure(ops.convert_to_tensor, cache)

    @backend.without_autograph
    def next(self, token_ids: Tensor, state: _State, index: Tensor) -> Prediction:
        """Feeds the token before `index`, as a `next` function does."""
        last_tokens = backend.gather(token_ids, index - 1, axis=1)[:, None]
        cache, memory = state
        outputs = self.methods.call_with_cache(last_tokens, cache, index - 1, memory)
        is_pair = isinstance(outputs, tuple | list) and len(outputs) == 2
        output_size = self.vocab_size - self.num_input_only_tokens
        expected_shape = (last_tokens.shape[0], 1, output_size)
        if not (is_pair and backend.matches_shape(outputs[0], expected_shape)):
            shapes = [tuple(getattr(x, "shape", ())) for x in tree.flatten(outputs)]
            raise ValueError(
                f"`call_with_cache` must return logits `[batch, 1, {output_size}]` "
                f"and the cache. Received: shapes={shapes}"
            )
        output, cache = outputs
        output = self.checked_logits(output[:, 0])
        logits = output if self.from_logits else ops.log(output)
        return logits, None, (cache, memory)

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        return _CustomCacheModel(self, batch, length, config)

    def row_bytes(self, length: int, config: SearchConfig) -> int:
        return self._first_position_bytes + self._position_bytes * (length - 1)


def _bytes_per_row(trial_cache: list[Tensor]) -> int:
    total = sum(
        math.prod(leaf.shape) * footprint.cache_bytes(dtype_of(leaf), reorders=True)
        for leaf in trial_cache
    )
    return total // _PROBE_ROWS


class _CustomCacheModel(NextFunction):
    """Such a model, bound to a batch. Its prefill feeds one token at a time."""

    length: int

    def __init__(
        self,
        adapter: CustomCacheAdapter,
        batch: Batch,
        length: int,
        config: SearchConfig,
    ) -> None:
        batch_beams = config.batch_beams is not False
        super().__init__(adapter.next, None, config.rows_per_prompt, batch_beams)
        self.vocab_size = adapter.vocab_size
        self.length = length
        self._adapter = adapter
        self._batch = batch

    def prefill(self) -> tuple[Tree, None]:
        token_ids = self._batch.token_ids

        def feed_token(state: tuple[Tensor, Tree]) -> tuple[Tensor, Tree]:
            index, cache = state
            _, _, cache = predict(self._adapter.next, token_ids, cache, index)
            return index + 1, cache

        memory = self._adapter.methods.memory(self._batch)
        cache = self._adapter.empty_cache(ops.shape(token_ids)[0], self.length, memory)
        _, state = backend.while_loop(
            lambda loop: loop[0] < self._batch.start,
            feed_token,
            (ops.ones((), "int32"), (cache, memory)),
        )
        return rows.repeat(state, self._rows_per_prompt), None

    def reorder(self, cache: _State, parents: Tensor) -> _State:
        """The rows of one prompt have the same memory, so that need not move."""
        model_cache, memory = cache
        return rows.take(model_cache, parents), memory

    def resize(self, cache: _State) -> _State:
        """Takes new positions from `init_cache`, since they need not be zeros."""
        model_cache, memory = cache
        num_rows = tree.flatten(model_cache)[0].shape[0]
        empty_cache = self._adapter.empty_cache(num_rows, self.length, memory)
        return tree.map_structure(_copy_into, empty_cache, model_cache), memory


def _copy_into(destination: Tensor, source: Tensor) -> Tensor:
    """Returns `destination` with as much of `source` as fits at its start."""
    cropped = source[tuple(slice(size) for size in destination.shape)]
    return ops.slice_update(destination, [0] * len(source.shape), cropped)
