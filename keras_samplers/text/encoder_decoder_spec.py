"""`EncoderDecoderSpec`: the sources that an `EncoderDecoder` takes."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import ClassVar, TypeAlias

import numpy as np

from keras_samplers.text.tokenizer import Tokenizer

Shape: TypeAlias = tuple[int, ...]
OpenShape: TypeAlias = tuple[int | None, ...]  # `None` is an axis of any size.

LONGEST_TRIAL = 1024
"""A model that can read this many tokens is taken to have no limit."""


@dataclasses.dataclass(frozen=True)
class EncoderDecoderSpec:
    """What an `EncoderDecoder` takes as a source, and how its answers begin and end.

    A KerasHub seq2seq task has none: its tokenizer knows these things.

    Attributes:
        start_token_id: The decoder's first input.
        end_token_id: The token that ends an answer. `None` leaves it to the tokenizer.
        source_shape: That of one source, without a batch axis.
        takes_ids: Whether a source is token ids, and not floats.
        paddable: Whether zeros may be added along a source's first axis: either up to
            the size that the model fixes, or because they change nothing.
        takes_mask: Whether the model has an input for the mask of the source's padding.
        min_source_length: The fewest ids in a source. A convolution may need several.
        max_source_length: The most ids in a source, or `None` if no limit is known.
        limit_name: What an error calls that limit.
        source_vocab_size: A source's ids must be below it, if it is known.
        first_shape: That of the source in the first call of a model that declares none.
        target_length: The only length that the target may have, if there is one.
        source_tokenizer: Reads source texts, in the place of the target's tokenizer.
        shape_checks: Each raises for a shape that only running the model shows wrong.
        forced_ids: The tokens of the decoder's prompt that follow the start token.
        max_new_tokens: The limit of a call that has no other, if the model has one.
        context_size: How many floats may come with a source, to describe the longer
            one that it was cut from. Zeros, or none, mean that it stands alone.
    """

    start_token_id: int
    end_token_id: int | None
    source_shape: OpenShape
    takes_ids: bool
    paddable: bool
    takes_mask: bool = False
    min_source_length: int = 1
    max_source_length: int | None = None
    limit_name: str = "the model's limit"
    source_vocab_size: int | None = None
    first_shape: OpenShape | None = None
    target_length: int | None = None
    source_tokenizer: Tokenizer | None = None
    shape_checks: tuple[Callable[[Shape], None], ...] = ()
    forced_ids: tuple[int, ...] = ()
    max_new_tokens: int | None = None
    context_size: int = 0

    prompt_inputs: ClassVar[Mapping[str, int]] = {}
    """The int32 inputs `[B]` by which a file can extend a prompt, if it has any.

    Under the values here, it leaves a whole prompt as it is.
    """

    def convert_source(self, array: np.ndarray) -> np.ndarray:
        """Lets a subclass scale a user's source of floats, or refuse it."""
        return array

    def fits(self, shape: Shape) -> bool:
        """Whether a source of floats may have this shape, before any padding."""
        expected = self.source_shape
        if len(shape) != len(expected) or 0 in shape:
            return False
        if self.paddable and expected[0] is not None:
            shape = (max(shape[0], expected[0]), *shape[1:])
        pairs = zip(shape, expected, strict=True)
        return all(fixed_size in (None, size) for size, fixed_size in pairs)


def joint_spec(
    specs: list[EncoderDecoderSpec | None], subject: str
) -> EncoderDecoderSpec | None:
    """The spec of the sources that all of several models take.

    Args:
        specs: One for each model. The first one's source tokenizer is used.
        subject: What the error calls the models, if they take different sources.
    """
    known = [spec for spec in specs if spec is not None]
    if not known:
        return None
    if len(known) < len(specs):
        raise ValueError(
            f"{subject} must all be `EncoderDecoder`s, if one is. "
            f"Received: {len(known)} among {len(specs)} models"
        )
    for name in ("start_token_id", "end_token_id", "takes_ids", "source_shape"):
        values = [getattr(spec, name) for spec in known]
        if len(set(values)) > 1:
            raise ValueError(
                f"{subject} must take the same sources, and start and end alike. "
                f"Received: {name}={values}"
            )

    def smallest(name: str) -> int | None:
        return min(filter(None, (getattr(spec, name) for spec in known)), default=None)

    return dataclasses.replace(
        known[0],
        paddable=all(spec.paddable for spec in known),
        takes_mask=all(spec.takes_mask for spec in known),
        min_source_length=max(spec.min_source_length for spec in known),
        max_source_length=smallest("max_source_length"),
        source_vocab_size=smallest("source_vocab_size"),
        shape_checks=tuple(check for spec in known for check in spec.shape_checks),
    )
