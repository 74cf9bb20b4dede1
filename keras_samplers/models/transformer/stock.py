"""Tells whether layers compute just what Keras and KerasHub wrote."""

import functools
import inspect
import sys
from typing import Any

_LIBRARIES = {"keras", "keras_hub"}
# Their methods may come wrapped in decorators from these.
_DECORATORS = {"tensorflow", "jax", "torch", *sys.stdlib_module_names}
_SET_BY_KERAS = {"build", "loss", "quantize"}  # On instances, over a method.
# No description reads these, so they are known by the names of their attributes.
_UNREAD = {"dropout": "Dropout", "softmax": "Softmax", "embeddings_add": "Add"}


class Unsupported(Exception):
    """The model may compute something that its description would not."""


def require(condition: Any) -> None:
    if not condition:
        raise Unsupported


def expect(layer: Any, *classes: str) -> Any:
    """`layer`, which must be of a class with one of these names."""
    require(type(layer).__name__ in classes)
    return layer


def from_library(thing: Any) -> bool:
    """Whether a class or a function is Keras's or KerasHub's."""
    return _package(getattr(thing, "__module__", None) or "") in _LIBRARIES


def require_stock(model: Any, deep: bool = True) -> None:
    """Raises if `model`, or if `deep` any layer in it, is subclassed or patched."""
    is_stock_class = functools.cache(_is_stock_class)
    for layer in model._flatten_layers() if deep else [model]:
        cls: Any = type(layer)
        require(is_stock_class(cls) and not _is_patched(layer))
        for name, value in vars(layer).items():
            for part, expected in _UNREAD.items():
                if part in name and callable(value):
                    expect(value, expected)


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_stock_class(cls: Any) -> bool:
    """Whether it is Keras's or KerasHub's, and nobody has replaced a method of it."""
    if not from_library(cls) or not inspect.isfunction(cls.call):
        return False
    return all(
        _package(method.__globals__.get("__name__", "")) in _LIBRARIES | _DECORATORS
        for base in cls.__mro__
        if from_library(base)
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
