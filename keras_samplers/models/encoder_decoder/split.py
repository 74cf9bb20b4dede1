"""Parts an `EncoderDecoder` into what runs once, and what runs for each token.

The encoder is all that does not depend on the target. The tensors that the decoder gets
from it are the *memory*.
"""

import dataclasses
import inspect
import warnings
from collections.abc import Mapping
from typing import TypeAlias

import keras
import numpy as np
from keras import ops, tree

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.models import keras_graph, keras_masks
from keras_samplers.models.encoder_decoder import sliding_windows
from keras_samplers.models.encoder_decoder.model import (
    TARGET_IDS,
    TARGET_MASK,
    EncoderDecoder,
    source_and_mask,
)
from keras_samplers.models.encoder_decoder.trials import Trial
from keras_samplers.models.keras_graph import Call, Symbol, Values
from keras_samplers.models.keras_hub import private
from keras_samplers.models.keras_hub.stock import has_class
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec

_SOURCE = Symbol(None, 0, needs_target=False)
_SOURCE_MASK = Symbol(None, 1, needs_target=False)
TARGET = Symbol(None, 2, needs_target=True)
TARGET_PADDING_MASK = Symbol(None, 3, needs_target=True)

# Each tensor with the mask that Keras had attached to it, which a loop would lose.
Memory: TypeAlias = tuple[tuple[Tensor, Tensor | None], ...]


@dataclasses.dataclass(frozen=True)
class SplitModel:
    """The graph of an `EncoderDecoder`, cut between the encoder and the decoder.

    Attributes:
        memory: The tensors at the cut. Each has the batch on axis 0.
        output: The logits or the probabilities.
        hidden: The input of the layer that gives those, if it is known.
    """

    memory: list[Symbol]
    output: Symbol
    hidden: Symbol | None = None

    @backend.without_autograph
    def encoder_values(self, model_inputs: Mapping[str, Tensor]) -> Values:
        """Runs the encoder on a batch's sources, and returns the tensors at the cut."""
        source, mask = source_and_mask(model_inputs)
        try:
            values = _evaluate(self.memory, {_SOURCE: source, _SOURCE_MASK: mask})
        except Exception as error:  # Each backend and layer raises another kind.
            raise ValueError(
                f"The encoder cannot read this source; see the {type(error).__name__} "
                f"above. Received: a source of shape {tuple(source.shape[1:])}"
            ) from error
        return {symbol: values[symbol] for symbol in self.memory}

    def encode(self, model_inputs: Mapping[str, Tensor]) -> Memory:
        """As `encoder_values`, in a form that can be a part of a loop's state."""
        tensors = self.encoder_values(model_inputs).values()
        return tuple((tensor, keras_masks.mask_of(tensor)) for tensor in tensors)

    @backend.without_autograph
    def decode(
        self, memory: Memory, token_ids: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Runs the decoder on ids `[R, T]`. Returns its output and hidden states."""
        inputs = {
            symbol: keras_masks.with_mask(*pair)
            for symbol, pair in zip(self.memory, memory, strict=True)
        }
        inputs |= {TARGET: token_ids, TARGET_PADDING_MASK: mask}
        values = _evaluate([self.output], inputs)
        return values[self.output], self.hidden and values[self.hidden]


def split(net: EncoderDecoder, spec: EncoderDecoderSpec, trial: Trial) -> SplitModel:
    """Cuts the model's graph. `trial` is a batch that the model can read."""
    inputs, examples = _decoder_inputs(net, trial)
    model = net.model
    if keras_graph.is_functional(model):
        outputs = keras_graph.inline(model, tree.flatten(inputs))
        return _cut(outputs[net._output_index(model.output)], trial)
    try:
        traced = _cut(_trace(net, inputs, examples, spec), trial)
        _check_trace(traced, net, trial)
    except Exception:  # Its `call` is the user's code, and need not be traceable.
        if net.encoder is None:
            warnings.warn(
                f"The encoder of {type(model).__name__} runs again for each token, "
                "since its `call` does more than chain layers. To run it once, pass it "
                "as `EncoderDecoder(decoder, encoder=...)`.",
                stacklevel=2,
            )
        index = net._output_index(model(examples, training=False))
        return _cut(Call(model, (inputs,)).output(index), trial)
    return traced


def encoder_works(net: EncoderDecoder, trial: Trial) -> bool:
    """Whether all that does not depend on the target gives values, and no NaN."""
    try:
        with backend.checked_lookups(), sliding_windows.checked(net):
            inputs, _ = _decoder_inputs(net, trial)
            symbols = tree.flatten(inputs)
            if keras_graph.is_functional(net.model):
                symbols = _decoder_arguments(keras_graph.inline(net.model, symbols))
            encoded = [symbol for symbol in symbols if not symbol.needs_target]
            values = _evaluate(encoded, _trial_values(trial))
    except Exception:  # Each backend and layer raises another kind.
        return False
    arrays = (ops.convert_to_numpy(ops.cast(values[x], "float32")) for x in encoded)
    return all(array.size and not np.isnan(array).any() for array in arrays)


def _decoder_arguments(outputs: list[Symbol]) -> list[Symbol]:
    """The inputs of all the calls that lead to `outputs` and depend on the target."""
    calls = keras_graph.calls_for(outputs, {})
    return [x for call in calls if call.output().needs_target for x in call.inputs]


def split_at_encoder(net: EncoderDecoder, trial: Trial) -> tuple[SplitModel, Tree]:
    """Cuts after `net.encoder`. Also returns the symbols that `net.model` takes."""
    inputs, _ = _decoder_inputs(net, trial)
    memory = [symbol for symbol in tree.flatten(inputs) if not symbol.needs_target]
    return SplitModel(memory, Call(net.model, (inputs,)).output()), inputs


def _evaluate(outputs: list[Symbol], inputs: Values) -> Values:
    def run(operation: object, args: Tree, kwargs: Tree) -> Tree:
        return backend.user_function(keras_graph.run_for_inference)(
            operation, args, kwargs
        )

    return keras_graph.evaluate(outputs, inputs, run)


def _trial_values(trial: Trial) -> Values:
    tensors = trial.tensors()
    source, source_mask = source_and_mask(tensors)
    return {
        _SOURCE: source,
        _SOURCE_MASK: source_mask,
        TARGET: tensors[TARGET_IDS],
        TARGET_PADDING_MASK: tensors[TARGET_MASK],
    }


def _decoder_inputs(net: EncoderDecoder, trial: Trial) -> tuple[Tree, Tree]:
    """The inputs of `net.model`: as symbols, and as the tensors of `trial`."""
    values = _trial_values(trial)
    encoding: Tree = _SOURCE
    if net.encoder is not None:
        call = Call(net.encoder, (net._source_layout().pack(_SOURCE, _SOURCE_MASK),))
        example = net._encode(values[_SOURCE], values[_SOURCE_MASK], training=False)
        outputs = {call.output(i): x for i, x in enumerate(tree.flatten(example))}
        encoding = tree.pack_sequence_as(example, list(outputs))
        values |= outputs
    inputs = net._layout().pack(encoding, _SOURCE_MASK, TARGET, TARGET_PADDING_MASK)
    return inputs, tree.map_structure(values.get, inputs)


def _cut(output: Symbol, trial: Trial) -> SplitModel:
    """Cuts as late as possible, but only through tensors that have a row per source.

    Any other tensor could not follow the beams, so the decoder computes it again.
    """
    calls = keras_graph.calls_for([output], {})
    encoded = [x for call in calls for x in call.inputs if not x.needs_target]
    one_row = _evaluate(encoded, _trial_values(trial))
    two_rows = _evaluate(encoded, _trial_values(trial.doubled()))
    batched = {
        symbol: None
        for symbol in encoded
        if (_rows_of(one_row[symbol]), _rows_of(two_rows[symbol])) == (1, 2)
    }
    decoder_calls = keras_graph.calls_for([output], batched)
    memory = [x for call in decoder_calls for x in call.inputs if x in batched]
    return SplitModel(list(dict.fromkeys(memory)), output, _input_of_head(output))


def _rows_of(value: object) -> int | None:
    return next(iter(getattr(value, "shape", ())), None)


def _input_of_head(output: Symbol) -> Symbol | None:
    """The input of the dense layer that gives `output`, before any activation."""
    while (call := output.call) is not None:
        operation = call.operation
        heads = ("Dense", "EinsumDense", "ReversibleEmbedding")
        if has_class(getattr(operation, "layer", operation), *heads):
            return call.inputs[0]
        if not has_class(operation, "Activation", "Softmax", "LogSoftmax", "Cast"):
            return None
        output = call.inputs[0]
    return None


def _trace(
    net: EncoderDecoder, inputs: Tree, examples: Tree, spec: EncoderDecoderSpec
) -> Symbol:
    """Calls a subclassed model on symbolic tensors, as if to build a functional one."""

    def placeholder(symbol: Symbol, example: Tensor) -> keras.KerasTensor:
        dtype = keras.backend.standardize_dtype(example.dtype)
        shape = list(example.shape[1:])
        if symbol == _SOURCE:
            shape = list(spec.source_shape)
        elif symbol.needs_target or None in spec.source_shape:
            features = shape[-1:] if keras.backend.is_float_dtype(dtype) else []
            shape = [None] * (len(shape) - len(features)) + features
        return keras.KerasTensor((None, *shape), dtype)

    model = net.model
    tensors = tree.map_structure(placeholder, inputs, examples)
    pairs = list(zip(tree.flatten(tensors), tree.flatten(inputs), strict=True))
    takes_training = "training" in inspect.signature(model.call).parameters
    with private.forgetting_symbolic_calls(model):
        outputs = model.call(tensors, **({"training": False} if takes_training else {}))
        prediction = tree.flatten(outputs)[net._output_index(outputs)]
        (output,) = keras_graph.follow([prediction], pairs)
    for call in keras_graph.calls_for([output], {}):
        settings = (
            [] if isinstance(call.operation, keras.Layer) else vars(call.operation)
        )
        for leaf in tree.flatten((call.args, call.kwargs, settings)):
            # It may have been computed from a weight, and would not follow training.
            is_array = isinstance(leaf, np.ndarray) or ops.is_tensor(leaf)
            if is_array and not isinstance(leaf, keras.Variable):
                raise ValueError("The trace holds a constant tensor.")
    return output


def _check_trace(traced: SplitModel, net: EncoderDecoder, trial: Trial) -> None:
    """Raises unless the traced graph gives the model's outputs, with padding too."""
    padded = Trial(trial.source.copy(), trial.target.copy())
    padded.source[:, -1] = 0
    padded.target[:, -1] = 0
    for batch in (trial.doubled(), padded):
        tensors = batch.tensors()
        memory = traced.encode(tensors)
        output, _ = traced.decode(memory, tensors[TARGET_IDS], tensors[TARGET_MASK])
        actual = ops.convert_to_numpy(ops.cast(output, "float32"))
        np.testing.assert_allclose(actual, batch.run(net), rtol=1e-6, atol=1e-7)
