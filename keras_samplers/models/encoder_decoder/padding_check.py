"""Tests whether an `EncoderDecoder` masks the zeros after a source of ids."""

import numpy as np

from keras_samplers.models.adapters import model_checks
from keras_samplers.models.encoder_decoder.model import EncoderDecoder
from keras_samplers.models.encoder_decoder.trials import Trial, opened_weights
from keras_samplers.text.prompt_batch import resize

_SOURCE_LENGTH = 7
_PADDED_LENGTH = 16
# Padding may move an output by this share of how far other ids do, and by roundings.
_TOLERATED_SHARE = 1e-4
_TOLERATED_ROUNDINGS = 4
_FINEST_ROUNDING = 1e-6  # Even in float32, a longer sum differs by this much.


def ignores_padding(
    net: EncoderDecoder,
    target: np.ndarray,
    *,
    from_logits: bool,
    max_source_length: int | None,
    source_vocab_size: int | None,
) -> bool:
    """Whether zeros after a source leave the output for `target` as it is.

    Where that is in doubt the answer is no, which costs only speed.
    """
    padded_length = min(_PADDED_LENGTH, max_source_length or _PADDED_LENGTH)
    length = min(_SOURCE_LENGTH, padded_length - 1)
    rng = np.random.default_rng(0)
    ids = rng.integers(1, source_vocab_size or 3, (1, length), "int32")
    # An odd and an even length, since a strided layer may treat them differently. And
    # one id twice, since among many ids a maximum may never take the padding.
    sources = [ids, ids[:, 1:], ids[:, :1].repeat(2, axis=1)]
    if length < 2 or not all(Trial(x, target).works(net) for x in sources):
        return False
    epsilon = max(model_checks.coarsest_epsilon(net), _FINEST_ROUNDING)

    def logits(source: np.ndarray) -> np.ndarray:
        output = Trial(source, target, source != 0).run(net)
        return output if from_logits else np.log(output + epsilon)

    with opened_weights(net):
        alone = np.stack([logits(source) for source in sources])
        padded = np.stack([logits(resize(x, padded_length)) for x in sources])
    effect = model_checks.distance(alone[0], alone[1:])
    is_unbanned = np.isfinite(alone) & (alone > -1e4)
    rounding = epsilon * float(abs(alone).max(initial=0, where=is_unbanned))
    tolerance = _TOLERATED_SHARE * effect + _TOLERATED_ROUNDINGS * rounding
    return effect > 2 * tolerance and np.allclose(alone, padded, 0, tolerance)
