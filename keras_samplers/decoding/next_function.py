"""A `next` function in KerasHub's protocol as a `LanguageModel`, with checks."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_samplers import backend
from keras_samplers._checks import complaint
from keras_samplers._typing import NextFn, Tensor, Tree
from keras_samplers.decoding import rows
from keras_samplers.decoding.language_model import LanguageModel, Prediction


def dtype_of(x: Tensor) -> str:
    return keras.backend.standardize_dtype(x.dtype)


def _largest_id(dtype: str) -> int:
    if "float" in dtype:
        mantissa_bits = 7 if dtype == "bfloat16" else np.finfo(dtype).nmant
        return 2 ** (mantissa_bits + 1)
    return np.iinfo(dtype).max


def _checked_cache(before: Tree, after: Tree) -> Tree:
    """`after` in the containers of `before`; a list may come back as a tuple."""
    slots = tree.flatten(before)
    old = [leaf for leaf in slots if leaf is not None]
    new = [ops.convert_to_tensor(x) for x in tree.flatten(after) if x is not None]
    old_dtypes, new_dtypes = ([dtype_of(x) for x in leaves] for leaves in (old, new))
    if old_dtypes != new_dtypes:
        raise ValueError(
            "`next` must return a cache with the structure and dtypes of the one it "
            f"was given. Received: cache leaves={old_dtypes} going in and "
            f"{new_dtypes} coming out"
        )
    remaining = iter(new)
    filled = [None if slot is None else next(remaining) for slot in slots]
    return tree.pack_sequence_as(before, filled)


def predict(next: NextFn, token_ids: Tensor, cache: Tree, index: Tensor) -> Prediction:
    """One call of `next`, checked, with float32 logits."""
    output = backend.user_function(next)(token_ids, cache, index)
    if not isinstance(output, tuple | list) or len(output) != 3:
        raise TypeError(
            "`next` must return `(logits, hidden_states, cache)`. "
            f"Received: output={type(output).__name__}"
            + (f" of {len(output)}" if isinstance(output, tuple | list) else "")
        )
    logits, hidden, new_cache = output
    logits = ops.cast(ops.convert_to_tensor(logits), "float32")
    _check_logits(logits, token_ids.shape[0])
    hidden = ops.convert_to_tensor(hidden) if hasattr(hidden, "shape") else None
    return logits, hidden, _checked_cache(cache, new_cache)


def _check_logits(logits: Tensor, count: int | None) -> None:
    shape = backend.static_shape(logits)
    if shape is None or len(shape) != 2 or not shape[1]:
        raise ValueError(
            "`next` must return logits of shape `[batch, vocabulary]`, with a "
            "vocabulary size that is known when tracing (see `tf.ensure_shape`). "
            f"Received: logits.shape={shape}"
        )
    if None not in (count, shape[0]) and shape[0] != count:
        raise ValueError(
            f"`next` must return one row of logits for each of its {count} rows "
            f"of tokens. Received: logits.shape={shape}"
        )


class NextFunction(LanguageModel):
    """A model that is given as functions, with a cache that is ready.

    Args:
        next: `next(token_ids, cache, index)` returns logits, hidden state and cache.
        verify: `verify(token_ids, cache, index, k)` returns the logits of `k + 1`
            positions first, and the cache last.
        rows_per_prompt: As in the search.
        batch_beams: Whether one call takes all rows, or each takes one row of every
            prompt. "auto" makes one call unless that looks unsafe.
        prefilled: The cache, with a row for each prompt, and their hidden states.
        dtype: The dtype in which the functions expect token ids.
        on_vocab_size: Is told the vocabulary size, as soon as logits show it.
    """

    def __init__(
        self,
        next: Any,
        verify: Any,
        rows_per_prompt: int,
        batch_beams: bool | str,
        *,
        prefilled: tuple[Tree, Tensor | None] = (None, None),
        dtype: str = "int32",
        on_vocab_size: Callable[[int], None] = lambda size: None,
    ) -> None:
        self._next, self._verify = next, verify
        self._rows_per_prompt = rows_per_prompt
        self._batched = True if rows_per_prompt == 1 else batch_beams
        self._prefilled, self._dtype = prefilled, dtype
        self._on_vocab_size = on_vocab_size
        self.can_verify = verify is not None

    def prefill(self) -> tuple[Tree, Tensor | None]:
        cache, hidden = self._prefilled
        return rows.repeat(cache, self._rows_per_prompt), hidden

    def forward(self, token_ids: Tensor, cache: Tree, index: Tensor) -> Prediction:
        token_ids = self._visible(token_ids)
        if self._batched is True:
            return self._predict(token_ids, cache, index)
        if self._batched == "auto":
            prediction = self._predict_if_safe(token_ids, cache, index)
            self._batched = prediction is not None
            if prediction is not None:
                return prediction
        return self._predict_by_beam(token_ids, cache, index)

    def verify(
        self, token_ids: Tensor, cache: Tree, index: Tensor, k: int
    ) -> tuple[Tensor, Tree]:
        verify = backend.user_function(self._verify)
        logits, *_, after = verify(self._visible(token_ids), cache, index, k)
        logits = ops.cast(ops.convert_to_tensor(logits), "float32")
        if not backend.fits(logits, (token_ids.shape[0], k + 1, self.vocab_size)):
            raise ValueError(
                f"`verify_next` must return logits of shape `[batch, {k + 1}, "
                f"vocabulary]`. Received: logits.shape={backend.static_shape(logits)}"
            )
        return logits, _checked_cache(cache, after)

    def _visible(self, token_ids: Tensor) -> Tensor:
        token_ids = token_ids if self.length is None else token_ids[:, : self.length]
        return ops.cast(token_ids, self._dtype)

    def _predict(self, token_ids: Tensor, cache: Tree, index: Tensor) -> Prediction:
        prediction = predict(self._next, token_ids, cache, index)
        self.vocab_size = size = prediction[0].shape[1]
        if size - 1 > _largest_id(self._dtype):
            expected = f"wide enough for ids up to {size - 1}"
            raise ValueError(complaint("prompt.dtype", expected, self._dtype))
        self._on_vocab_size(size)
        return prediction

    def _predict_if_safe(
        self, token_ids: Tensor, cache: Tree, index: Tensor
    ) -> Prediction | None:
        """One call on all rows, or `None` if `next` may be tied to the batch size.

        In a graph such a function can trace well and fail only when it runs, so any
        captured tensor that may have a batch axis counts against it.
        """
        try:
            traced, captured = backend.close_over(
                self._predict, token_ids, cache, index
            )
            prediction = traced(token_ids, cache, index)
        except Exception:  # A fault of another kind comes back in the narrow calls.
            return None
        if token_ids.shape[0] is None:
            tied = any(captured) or prediction[0].shape[0] is not None
        else:
            batch_size = token_ids.shape[0] // self._rows_per_prompt
            tied = any(None in shape or batch_size in shape for shape in captured)
        return None if tied else prediction

    def _predict_by_beam(
        self, token_ids: Tensor, cache: Tree, index: Tensor
    ) -> Prediction:
        grouped = rows.group((token_ids, cache), self._rows_per_prompt)
        inputs = [rows.column(grouped, beam) for beam in range(self._rows_per_prompt)]
        traced, _ = backend.close_over(self._predict, *inputs[0], index)
        predictions = [traced(*beam, index) for beam in inputs]
        stacked = rows.map_rows(lambda *xs: ops.stack(xs, axis=1), *predictions)
        return rows.ungroup(stacked)
