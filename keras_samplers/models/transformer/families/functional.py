"""A user's functional or sequential model around KerasHub's `TransformerDecoder`.

Its graph is followed from the logits back to the token ids. Besides the blocks and the
position embeddings, it may have only layers that act on each token alone.
"""

import dataclasses
import functools
import operator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.models.adapters.keras_model import arrange, prediction
from keras_samplers.models.transformer import describe
from keras_samplers.models.transformer.block import Block, Sight
from keras_samplers.models.transformer.families.standard import standard_block
from keras_samplers.models.transformer.layers import Embedding, Layer, Opaque
from keras_samplers.models.transformer.model import Transformer
from keras_samplers.models.transformer.stock import (
    expect,
    from_library,
    require,
    require_stock,
)

_IDS, _POSITIONS = 0, 1  # The first values of a decoder's graph.
_PROBE = np.array([[1, 0]], "int32")
_ARITHMETIC = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Divide": operator.truediv,
    "TrueDivide": operator.truediv,
}


class Step(NamedTuple):
    function: Any  # Or the number of a block.
    inputs: tuple[int, ...]  # Which of the earlier values it takes.
    dtype: str | None = None  # What they are cast to.


class Graph(NamedTuple):
    """A decoder or a head. Each step adds a value to the list of its inputs."""

    steps: tuple[Step, ...]
    blocks: tuple[Block, ...] = ()
    relative_bias: None = None

    def __call__(self, *inputs: Any) -> Tensor:
        """A decoder takes what a `Stack` does, and a head its hidden states."""
        values = list(inputs[:2])
        for function, places, dtype in self.steps:
            own = [
                backend.cast(values[i], dtype) if dtype else values[i] for i in places
            ]
            if isinstance(function, int):
                function = functools.partial(inputs[2], function)
            values.append(function(*own))
        return values[-1]


@dataclasses.dataclass(frozen=True)
class _Value:
    """A tensor of the model's graph."""

    probe: Tensor  # What it is for `_PROBE`, with any mask that Keras attaches.
    place: int | None = None  # Among the values; `None` for a padding mask,
    hidden_id: int | None = None  # which may also hide one token.


class _MaskOf(keras.Layer):
    """Shows the mask that has come with its input."""

    def __init__(self) -> None:
        super().__init__()
        self.supports_masking = True

    def call(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return ops.ones_like(x[..., 0], "bool") if mask is None else mask


class _Walk:
    """Collects the steps of a model, in an order in which they can run."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.blocks: list[Block] = []
        self.contexts: list[int] = []
        self.hidden_size = 0

    def through(self, model: Any, inputs: list[_Value], output: Any) -> _Value:
        """The value of `output`, a symbolic tensor of `model`."""
        cls = type(model)
        require(from_library(cls.call) and from_library(cls.__call__))
        require("call" not in vars(model) and len(inputs) == len(model.inputs))
        known = dict(zip(map(id, model.inputs), inputs, strict=True))

        def value(x: Any) -> Any:
            if not isinstance(x, keras.KerasTensor):
                return x
            if id(x) not in known:
                operation, number, place = x._keras_history
                given = operation._inbound_nodes[number].arguments
                args, kwargs = tree.map_structure(value, (given.args, given.kwargs))
                known[id(x)] = self._call(operation, args, kwargs, place)
            return known[id(x)]

        return value(output)

    def _call(self, operation: Any, args: Any, kwargs: Any, place: int) -> _Value:
        leaves, options = tree.flatten(args), dict(kwargs)
        require(not options.pop("training", None))
        options.pop("mask", None)  # Keras's own, which the probes carry along.
        if isinstance(operation, keras.Model):
            require(not options)
            return self.through(operation, leaves, operation.outputs[place])
        if "decoder_sequence" in options:
            leaves.insert(0, options.pop("decoder_sequence"))
        args, kwargs = tree.map_structure(_probe, (args, kwargs))
        probe = operation(*args, **kwargs)
        if type(operation).__name__ == "NotEqual" and from_library(type(operation)):
            ids, token = leaves
            require(getattr(ids, "place", None) == _IDS and isinstance(token, int))
            return _Value(probe, hidden_id=token)
        if isinstance(operation, keras.Layer):
            require_stock(operation)
            self.steps.append(self._layer(operation, leaves, options))
        else:
            require(from_library(type(operation)) and not options)
            self.steps.append(_arithmetic(operation, leaves))
        return _Value(probe, _POSITIONS + len(self.steps))

    def _layer(self, layer: Any, leaves: list[Any], options: dict[str, Any]) -> Step:
        name, places = type(layer).__name__, tuple(x.place for x in leaves)
        if name == "TransformerDecoder":
            self.blocks.append(_block(layer, leaves, options))
            self.hidden_size = leaves[0].probe.shape[-1]
            return Step(len(self.blocks) - 1, places, layer.compute_dtype)
        if options == {"reverse": True}:
            return Step(describe.head(layer), places, layer.compute_dtype)
        require(not options)
        if name in ("Embedding", "ReversibleEmbedding"):
            require(places == (_IDS,))
            return Step(describe.tokens(layer), places)
        if name == "TokenAndPositionEmbedding":
            require(places == (_IDS,))
            own = describe.tokens(layer.token_embedding)
            both = Embedding(own, self._positions(layer.position_embedding))
            return Step(both, (_IDS, _POSITIONS))
        if name in ("PositionEmbedding", "SinePositionEncoding"):
            return Step(self._positions(layer, leaves[0].probe), (_POSITIONS,))
        require(all(place is not None and place > _POSITIONS for place in places))
        return Step(_of_each_token(layer, leaves[0].probe), places, layer.compute_dtype)

    def _positions(self, layer: Any, like: Tensor = None) -> Layer:
        if type(layer).__name__ == "SinePositionEncoding":
            return Opaque(functools.partial(_sines, layer, like.shape[-1]), ())
        self.contexts.append(layer.sequence_length)
        return describe.learned_positions(layer)


def _probe(x: Any) -> Any:
    return x.probe if isinstance(x, _Value) else x


def _sines(layer: Any, size: int, position_ids: Tensor) -> Tensor:
    places = ops.cast(position_ids, layer.compute_dtype)
    return layer(places[..., None] + ops.zeros((size,), places.dtype), positions=places)


def _block(layer: Any, leaves: list[Any], options: dict[str, Any]) -> Block:
    mask = options.pop("decoder_padding_mask", None)
    require(options.pop("use_causal_mask", True) is True)
    require(len(leaves) == 1 and all(x is None for x in options.values()))
    if mask is not None:
        require(mask.place is None)
        hidden_id = mask.hidden_id
    else:  # An embedding's `mask_zero`, unless a layer since has dropped its mask.
        hidden_id = None if ops.all(_MaskOf()(leaves[0].probe)) else 0
    return standard_block(layer)._replace(sight=Sight(hidden_id=hidden_id))


def _of_each_token(layer: Any, probe: Tensor) -> Layer:
    name = type(layer).__name__
    if name == "TimeDistributed":
        return _of_each_token(expect(layer.layer, "Dense"), probe)
    require(from_library(getattr(layer, "activation", None) or type(layer)))
    if name == "Dense":
        return describe.dense(layer)
    if name in _ARITHMETIC:
        return lambda *xs: functools.reduce(_ARITHMETIC[name], xs)
    if name in ("LayerNormalization", "RMSNormalization"):
        return describe.norm(layer)
    if name in ("Dropout", "Identity"):
        return lambda x: x
    require(getattr(layer, "axis", -1) in (-1, 2))
    return Opaque(expect(layer, "Activation", "ReLU", "Softmax"), (probe.shape[-1],))


def _arithmetic(operation: Any, leaves: list[Any]) -> Step:
    """Such as `x + positions`, or `x * 8.0`."""
    function = _ARITHMETIC[type(expect(operation, *_ARITHMETIC)).__name__]
    values: list[Any] = [x for x in leaves if isinstance(x, _Value)]
    require(all(x.place is not None and x.place > _POSITIONS for x in values))
    numbers = {i: x for i, x in enumerate(leaves) if not isinstance(x, _Value)}
    require(all(np.ndim(x) == 0 for x in numbers.values()))
    fixed = {i: float(x) for i, x in numbers.items()}

    def apply(*tensors: Tensor) -> Tensor:
        remaining = iter(tensors)
        return function(*(fixed[i] if i in fixed else next(remaining) for i in (0, 1)))

    dtype = keras.backend.standardize_dtype(values[0].probe.dtype)
    return Step(apply, tuple(x.place for x in values), dtype)


def functional(model: Any) -> Transformer:
    kinds = {type(layer).__name__ for layer in model._flatten_layers()}
    require("TransformerDecoder" in kinds)
    ids, walk = ops.convert_to_tensor(_PROBE), _Walk()
    inputs = tree.flatten(arrange(model, _Value(ids, _IDS), _Value(ids >= 0)))
    outputs = model.outputs if isinstance(model, keras.Sequential) else model.output
    walk.through(model, inputs, prediction(model, outputs))
    # The head is what follows the last block, and must need nothing else.
    steps, blocks = walk.steps, tuple(walk.blocks)
    numbered = [i for i, step in enumerate(steps) if isinstance(step.function, int)]
    require(numbered and len({steps[i].dtype for i in numbered}) == 1)
    end, last = numbered[-1] + 1, _POSITIONS + numbered[-1] + 1
    require(all(min(step.inputs) >= last for step in steps[end:]))
    head = (x._replace(inputs=tuple(i - last for i in x.inputs)) for x in steps[end:])
    return Transformer(
        Graph(tuple(steps[:end]), blocks),
        Graph(tuple(head)),
        walk.hidden_size,
        str(steps[end - 1].dtype),
        context=min(walk.contexts, default=None),
    )
