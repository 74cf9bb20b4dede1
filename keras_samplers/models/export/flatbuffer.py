"""Reads, edits and writes a LiteRT file, through the object API of its schema."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from keras_samplers import _limits

OPS, TYPES = schema.BuiltinOperator, schema.TensorType
_ALIGNMENT = 64


def make(kind: Any, **fields: Any) -> Any:
    """An object of the schema."""
    made = kind()
    vars(made).update(fields)
    return made


class File:
    """A converted model. Its `graphs` are the signatures, loops and branches."""

    def __init__(self, content: bytes) -> None:
        self.model = model = schema.ModelT.InitFromPackedBuf(content, 0)
        for buffer in model.buffers:
            if buffer.offset > 1:
                buffer.data = np.frombuffer(
                    content, "uint8", buffer.size, buffer.offset
                )
            buffer.offset = buffer.size = 0
        self.graphs = [Graph(self, x) for x in model.subgraphs]

    def add_buffer(self, array: np.ndarray) -> int:
        data = np.ascontiguousarray(array).reshape(-1).view("uint8")
        self.model.buffers.append(make(schema.BufferT, data=data))
        return len(self.model.buffers) - 1

    def add_metadata(self, name: str, content: bytes) -> None:
        buffer = self.add_buffer(np.frombuffer(content, "uint8"))
        entry = make(schema.MetadataT, name=name, buffer=buffer)
        self.model.metadata = [*(self.model.metadata or ()), entry]

    def code_of(self, op: Any) -> int:
        code = self.model.operatorCodes[op.opcodeIndex]
        return flatbuffer_utils.get_builtin_code_from_operator_code(code)

    def opcode(self, code: int, version: int) -> int:
        """The index of an operator's code, which is added if need be."""
        codes = self.model.operatorCodes
        for index, x in enumerate(codes):
            if (x.builtinCode, x.version) == (code, version):
                return index
        short = min(code, OPS.PLACEHOLDER_FOR_GREATER_OP_CODES)
        fields = {"builtinCode": code, "deprecatedBuiltinCode": short}
        codes.append(make(schema.OperatorCodeT, **fields, version=version))
        return len(codes) - 1

    def custom_name(self, op: Any) -> str:
        """That of the TensorFlow op, or empty for a builtin."""
        return (self.model.operatorCodes[op.opcodeIndex].customCode or b"").decode()

    def custom_ops(self) -> set[str]:
        return {self.custom_name(op) for x in self.graphs for op in x.ops} - {""}

    def write(self, path: Path) -> None:
        """Without what no op uses. Weights that do not fit follow the flatbuffer."""
        self._drop_unused()
        buffers = self.model.buffers
        data = {i: x.data for i, x in enumerate(buffers) if x.data is not None}
        large = sum(map(len, data.values())) > _limits.FLATBUFFER_BYTES
        weights = {x.buffer for graph in self.graphs for x in graph.tensors}
        apart = {
            i: x for i, x in data.items() if large and i in weights and len(x) > 2**12
        }
        for i, x in data.items():
            # An offset of 0 would take no room, and the real one is not known yet.
            own = make(schema.BufferT, offset=1, size=len(x))
            buffers[i] = own if i in apart else _AlignedBuffer(x)
        inside = sum(len(x) for i, x in data.items() if i not in apart)
        builder = flatbuffers.Builder(min(inside + 2**24, 2**31 - 1))
        builder.Finish(self.model.Pack(builder), b"TFL3")
        content = memoryview(builder.Bytes)[builder.Head() :]
        packed = schema.Model.GetRootAs(content)
        with path.open("wb") as file:
            file.seek(len(content))
            for i, x in apart.items():
                file.write(bytes(-file.tell() % _ALIGNMENT))
                flatbuffer_utils.update_packed_buffer(packed.Buffers(i), file.tell())
                file.write(x)
            file.seek(0)
            file.write(content)

    def _drop_unused(self) -> None:
        model = self.model
        used = {x.buffer for x in model.metadata or ()}
        for graph in self.graphs:
            used |= graph.drop_unused()
        for i, buffer in enumerate(model.buffers):
            buffer.data = buffer.data if i in used else None
        ops = [op for graph in self.graphs for op in graph.ops]
        kept = sorted({op.opcodeIndex for op in ops})
        model.operatorCodes = [model.operatorCodes[i] for i in kept]
        for op in ops:
            op.opcodeIndex = kept.index(op.opcodeIndex)


@dataclasses.dataclass
class _AlignedBuffer:
    """The schema's own class ignores the alignment that it declares for the data."""

    data: np.ndarray

    def Pack(self, builder: Any) -> int:
        builder.Prep(_ALIGNMENT, len(self.data))
        vector = builder.CreateNumpyVector(self.data)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


class Graph:
    """One subgraph. Tensors go by their index in it."""

    def __init__(self, file: File, subgraph: Any) -> None:
        self.file, self.subgraph, self.tensors = file, subgraph, subgraph.tensors
        subgraph.operators = subgraph.operators or []
        for owner in (subgraph, *subgraph.operators):
            owner.inputs, owner.outputs = _ints(owner.inputs), _ints(owner.outputs)

    @property
    def ops(self) -> list[Any]:
        return self.subgraph.operators

    def shape(self, index: int) -> tuple[int, ...]:
        """With 1 for a size that is not fixed."""
        return tuple(_ints(self.tensors[index].shape))

    def data(self, index: int, dtype: str) -> np.ndarray | None:
        """The value of a constant."""
        data = self.file.model.buffers[self.tensors[index].buffer].data
        return None if data is None else data.view(dtype).reshape(self.shape(index))

    def add_tensor(self, **fields: Any) -> int:
        self.tensors.append(make(schema.TensorT, name=b"", hasRank=True, **fields))
        return len(self.tensors) - 1

    def add_like(self, index: int) -> int:
        names = "type", "shape", "shapeSignature"
        return self.add_tensor(**{x: getattr(self.tensors[index], x) for x in names})

    def add_integers(self, values: Sequence[int]) -> int:
        buffer = self.file.add_buffer(np.array(values, "int32"))
        return self.add_tensor(type=TYPES.INT32, shape=[len(values)], buffer=buffer)

    def new_op(
        self,
        code: int,
        inputs: list[int],
        output: int,
        options: Any = None,
        version: int = 1,
    ) -> Any:
        kind = type(options).__name__.removesuffix("T")
        return make(
            schema.OperatorT,
            opcodeIndex=self.file.opcode(code, version),
            inputs=inputs,
            outputs=[output],
            builtinOptions=options,
            builtinOptionsType=getattr(schema.BuiltinOptions, kind, 0),
        )

    def drop_unused(self) -> set[int]:
        """Empties the tensors that no op uses, and returns the others' buffers.

        Only the boundary keeps its names, which are most of a graph's bytes.
        """
        named = {*self.subgraph.inputs, *self.subgraph.outputs}
        used = named.union(*(op.inputs + op.outputs for op in self.ops))
        details = (getattr(x.quantization, "details", None) for x in self.tensors)
        used |= {x.scales for x in details if x is not None}
        nothing = make(schema.TensorT, name=b"", shape=[0])
        for i, tensor in enumerate(self.tensors):
            tensor.name = tensor.name if i in named else b""
            self.tensors[i] = tensor if i in used else nothing
        return {x.buffer for x in self.tensors}


def _ints(values: Iterable[int] | None) -> list[int]:
    return [] if values is None else [int(x) for x in values]
