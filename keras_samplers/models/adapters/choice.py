"""Picks the adapter and the tokenizer for a model."""

import warnings

import keras

from keras_samplers.arguments.checks import complaint
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.adapters.custom_cache import (
    CacheMethods,
    CustomCacheAdapter,
    offers_cache,
)
from keras_samplers.models.adapters.ensemble import Ensemble, EnsembleAdapter
from keras_samplers.models.adapters.fast_path import FastAdapter
from keras_samplers.models.adapters.keras_model import KerasModelAdapter
from keras_samplers.models.checkpoints.attached import checkpoint_of
from keras_samplers.models.encoder_decoder.choice import encoder_decoder_adapter
from keras_samplers.models.encoder_decoder.model import EncoderDecoder
from keras_samplers.models.families import family_of_task
from keras_samplers.models.keras_hub import stock
from keras_samplers.models.keras_hub.choice import hub_adapter
from keras_samplers.models.keras_hub.classes import is_hub
from keras_samplers.models.keras_hub.functional import describe_functional
from keras_samplers.models.keras_hub.preprocessors import (
    CausalPreprocessor,
    RwkvPreprocessor,
    Seq2SeqPreprocessor,
)
from keras_samplers.models.plain_tokenizer import PlainTokenizer, TargetTokenizer
from keras_samplers.models.transformer.layers import Deployment
from keras_samplers.models.transformer.model import Transformer
from keras_samplers.models.transformer.outliers import keep_outliers_in_float
from keras_samplers.models.whisper.adapter import WhisperAdapter
from keras_samplers.models.whisper.model import Whisper
from keras_samplers.speech.tokenizer import WhisperTokenizer
from keras_samplers.text.hugging_face.checkpoint_tokenizer import CheckpointTokenizer
from keras_samplers.text.tokenizer import Tokenizer


def check_model(model: object) -> None:
    """Raises a `TypeError` unless `Generator` can wrap this kind of model."""
    from_hub = is_hub(model, "Task", "Backbone")
    # KerasHub's seq2seq tasks are subclasses of `CausalLM`.
    cannot_generate = from_hub and not is_hub(model, "CausalLM")
    if not isinstance(model, keras.Model) or cannot_generate:
        expected = (
            "a KerasHub causal or seq2seq task, or a Keras model from token ids to "
            "logits (for a pretrained model's name, use `Generator.from_preset`)"
        )
        raise TypeError(complaint("model", expected, model))


def primary_model(model: keras.Model) -> keras.Model:
    """Returns the model whose tokenizer applies: itself, or an ensemble's first."""
    return primary_model(model.members[0]) if isinstance(model, Ensemble) else model


def adapter_for(
    model: keras.Model, deployment: Deployment = Deployment.LIVE
) -> Adapter:
    """Returns a new adapter for `model`, on the fast path if that is possible."""
    adapter = _new_adapter(model, deployment)
    checkpoint = checkpoint_of(model)
    if checkpoint is not None:
        adapter.context = adapter.context or checkpoint.context
    return adapter


def _new_adapter(model: keras.Model, deployment: Deployment) -> Adapter:
    if isinstance(model, Ensemble):
        members = [adapter_for(member, deployment) for member in model.members]
        return EnsembleAdapter(members, model.proportions)
    if isinstance(model, Whisper):
        return WhisperAdapter(model, deployment)
    if isinstance(model, EncoderDecoder):
        return encoder_decoder_adapter(model, deployment)
    if offers_cache(model):
        uncached = KerasModelAdapter(model)
        uncached.check_causal()
        return CustomCacheAdapter(CacheMethods(model), uncached)
    make_fallback = hub_adapter if is_hub(model, "CausalLM") else KerasModelAdapter
    fallback = make_fallback(model)
    try:
        transformer = _describe(model)
        if deployment is Deployment.QUANTIZED:
            transformer = keep_outliers_in_float(transformer)
    except stock.Unsupported:
        transformer = None
    # Another release of Keras or KerasHub may have other private attributes.
    except AttributeError as error:
        transformer = None
        if is_hub(model, "CausalLM"):
            warnings.warn(
                f"{type(model).__name__} runs through KerasHub's own, slower pass, "
                f"since this release of KerasHub is unlike those we know: {error}",
                stacklevel=2,
            )
    if transformer is not None:  # What we can describe is causal, and needs no check.
        return FastAdapter(fallback, transformer, deployment)
    if isinstance(fallback, KerasModelAdapter):
        fallback.check_causal()
    return fallback


def _describe(model: keras.Model) -> Transformer:
    """Describes `model` for the fast path, or raises `Unsupported`."""
    family = family_of_task(model)
    if family is None:
        stock.require(not is_hub(model, "Task"))
        return describe_functional(model)
    stock.require_stock(model.backbone)
    stock.require_stock(model, recursive=False)  # Its preprocessor may be anything.
    return family.describe(model.backbone)


def tokenizer_for(model: keras.Model, tokenizer: object) -> Tokenizer | None:
    """Returns the user's tokenizer, else the checkpoint's, else KerasHub's, if any."""
    model = primary_model(model)
    if tokenizer is not None and isinstance(model, EncoderDecoder):
        return TargetTokenizer(tokenizer, model.start_token_id, model.end_token_id)
    if tokenizer is not None:
        return PlainTokenizer(tokenizer)
    checkpoint = checkpoint_of(model)
    if checkpoint is None or checkpoint.tokenizer is None:
        return _hub_preprocessor(model)
    if isinstance(model, Whisper):
        return WhisperTokenizer(checkpoint, model.spec)
    return CheckpointTokenizer(
        checkpoint, is_hub(model, "Seq2SeqLM"), _hub_preprocessor(model)
    )


def _hub_preprocessor(model: keras.Model) -> Tokenizer | None:
    if not is_hub(model, "CausalLM") or model.preprocessor is None:
        return None
    if is_hub(model, "RWKV7CausalLM"):
        return RwkvPreprocessor(model.preprocessor)
    if is_hub(model, "Seq2SeqLM"):
        return Seq2SeqPreprocessor(model.preprocessor)
    return CausalPreprocessor(model.preprocessor)
