"""Reads the private attributes of KerasHub's layers, so that no family has to.

In another release of KerasHub these functions may raise an `AttributeError`. A model
then leaves the fast path with a warning, and runs through KerasHub's own forward pass.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import keras
import numpy as np
from keras import ops


class Projections(NamedTuple):
    """The four dense layers of an attention layer."""

    query: keras.Layer
    key: keras.Layer
    value: keras.Layer
    output: keras.Layer


class Sublayers(NamedTuple):
    """The Keras layers inside a transformer layer.

    `up`, `down` and `gate` are the dense layers of its MLP.
    """

    attention: keras.Layer
    attention_norm: keras.Layer
    up: keras.Layer
    down: keras.Layer
    feedforward_norm: keras.Layer
    gate: keras.Layer | None = None
    cross_attention: keras.Layer | None = None
    cross_attention_norm: keras.Layer | None = None


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """Returns `model` and all the layers in it, however deeply they are nested."""
    return list(model._flatten_layers())


@contextlib.contextmanager
def forgetting_symbolic_calls(model: keras.Layer) -> Iterator[None]:
    """A scope after which the layers have no record of their symbolic calls in it."""
    records = [
        (nodes, len(nodes))
        for layer in all_layers(model)
        for nodes in (layer._inbound_nodes, layer._outbound_nodes)
    ]
    try:
        yield
    finally:
        for nodes, count in records:
            del nodes[count:]


def set_epsilons(model: keras.Layer, epsilon: float) -> None:
    """Sets the epsilon of every norm in `model`."""
    for layer in all_layers(model):
        if hasattr(layer, "epsilon"):
            layer.epsilon = epsilon


def untie(embedding: keras.Layer) -> None:
    """Gives a tied `ReversibleEmbedding` a head of its own. All its weights are new."""
    if not embedding.tie_weights:
        return
    embedding._tracker.unlock()
    for variable in embedding.weights:
        embedding._untrack_variable(variable)
    embedding.tie_weights = False
    embedding.built = False
    embedding.build(None)


def standard_sublayers(layer: keras.Layer) -> Sublayers:
    """Takes a `TransformerEncoder` or a `TransformerDecoder` apart."""
    sublayers = Sublayers(
        attention=layer._self_attention_layer,
        attention_norm=layer._self_attention_layer_norm,
        up=layer._feedforward_intermediate_dense,
        down=layer._feedforward_output_dense,
        feedforward_norm=layer._feedforward_layer_norm,
    )
    if getattr(layer, "_cross_attention_layer", None) is None:
        return sublayers
    return sublayers._replace(
        cross_attention=layer._cross_attention_layer,
        cross_attention_norm=layer._cross_attention_layer_norm,
    )


def llama_sublayers(layer: keras.Layer) -> Sublayers:
    """Takes a decoder layer of Llama, Mistral or Qwen apart."""
    return Sublayers(
        attention=layer._self_attention_layer,
        attention_norm=layer._self_attention_layernorm,
        up=layer._feedforward_intermediate_dense,
        down=layer._feedforward_output_dense,
        feedforward_norm=layer._feedforward_layernorm,
        gate=layer._feedforward_gate_dense,
    )


def projections(attention: keras.Layer) -> Projections:
    """Returns the dense layers of Llama's attention or Keras's `MultiHeadAttention`."""
    return Projections(
        attention._query_dense,
        attention._key_dense,
        attention._value_dense,
        attention._output_dense,
    )


def score_scale(attention: keras.Layer) -> float:
    """Returns what the attention of Llama and its relatives multiplies scores by."""
    return attention._inv_norm_factor


def query_and_key_norms(attention: keras.Layer) -> tuple[keras.Layer, keras.Layer]:
    """Returns the norms that Qwen 3's attention applies to its queries and keys."""
    return attention._query_dense_layer_norm, attention._key_dense_layer_norm


def rotary_frequencies(rotary_embedding: keras.Layer, head_size: int) -> np.ndarray:
    """Returns the `head_size // 2` frequencies of a `RotaryEmbedding`."""
    return ops.convert_to_numpy(rotary_embedding._get_inverse_freq(head_size))


def relative_position_buckets(
    attention: keras.Layer, offsets: np.ndarray
) -> np.ndarray:
    """Returns the int32 bucket in which T5's attention puts each offset.

    An offset is a key's position minus a query's.
    """
    buckets = attention._relative_position_bucket(
        ops.convert_to_tensor(offsets),
        not attention.is_decoder,
        attention.relative_attention_buckets,
        attention.relative_attention_max_distance,
    )
    return ops.convert_to_numpy(buckets).astype("int32")
