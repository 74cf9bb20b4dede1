"""The adapter of the fast path, for any model that a `Transformer` describes."""

import functools
import math

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding import footprint, rows
from keras_samplers.decoding.alignment import shift_axis
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.buckets import bucket
from keras_samplers.decoding.language_model import (
    LanguageModel,
    Prediction,
    Prefix,
    RowPrefixes,
)
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.transformer.float16 import with_float32_residuals
from keras_samplers.models.transformer.kv_cache import KVCache
from keras_samplers.models.transformer.layers import Deployment, Layer, read_variables
from keras_samplers.models.transformer.model import Transformer
from keras_samplers.models.transformer.packing import KernelPacker, Kernels, with_packed
from keras_samplers.models.transformer.prefill import PromptReader, fixed_chunk_size
from keras_samplers.models.transformer.runner import DecoderRows, TransformerRunner
from keras_samplers.text.prompt_batch import SOURCE_MASK, PromptBatch

# In a shared cache, each beam computes scores for the slots of all beams. With more
# beams than this, it is faster to give each its own copy of the cache.
_MAX_SLOTS = 16
_SHORTEST_MEMORY = 32


class FastAdapter(Adapter):
    """Runs a model's weights through our own layers and KV cache.

    Args:
        fallback: The adapter that the model would have without the fast path.
        transformer: The description of the model.
        deployment: Where the model will run.
    """

    allows_left_padding = True
    is_fast = True
    min_rows_for_xla = 1

    def __init__(
        self, fallback: Adapter, transformer: Transformer, deployment: Deployment
    ) -> None:
        self._fallback = fallback
        self._use(transformer, deployment)
        self.vocab_size = fallback.vocab_size
        self.num_input_only_tokens = fallback.num_input_only_tokens
        self.seq2seq = fallback.seq2seq
        self.encoder_decoder = fallback.encoder_decoder
        self.from_logits = fallback.from_logits
        contexts = filter(None, (fallback.context, transformer.context))
        self.context = min(contexts, default=None)

    def _use(self, transformer: Transformer, deployment: Deployment) -> None:
        self.transformer = with_float32_residuals(transformer)
        self.deployment = deployment
        self.compute_dtype = transformer.dtype

    @property
    def encoded_key(self) -> str:
        """Where in `model_inputs` `complete_prompts` may leave its encoder's output."""
        return f"encoded_{id(self)}"

    def serves(self, batch: Batch | PromptBatch) -> bool:
        """Whether the fast path can run this batch.

        It cannot with images, whose tokens attend to each other in both directions.
        """
        images = batch.model_inputs.get("images")
        return images is None or 0 in images.shape

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        if not self.serves(batch):
            return self._fallback.bind(batch, length, config)
        return FastModel(self, batch, length, config)

    def prefills_exactly(self, batch: Batch, config: SearchConfig) -> bool:
        # A seq2seq model's prompts are a token or a few, which the loop reads faster.
        if self.seq2seq or config.needs_hidden or not self.serves(batch):
            return False
        has_fixed_rows = batch.token_ids.shape[0] is not None
        return has_fixed_rows and self.deployment is Deployment.LIVE

    def packed_kernels(self, batch: Batch) -> Kernels | None:
        return self._packer.kernels() if self.serves(batch) else None

    @functools.cached_property
    def _packer(self) -> KernelPacker:
        return KernelPacker(self.transformer)

    def logits(self, hidden: Tensor, head: Layer | None = None) -> Tensor:
        """Returns float32 logits `[N, vocabulary]` for hidden states `[N, size]`.

        Pass the `head` if its variables have been read already.
        """
        if head is None:
            head = read_variables(self.transformer.head, self.deployment)
        output = self.checked_logits(head(hidden))
        return output if self.from_logits else ops.log(output)

    def row_bytes(self, length: int, config: SearchConfig) -> int:
        values_per_position = sum(
            2 * attention.kv_heads * attention.head_size
            for attention in self.transformer.self_attentions
        )
        value_bytes = footprint.cache_bytes(self.transformer.dtype, config.reorders)
        return values_per_position * length * value_bytes

    def parse_dict(self, arrays: dict[str, np.ndarray]) -> PromptBatch:
        return self._fallback.parse_dict(arrays)

    def skips_padding(self, prompts: PromptBatch) -> bool:
        return self.serves(prompts) or self._fallback.skips_padding(prompts)


class FastModel(LanguageModel):
    """A `Transformer` that is bound to a batch. It can read any range of positions.

    `length` may be a tensor in a prefill that `prefills_exactly`. It may also be one in
    an exported file, where it is at least `SMALLEST_CHUNK`.
    """

    length: int
    can_verify = True
    is_pure = True

    def __init__(
        self, adapter: FastAdapter, batch: Batch, length: int, config: SearchConfig
    ) -> None:
        self.length = length
        self.vocab_size = adapter.vocab_size
        self._adapter = adapter
        self._transformer = adapter.transformer
        self._runner = TransformerRunner(adapter.transformer, adapter.deployment)
        self._batch = batch
        self._needs_hidden = config.needs_hidden
        self._prefills_exactly = adapter.prefills_exactly(batch, config)
        self._rows_per_prompt = config.rows_per_prompt
        shares_cache = config.reorders and config.rows_per_prompt <= _MAX_SLOTS
        self._num_slots = config.rows_per_prompt if shares_cache else 1

    def prefill(self) -> tuple[KVCache, Tensor | None]:
        # Not a constant, for whose size a growing cache's loop would be traced first.
        start = ops.minimum(self._batch.start, 0)
        return self._prefill_from(self._empty_cache(self._length_at(start)), start)

    def prefill_after(self, prefix: Prefix) -> tuple[KVCache, None]:
        length = self._length_at(prefix.length)
        if isinstance(prefix, RowPrefixes):
            cache = prefix.cache.fit(length)
        else:
            # In each row, the prefix follows that row's padding. A cached key depends
            # on its position id and not on its column, so it stays valid when it moves.
            cache = prefix.cache.spread(self._decoder_rows().position_ids[:, :length])
        return self._prefill_from(cache, prefix.length)[0], None

    def hidden_states(self, max_chunk_size: int) -> Tensor:
        """Returns `[prompts, length, hidden size]` for the whole buffer."""
        num_chunks = math.ceil(self.length / max_chunk_size)
        _, hidden_states = self._reader().read_in_fixed_chunks(
            self._empty_cache(self.length),
            start=ops.zeros((), "int32"),
            end=self.length,
            chunk_size=math.ceil(self.length / num_chunks),
            keep_hidden=True,
        )
        return hidden_states

    def use_packed(self, kernels: Kernels) -> None:
        self._transformer = with_packed(self._transformer, kernels)
        self._runner = TransformerRunner(self._transformer, self._adapter.deployment)

    def prepare(self) -> None:
        self._search_rows = self._decoder_rows(self._rows_per_prompt, self._num_slots)

    def forward(self, token_ids: Tensor, cache: KVCache, index: Tensor) -> Prediction:
        return self._predict(token_ids, cache, index, 1)

    def verify(
        self, token_ids: Tensor, cache: KVCache, index: Tensor, k: int
    ) -> tuple[Tensor, KVCache]:
        logits, _, cache = self._predict(token_ids, cache, index, k + 1)
        return ops.reshape(logits, (-1, k + 1, logits.shape[1])), cache

    def reorder(self, cache: KVCache, parents: Tensor) -> KVCache:
        return cache.reorder(parents)

    def resize(self, cache: KVCache) -> KVCache:
        return cache.resize(self.length)

    def shift(self, cache: KVCache, by: int) -> KVCache:
        # Only a KerasHub task has sources of several lengths in one group.
        if cache.source is not None and self._adapter.encoder_decoder is None:
            source_length = self._batch.model_inputs[SOURCE_MASK].shape[1]
            cache = cache._replace(source=cache.source.resize(source_length))
        return cache.map_time_axis(lambda x, axis: shift_axis(x, by, self.length, axis))

    @property
    def _reads_exactly(self) -> bool:
        return self._prefills_exactly and backend.has_dynamic_shapes()

    def _length_at(self, start: Tensor) -> int | Tensor:
        """The length of the cache with which a prefill begins at position `start`."""
        return start if self._reads_exactly else self.length

    def _empty_cache(self, length: int | Tensor) -> KVCache:
        """Returns a cache with a row for each prompt. It runs the encoder, if any."""
        num_prompts = ops.shape(self._batch.token_ids)[0]
        cache = self._transformer.empty_cache(num_prompts, length)
        if not self._adapter.seq2seq:
            return cache
        model_inputs = self._batch.model_inputs
        source = model_inputs.get(self._adapter.encoded_key)
        if source is None:
            source = self._runner.encode(model_inputs)
        spec = self._adapter.encoder_decoder
        is_live = self._adapter.deployment is Deployment.LIVE
        if is_live and spec and None in spec.source_shape and not spec.paddable:
            # Such sources come in many shapes, which can all share one decode loop.
            source = source.resize(bucket(max(source.mask.shape[1], _SHORTEST_MEMORY)))
        return cache._replace(source=source)

    def _prefill_from(
        self, cache: KVCache, start: Tensor
    ) -> tuple[KVCache, Tensor | None]:
        """Reads the prompts from `start` on, and widens the cache for the search."""
        reader = self._reader()
        # The first step reads the last prompt token, unless its hidden state is needed.
        end = self._batch.start if self._needs_hidden else self._batch.start - 1
        hidden_states = None
        if self._reads_exactly:
            cache = reader.read_exactly(cache, start, end)
        else:
            chunk_size = fixed_chunk_size(self.length, end - start)
            cache, hidden_states = reader.read_in_fixed_chunks(
                cache, start, end, chunk_size, self._needs_hidden
            )
        if self._num_slots > 1:
            return cache.with_slots(self._num_slots), hidden_states
        return cache.repeat(self._rows_per_prompt), hidden_states

    def _reader(self) -> PromptReader:
        return PromptReader(
            self._transformer,
            self._runner,
            self._decoder_rows(),
            self._batch.token_ids,
            self.length,
        )

    def _decoder_rows(
        self, rows_per_prompt: int = 1, num_slots: int = 1
    ) -> DecoderRows:
        position_ids = ops.maximum(self._batch.position_ids()[:, : self.length], 0)
        token_mask = self._batch.token_mask[:, : self.length]
        token_mask, position_ids = rows.repeat(
            (token_mask, position_ids), rows_per_prompt
        )
        vocab_size = self._adapter.vocab_size
        return DecoderRows(
            token_mask, position_ids, rows_per_prompt, num_slots, vocab_size
        )

    def _predict(
        self, token_ids: Tensor, cache: KVCache, index: Tensor, num_positions: int
    ) -> Prediction:
        """Predicts `num_positions` positions from `index` on, flattened into rows."""
        transformer, hidden, cache = self._runner.decode(
            self._search_rows, token_ids, cache, index - 1, num_positions
        )
        return self._adapter.logits(hidden, transformer.head), hidden, cache
