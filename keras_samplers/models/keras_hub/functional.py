"""Describes a user's functional or sequential model with `TransformerDecoder` layers.

It follows the model's Keras graph from the logits back to the token ids. Apart from the
`TransformerDecoder` layers and the position embeddings, the model may have only layers
that act on each token alone. An encoder may be anything, since Keras runs it.
"""

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.models import keras_graph, keras_masks
from keras_samplers.models.keras_graph import ModelInput, Symbol, Values
from keras_samplers.models.keras_hub import describe, private
from keras_samplers.models.keras_hub.blocks import standard_block
from keras_samplers.models.keras_hub.stock import (
    has_class,
    is_from_keras,
    require,
    require_class,
    require_stock,
)
from keras_samplers.models.model_io import main_output, pack_inputs
from keras_samplers.models.transformer.block import AttentionSpec, Block
from keras_samplers.models.transformer.layers import Embedding, KerasLayer, Layer
from keras_samplers.models.transformer.model import Transformer

# The indices of a decoder's two inputs in its list of values.
_TOKEN_IDS = 0
_POSITION_IDS = 1
# The layers are run on these ids to show their shapes and masks. `mask_zero` masks 0.
_PROBE_IDS = np.array([[1, 0]], "int32")
# By the name of the Keras layer or operation.
_ARITHMETIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Divide": operator.truediv,
    "TrueDivide": operator.truediv,
}


# From a layer and the dtype of its ids, to a function of token ids and position ids.
# That has the most positions that it takes as its `length`.
DescribeEmbedding = Callable[[keras.Layer, str], Layer]


class LayerCall(NamedTuple):
    """One call in a `LayerGraph`.

    Attributes:
        function: The layer to call, or the index of one of the graph's blocks.
        inputs: The indices of its arguments in the graph's list of values.
        dtype: What the arguments are cast to, if anything.
    """

    function: Layer | int
    inputs: tuple[int, ...]
    dtype: str | None = None


class LayerGraph(NamedTuple):
    """A decoder or a head, as calls in the order in which they run.

    A list of values starts with the graph's input tensors, and each call appends its
    output. The last value is the result. The other two fields are as in `Stack`.
    """

    calls: tuple[LayerCall, ...]
    blocks: tuple[Block, ...] = ()
    relative_bias: None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        """A decoder takes the three arguments of a `Stack`; a head, hidden states."""
        values = list(inputs[:2])
        for function, indices, dtype in self.calls:
            arguments = [values[index] for index in indices]
            if dtype:
                arguments = [backend.cast(argument, dtype) for argument in arguments]
            if isinstance(function, int):
                run_block = inputs[2]
                values.append(run_block(function, *arguments))
            else:
                values.append(function(*arguments))
        return values[-1]


class AttendedSource(NamedTuple):
    """The tensors of an encoder that cross-attention reads.

    Attributes:
        sequence: `[batch, source length, width]`.
        mask: Its padding mask, if the layers are given one. Else they use Keras's.
    """

    sequence: Symbol
    mask: Symbol | None


def describe_functional(model: keras.Model) -> Transformer:
    """Returns the description of a causal `model`, or raises `Unsupported`."""
    class_names = {type(layer).__name__ for layer in private.all_layers(model)}
    require("TransformerDecoder" in class_names and keras_graph.is_functional(model))
    token_ids = Symbol(None, 0, needs_target=True)
    padding_mask = Symbol(None, 1, needs_target=True)
    inputs = tree.flatten(pack_inputs(model, token_ids, padding_mask))
    require(len(inputs) == len(model.inputs))
    outputs = model.outputs if isinstance(model, keras.Sequential) else model.output
    prediction = main_output(model, outputs)
    index = [output is prediction for output in model.outputs].index(True)
    output = keras_graph.inline(model, inputs)[index]
    return describe_graph(output, token_ids, padding_mask, {})[0]


def describe_graph(
    output: Symbol,
    token_ids: Symbol,
    padding_mask: Symbol,
    memory: Values,
    describe_embedding: DescribeEmbedding | None = None,
) -> tuple[Transformer, AttendedSource | None]:
    """Describes the decoder that leads to `output`, or raises `Unsupported`.

    Args:
        output: The logits or the probabilities.
        token_ids: The decoder's input.
        padding_mask: The mask of those ids.
        memory: Each tensor that comes from an encoder, with its value for one source.
        describe_embedding: Describes a layer that is not stock, and reads only the ids.

    Returns:
        The description, and what its layers attend to, if anything.
    """
    probe_ids = ops.convert_to_tensor(_PROBE_IDS)
    inputs = {x: _GraphValue(probe, source=x) for x, probe in memory.items()}
    inputs[token_ids] = _GraphValue(probe_ids, _TOKEN_IDS)
    inputs[padding_mask] = _GraphValue(probe_ids >= 0)
    operations = (x.operation for x in keras_graph.calls_for([output], inputs))
    require(any(has_class(x, "TransformerDecoder") for x in operations))
    walker = _GraphWalker(describe_embedding)
    keras_graph.evaluate([output], inputs, walker.add)
    require(len(walker.attended) < 2)

    calls = walker.calls
    block_calls = [i for i, call in enumerate(calls) if isinstance(call.function, int)]
    require(len({calls[i].dtype for i in block_calls}) == 1)
    decoder_calls = calls[: block_calls[-1] + 1]
    # The head is all that follows the last block. It may use no earlier value.
    hidden_index = _POSITION_IDS + len(decoder_calls)
    head_calls = []
    for call in calls[len(decoder_calls) :]:
        require(min(call.inputs) >= hidden_index)
        head_inputs = tuple(index - hidden_index for index in call.inputs)
        head_calls.append(call._replace(inputs=head_inputs))
    transformer = Transformer(
        decoder=LayerGraph(tuple(decoder_calls), tuple(walker.blocks)),
        head=LayerGraph(tuple(head_calls)),
        hidden_size=walker.hidden_size,
        dtype=str(decoder_calls[-1].dtype),
        context=min(walker.position_table_lengths, default=None),
    )
    return transformer, next(iter(walker.attended), None)


@dataclasses.dataclass(frozen=True)
class _GraphValue:
    """What is known about one symbolic tensor of the model's Keras graph.

    Attributes:
        probe: Its value for `_PROBE_IDS`, with any mask that Keras attaches.
        index: Its index in the list of values. A padding mask has none.
        masked_token_id: For the padding mask `token_ids != id`, that id.
        source: Its symbol, if it comes from an encoder. It then has no index either.
    """

    probe: Tensor
    index: int | None = None
    masked_token_id: int | None = None
    source: Symbol | None = None

    @property
    def is_activation(self) -> bool:
        """Whether it is a layer's output, and neither ids nor a padding mask."""
        return self.index is not None and self.index > _POSITION_IDS


class _GraphWalker:
    """Collects the calls of a model's Keras graph, in an order in which they can run.

    In its methods, `arguments` are a call's flattened positional arguments. Each is a
    `_GraphValue`, or a constant such as a number. `options` are its keyword arguments.
    """

    def __init__(self, describe_embedding: DescribeEmbedding | None) -> None:
        self._describe_embedding = describe_embedding
        self.calls: list[LayerCall] = []
        self.blocks: list[Block] = []
        self.position_table_lengths: list[int] = []
        self.attended: set[AttendedSource] = set()
        self.hidden_size = 0

    def add(self, operation: Any, args: Tree, kwargs: Tree) -> _GraphValue:
        """Adds one call of a layer or an op, and returns its output."""
        probe_args, probe_kwargs = tree.map_structure(_probe_of, (args, kwargs))
        if isinstance(operation, ModelInput):
            return dataclasses.replace(args[0], probe=operation(*probe_args))
        if self._describe_embedding and _is_custom_embedding(operation, args, kwargs):
            dtype = keras.backend.standardize_dtype(args[0].probe.dtype)
            embedding = self._describe_embedding(operation, dtype)
            self.position_table_lengths.append(embedding.length)
            self.calls.append(LayerCall(embedding, (_TOKEN_IDS, _POSITION_IDS)))
            probe = operation(*probe_args, training=False)
            return _GraphValue(probe, _POSITION_IDS + len(self.calls))
        require(not isinstance(operation, keras.Model))
        if isinstance(operation, keras.Layer):
            require_stock(operation)
        arguments = tree.flatten(args)
        options = dict(kwargs)
        if has_class(operation, "TransformerDecoder"):
            options = inspect.signature(operation.call).bind(*args, **kwargs).arguments
            arguments = [options.pop("decoder_sequence")]
        require(not options.pop("training", None))
        options.pop("mask", None)  # Keras's implicit mask, which the probes carry.
        require(arguments and not any(getattr(x, "source", None) for x in arguments))
        probe = operation(*probe_args, **probe_kwargs)
        name = type(operation).__name__ if is_from_keras(type(operation)) else None
        if name in ("NotEqual", "Greater"):
            compared, token_id = arguments
            require(getattr(compared, "index", None) == _TOKEN_IDS)
            require(isinstance(token_id, int) and (name == "NotEqual" or token_id == 0))
            return _GraphValue(probe, masked_token_id=token_id)
        if name == "Cast" and arguments[0].index is None:  # It is still that mask.
            return dataclasses.replace(arguments[0], probe=probe)
        if isinstance(operation, keras.Layer):
            self.calls.append(self._layer_call(operation, arguments, options))
        elif name in ("Softmax", "LogSoftmax"):
            self.calls.append(_softmax_call(operation, arguments))
        else:
            require(is_from_keras(type(operation)) and not options)
            self.calls.append(_arithmetic_call(operation, arguments))
        return _GraphValue(probe, _POSITION_IDS + len(self.calls))

    def _layer_call(
        self, layer: keras.Layer, arguments: list[Any], options: dict[str, Any]
    ) -> LayerCall:
        class_name = type(layer).__name__
        indices = tuple(argument.index for argument in arguments)
        if class_name == "TransformerDecoder":
            if (sequence := options.pop("encoder_sequence", None)) is not None:
                mask = options.pop("encoder_padding_mask", None)
                self.attended.add(_attended_source(sequence, mask))
            self.blocks.append(_decoder_block(layer, arguments, options))
            self.hidden_size = arguments[0].probe.shape[-1]
            return LayerCall(len(self.blocks) - 1, indices, layer.compute_dtype)
        if options == {"reverse": True}:
            return LayerCall(describe.head(layer), indices, layer.compute_dtype)
        require(not options)
        if class_name in ("Embedding", "ReversibleEmbedding"):
            require(indices == (_TOKEN_IDS,))
            return LayerCall(describe.token_embedding(layer), indices)
        if class_name == "TokenAndPositionEmbedding":
            require(indices == (_TOKEN_IDS,))
            embedding = Embedding(
                describe.token_embedding(layer.token_embedding),
                self._position_table(layer.position_embedding),
            )
            return LayerCall(embedding, (_TOKEN_IDS, _POSITION_IDS))
        if class_name == "PositionEmbedding":
            return LayerCall(self._position_table(layer), (_POSITION_IDS,))
        input_size = arguments[0].probe.shape[-1]
        if class_name == "SinePositionEncoding":
            encode = functools.partial(_sine_encoding, layer, input_size)
            return LayerCall(KerasLayer(encode, ()), (_POSITION_IDS,))
        require(all(argument.is_activation for argument in arguments))
        function = _per_token_layer(layer, input_size)
        return LayerCall(function, indices, layer.compute_dtype)

    def _position_table(self, layer: keras.Layer) -> Layer:
        self.position_table_lengths.append(layer.sequence_length)
        return describe.position_embedding(layer)


def _is_custom_embedding(operation: object, args: Tree, kwargs: Tree) -> bool:
    options = {name for name, value in kwargs.items() if value is not None}
    return (
        isinstance(operation, keras.Layer)
        and not is_from_keras(type(operation))
        and [getattr(x, "index", None) for x in args] == [_TOKEN_IDS]
        and options <= {"training"}
    )


def _probe_of(argument: object) -> object:
    return argument.probe if isinstance(argument, _GraphValue) else argument


def _sine_encoding(layer: keras.Layer, size: int, position_ids: Tensor) -> Tensor:
    """Calls a `SinePositionEncoding`, which reads only the shape of its first input."""
    positions = ops.cast(position_ids, layer.compute_dtype)
    shaped = positions[..., None] + ops.zeros((size,), positions.dtype)
    return layer(shaped, positions=positions)


def _attended_source(sequence: _GraphValue, mask: _GraphValue | None) -> AttendedSource:
    require(sequence.source is not None and len(sequence.probe.shape) == 3)
    require(mask is None or getattr(mask, "source", None))
    assert sequence.source is not None
    return AttendedSource(sequence.source, mask.source if mask else None)


def _decoder_block(
    layer: keras.Layer, arguments: list[_GraphValue], options: dict[str, Any]
) -> Block:
    """Describes a call of a `TransformerDecoder`, which must be causal."""
    padding_mask = options.pop("decoder_padding_mask", None)
    require(options.pop("use_causal_mask", True) is True)
    require(len(arguments) == 1 and all(value is None for value in options.values()))
    if padding_mask is not None:
        require(padding_mask.index is None and padding_mask.source is None)
        masked_token_id = padding_mask.masked_token_id
    else:  # An embedding's `mask_zero` applies, unless a later layer drops its mask.
        mask = keras_masks.mask_of(arguments[0].probe)
        masked_token_id = None if mask is None or ops.all(mask) else 0
    spec = AttentionSpec(masked_token_id=masked_token_id)
    return standard_block(layer)._replace(attention_spec=spec)


def _per_token_layer(layer: keras.Layer, input_size: int) -> Layer:
    """Describes a layer that acts on each token alone."""
    class_name = type(layer).__name__
    if class_name == "TimeDistributed":
        return _per_token_layer(require_class(layer.layer, "Dense"), input_size)
    require(is_from_keras(getattr(layer, "activation", None) or type(layer)))
    if class_name == "Dense":
        return describe.dense(layer)
    if class_name in _ARITHMETIC:
        return lambda *tensors: functools.reduce(_ARITHMETIC[class_name], tensors)
    if class_name in ("LayerNormalization", "RMSNormalization"):
        return describe.norm(layer)
    if class_name in ("Dropout", "Identity"):
        return lambda x: x
    require(getattr(layer, "axis", -1) in (-1, 2))
    require_class(layer, "Activation", "ReLU", "Softmax")
    return KerasLayer(layer, (input_size,))


def _softmax_call(operation: keras.Operation, operands: list[Any]) -> LayerCall:
    """Describes `ops.softmax` or `ops.log_softmax` along the last axis."""
    (operand,) = operands
    require(operand.is_activation and operation.axis in (-1, 2))
    is_log = type(operation).__name__ == "LogSoftmax"
    return LayerCall(ops.log_softmax if is_log else ops.softmax, (operand.index,))


def _arithmetic_call(operation: keras.Operation, operands: list[Any]) -> LayerCall:
    """Describes an op on two tensors, or on a tensor and a number, as in `x * 8.0`."""
    require_class(operation, *_ARITHMETIC)
    function = _ARITHMETIC[type(operation).__name__]
    tensors: list[Any] = []
    constants = {}
    for i, operand in enumerate(operands):
        if isinstance(operand, _GraphValue):
            require(operand.is_activation)
            tensors.append(operand)
        else:
            require(np.ndim(operand) == 0)
            constants[i] = float(operand)

    def apply(*inputs: Tensor) -> Tensor:
        remaining = iter(inputs)
        left = constants[0] if 0 in constants else next(remaining)
        right = constants[1] if 1 in constants else next(remaining)
        return function(left, right)

    dtype = keras.backend.standardize_dtype(tensors[0].probe.dtype)
    return LayerCall(apply, tuple(tensor.index for tensor in tensors), dtype)
