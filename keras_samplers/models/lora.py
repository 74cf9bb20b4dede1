"""Adds LoRA to a model, and keeps it and the frozen weights across saving.

Keras alone saves a LoRA by merging it into the kernels. A KerasHub model then loads
with every weight trainable. Another model loads with both LoRA factors at zero, where
neither has a gradient.
"""

from typing import Any

import keras
from keras import ops

from keras_samplers.models.keras_hub import private
from keras_samplers.models.keras_hub.classes import is_hub

_DENSE_CLASSES = (keras.layers.Dense, keras.layers.EinsumDense)


def enable(model: keras.Model, rank: int) -> None:
    """Adds LoRA to the layers that `_target_layers` picks, and freezes all else."""
    if lora_layers(model):
        raise ValueError(
            "`enable_lora` can be called only once. Received: a model that has LoRA"
        )
    targets = _target_layers(model)
    if not targets:
        raise ValueError(
            "`enable_lora` needs a `Dense` or `EinsumDense` layer. Received: "
            f"model={model.name!r}, which has none"
        )
    model.trainable = True
    if is_hub(model, "Task"):  # This keeps the backbone's `save_lora_weights` working.
        model.backbone.enable_lora(rank, list({layer.name for layer in targets}))
    for layer in targets:
        if not layer.lora_enabled:
            layer.enable_lora(rank)
    # KerasHub leaves the biases of those layers trainable.
    for layer, weights in _base_weights(model):
        _freeze(layer, weights)


def lora_layers(model: keras.Model) -> list[keras.Layer]:
    """The layers that have LoRA."""
    layers = private.all_layers(model)
    return [layer for layer in layers if getattr(layer, "lora_enabled", False)]


def _target_layers(model: keras.Model) -> list[keras.Layer]:
    """Attention's query and value projections, or without those all dense layers."""
    layers = private.all_layers(model)
    dense_layers = [x for x in layers if isinstance(x, _DENSE_CLASSES) and x.built]
    # Some projections have a telling name, and others only a telling attribute.
    names = {id(layer): layer.name for layer in dense_layers}
    for layer in layers:
        for attribute in dir(layer):
            if _is_query_or_value(attribute):
                names[id(getattr(layer, attribute, None))] = attribute
    projections = [x for x in dense_layers if _is_query_or_value(names[id(x)])]
    return projections or dense_layers


def _is_query_or_value(name: str) -> bool:
    return name.lstrip("_").split("_")[0] in ("query", "value", "q", "v", "qkv")


def _base_weights(
    model: keras.Model,
) -> list[tuple[keras.Layer, list[keras.Variable]]]:
    """Each layer that itself holds weights, with those that are no LoRA factors."""
    # A layer comes before its sublayers, so the innermost holder is the last.
    holders = {
        id(weight): layer
        for layer in private.all_layers(model)
        for weight in layer.weights
    }
    by_layer: dict[int, tuple[keras.Layer, list[keras.Variable]]] = {}
    for weight in model.weights:
        if not _is_factor(weight):
            layer = holders[id(weight)]
            by_layer.setdefault(id(layer), (layer, []))[1].append(weight)
    layers = private.all_layers(model)
    return [by_layer[id(layer)] for layer in layers if id(layer) in by_layer]


def _is_factor(weight: keras.Variable) -> bool:
    return weight.name.startswith("lora_")


def _freeze(layer: keras.Layer, weights: list[keras.Variable]) -> None:
    for weight in weights:
        weight.trainable = False
    if isinstance(layer, keras.layers.BatchNormalization):
        layer.trainable = False  # Only this stops its moving averages.


def get_config(model: keras.Model) -> dict[str, Any]:
    """Which layers have LoRA and which are frozen. Empty if there are neither.

    A layer is given by its index, since its name may change when it is loaded.
    """
    layers = _base_weights(model)
    with_lora = [
        {"layer": i, "rank": layer.lora_rank, "alpha": layer.lora_alpha}
        for i, (layer, _) in enumerate(layers)
        if getattr(layer, "lora_enabled", False)
    ]
    frozen = [
        i
        for i, (_, weights) in enumerate(layers)
        if not any(weight.trainable for weight in weights)
    ]
    return {"lora": with_lora, "frozen": frozen} if with_lora or frozen else {}


def restore(model: keras.Model, config: dict[str, Any]) -> None:
    """Applies the result of `get_config` to a model that was just rebuilt."""
    with_lora = {entry["layer"]: entry for entry in config["lora"]}
    for i, (layer, weights) in enumerate(_base_weights(model)):
        if i in with_lora and not layer.lora_enabled:
            layer.enable_lora(with_lora[i]["rank"], with_lora[i]["alpha"])
        if i in config["frozen"]:
            _freeze(layer, weights)


class UnmergedWeights(keras.Layer):
    """Stores the weights of LoRA layers a second time, as they are.

    Keras must load it after those layers, whose merged weights it then replaces. So a
    loaded model has the same base weights and factors, and its optimizer still fits.

    Args:
        layers: The layers that have LoRA.
    """

    def __init__(self, layers: list[keras.Layer]) -> None:
        super().__init__(name="unmerged_weights")
        self._by_key = lambda: {  # As a function, so that Keras does not track them.
            f"{i}_{weight.name}": weight
            for i, layer in enumerate(layers)
            for weight in layer.weights
        }

    def save_own_variables(self, store: Any) -> None:
        for key, weight in self._by_key().items():
            store[key] = weight

    def load_own_variables(self, store: Any) -> None:
        stored_keys = set(store.keys())
        for key, weight in self._by_key().items():
            if key in stored_keys:
                weight.assign(store[key])
            elif _is_factor(weight) and weight.name.endswith("_a"):
                # The file has only merged weights. With this factor random and the
                # other at zero, the results are the same and training can go on.
                weight.assign(keras.initializers.HeUniform()(ops.shape(weight)))
