"""Keeps the largest channels of the last hidden state out of a quantized product.

In GPT-2, the final norm makes a few channels hundreds of times as large as the rest.
If all were rounded to 8 bits on one scale, almost nothing would be left of the rest.
"""

import numpy as np

from keras_samplers.models.transformer.layers import Dense, Head, Norm
from keras_samplers.models.transformer.model import Transformer

_MAX_OUTLIERS = 8
_OUTLIER_RATIO = 4  # An outlier's gain is more than this many times the median.


def keep_outliers_in_float(transformer: Transformer) -> Transformer:
    """Returns `transformer` with a head that multiplies its outlier channels apart.

    It stays as it is unless it ends in a plain norm and a plain matrix product.
    """
    final_norm = getattr(transformer.decoder, "norm", None)
    head = transformer.head
    if not (
        isinstance(final_norm, Norm)
        and isinstance(head, Head)
        and isinstance(head.dense, Dense)
    ):
        return transformer
    gains = np.abs(final_norm.scale.numpy().astype("float32") + final_norm.adds_one)
    largest = np.argsort(-gains)[:_MAX_OUTLIERS]
    channels = largest[gains[largest] > _OUTLIER_RATIO * np.median(gains)].tolist()
    kernel = head.dense.kernel.numpy()
    if head.dense.transposed:
        kernel = kernel.T
    head = head._replace(
        outlier_channels=tuple(channels), outlier_kernel=kernel[channels]
    )
    return transformer._replace(head=head)
