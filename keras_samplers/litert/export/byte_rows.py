"""Operations on rows of UTF-8, in ops that LiteRT has. It has none for strings.

The rows are only as wide as their longest text, so the cost follows the text and not
the file's `max_length`.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.text.byte_fallback import REPLACEMENT
from keras_samplers.text.incremental import SPACED_PUNCTUATION

_SPACE = ord(" ")
_REPLACEMENT_BYTES = np.array(list(REPLACEMENT.encode()), "int32")
# 1 for each byte after which no pattern of `SPACED_PUNCTUATION` can go on.
_ENDS_EVERY_PATTERN = np.array(
    [all(chr(byte) not in x[:-1] for x in SPACED_PUNCTUATION) for byte in range(256)],
    "int32",
)


def _by_first_byte(default: int, values: dict[tuple[int, int], int]) -> np.ndarray:
    table = np.full(256, default, "int32")
    for (first, last), value in values.items():
        table[first : last + 1] = value
    return table


# Table 3-7 of the Unicode Standard. A size of 0 marks a byte that begins no character.
_SIZE = _by_first_byte(
    0, {(0x00, 0x7F): 1, (0xC2, 0xDF): 2, (0xE0, 0xEF): 3, (0xF0, 0xF4): 4}
)
_LOWEST_SECOND = _by_first_byte(0x80, {(0xE0, 0xE0): 0xA0, (0xF0, 0xF0): 0x90})
_HIGHEST_SECOND = _by_first_byte(0xBF, {(0xED, 0xED): 0x9F, (0xF4, 0xF4): 0x8F})


class ByteRows(NamedTuple):
    """R texts.

    Attributes:
        values: int32 `[R, W]`. Each row ends in at least one 0 after its text.
        lengths: int32 `[R, 1]`.
    """

    values: Tensor
    lengths: Tensor

    @property
    def columns(self) -> Tensor:
        """int32 `[1, W]`: 0, 1, 2 and so on."""
        return tf.range(tf.shape(self.values)[1])[None]

    def cut(self, lengths: Tensor) -> "ByteRows":
        """The first `lengths` `[R, 1]` bytes of each row."""
        return ByteRows(tf.where(self.columns < lengths, self.values, 0), lengths)

    def select(self, is_kept: Tensor) -> "ByteRows":
        """The bytes where `is_kept` `[R, W]` is true."""
        is_kept &= self.columns < self.lengths
        sources, _, lengths = _repeat(_as_int(is_kept))
        return _rows(backend.gather_each(self.values, sources), lengths)


def join(data: np.ndarray, starts: Tensor, sizes: Tensor) -> ByteRows:
    """Joins the slices of uint8 `data` that `starts` and `sizes` `[R, n]` describe."""
    sources, offsets, lengths = _repeat(sizes)
    indices = tf.minimum(backend.gather_each(starts, sources) + offsets, len(data) - 1)
    return _rows(_as_int(tf.gather(data, indices)), lengths)


def as_valid_utf8(text: ByteRows, may_go_on: Tensor) -> ByteRows:
    """Replaces what is no character with U+FFFD, as Python's `errors="replace"` does.

    Where `may_go_on` `[R, 1]` is true, an unfinished last character is left out.
    """
    size = tf.gather(_SIZE, text.values)
    second = _shifted(text.values, 1)
    has_second = (
        (size >= 2)
        & (second >= tf.gather(_LOWEST_SECOND, text.values))
        & (second <= tf.gather(_HIGHEST_SECOND, text.values))
    )
    has_third = has_second & (size >= 3) & _is_continuation(_shifted(text.values, 2))
    has_fourth = has_third & (size == 4) & _is_continuation(_shifted(text.values, 3))
    followers = [_as_int(x) for x in (has_second, has_third, has_fourth)]
    span = 1 + sum(followers)  # The bytes that fit the character which begins here.
    is_follower = sum(_shifted(x, -i) for i, x in enumerate(followers, 1)) > 0
    is_whole = tf.equal(span, size)
    is_awaited = may_go_on & (span < size) & tf.equal(text.columns + span, text.lengths)

    is_written = ~is_follower & ~is_awaited & (text.columns < text.lengths)
    counts = tf.where(is_whole, span, len(_REPLACEMENT_BYTES)) * _as_int(is_written)
    sources, offsets, lengths = _repeat(counts)
    columns = tf.minimum(sources + offsets, tf.shape(text.values)[1] - 1)
    values = tf.where(
        backend.gather_each(_as_int(is_whole), sources) > 0,
        backend.gather_each(text.values, columns),
        tf.gather(_REPLACEMENT_BYTES, tf.minimum(offsets, len(_REPLACEMENT_BYTES) - 1)),
    )
    return _rows(values, lengths)


def cleaned_up(text: ByteRows, applies: Tensor, may_go_on: Tensor) -> ByteRows:
    """Takes the spaces out of `SPACED_PUNCTUATION`, in the rows where it `applies`.

    Where `may_go_on`, the text ends before a space that later bytes may still remove.
    Both are bool `[R, 1]`.
    """
    is_other = tf.gather(_ENDS_EVERY_PATTERN, text.values) > 0
    is_other &= text.columns < text.lengths
    is_in_last_run = tf.equal(tf.cumsum(_as_int(is_other), axis=1, reverse=True), 0)
    is_unsettled = applies & may_go_on & is_in_last_run & tf.equal(text.values, _SPACE)
    text = text.cut(_row_min(tf.where(is_unsettled, text.columns, text.lengths)))

    # Replacements that remove only a first space cannot affect each other.
    groups = itertools.groupby(SPACED_PUNCTUATION, lambda spaced: spaced.endswith(" "))
    for is_enclosed, patterns in groups:
        is_removed = _find(text, list(patterns))
        if is_enclosed:
            is_removed = _both_spaces(text, is_removed)
        text = text.select(~(is_removed & applies))
    return text


def without_common_prefix(text: ByteRows, other: ByteRows) -> ByteRows:
    """What follows the characters with which both texts begin. They have one width."""
    ends = tf.minimum(text.lengths, other.lengths)
    common = _row_min(tf.where(tf.equal(text.values, other.values), ends, text.columns))
    begins_character = ~_is_continuation(text.values)
    is_candidate = begins_character & (text.columns <= tf.minimum(common, ends))
    start = tf.reduce_max(tf.where(is_candidate, text.columns, 0), 1, keepdims=True)
    return text.select(text.columns >= start)


def _find(text: ByteRows, patterns: list[str]) -> Tensor:
    """bool `[R, W]`: where any of `patterns` begins."""
    following = [_shifted(text.values, i) for i in range(max(map(len, patterns)))]
    matches = (
        functools.reduce(tf.logical_and, map(tf.equal, following, pattern.encode()))
        for pattern in patterns
    )
    return functools.reduce(tf.logical_or, matches)


def _both_spaces(text: ByteRows, matches: Tensor) -> Tensor:
    """bool `[R, W]`: the spaces around one byte, where such a pattern `matches`.

    Matches may share a space. Of a chain of those, `str.replace` takes every second.
    """
    begins_chain = _as_int(matches & tf.equal(_shifted(_as_int(matches), -2), 0))
    chain_starts, _, _ = _repeat(begins_chain)
    chain_numbers = tf.maximum(tf.cumsum(begins_chain, axis=1) - 1, 0)
    distances = text.columns - backend.gather_each(chain_starts, chain_numbers)
    first_spaces = _as_int(matches & tf.equal(distances % 4, 0))
    return first_spaces + _shifted(first_spaces, -2) > 0


def _repeat(counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Lays out `counts[r, i]` places for each item `i` of each row, one after another.

    Returns:
        For each place `[R, W]`, its item and its offset within the item's places; and
        the number of places `[R, 1]` in each row. W is greater than all of these.
    """
    num_rows, num_items = ops.shape(counts)
    ends = tf.cumsum(counts, axis=1)
    lengths = ends[:, -1:]
    width = tf.reduce_max(lengths) + 1
    flat_ends = tf.reshape(ends + tf.range(num_rows)[:, None] * width, (-1, 1))
    num_ending = tf.scatter_nd(
        flat_ends, tf.ones_like(flat_ends[:, 0]), [num_rows * width]
    )
    num_ended = tf.cumsum(tf.reshape(num_ending, (num_rows, width)), axis=1)
    items = tf.minimum(num_ended, num_items - 1)
    offsets = tf.range(width)[None] - backend.gather_each(ends - counts, items)
    return items, offsets, lengths


def _rows(values: Tensor, lengths: Tensor) -> ByteRows:
    """The rows in which anything after `lengths` is 0."""
    return ByteRows(values, lengths).cut(lengths)


def _shifted(x: Tensor, by: int) -> Tensor:
    """`x[:, i + by]` at each column `i`, or 0 beyond the row."""
    if by >= 0:
        return tf.pad(x, [[0, 0], [0, by]])[:, by:] if by else x
    return tf.pad(x, [[0, 0], [-by, 0]])[:, :by]


def _is_continuation(byte: Tensor) -> Tensor:
    return (byte >= 0x80) & (byte <= 0xBF)


def _row_min(x: Tensor) -> Tensor:
    return tf.reduce_min(x, axis=1, keepdims=True)


def _as_int(x: Tensor) -> Tensor:
    return tf.cast(x, tf.int32)
