"""Helpers for TensorFlow's ragged tensors and datasets, which any backend may get.

This module never imports TensorFlow. If it is not loaded, no argument can be one of its
objects.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from keras_samplers.datatypes.aliases import Tensor, Tree


def _tf() -> Any:
    """The module `tensorflow` if it is loaded, and otherwise `None`."""
    return sys.modules.get("tensorflow")


def is_ragged(value: object) -> bool:
    """Whether `value` is a `tf.RaggedTensor`."""
    return _tf() is not None and isinstance(value, _tf().RaggedTensor)


def pad_ragged(ragged: Tensor) -> tuple[Tensor, Tensor]:
    """Returns a dense tensor, padded with zeros, and a mask of its real values."""
    return ragged.to_tensor(), _tf().ones_like(ragged, "bool").to_tensor()


def is_dataset(value: object) -> bool:
    """Whether `value` is a `tf.data.Dataset`."""
    return _tf() is not None and isinstance(value, _tf().data.Dataset)


def dataset_batches(dataset: Any) -> Iterator[Tree]:
    """Yields a dataset's elements as arrays, with nested lists for ragged tensors."""
    if dataset.cardinality() == _tf().data.INFINITE_CARDINALITY:
        raise ValueError("A dataset of prompts must end. Received: an endless dataset")
    for element in dataset:
        yield _tf().nest.map_structure(
            lambda leaf: leaf.to_list() if is_ragged(leaf) else leaf.numpy(), element
        )


def map_dataset(dataset: Any, function: Callable[..., Tree]) -> Any:
    """Maps a `function` of tensors over a dataset, in parallel and with prefetching."""
    autotune = _tf().data.AUTOTUNE
    return dataset.map(function, num_parallel_calls=autotune).prefetch(autotune)


def map_dataset_in_python(dataset: Any, function: Callable[[Tree], Tree]) -> Any:
    """Maps a `function` of NumPy arrays over a dataset.

    Every result must have the structure, ranks and dtypes of the first. Their sizes may
    differ.
    """
    tf = _tf()
    first_result = function(next(dataset.as_numpy_iterator()))
    first_leaves = tf.nest.flatten(first_result)
    specs = [tf.TensorSpec([None] * leaf.ndim, leaf.dtype) for leaf in first_leaves]

    def on_leaves(*leaves: Tensor) -> list[Tensor]:
        element = tf.nest.pack_sequence_as(dataset.element_spec, leaves)
        return tf.nest.flatten(function(element))

    @tf.autograph.experimental.do_not_convert
    def on_element(*element: Tree) -> Tree:
        leaves = tf.nest.flatten(element)
        outputs = tf.numpy_function(on_leaves, leaves, [spec.dtype for spec in specs])
        with_ranks = map(tf.ensure_shape, outputs, [spec.shape for spec in specs])
        return tf.nest.pack_sequence_as(first_result, list(with_ranks))

    return dataset.map(on_element).prefetch(tf.data.AUTOTUNE)
