"""Splits a request into batches of few distinct shapes."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from keras_samplers.decoding import alignment, arguments
from keras_samplers.decoding.arguments import bucket
from keras_samplers.decoding.method import Method
from keras_samplers.decoding.result import Result, map_fields
from keras_samplers.decoding.rows import map_rows
from keras_samplers.models.adapter import Adapter, shared_context
from keras_samplers.models.engine import Batch
from keras_samplers.models.prompts import SOURCE_MASK, mask_ends, resize
from keras_samplers.models.request import Request

_DEFAULT_PROMPTS, _DEFAULT_ROWS = 32, 64
_SHORTEST_STATE = 1024  # The search's buffers. One size serves most requests.
_SHORTEST_SOURCE = 32


@dataclasses.dataclass(frozen=True)
class Part:
    """Some of a request's prompts. Any rows of `batch` beyond them are filler."""

    numbers: np.ndarray  # Which prompts.
    batch: Batch
    longest: int  # The end of the last prompt in the buffer.
    end: int  # And that of the last token that may be generated.
    padding: np.ndarray  # int [rows]: how far each prompt was moved to the right.
    resizable: bool

    def realign(self, result: Result) -> Result:
        """`result` without filler, and with each prompt back at the front."""
        count = len(self.numbers)
        own = map_fields(lambda x: x[:count], result)
        return alignment.shift_back(own, self.padding[:count], self.end)


def _row_bucket(count: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, ..."""
    smaller = bucket(count) * 3 // 4
    return smaller if count <= smaller else bucket(count)


def default_size(method: Method) -> int:
    return max(min(_DEFAULT_PROMPTS, _DEFAULT_ROWS // method.width), 1)


def parts(
    request: Request, method: Method, adapters: Sequence[Adapter]
) -> Iterator[Part]:
    """Prompts of like length go together, in batches of one size."""
    prompts, batch_size = request.prompts, request.batch_size
    if not len(prompts):
        return
    if not prompts.divisible:
        numbers = np.arange(len(prompts))
        yield _part(request, numbers, numbers, method, adapters)
        return
    keys = [prompts.lengths]
    if SOURCE_MASK in prompts.extras:
        keys.append(mask_ends(prompts.extras[SOURCE_MASK] > 0))
    replicas = request.replicas
    turns = -(-len(prompts) // (batch_size * replicas.count))
    groups = np.array_split(np.lexsort(keys), min(turns * replicas.count, len(prompts)))
    size = min(_row_bucket(len(groups[0])), batch_size)
    size += -size % replicas.rows
    for numbers in groups:
        yield _part(request, numbers, np.resize(numbers, size), method, adapters)


def _part(
    request: Request,
    numbers: np.ndarray,
    rows: np.ndarray,
    method: Method,
    adapters: Sequence[Adapter],
) -> Part:
    prompts = (
        request.prompts.take(rows) if request.prompts.divisible else request.prompts
    )
    limits, lengths = resize(request.limits[numbers], len(rows)), prompts.lengths
    ids, kept, extras = prompts.token_ids, prompts.kept, prompts.extras
    padding = np.zeros_like(lengths)
    if not prompts.fixed and all(adapter.pads_left for adapter in adapters):
        padding = lengths.max() - lengths  # So that no row waits for a longer prompt.
    end = ids.shape[1] if prompts.fixed else int((padding + lengths + limits).max())
    if not prompts.fixed:
        context = shared_context(adapters)
        # Hidden states are not cheap to keep at full length.
        size = bucket(
            max(end, adapters[0].shortest if method.needs_hidden else _SHORTEST_STATE)
        )
        size = context if context and end <= context < size else size
        ids, kept = (alignment.roll(resize(x, size), padding) for x in (ids, kept))
        if extras:
            longest = int(mask_ends(extras[SOURCE_MASK]).max())
            size = bucket(max(longest, _SHORTEST_SOURCE), context)
            extras = {name: resize(x, size) for name, x in extras.items()}
    seeds = None if request.seeds is None else request.seeds[rows]
    table = None if request.stop_strings is None else request.stop_strings.table
    own = arguments.tensors(Batch(ids, kept, limits, None, None, seeds, extras))
    batch = map_rows(request.replicas.place, own)._replace(
        stop_ids=request.stop_ids, stop_table=arguments.tensors(table)
    )
    return Part(numbers, batch, int(lengths.max()), end, padding, not prompts.fixed)
