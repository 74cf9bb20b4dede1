"""Mends the inputs and outputs of a converted file, so that every runtime runs it."""

from collections.abc import Mapping

from keras_samplers.litert.export.flatbuffer import OPS, FlatbufferFile, Subgraph
from keras_samplers.litert.runtime.manifest import STATE_PREFIX


def give_outputs_their_own_ops(file: FlatbufferFile) -> None:
    """Puts an op that copies it before each output of each signature.

    `CompiledModel` lends each output a buffer, which stays zero unless an op fills it.
    No op fills it if the output is also an input, a constant or another output, or if
    its op allocates memory for itself, as loops and reshapes may.

    The KV cache is not copied. Its `DYNAMIC_UPDATE_SLICE` fills the buffer, and can
    then work in place.
    """
    for signature in file.model.signatureDefs:
        graph = file.subgraphs[signature.subgraphIndex]
        updated_in_place = {
            op.outputs[0]
            for op in graph.ops
            if file.builtin_code(op) == OPS.DYNAMIC_UPDATE_SLICE
        }
        for output in signature.outputs:
            if output.tensorIndex in updated_in_place:
                # A second output of the same tensor does need a copy.
                updated_in_place.remove(output.tensorIndex)
            else:
                output.tensorIndex = _append_copy(graph, output.tensorIndex)
                graph.tensors[output.tensorIndex].name = output.name
        graph.outputs = [output.tensorIndex for output in signature.outputs]


def _append_copy(graph: Subgraph, index: int) -> int:
    """Copies a tensor by a cast to its own type, and returns the copy's index."""
    copy_index = graph.add_tensor_like(index)
    graph.ops.append(graph.new_op(OPS.CAST, [index], copy_index))
    return copy_index


def replace_identities(file: FlatbufferFile) -> None:
    """Replaces each custom op `Identity` with a builtin cast to the same type.

    The converter leaves such an op where a loop has lost a tensor's shape.
    """
    for graph in file.subgraphs:
        for i, op in enumerate(graph.ops):
            if file.custom_name(op) == "Identity":
                graph.ops[i] = graph.new_op(OPS.CAST, op.inputs, *op.outputs)


def set_default_shapes(
    file: FlatbufferFile, shapes: Mapping[str, tuple[int, ...]]
) -> None:
    """Gives the outputs, and the state among the inputs, the `shapes` of their names.

    The converter writes 1 for each size that is not fixed, and `CompiledModel`
    allocates its buffers by the shapes in the file.
    """
    for signature in file.model.signatureDefs:
        graph = file.subgraphs[signature.subgraphIndex]
        state_inputs = [
            entry
            for entry in signature.inputs
            if entry.name.decode().startswith(STATE_PREFIX)
        ]
        for entry in (*state_inputs, *signature.outputs):
            if (shape := shapes.get(entry.name.decode())) is not None:
                graph.tensors[entry.tensorIndex].shape = list(shape)
