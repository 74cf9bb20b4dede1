"""`TransformerRunner`: the forward passes of a `Transformer`, and their masks."""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.batch import mask_ends, positions
from keras_samplers.models.transformer.attention import (
    AttentionMetadata,
    Size,
    score_bias,
)
from keras_samplers.models.transformer.block import AttentionSpec, Block, run_block
from keras_samplers.models.transformer.kv_cache import CrossAttentionCache, KVCache
from keras_samplers.models.transformer.layers import Deployment, read_variables
from keras_samplers.models.transformer.model import Stack, Transformer
from keras_samplers.models.transformer.positions import Rotary, Rotation
from keras_samplers.text.prompt_batch import SOURCE_IDS, SOURCE_MASK

# A longer source is faster in a fixed shape, which lets it attend head by head.
_MAX_TRIMMED_SOURCE = 512


class DecoderRows(NamedTuple):
    """What stays the same about the R rows of a decoder, from one pass to the next.

    Attributes:
        token_mask: bool `[R, L]`, the positions that are not padding.
        position_ids: int32 `[R, L]`, which do not count padding.
        rows_per_prompt: How many of the rows belong to each prompt.
        num_slots: How many of the rows share each row of the KV cache.
    """

    token_mask: Tensor
    position_ids: Tensor
    rows_per_prompt: int
    num_slots: int
    vocab_size: int

    def up_to(self, end: Tensor) -> "DecoderRows":
        """Returns the rows without their positions from `end` on."""
        return self._replace(
            token_mask=self.token_mask[:, :end], position_ids=self.position_ids[:, :end]
        )


class TransformerRunner:
    """Runs a `Transformer`. An instance serves one trace, or one eager call."""

    def __init__(self, transformer: Transformer, deployment: Deployment) -> None:
        self._transformer = transformer
        self._deployment = deployment
        self._eager_transformer: Transformer | None = None
        # Identical layers share one trace.
        is_exported = deployment is not Deployment.LIVE
        self._run_block = backend.subroutine(run_block, inline=is_exported)

    def _read_variables(self) -> Transformer:
        """Reads the weights: once in eager code, and in a graph at each use."""
        if self._eager_transformer is not None:
            return self._eager_transformer
        transformer = read_variables(self._transformer, self._deployment)
        if not backend.is_tracing():
            self._eager_transformer = transformer
        return transformer

    def encode(self, model_inputs: Mapping[str, Tensor]) -> CrossAttentionCache:
        """Runs the encoder on a batch's sources, for the decoder's cross-attention."""
        transformer = self._read_variables()
        if transformer.front_end is None:
            mask = ops.cast(model_inputs[SOURCE_MASK], "bool")
            source = ops.where(mask, ops.cast(model_inputs[SOURCE_IDS], "int32"), 0)
            if self._trims(source):
                end = ops.maximum(ops.max(mask_ends(mask)), 1)
                trimmed = self._encode(transformer, source[:, :end], mask[:, :end])
                return trimmed.resize(source.shape[1])
        else:
            source, mask = transformer.front_end(model_inputs)
        return self._encode(transformer, source, mask)

    def _trims(self, source: Tensor) -> bool:
        """Whether to leave out the padding that all rows of `source` end in."""
        is_live = self._deployment is Deployment.LIVE
        is_short = source.shape[1] <= _MAX_TRIMMED_SOURCE
        has_fixed_rows = source.shape[0] is not None
        return is_live and is_short and has_fixed_rows and backend.has_dynamic_shapes()

    def _encode(
        self, transformer: Transformer, source: Tensor, mask: Tensor | None
    ) -> CrossAttentionCache:
        has_padding = mask is not None
        mask = ops.cast(mask if has_padding else ops.ones_like(source[:, :, 0]), "bool")
        length = ops.shape(source)[1]
        hidden = ops.reshape(source, (-1, *source.shape[2:]))
        if transformer.encoder is not None:
            hidden = self._run_encoder(transformer.encoder, hidden, mask, has_padding)
        layers = tuple(
            residual and residual.branch.keys_and_values(hidden, length)
            for residual in (x.cross_attention for x in transformer.decoder.blocks)
        )
        return CrossAttentionCache(layers, ops.cast(mask, "int32"))

    def _run_encoder(
        self, encoder: Stack, source: Tensor, mask: Tensor, has_padding: bool
    ) -> Tensor:
        """Returns `[N, hidden size]` for a flattened `source` and its mask `[B, S]`."""
        length = ops.shape(mask)[1]
        columns = positions(mask)
        position_ids = columns + ops.zeros_like(mask, dtype="int32")
        bias = score_bias(mask[:, None], 1, 1)  # All queries share it.
        if encoder.relative_bias is not None:
            scores = encoder.relative_bias(columns[:, :, None] - columns[:, None])
            bias = bias + backend.cast(scores, "float32")
        elif not has_padding:
            bias = None
        metadata = AttentionMetadata(bias, length)

        def run_layer(index: int, hidden: Tensor) -> Tensor:
            block = encoder.blocks[index]
            return self._run_block(block, hidden, metadata, None, None)[0]

        return encoder(source, ops.reshape(position_ids, (-1,)), run_layer)

    def decode(
        self,
        decoder_rows: DecoderRows,
        token_ids: Tensor,
        cache: KVCache,
        start: Tensor,
        num_positions: Size,
        appends: bool = False,
    ) -> tuple[Transformer, Tensor, KVCache]:
        """Runs the decoder on `num_positions` columns of `token_ids`, from `start` on.

        Args:
            decoder_rows: The rows' padding and positions.
            token_ids: The whole buffer, `[R, buffer length]`.
            cache: Has the keys and values of the positions before `start`.
            start: int32 `[]`.
            num_positions: 1 for a step, and more for a prefill or to verify a draft.
            appends: Whether the cache ends at `start`, and is to grow.

        Returns:
            The transformer with its variables read, so that the caller can run its
            head; the hidden states `[R * num_positions, hidden size]`; and the cache.
        """
        transformer = self._read_variables()
        layers: list[Tensor] = list(cache.layers)
        builder = _MetadataBuilder(
            transformer, decoder_rows, token_ids, cache, start, num_positions, appends
        )
        sources = None
        if cache.source is not None:
            cross_metadata = builder.for_cross_attention(cache.source)
            sources = [
                memory and (memory, cross_metadata) for memory in cache.source.layers
            ]

        def run_layer(index: int, hidden: Tensor) -> Tensor:
            block = transformer.decoder.blocks[index]
            hidden, layers[index] = self._run_block(
                # The metadata stands in for the spec, so that more layers look alike.
                block._replace(attention_spec=AttentionSpec()),
                hidden,
                builder.for_self_attention(block),
                layers[index],
                None if sources is None else sources[index],
            )
            return hidden

        # A caller's buffer may hold anything beyond its prompts.
        input_ids = builder.columns_of_pass(token_ids)
        input_ids = ops.clip(input_ids, 0, decoder_rows.vocab_size - 1)
        hidden = transformer.decoder(
            backend.reshape(input_ids, (-1,)),
            backend.reshape(builder.position_ids, (-1,)),
            run_layer,
        )
        cache = cache._replace(layers=tuple(layers), beam_slots=builder.beam_slots)
        return transformer, hidden, cache


class _MetadataBuilder:
    """Builds each layer's `AttentionMetadata` for one pass of a decoder.

    Layers with the same settings share one mask and one rotation. The arguments are
    those of `TransformerRunner.decode`.

    Attributes:
        position_ids: int32 `[R, num_positions]`, those of the tokens of the pass.
        beam_slots: `KVCache.beam_slots` as it is after the pass.
    """

    def __init__(
        self,
        transformer: Transformer,
        decoder_rows: DecoderRows,
        token_ids: Tensor,
        cache: KVCache,
        start: Tensor,
        num_positions: Size,
        appends: bool,
    ) -> None:
        self._transformer = transformer
        self._rows = decoder_rows
        self._token_ids = token_ids
        self._num_positions = num_positions
        self._num_queries = decoder_rows.num_slots * num_positions
        self._query_columns = start + backend.arange(num_positions)
        self.position_ids = self.columns_of_pass(decoder_rows.position_ids)

        token_mask = decoder_rows.token_mask
        key_columns = positions(token_mask)
        self._write_index = None
        if not appends:
            length = token_mask.shape[1]
            self._write_index = backend.write_index(start, num_positions, length)
        self._visible = ops.logical_and(  # [R, num_positions, L]
            token_mask[:, None], (key_columns <= self._query_columns[:, None])[None]
        )

        self.beam_slots = cache.beam_slots
        self._slot_mask = None
        if cache.beam_slots is not None:  # Beam `i` of a prompt writes to slot `i`.
            slots = rows.numbers(cache.beam_slots)[:, None] % decoder_rows.num_slots
            self.beam_slots = ops.where(key_columns >= start, slots, cache.beam_slots)
            used_slots = ops.expand_dims(self.beam_slots, -1)
            self._slot_mask = used_slots == backend.arange(decoder_rows.num_slots)

        self._biases: dict[tuple[int | None, int | None, int], Tensor] = {}
        self._rotations: dict[Rotary, Rotation] = {}

    def columns_of_pass(self, buffer: Tensor) -> Tensor:
        """Returns the columns of `buffer` `[R, length]` that this pass reads."""
        return backend.gather(buffer, self._query_columns, axis=1)

    def for_self_attention(self, block: Block) -> AttentionMetadata:
        spec = block.attention_spec
        group_size = block.attention.branch.group_size
        mask_settings = (spec.sliding_window, spec.masked_token_id, group_size)
        if mask_settings not in self._biases:
            self._biases[mask_settings] = self._bias(*mask_settings)
        return AttentionMetadata(
            self._biases[mask_settings],
            self._num_queries,
            self._rows.num_slots,
            self._write_index,
            None if spec.rotary is None else self._rotation(spec.rotary),
        )

    def for_cross_attention(self, source: CrossAttentionCache) -> AttentionMetadata:
        """All rows of a prompt attend to the one copy of its source."""
        bias = score_bias(source.mask[:, None] > 0, 1, 1)
        return AttentionMetadata(bias, self._rows.rows_per_prompt * self._num_positions)

    def _rotation(self, rotary: Rotary) -> Rotation:
        rotation = self._rotations.get(rotary)
        if rotation is None:
            rotation = rotary.at(self.position_ids, self._transformer.dtype)
            self._rotations[rotary] = rotation
        return rotation

    def _bias(
        self, sliding_window: int | None, masked_token_id: int | None, group_size: int
    ) -> Tensor:
        visible = self._visible
        static_length = visible.shape[2] or math.inf  # An exported file may have none.
        if sliding_window is not None and sliding_window < static_length:
            visible = ops.logical_and(visible, self._distances < sliding_window)
        extra_bias = None
        if masked_token_id is not None:
            length = ops.shape(self._visible)[2]
            is_masked = self._token_ids[:, None, None, :length] == masked_token_id
            # A smaller penalty than padding's, so that a token that can see nothing
            # else attends to these.
            extra_bias = backend.cast(is_masked, "float32") * -1e9
        relative_bias = self._transformer.decoder.relative_bias
        if relative_bias is not None:
            extra_bias = relative_bias(self._distances)
        return score_bias(
            visible, self._num_queries, group_size, extra_bias, self._slot_mask
        )

    @functools.cached_property
    def _distances(self) -> Tensor:
        """int32 `[R, num_positions, L]`: each query's position minus each key's."""
        return self.position_ids[:, :, None] - self._rows.position_ids[:, None]
