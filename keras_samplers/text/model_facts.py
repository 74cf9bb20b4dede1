"""`ModelFacts`: what reading a call's inputs needs to know about a model."""

import numpy as np

from keras_samplers.arguments.checks import complaint
from keras_samplers.text.encoder_decoder_spec import EncoderDecoderSpec
from keras_samplers.text.prompt_batch import PromptBatch


class ModelFacts:
    """A model's sizes, and the layout of its input dicts.

    Both the adapter of a live model and the description of an exported file extend it.

    Attributes:
        vocab_size: The number of token ids that the model takes.
        context: The longest sequence that the model can take, or `None` for any.
        context_name: What an error calls that limit.
        seq2seq: Whether the model is an encoder-decoder.
        encoder_decoder: The sources that it takes, if it is an `EncoderDecoder`.
    """

    vocab_size: int
    context: int | None = None
    context_name = "the model's context"
    seq2seq: bool = False
    encoder_decoder: EncoderDecoderSpec | None = None

    @property
    def longest_context(self) -> int | None:
        """For an ensemble, the longest context of any member. Otherwise `context`."""
        return self.context

    @property
    def buffer_keys(self) -> tuple[str, str]:
        """The keys of the token buffer and of its mask in the model's input dicts."""
        prefix = "decoder_" if self.seq2seq else ""
        return f"{prefix}token_ids", f"{prefix}padding_mask"

    def read_dict(self, arrays: dict[str, np.ndarray]) -> PromptBatch:
        """Reads the prompts from a dict of arrays in KerasHub's layout."""
        model_inputs = dict(arrays)
        ids_key, mask_key = self.buffer_keys
        ids = _pop_matrix(model_inputs, ids_key)
        mask = _pop_matrix(model_inputs, mask_key)
        if ids.shape != mask.shape:
            raise ValueError(
                "The token ids and their padding mask must have one shape. "
                f"Received: shapes={ids.shape} and {mask.shape}"
            )
        return PromptBatch(
            ids.astype("int32"), mask.astype(bool), model_inputs, fixed=True
        )

    def write_dict(
        self, ids: np.ndarray, mask: np.ndarray, prompts: PromptBatch | None
    ) -> dict[str, np.ndarray]:
        """Puts finished sequences into a dict in the model's layout.

        Args:
            ids: int32 `[B, N, T]`, the sequences.
            mask: bool `[B, N, T]`, true at their real tokens.
            prompts: The prompts that they continue, or `None` if these were stripped.
        """
        ids_key, mask_key = self.buffer_keys
        return {ids_key: ids, mask_key: mask}


def _pop_matrix(arrays: dict[str, np.ndarray], key: str) -> np.ndarray:
    """Removes and returns `arrays[key]`, which must be there and have two axes."""
    if key not in arrays:
        raise ValueError(complaint("inputs", f"a dict with {key!r}", sorted(arrays)))
    matrix = arrays.pop(key)
    if matrix.ndim != 2:
        raise ValueError(
            f"`{key}` must have the shape `[batch, length]`. "
            f"Received: {key}.shape={matrix.shape}"
        )
    return matrix
