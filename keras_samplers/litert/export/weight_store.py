"""Stores each weight of a LiteRT file once, however many graphs and ops use it."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import flatbuffers
import keras
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from keras_samplers.litert.export.calibration import Calibration
from keras_samplers.litert.export.flatbuffer import (
    TYPES,
    FlatbufferFile,
    Subgraph,
    new_table,
)
from keras_samplers.litert.export.quantize import BLOCK_SIZE, quantize_matrix

_TENSOR_TYPES = {32: TYPES.FLOAT32, 8: TYPES.INT8, 4: TYPES.INT4}  # By their bits.
_MATRIX_TRANSPOSE = ("transpose", (1, 0))


class ConvertedConstant(NamedTuple):
    """A float32 constant that went through the converter, and so is in the file."""

    buffer: int  # Its index.
    shape: tuple[int, ...]


class WeightRecipe(NamedTuple):
    """Says how to compute a float32 weight, without holding its values.

    The uses of one weight in different graphs have equal recipes, so they get the same
    buffer.

    Attributes:
        source: The name of a variable's stand-in, or a constant of the file.
        shape: The shape after all `steps`.
        steps: The methods of a NumPy array to apply in order, each with its argument.
    """

    source: str | ConvertedConstant
    shape: tuple[int, ...]
    steps: tuple[tuple[str, tuple[int, ...]], ...] = ()

    def reshape(self, shape: tuple[int, ...]) -> "WeightRecipe":
        if shape == self.shape:
            return self
        return WeightRecipe(self.source, shape, (*self.steps, ("reshape", shape)))

    def transpose(self, axes: tuple[int, ...]) -> "WeightRecipe":
        shape = tuple(self.shape[axis] for axis in axes)
        step = ("transpose", axes)
        if step == _MATRIX_TRANSPOSE and self.steps[-1:] == (step,):
            return WeightRecipe(self.source, shape, self.steps[:-1])  # The two cancel.
        return WeightRecipe(self.source, shape, (*self.steps, step))


class _SharedQuantization(schema.QuantizationParametersT):
    """Scales that are written once, for all the tensors that refer to them."""

    _offset: int | None = None

    def Pack(self, builder: flatbuffers.Builder) -> int:
        self._offset = self._offset or super().Pack(builder)
        return self._offset


class _WeightBuffers(NamedTuple):
    """Where one weight is stored."""

    values: int  # The index of a buffer.
    row_scales: _SharedQuantization | None = None  # Only at 8 bits.
    block_scales: int | None = None  # Only at 4 bits: the index of a buffer.
    input_scales: np.ndarray | None = None  # Only at 4 bits that were calibrated.


class WeightStore:
    """Adds weights to a file. Each recipe is stored once for each number of bits.

    Args:
        file: It receives the buffers.
        variables: The model's variables, by the names of their stand-ins.
        calibration: What 4-bit matrices learn their rounding from, if anything.
    """

    def __init__(
        self,
        file: FlatbufferFile,
        variables: Mapping[str, keras.Variable],
        calibration: Calibration | None,
    ) -> None:
        self._file = file
        self._variables = variables
        self._calibration = calibration
        self._buffers_for = functools.cache(self._add_buffers)
        self._first_names: dict[int, str] = {}  # By the `id` of a variable.
        for name, variable in variables.items():
            self._first_names.setdefault(id(variable), name)

    def recipe_for_stand_in(self, name: str, shape: tuple[int, ...]) -> WeightRecipe:
        """A variable has many stand-ins. All of them get the same recipe."""
        return WeightRecipe(self._first_names[id(self._variables[name])], shape)

    def add_tensor(self, graph: Subgraph, weight: WeightRecipe, bits: int) -> int:
        """Adds the weight to `graph` as a constant, and returns the tensor's index."""
        buffers = self._buffers_for(weight, bits)
        quantization = buffers.row_scales
        if buffers.block_scales is not None:
            quantization = _add_block_scales(graph, buffers.block_scales, weight.shape)
        return graph.add_tensor(
            type=_TENSOR_TYPES[bits],
            shape=weight.shape,
            buffer=buffers.values,
            quantization=quantization,
        )

    def input_scales(self, weight: WeightRecipe, bits: int) -> np.ndarray | None:
        """What the inputs of the stored matrix must be multiplied by, if anything."""
        return self._buffers_for(weight, bits).input_scales

    def _add_buffers(self, weight: WeightRecipe, bits: int) -> _WeightBuffers:
        array = self._compute(weight)
        if bits == 32:
            return _WeightBuffers(self._file.add_buffer(array))
        feedback = None
        if bits == 4 and self._calibration is not None:
            feedback = self._calibration.feedback_for(array)
        values, scales = quantize_matrix(array, bits, feedback)
        values_buffer = self._file.add_buffer(values)
        if bits == 4:
            return _WeightBuffers(
                values_buffer,
                block_scales=self._file.add_buffer(scales),
                input_scales=feedback.input_scales if feedback else None,
            )
        zero_points = np.zeros(len(scales), "int64")
        row_scales = new_table(_SharedQuantization, scale=scales, zeroPoint=zero_points)
        return _WeightBuffers(values_buffer, row_scales=row_scales)

    def _compute(self, weight: WeightRecipe) -> np.ndarray:
        source = weight.source
        if isinstance(source, str):
            array = self._variables[source].numpy()
        else:
            data = self._file.model.buffers[source.buffer].data
            array = data.view("float32").reshape(source.shape)
        for method, argument in weight.steps:
            array = getattr(array, method)(argument)
        return array


def _add_block_scales(
    graph: Subgraph, scales_buffer: int, weight_shape: tuple[int, ...]
) -> schema.QuantizationParametersT:
    """Adds a 4-bit matrix's scales as a tensor, and returns parameters that name it."""
    outputs, inputs = weight_shape
    scales = graph.add_tensor(
        type=TYPES.FLOAT16, shape=[outputs, inputs // BLOCK_SIZE], buffer=scales_buffer
    )
    blockwise = new_table(
        schema.BlockwiseQuantizationT,
        scales=scales,
        zeroPoints=-1,
        blockSize=BLOCK_SIZE,
    )
    return new_table(
        schema.QuantizationParametersT,
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=blockwise,
    )
