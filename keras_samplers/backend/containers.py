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
