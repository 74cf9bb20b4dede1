"""What reading a call's inputs needs to know of a model, live or exported."""

from typing import Any

import numpy as np

from keras_samplers._checks import complaint
from keras_samplers.models.prompts import Prompts


class ModelFacts:
    vocab_size: int
    context: int | None = None
    """The longest sequence that the model can take."""
    context_name = "the model's context"
    seq2seq: bool = False

    @property
    def longest_context(self) -> int | None:
        """For an ensemble, that of the member that can take the most."""
        return self.context

    @property
    def buffer_keys(self) -> tuple[str, str]:
        """What the model's input dicts call the token buffer and its mask."""
        prefix = "decoder_" if self.seq2seq else ""
        return f"{prefix}token_ids", f"{prefix}padding_mask"

    def read_dict(self, arrays: dict[str, np.ndarray]) -> Prompts:
        """Prompts from a dict in KerasHub's layout."""
        model_inputs = dict(arrays)
        ids, mask = (_matrix(model_inputs, key) for key in self.buffer_keys)
        if ids.shape != mask.shape:
            raise ValueError(
                "The token ids and their padding mask must have one shape. "
                f"Received: shapes={ids.shape} and {mask.shape}"
            )
        return Prompts(ids.astype("int32"), mask.astype(bool), model_inputs, fixed=True)

    def write_dict(
        self, ids: np.ndarray, mask: np.ndarray, prompts: Prompts | None
    ) -> dict[str, np.ndarray]:
        """The model's own layout for sequences `[B, N, T]` that continue `prompts`."""
        return dict(zip(self.buffer_keys, (ids, mask), strict=True))


def _matrix(arrays: dict[str, Any], key: str) -> np.ndarray:
    if key not in arrays:
        raise ValueError(complaint("inputs", f"a dict with {key!r}", sorted(arrays)))
    x = arrays.pop(key)
    if x.ndim != 2:
        raise ValueError(
            f"`{key}` must have the shape `[batch, length]`. "
            f"Received: {key}.shape={x.shape}"
        )
    return x
