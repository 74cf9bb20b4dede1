"""KerasHub's BART and T5 backbones, with one depth for each of their two stacks.

KerasHub's constructors append `num_layers` layers to each of two lists, and then call
the layers in those lists, which creates their weights. We ask for the larger depth, and
let each list stop at its own. So all layers and their wiring are KerasHub's.

This module imports KerasHub, which is optional. Import it only where it is needed.
"""

from collections.abc import Iterable
from typing import Any

import keras
from keras_hub.models import Backbone, BartBackbone, T5Backbone

# For each of KerasHub's lists of layers, the attribute that holds its length.
_DEPTH_ATTRIBUTES = {
    "encoder_transformer_layers": "num_encoder_layers",
    "decoder_transformer_layers": "num_decoder_layers",
}


class _BoundedList(list[keras.Layer]):
    """A list that ignores `append` once it has `capacity` layers."""

    def __init__(self, layers: Iterable[keras.Layer], capacity: int) -> None:
        super().__init__(layers)
        self._capacity = capacity

    def append(self, layer: keras.Layer) -> None:
        if len(self) < self._capacity:
            super().append(layer)


class _UnevenDepths:
    """A mixin that takes two depths in the place of a backbone's `num_layers`.

    It must not extend `Backbone`: Keras fails on a model that inherits that twice.
    """

    stock_class: type[Backbone]
    """KerasHub's own backbone, whose task also runs this one."""

    @classmethod
    def with_depths(
        cls, num_encoder_layers: int, num_decoder_layers: int, **kwargs: Any
    ) -> Backbone:
        """Returns a new backbone, of KerasHub's own class if the depths are equal."""
        if num_encoder_layers == num_decoder_layers:
            return cls.stock_class(num_layers=num_encoder_layers, **kwargs)
        return cls(
            num_encoder_layers=num_encoder_layers,
            num_decoder_layers=num_decoder_layers,
            **kwargs,
        )

    def __init__(
        self, *, num_encoder_layers: int, num_decoder_layers: int, **kwargs: Any
    ) -> None:
        self.num_encoder_layers = num_encoder_layers
        self.num_decoder_layers = num_decoder_layers
        deepest = max(num_encoder_layers, num_decoder_layers)
        super().__init__(num_layers=deepest, **kwargs)  # type: ignore[call-arg]
        self.num_layers = num_decoder_layers  # The task sizes its KV cache by this.

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _DEPTH_ATTRIBUTES:
            depth = getattr(self, _DEPTH_ATTRIBUTES[name])
            # Keras's `__setattr__` would swap the list for one of its own class.
            vars(self)[name] = _BoundedList(value, depth)
        else:
            super().__setattr__(name, value)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()  # type: ignore[misc]
        del config["num_layers"]
        return config | {
            "num_encoder_layers": self.num_encoder_layers,
            "num_decoder_layers": self.num_decoder_layers,
        }


@keras.saving.register_keras_serializable("keras_samplers")
class UnevenBartBackbone(_UnevenDepths, BartBackbone):
    """A `BartBackbone` with `num_encoder_layers` and `num_decoder_layers`."""

    stock_class = BartBackbone


@keras.saving.register_keras_serializable("keras_samplers")
class UnevenT5Backbone(_UnevenDepths, T5Backbone):
    """A `T5Backbone` with `num_encoder_layers` and `num_decoder_layers`."""

    stock_class = T5Backbone
