"""Gives the `TokenTable` of a constraint and a vocabulary, from a cache."""

import collections
import threading
from collections.abc import Hashable, Iterable
from typing import NamedTuple, Protocol

import numpy as np

from keras_samplers.arguments import size_limits
from keras_samplers.constraints.automaton import Automaton
from keras_samplers.constraints.byte_codes import byte_code, token_pattern
from keras_samplers.constraints.table_builder import build_table
from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.constraints.workspace import TooLarge
from keras_samplers.datatypes.table_layout import TokenTable


class TableSource(Hashable, Protocol):
    """What building a table needs of a `Constraint`. Equal sources share a table."""

    _size_advice: str

    def _literals(self) -> list[str]: ...

    def _automaton_for(self, special_tokens: tuple[str, ...]) -> Automaton: ...


class _Built(NamedTuple):
    """A table's vector, and the special tokens in it that must end the text."""

    array: np.ndarray
    final_ids: frozenset[int]


_LOCK = threading.Lock()
# The least recently used table comes first.
_cache: collections.OrderedDict[Hashable, _Built] = collections.OrderedDict()


def table_for(
    constraint: TableSource, vocabulary: Vocabulary, stop_ids: Iterable[int]
) -> TokenTable:
    """Returns the table that enforces `constraint` on the tokens of `vocabulary`.

    The most recently used tables are cached, up to `CACHED_TABLE_BYTES`.
    """
    stop_ids = frozenset(stop_ids)
    special_ids = _spelled_special_ids(constraint, vocabulary)
    text_stop_ids = frozenset(x for x in stop_ids if vocabulary.has_text(x))
    key = constraint, vocabulary, tuple(special_ids.items()), text_stop_ids
    with _LOCK:
        if key not in _cache:
            _cache[key] = _build(constraint, vocabulary, special_ids, text_stop_ids)
        _cache.move_to_end(key)
        array, final_ids = _cache[key]
        while len(_cache) > 1 and _cached_bytes() > size_limits.CACHED_TABLE_BYTES:
            _cache.popitem(last=False)
    for text, token in special_ids.items():
        if token in stop_ids and token not in final_ids:
            raise ValueError(
                f"The constraint goes on after {text!r}, which ends a sequence. "
                f"Leave it out of `stop_token_ids`. Received: constraint={constraint}"
            )
    spelled_ids = tuple(special_ids.values())
    return TokenTable(key, stop_ids.difference(spelled_ids), array, spelled_ids)


def _spelled_special_ids(
    constraint: TableSource, vocabulary: Vocabulary
) -> dict[str, int]:
    """The ids of the special tokens in the constraint's literals, by their texts."""
    literals = constraint._literals()
    if not literals:
        return {}
    pattern = token_pattern(vocabulary.special_ids)
    return {
        text: vocabulary.special_ids[text]
        for literal in literals
        for text in pattern.findall(literal)
    }


def _build(
    constraint: TableSource,
    vocabulary: Vocabulary,
    special_ids: dict[str, int],
    text_stop_ids: frozenset[int],
) -> _Built:
    automaton = constraint._automaton_for(tuple(special_ids))
    if (
        automaton.fast_forwards.any()
    ):  # A stop token must not be a text's only spelling.
        vocabulary = vocabulary.without(text_stop_ids)
    ids = list(special_ids.values())
    try:
        array = build_table(automaton, vocabulary.with_byte_codes(ids))
    except TooLarge:
        raise ValueError(
            "The constraint is too large for a table of this vocabulary. "
            f"{constraint._size_advice} Received: constraint={constraint}"
        ) from None
    final_ids = (x for i, x in enumerate(ids) if automaton.ends_with_each(byte_code(i)))
    return _Built(array, frozenset(final_ids))


def _cached_bytes() -> int:
    return sum(built.array.nbytes for built in _cache.values())
