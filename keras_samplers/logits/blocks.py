"""Finds the best tokens by looking at blocks of the vocabulary.

A maximum or a sum over a block is vectorised; an argmax, a top-k or a cumulative
sum is not. So the slow op runs on one number per block, then on the few blocks that
it chose.
"""

import functools
import math
from collections.abc import Callable

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits.scores import BANNED, is_sound, repair, sanitize, usable


@functools.cache
def _block_size(vocab_size: int, k: int) -> int:
    """A size that balances the number of blocks against the tokens in `k` of them.

    A divisor of the vocabulary is worth some imbalance, since padding is a copy.
    """
    ideal = math.sqrt(vocab_size / k)
    near = range(max(math.ceil(ideal / 4), 1), min(int(ideal * 8), vocab_size // k) + 1)
    sizes = [size for size in near if vocab_size % size == 0]
    return min(sizes or near, key=lambda size: abs(math.log(size / ideal)))


def in_blocks(x: Tensor, padding: float, k: int = 1) -> Tensor:
    """`[R, V]` as `[R, count, size]`."""
    size = _block_size(x.shape[-1], k)
    count = -(-x.shape[-1] // size)
    if spare := count * size - x.shape[-1]:
        x = ops.pad(x, [[0, 0], [0, spare]], constant_values=padding)
    return ops.reshape(x, (-1, count, size))


class Blocks:
    """Logits `[R, V]` as `[R, count, size]`, sized for looking into `k` blocks.

    Only what is read gets repaired, so sound logits are never rewritten.
    """

    def __init__(self, logits: Tensor, k: int = 1) -> None:
        self._sound = functools.cache(functools.partial(is_sound, logits))
        self._logits = in_blocks(logits, BANNED, k)
        self.count, self.size = self._logits.shape[1:]

    def scores(self) -> Tensor:
        return backend.repair_unless(self._sound, repair, self._logits)

    @functools.cached_property
    def maxima(self) -> Tensor:
        """`[R, count]`."""
        # Outside the branch, where XLA gives it a faster kernel.
        maxima = ops.max(self._logits, axis=-1)
        return backend.choose(
            self._sound, lambda: maxima, lambda: ops.max(repair(self._logits), axis=-1)
        )

    def take(self, blocks: Tensor) -> Tensor:
        """The scores in each row's own `blocks`, which are `[R]` or `[R, n]`."""
        return repair(backend.gather_each(self._logits, blocks))

    def argmax(self) -> Tensor:
        """Each row's best id `[R]`, the lowest among equals; -1 if all are banned."""
        block = backend.argmax(self.maxima)
        ids = block * self.size + backend.argmax(self.take(block))
        return ops.where(usable(ops.max(self.maxima, axis=-1)), ids, -1)


def top_k(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The best `min(k, V)` scores and their ids, best first, ties by lower id."""
    k = min(k, logits.shape[-1])
    size = _block_size(logits.shape[-1], k)
    if size < 8:
        return backend.top_k(sanitize(logits), k)
    blocks = Blocks(logits, k)
    # A token outside the k best blocks has k block maxima ranked ahead of it.
    _, chosen = backend.top_k(blocks.maxima, k)
    # Back in the order of their ids, so that ties fall the same way.
    negated, _ = backend.top_k(-ops.cast(chosen, "float32"), k)
    chosen = ops.cast(-negated, "int32")
    values, places = backend.top_k(ops.reshape(blocks.take(chosen), (-1, k * size)), k)
    return values, backend.gather_each(chosen, places // size) * size + places % size


def scatter(ids: Tensor, values: Tensor, size: Tensor) -> Tensor:
    """Sums `values` `[R, n]` into zeros `[R, size]` at `ids`.

    Ids outside that range, such as the padding -1, are left out.
    """
    return _scatter(backend.scatter_add, ids, values, size)


def scatter_max(ids: Tensor, values: Tensor, size: Tensor) -> Tensor:
    """As `scatter`, but an id gets the largest of its `values`, or else 0."""
    return ops.maximum(_scatter(backend.scatter_max, ids, values, size), 0.0)


def _scatter(
    combine: Callable[..., Tensor], ids: Tensor, values: Tensor, size: Tensor
) -> Tensor:
    rows, ids = ops.shape(ids)[0], ops.where(ids < size, ids, -1)
    places = ops.arange(rows, dtype="int32")[:, None] * size + ops.maximum(ids, 0)
    values = ops.reshape(ops.where(ids < 0, 0, values), (-1,))
    flat = combine(ops.reshape(places, (-1,)), values, rows * size)
    return ops.reshape(flat, (rows, size))
