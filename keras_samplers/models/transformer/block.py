"""One layer of a transformer, in the forms that its families give it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.models.transformer.attention import KeysAndValues, View
from keras_samplers.models.transformer.layers import Layer, optional
from keras_samplers.models.transformer.positions import Rotary


class Residual(NamedTuple):
    """`sum_norm(x + post_norm(branch(pre_norm(x))))`. Any norm may be left out."""

    branch: Any
    pre_norm: Layer | None = None
    post_norm: Layer | None = None
    sum_norm: Layer | None = None

    def __call__(self, x: Tensor, run: Callable[[Tensor], Tensor]) -> Tensor:
        """`run` calls the branch."""
        y = optional(self.post_norm, run(optional(self.pre_norm, x)))
        return optional(self.sum_norm, x + y)


class Sight(NamedTuple):
    """What decides a block's `View`. Blocks that differ only in this share a trace."""

    rotary: Rotary | None = None
    window: int | None = None  # How many of the latest tokens it sees, itself included.
    hidden_id: int | None = None  # A token that it never attends to.


class Block(NamedTuple):
    attention: Residual
    feedforward: Residual
    cross_attention: Residual | None = None
    sight: Sight = Sight()


def run_block(
    block: Block,
    x: Tensor,
    view: View,
    stored: KeysAndValues | None,
    source: tuple[KeysAndValues, View] | None,
) -> tuple[Tensor, KeysAndValues | None]:
    """The block's output, and its part of the KV cache.

    Args:
        block: With tensors for its variables.
        x: `[N, hidden size]`.
        view: For self-attention.
        stored: `None` in an encoder, which sees all its tokens at once.
        source: For cross-attention.
    """
    attention, count = block.attention.branch, view.queries // view.slots
    written: list[KeysAndValues] = []

    def attend(y: Tensor) -> Tensor:
        own = attention.keys_and_values(y, count, view.slots, view.rotation)
        if stored is not None:
            own = tuple(
                backend.overwrite(old, backend.cast(new, old.dtype), view.place)
                for old, new in zip(stored, own, strict=True)
            )
            written.append(own)
        return attention(y, own, view)

    x = block.attention(x, attend)
    if (cross := block.cross_attention) is not None and source is not None:
        x = cross(x, lambda y: cross.branch(y, *source))
    x = block.feedforward(x, block.feedforward.branch)
    return x, written[0] if written else None
