"""Puts the weights into a converted file, each once, and quantizes them on the way.

The weights of products and of the token lookup are rounded. All else, such as a bias,
a mask or a table of positions, stays exact.
"""

import functools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from keras_samplers.models.export.flatbuffer import OPS, TYPES, File, Graph, make
from keras_samplers.models.export.quantize import BLOCK, quantized

_STAND_IN, _OPAQUE = "ImmutableConst", "DeepCopy"
# Smaller matrices stay in float. So do the outlying channels of a `Head`.
_FEWEST_INPUTS, _FEWEST_VALUES = 16, 1024
_FLIP = "transpose", (1, 0)


class Weight(NamedTuple):
    """A float32 constant, as a recipe, so that its uses in all graphs compare equal."""

    source: Hashable  # The name of a stand-in, or the converter's buffer and its shape.
    shape: tuple[int, ...]
    steps: tuple[tuple[str, tuple[int, ...]], ...] = ()  # Methods of an array.

    def reshape(self, shape: tuple[int, ...]) -> "Weight":
        if shape == self.shape:
            return self
        return Weight(self.source, shape, (*self.steps, ("reshape", shape)))

    def transpose(self, order: tuple[int, ...]) -> "Weight":
        shape, step = tuple(self.shape[i] for i in order), ("transpose", order)
        undoes = self.steps[-1:] == (step,) == (_FLIP,)
        steps = self.steps[:-1] if undoes else (*self.steps, step)
        return Weight(self.source, shape, steps)


class _SharedParameters(schema.QuantizationParametersT):
    """Written once for all the tensors that refer to it."""

    _offset: int | None = None

    def Pack(self, builder: Any) -> int:
        self._offset = self._offset or super().Pack(builder)
        return self._offset


def fill_in(
    file: File, variables: Mapping[str, Any], bits: int, vocab_size: int
) -> None:
    """`variables` are those of the stand-ins, and `bits` is 32, 8 or 4."""
    store = _Store(file, variables)
    for graph in file.graphs:
        _Rewrite(graph, store, bits, vocab_size).run()


class _Store:
    """The buffers of the weights."""

    def __init__(self, file: File, variables: Mapping[str, Any]) -> None:
        self._file, self._variables = file, variables
        self._stored = functools.cache(self._store)
        first: dict[int, str] = {}  # A variable has many stand-ins.
        self.first_names = {k: first.setdefault(id(x), k) for k, x in variables.items()}

    def add_tensor(self, graph: Graph, weight: Weight, bits: int) -> int:
        buffer, scales = self._stored(weight, bits)
        if bits == 4:
            shape = [weight.shape[0], weight.shape[1] // BLOCK]
            own = graph.add_tensor(type=TYPES.FLOAT16, shape=shape, buffer=scales)
            blocks = {"scales": own, "zeroPoints": -1, "blockSize": BLOCK}
            scales = make(
                schema.QuantizationParametersT,
                detailsType=schema.QuantizationDetails.BlockwiseQuantization,
                details=make(schema.BlockwiseQuantizationT, **blocks),
            )
        kind = {32: TYPES.FLOAT32, 8: TYPES.INT8, 4: TYPES.INT4}[bits]
        return graph.add_tensor(
            type=kind, shape=weight.shape, buffer=buffer, quantization=scales
        )

    def _store(self, weight: Weight, bits: int) -> tuple[int, Any]:
        """The buffer, and for 8 bits the parameters, for 4 the buffer of the scales."""
        array = self._array(weight)
        if bits == 32:
            return self._file.add_buffer(array), None
        values, scales = quantized(array, bits)
        if bits == 4:
            return self._file.add_buffer(values), self._file.add_buffer(scales)
        zeros = np.zeros(len(scales), "int64")
        parameters = make(_SharedParameters, scale=scales, zeroPoint=zeros)
        return self._file.add_buffer(values), parameters

    def _array(self, weight: Weight) -> np.ndarray:
        source: Any = weight.source
        if isinstance(source, str):
            array = self._variables[source].numpy()
        else:
            data = self._file.model.buffers[source[0]].data
            array = data.view("float32").reshape(source[1])
        for method, argument in weight.steps:
            array = getattr(array, method)(argument)
        return array


class _Rewrite:
    """Of one graph, op by op."""

    def __init__(self, graph: Graph, store: _Store, bits: int, vocab_size: int) -> None:
        self._graph, self._store = graph, store
        self._bits, self._vocab_size = bits, vocab_size
        self._pending: dict[int, Weight] = {}  # The tensors that have no value yet.

    def run(self) -> None:
        graph, ops = self._graph, []
        for op in graph.ops:
            if (weight := self._made_by(op)) is not None:
                self._pending[op.outputs[0]] = weight
                continue
            for new in self._product(op) or self._lookup(op) or [op]:
                new.inputs = [*map(self._with_value, new.inputs)]
                ops.append(new)
        graph.subgraph.operators = ops
        graph.subgraph.outputs = [*map(self._with_value, graph.subgraph.outputs)]

    def _with_value(self, index: int) -> int:
        if index not in self._pending:
            return index
        return self._store.add_tensor(self._graph, self._pending[index], 32)

    def _made_by(self, op: Any) -> Weight | None:
        """What a stand-in gives, or an op that only rearranges one."""
        graph, code = self._graph, self._graph.file.code_of(op)
        if graph.file.custom_name(op) == _STAND_IN:
            name = flexbuffers.Loads(bytes(op.customOptions))["memory_region_name"]
            return Weight(self._store.first_names[name], graph.shape(op.outputs[0]))
        if not op.inputs or (weight := self._pending.get(op.inputs[0])) is None:
            return None
        if graph.file.custom_name(op) == _OPAQUE:
            return weight
        if code == OPS.TRANSPOSE:
            order: Any = graph.data(op.inputs[1], "int32")
            return weight.transpose(tuple(order.tolist()))
        if code == OPS.RESHAPE:
            return weight.reshape(graph.shape(op.outputs[0]))
        return None

    def _matrix(self, index: int) -> Weight | None:
        """A stand-in of two axes, or such a constant if there is any quantizing."""
        tensor, shape = self._graph.tensors[index], self._graph.shape(index)
        if len(shape) != 2 or tensor.type != TYPES.FLOAT32:
            return None
        if self._bits < 32 and self._graph.data(index, "float32") is not None:
            return Weight((tensor.buffer, shape), shape)
        return self._pending.get(index)

    def _bits_for(self, weight: Weight) -> int:
        outputs, inputs = weight.shape
        if inputs < _FEWEST_INPUTS or inputs * outputs < _FEWEST_VALUES:
            return 32
        return max(self._bits, 8) if inputs % BLOCK else self._bits

    def _product(self, op: Any) -> list[Any] | None:
        """As `FULLY_CONNECTED`, whose weights the runtime packs once."""
        graph, code, options = (
            self._graph,
            self._graph.file.code_of(op),
            op.builtinOptions,
        )
        if code not in (OPS.FULLY_CONNECTED, OPS.BATCH_MATMUL):
            return None
        x, kernel, bias = [*op.inputs, -1][:3]
        if (weight := self._matrix(kernel)) is None or getattr(options, "adjX", False):
            return None
        if code == OPS.BATCH_MATMUL:
            weight = weight if options.adjY else weight.transpose((1, 0))
            options = make(schema.FullyConnectedOptionsT, keepNumDims=True)
        bits = self._bits_for(weight)
        options.asymmetricQuantizeInputs = bits < 32
        inputs = [x, self._store.add_tensor(graph, weight, bits), bias]
        version = 5 if bits == 32 else 12
        return [
            graph.new_op(OPS.FULLY_CONNECTED, inputs, op.outputs[0], options, version)
        ]

    def _lookup(self, op: Any) -> list[Any] | None:
        """As `EMBEDDING_LOOKUP`, which can read the very matrix of a tied head."""
        graph, options = self._graph, op.builtinOptions
        if graph.file.code_of(op) != OPS.GATHER or options.axis or options.batchDims:
            return None
        weight, ids = self._matrix(op.inputs[0]), op.inputs[1]
        if (
            weight is None
            or weight.shape[0] < self._vocab_size
            or (bits := self._bits_for(weight)) == 32
            or graph.tensors[ids].type != TYPES.INT32
        ):
            return None
        table, (size,) = self._store.add_tensor(graph, weight, bits), weight.shape[1:]
        if (rank := len(graph.shape(ids))) == 1:
            return [
                graph.new_op(
                    OPS.EMBEDDING_LOOKUP, [ids, table], op.outputs[0], version=4
                )
            ]
        flat, outer, shape = (
            graph.add_tensor(type=TYPES.INT32, shape=[n]) for n in (1, rank, rank + 1)
        )
        rows = graph.add_tensor(type=TYPES.FLOAT32, shape=[1, size])
        in_int32 = make(schema.ShapeOptionsT, outType=TYPES.INT32)
        parts, joined = (
            [outer, graph.add_integers([size])],
            schema.ConcatenationOptionsT(),
        )
        return [
            graph.new_op(OPS.RESHAPE, [ids, graph.add_integers([-1])], flat),
            graph.new_op(OPS.EMBEDDING_LOOKUP, [flat, table], rows, version=4),
            graph.new_op(OPS.SHAPE, [ids], outer, in_int32),
            graph.new_op(OPS.CONCATENATION, parts, shape, joined),
            graph.new_op(OPS.RESHAPE, [rows, shape], *op.outputs),
        ]
