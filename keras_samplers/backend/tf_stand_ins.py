"""Ops that name a weight without holding it, for a graph that is only converted.

A converter copies each weight many times over. Without them it takes a fraction of the
time and memory, and has no limit on their size.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from keras_samplers._typing import Tensor

_VARIABLES: contextvars.ContextVar[dict[str, Any]] = contextvars.ContextVar("variables")


@contextlib.contextmanager
def collecting_stand_ins() -> Iterator[dict[str, Any]]:
    """A scope for `stand_in`. It yields the variables that it meets, by name."""
    token = _VARIABLES.set({})
    try:
        yield _VARIABLES.get()
    finally:
        _VARIABLES.reset(token)


def stand_in(variable: Any) -> Tensor:
    """An `ImmutableConst` op of the variable's shape, which cannot run."""
    # With equal names, the converter would pass one op's output into every loop.
    variables = _VARIABLES.get()
    variables[name := f"weight_{len(variables)}"] = variable
    return tf.raw_ops.ImmutableConst(
        dtype=variable.dtype, shape=variable.shape, memory_region_name=name
    )


def opaque(weight: Tensor) -> Tensor:
    """Hides how a stand-in was rearranged, as a `DeepCopy` op.

    The converter folds a transpose into its product, and then loses a ReLU after it.
    """
    return tf.raw_ops.DeepCopy(x=weight)
