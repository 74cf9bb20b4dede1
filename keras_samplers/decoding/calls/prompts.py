"""Lays out the prompts of the short call form in a buffer."""

from typing import Any

from keras import ops

from keras_samplers import _checks, _limits, backend
from keras_samplers._arrays import pad_rows
from keras_samplers._typing import Tensor
from keras_samplers.decoding import footprint
from keras_samplers.decoding.batch import ends
from keras_samplers.decoding.calls import arguments


def read(prompt: Any, mask: Any, max_length: Any) -> tuple[Tensor, Tensor, bool]:
    """Ids `[B, max_length]`, the mask of the real ones, and whether they were 1-D."""
    real = None
    if backend.is_ragged(prompt):
        prompt, real = backend.pad_ragged(prompt)
    elif (
        mask is None and isinstance(prompt, list | tuple) and any(map(_is_row, prompt))
    ):
        prompt, real = pad_rows("prompt", prompt)
    ids = arguments.numeric("prompt", prompt, "token ids")
    if not backend.fits(ids, (None,), (None, None)):
        raise arguments.wrong_shape("prompt", ids, "`[length]` or `[batch, length]`")
    prompt_mask = (
        ops.ones_like(ids, dtype="bool") if real is None else ops.cast(real, "bool")
    )
    if mask is not None:
        prompt_mask = ops.logical_and(prompt_mask, arguments.mask_for(ids, mask))
    single = len(ids.shape) == 1
    if single:
        ids, prompt_mask = ids[None], prompt_mask[None]
    return *_fit(arguments.token_buffer("prompt", ids), prompt_mask, max_length), single


def _is_row(item: Any) -> bool:
    return _checks.is_list(item) or (ops.is_tensor(item) and len(item.shape) > 0)


def _fit(ids: Tensor, prompt_mask: Tensor, max_length: Any) -> tuple[Tensor, Tensor]:
    """The prompts in a buffer of `max_length`, which must cut none of them."""
    if ops.is_tensor(max_length) and backend.known_value(max_length) is None:
        length = ops.cast(max_length, "int32")
    else:
        plain = max_length.numpy() if ops.is_tensor(max_length) else max_length
        length = _checks.integer("max_length", plain, 1, _limits.LENGTH)
        footprint.check(ids.shape[0] or 1, 1, length, length * footprint.STATE_BYTES)
    prompt_ends = ends(prompt_mask)
    known = backend.known_value(prompt_ends)
    lengths = "" if known is None else f", prompt lengths={known.tolist()[:20]}"
    received = f"Received: max_length={max_length}{lengths}"
    backend.require(
        prompt_ends > 0, f"Each `prompt` must hold at least one token. {received}"
    )
    backend.require(
        prompt_ends <= length,
        f"No `prompt` may be longer than `max_length`. {received}",
    )
    return _resize(ids, length), _resize(ops.cast(prompt_mask, "int32"), length) > 0


def _resize(x: Tensor, length: Tensor) -> Tensor:
    """`[B, n]` cut, or padded with zeros, to `[B, length]`."""
    zeros = ops.zeros((ops.shape(x)[0], length), x.dtype)
    padded = ops.concatenate([x, zeros], axis=1)
    return backend.gather(padded, ops.arange(length, dtype="int32"), axis=1)
