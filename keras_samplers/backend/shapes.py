"""Shapes, which in a TensorFlow graph may be partly unknown."""

from typing import TypeAlias

from keras_samplers.datatypes.aliases import Tensor

StaticShape: TypeAlias = tuple[int | None, ...]  # `None` is an unknown size.


def static_shape(x: Tensor) -> StaticShape | None:
    """Returns the sizes known when tracing, or `None` if even the rank is unknown."""
    if getattr(x.shape, "rank", 0) is None:
        return None
    return tuple(x.shape)


def matches_shape(x: Tensor, *shapes: StaticShape) -> bool:
    """Whether `x` may have one of `shapes`. A size of `None` matches any size."""
    actual = static_shape(x)
    return actual is not None and any(_compatible(actual, shape) for shape in shapes)


def _compatible(first: StaticShape, second: StaticShape) -> bool:
    if len(first) != len(second):
        return False
    return all(a == b or None in (a, b) for a, b in zip(first, second, strict=True))
