"""Copies a checkpoint's safetensors into a model, and leaves no weight random."""

import contextlib
from typing import Any

import numpy as np

from keras_samplers import _checkpoint_files


class Weights(contextlib.ExitStack):
    """The tensors of one file or of several shards, each read when it is asked for."""

    def __init__(self, source: str) -> None:
        from safetensors import safe_open

        super().__init__()
        names = {"model.safetensors"}
        if index := _checkpoint_files.find(source, "model.safetensors.index.json"):
            names = set(_checkpoint_files.read_object(index)["weight_map"].values())
        self._files: dict[str, tuple[Any, str]] = {}
        self._copied: set[int] = set()
        for name in sorted(names):
            if (path := _checkpoint_files.find(source, name)) is None:
                raise FileNotFoundError(f"The checkpoint has no {name}.")
            self.folder = path.parent
            file = self.enter_context(safe_open(path, framework="np"))
            for key in file.keys():  # noqa: SIM118
                self._files[key.removeprefix("model.")] = file, key

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def get(self, *names: str) -> np.ndarray:
        """The first of `names` that it has: tied tensors are stored under only one."""
        if (name := next(filter(self.__contains__, names), None)) is None:
            raise ValueError(f"The checkpoint lacks the tensor {names[0]}.")
        file, key = self._files[name]
        return file.get_tensor(key)

    def assign(self, variable: Any, value: np.ndarray, name: str) -> None:
        if value.shape != tuple(variable.shape):
            raise ValueError(
                f"The tensor {name} does not fit the config, which gives it the shape "
                f"{tuple(variable.shape)}. Received: shape={value.shape}"
            )
        variable.assign(value.astype(variable.dtype))
        self._copied.add(id(variable))

    def copy(self, variable: Any, *names: str) -> None:
        self.assign(variable, self.get(*names), names[0])

    def copy_dense(self, layer: Any, name: str) -> None:
        """From PyTorch's `Linear`, whose matrix is transposed and has no head axis."""
        for variable, part in ((layer.kernel, "weight"), (layer.bias, "bias")):
            if variable is not None:
                value = self.get(f"{name}.{part}").T
                by_head = (
                    value.size == np.prod(variable.shape) and value.ndim < variable.ndim
                )
                value = value.reshape(variable.shape) if by_head else value
                self.assign(variable, value, f"{name}.{part}")

    def check_complete(self, model: Any) -> None:
        if left := [x.path for x in model.weights if id(x) not in self._copied]:
            raise ValueError(f"No tensor of the checkpoint was read into {left[0]}.")
