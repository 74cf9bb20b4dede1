"""Splits a request into batches of few distinct shapes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from keras import ops, tree

from keras_samplers._typing import Tensor
from keras_samplers.decoding.task import Task
from keras_samplers.models.prompts import SOURCE_MASK, mask_ends, resize
from keras_samplers.models.request import Request

_SHORTEST_BUFFER = 32


class Batch(NamedTuple):
    """The arguments of `Task.build`, and the model's other inputs."""

    token_ids: Tensor
    kept: Tensor
    limits: Tensor | None
    stop_ids: Tensor | None
    stop_table: Tensor | None
    seeds: Tensor | None
    extras: dict[str, Tensor]

    def task(self) -> Task:
        return Task.build(
            self.token_ids,
            self.kept,
            max_new_tokens=self.limits,
            stop_ids=self.stop_ids,
            seeds=self.seeds,
        )._replace(stop_table=self.stop_table)


def bucket(length: int, context: int | None = None) -> int:
    """The buffer length that serves `length`: a power of two, within `context`."""
    rounded = max(1 << (length - 1).bit_length(), _SHORTEST_BUFFER)
    return min(rounded, context or rounded)


def _row_bucket(count: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, ..."""
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 else power


def split(request: Request, batch_size: int) -> list[np.ndarray]:
    """The prompts of each batch, by number. Those of like length go together."""
    prompts = request.prompts
    if not prompts.divisible:
        return [np.arange(len(prompts))]
    keys = [prompts.lengths]
    if SOURCE_MASK in prompts.extras:
        keys.append(mask_ends(prompts.extras[SOURCE_MASK] > 0))
    return np.array_split(np.lexsort(keys), -(-len(prompts) // batch_size))


def batches(
    request: Request, batch_size: int, context: int | None
) -> Iterator[tuple[np.ndarray, Batch]]:
    """Each batch with the numbers of its prompts. Any further rows are filler."""
    groups = split(request, batch_size)
    size = min(_row_bucket(len(groups[0])), batch_size)
    for numbers in groups:
        yield numbers, _batch(request, numbers, size, context)


def _batch(
    request: Request, numbers: np.ndarray, size: int, context: int | None
) -> Batch:
    prompts, rows = request.prompts, numbers
    if prompts.divisible:
        rows = np.resize(numbers, size)
        prompts = prompts.take(rows)
    limits = resize(request.limits[numbers], len(rows))
    ids, kept, extras = prompts.token_ids, prompts.kept, prompts.extras
    if not prompts.fixed:
        length = bucket(int((prompts.lengths + limits).max()), context)
        ids, kept = resize(ids, length), resize(kept, length)
        if extras:
            length = bucket(int(mask_ends(extras[SOURCE_MASK]).max()), context)
            extras = {name: resize(x, length) for name, x in extras.items()}
    seeds = None if request.seeds is None else request.seeds[rows]
    table = None if request.stop_strings is None else request.stop_strings.table
    batch = Batch(ids, kept, limits, request.stop_ids, table, seeds, extras)
    return tree.map_structure(
        lambda x: None if x is None else ops.convert_to_tensor(x), batch
    )
