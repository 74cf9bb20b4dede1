"""How attention learns where tokens are: by rotation, or a bias for each distance."""

import dataclasses
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.models.transformer.layers import Layer


class Rotation(NamedTuple):
    """Turns the pairs of features `i` and `i + D / 2` of heads `[N, heads, D]`."""

    cos: Tensor  # [N, 1, D]
    sin: Tensor  # Negative in the first half.

    def __call__(self, x: Tensor) -> Tensor:
        return x * self.cos + backend.swap_halves(x) * self.sin


@dataclasses.dataclass(frozen=True)
class Rotary:
    """Rotary position embedding, from Su et al. 2021, "RoFormer"."""

    frequencies: tuple[float, ...]  # In radians for each position.
    amplitude: float = 1.0

    def at(self, position_ids: Tensor, dtype: str) -> Rotation:
        own = np.array(self.frequencies, "float32")
        places = backend.cast(backend.reshape(position_ids, (-1, 1, 1)), "float32")
        angles = places * backend.constant(np.concatenate([-own, own]))
        both = ops.cos(angles), ops.sin(angles)
        if self.amplitude != 1.0:
            both = both[0] * self.amplitude, both[1] * self.amplitude
        return Rotation(*(backend.cast(x, dtype) for x in both))


class RelativeBias(NamedTuple):
    """A learned score for each head and bucket of distances, as in T5."""

    table: Layer  # From buckets to `[..., heads]`.
    buckets: np.ndarray  # For the distances from `-n` to `n`; the last hold beyond.

    def __call__(self, distances: Tensor) -> Tensor:
        """`[R, heads, count, L]`, from how far back each key lies, `[R, count, L]`."""
        reach = len(self.buckets) // 2
        by_distance = self.table(ops.convert_to_tensor(self.buckets))
        places = ops.clip(distances, -reach, reach) + reach
        return ops.transpose(backend.gather(by_distance, places), (0, 3, 1, 2))
