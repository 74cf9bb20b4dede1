"""Reads, edits and writes a LiteRT file, through the object API of its schema.

In that API, each table of the schema is a mutable class whose name ends in `T`.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import flatbuffers
import numpy as np
import xxhash
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from keras_samplers.arguments import size_limits
from keras_samplers.litert.runtime import versions

OPS = schema.BuiltinOperator
TYPES = schema.TensorType
_ALIGNMENT = 64  # Of each buffer's data, in bytes.
_ALWAYS_INSIDE_BYTES = 2**12  # Smaller buffers stay inside even a full flatbuffer.

Table = TypeVar("Table")


def new_table(table_class: type[Table], **fields: object) -> Table:
    """Creates an object of one of the schema's classes, and sets these fields."""
    table = table_class()
    vars(table).update(fields)
    return table


class FlatbufferFile:
    """A LiteRT file in memory, which can be edited and then written.

    Args:
        content: The flatbuffer that the converter returned.

    Attributes:
        model: The root table, a `schema.ModelT`.
        subgraphs: One for each signature, and for each part of a loop or a branch.
    """

    def __init__(self, content: bytes) -> None:
        self.model = schema.ModelT.InitFromPackedBuf(content, 0)
        for buffer in self.model.buffers:
            if buffer.offset > 1:  # Its data follows the flatbuffer.
                buffer.data = np.frombuffer(
                    content, "uint8", buffer.size, buffer.offset
                )
            buffer.offset = 0
            buffer.size = 0
        self.subgraphs = [Subgraph(self, table) for table in self.model.subgraphs]
        self._buffers_by_digest: dict[bytes, int] = {}
        self._merge_equal_buffers()

    def _merge_equal_buffers(self) -> None:
        """The converter writes a constant again for each graph that uses it."""
        first_indices = [
            index if buffer.data is None else self._first_index(buffer.data.data, index)
            for index, buffer in enumerate(self.model.buffers)
        ]
        for graph in self.subgraphs:
            for tensor in graph.tensors:
                tensor.buffer = first_indices[tensor.buffer]

    def _first_index(self, data: memoryview, index: int) -> int:
        """The first buffer that has this content. That is `index`, if it is new."""
        return self._buffers_by_digest.setdefault(xxhash.xxh128_digest(data), index)

    def add_buffer(self, array: np.ndarray) -> int:
        """Adds a buffer with the bytes of `array`, and returns its index."""
        data = np.ascontiguousarray(array).reshape(-1).view("uint8")
        self.model.buffers.append(new_table(schema.BufferT, data=data))
        return len(self.model.buffers) - 1

    def add_shared_buffer(self, array: np.ndarray) -> int:
        """As `add_buffer`, but returns an earlier buffer that has the same bytes."""
        return self._first_index(array.data, self.add_buffer(array))

    def set_metadata(self, name: str, content: bytes) -> None:
        buffer_index = self.add_buffer(np.frombuffer(content, "uint8"))
        entry = new_table(schema.MetadataT, name=name, buffer=buffer_index)
        others = [x for x in self.model.metadata or () if x.name != name.encode()]
        self.model.metadata = [*others, entry]

    def raise_min_runtime_version(self, version: versions.Version) -> None:
        """The converter's entry counts only the versions of the ops that it wrote."""
        name = "min_runtime_version"
        for entry in self.model.metadata or ():
            if entry.name == name.encode():
                stated = bytes(self.model.buffers[entry.buffer].data).decode()
                version = max(version, versions.parse(stated))
        self.set_metadata(name, versions.spell(version).encode().ljust(16, b"\0"))

    def builtin_code(self, op: schema.OperatorT) -> int:
        """Which of `OPS` the op is."""
        operator_code = self.model.operatorCodes[op.opcodeIndex]
        return flatbuffer_utils.get_builtin_code_from_operator_code(operator_code)

    def opcode_index(self, builtin_code: int, version: int) -> int:
        """The index of an operator in the file's list, where it is added if missing."""
        operator_codes = self.model.operatorCodes
        for index, entry in enumerate(operator_codes):
            if entry.builtinCode == builtin_code and entry.version == version:
                return index
        one_byte_code = min(builtin_code, OPS.PLACEHOLDER_FOR_GREATER_OP_CODES)
        entry = new_table(
            schema.OperatorCodeT,
            builtinCode=builtin_code,
            deprecatedBuiltinCode=one_byte_code,
            version=version,
        )
        operator_codes.append(entry)
        return len(operator_codes) - 1

    def custom_name(self, op: schema.OperatorT) -> str:
        """TensorFlow's name for a custom op, or the empty string for a builtin op."""
        return (self.model.operatorCodes[op.opcodeIndex].customCode or b"").decode()

    def custom_op_names(self) -> set[str]:
        """The names of all custom ops in the file. No runtime can run these."""
        names = {self.custom_name(op) for graph in self.subgraphs for op in graph.ops}
        return names - {""}

    def write(self, path: Path) -> None:
        """Writes the file without what no op uses. The object is then spent.

        A flatbuffer ends at 2 GB. If the weights would not fit, they follow it.
        """
        self._drop_unused()
        buffers = self.model.buffers
        data_by_index = {
            index: buffer.data
            for index, buffer in enumerate(buffers)
            if buffer.data is not None
        }
        outside = self._data_outside_the_flatbuffer(data_by_index)
        inside_bytes = 0
        for index, data in data_by_index.items():
            if index in outside:
                # The real offset is not known yet, and 0 would reserve no room for it.
                buffers[index] = new_table(schema.BufferT, offset=1, size=len(data))
            else:
                buffers[index] = _AlignedBuffer(data)
                inside_bytes += len(data)

        builder = flatbuffers.Builder(min(inside_bytes + 2**24, 2**31 - 1))
        builder.Finish(self.model.Pack(builder), b"TFL3")
        content = memoryview(builder.Bytes)[builder.Head() :]
        packed = schema.Model.GetRootAs(content)
        with path.open("wb") as file:
            # The flatbuffer is written last, once it has the offsets of what follows.
            file.seek(len(content))
            for index, data in outside.items():
                file.write(bytes(-file.tell() % _ALIGNMENT))
                offset = file.tell()
                flatbuffer_utils.update_packed_buffer(packed.Buffers(index), offset)
                file.write(data.data)
            file.seek(0)
            file.write(content)

    def _data_outside_the_flatbuffer(
        self, data_by_index: dict[int, np.ndarray]
    ) -> dict[int, np.ndarray]:
        """Nothing if all buffers fit inside, and otherwise those of large tensors."""
        if sum(map(len, data_by_index.values())) <= size_limits.FLATBUFFER_BYTES:
            return {}
        tensor_buffers = {
            tensor.buffer for graph in self.subgraphs for tensor in graph.tensors
        }
        return {
            index: data
            for index, data in data_by_index.items()
            if index in tensor_buffers and len(data) > _ALWAYS_INSIDE_BYTES
        }

    def _drop_unused(self) -> None:
        """Empties unused tensors and buffers, and removes unused operator codes."""
        model = self.model
        used_buffers = {entry.buffer for entry in model.metadata or ()}
        for graph in self.subgraphs:
            used_buffers |= graph.drop_unused_tensors()
        for index, buffer in enumerate(model.buffers):
            if index not in used_buffers:
                buffer.data = None
        ops = [op for graph in self.subgraphs for op in graph.ops]
        used_opcodes = sorted({op.opcodeIndex for op in ops})
        model.operatorCodes = [model.operatorCodes[index] for index in used_opcodes]
        for op in ops:
            op.opcodeIndex = used_opcodes.index(op.opcodeIndex)


@dataclasses.dataclass
class _AlignedBuffer:
    """Replaces `schema.BufferT`, which ignores the alignment that the schema states."""

    data: np.ndarray

    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(_ALIGNMENT, len(self.data))
        vector = builder.CreateNumpyVector(self.data)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


class Subgraph:
    """One graph of a file. Ops and methods refer to a tensor by its index in it.

    Attributes:
        file: The file that holds the graph, and all graphs' buffers and operator codes.
        tensors: A list of `schema.TensorT`.
    """

    def __init__(self, file: FlatbufferFile, table: schema.SubGraphT) -> None:
        self.file = file
        self.tensors = table.tensors
        self._table = table
        table.operators = table.operators or []
        for graph_or_op in (table, *table.operators):
            graph_or_op.inputs = _int_list(graph_or_op.inputs)
            graph_or_op.outputs = _int_list(graph_or_op.outputs)

    @property
    def ops(self) -> list[schema.OperatorT]:
        """The ops, in the order in which they run."""
        return self._table.operators

    @ops.setter
    def ops(self, ops: list[schema.OperatorT]) -> None:
        self._table.operators = ops

    @property
    def outputs(self) -> list[int]:
        """The indices of the tensors that the graph returns."""
        return self._table.outputs

    @outputs.setter
    def outputs(self, indices: list[int]) -> None:
        self._table.outputs = indices

    def shape(self, index: int) -> tuple[int, ...]:
        """A tensor's shape, with 1 for each size that is not fixed."""
        return tuple(_int_list(self.tensors[index].shape))

    def constant_value(self, index: int, dtype: str) -> np.ndarray | None:
        """A tensor's value, or `None` if it is not a constant."""
        data = self.file.model.buffers[self.tensors[index].buffer].data
        return None if data is None else data.view(dtype).reshape(self.shape(index))

    def add_tensor(self, **fields: object) -> int:
        """Adds a tensor with these fields of the schema, and returns its index."""
        self.tensors.append(new_table(schema.TensorT, name=b"", hasRank=True, **fields))
        return len(self.tensors) - 1

    def add_tensor_like(self, index: int) -> int:
        """Adds a tensor with the type and shape of another, and returns its index."""
        tensor = self.tensors[index]
        return self.add_tensor(
            type=tensor.type, shape=tensor.shape, shapeSignature=tensor.shapeSignature
        )

    def add_constant(self, values: np.ndarray) -> int:
        """Adds a constant of int32 or float32, and returns its index."""
        return self.add_tensor(
            type=getattr(TYPES, values.dtype.name.upper()),
            shape=values.shape,
            buffer=self.file.add_shared_buffer(values),
        )

    def add_int_constant(self, values: Sequence[int]) -> int:
        return self.add_constant(np.array(values, "int32"))

    def new_op(
        self,
        builtin_code: int,
        inputs: list[int],
        output: int,
        options: object = None,
        version: int = 1,
    ) -> schema.OperatorT:
        """Creates a builtin op, which the caller has to put into `ops`.

        Args:
            builtin_code: One of `OPS`.
            inputs: The indices of its input tensors, with -1 for an absent one.
            output: The index of its output tensor.
            options: The schema's options for this op, such as a `ShapeOptionsT`.
            version: The version of the op that a runtime must have.
        """
        options_name = type(options).__name__.removesuffix("T")
        return new_table(
            schema.OperatorT,
            opcodeIndex=self.file.opcode_index(builtin_code, version),
            inputs=inputs,
            outputs=[output],
            builtinOptions=options,
            builtinOptionsType=getattr(schema.BuiltinOptions, options_name, 0),
        )

    def drop_unused_tensors(self) -> set[int]:
        """Empties the tensors that no op uses, and returns the others' buffer indices.

        Only the graph's inputs and outputs keep their names, since names are most of a
        graph's bytes.
        """
        boundary = {*self._table.inputs, *self.outputs}
        used = boundary.union(*(op.inputs + op.outputs for op in self.ops))
        for tensor in self.tensors:
            # The scales of 4-bit weights are a tensor too, though no op takes them.
            blockwise = getattr(tensor.quantization, "details", None)
            if blockwise is not None:
                used.add(blockwise.scales)
        empty_tensor = new_table(schema.TensorT, name=b"", shape=[0])
        for index, tensor in enumerate(self.tensors):
            if index not in boundary:
                tensor.name = b""
            if index not in used:
                self.tensors[index] = empty_tensor
        return {tensor.buffer for tensor in self.tensors}


def _int_list(values: Iterable[int] | None) -> list[int]:
    return [] if values is None else [int(value) for value in values]
