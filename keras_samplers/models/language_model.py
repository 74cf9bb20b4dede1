"""Picks the adapter and the codec for a model."""

from typing import Any

import keras

from keras_samplers._checks import complaint
from keras_samplers.models.adapter import Adapter
from keras_samplers.models.decoder_adapter import DecoderAdapter
from keras_samplers.models.decoders import Decoder, Gpt2, Llama, Target
from keras_samplers.models.ensemble import Ensemble, EnsembleAdapter
from keras_samplers.models.hub import is_hub
from keras_samplers.models.hub_adapter import HubAdapter
from keras_samplers.models.hub_text import CausalCodec, RwkvCodec, Seq2SeqCodec
from keras_samplers.models.plain_adapter import PlainAdapter
from keras_samplers.models.rwkv_adapter import RwkvAdapter
from keras_samplers.models.text import Codec, TokenizerCodec


def check_model(model: Any) -> None:
    other_hub_model = is_hub(model, "Task", "Backbone") and not is_hub(
        model, "CausalLM"
    )
    if not isinstance(model, keras.Model) or other_hub_model:
        expected = (
            "a KerasHub causal or seq2seq task, or a Keras model from token ids to "
            "logits (for a pretrained model's name, use `Generator.from_preset`)"
        )
        raise TypeError(complaint("model", expected, model))


def lead(model: keras.Model) -> keras.Model:
    """The model whose preprocessor counts: for an ensemble, the first member."""
    return lead(model.members[0]) if isinstance(model, Ensemble) else model


def adapter_for(model: keras.Model, target: Target = Target.LIVE) -> Adapter:
    if isinstance(model, Ensemble):
        return EnsembleAdapter(
            [adapter_for(x, target) for x in model.members], model.shares
        )
    if is_hub(model, "RWKV7CausalLM"):
        return RwkvAdapter(model)
    if (decoder := _decoder(model, target)) is not None:
        return DecoderAdapter(model, decoder)
    return HubAdapter(model) if is_hub(model, "CausalLM") else PlainAdapter(model)


def _decoder(model: Any, target: Target) -> Decoder | None:
    """Only for KerasHub's very classes, since a subclass may compute anything."""
    if not is_hub(model, "GPT2CausalLM", "LlamaCausalLM"):
        return None
    parts = [model, model.backbone, *model.backbone.transformer_layers]
    if not all(type(part).__module__.startswith("keras_hub.") for part in parts):
        return None
    return (Gpt2 if is_hub(model, "GPT2CausalLM") else Llama)(model.backbone, target)


def codec_for(model: keras.Model, tokenizer: Any) -> Codec | None:
    if tokenizer is not None:
        return TokenizerCodec(tokenizer)
    model = lead(model)
    if not is_hub(model, "CausalLM") or model.preprocessor is None:
        return None
    if is_hub(model, "RWKV7CausalLM"):
        return RwkvCodec(model.preprocessor)
    kind = Seq2SeqCodec if is_hub(model, "Seq2SeqLM") else CausalCodec
    return kind(model.preprocessor)
