"""GPTQ: rounds weights in turn, and has the later ones make up for each error.

After Frantar et al. 2023, "GPTQ: Accurate Post-Training Quantization for Generative
Pre-trained Transformers", in the form that needs no inverse (Chee et al. 2023, "QuIP").

Before that, large inputs are scaled down and their weights up, so that those weights
are rounded finer (Lin et al. 2023, "AWQ"). It also helps the runtime, which rounds the
inputs to 8 bits.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Inputs make up for each other only within groups of this size. That keeps the memory
# and the time linear in a layer's width.
_GROUP_SIZE = 2048
_DAMPING = 0.02  # Of the mean of the diagonal. It keeps few samples from misleading.
_SMOOTHING = 0.4  # At 1 all inputs would get the same size, and at 0 keep their own.
_SMALLEST = 0.1  # An input counts as at least this large, beside the average.
_INPUTS_AT_A_TIME = 64  # Their errors are passed on by one matrix product.


class Hessian:
    """The sum of `x x^T` over the inputs `x` of a matrix, within each group.

    It says how much an error in the weights changes the matrix's outputs.
    """

    def __init__(self, num_inputs: int) -> None:
        self._starts = range(0, num_inputs, _GROUP_SIZE)
        sizes = (min(num_inputs - start, _GROUP_SIZE) for start in self._starts)
        self._sums = [np.zeros((size, size), "float32") for size in sizes]

    def add(self, inputs: np.ndarray) -> None:
        """Adds the rows of `inputs`, except those with NaN or infinity."""
        inputs = inputs[np.isfinite(inputs).all(axis=1)]
        for start, total in zip(self._starts, self._sums, strict=True):
            x = inputs[:, start : start + _GROUP_SIZE]
            total += x.T @ x

    def feedback(self) -> "ErrorFeedback":
        """Evens out the inputs, and factorizes each group with its largest first."""
        squares = np.concatenate([total.diagonal() for total in self._sums])
        relative_sizes = np.sqrt(squares / (squares.mean() or 1)).clip(min=_SMALLEST)
        input_scales = relative_sizes**-_SMOOTHING
        parts = []
        importance = []
        for start, total in zip(self._starts, self._sums, strict=True):
            scales = input_scales[start : start + _GROUP_SIZE].astype("float64")
            scaled = total * np.outer(scales, scales)
            scaled += (_DAMPING * scaled.diagonal().mean() or 1) * np.eye(len(total))
            importance.append(scaled.diagonal().astype("float32"))
            ascending = np.argsort(scaled.diagonal(), kind="stable")
            lower = np.linalg.cholesky(scaled[np.ix_(ascending, ascending)])
            shares = (lower / lower.diagonal())[::-1, ::-1].T
            parts.append((start + ascending[::-1], shares.astype("float32", order="C")))
        return ErrorFeedback(input_scales, np.concatenate(importance), parts)


class ErrorFeedback(NamedTuple):
    """How to pass on rounding errors within a row of weights.

    Attributes:
        input_scales: `[inputs]`. The file multiplies each input by its scale, so divide
            the weights by these first.
        importance: `[inputs]`, the mean square of each scaled input, in any unit.
        parts: For each group, its inputs in the order of rounding, and a matrix in that
            order: at `[i, j]`, the share of input j's error that input i makes up for.
    """

    input_scales: np.ndarray
    importance: np.ndarray
    parts: list[tuple[np.ndarray, np.ndarray]]

    def round(
        self,
        matrix: np.ndarray,
        scales: np.ndarray,
        nearest: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """The integers for `matrix`, whose weights have the `scales` of its shape.

        `nearest` takes numbers to the nearest integers that the file can hold.
        """
        integers = np.empty_like(matrix.T, order="C")  # [inputs, outputs]
        for order, shares in self.parts:
            weights = matrix.T[order]
            steps = scales.T[order]
            errors = np.empty_like(weights)
            for start in range(0, len(order), _INPUTS_AT_A_TIME):
                now = slice(start, start + _INPUTS_AT_A_TIME)
                targets = weights[now] + shares[now, :start] @ errors[:start]
                for i, target in enumerate(targets, start):
                    target += shares[i, start:i] @ errors[start:i]
                    integers[order[i]] = nearest(target / steps[i])
                    errors[i] = weights[i] - integers[order[i]] * steps[i]
        return integers.T
