"""The fast path, for the KerasHub models whose layers `decoders` knows."""

from typing import Any

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import rows
from keras_samplers.decoding.model import Stepper
from keras_samplers.decoding.task import Task
from keras_samplers.models.adapter import Binding, Fan
from keras_samplers.models.attention import Attention, Cache
from keras_samplers.models.decoders import Decoder
from keras_samplers.models.hub_adapter import HubAdapter

# Sharing a cache costs each beam a product with every slot, which a copy beats at last.
_MAX_SLOTS = 16


class DecoderAdapter(HubAdapter):
    pads_left = lazy = True
    xla_rows = 1

    def __init__(self, model: Any, decoder: Decoder) -> None:
        super().__init__(model)
        self._decoder = decoder

    def bind(
        self, task: Task, extras: dict[str, Tensor], length: int, fan: Fan
    ) -> Binding:
        shared = fan.reorders and fan.together and 1 < fan.width <= _MAX_SLOTS
        filled = ops.logical_or(task.kept, task.free)[:, :length]
        places = ops.maximum(task.history_lengths()[:, :length], 0)

        def prefill() -> tuple[Tree, Tensor]:
            reader = _Reader(self._decoder, filled, places, 1)
            cache, hidden = reader.prefill(task.token_ids[:, :length], task.start)
            if shared:
                return cache.with_slots(fan.width), hidden
            return rows.repeat(cache, fan.width), hidden

        def stepper() -> Stepper:
            copies = fan.width if fan.together else 1
            reader = _Reader(
                self._decoder,
                filled if shared else rows.repeat(filled, copies),
                rows.repeat(places, copies),
                fan.width if shared else 1,
            )
            return Stepper(reader.next, reader.verify, Cache.reorder)

        return Binding(prefill, stepper)

    def prefill_bytes(self, length: int) -> int:
        return 0  # It reads in chunks.


class _Reader:
    """Feeds a decoder any run of positions. The arguments are as for `Attention`."""

    def __init__(
        self, decoder: Decoder, filled: Tensor, places: Tensor, slots: int
    ) -> None:
        self._decoder, self._slots = decoder, slots
        self._filled, self._places = filled, places

    @backend.untouched
    def next(
        self, tokens: Tensor, cache: Cache, index: Tensor
    ) -> tuple[Tensor, Tensor, Cache]:
        hidden, cache = self._read(tokens, cache, index - 1, 1)
        logits = self._decoder.logits(hidden)
        return ops.squeeze(logits, 1), ops.squeeze(hidden, 1), cache

    @backend.untouched
    def verify(
        self, tokens: Tensor, cache: Cache, index: Tensor, k: int
    ) -> tuple[Tensor, Cache]:
        hidden, cache = self._read(tokens, cache, index - 1, k + 1)
        return self._decoder.logits(hidden), cache

    def prefill(self, tokens: Tensor, end: Tensor) -> tuple[Cache, Tensor]:
        """Reads up to `end` in chunks, so that its cost follows the prompts' length."""
        decoder, length = self._decoder, tokens.shape[1]
        backbone = decoder.backbone
        chunk = min(16 if length < 256 else 64, length)
        count, dtype = ops.shape(tokens)[0], backbone.compute_dtype
        empty = ops.zeros((count, decoder.heads, length, decoder.head_size), dtype)
        cache = Cache(((empty, empty),) * backbone.num_layers, None)

        def read(carry: tuple[Tensor, Cache, Tensor]) -> tuple[Tensor, Cache, Tensor]:
            offset, cache, states = carry
            start = ops.minimum(offset, length - chunk)
            hidden, cache = self._read(tokens, cache, start, chunk)
            return offset + chunk, cache, backend.update(states, hidden, start, axis=1)

        states = ops.zeros((count, length, backbone.hidden_dim), dtype)
        first = ops.zeros((), "int32"), cache, states
        return backend.while_loop(lambda carry: carry[0] < end, read, first)[1:]

    def _read(
        self, tokens: Tensor, cache: Cache, offset: Tensor, count: int
    ) -> tuple[Tensor, Cache]:
        window = offset + backend.arange(count)
        tokens, places = (
            backend.gather(x, window, axis=1) for x in (tokens, self._places)
        )
        # A caller's buffer may hold anything beyond its prompts.
        tokens = ops.clip(tokens, 0, self._decoder.backbone.vocabulary_size - 1)
        attention = Attention(cache, self._filled, offset, count, self._slots)
        hidden = self._decoder.hidden(tokens, places, attention)
        return hidden, attention.cache()
