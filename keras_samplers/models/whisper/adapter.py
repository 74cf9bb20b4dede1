"""Puts a `Whisper` on the fast path, with its own rules for tokens and its language."""

from keras import ops

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding.batch import Batch
from keras_samplers.logits.processors.suppressed_tokens import SuppressedTokens
from keras_samplers.logits.processors.timestamps import Timestamps
from keras_samplers.models.adapters.fast_path import FastAdapter
from keras_samplers.models.keras_hub.stock import Unsupported
from keras_samplers.models.transformer.layers import Deployment
from keras_samplers.models.transformer.outliers import keep_outliers_in_float
from keras_samplers.models.transformer.runner import DecoderRows, TransformerRunner
from keras_samplers.models.whisper.description import describe_model
from keras_samplers.models.whisper.model import Whisper, with_language
from keras_samplers.speech.whisper_spec import WhisperSpec


class WhisperAdapter(FastAdapter):
    """It has no slower path to fall back on."""

    seq2seq = True
    encoder_decoder: WhisperSpec

    def __init__(self, model: Whisper, deployment: Deployment) -> None:
        try:
            transformer = describe_model(model)
        except Unsupported:
            raise ValueError(
                "A Whisper must keep its layers, apart from LoRA and quantization. "
                "Received: a model with a layer that was replaced or patched"
            ) from None
        if deployment is Deployment.QUANTIZED:
            transformer = keep_outliers_in_float(transformer)
        self._use(transformer, deployment)
        spec = model.spec
        self.encoder_decoder = spec
        self.vocab_size = model.token_embedding.input_dim
        self.context = spec.max_target_length
        tables: dict[str, Tensor] = SuppressedTokens.batch_tables(
            spec.suppressed_ids, spec.first_suppressed_ids, self.vocab_size
        )
        if spec.no_timestamps_id is not None:
            latest = spec.max_initial_timestamp
            tables |= Timestamps.batch_tables(
                spec.end_token_id,
                spec.no_timestamps_id,
                self.vocab_size if latest is None else latest,
            )
        self.processor_tables = tables

    def complete_prompts(self, batch: Batch) -> Batch:
        """Detects the languages, and keeps the encoder's output for the prefill."""
        runner = TransformerRunner(self.transformer, self.deployment)
        source = runner.encode(batch.model_inputs)

        def first_logits(start_ids: Tensor) -> Tensor:
            positions = ops.zeros_like(start_ids)
            decoder_rows = DecoderRows(positions == 0, positions, 1, 1, self.vocab_size)
            cache = self.transformer.empty_cache(*ops.shape(start_ids))
            cache = cache._replace(source=source)
            transformer, hidden, _ = runner.decode(
                decoder_rows, start_ids, cache, ops.zeros((), "int32"), 1
            )
            return self.logits(hidden, transformer.head)

        token_ids = with_language(batch.token_ids, self.encoder_decoder, first_logits)
        model_inputs = batch.model_inputs | {self.encoded_key: source}
        return batch._replace(token_ids=token_ids, model_inputs=model_inputs)
