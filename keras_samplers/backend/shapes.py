"""Shapes, which in a TensorFlow graph may be partly unknown."""

from keras_samplers._typing import Tensor


def static_shape(x: Tensor) -> tuple[int | None, ...] | None:
    """The sizes known when tracing; `None` if not even the rank is."""
    return None if getattr(x.shape, "rank", 0) is None else tuple(x.shape)


def fits(x: Tensor, *shapes: tuple[int | None, ...]) -> bool:
    """Whether `x` may have one of `shapes`, in which `None` is any size."""
    actual = static_shape(x)
    return actual is not None and any(
        len(shape) == len(actual)
        and all(a == b or None in (a, b) for a, b in zip(shape, actual, strict=True))
        for shape in shapes
    )
