"""Finds the best tokens by splitting the vocabulary into blocks.

A maximum or a sum over a block is vectorised, while an argmax, a top-k or a cumulative
sum is not. So the slow op runs first on one number for each block, and then on the
tokens of the few blocks that it chose.
"""

import functools
import math

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.scores import BANNED, is_clean, repair, sanitize, usable

_SMALLEST_USEFUL_BLOCK = 8


@functools.cache
def _block_size(vocab_size: int, k: int) -> int:
    """Returns a size that balances the number of blocks against the tokens in `k`.

    A divisor of the vocabulary size is worth some imbalance, since padding is a copy.
    """
    ideal = math.sqrt(vocab_size / k)
    smallest = max(math.ceil(ideal / 4), 1)
    largest = min(int(ideal * 8), vocab_size // k)
    sizes = range(smallest, largest + 1)
    divisors = [size for size in sizes if vocab_size % size == 0]
    return min(divisors or sizes, key=lambda size: abs(math.log(size / ideal)))


def in_blocks(x: Tensor, padding: float, k: int = 1) -> Tensor:
    """Reshapes `[R, V]` to `[R, count, size]`, filling up with the value `padding`.

    `k` is the number of blocks that the caller will look into.
    """
    size = _block_size(x.shape[-1], k)
    count = math.ceil(x.shape[-1] / size)
    if missing := count * size - x.shape[-1]:
        x = ops.pad(x, [[0, 0], [0, missing]], constant_values=padding)
    return ops.reshape(x, (-1, count, size))


class Blocks:
    """Logits `[R, V]`, viewed as `[R, count, size]`.

    Only what is read gets repaired, so clean logits are never rewritten.

    Args:
        logits: float32 `[R, V]`.
        k: The number of blocks that the caller will look into.
    """

    def __init__(self, logits: Tensor, k: int = 1) -> None:
        self._is_clean = functools.cache(functools.partial(is_clean, logits))
        self._logits = in_blocks(logits, BANNED, k)
        self.count, self.size = self._logits.shape[1:]

    def scores(self) -> Tensor:
        """Returns all the scores, `[R, count, size]`."""
        return backend.repair_unless(self._is_clean, repair, self._logits)

    @functools.cached_property
    def maxima(self) -> Tensor:
        """The best score of each block, `[R, count]`."""
        # Computed outside the branch, where XLA gives it a faster kernel.
        maxima = ops.max(self._logits, axis=-1)
        return backend.shortcut_if(
            self._is_clean,
            lambda: maxima,
            lambda: ops.max(repair(self._logits), axis=-1),
        )

    def take(self, block_ids: Tensor) -> Tensor:
        """Returns the scores in each row's `block_ids`, which are `[R]` or `[R, n]`."""
        return repair(backend.gather_each(self._logits, block_ids))

    def argmax(self) -> Tensor:
        """Returns each row's best id `[R]`, or -1 if all are banned.

        Ties go to the lowest id.
        """
        block = backend.argmax(self.maxima)
        ids = block * self.size + backend.argmax(self.take(block))
        return ops.where(usable(ops.max(self.maxima, axis=-1)), ids, -1)


def top_k(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Returns the best `min(k, V)` scores of each row, and their ids.

    The best comes first, and ties go to the lower id.
    """
    k = min(k, logits.shape[-1])
    size = _block_size(logits.shape[-1], k)
    if size < _SMALLEST_USEFUL_BLOCK:
        return backend.top_k(sanitize(logits), k)
    blocks = Blocks(logits, k)
    # A token outside the k best blocks has k block maxima ranked ahead of it.
    _, block_ids = backend.top_k(blocks.maxima, k)
    # Sort the blocks by id, so that ties still go to the lower token id.
    negated_ids, _ = backend.top_k(-ops.cast(block_ids, "float32"), k)
    block_ids = ops.cast(-negated_ids, "int32")
    candidates = ops.reshape(blocks.take(block_ids), (-1, k * size))
    scores, indices = backend.top_k(candidates, k)
    token_ids = backend.gather_each(block_ids, indices // size) * size + indices % size
    return scores, token_ids
