"""A user's own Keras model, from token ids to logits at every position."""

import keras
import numpy as np
from keras import ops, tree

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import rows, uncached
from keras_samplers.decoding.task import Task
from keras_samplers.models.adapter import Adapter, Binding, Fan


class PlainAdapter(Adapter):
    """Runs the model on the whole buffer at every step, since it has no cache."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        # Only a built Functional or Sequential model declares its inputs.
        self._inputs = tree.flatten(getattr(model, "inputs", None) or [])
        if len(self._inputs) > 2 or any(len(x.shape) != 2 for x in self._inputs):
            raise ValueError(
                "`model` must take token ids `[batch, length]`, and at most a padding "
                f"mask. Received: input shapes={[x.shape for x in self._inputs]}"
            )
        self.context = self._inputs[0].shape[1] if self._inputs else None
        self.shortest = self.context or 32
        # A first call outside any graph also creates the model's variables.
        ids = ops.convert_to_tensor(np.zeros((1, self.context or 2), "int32"))
        logits = self._logits(ids, ids == 0)
        if not (ops.is_tensor(logits) and backend.fits(logits, (*ids.shape, None))):
            shapes = [tuple(x.shape) for x in tree.flatten(logits)]
            raise ValueError(
                "`model` must return logits of shape `[batch, length, vocabulary]` "
                f"for token ids of shape {tuple(ids.shape)}. "
                f"Received: output shape={shapes}"
            )
        self.vocab_size = logits.shape[-1]

    def bind(
        self, task: Task, extras: dict[str, Tensor], length: int, fan: Fan
    ) -> Binding:
        return Binding(
            lambda: (rows.repeat(uncached.cache(task), fan.width), None),
            lambda: uncached.stepper(self._logits, "`model`"),
        )

    def row_bytes(self, length: int, fan: Fan) -> int:
        return 4 * (self.context or length) * self.vocab_size  # Its logits.

    @backend.untouched
    def _logits(self, ids: Tensor, filled: Tensor) -> Tensor:
        length = ids.shape[1]
        if self.context is None or self.context == length:
            return self._call(ids, filled)
        padding = [[0, 0], [0, self.context - length]]
        padded = (ops.pad(ops.cast(x, "int32"), padding) for x in (ids, filled))
        return self._call(*padded)[:, :length]

    def _call(self, ids: Tensor, filled: Tensor) -> Tensor:
        declared = getattr(self._model, "input", None)
        inputs: Tree
        if isinstance(declared, dict):
            inputs = {key: filled if "mask" in key else ids for key in declared}
        else:
            inputs = [ids, filled] if len(self._inputs) == 2 else ids
        return self._model(inputs, training=False)
