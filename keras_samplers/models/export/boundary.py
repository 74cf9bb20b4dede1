"""Mends the inputs and outputs of a converted file's graphs, for every runtime."""

from collections.abc import Mapping

from keras_samplers.models.export.flatbuffer import OPS, File, Graph


def give_outputs_their_own_ops(file: File) -> None:
    """`CompiledModel` lends each output a buffer, which stays 0 unless an op fills it.

    No op does for an output that is also an input, a constant or another output, or
    whose op allocates for itself, as loops and reshapes may. So a copy comes last, but
    for the KV cache, whose update can then work in place.
    """
    for signature in file.model.signatureDefs:
        graph = file.graphs[signature.subgraphIndex]
        updates = (x for x in graph.ops if file.code_of(x) == OPS.DYNAMIC_UPDATE_SLICE)
        filled = {op.outputs[0] for op in updates}
        for output in signature.outputs:
            index = output.tensorIndex
            if index not in filled:
                output.tensorIndex = _copy(graph, index)
                graph.tensors[output.tensorIndex].name = output.name
            filled.discard(index)
        graph.subgraph.outputs = [x.tensorIndex for x in signature.outputs]


def replace_identities(file: File) -> None:
    """The converter leaves one as a custom op where a loop has lost a shape."""
    for graph in file.graphs:
        for i, op in enumerate(graph.ops):
            if file.custom_name(op) == "Identity":
                graph.ops[i] = graph.new_op(OPS.CAST, op.inputs, *op.outputs)


def _copy(graph: Graph, index: int) -> int:
    graph.ops.append(graph.new_op(OPS.CAST, [index], copy := graph.add_like(index)))
    return copy


def set_default_shapes(file: File, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """The converter writes 1 for an open size; `CompiledModel` allocates by that."""
    for signature in file.model.signatureDefs:
        graph = file.graphs[signature.subgraphIndex]
        state = (x for x in signature.inputs if x.name.startswith(b"state_"))
        for x in (*state, *signature.outputs):
            if (shape := shapes.get(x.name.decode())) is not None:
                graph.tensors[x.tensorIndex].shape = list(shape)
