"""Mends the inputs and outputs of a converted file's signatures and loops."""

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
        updated_in_place = _updated_slices(graph)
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


def remove_copies_of_the_cache(file: FlatbufferFile) -> None:
    """Removes each cast of an updated KV cache to the type that it has already.

    The converter ends a loop's body with these, only to match the declared shapes.
    """
    for graph in file.subgraphs:
        caches = _updated_slices(graph) - set(graph.outputs)
        casts = [op for op in graph.ops if file.builtin_code(op) == OPS.CAST]
        for cast in casts:
            (source,) = cast.inputs
            (target,) = cast.outputs
            keeps_type = graph.tensors[source].type == graph.tensors[target].type
            if source in caches and keeps_type:
                graph.ops.remove(cast)
                _rename(graph, source, target)


def _updated_slices(graph: Subgraph) -> set[int]:
    """The outputs of the graph's `DYNAMIC_UPDATE_SLICE` ops, such as the KV cache."""
    return {
        op.outputs[0]
        for op in graph.ops
        if graph.file.builtin_code(op) == OPS.DYNAMIC_UPDATE_SLICE
    }


def _rename(graph: Subgraph, old_index: int, new_index: int) -> None:
    """Has all ops read and write one tensor in place of another."""
    for op in graph.ops:
        op.inputs = [new_index if i == old_index else i for i in op.inputs]
        op.outputs = [new_index if i == old_index else i for i in op.outputs]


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
