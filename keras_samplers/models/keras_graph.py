"""The calls of a functional model as one flat graph, of which any part can be run.

Keras's own graph hides the layers of a nested model, and cannot be entered in the
middle without losing its tensors' masks.
"""

import dataclasses
import graphlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import keras
from keras import ops, tree

from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.models import keras_masks
from keras_samplers.models.keras_hub.stock import is_from_keras

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    """One call of a layer, a model or an op. Its arguments hold `Symbol`s."""

    operation: Callable[..., Tree]
    args: tuple[Tree, ...]
    kwargs: dict[str, Tree] = dataclasses.field(default_factory=dict)

    @property
    def inputs(self) -> list["Symbol"]:
        leaves = tree.flatten((self.args, self.kwargs))
        return [leaf for leaf in leaves if isinstance(leaf, Symbol)]

    def output(self, index: int = 0) -> "Symbol":
        """The symbol of one of its flattened outputs."""
        return Symbol(self, index, any(x.needs_target for x in self.inputs))


@dataclasses.dataclass(frozen=True)
class Symbol:
    """Stands for a tensor of the graph.

    Attributes:
        call: The call that computes it, or `None` for an input of the graph.
        index: Which of the call's flattened outputs, or which input, it is.
        needs_target: Whether it depends on the tokens that are being decoded.
    """

    call: Call | None
    index: int
    needs_target: bool


@dataclasses.dataclass(frozen=True)
class ModelInput:
    """What a functional model does to each input: a cast, and attaching its mask."""

    dtype: str

    def __call__(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            mask = keras_masks.mask_of(x)
        return keras_masks.with_mask(ops.convert_to_tensor(x, self.dtype), mask)


Values: TypeAlias = dict[Symbol, Any]
# Takes a call's operation, and its arguments with values in the place of the symbols.
RunCall: TypeAlias = Callable[[Any, tuple[Tree, ...], dict[str, Tree]], Tree]


def is_functional(model: object) -> bool:
    """Whether `model` is a graph of layers, and runs as Keras runs such graphs."""
    return (
        isinstance(model, keras.Model)
        and is_from_keras(type(model).call)
        and is_from_keras(type(model).__call__)
        and "call" not in vars(model)
        and bool(getattr(model, "inputs", None))
    )


def inline(
    model: keras.Model, inputs: list[Symbol], masks: list[Symbol | None] | None = None
) -> list[Symbol]:
    """Returns the flattened outputs of a functional model, for its flattened inputs."""
    triples = zip(model.inputs, inputs, masks or [None] * len(inputs), strict=True)
    entered = [
        (declared, Call(ModelInput(declared.dtype), (symbol, mask)).output())
        for declared, symbol, mask in triples
    ]
    return follow(model.outputs, entered)


def follow(
    outputs: list[keras.KerasTensor], inputs: list[tuple[keras.KerasTensor, Symbol]]
) -> list[Symbol]:
    """Follows Keras's symbolic tensors back to `inputs`, and returns their symbols.

    A nested functional model that reads the target is replaced with its layers.
    """
    symbols = {id(tensor): symbol for tensor, symbol in inputs}

    def symbol_of(leaf: object) -> object:
        return symbols[id(leaf)] if isinstance(leaf, keras.KerasTensor) else leaf

    def unknown_nodes(tensors: list[keras.KerasTensor]) -> Iterator[Any]:
        for tensor in tensors:
            if id(tensor) not in symbols:
                operation, node_index, _ = tensor._keras_history
                yield operation._inbound_nodes[node_index]

    for node in _in_order(
        unknown_nodes(outputs), lambda x: unknown_nodes(x.input_tensors)
    ):
        arguments = node.arguments
        args, kwargs = tree.map_structure(symbol_of, (arguments.args, arguments.kwargs))
        call = Call(node.operation, args, kwargs)
        if call.output().needs_target and _can_inline(node.operation, arguments):
            masks = kwargs.get("mask") and tree.flatten(kwargs["mask"])
            node_symbols = inline(node.operation, tree.flatten(args), masks)
        else:
            node_symbols = [call.output(i) for i in range(len(node.outputs))]
        for tensor, symbol in zip(node.outputs, node_symbols, strict=True):
            symbols.setdefault(id(tensor), symbol)
    return [symbols[id(tensor)] for tensor in outputs]


def _can_inline(operation: Any, arguments: Any) -> bool:
    """Whether a call gives a functional model just its inputs, as it declares them."""
    if not is_functional(operation) or arguments.kwargs.keys() - {"mask", "training"}:
        return False
    given = tree.flatten(arguments.args)
    ranks = [len(getattr(tensor, "shape", ())) for tensor in given]
    is_dict = isinstance(getattr(operation, "input", None), dict)
    masks = arguments.kwargs.get("mask")
    return (
        len(arguments.args) == 1
        and (masks is None or len(tree.flatten(masks)) == len(given))
        and ranks == [len(declared.shape) for declared in operation.inputs]
        and isinstance(arguments.args[0], dict) == is_dict
    )


def calls_for(outputs: list[Symbol], known: Mapping[Symbol, object]) -> list[Call]:
    """The calls that lead from the `known` symbols to `outputs`, in running order."""

    def unknown_calls(symbols: list[Symbol]) -> Iterator[Call]:
        return (x.call for x in symbols if x.call is not None and x not in known)

    return _in_order(unknown_calls(outputs), lambda call: unknown_calls(call.inputs))


def run_for_inference(operation: Any, args: Tree, kwargs: Tree) -> Tree:
    """Runs a call as a model does under `training=False`."""
    if isinstance(operation, keras.Layer):
        kwargs = kwargs | {"training": False}
    return operation(*args, **kwargs)


def evaluate(
    outputs: list[Symbol], inputs: Values, run: RunCall = run_for_inference
) -> Values:
    """Runs the calls that `outputs` need, and returns every symbol's value."""
    values = dict(inputs)

    def value_of(leaf: object) -> object:
        return values[leaf] if isinstance(leaf, Symbol) else leaf

    for call in calls_for(outputs, inputs):
        args, kwargs = tree.map_structure(value_of, (call.args, call.kwargs))
        for index, value in enumerate(tree.flatten(run(call.operation, args, kwargs))):
            values.setdefault(call.output(index), value)
    return values


def _in_order(last: Iterable[T], needs: Callable[[T], Iterable[T]]) -> list[T]:
    """Lists `last` and all that they need, each after its needs."""
    graph: dict[T, list[T]] = {}
    waiting = list(last)
    while waiting:
        item = waiting.pop()
        if item not in graph:
            graph[item] = list(needs(item))
            waiting += graph[item]
    return list(graphlib.TopologicalSorter(graph).static_order())
