"""Checks that layers are stock: exactly as Keras and KerasHub wrote them.

The fast path reimplements a model's layers. It would silently give other results for a
layer that a user has subclassed or patched, so such a model must not use it.
"""

import functools
import inspect
import sys
from typing import Any

import keras

from keras_samplers.models.keras_hub import private

_LIBRARIES = {"keras", "keras_hub"}
# Our subclasses in this module only change how many stock layers a backbone has.
_UNEVEN_BACKBONES = "keras_samplers.models.keras_hub.uneven_backbones"
# The methods of stock layers may be wrapped in decorators from these packages.
_DECORATOR_PACKAGES = {"tensorflow", "jax", "torch", *sys.stdlib_module_names}
# Keras itself replaces these methods on instances.
_METHODS_SET_BY_KERAS = {"build", "loss", "quantize"}
# No description reads these sublayers, so none would notice that one was replaced. An
# attribute whose name contains a key must be a layer of that class.
_UNREAD_SUBLAYERS = {
    "dropout": "Dropout",
    "softmax": "Softmax",
    "embeddings_add": "Add",
}


class Unsupported(Exception):
    """The model may compute something that the fast path would not."""


def require(condition: object) -> None:
    """Raises `Unsupported` unless `condition` is true."""
    if not condition:
        raise Unsupported


def has_class(layer: object, *class_names: str) -> bool:
    """Whether the class of `layer`, and not a base of it, has one of these names."""
    return type(layer).__name__ in class_names


def require_class(layer: Any, *class_names: str) -> Any:
    """Returns `layer` if its class has one of these names, or raises `Unsupported`."""
    require(has_class(layer, *class_names))
    return layer


def require_stock(model: keras.Layer, recursive: bool = True) -> None:
    """Raises `Unsupported` if `model` is subclassed or patched.

    With `recursive`, it checks every layer in `model` too.
    """
    is_stock_class = functools.cache(_is_stock_class)
    for layer in private.all_layers(model) if recursive else [model]:
        layer_class: type = type(layer)
        require(is_stock_class(layer_class) and not _is_patched(layer))
        for name, value in vars(layer).items():
            for name_part, class_name in _UNREAD_SUBLAYERS.items():
                if name_part in name and callable(value):
                    require_class(value, class_name)


def is_from_keras(class_or_function: object) -> bool:
    """Whether Keras or KerasHub defines this class or function."""
    module = getattr(class_or_function, "__module__", None) or ""
    return _package_of(module) in _LIBRARIES


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _is_known(layer_class: type) -> bool:
    """Whether the class is Keras's, KerasHub's or one of our uneven backbones."""
    return is_from_keras(layer_class) or layer_class.__module__ == _UNEVEN_BACKBONES


def _is_stock_class(layer_class: type[keras.Layer]) -> bool:
    """Whether the class is known, and no method has been replaced."""
    if not _is_known(layer_class) or not inspect.isfunction(layer_class.call):
        return False
    trusted_packages = {*_LIBRARIES, *_DECORATOR_PACKAGES, "keras_samplers"}
    # `functools.wraps` copies a function's `__module__`, but not its globals.
    return all(
        _package_of(method.__globals__.get("__name__", "")) in trusted_packages
        for base in layer_class.__mro__
        if _is_known(base)
        for method in vars(base).values()
        if inspect.isfunction(method)
    )


def _is_patched(layer: keras.Layer) -> bool:
    """Whether an attribute of the instance hides a method of its class."""
    return any(
        inspect.isfunction(inspect.getattr_static(type(layer), name, None))
        for name, value in vars(layer).items()
        if callable(value) and name not in _METHODS_SET_BY_KERAS
    )
