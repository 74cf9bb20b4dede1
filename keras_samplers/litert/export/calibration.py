"""Runs samples through a model, and records what each weight matrix is multiplied by.

It watches TensorFlow's matrix products, so it sees those of any layer. A matrix is
known by its values, since the converter may have transposed, reshaped or scaled it.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.decoding.batch import Batch, to_tensors
from keras_samplers.decoding.search.sampling import SamplingConfig
from keras_samplers.litert.export.gptq import ErrorFeedback, Hessian
from keras_samplers.models.adapters.base import Adapter
from keras_samplers.models.adapters.model_set import GuardedAdapter
from keras_samplers.models.transformer.layers import Deployment
from keras_samplers.text.prompt_batch import PromptBatch

_ONE_ROW = SamplingConfig(rows_per_prompt=1, num_return_sequences=1)
# By the type of an op, its attribute that transposes the first operand.
_PRODUCTS = {"MatMul": "transpose_a", "BatchMatMulV2": "adj_x"}


class _Key(NamedTuple):
    """The same for all arrangements of a matrix's values."""

    num_inputs: int
    size: int
    checksum: int

    @classmethod
    def of(cls, matrix: np.ndarray, num_inputs: int) -> "_Key":
        checksum = int(matrix.view("uint32").sum(dtype="uint64"))
        return cls(num_inputs, matrix.size, checksum)


class _Record(NamedTuple):
    hessian: Hessian
    proportions: np.ndarray


class Calibration:
    """The `Hessian` of each matrix that the samples have reached.

    Args:
        keras_models: The model, and then any draft model.
        samples: Batches without padding.
    """

    def __init__(
        self, keras_models: Sequence[keras.Model], samples: Iterable[PromptBatch]
    ) -> None:
        self._records: dict[_Key, _Record] = {}
        guarded = [GuardedAdapter(x, Deployment.SAVED_MODEL) for x in keras_models]
        op_callbacks.add_op_callback(self._record)
        try:
            for sample in samples:
                for model in guarded:
                    _read(model.adapter, sample)
        finally:
            op_callbacks.remove_op_callback(self._record)

    def feedback_for(self, matrix: np.ndarray) -> ErrorFeedback | None:
        """How to round a float32 matrix `[outputs, inputs]`, if it was reached."""
        key = _Key.of(matrix, matrix.shape[1])
        record = self._records.get(key) or self._record_of_a_multiple(matrix, key)
        return record.hessian.feedback() if record else None

    def _record_of_a_multiple(self, matrix: np.ndarray, key: _Key) -> _Record | None:
        """The converter folds a factor, such as attention's scale, into the weights."""
        proportions = _proportions(matrix)
        for other, record in self._records.items():
            same_size = (other.num_inputs, other.size) == (key.num_inputs, key.size)
            if same_size and np.allclose(record.proportions, proportions, rtol=1e-5):
                return record
        return None

    def _record(
        self,
        op_type: str,
        inputs: Sequence[Tensor],
        attributes: Sequence[Any],
        outputs: Sequence[Tensor],
        op_name: str | None = None,
        graph: tf.Graph | None = None,
    ) -> None:
        """TensorFlow calls this after each op."""
        if graph is not None or not (op_type in _PRODUCTS or op_type == "Einsum"):
            return
        options = dict(zip(attributes[::2], attributes[1::2], strict=True))
        num_axes = _num_input_axes(op_type, options, inputs)
        if num_axes and inputs[1].dtype == tf.float32:
            x, kernel = map(np.asarray, inputs)
            rows = x.reshape(-1, np.prod(x.shape[-num_axes:]))
            key = _Key.of(kernel, rows.shape[1])
            if key not in self._records:
                hessian = Hessian(key.num_inputs)
                self._records[key] = _Record(hessian, _proportions(kernel))
            self._records[key].hessian.add(rows)


def _read(adapter: Adapter, sample: PromptBatch) -> None:
    """Has the model read the rows, up to the prediction of their last token."""
    length = sample.token_ids.shape[1]
    if length < 2:
        return
    batch = Batch(sample.token_ids, sample.mask, {}, {}, sample.model_inputs)
    batch = batch._replace(start=np.int32(length - 1))
    batch = adapter.complete_prompts(to_tensors(batch).completed())
    model = adapter.bind(batch, length, _ONE_ROW)
    cache, _ = model.prefill()
    model.prepare()
    model.forward(batch.token_ids, cache, batch.start)


def _num_input_axes(
    op_type: str, options: dict[str, Any], inputs: Sequence[Tensor]
) -> int:
    """How many last axes of its first operand an op multiplies by a matrix of weights.

    It is 0 for any other product, such as that of queries and keys.
    """
    if op_type in _PRODUCTS:
        return int(inputs[1].ndim == 2 and not options.get(_PRODUCTS[op_type]))
    if len(inputs) != 2:
        return 0
    x, kernel, output = re.split(",|->", tf.compat.as_str(options["equation"]))
    shared = "".join(axis for axis in x if axis in kernel)
    is_plain = x.endswith(shared) and not set(shared) & set(output)
    return len(shared) if is_plain else 0


def _proportions(matrix: np.ndarray) -> np.ndarray:
    """Two numbers that are the same for all positive multiples of a matrix."""
    mean_magnitude = np.abs(matrix).mean(dtype="float64")
    return np.array([matrix.min(), matrix.max()]) / (mean_magnitude or 1)
