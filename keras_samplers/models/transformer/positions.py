"""The two ways in which attention sees positions: RoPE, and T5's relative bias."""

import dataclasses
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_samplers import backend
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.models.transformer.layers import Layer


class Rotation(NamedTuple):
    """RoPE for the tokens of one pass.

    It rotates each pair of features `i` and `i + D / 2` in heads `[N, heads, D]`.
    """

    cos: Tensor  # [N, 1, D]
    sin: Tensor  # [N, 1, D], negated in the first half.

    def __call__(self, x: Tensor) -> Tensor:
        return x * self.cos + backend.swap_halves(x) * self.sin


@dataclasses.dataclass(frozen=True)
class Rotary:
    """The settings of rotary position embedding (Su et al. 2021, "RoFormer").

    Attributes:
        frequencies: For each of the D / 2 pairs of features, its radians per position.
        amplitude: Multiplies the cosines and sines, as under YaRN.
    """

    frequencies: tuple[float, ...]
    amplitude: float = 1.0

    def at(self, position_ids: Tensor, dtype: str) -> Rotation:
        """Returns the rotation for N tokens, whose positions may have any shape."""
        frequencies = np.array(self.frequencies, "float32")
        positions = backend.cast(backend.reshape(position_ids, (-1, 1, 1)), "float32")
        signed_frequencies = np.concatenate([-frequencies, frequencies])
        angles = positions * backend.constant(signed_frequencies)
        cos = ops.cos(angles)
        sin = ops.sin(angles)
        if self.amplitude != 1.0:
            cos = cos * self.amplitude
            sin = sin * self.amplitude
        return Rotation(backend.cast(cos, dtype), backend.cast(sin, dtype))


class RelativeBias(NamedTuple):
    """A learned attention score for each head and bucket of distances, as in T5.

    Attributes:
        table: Maps buckets to scores `[..., heads]`.
        buckets: int32 `[2 * n + 1]`, the bucket of each distance from `-n` to `n`.
            Longer distances share the buckets at the two ends.
    """

    table: Layer
    buckets: np.ndarray

    def __call__(self, distances: Tensor) -> Tensor:
        """Returns the bias `[R, heads, queries, keys]`.

        Args:
            distances: `[R, queries, keys]`, each query's position minus each key's.
        """
        max_distance = len(self.buckets) // 2
        by_distance = self.table(ops.convert_to_tensor(self.buckets))
        indices = ops.clip(distances, -max_distance, max_distance) + max_distance
        return ops.transpose(backend.gather(by_distance, indices), (0, 3, 1, 2))
