"""The families of the fast path, and the test of whether a model is one of them."""

import functools
import inspect
import operator
import sys
from typing import Any

from keras_samplers.models.hub import is_hub
from keras_samplers.models.transformer.gpt2 import Gpt2
from keras_samplers.models.transformer.layers import Decoder, Target
from keras_samplers.models.transformer.llama import Llama

FAMILIES: list[type[Decoder]] = [Gpt2, Llama]

_LIBRARIES = {"keras", "keras_hub"}
# Their methods may come wrapped in decorators from these.
_DECORATORS = {"tensorflow", "jax", "torch", *sys.stdlib_module_names}
_SET_BY_KERAS = {"build", "loss", "quantize"}  # On instances, over a method.


def decoder_for(model: Any, target: Target) -> Decoder | None:
    """The fast path for `model`; `None` if its own layers may compute anything else."""
    for family in FAMILIES:
        if is_hub(model, family.task):
            try:
                return _checked(family, model, target)
            except AttributeError:  # Another KerasHub has other private attributes.
                return None
    return None


def _checked(family: type[Decoder], model: Any, target: Target) -> Decoder | None:
    backbone, is_stock_class = model.backbone, functools.cache(_is_stock_class)
    blocks = backbone.transformer_layers
    expected = [(x, type(x).__name__) for x in (model, backbone)]
    expected += _layers(backbone, family.backbone_layers)
    for block in blocks:
        expected += [(block, family.block), *_layers(block, family.block_layers)]
    for layer, name in expected:
        cls: Any = type(layer)
        if cls.__name__ != name or not is_stock_class(cls) or _is_patched(layer):
            return None
    decoder = family(backbone, target)
    complete = len(blocks) == backbone.num_layers
    return decoder if complete and all(map(decoder.covers, blocks)) else None


def _layers(owner: Any, classes: dict[str, str]) -> list[tuple[Any, str]]:
    return [(operator.attrgetter(path)(owner), name) for path, name in classes.items()]


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_stock_class(cls: Any) -> bool:
    """Whether it is Keras's or KerasHub's, and nobody has replaced a method of it."""
    if _package(cls.__module__) not in _LIBRARIES or not inspect.isfunction(cls.call):
        return False
    return all(
        _package(method.__globals__.get("__name__", "")) in _LIBRARIES | _DECORATORS
        for base in cls.__mro__
        if _package(base.__module__) in _LIBRARIES
        for method in vars(base).values()
        if inspect.isfunction(method)
    )


def _is_patched(layer: Any) -> bool:
    """Whether the instance has a method of its own in place of its class's."""
    return any(
        inspect.isfunction(inspect.getattr_static(type(layer), name, None))
        for name, value in vars(layer).items()
        if callable(value) and name not in _SET_BY_KERAS
    )
