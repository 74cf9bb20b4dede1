"""A whole transformer, and its passes over a batch."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.batch import positions
from keras_samplers.models.transformer.attention import Attention, View, score_bias
from keras_samplers.models.transformer.block import Block, Sight, run_block
from keras_samplers.models.transformer.kv_cache import KVCache, Source
from keras_samplers.models.transformer.layers import Layer, Target, optional, read
from keras_samplers.models.transformer.positions import RelativeBias

RunBlock = Callable[[int, Tensor], Tensor]  # Takes a block's number and its input.


class Stack(NamedTuple):
    """An encoder or a decoder: an embedding, blocks and a last norm."""

    embedding: Layer
    blocks: tuple[Block, ...]
    norm: Layer | None = None
    relative_bias: RelativeBias | None = None

    def __call__(self, ids: Tensor, position_ids: Tensor, run: RunBlock) -> Tensor:
        x = self.embedding(ids, position_ids)
        for number in range(len(self.blocks)):
            x = run(number, x)
        return optional(self.norm, x)


class Transformer(NamedTuple):
    """The description of a model."""

    decoder: Any  # A `Stack`, or something with its `blocks` and `relative_bias`.
    head: Layer
    hidden_size: int
    dtype: str
    encoder: Stack | None = None
    context: int | None = None  # If only its layers show that there is one.

    @property
    def attentions(self) -> list[Attention]:
        return [block.attention.branch for block in self.decoder.blocks]

    def empty_cache(self, count: Tensor, length: int) -> KVCache:
        def zeros(x: Attention) -> Tensor:
            return ops.zeros((count, x.heads, length, x.head_size), self.dtype)

        return KVCache(tuple((zeros(x), zeros(x)) for x in self.attentions))


class Passes:
    """Runs a `Transformer`, for the length of one trace or eager call."""

    def __init__(self, model: Transformer, target: Target) -> None:
        self._model, self._target = model, target
        self._read: Transformer | None = None
        self._run_block = backend.subroutine(run_block, inline=target != Target.LIVE)

    def weights(self) -> Transformer:
        """A graph reads its variables where it uses them, and eager code only once."""
        if self._read is not None:
            return self._read
        found = read(self._model, self._target)
        if not backend.is_tracing():
            self._read = found
        return found

    def encode(self, ids: Tensor, mask: Tensor) -> Source:
        """Reads a source `[B, S]`, and gives its keys and values for each block."""
        model, length = self.weights(), ids.shape[1]
        encoder: Any = model.encoder
        mask = ops.cast(mask, "bool")
        position_ids = positions(ids) + ops.zeros_like(ids, dtype="int32")
        learned = None
        if encoder.relative_bias is not None:
            distances = positions(ids)[:, :, None] - positions(ids)[:, None]
            learned = encoder.relative_bias(distances)
        seen = ops.logical_and(mask[:, None], position_ids[:, :, None] >= 0)
        view = View(score_bias(seen, length, 1, learned), length)

        def run(number: int, x: Tensor) -> Tensor:
            return self._run_block(encoder.blocks[number], x, view, None, None)[0]

        ids = ops.where(mask, ops.cast(ids, "int32"), 0)
        states = encoder(*(ops.reshape(x, (-1,)) for x in (ids, position_ids)), run)
        layers = tuple(
            block.cross_attention.branch.keys_and_values(states, length)
            for block in model.decoder.blocks
        )
        return Source(layers, ops.cast(mask, "int32"))

    def decode(
        self, rows: "Rows", token_ids: Tensor, cache: KVCache, start: Tensor, count: int
    ) -> tuple[Transformer, Tensor, KVCache]:
        """Feeds `count` positions of `token_ids` `[R, T]`, from `start` on.

        Returns:
            The model as it was read, the hidden states `[R * count, size]`, and the
            cache.
        """
        model = self.weights()
        layers: list[Any] = list(cache.layers)
        views = _Views(model, rows, token_ids, cache, start, count)
        sources: list[Any] = [None] * len(layers)
        if cache.source is not None:
            view = views.of_source(cache.source)
            sources = [(own, view) for own in cache.source.layers]

        def run(number: int, x: Tensor) -> Tensor:
            block = model.decoder.blocks[number]
            x, layers[number] = self._run_block(
                block._replace(sight=Sight()),
                x,
                views.of(block),
                layers[number],
                sources[number],
            )
            return x

        # A caller's buffer may hold anything beyond its prompts.
        ids = ops.clip(views.own(token_ids), 0, rows.vocab_size - 1)
        flat = (backend.reshape(x, (-1,)) for x in (ids, views.position_ids))
        hidden = model.decoder(*flat, run)
        return model, hidden, KVCache(tuple(layers), views.beam_slots, cache.source)


class Rows(NamedTuple):
    """The R rows that go through a decoder."""

    token_mask: Tensor  # bool [R, L]: the positions that are not padding.
    position_ids: Tensor  # int32 [R, L]
    copies: int  # Rows for each prompt,
    slots: int  # and for each row of the cache.
    vocab_size: int


class _Views:
    """The `View` of each block in one pass of a decoder. Like blocks share one."""

    def __init__(
        self,
        model: Transformer,
        batch: Rows,
        token_ids: Tensor,
        cache: KVCache,
        start: Tensor,
        count: int,
    ) -> None:
        self._model, self._rows, self._count = model, batch, count
        self._token_ids, self._window = token_ids, start + backend.arange(count)
        self.position_ids = self.own(batch.position_ids)
        places = positions(batch.token_mask)
        self._place = backend.place(start, count, batch.token_mask.shape[1])
        self._seen = ops.logical_and(
            batch.token_mask[:, None], (places <= self._window[:, None])[None]
        )
        self.beam_slots, self._held = cache.beam_slots, None
        if cache.beam_slots is not None:
            slot = rows.numbers(cache.beam_slots)[:, None] % batch.slots
            self.beam_slots = ops.where(places >= start, slot, cache.beam_slots)
            own = ops.expand_dims(self.beam_slots, -1)
            self._held = own == backend.arange(batch.slots)
        self._masks: dict[Any, Tensor] = {}
        self._rotations: dict[Any, Any] = {None: None}

    def own(self, x: Tensor) -> Tensor:
        """The columns of `[R, T]` that this pass reads."""
        return backend.gather(x, self._window, axis=1)

    def of(self, block: Block) -> View:
        (rotary, window, hidden_id), slots = block.sight, self._rows.slots
        key = window, hidden_id, block.attention.branch.groups
        if key not in self._masks:
            self._masks[key] = self._mask(*key)
        if rotary is not None and rotary not in self._rotations:
            self._rotations[rotary] = rotary.at(self.position_ids, self._model.dtype)
        bias, rotation = self._masks[key], self._rotations[rotary]
        return View(bias, slots * self._count, slots, self._place, rotation)

    def of_source(self, source: Source) -> View:
        """All rows of a prompt attend to one copy of its source."""
        bias = score_bias(source.mask[:, None] > 0, 1, 1)
        return View(bias, self._rows.copies * self._count)

    def _mask(self, window: int | None, hidden_id: int | None, groups: int) -> Tensor:
        seen, length, added = self._seen, ops.shape(self._seen)[2], None
        if window is not None and window < (seen.shape[2] or math.inf):
            seen = ops.logical_and(seen, self._distances < window)
        if hidden_id is not None:
            # Less than for padding, so that it is seen where nothing else is.
            hidden = self._token_ids[:, None, None, :length] == hidden_id
            added = backend.cast(hidden, "float32") * -1e9
        if (relative_bias := self._model.decoder.relative_bias) is not None:
            added = relative_bias(self._distances)
        queries = self._rows.slots * self._count
        return score_bias(seen, queries, groups, added, self._held)

    @functools.cached_property
    def _distances(self) -> Tensor:
        return self.position_ids[:, :, None] - self._rows.position_ids[:, None]
