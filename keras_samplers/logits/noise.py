"""Random numbers as a hash of seed, sequence, position and round.

Only uint32 add, multiply, xor and right shift are used. They give the same bits in
every mode, and they are TFLite builtins.
"""

from typing import NamedTuple

import numpy as np

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor

# 2**32 / phi, which spreads consecutive counters.
_GOLDEN = backend.word_constant(0x9E3779B9)
_INITIAL_STATE = np.array([[0x243F6A88, 0x85A308D3]], "uint32").view(
    "int32"
)  # From pi.


def _mix(x: Tensor) -> Tensor:
    """A bijection on uint32, with the constants of Chris Wellons's `lowbias32`."""
    x = backend.xor_shift(x, 16) * backend.word_constant(0x7FEB352D)
    x = backend.xor_shift(x, 15) * backend.word_constant(0x846CA68B)
    return backend.xor_shift(x, 16)


def _absorb(state: Tensor, word: Tensor) -> Tensor:
    """Mixes one more int32 `word` into the hash's `state`."""
    return _mix(state + backend.to_word(word) * _GOLDEN)


def make_keys(seeds: Tensor, sequences: Tensor) -> Tensor:
    """Returns one 64-bit key for each row, as int32 `[R, 2]`.

    Args:
        seeds: int32 `[R, 3]`: the seed's low and high words, and the prompt's number.
        sequences: int32 `[R]`, which of its prompt's samples each row is.
    """
    state = backend.to_word(_INITIAL_STATE)
    for word in (seeds[:, 0], seeds[:, 1], seeds[:, 2], sequences):
        state = _absorb(state, word[:, None])
    # Kept as int32 because TFLite cannot gather or slice uint32.
    return ops.cast(state, "int32")


class Noise(NamedTuple):
    """The random numbers of one position in each row."""

    state: Tensor  # uint32 [R, 1]

    @classmethod
    def at(cls, keys: Tensor, positions: Tensor) -> "Noise":
        """Returns the noise at `positions` `[R]`, for `keys` from `make_keys`."""
        state = _absorb(backend.to_word(keys[:, :1]), positions[:, None])
        return cls(backend.xor(state, backend.to_word(keys[:, 1:])))

    def stream(self, number: int) -> "Noise":
        """Returns independent noise for the same position. `number` is positive."""
        return Noise(_absorb(self.state, np.array(-number, "int32")))

    def uniforms(self, round_: Tensor = 0) -> Tensor:
        """Returns float32 `[R, 2]`: two independent numbers in `(0, 1)` for each row.

        Each `round_` gives other numbers.
        """
        bits = _absorb(self.state, 2 * round_ + backend.arange(1, 3)[None])
        # The top 23 bits, plus a half, are exact in float32, and never give 0 or 1.
        top_bits = backend.xor(bits, backend.xor_shift(bits, 9))
        return (ops.cast(ops.cast(top_bits, "int32"), "float32") + 0.5) * 2.0**-23
