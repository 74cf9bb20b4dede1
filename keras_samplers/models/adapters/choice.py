"""Picks the adapter and the tokenizer for a model."""

from typing import Any

import keras

from keras_samplers._checks import complaint
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.adapters.ensemble import Ensemble, EnsembleAdapter
from keras_samplers.models.adapters.fast_path import FastAdapter
from keras_samplers.models.adapters.keras_hub import HubAdapter
from keras_samplers.models.adapters.keras_model import KerasModelAdapter
from keras_samplers.models.adapters.own_cache import OwnCacheAdapter, offers_cache
from keras_samplers.models.adapters.rwkv import RwkvAdapter
from keras_samplers.models.checkpoints.checkpoint import checkpoint_of
from keras_samplers.models.hub import is_hub
from keras_samplers.models.text.checkpoint_tokenizer import CheckpointTokenizer
from keras_samplers.models.text.hub_tokenizers import (
    CausalPreprocessor,
    RwkvPreprocessor,
    Seq2SeqPreprocessor,
)
from keras_samplers.models.text.plain_tokenizer import PlainTokenizer
from keras_samplers.models.text.tokenizers import Tokenizer
from keras_samplers.models.transformer.families import transformer_for
from keras_samplers.models.transformer.layers import Target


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
    adapter = _adapter(model, target)
    if (checkpoint := checkpoint_of(model)) is not None:
        adapter.context = adapter.context or checkpoint.context
    return adapter


def _adapter(model: keras.Model, target: Target) -> Adapter:
    if isinstance(model, Ensemble):
        return EnsembleAdapter(
            [adapter_for(x, target) for x in model.members], model.proportions
        )
    if is_hub(model, "RWKV7CausalLM"):
        return RwkvAdapter(model)
    if offers_cache(model):
        return OwnCacheAdapter(model)
    plain = HubAdapter(model) if is_hub(model, "CausalLM") else KerasModelAdapter(model)
    described = transformer_for(model, target)
    return plain if described is None else FastAdapter(plain, described, target)


def tokenizer_for(model: keras.Model, tokenizer: Any) -> Tokenizer | None:
    if tokenizer is not None:
        return PlainTokenizer(tokenizer)
    model = lead(model)
    checkpoint = checkpoint_of(model)
    if checkpoint is None or checkpoint.tokenizer is None:
        return _preprocessor(model)
    return CheckpointTokenizer(
        checkpoint, is_hub(model, "Seq2SeqLM"), _preprocessor(model)
    )


def _preprocessor(model: keras.Model) -> Tokenizer | None:
    if not is_hub(model, "CausalLM") or model.preprocessor is None:
        return None
    if is_hub(model, "RWKV7CausalLM"):
        return RwkvPreprocessor(model.preprocessor)
    kind = Seq2SeqPreprocessor if is_hub(model, "Seq2SeqLM") else CausalPreprocessor
    return kind(model.preprocessor)
