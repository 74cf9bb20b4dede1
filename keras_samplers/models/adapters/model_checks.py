"""Checks that a user's Keras model is a causal language model.

Any other model would still give text, since it is fed ids and returns numbers.
"""

import itertools
from collections.abc import Callable

import keras
import ml_dtypes
import numpy as np

from keras_samplers.models import model_io
from keras_samplers.models.keras_hub import private

# From ids and their mask, both `[1, length]`, to float32 `[1, length, vocabulary]`.
ForwardPass = Callable[[np.ndarray, np.ndarray], np.ndarray]

# Later tokens may move an earlier output by this share of how far they move their own,
# and by a few roundings. An FFT, or a regrouping of tokens by expert, does so.
_TOLERATED_SHARE = 1e-3
_TOLERATED_ROUNDINGS = 4
# How often a difference must repeat. Even noise with just two outcomes then passes for
# a dependence only once in 30,000 checks.
_NUM_TRIALS = 8


def refusal(requirement: str, received: str) -> ValueError:
    """The error for a model that breaks `requirement`, as an encoder-decoder would."""
    return ValueError(
        f"{requirement}. An encoder-decoder needs `EncoderDecoder`. "
        f"Received: {received}"
    )


def check_declared_inputs(model: keras.Model) -> None:
    """Raises unless the model's `keras.Input`s, if any, can be ids and their mask."""
    inputs = model_io.declared_inputs(model)
    shapes = [tensor.shape for _, tensor in inputs]
    if (
        len(shapes) > 2
        or any(len(shape) != 2 for shape in shapes)
        or len({shape[1] for shape in shapes}) > 1
    ):
        raise refusal(
            "`model` must take token ids `[batch, length]`, and at most a padding "
            "mask of the same shape",
            f"input shapes={shapes}",
        )
    if len(inputs) < 2 or model_io.mask_index(model) is not None:
        return
    names = [name for name, _ in inputs]
    if isinstance(model.input, dict):
        raise refusal(
            'One of `model`\'s two inputs must be a padding mask, with "mask" in its '
            "key",
            f"inputs={names}",
        )
    if model_io.takes_second_input_as_ids(model):
        raise refusal(
            "`model`'s second input must be a padding mask",
            f"inputs={names}, the second of which is embedded as ids are",
        )


def check_causal(
    model: keras.Model,
    forward: ForwardPass,
    length: int,
    vocab_size: int,
    from_logits: bool,
) -> None:
    """Raises unless a causal model is so. The arguments are those of `first_leak`.

    That also shows a second input that is attended to, and so is no padding mask.
    """
    position = first_leak(model, forward, length, vocab_size, from_logits)
    if position is None:
        return
    requirement = "`model` must be causal, as attention is with `use_causal_mask=True`"
    if len(model_io.declared_inputs(model)) == 2:
        requirement += ", and its second input must be a padding mask"
    raise refusal(
        requirement,
        f"a model whose output before position {position} depends on its later inputs",
    )


def first_leak(
    model: keras.Model,
    forward: ForwardPass,
    length: int,
    vocab_size: int,
    from_logits: bool,
) -> int | None:
    """Finds a position whose token, or padding, changes the outputs before it.

    If there is none, and the model draws no random numbers, it costs three passes.

    Args:
        model: The user's model.
        forward: Runs it.
        length: A number of tokens that it can read.
        vocab_size: The size of its output's last axis.
        from_logits: Whether it returns logits, or else probabilities.
    """
    num_ids = min(vocab_size, model_io.embedding_size(model) or vocab_size)
    if min(length, num_ids) < 2:
        return None
    epsilon = coarsest_epsilon(model)

    def logits(token_ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        output = forward(token_ids, mask)[0]
        # The logarithm would magnify the rounding of the smallest probabilities.
        return output if from_logits else np.log(output + epsilon)

    positions = np.arange(length)[None]
    token_ids = np.random.default_rng(0).integers(1, num_ids, (1, length), "int32")
    all_real = positions >= 0
    original = logits(token_ids, all_real)

    # One change starts at an odd position and one at an even one, since a model may
    # mix its tokens in pairs.
    other_ids = np.where(positions < 1, token_ids, (token_ids + 1) % num_ids)
    padding_start = min(length - 1, 4)
    is_real = positions < padding_start
    changes = [(1, other_ids, all_real), (padding_start, token_ids * is_real, is_real)]

    for start, changed_ids, mask in changes:
        changed = logits(changed_ids, mask)
        effect = distance(original[start:], changed[start:])
        rounding = epsilon * (effect + abs(original[:start]))
        tolerance = _TOLERATED_SHARE * effect + _TOLERATED_ROUNDINGS * rounding
        originals = [original[:start]]
        changed_outputs = [changed[:start].copy()]
        while _differ_beyond_noise(originals, changed_outputs, tolerance):
            if len(originals) == _NUM_TRIALS:
                return start
            originals.append(logits(token_ids, all_real)[:start].copy())
            changed_outputs.append(logits(changed_ids, mask)[:start].copy())
    return None


def coarsest_epsilon(model: keras.Model) -> float:
    """The relative rounding error of the layers' least precise dtype."""
    dtypes = {layer.compute_dtype for layer in private.all_layers(model)}
    half_dtypes = dtypes & {"float16", "bfloat16"}
    return max(float(ml_dtypes.finfo(x).eps) for x in {"float32", *half_dtypes})


def distance(a: np.ndarray, b: np.ndarray, tolerance: np.ndarray | float = 0) -> float:
    """The largest difference, less its tolerance, among the values that are finite."""
    with np.errstate(invalid="ignore"):
        excess = abs(a - b) - tolerance
    return float(excess.max(initial=0, where=np.isfinite(excess)))


def _differ_beyond_noise(
    first: list[np.ndarray], second: list[np.ndarray], tolerance: np.ndarray
) -> bool:
    """Whether the outputs for two inputs lie further apart than those for either do."""
    repeats = [*itertools.combinations(first, 2), *itertools.combinations(second, 2)]
    noise = max(itertools.starmap(distance, repeats), default=0)
    pairs = itertools.product(first, second)
    return min(distance(a, b, tolerance) for a, b in pairs) > 2 * noise
