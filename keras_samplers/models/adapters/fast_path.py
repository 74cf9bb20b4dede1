"""The fast path, for the KerasHub models that a `Decoder` describes."""

from typing import Any

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.language_model import LanguageModel, Prediction, Prefix
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters.keras_hub import HubAdapter
from keras_samplers.models.transformer.attention import Attention
from keras_samplers.models.transformer.kv_cache import KVCache
from keras_samplers.models.transformer.layers import Decoder

# Sharing a cache costs each beam a product with every slot, which a copy beats at last.
_MAX_SLOTS = 16


class FastAdapter(HubAdapter):
    pads_left = True
    prepares_by_prefill = False
    xla_rows = 1

    def __init__(self, model: Any, decoder: Decoder) -> None:
        super().__init__(model)
        self._decoder = decoder

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> Any:
        return FastModel(self._decoder, batch, length, config)

    def prefill_bytes(self, length: int) -> int:
        return 0  # It reads in chunks.

    def empty_cache(self, length: int) -> KVCache:
        """For one row."""
        return _empty_cache(self._decoder, 1, length)

    def first_row(self, cache: KVCache, places: np.ndarray) -> KVCache:
        """A cache of one row that begins with the first prompt's `places`."""
        return cache.first_row(places, self._decoder.head_size)


def _empty_cache(decoder: Decoder, count: Tensor, length: int) -> KVCache:
    backbone = decoder.backbone
    empty = ops.zeros(
        (count, decoder.heads, length, decoder.head_size), backbone.compute_dtype
    )
    return KVCache(((empty, empty),) * backbone.num_layers, None)


class FastModel(LanguageModel):
    """A `Decoder` with our attention, which can read any run of positions."""

    length: int
    can_verify = True

    def __init__(
        self, decoder: Decoder, batch: Batch, length: int, config: SearchConfig
    ) -> None:
        self._decoder, self._batch, self.length = decoder, batch, length
        self.vocab_size = decoder.backbone.vocabulary_size
        self._copies = copies = config.rows_per_prompt
        self._slots = copies if config.reorders and copies <= _MAX_SLOTS else 1

    def prefill(self) -> tuple[KVCache, Tensor]:
        count = ops.shape(self._batch.token_ids)[0]
        empty = _empty_cache(self._decoder, count, self.length)
        return self._read_prompts(empty, ops.zeros((), "int32"))

    def prefill_after(self, prefix: Prefix) -> tuple[KVCache, None]:
        # Each row has the prefix after its own padding. Keys hold wherever they lie.
        cache = prefix.cache.spread(self._position_ids())
        return self._read_prompts(cache, prefix.length)[0], None

    def _read_prompts(self, cache: KVCache, offset: Tensor) -> tuple[KVCache, Tensor]:
        """From `offset` on, in chunks, so that the cost follows the prompts' length."""
        length, batch, backbone = self.length, self._batch, self._decoder.backbone
        reader, chunk = (
            self._reader(copies=1, slots=1),
            min(16 if length < 256 else 64, length),
        )

        def read(
            loop: tuple[Tensor, KVCache, Tensor],
        ) -> tuple[Tensor, KVCache, Tensor]:
            offset, cache, states = loop
            start = ops.minimum(offset, length - chunk)
            hidden, cache = reader.read(batch.token_ids, cache, start, chunk)
            return offset + chunk, cache, backend.update(states, hidden, start, axis=1)

        shape = ops.shape(batch.token_ids)[0], length, backbone.hidden_dim
        first = offset, cache, ops.zeros(shape, backbone.compute_dtype)
        _, cache, states = backend.while_loop(lambda x: x[0] < batch.start, read, first)
        if self._slots > 1:
            return cache.with_slots(self._slots), states
        return rows.repeat(cache, self._copies), states

    def _position_ids(self) -> Tensor:
        return ops.maximum(self._batch.position_ids()[:, : self.length], 0)

    def prepare(self) -> None:
        self._read = self._reader(self._copies, self._slots).read

    def forward(self, token_ids: Tensor, cache: KVCache, index: Tensor) -> Prediction:
        hidden, cache = self._read(token_ids, cache, index - 1, 1)
        return ops.squeeze(self._logits(hidden), 1), ops.squeeze(hidden, 1), cache

    def verify(
        self, token_ids: Tensor, cache: KVCache, index: Tensor, k: int
    ) -> tuple[Tensor, KVCache]:
        hidden, cache = self._read(token_ids, cache, index - 1, k + 1)
        return self._logits(hidden), cache

    def reorder(self, cache: KVCache, parents: Tensor) -> KVCache:
        return cache.reorder(parents)

    def resize(self, cache: KVCache) -> KVCache:
        return cache.resize(self.length)

    def _logits(self, hidden: Tensor) -> Tensor:
        return ops.cast(self._decoder.logits(hidden), "float32")

    def _reader(self, copies: int, slots: int) -> "_Reader":
        batch, length = self._batch, self.length
        token_mask = rows.repeat(batch.token_mask[:, :length], copies // slots)
        position_ids = self._position_ids()
        return _Reader(
            self._decoder, token_mask, rows.repeat(position_ids, copies), slots
        )


class _Reader:
    """Feeds a decoder a run of positions. The arguments are as for `Attention`."""

    def __init__(
        self, decoder: Decoder, token_mask: Tensor, position_ids: Tensor, slots: int
    ) -> None:
        self._decoder, self._slots = decoder, slots
        self._token_mask, self._position_ids = token_mask, position_ids

    def read(
        self, tokens: Tensor, cache: KVCache, offset: Tensor, count: int
    ) -> tuple[Tensor, KVCache]:
        window = offset + backend.arange(count)
        tokens, position_ids = (
            backend.gather(x, window, axis=1) for x in (tokens, self._position_ids)
        )
        # A caller's buffer may hold anything beyond its prompts.
        tokens = ops.clip(tokens, 0, self._decoder.backbone.vocabulary_size - 1)
        attention = Attention(cache, self._token_mask, offset, count, self._slots)
        hidden = self._decoder.hidden(tokens, position_ids, attention)
        return hidden, attention.cache()
