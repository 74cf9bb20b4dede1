"""TensorFlow's ragged tensors and datasets, which users pass on any backend."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from keras_samplers._typing import Tensor, Tree


def _tf() -> Any:
    """TensorFlow, if it is loaded. If not, nobody has one of its objects."""
    return sys.modules.get("tensorflow")


def is_ragged(x: object) -> bool:
    return _tf() is not None and isinstance(x, _tf().RaggedTensor)


def pad_ragged(x: Tensor) -> tuple[Tensor, Tensor]:
    """Dense values, padded with zeros, and the mask of the real ones."""
    return x.to_tensor(), _tf().ones_like(x, "bool").to_tensor()


def is_dataset(x: object) -> bool:
    return _tf() is not None and isinstance(x, _tf().data.Dataset)


def dataset_batches(dataset: Any) -> Iterator[Tree]:
    """The dataset's elements as arrays, with nested lists for ragged tensors."""
    if dataset.cardinality() == _tf().data.INFINITE_CARDINALITY:
        raise ValueError("A dataset of prompts must end. Received: an endless dataset")
    for element in dataset:
        yield _tf().nest.map_structure(
            lambda x: x.to_list() if is_ragged(x) else x.numpy(), element
        )


def map_dataset(dataset: Any, function: Callable[..., Tree]) -> Any:
    automatic = _tf().data.AUTOTUNE
    return dataset.map(function, num_parallel_calls=automatic).prefetch(automatic)


def map_dataset_in_python(dataset: Any, function: Callable[[Tree], Tree]) -> Any:
    """For a `function` of arrays whose results keep their structure, but not sizes."""
    tf = _tf()
    first = function(next(dataset.as_numpy_iterator()))
    specs = [tf.TensorSpec([None] * x.ndim, x.dtype) for x in tf.nest.flatten(first)]

    def flat(*leaves: Any) -> list[Any]:
        element = tf.nest.pack_sequence_as(dataset.element_spec, leaves)
        return tf.nest.flatten(function(element))

    @tf.autograph.experimental.do_not_convert
    def mapped(*element: Tree) -> Tree:
        leaves = tf.nest.flatten(element)
        found = tf.numpy_function(flat, leaves, [spec.dtype for spec in specs])
        shaped = map(tf.ensure_shape, found, [spec.shape for spec in specs])
        return tf.nest.pack_sequence_as(first, list(shaped))

    return dataset.map(mapped).prefetch(tf.data.AUTOTUNE)
