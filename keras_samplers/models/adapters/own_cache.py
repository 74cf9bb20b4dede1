"""A user's model that offers its own cache, by `init_cache` and `call_with_cache`."""

import math
from typing import Any

import keras
from keras import ops, tree

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import footprint, rows
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel
from keras_samplers.decoding.next_function import NextFunction, dtype_of, predict
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.adapters.keras_model import KerasModelAdapter
from keras_samplers.models.hub import is_hub


def offers_cache(model: keras.Model) -> bool:
    methods = (getattr(model, name, None) for name in ("init_cache", "call_with_cache"))
    return all(map(callable, methods)) and not is_hub(model, "Task")


class OwnCacheAdapter(Adapter):
    """Feeds each position once and in order, so the cache may also be recurrent."""

    def __init__(self, model: Any) -> None:
        self._model, plain = model, KerasModelAdapter(model)
        self.vocab_size, self.from_logits = plain.vocab_size, plain.from_logits
        self.context = plain.context or getattr(model, "max_sequence_length", None)
        short, long = (tree.flatten(self.empty_cache(3, n)) for n in (1, 2))
        if not short or any(x.shape[:1] != (3,) for x in short):
            raise ValueError(
                "`init_cache` must return tensors with the batch on axis 0. Received: "
                f"shapes={[tuple(x.shape) for x in short]} for batch_size=3"
            )
        self._row_bytes = [sum(map(_bytes, x)) // 3 for x in (short, long)]
        # A part without a place for each position is a state, which cannot forget.
        pairs = zip(short, long, strict=True)
        self.recurrent = any(x.shape == y.shape for x, y in pairs)

    def empty_cache(self, count: Tensor, length: int) -> Tree:
        cache = backend.user_function(self._model.init_cache)(count, length)
        return tree.map_structure(ops.convert_to_tensor, cache)

    @backend.untouched
    def next(self, token_ids: Tensor, cache: Tree, index: Tensor) -> Any:
        last = backend.gather(token_ids, index - 1, axis=1)[:, None]
        output = backend.user_function(self._model.call_with_cache)(
            last, cache, index - 1
        )
        pair = isinstance(output, tuple | list) and len(output) == 2
        if not (pair and backend.fits(output[0], (last.shape[0], 1, self.vocab_size))):
            shapes = [tuple(getattr(x, "shape", ())) for x in tree.flatten(output)]
            raise ValueError(
                f"`call_with_cache` must return logits `[batch, 1, {self.vocab_size}]` "
                f"and the cache. Received: shapes={shapes}"
            )
        logits = ops.cast(output[0][:, 0], "float32")
        return logits if self.from_logits else ops.log(logits), None, output[1]

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        return _OwnCacheModel(self, batch, length, config)

    def row_bytes(self, length: int, config: SearchConfig) -> int:
        one, two = self._row_bytes
        return one + (two - one) * (length - 1)


def _bytes(x: Tensor) -> int:
    return math.prod(x.shape) * footprint.cache_bytes(dtype_of(x), reorders=True)


class _OwnCacheModel(NextFunction):
    length: int

    def __init__(
        self, adapter: OwnCacheAdapter, batch: Batch, length: int, config: SearchConfig
    ) -> None:
        together = config.batch_beams is not False
        super().__init__(adapter.next, None, config.rows_per_prompt, together)
        self._adapter, self._batch = adapter, batch
        self.vocab_size, self.length = adapter.vocab_size, length

    def prefill(self) -> tuple[Tree, None]:
        batch, adapter = self._batch, self._adapter

        def feed(loop: tuple[Tensor, Tree]) -> tuple[Tensor, Tree]:
            index, cache = loop
            return index + 1, predict(adapter.next, batch.token_ids, cache, index)[2]

        empty = adapter.empty_cache(ops.shape(batch.token_ids)[0], self.length)
        first = ops.ones((), "int32"), empty
        _, cache = backend.while_loop(lambda loop: loop[0] < batch.start, feed, first)
        return rows.repeat(cache, self._rows_per_prompt), None

    def resize(self, cache: Tree) -> Tree:
        """What is new comes from an empty cache, which need not be of zeros."""
        count = tree.flatten(cache)[0].shape[0]
        empty = self._adapter.empty_cache(count, self.length)
        return tree.map_structure(_written_into, empty, cache)


def _written_into(empty: Tensor, x: Tensor) -> Tensor:
    fitting = x[tuple(slice(size) for size in empty.shape)]
    return ops.slice_update(empty, [0] * len(x.shape), fitting)
