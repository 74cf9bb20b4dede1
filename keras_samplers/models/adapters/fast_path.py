"""The adapter of the fast path, for any model that a `Transformer` describes."""

import math

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding import footprint, rows
from keras_samplers.decoding.alignment import shift_axis
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.buckets import bucket, fine_bucket
from keras_samplers.decoding.language_model import LanguageModel, Prediction, Prefix
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.transformer.float16 import with_float32_residuals
from keras_samplers.models.transformer.kv_cache import KVCache, LayerCaches
from keras_samplers.models.transformer.layers import Deployment, read_variables
from keras_samplers.models.transformer.model import Transformer
from keras_samplers.models.transformer.runner import DecoderRows, TransformerRunner
from keras_samplers.text.prompt_batch import SOURCE_MASK, PromptBatch

# In a shared cache, each beam computes scores for the slots of all beams. With more
# beams than this, it is faster to give each its own copy of the cache.
_MAX_SLOTS = 16
SMALLEST_CHUNK = 16
_SHORTEST_MEMORY = 32

# The state of a chunked prefill: the next position, the cache and any hidden states.
_PrefillState = tuple[Tensor, LayerCaches, Tensor | None]


def _prefill_chunk_size(length: int | Tensor, unread: Tensor) -> int:
    """Returns how many of the `unread` positions one pass reads, of `length` in all."""
    if not isinstance(length, int):
        return SMALLEST_CHUNK
    if not backend.is_tracing():  # Eager code can fit the pass to the prompt.
        most = 512 if backend.has_accelerator() else 128
        return min(fine_bucket(max(int(unread), SMALLEST_CHUNK)), most, length)
    if backend.has_accelerator():  # There, hundreds take little longer than one.
        return min(512, length)
    return min(SMALLEST_CHUNK if length < 256 else 64, length)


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

    def logits(self, hidden: Tensor, transformer: Transformer | None = None) -> Tensor:
        """Returns float32 logits `[N, vocabulary]` for hidden states `[N, size]`.

        Pass `transformer` if its variables have been read already.
        """
        if transformer is None:
            head = read_variables(self.transformer.head, self.deployment)
        else:
            head = transformer.head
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

    In an exported file, `length` may be a tensor. It is then at least `SMALLEST_CHUNK`.
    """

    length: int
    can_verify = True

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
        self._rows_per_prompt = config.rows_per_prompt
        shares_cache = config.reorders and config.rows_per_prompt <= _MAX_SLOTS
        self._num_slots = config.rows_per_prompt if shares_cache else 1

    def prefill(self) -> tuple[KVCache, Tensor | None]:
        return self._prefill_from(self._empty_cache(), ops.zeros((), "int32"))

    def prefill_after(self, prefix: Prefix) -> tuple[KVCache, None]:
        # In each row, the prefix follows that row's padding. A cached key depends on
        # its position id and not on its column, so it stays valid when it moves.
        cache = prefix.cache.spread(self._decoder_rows().position_ids)
        return self._prefill_from(cache, prefix.length)[0], None

    def hidden_states(self, max_chunk_size: int) -> Tensor:
        """Returns `[prompts, length, hidden size]` for the whole buffer."""
        num_chunks = math.ceil(self.length / max_chunk_size)
        _, hidden_states = self._feed_in_chunks(
            self._empty_cache(),
            start=ops.zeros((), "int32"),
            end=self.length,
            chunk_size=math.ceil(self.length / num_chunks),
            keep_hidden=True,
        )
        return hidden_states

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

    def _empty_cache(self) -> KVCache:
        """Returns a cache with a row for each prompt. It runs the encoder, if any."""
        num_prompts = ops.shape(self._batch.token_ids)[0]
        cache = self._transformer.empty_cache(num_prompts, self.length)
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
        """Reads the prompts from `start` on, and widens the cache to the search's rows.

        It reads in chunks, so the cost follows the prompts' length, not the buffer's.
        """
        # The first step reads the last prompt token, unless its hidden state is needed.
        end = self._batch.start if self._needs_hidden else self._batch.start - 1
        chunk_size = _prefill_chunk_size(self.length, end - start)
        cache, hidden_states = self._feed_in_chunks(
            cache, start, end, chunk_size, self._needs_hidden
        )
        if self._num_slots > 1:
            return cache.with_slots(self._num_slots), hidden_states
        return cache.repeat(self._rows_per_prompt), hidden_states

    def _feed_in_chunks(
        self,
        cache: KVCache,
        start: Tensor,
        end: int | Tensor,
        chunk_size: int,
        keep_hidden: bool,
    ) -> tuple[KVCache, Tensor | None]:
        """Feeds the positions from `start` to `end`, with one row for each prompt.

        Returns:
            The cache, and with `keep_hidden`, `[prompts, length, hidden size]`.
        """
        token_ids = self._batch.token_ids
        prompt_rows = self._decoder_rows()
        hidden_size = self._transformer.hidden_size
        hidden_states = None
        if keep_hidden:
            shape = (ops.shape(token_ids)[0], self.length, hidden_size)
            hidden_states = ops.zeros(shape, self._transformer.dtype)

        def feed_chunk(state: _PrefillState) -> _PrefillState:
            position, layers, hidden_states = state
            # The last chunk moves back to fit, and so reads some positions again.
            chunk_start = ops.minimum(position, self.length - chunk_size)
            _, hidden, updated = self._runner.decode(
                prompt_rows,
                token_ids,
                cache._replace(layers=layers),
                chunk_start,
                chunk_size,
            )
            if hidden_states is not None:
                hidden = ops.reshape(hidden, (-1, chunk_size, hidden_size))
                hidden_states = backend.update_slice(
                    hidden_states, hidden, chunk_start, axis=1
                )
            return position + chunk_size, updated.layers, hidden_states

        _, layers, hidden_states = backend.while_loop(
            lambda state: state[0] < end,
            feed_chunk,
            (start, cache.layers, hidden_states),
        )
        return cache._replace(layers=layers), hidden_states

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
        return self._adapter.logits(hidden, transformer), hidden, cache
