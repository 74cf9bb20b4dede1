"""Builds a model whose weights will be loaded, without drawing random ones first."""

import functools

import keras

from keras_samplers.datatypes.aliases import Tensor


class DeferredInitialization(keras.StatelessScope):
    """A scope in which a value assigned to a new variable replaces its initializer.

    Keras initializes a variable that is created in a stateless scope only when the
    scope ends. Variables that nothing was assigned to are then initialized as usual.
    """

    def __init__(self) -> None:
        super().__init__()
        self._assigned: dict[int, keras.Variable] = {}  # By their `id`.

    def add_update(self, update: tuple[keras.Variable, Tensor]) -> None:
        variable, _ = update
        self._assigned[id(variable)] = variable
        super().add_update(update)

    def __exit__(self, *exception_info: object) -> None:
        for key, variable in self._assigned.items():
            variable._initializer = functools.partial(_pop, self.state_mapping, key)
        super().__exit__(*exception_info)


def _pop(values: dict[int, Tensor], key: int, *_: object, **__: object) -> Tensor:
    """An initializer that gives up its value, so that no weight is held twice."""
    return values.pop(key)
