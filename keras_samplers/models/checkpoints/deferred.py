"""Builds a model whose weights will be loaded, without drawing random ones first."""

import functools
from typing import Any

import keras

from keras_samplers._typing import Tensor


class FirstValues(keras.StatelessScope):
    """A scope in which what is assigned to a new variable replaces its initializer.

    Keras gives a variable that is made in a stateless scope no value until that ends.
    """

    def __init__(self) -> None:
        super().__init__()
        self._assigned: dict[int, keras.Variable] = {}

    def add_update(self, update: tuple[keras.Variable, Tensor]) -> None:
        self._assigned[id(update[0])] = update[0]
        super().add_update(update)

    def __exit__(self, *error: Any) -> None:
        for key, variable in self._assigned.items():
            variable._initializer = functools.partial(_take, self.state_mapping, key)
        super().__exit__(*error)


def _take(values: dict[int, Tensor], key: int, *_: Any, **__: Any) -> Tensor:
    return values.pop(key)  # So that no weight is held twice.
