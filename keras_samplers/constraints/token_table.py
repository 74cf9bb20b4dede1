"""Gives the `TokenTable` of a constraint and a vocabulary, from a cache."""

import collections
import threading
from collections.abc import Hashable, Iterable
from typing import Protocol

import numpy as np

from keras_samplers.arguments import size_limits
from keras_samplers.constraints.automaton import Automaton
from keras_samplers.constraints.table_builder import build_table
from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.constraints.workspace import TooLarge
from keras_samplers.datatypes.table_layout import TokenTable


class TableSource(Hashable, Protocol):
    """What building a table needs of a `Constraint`. Equal sources share a table."""

    _automaton: Automaton
    _fast_forward: bool
    _size_advice: str


_LOCK = threading.Lock()
# The least recently used array comes first.
_cache: collections.OrderedDict[Hashable, np.ndarray] = collections.OrderedDict()


def table_for(
    constraint: TableSource, vocabulary: Vocabulary, stop_ids: Iterable[int]
) -> TokenTable:
    """Returns the table that enforces `constraint` on the tokens of `vocabulary`.

    The most recently used tables are cached, up to `CACHED_TABLE_BYTES`.
    """
    stop_ids = frozenset(stop_ids)
    if constraint._fast_forward:  # A stop token must not be a text's only spelling.
        vocabulary = vocabulary.without(stop_ids)
    key = constraint, vocabulary
    with _LOCK:
        if key not in _cache:
            try:
                _cache[key] = build_table(
                    constraint._automaton, vocabulary, constraint._fast_forward
                )
            except TooLarge:
                raise ValueError(
                    "The constraint is too large for a table of this vocabulary. "
                    f"{constraint._size_advice} Received: constraint={constraint}"
                ) from None
        _cache.move_to_end(key)
        array = _cache[key]
        while len(_cache) > 1 and _cached_bytes() > size_limits.CACHED_TABLE_BYTES:
            _cache.popitem(last=False)
    return TokenTable(key, stop_ids, array)


def _cached_bytes() -> int:
    return sum(array.nbytes for array in _cache.values())
