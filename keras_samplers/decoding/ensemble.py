"""Combines several models by the weighted mean of their probabilities."""

import math
from collections.abc import Sequence

from keras import ops

from keras_samplers import backend
from keras_samplers.arguments import checks
from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.aliases import NextFn, Tensor, Tree
from keras_samplers.decoding.next_function import predict
from keras_samplers.logits.scores import log_softmax, peak, sanitize


def normalize_weights(weights: Sequence[float] | None, count: int) -> list[float]:
    """Checks the weights of `count` members, and scales them to sum to 1."""
    if weights is None:
        return [1.0 / count] * count
    if not checks.is_list(weights):
        raise TypeError(complaint("weights", "a list of numbers", weights))
    values = [checks.number("weights", weight, 0.0) for weight in weights]
    if len(values) != count or not any(values):
        expected = f"{count} numbers, one for each model, and not all 0"
        raise ValueError(complaint("weights", expected, weights))
    return [value / sum(values) for value in values]


def check_vocabularies(sizes: Sequence[int]) -> None:
    """Raises unless all members have the same vocabulary size."""
    if len(set(sizes)) > 1:
        raise ValueError(
            "The members of an ensemble must share one vocabulary. "
            f"Received: vocabulary sizes={list(sizes)}"
        )


def mix(logits: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """Returns the log of the weighted mean of the softmax of `logits` `[..., V]`."""
    check_vocabularies([x.shape[-1] for x in logits])
    terms = [
        log_softmax(sanitize(ops.cast(x, "float32"))) + math.log(weight)
        for x, weight in zip(logits, weights, strict=True)
        if weight
    ]
    best = peak(ops.stack(terms, axis=-1))[..., 0]
    return best + ops.log(sum(ops.exp(term - best) for term in terms))


def ensemble(
    next_fns: Sequence[NextFn], weights: Sequence[float] | None = None
) -> NextFn:
    """Makes one `next` function from the weighted mean of several models.

    Args:
        next_fns: The `next` functions of models that share a vocabulary.
        weights: A number of at least 0 for each. By default they are equal.

    Returns:
        A `next` function. Its logits are the log of the mean probabilities, its
        hidden state is the first model's, and its cache is a tuple with one cache for
        each model, or `None`.

    Example:

    >>> def fake_next(probabilities):  # The same logits at every step.
    ...     return lambda prompt, cache, index: (np.log([probabilities]), None, cache)
    >>> both = ks.ensemble([fake_next([0.6, 0.4]), fake_next([0.1, 0.9])])
    >>> ks.GreedySampler()(both, prompt=[[0, 0, 0]], index=1).numpy()
    array([[0, 1, 1]], dtype=int32)
    """
    if not isinstance(next_fns, list | tuple) or not all(map(callable, next_fns)):
        raise TypeError(complaint("next_fns", "a list of functions", next_fns))
    if not next_fns:
        raise ValueError(complaint("next_fns", "at least one function", next_fns))
    members = tuple(next_fns)
    shares = normalize_weights(weights, len(members))

    @backend.without_autograph
    def next(prompt: Tensor, cache: Tree, index: Tensor) -> tuple[Tensor, Tensor, Tree]:
        caches = (None,) * len(members) if cache is None else cache
        if not isinstance(caches, tuple | list) or len(caches) != len(members):
            expected = f"a tuple of {len(members)} caches, one for each model"
            raise ValueError(complaint("cache", expected, cache))
        predictions = [
            predict(member, prompt, member_cache, index)
            for member, member_cache in zip(members, caches, strict=True)
        ]
        logits, hidden_states, new_caches = zip(*predictions, strict=True)
        new_cache = None if cache is None else new_caches
        return mix(logits, shares), hidden_states[0], new_cache

    return next
