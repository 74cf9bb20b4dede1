"""`Batch`: all that a compiled program is given."""

from typing import Any, NamedTuple

from keras import ops

from keras_samplers._typing import Tensor
from keras_samplers.decoding import rows
from keras_samplers.logits.logits_processor import Context


def positions(buffer: Tensor) -> Tensor:
    """`[1, T]`: 0, 1, 2, ... along the buffer's last axis."""
    return ops.arange(ops.shape(buffer)[-1], dtype="int32")[None]


def ends(mask: Tensor) -> Tensor:
    """The last marked position of each row plus one; 0 if none is marked."""
    return ops.max(ops.where(mask, positions(mask) + 1, 0), axis=-1)


def _running_count(mask: Tensor) -> Tensor:
    return ops.cumsum(ops.cast(mask, "int32"), axis=-1)


def row_seeds(words: Tensor | None, like: Tensor) -> Tensor | None:
    """`Batch.seeds` for the rows of `like`, from seed words `[2]` or `[B, 2]`.

    Rows that share one seed are told apart by their number. Seeds of their own need
    none, so that a row's place in the batch does not matter.
    """
    if words is None or words.shape[-1] == 3:
        return words
    numbers = rows.numbers(like)[:, None]
    zeros = ops.zeros_like(numbers)
    last = numbers if len(words.shape) == 1 else zeros
    return ops.concatenate([words + zeros, last], axis=-1)


class Batch(NamedTuple):
    """Prompts in a buffer, with their limits, seeds and settings.

    A position holds a prompt token, is to be generated, or else is padding. All rows
    move through the buffer in step and fill their positions in order, so the number
    of tokens that a sequence has generated tells where they are.

    A caller may leave fields out, which `completed` then works out in the program.
    """

    token_ids: Tensor  # int32 [B, T]
    prompt_mask: Tensor  # bool [B, T]; by default, all before `start`.
    params: dict[str, Any]  # The sampler's settings, `[B, ...]` each, or static sizes.
    tables: dict[str, Tensor]  # Processors' inputs that all rows share.
    model_inputs: dict[str, Tensor]  # Such as an encoder's tokens.
    # int32 []: the first position to predict; by default, the first prompt's end.
    start: Tensor = None
    max_new_tokens: Tensor = None  # int32 [B]; by default, as many as fit.
    stop_ids: Tensor | None = None  # int32 [1, S]
    seeds: Tensor | None = None  # int32 [B, 3], see `noise.make_keys`.
    generate_mask: Tensor = None  # bool [B, T]

    def completed(self) -> "Batch":
        """With every field filled in, and a row for each prompt in those that can."""
        prompt_mask, start = self.prompt_mask, self.start
        places = positions(self.token_ids)
        if prompt_mask is None:
            nowhere = ops.zeros_like(self.token_ids, dtype="bool")
            prompt_mask = ops.logical_or(places < start, nowhere)
        if start is None:
            prompt_ends = ends(prompt_mask)
            generate_mask, start = places >= prompt_ends[:, None], ops.min(prompt_ends)
        else:
            generate_mask = ops.logical_and(
                places >= start, ops.logical_not(prompt_mask)
            )
        room = ops.sum(ops.cast(generate_mask, "int32"), axis=-1)
        if self.max_new_tokens is not None:
            room = ops.minimum(room, ops.maximum(self.max_new_tokens, 0))
        return self._replace(
            token_ids=ops.cast(self.token_ids, "int32"),
            prompt_mask=prompt_mask,
            params=rows.broadcast(self.params, self.token_ids),
            start=start,
            max_new_tokens=room,
            seeds=row_seeds(self.seeds, self.token_ids),
            generate_mask=generate_mask,
        )

    def repeat(self, times: int) -> "Batch":
        """Each prompt `times` times in a row, without the model's inputs."""
        own = self._replace(stop_ids=None, tables={}, model_inputs={})
        repeated = rows.repeat(own, times)
        return repeated._replace(stop_ids=self.stop_ids, tables=self.tables)

    @property
    def token_mask(self) -> Tensor:
        """bool `[B, T]`: the positions that are not padding."""
        return ops.logical_or(self.prompt_mask, self.generate_mask)

    def context(self, token_ids: Tensor, index: Tensor) -> Context:
        """What precedes position `index` in `token_ids` `[B, T]`."""
        before = positions(token_ids) < index
        masks = self.token_mask, self.generate_mask
        return Context(token_ids, *(ops.logical_and(mask, before) for mask in masks))

    def prompts(self) -> Context:
        """What precedes each row's first generated token."""
        before = _running_count(self.generate_mask) == 0
        mask = ops.logical_and(self.prompt_mask, before)
        return Context(self.token_ids, mask, ops.zeros_like(mask))

    def generates_at(self, index: Tensor) -> Tensor:
        """bool `[B]`, false outside the buffer."""
        here = positions(self.generate_mask) == index
        return ops.any(ops.logical_and(self.generate_mask, here), -1)

    def prompt_at(self, index: Tensor) -> Tensor:
        """int32 `[B]`: each prompt's token at a position, or -1 if it has none."""
        last = ops.minimum(index, ops.shape(self.token_ids)[1] - 1)
        ids, kept = rows.column((self.token_ids, self.prompt_mask), last)
        return ops.where(kept, ids, -1)

    def position_ids(self) -> Tensor:
        """int32 `[B, T]`: how many tokens come before each position, padding aside."""
        return _running_count(self.token_mask) - 1

    def generated(self, counts: Tensor) -> Tensor:
        """bool `[B, T]`: where the first `counts` `[B]` generated tokens are."""
        mask = self.generate_mask
        return ops.logical_and(mask, _running_count(mask) <= counts[:, None])

    def following(self, counts: Tensor) -> Tensor:
        """bool `[B, T]`: where the token after those would go, if there is room."""
        mask = self.generate_mask
        return ops.logical_and(mask, _running_count(mask) == counts[:, None] + 1)

    def lengths(self, counts: Tensor, stopped: Tensor) -> Tensor:
        """int32 `[B]`: the last token's position plus one.

        Prompt tokens that directly follow the generated ones belong to the sequence,
        unless it `stopped` before them.
        """
        reached = ops.logical_and(
            _running_count(self.generate_mask) <= counts[:, None],
            ops.logical_not(stopped)[:, None],
        )
        prompt = ops.logical_and(self.prompt_mask, reached)
        return ends(ops.logical_or(prompt, self.generated(counts)))
