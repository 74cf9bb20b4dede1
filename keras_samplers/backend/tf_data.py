"""TensorFlow's own containers: ragged tensors and datasets."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from keras_samplers._typing import Tensor, Tree


def is_ragged(x: object) -> bool:
    return isinstance(x, tf.RaggedTensor)


def pad_ragged(x: Tensor) -> tuple[Tensor, Tensor]:
    """Dense values, padded with zeros, and the mask of the real ones."""
    return x.to_tensor(), tf.ones_like(x, tf.bool).to_tensor()


def to_ragged(x: Tensor, lengths: Tensor) -> Tensor:
    return tf.RaggedTensor.from_tensor(x, lengths=tf.cast(lengths, tf.int64))


def is_dataset(x: object) -> bool:
    return isinstance(x, tf.data.Dataset)


def dataset_batches(dataset: Any) -> Iterator[Tree]:
    """The dataset's elements as arrays, with nested lists for ragged tensors."""
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("A dataset of prompts must end. Received: an endless dataset")
    for element in dataset:
        yield tf.nest.map_structure(
            lambda x: x.to_list() if is_ragged(x) else x.numpy(), element
        )


def map_dataset(dataset: Any, function: Callable[..., Tree]) -> Any:
    mapped = dataset.map(function, num_parallel_calls=tf.data.AUTOTUNE)
    return mapped.prefetch(tf.data.AUTOTUNE)
