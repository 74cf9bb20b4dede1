"""Ops that name a weight without holding it, for a graph that is only converted.

The TFLite converter copies each weight many times over. With stand-ins in their place
it takes a fraction of the time and memory, and the weights may be of any size.
"""

import contextlib
import contextvars
from collections.abc import Iterator

import keras
import tensorflow as tf

from keras_samplers.datatypes.aliases import Tensor

_VARIABLES: contextvars.ContextVar[dict[str, keras.Variable]]
_VARIABLES = contextvars.ContextVar("variables")


@contextlib.contextmanager
def collecting_stand_ins() -> Iterator[dict[str, keras.Variable]]:
    """Opens a scope in which `stand_in` may be called.

    It yields a dict that collects the variables by the names of their stand-ins.
    """
    token = _VARIABLES.set({})
    try:
        yield _VARIABLES.get()
    finally:
        _VARIABLES.reset(token)


def stand_in(variable: keras.Variable) -> Tensor:
    """Returns an `ImmutableConst` op of the variable's shape, which cannot run."""
    variables = _VARIABLES.get()
    # Each use gets a new name. With equal names, the converter would merge the ops and
    # pass one's output into every loop.
    name = f"weight_{len(variables)}"
    variables[name] = variable
    return tf.raw_ops.ImmutableConst(
        dtype=variable.dtype, shape=variable.shape, memory_region_name=name
    )


def prevent_folding(weight: Tensor) -> Tensor:
    """Wraps a rearranged stand-in in a `DeepCopy` op, to hide how it was rearranged.

    Otherwise the converter folds a transpose into the product that uses it, and then
    loses a ReLU that follows the product.
    """
    return tf.raw_ops.DeepCopy(x=weight)
