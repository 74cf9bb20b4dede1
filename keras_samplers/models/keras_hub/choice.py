"""Picks the adapter that runs a KerasHub task's own layers."""

import keras

from keras_samplers.models.keras_hub.adapter import HubAdapter
from keras_samplers.models.keras_hub.classes import is_hub
from keras_samplers.models.keras_hub.qwen3_5 import Qwen35Adapter
from keras_samplers.models.keras_hub.rwkv import RwkvAdapter
from keras_samplers.models.keras_hub.uncached import UncachedAdapter

# The tasks that cannot simply run through their own `generate_step`.
_SPECIAL_ADAPTERS: dict[str, type[HubAdapter]] = {
    "EdRecSeq2SeqLM": UncachedAdapter,
    "GPTNeoXCausalLM": UncachedAdapter,
    "Qwen3_5CausalLM": Qwen35Adapter,
    "Qwen3_5MoeCausalLM": Qwen35Adapter,
    "RWKV7CausalLM": RwkvAdapter,
}


def hub_adapter(model: keras.Model) -> HubAdapter:
    """Returns a new adapter for a causal or seq2seq task, off the fast path."""
    for class_name, adapter_class in _SPECIAL_ADAPTERS.items():
        if is_hub(model, class_name):
            return adapter_class(model)
    return HubAdapter(model)
