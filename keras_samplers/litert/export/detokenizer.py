"""`GraphDetokenizer`: a tokenizer's `decode`, as tables and ops inside a file."""

import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.litert.export import byte_rows, spellings
from keras_samplers.litert.export.byte_rows import ByteRows
from keras_samplers.litert.export.spellings import Spelling, SpellingTables
from keras_samplers.text.common_prefix import common_prefix_length
from keras_samplers.text.tokenizer import Tokenizer

_CONTEXT_TOKENS = 8  # No earlier token of a prompt changes the text that follows it.
_PROBE_SHAPE = (512, 12)


class Sequences(NamedTuple):
    """R sequences to detokenize. All but `token_ids` `[R, T]` are `[R, 1]`.

    Attributes:
        token_ids: The prompts, and the generated tokens after them.
        starts: Where the generated tokens begin.
        ends: Where they end.
        may_go_on: Whether more tokens may follow.
        spelling: The index of the row's spelling.
        follows_prompt: Whether the text is read as going on from the prompt's.
        has_begun: Whether its first token is in the middle of a text in any case.
        is_cleaned_up: Whether a tokenizer that cleans up spaces does so in this row.
    """

    token_ids: Tensor
    starts: Tensor
    ends: Tensor
    may_go_on: Tensor
    spelling: Tensor
    follows_prompt: Tensor
    has_begun: Tensor
    is_cleaned_up: Tensor


class GraphDetokenizer:
    """Gives the text that generated tokens add to their prompt, as `generate` does.

    Args:
        spellings: The ways to spell tokens, among which each row chooses.
        cleans_up: Whether the tokenizer takes the space out of " ." and the like.

    Attributes:
        longest_token: The most bytes that one token can add.
    """

    def __init__(self, spellings: Sequence[Spelling], cleans_up: bool) -> None:
        self._tables = SpellingTables(spellings)
        self._vocab_size = len(spellings[0].mid_text)
        self._cleans_up = cleans_up
        self.longest_token = self._tables.longest

    def __call__(self, rows: Sequences) -> ByteRows:
        """The texts, in whole characters."""
        columns = tf.range(tf.shape(rows.token_ids)[1])[None]
        in_prompt = (columns < rows.starts) & rows.follows_prompt
        is_generated = (columns >= rows.starts) & (columns < rows.ends)
        pieces = self._pieces(rows, in_prompt | is_generated)
        sizes = tf.gather(self._tables.sizes, pieces)
        prompt_sizes = tf.where(in_prompt, sizes, 0)
        num_left = tf.cumsum(tf.minimum(prompt_sizes, 1), axis=1, reverse=True)
        prompt_sizes = tf.where(num_left <= _CONTEXT_TOKENS, prompt_sizes, 0)

        # The first R rows are the whole sequences, and the others their prompts alone.
        starts = tf.tile(tf.gather(self._tables.starts, pieces), (2, 1))
        sizes = tf.concat(
            [tf.where(is_generated, sizes, prompt_sizes), prompt_sizes], 0
        )
        may_go_on = tf.concat([rows.may_go_on, tf.zeros_like(rows.may_go_on)], 0)
        text = byte_rows.join(self._tables.data, starts, sizes)
        text = byte_rows.as_valid_utf8(text, may_go_on)
        if self._cleans_up:
            applies = tf.concat([rows.is_cleaned_up] * 2, 0)
            text = byte_rows.cleaned_up(text, applies, may_go_on)
        wholes, prompts = map(ByteRows, *(tf.split(part, 2) for part in text))
        return byte_rows.without_common_prefix(wholes, prompts)

    def _pieces(self, rows: Sequences, is_read: Tensor) -> Tensor:
        """int32 `[R, T]`: each token's piece in the tables."""
        tables = self._tables
        token_ids = tf.minimum(tf.maximum(rows.token_ids, 0), self._vocab_size - 1)
        mid_text, at_start = (
            tf.gather(tables.pieces, tf.gather(starts, rows.spelling) + token_ids)
            for starts in tables.table_starts.T
        )
        begins_text = tf.where(is_read, tf.gather(tables.begins_text, at_start), 0)
        has_begun = rows.has_begun | (tf.cumsum(begins_text, 1, exclusive=True) > 0)
        return tf.where(has_begun, mid_text, at_start)


def learn(tokenizer: Tokenizer, vocab_size: int) -> tuple[Spelling, bool]:
    """The tokenizer's spelling, and whether it cleans up spaces after that.

    Raises:
        ValueError: Unless these give the tokenizer's own texts for random ids.
    """
    literal = tokenizer.without_clean_up()
    spelling = spellings.of_tokenizer(literal, vocab_size)
    for cleans_up in (False,) if literal is tokenizer else (True, False):
        difference = _difference(tokenizer, spelling, cleans_up)
        if difference is None:
            return spelling, cleans_up
    raise ValueError(
        "`text_output` needs a tokenizer that spells a token the same after any other. "
        f"This one does not: {difference}. "
        f"Received: tokenizer={type(tokenizer.wrapped).__name__}"
    )


def _difference(
    tokenizer: Tokenizer, spelling: Spelling, cleans_up: bool
) -> str | None:
    """Describes the first random sequence for which the file's text would be wrong."""
    rng = np.random.default_rng(0)
    token_ids = _probe_ids(spelling, rng)
    num_rows, length = token_ids.shape
    starts = rng.integers(length // 2, size=(num_rows, 1), dtype="int32")
    yes = np.ones((num_rows, 1), bool)
    rows = Sequences(
        token_ids,
        starts,
        ends=np.full_like(starts, length),
        may_go_on=~yes,
        spelling=np.zeros_like(starts),
        follows_prompt=yes,
        has_begun=~yes,
        is_cleaned_up=yes,
    )
    values, lengths = map(np.asarray, GraphDetokenizer([spelling], cleans_up)(rows))
    all_ids = token_ids.tolist()
    prompt_ids = [ids[:start] for ids, (start,) in zip(all_ids, starts, strict=True)]
    texts = zip(tokenizer.decode(all_ids), tokenizer.decode(prompt_ids), strict=True)
    for row, (whole, prompt) in enumerate(texts):
        expected = whole[common_prefix_length(whole, prompt) :]
        actual = bytes(values[row, : lengths[row, 0]].tolist()).decode()
        if actual != expected:
            return f"the ids {all_ids[row]} end in {expected!r}, and not in {actual!r}"
    return None


def _probe_ids(spelling: Spelling, rng: np.random.Generator) -> np.ndarray:
    """Random ids, most of them of the kinds that decoders treat specially."""
    punctuation = set(string.punctuation.encode())
    kinds = (
        lambda piece: True,
        lambda piece: not piece,
        lambda piece: piece.isspace(),
        lambda piece: len(piece.strip()) == 1,
        lambda piece: piece.strip() and punctuation.issuperset(piece.strip()),
    )
    pools = [
        [token for token, piece in enumerate(spelling.mid_text) if is_of_kind(piece)]
        for is_of_kind in kinds
    ]
    draws = [rng.choice(pool, _PROBE_SHAPE) for pool in pools if pool]
    return np.choose(rng.integers(len(draws), size=_PROBE_SHAPE), draws).astype("int32")
