"""Wraps a `next` function in KerasHub's protocol as a `LanguageModel`, with checks."""

from collections.abc import Callable, Sequence

import numpy as np
from keras import ops, tree

from keras_samplers import backend
from keras_samplers.arguments.checks import complaint
from keras_samplers.datatypes.aliases import NextFn, Tensor, Tree
from keras_samplers.decoding import rows
from keras_samplers.decoding.language_model import LanguageModel, Prediction
from keras_samplers.decoding.tensor_checks import dtype_of

# `verify(token_ids, cache, index, k)` returns the logits of `k + 1` positions first,
# and the new cache last.
VerifyFn = Callable[[Tensor, Tree, Tensor, int], Sequence[Tree]]


def predict(next: NextFn, token_ids: Tensor, cache: Tree, index: Tensor) -> Prediction:
    """Calls `next` once, checks its output, and casts the logits to float32."""
    output = backend.user_function(next)(token_ids, cache, index)
    if not isinstance(output, tuple | list) or len(output) != 3:
        size = f" of {len(output)}" if isinstance(output, tuple | list) else ""
        raise TypeError(
            "`next` must return `(logits, hidden_states, cache)`. "
            f"Received: output={type(output).__name__}{size}"
        )
    logits, hidden, new_cache = output
    logits = ops.cast(ops.convert_to_tensor(logits), "float32")
    _check_logits(logits, token_ids.shape[0])
    hidden = ops.convert_to_tensor(hidden) if hasattr(hidden, "shape") else None
    return logits, hidden, _checked_cache(cache, new_cache)


def _check_logits(logits: Tensor, num_rows: int | None) -> None:
    shape = backend.static_shape(logits)
    if shape is None or len(shape) != 2 or not shape[1]:
        raise ValueError(
            "`next` must return logits of shape `[batch, vocabulary]`, with a "
            "vocabulary size that is known when tracing (see `tf.ensure_shape`). "
            f"Received: logits.shape={shape}"
        )
    if None not in (num_rows, shape[0]) and shape[0] != num_rows:
        raise ValueError(
            f"`next` must return one row of logits for each of its {num_rows} rows "
            f"of tokens. Received: logits.shape={shape}"
        )


def _checked_cache(before: Tree, after: Tree) -> Tree:
    """Checks the dtypes of the cache `after`, and packs it like the cache `before`.

    The user's function may return other containers, such as a tuple for a list.
    """
    slots = tree.flatten(before)
    new_leaves = [
        ops.convert_to_tensor(leaf) for leaf in tree.flatten(after) if leaf is not None
    ]
    old_dtypes = [dtype_of(leaf) for leaf in slots if leaf is not None]
    new_dtypes = [dtype_of(leaf) for leaf in new_leaves]
    if old_dtypes != new_dtypes:
        raise ValueError(
            "`next` must return a cache with the structure and dtypes of the one it "
            f"was given. Received: cache leaves={old_dtypes} going in and "
            f"{new_dtypes} coming out"
        )
    remaining = iter(new_leaves)
    filled = [None if slot is None else next(remaining) for slot in slots]
    return tree.pack_sequence_as(before, filled)


def _largest_id(dtype: str) -> int:
    """Returns the id up to which `dtype` holds every integer exactly."""
    if "float" in dtype:
        mantissa_bits = 7 if dtype == "bfloat16" else np.finfo(dtype).nmant
        return 2 ** (mantissa_bits + 1)
    return np.iinfo(dtype).max


class NextFunction(LanguageModel):
    """A model that is given as functions, with a cache that is already prefilled.

    Args:
        next: `next(token_ids, cache, index)` returns logits, hidden state and cache.
            `None` for a subclass that sets `_next` in `prepare`.
        verify: The function behind `LanguageModel.verify`, if there is one.
        rows_per_prompt: The search's beams or samples for each prompt.
        batch_beams: `True` passes all rows to one call of `next`. `False` makes a call
            for each beam, with one row of every prompt. "auto" makes one call unless
            that looks unsafe.
        prefilled: The cache with a row for each prompt, and the prompts' hidden states.
        dtype: The dtype in which the functions expect token ids.
        on_vocab_size: Called with the vocabulary size whenever `next` returns logits.
    """

    def __init__(
        self,
        next: NextFn | None,
        verify: VerifyFn | None,
        rows_per_prompt: int,
        batch_beams: bool | str,
        *,
        prefilled: tuple[Tree, Tensor | None] = (None, None),
        dtype: str = "int32",
        on_vocab_size: Callable[[int], None] = lambda size: None,
    ) -> None:
        self._next = next
        self._verify = verify
        self._rows_per_prompt = rows_per_prompt
        self._batched = True if rows_per_prompt == 1 else batch_beams
        self._prefilled = prefilled
        self._dtype = dtype
        self._on_vocab_size = on_vocab_size
        self.can_verify = verify is not None

    def prefill(self) -> tuple[Tree, Tensor | None]:
        cache, hidden = self._prefilled
        return rows.repeat(cache, self._rows_per_prompt), hidden

    def forward(self, token_ids: Tensor, cache: Tree, index: Tensor) -> Prediction:
        token_ids = self._model_input(token_ids)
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
        assert self._verify is not None
        verify = backend.user_function(self._verify)
        logits, *_, new_cache = verify(self._model_input(token_ids), cache, index, k)
        logits = ops.cast(ops.convert_to_tensor(logits), "float32")
        if not backend.matches_shape(
            logits, (token_ids.shape[0], k + 1, self.vocab_size)
        ):
            raise ValueError(
                f"`verify_next` must return logits of shape `[batch, {k + 1}, "
                f"vocabulary]`. Received: logits.shape={backend.static_shape(logits)}"
            )
        return logits, _checked_cache(cache, new_cache)

    def _model_input(self, token_ids: Tensor) -> Tensor:
        """Cuts the buffer to the model's `length`, and casts it to its dtype."""
        if self.length is not None:
            token_ids = token_ids[:, : self.length]
        return ops.cast(token_ids, self._dtype)

    def _predict(self, token_ids: Tensor, cache: Tree, index: Tensor) -> Prediction:
        assert self._next is not None
        logits, hidden, cache = predict(self._next, token_ids, cache, index)
        vocab_size = logits.shape[1]
        self.vocab_size = vocab_size
        if vocab_size - 1 > _largest_id(self._dtype):
            expected = f"wide enough for ids up to {vocab_size - 1}"
            raise ValueError(complaint("prompt.dtype", expected, self._dtype))
        self._on_vocab_size(vocab_size)
        return logits, hidden, cache

    def _predict_if_safe(
        self, token_ids: Tensor, cache: Tree, index: Tensor
    ) -> Prediction | None:
        """Calls `next` on all beams at once, or returns `None` if that is unsafe.

        A `next` that captures a tensor with one row for each prompt cannot take a row
        for each beam. In a graph it can trace well and fail only when it runs, so any
        captured tensor that may have a batch axis makes the call unsafe.
        """
        try:
            traced, captured_shapes = backend.close_over(
                self._predict, token_ids, cache, index
            )
            prediction = traced(token_ids, cache, index)
        except Exception:  # Any unrelated error is raised again by `_predict_by_beam`.
            return None
        if token_ids.shape[0] is None:
            tied = any(captured_shapes) or prediction[0].shape[0] is not None
        else:
            batch_size = token_ids.shape[0] // self._rows_per_prompt
            tied = any(
                None in shape or batch_size in shape for shape in captured_shapes
            )
        return None if tied else prediction

    def _predict_by_beam(
        self, token_ids: Tensor, cache: Tree, index: Tensor
    ) -> Prediction:
        """Calls `next` once for each beam, on B rows. It is traced only once."""
        grouped = rows.group((token_ids, cache), self._rows_per_prompt)
        beams = [rows.column(grouped, beam) for beam in range(self._rows_per_prompt)]
        traced, _ = backend.close_over(self._predict, *beams[0], index)
        predictions = [traced(*beam, index) for beam in beams]
        stacked = rows.map_rows(lambda *leaves: ops.stack(leaves, axis=1), *predictions)
        return rows.ungroup(stacked)
