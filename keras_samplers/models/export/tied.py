"""Stores a tied embedding once in an int8 TFLite file.

The converter quantizes the table twice: with one scale for the lookup, and with a
scale per row for the logits. Looking up in the second copy is smaller and more exact.
"""

import copy
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

_OPS = schema.BuiltinOperator


def share_embeddings(source: Path, path: Path) -> None:
    model = flatbuffer_utils.read_model(str(source))
    weights = {
        tensor.buffer: tensor
        for graph in model.subgraphs
        for op in _ops(model, graph, _OPS.FULLY_CONNECTED)
        if _is_int8_table(model, tensor := graph.tensors[op.inputs[1]])
    }
    replaced = set()
    scales: dict[int, int] = {}  # The buffer of each table's scales.
    for graph in model.subgraphs:
        for lookup in _ops(model, graph, _OPS.GATHER):
            table = graph.tensors[lookup.inputs[0]]
            if not _is_int8_table(model, table) or lookup.builtinOptions.axis != 0:
                continue
            twin = next((x for x in weights.values() if _same(model, table, x)), None)
            users = [op for op in graph.operators if lookup.outputs[0] in op.inputs]
            if (
                twin is not None
                and users
                and users == _ops(model, graph, _OPS.DEQUANTIZE, users)
            ):
                if twin.buffer not in scales:
                    scales[twin.buffer] = len(model.buffers)
                    model.buffers.append(schema.BufferT())
                    model.buffers[-1].data = np.frombuffer(
                        _scales(twin).tobytes(), "uint8"
                    )
                _redirect(model, graph, lookup, users, twin, scales[twin.buffer])
                replaced.add(table.buffer)
    _drop_unread(model, replaced)
    flatbuffer_utils.write_model(model, str(path))


def _ops(
    model: Any, graph: Any, code: int, among: list[Any] | None = None
) -> list[Any]:
    codes = [
        *map(flatbuffer_utils.get_builtin_code_from_operator_code, model.operatorCodes)
    ]
    return [
        op for op in among or graph.operators or () if codes[op.opcodeIndex] == code
    ]


def _is_int8_table(model: Any, tensor: Any) -> bool:
    return (
        tensor.type == schema.TensorType.INT8
        and model.buffers[tensor.buffer].data is not None
        and len(tensor.shape) == 2
        and tensor.quantization.scale is not None
        and not np.any(tensor.quantization.zeroPoint)
    )


def _scales(tensor: Any) -> np.ndarray:
    scales = np.asarray(tensor.quantization.scale, "float32")[:, None]
    return np.broadcast_to(scales, (tensor.shape[0], 1))


def _same(model: Any, first: Any, second: Any) -> bool:
    """Whether both can be roundings of one table, going by some of their rows."""
    if tuple(first.shape) != tuple(second.shape):
        return False
    some = slice(None, None, max(first.shape[0] // 512, 1))
    one, other = (
        np.frombuffer(model.buffers[x.buffer].data, "int8").reshape(x.shape)[some]
        * _scales(x)[some]
        for x in (first, second)
    )
    return bool(
        (abs(one - other) <= 0.51 * (_scales(first) + _scales(second))[some]).all()
    )


def _redirect(
    model: Any,
    graph: Any,
    lookup: Any,
    dequantizers: list[Any],
    twin: Any,
    scale_buffer: int,
) -> None:
    """Looks up the integers of `twin` and their scales, and multiplies them."""

    def add_like(index: int, **changes: Any) -> int:
        tensor = copy.deepcopy(graph.tensors[index])
        vars(tensor).update(changes, name=tensor.name + b"/tied")
        graph.tensors.append(tensor)
        return len(graph.tensors) - 1

    def column(shape: Any) -> Any:
        return None if shape is None else np.array([*shape[:-1], 1], "int32")

    table, ids = lookup.inputs
    rows = graph.tensors[lookup.outputs[0]]
    rows.quantization.scale = np.ones(1, "float32")
    lookup.inputs = [
        add_like(table, buffer=twin.buffer, quantization=rows.quantization),
        ids,
    ]

    floats = {"type": schema.TensorType.FLOAT32, "quantization": None}
    scales = add_like(
        table,
        **floats,
        buffer=scale_buffer,
        shape=column(twin.shape),
        shapeSignature=None,
    )
    own = add_like(
        lookup.outputs[0],
        **floats,
        shape=column(rows.shape),
        shapeSignature=column(rows.shapeSignature),
    )
    scale_lookup = copy.copy(lookup)
    scale_lookup.inputs, scale_lookup.outputs = [scales, ids], [own]
    graph.operators.insert(graph.operators.index(lookup), scale_lookup)

    model.operatorCodes.append(schema.OperatorCodeT())
    vars(model.operatorCodes[-1]).update(
        builtinCode=_OPS.MUL, deprecatedBuiltinCode=_OPS.MUL
    )
    for dequantizer in dequantizers:
        product = schema.OperatorT()
        product.opcodeIndex = len(model.operatorCodes) - 1
        product.builtinOptionsType = schema.BuiltinOptions.MulOptions
        product.builtinOptions = schema.MulOptionsT()
        product.outputs = dequantizer.outputs
        dequantizer.outputs = [add_like(dequantizer.outputs[0])]
        product.inputs = [dequantizer.outputs[0], own]
        graph.operators.insert(graph.operators.index(dequantizer) + 1, product)


def _drop_unread(model: Any, buffers: set[int]) -> None:
    read = {
        graph.tensors[i].buffer
        for graph in model.subgraphs
        for indices in (graph.outputs, *(op.inputs for op in graph.operators or ()))
        for i in indices
        if i >= 0
    }
    for buffer in buffers - read:
        model.buffers[buffer].data = None
        for tensor in (x for graph in model.subgraphs for x in graph.tensors):
            if tensor.buffer == buffer:  # Else the runtime would make room for it.
                tensor.shape, tensor.shapeSignature = np.zeros(2, "int32"), None
