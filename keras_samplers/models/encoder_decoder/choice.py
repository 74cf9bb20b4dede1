"""Picks the adapter for an `EncoderDecoder`."""

import contextlib
from collections.abc import Mapping

import keras
from keras import ops

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.models import keras_masks
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.adapters.custom_cache import CustomCacheAdapter, offers_cache
from keras_samplers.models.adapters.fast_path import FastAdapter
from keras_samplers.models.encoder_decoder import split
from keras_samplers.models.encoder_decoder.adapter import EncoderDecoderAdapter
from keras_samplers.models.encoder_decoder.cached_decoder import DecoderCacheMethods
from keras_samplers.models.encoder_decoder.custom_embedding import CustomEmbedding
from keras_samplers.models.encoder_decoder.inspection import Inspection
from keras_samplers.models.encoder_decoder.model import EncoderDecoder
from keras_samplers.models.encoder_decoder.split import SplitModel
from keras_samplers.models.encoder_decoder.trials import opened_weights
from keras_samplers.models.keras_hub import functional, stock
from keras_samplers.models.transformer.layers import Deployment
from keras_samplers.models.transformer.model import Transformer


def encoder_decoder_adapter(net: EncoderDecoder, deployment: Deployment) -> Adapter:
    """Returns the model's own cache, else the fast path, else whole passes."""
    inspection = Inspection(net)

    def whole_pass(model: SplitModel, context: int | None) -> EncoderDecoderAdapter:
        return EncoderDecoderAdapter(
            model,
            inspection.spec,
            vocab_size=inspection.vocab_size,
            output_size=inspection.output_size,
            from_logits=inspection.from_logits,
            context=context,
        )

    if offers_cache(net.model):
        inspection.check_causal()
        methods = DecoderCacheMethods(net, inspection.trial)
        uncached = whole_pass(methods.split, inspection.longest_target())
        return CustomCacheAdapter(methods, uncached)
    model = split.split(net, inspection.spec, inspection.trial)
    # Another release of KerasHub may have other private attributes.
    with contextlib.suppress(stock.Unsupported, AttributeError):
        transformer = _describe(model, inspection)
        # What we can describe is causal, and its tables show its context.
        fallback = whole_pass(model, inspection.spec.target_length)
        return FastAdapter(fallback, transformer, deployment)
    inspection.check_causal()
    return whole_pass(model, inspection.longest_target())


def _describe(model: SplitModel, inspection: Inspection) -> Transformer:
    """Describes a decoder of KerasHub's layers, or raises `Unsupported`."""

    def describe_embedding(layer: keras.Layer, dtype: str) -> CustomEmbedding:
        length = inspection.longest_target()
        # A layer that takes only a fixed length cannot be shown shorter trials.
        stock.require(length and inspection.spec.target_length is None)
        assert length is not None
        embedding = CustomEmbedding(layer, dtype, length)
        with opened_weights(layer):
            embedding.check(inspection.vocab_size)
        return embedding

    memory = model.encoder_values(inspection.trial.tensors())
    transformer, attended = functional.describe_graph(
        model.output,
        split.TARGET,
        split.TARGET_PADDING_MASK,
        memory,
        describe_embedding,
    )
    stock.require(attended is not None)
    # If the start token is masked, the first position has nothing to attend to.
    masked_ids = {x.attention_spec.masked_token_id for x in transformer.decoder.blocks}
    stock.require(inspection.spec.start_token_id not in masked_ids)

    def run_encoder(model_inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        assert attended is not None
        values = model.encoder_values(model_inputs)
        sequence = values[attended.sequence]
        mask = values[attended.mask] if attended.mask else keras_masks.mask_of(sequence)
        if mask is None:
            mask = ops.ones_like(sequence[:, :, 0], dtype="bool")
        return sequence, mask

    return transformer._replace(front_end=run_encoder)
