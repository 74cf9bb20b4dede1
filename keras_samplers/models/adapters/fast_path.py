"""The fast path, for the models that a `Transformer` describes."""

from typing import Any

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding import footprint, rows
from keras_samplers.decoding.alignment import shift_axis
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel, Prediction, Prefix
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.prompts import SOURCE_IDS, SOURCE_MASK, Prompts
from keras_samplers.models.transformer.kv_cache import KVCache
from keras_samplers.models.transformer.layers import Target, read
from keras_samplers.models.transformer.model import Passes, Rows, Transformer

# Sharing a cache costs each beam a product with every slot, which a copy beats at last.
_MAX_SLOTS = 16
SMALLEST_CHUNK = 16


def _chunk(length: int | Tensor) -> int:
    """How many positions of a prompt one pass reads."""
    if not isinstance(length, int):
        return SMALLEST_CHUNK
    if backend.has_accelerator():  # It takes little longer for hundreds than for one.
        return min(512, length)
    return min(SMALLEST_CHUNK if length < 256 else 64, length)


class FastAdapter(Adapter):
    """`plain` is the adapter that the model would have otherwise."""

    pads_left = is_fast = True
    xla_rows = 1

    def __init__(self, plain: Adapter, model: Transformer, target: Target) -> None:
        self._plain, self.model, self.target = plain, model, target
        self.vocab_size, self.seq2seq = plain.vocab_size, plain.seq2seq
        self.from_logits = plain.from_logits
        self.context = min(filter(None, (plain.context, model.context)), default=None)

    def serves(self, batch: Batch) -> bool:
        """Not with images, whose tokens attend to each other both ways."""
        images = batch.model_inputs.get("images")
        return images is None or 0 in images.shape

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        if not self.serves(batch):
            return self._plain.bind(batch, length, config)
        return FastModel(self, batch, length, config)

    def logits(self, hidden: Tensor, model: Transformer | None = None) -> Tensor:
        """Of hidden states `[R, size]`. `model` is this one, if it has been read."""
        head = read(self.model.head, self.target) if model is None else model.head
        logits = backend.cast(head(hidden), "float32")
        return logits if self.from_logits else ops.log(logits)

    def row_bytes(self, length: int, config: SearchConfig) -> int:
        values = sum(2 * x.heads * x.head_size for x in self.model.attentions)
        each = footprint.cache_bytes(self.model.dtype, config.reorders)
        return values * length * each

    def read_dict(self, arrays: dict[str, np.ndarray]) -> Prompts:
        return self._plain.read_dict(arrays)


class FastModel(LanguageModel):
    """A `Transformer` with a `KVCache`, which can read any run of positions.

    In an exported file its `length` may be a tensor, of at least `SMALLEST_CHUNK`.
    """

    length: int
    can_verify = True

    def __init__(
        self, adapter: FastAdapter, batch: Batch, length: int, config: SearchConfig
    ) -> None:
        self._adapter, self._model = adapter, adapter.model
        self._passes = Passes(adapter.model, adapter.target)
        self._batch, self.length, self.vocab_size = batch, length, adapter.vocab_size
        self._needs_hidden = config.needs_hidden
        self._copies = copies = config.rows_per_prompt
        self._slots = copies if config.reorders and copies <= _MAX_SLOTS else 1

    def prefill(self) -> tuple[KVCache, Tensor | None]:
        return self._read_prompts(self._empty_cache(), ops.zeros((), "int32"))

    def hidden_states(self, chunk: int) -> Tensor:
        """`[B, length, size]` for the whole buffer, in passes of at most `chunk`."""
        passes = -(-self.length // chunk)
        start, chunk = ops.zeros((), "int32"), -(-self.length // passes)
        return self._read(self._empty_cache(), start, self.length, chunk, True)[1]

    def _empty_cache(self) -> KVCache:
        count, inputs = ops.shape(self._batch.token_ids)[0], self._batch.model_inputs
        cache = self._model.empty_cache(count, self.length)
        if self._model.encoder is not None:
            source = self._passes.encode(inputs[SOURCE_IDS], inputs[SOURCE_MASK])
            cache = cache._replace(source=source)
        return cache

    def prefill_after(self, prefix: Prefix) -> tuple[KVCache, None]:
        # Each row has the prefix after its own padding. Keys hold wherever they lie.
        cache = prefix.cache.spread(self._rows(1, 1).position_ids)
        return self._read_prompts(cache, prefix.length)[0], None

    def _read_prompts(
        self, cache: KVCache, offset: Tensor
    ) -> tuple[KVCache, Tensor | None]:
        """From `offset` on, in chunks, so that the cost follows the prompts' length."""
        start, chunk, keep = self._batch.start, _chunk(self.length), self._needs_hidden
        end = start if keep else start - 1  # The first step reads the last token.
        cache, states = self._read(cache, offset, end, chunk, keep)
        if self._slots > 1:
            return cache.with_slots(self._slots), states
        return cache.repeat(self._copies), states

    def _read(
        self, cache: KVCache, offset: Tensor, end: Tensor, chunk: int, keep: bool
    ) -> tuple[KVCache, Tensor]:
        """The cache up to `end`, and if they are to `keep`, the hidden states."""
        length, batch, prompts = self.length, self._batch, self._rows(1, 1)
        size, states = self._model.hidden_size, None
        if keep:
            shape = ops.shape(batch.token_ids)[0], length, size
            states = ops.zeros(shape, self._model.dtype)

        def feed(loop: tuple[Tensor, Any, Tensor]) -> tuple[Tensor, Any, Tensor]:
            offset, layers, states = loop
            start = ops.minimum(offset, length - chunk)
            _, hidden, after = self._passes.decode(
                prompts, batch.token_ids, cache._replace(layers=layers), start, chunk
            )
            if states is not None:
                hidden = ops.reshape(hidden, (-1, chunk, size))
                states = backend.update(states, hidden, start, axis=1)
            return offset + chunk, after.layers, states

        first = offset, cache.layers, states
        _, layers, states = backend.while_loop(lambda x: x[0] < end, feed, first)
        return cache._replace(layers=layers), states

    def _rows(self, copies: int, slots: int) -> Rows:
        batch, length = self._batch, self.length
        position_ids = ops.maximum(batch.position_ids()[:, :length], 0)
        mask, own = rows.repeat((batch.token_mask[:, :length], position_ids), copies)
        return Rows(mask, own, copies, slots, self._adapter.vocab_size)

    def prepare(self) -> None:
        self._all_rows = self._rows(self._copies, self._slots)

    def forward(self, token_ids: Tensor, cache: KVCache, index: Tensor) -> Prediction:
        return self._predict(token_ids, cache, index, 1)

    def verify(
        self, token_ids: Tensor, cache: KVCache, index: Tensor, k: int
    ) -> tuple[Tensor, KVCache]:
        logits, _, cache = self._predict(token_ids, cache, index, k + 1)
        return ops.reshape(logits, (-1, k + 1, logits.shape[1])), cache

    def _predict(
        self, token_ids: Tensor, cache: KVCache, index: Tensor, count: int
    ) -> Prediction:
        model, hidden, cache = self._passes.decode(
            self._all_rows, token_ids, cache, index - 1, count
        )
        return self._adapter.logits(hidden, model), hidden, cache

    def reorder(self, cache: KVCache, parents: Tensor) -> KVCache:
        return cache.reorder(parents)

    def resize(self, cache: KVCache) -> KVCache:
        return cache.resize(self.length)

    def shift(self, cache: KVCache, by: int) -> KVCache:
        if cache.source is not None:
            length = self._batch.model_inputs[SOURCE_MASK].shape[1]
            cache = cache._replace(source=cache.source.resize(length))
        return cache.along_time(lambda x, axis: shift_axis(x, by, self.length, axis))
