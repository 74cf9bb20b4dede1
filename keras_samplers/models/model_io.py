"""How a user's Keras model takes its token ids, and where it returns its logits."""

import contextlib
from typing import TypeVar

import keras
from keras import ops, tree

from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.models.keras_hub import private

Leaf = TypeVar("Leaf")


def build_for_any_length(model: keras.Model) -> None:
    """Builds a new `Sequential`, which would otherwise fix its first batch's shape."""
    if isinstance(model, keras.Sequential) and not model.built and model.layers:
        with contextlib.suppress(TypeError, ValueError):  # Its first call reports it.
            model.build((None, None))


def declared_inputs(model: keras.Model) -> list[tuple[str, keras.KerasTensor]]:
    """Returns the name and the symbolic tensor of each input, in the flattened order.

    Only a built Functional or Sequential model declares its inputs.
    """
    declared = getattr(model, "input", None)
    if isinstance(declared, dict) and not any(map(tree.is_nested, declared.values())):
        return sorted(declared.items())
    return [(x.name, x) for x in tree.flatten(getattr(model, "inputs", None) or [])]


def mask_index(model: keras.Model) -> int | None:
    """Returns which of two declared inputs says that it is the padding mask, if any.

    An input says so by its name or by its dtype.
    """
    inputs = declared_inputs(model)
    if len(inputs) != 2:
        return None
    for is_mask in (
        ["mask" in name.lower() for name, _ in inputs],
        [tensor.dtype == "bool" for _, tensor in inputs],
        ["pad" in name.lower() for name, _ in inputs],
    ):
        if is_mask.count(True) == 1:
            return is_mask.index(True)
    return None


def pack_inputs(model: keras.Model, token_ids: Leaf, padding_mask: Leaf) -> Tree:
    """Returns the ids and their mask as `model` takes them: a dict, a list or ids."""
    names = [name for name, _ in declared_inputs(model)]
    values = [token_ids]
    if len(names) == 2:
        values.insert(0 if mask_index(model) == 0 else 1, padding_mask)
    if isinstance(getattr(model, "input", None), dict):
        return dict(zip(names, values, strict=True))
    return values if len(values) == 2 else token_ids


def padding_mask_in(model: keras.Model, inputs: Tree) -> Tensor | None:
    """Returns the padding mask of the positions that `model` predicts for, if any."""
    if isinstance(inputs, dict):
        for key in ("decoder_padding_mask", "padding_mask"):
            if key in inputs:
                return inputs[key]
    names = [name for name, _ in declared_inputs(model)]
    if len(names) != 2:
        return None
    index = mask_index(model)
    if isinstance(inputs, dict):
        return None if index is None else inputs.get(names[index])
    if index is None and takes_second_input_as_ids(model):
        return None
    return inputs[1 if index is None else index]


def takes_second_input_as_ids(model: keras.Model) -> bool:
    """Whether the model's graph looks its second input up in a table, as ids are."""
    second_input = model.inputs[1]
    for operation in getattr(model, "operations", ()):
        for node in operation._inbound_nodes:
            # A layer that gets both inputs may look up the one and mask with the other.
            arguments = [id(tensor) for tensor in node.input_tensors]
            if arguments == [id(second_input)] and _is_lookup(operation):
                return True
    return False


def _is_lookup(operation: keras.Operation) -> bool:
    if type(operation).__name__ in ("OneHot", "CategoryEncoding"):
        return True
    return isinstance(operation, keras.Layer) and any(
        isinstance(layer, keras.layers.Embedding)
        for layer in private.all_layers(operation)
    )


def main_output(model: keras.Model, outputs: Tree) -> Tensor:
    """Returns the output that has a value for each token of the vocabulary.

    A model may also return others, such as its hidden states. If no output can be the
    right one, this returns `outputs` as they are, for the caller to refuse.
    """
    if isinstance(outputs, dict) and "logits" in outputs:
        return outputs["logits"]
    candidates = [x for x in tree.flatten(outputs) if len(getattr(x, "shape", ())) == 3]
    if not candidates:
        return outputs
    vocab_size = embedding_size(model)
    for output in candidates:
        if vocab_size is not None and output.shape[-1] == vocab_size:
            return output
    return candidates[0]


def logits_of(model: keras.Model, outputs: Tree) -> Tensor:
    """Returns float32 logits for training, from outputs that may be probabilities."""
    output = ops.cast(main_output(model, outputs), "float32")
    log_output = ops.log(ops.maximum(output, 1e-30))
    return ops.where(are_probabilities(model, output), log_output, output)


def ends_in_softmax(model: keras.Model) -> bool:
    """Whether the model's last layer is or has a softmax. The model is not called."""
    last = _leaf_layers(model)[-1]
    last = getattr(last, "layer", last)  # It may be inside a `TimeDistributed`.
    activation = getattr(last, "activation", None)
    return (
        isinstance(last, keras.layers.Softmax)
        or activation is keras.activations.softmax
    )


def are_probabilities(model: keras.Model, output: Tensor) -> Tensor:
    """Returns bool `[]`: whether `output` `[..., vocabulary]` holds probabilities.

    It goes by the values, which show a softmax wherever it is in the model's code.
    """
    if ends_in_softmax(model):
        return is_distribution(output)
    # Without a softmax that could have saturated, one-hot vectors are a toy's logits.
    is_not_one_hot = ops.max(output * (1.0 - output)) > 0.0
    return ops.logical_and(is_distribution(output), is_not_one_hot)


def is_distribution(output: Tensor) -> Tensor:
    """Returns bool `[]`: whether each vector of `output` is positive and sums to 1."""
    sums_to_one = ops.max(ops.abs(ops.sum(output, axis=-1) - 1.0)) <= 0.02
    return ops.logical_and(ops.min(output) >= 0.0, sums_to_one)


def _leaf_layers(model: keras.Layer) -> list[keras.Layer]:
    """Returns the layers in order, with those of a nested model in its place."""
    layers = getattr(model, "layers", None)
    if not layers:
        return [model]
    return [leaf for layer in layers for leaf in _leaf_layers(layer)]


def table_sizes(model: keras.Layer) -> set[int]:
    """Returns the number of rows of each embedding anywhere in the model."""
    layers = private.all_layers(model)
    return {x.input_dim for x in layers if isinstance(x, keras.layers.Embedding)}


def embedding_size(model: keras.Model) -> int | None:
    """Returns the number of tokens in the model's first embedding, if it has one."""
    for layer in _leaf_layers(model):
        table = getattr(layer, "token_embedding", layer)
        if isinstance(table, keras.layers.Embedding):
            return table.input_dim
    return None
