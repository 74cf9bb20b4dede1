"""The adapter that runs an `EncoderDecoder`'s encoder once, and its decoder whole."""

from keras import ops

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding import rows
from keras_samplers.decoding.batch import Batch
from keras_samplers.decoding.buffer_function import BufferRows
from keras_samplers.decoding.language_model import LanguageModel, Prediction
from keras_samplers.decoding.search.base import SearchConfig
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.encoder_decoder.split import Memory, SplitModel
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec


class EncoderDecoderAdapter(Adapter):
    """Runs a decoder that has no KV cache, on the whole buffer at every step.

    Args:
        split: The encoder and the decoder.
        spec: The sources that they take.
        vocab_size: The number of target tokens.
        output_size: The size of the output's last axis. It may lack the start token.
        from_logits: Whether the output is logits, and not probabilities.
        context: The most target positions that the decoder can read.
    """

    seq2seq = True
    allows_left_padding = True
    reads_whole_buffer = True

    def __init__(
        self,
        split: SplitModel,
        spec: EncoderDecoderSpec,
        *,
        vocab_size: int,
        output_size: int,
        from_logits: bool,
        context: int | None,
    ) -> None:
        self.split = split
        self.encoder_decoder = spec
        self.vocab_size = vocab_size
        self.num_input_only_tokens = vocab_size - output_size
        self.from_logits = from_logits
        self.context = context
        self._fixed_length = spec.target_length
        self.min_buffer_length = self._fixed_length or 32

    def bind(self, batch: Batch, length: int, config: SearchConfig) -> LanguageModel:
        return _WholePassModel(self, batch, length, config)

    def row_bytes(self, length: int, config: SearchConfig) -> int:
        return 4 * (self._fixed_length or length) * self.vocab_size  # Its logits.

    def decode(
        self, memory: Memory, token_ids: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """As `SplitModel.decode`, on ids that are padded to a fixed length, if any."""
        length = token_ids.shape[1]
        if self._fixed_length is None or self._fixed_length == length:
            return self.split.decode(memory, token_ids, mask)
        padding = [[0, 0], [0, self._fixed_length - length]]
        mask = ops.pad(ops.cast(mask, "int32"), padding) > 0
        outputs = self.split.decode(memory, ops.pad(token_ids, padding), mask)
        return rows.map_rows(lambda x: x[:, :length], outputs)


class _WholePassModel(LanguageModel):
    """Such a model, bound to a batch. Its cache is the memory, with a copy per row."""

    length: int
    can_verify = True

    def __init__(
        self,
        adapter: EncoderDecoderAdapter,
        batch: Batch,
        length: int,
        config: SearchConfig,
    ) -> None:
        self.vocab_size = adapter.vocab_size
        self.length = length
        self._adapter = adapter
        self._batch = batch
        self._config = config

    def prefill(self) -> tuple[Memory, Tensor | None]:
        batch = self._batch
        memory = self._adapter.split.encode(batch.model_inputs)
        hidden = None
        if self._config.needs_hidden:
            prompts = BufferRows.of(batch)
            _, hidden = self._read(prompts, batch.token_ids, memory, batch.start)
            if hidden is not None:
                hidden = prompts.select(hidden, ops.arange(self.length, dtype="int32"))
        return rows.repeat(memory, self._config.rows_per_prompt), hidden

    def prepare(self) -> None:
        prompts = BufferRows.of(self._batch)
        self._rows = rows.repeat(prompts, self._config.rows_per_prompt)

    def forward(self, token_ids: Tensor, cache: Memory, index: Tensor) -> Prediction:
        output, hidden = self._read(self._rows, token_ids, cache, index)
        if hidden is not None and self._config.needs_hidden:
            hidden = self._rows.select(hidden, index - 1)
        else:
            hidden = None
        return self._logits(output, index - 1), hidden, cache

    def verify(
        self, token_ids: Tensor, cache: Memory, index: Tensor, k: int
    ) -> tuple[Tensor, Memory]:
        output, _ = self._read(self._rows, token_ids, cache, index + k)
        return self._logits(output, index + ops.arange(-1, k, dtype="int32")), cache

    def reorder(self, cache: Memory, parents: Tensor) -> Memory:
        return cache  # A row continues another of its own prompt, with the same memory.

    def shift(self, cache: Memory, by: int) -> Memory:
        return cache

    def _read(
        self, buffer_rows: BufferRows, token_ids: Tensor, memory: Memory, end: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Runs the decoder on the tokens before `end`."""
        adapter = self._adapter
        token_ids, mask = buffer_rows.filled(
            token_ids[:, : self.length], end, adapter.context
        )
        return adapter.decode(memory, ops.where(mask, token_ids, 0), mask)

    def _logits(self, output: Tensor, indices: Tensor) -> Tensor:
        selected = self._adapter.checked_logits(self._rows.select(output, indices))
        return selected if self._adapter.from_logits else ops.log(selected)
