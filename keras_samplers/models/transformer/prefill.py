"""`PromptReader`: feeds prompts to a decoder in chunks, to fill its KV cache."""

from typing import NamedTuple

from keras import ops, tree

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding.buckets import fine_bucket
from keras_samplers.models.transformer.kv_cache import KVCache, LayerCaches
from keras_samplers.models.transformer.model import Transformer
from keras_samplers.models.transformer.runner import DecoderRows, TransformerRunner

SMALLEST_CHUNK = 16
# In all rows of a chunk. With more, a product runs no faster, while attention spends
# more on the positions that its mask hides.
_CHUNK_TOKENS = 256
_CHUNK_POSITIONS = 64  # However many rows there are, since each chunk copies the cache.

# The next position to read, the cache, and the hidden states that are kept.
_ReadLoop = tuple[Tensor, LayerCaches, Tensor | None]


def fixed_chunk_size(length: int | Tensor, unread: Tensor) -> int:
    """Returns how many of the `unread` positions one pass reads, of `length` in all."""
    if not isinstance(length, int):
        return SMALLEST_CHUNK
    if not backend.is_tracing():  # Eager code can fit the pass to the prompt.
        most = 512 if backend.has_accelerator() else 128
        return min(fine_bucket(max(int(unread), SMALLEST_CHUNK)), most, length)
    if backend.has_accelerator():  # There, hundreds take little longer than one.
        return min(512, length)
    return min(SMALLEST_CHUNK if length < 256 else 64, length)


class PromptReader(NamedTuple):
    """Reads a range of positions, at a cost that follows the range and not the buffer.

    Attributes:
        prompt_rows: With one row for each prompt.
        token_ids: The whole buffer.
        length: How many positions the cache has room for.
    """

    transformer: Transformer
    runner: TransformerRunner
    prompt_rows: DecoderRows
    token_ids: Tensor
    length: int

    def read_in_fixed_chunks(
        self,
        cache: KVCache,
        start: Tensor,
        end: int | Tensor,
        chunk_size: int,
        keep_hidden: bool,
    ) -> tuple[KVCache, Tensor | None]:
        """Reads from `start` to `end` or a little further, in passes of one shape.

        Returns:
            The cache, and with `keep_hidden`, `[prompts, length, hidden size]`.
        """
        hidden_size = self.transformer.hidden_size
        hidden_states = None
        if keep_hidden:
            shape = (ops.shape(self.token_ids)[0], self.length, hidden_size)
            hidden_states = ops.zeros(shape, self.transformer.dtype)

        def read_chunk(loop: _ReadLoop) -> _ReadLoop:
            position, layers, hidden_states = loop
            # The last chunk moves back to fit, and so reads some positions again.
            chunk_start = ops.minimum(position, self.length - chunk_size)
            _, hidden, updated = self.runner.decode(
                self.prompt_rows,
                self.token_ids,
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
            lambda loop: loop[0] < end, read_chunk, (start, cache.layers, hidden_states)
        )
        return cache._replace(layers=layers), hidden_states

    def read_exactly(self, cache: KVCache, start: Tensor, end: Tensor) -> KVCache:
        """Reads from `start` to `end`, and returns the cache at its full `length`.

        The cache must end at `start`. It grows with each pass, so that attention sees
        no empty positions. That needs `backend.has_dynamic_shapes`.
        """
        num_prompts = self.token_ids.shape[0]
        max_chunk_size = max(_CHUNK_TOKENS // num_prompts, _CHUNK_POSITIONS)

        def read_chunk(loop: tuple[Tensor, LayerCaches]) -> tuple[Tensor, LayerCaches]:
            position, layers = loop
            chunk_end = ops.minimum(position + max_chunk_size, end)
            _, _, updated = self.runner.decode(
                self.prompt_rows.up_to(chunk_end),
                self.token_ids,
                cache._replace(layers=layers),
                position,
                chunk_end - position,
                appends=True,
            )
            return chunk_end, updated.layers

        num_read, layers = backend.while_loop(
            lambda loop: loop[0] < end, read_chunk, (start, cache.layers)
        )
        room = self.transformer.empty_cache(num_prompts, self.length - num_read).layers
        layers = tree.map_structure(lambda *x: ops.concatenate(x, 2), layers, room)
        return cache._replace(layers=layers)
