"""Puts the weights into a converted file's graphs, and quantizes them on the way.

On the fast path, the converter saw only stand-ins: ops that name a variable without
holding it (see `backend/tf_stand_ins.py`). This module replaces them with constants.

Only the weights of matrix products and of the token lookup are rounded. All else, such
as a bias, a mask or a table of positions, stays exact.
"""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from keras_samplers.litert.export.flatbuffer import (
    OPS,
    TYPES,
    FlatbufferFile,
    Subgraph,
    new_table,
)
from keras_samplers.litert.export.quantize import BLOCK_SIZE
from keras_samplers.litert.export.weight_store import (
    ConvertedConstant,
    WeightRecipe,
    WeightStore,
)

# The custom ops that `backend.stand_in` and `backend.prevent_folding` leave in a graph.
_STAND_IN_OP = "ImmutableConst"
_PREVENT_FOLDING_OP = "DeepCopy"
# Smaller matrices stay in float32. That includes the one which holds the outlying
# channels of the fast path's output layer.
_MIN_QUANTIZED_INPUTS = 16
_MIN_QUANTIZED_VALUES = 1024
# By the bits of a weight. LiteRT before 2.1 would take int4 at version 12, and may get
# wrong numbers. It does not know version 14, and so refuses such a file in any app.
_FULLY_CONNECTED_VERSIONS = {32: 5, 8: 12, 4: 14}
_NO_TENSOR = -1  # The index of an optional input that an op lacks.


def fill_in(
    file: FlatbufferFile,
    store: WeightStore,
    bits: int,
    vocab_size: int,
    source_vocab_size: int | None = None,
) -> None:
    """Replaces the file's stand-ins with weights, and quantizes its matrices.

    Args:
        file: It is changed in place.
        store: Adds the weights to that file.
        bits: 32, 8 or 4, for each weight of a matrix. The token embedding and the
            output layer get at least 8.
        vocab_size: A table with at least this many rows is the token embedding.
        source_vocab_size: So is one with exactly this many, for an encoder.
    """
    for graph in file.subgraphs:
        _GraphRewriter(graph, store, bits, vocab_size, source_vocab_size).run()


class _GraphRewriter:
    """Rewrites one graph, op by op, so that it reads its weights from the store."""

    def __init__(
        self,
        graph: Subgraph,
        store: WeightStore,
        bits: int,
        vocab_size: int,
        source_vocab_size: int | None,
    ) -> None:
        self._graph = graph
        self._file = graph.file
        self._store = store
        self._bits = bits
        self._vocab_size = vocab_size
        self._source_vocab_size = source_vocab_size
        # By index, the tensors whose ops were removed, and which have no value yet.
        self._pending: dict[int, WeightRecipe] = {}
        # By a tensor's index and some scales, the index of their product.
        self._scaled: dict[tuple[int, bytes], int] = {}

    def run(self) -> None:
        graph = self._graph
        new_ops = []
        for op in graph.ops:
            if (weight := self._weight_produced_by(op)) is not None:
                self._pending[op.outputs[0]] = weight
                continue
            replacement = self._as_fully_connected(op) or self._as_embedding_lookup(op)
            for new_op in replacement or [op]:
                new_op.inputs = [self._filled_in(index) for index in new_op.inputs]
                new_ops.append(new_op)
        graph.ops = new_ops
        graph.outputs = [self._filled_in(index) for index in graph.outputs]

    def _filled_in(self, index: int) -> int:
        """The index of a new float32 constant if the tensor is pending, or `index`."""
        if index not in self._pending:
            return index
        return self._store.add_tensor(self._graph, self._pending[index], 32)

    def _weight_produced_by(self, op: schema.OperatorT) -> WeightRecipe | None:
        """The op's output, if it is a stand-in or only rearranges one, else `None`."""
        graph = self._graph
        custom_name = self._file.custom_name(op)
        if custom_name == _STAND_IN_OP:
            name = flexbuffers.Loads(bytes(op.customOptions))["memory_region_name"]
            return self._store.recipe_for_stand_in(name, graph.shape(op.outputs[0]))
        if not op.inputs or op.inputs[0] not in self._pending:
            return None
        weight = self._pending[op.inputs[0]]
        if custom_name == _PREVENT_FOLDING_OP:
            return weight
        builtin_code = self._file.builtin_code(op)
        if builtin_code == OPS.TRANSPOSE:
            axes = graph.constant_value(op.inputs[1], "int32")
            assert axes is not None
            return weight.transpose(tuple(axes.tolist()))
        if builtin_code == OPS.RESHAPE:
            return weight.reshape(graph.shape(op.outputs[0]))
        return None

    def _weight_matrix(self, index: int) -> WeightRecipe | None:
        """The tensor's recipe if it is a float32 matrix to be stored, else `None`.

        Such a matrix comes from a stand-in. In a quantized file, it may also be a
        constant that went through the converter.
        """
        tensor = self._graph.tensors[index]
        shape = self._graph.shape(index)
        if len(shape) != 2 or tensor.type != TYPES.FLOAT32:
            return None
        if self._bits < 32 and self._graph.constant_value(index, "float32") is not None:
            return WeightRecipe(ConvertedConstant(tensor.buffer, shape), shape)
        return self._pending.get(index)

    def _is_token_table(self, num_rows: int) -> bool:
        return num_rows >= self._vocab_size or num_rows == self._source_vocab_size

    def _bits_for(self, matrix: WeightRecipe, has_token_rows: bool) -> int:
        """The file's bits, or more for tokens, few weights or no whole blocks."""
        outputs, inputs = matrix.shape
        if inputs < _MIN_QUANTIZED_INPUTS or inputs * outputs < _MIN_QUANTIZED_VALUES:
            return 32
        if has_token_rows or inputs % BLOCK_SIZE:
            return max(self._bits, 8)
        return self._bits

    def _as_fully_connected(
        self, op: schema.OperatorT
    ) -> list[schema.OperatorT] | None:
        """Rewrites a product with a weight matrix. Returns `None` for any other op.

        It becomes a `FULLY_CONNECTED`, whose weights the runtime packs only once.
        """
        builtin_code = self._file.builtin_code(op)
        if builtin_code not in (OPS.FULLY_CONNECTED, OPS.BATCH_MATMUL):
            return None
        options = op.builtinOptions
        activations, kernel, bias = [*op.inputs, _NO_TENSOR][:3]
        matrix = self._weight_matrix(kernel)
        transposes_activations = getattr(options, "adjX", False)
        if matrix is None or transposes_activations:
            return None
        if builtin_code == OPS.BATCH_MATMUL:
            if not options.adjY:  # `FULLY_CONNECTED` takes `[outputs, inputs]`.
                matrix = matrix.transpose((1, 0))
            options = new_table(schema.FullyConnectedOptionsT, keepNumDims=True)
        bits = self._bits_for(matrix, matrix.shape[0] == self._vocab_size)
        options.asymmetricQuantizeInputs = bits < 32
        stored_kernel = self._store.add_tensor(self._graph, matrix, bits)
        scaling_ops: list[schema.OperatorT] = []
        if (scales := self._store.input_scales(matrix, bits)) is not None:
            activations, scaling_ops = self._multiplied(activations, scales)
        fully_connected = self._graph.new_op(
            OPS.FULLY_CONNECTED,
            [activations, stored_kernel, bias],
            op.outputs[0],
            options,
            version=_FULLY_CONNECTED_VERSIONS[bits],
        )
        return [*scaling_ops, fully_connected]

    def _multiplied(
        self, index: int, scales: np.ndarray
    ) -> tuple[int, list[schema.OperatorT]]:
        """The index of a tensor's product with `scales`, and any op that this needs.

        Matrices with one input, such as those of queries and keys, share the op.
        """
        graph = self._graph
        key = index, scales.tobytes()
        if key in self._scaled:
            return self._scaled[key], []
        product = self._scaled[key] = graph.add_tensor_like(index)
        factors = [index, graph.add_constant(scales)]
        return product, [graph.new_op(OPS.MUL, factors, product, schema.MulOptionsT())]

    def _as_embedding_lookup(
        self, op: schema.OperatorT
    ) -> list[schema.OperatorT] | None:
        """Rewrites a gather from a quantized token embedding, or returns `None`.

        It becomes an `EMBEDDING_LOOKUP`, which can read the same quantized matrix as a
        tied output layer.
        """
        options = op.builtinOptions
        is_gather = self._file.builtin_code(op) == OPS.GATHER
        if not is_gather or options.axis or options.batchDims:
            return None
        matrix = self._weight_matrix(op.inputs[0])
        if matrix is None or not self._is_token_table(matrix.shape[0]):
            return None
        ids = op.inputs[1]
        bits = self._bits_for(matrix, has_token_rows=True)
        if bits == 32 or self._graph.tensors[ids].type != TYPES.INT32:
            return None
        table = self._store.add_tensor(self._graph, matrix, bits)
        return _lookup_ops(self._graph, table, ids, op.outputs[0])


def _lookup_ops(
    graph: Subgraph, table: int, ids: int, output: int
) -> list[schema.OperatorT]:
    """The ops that compute `output = table[ids]`. All three are indices of tensors.

    `EMBEDDING_LOOKUP` takes only a vector of ids. Ids of another rank are flattened,
    and the rows are then reshaped to `[*ids.shape, width]`.
    """
    rank = len(graph.shape(ids))
    if rank == 1:
        return [graph.new_op(OPS.EMBEDDING_LOOKUP, [ids, table], output, version=4)]
    _, width = graph.shape(table)
    flat_ids = graph.add_tensor(type=TYPES.INT32, shape=[1])
    ids_shape = graph.add_tensor(type=TYPES.INT32, shape=[rank])
    output_shape = graph.add_tensor(type=TYPES.INT32, shape=[rank + 1])
    rows = graph.add_tensor(type=TYPES.FLOAT32, shape=[1, width])
    shape_options = new_table(schema.ShapeOptionsT, outType=TYPES.INT32)
    shape_parts = [ids_shape, graph.add_int_constant([width])]
    concat_options = schema.ConcatenationOptionsT()
    return [
        graph.new_op(OPS.RESHAPE, [ids, graph.add_int_constant([-1])], flat_ids),
        graph.new_op(OPS.EMBEDDING_LOOKUP, [flat_ids, table], rows, version=4),
        graph.new_op(OPS.SHAPE, [ids], ids_shape, shape_options),
        graph.new_op(OPS.CONCATENATION, shape_parts, output_shape, concat_options),
        graph.new_op(OPS.RESHAPE, [rows, output_shape], output),
    ]
