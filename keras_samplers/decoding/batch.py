"""`Batch`: the inputs of a compiled decoding program."""

from types import NoneType, UnionType
from typing import NamedTuple

from keras import tree

from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding import rows
from keras_samplers.logits.logits_processor import Context


def positions(buffer: Tensor) -> Tensor:
    """Returns int32 `[1, T]`: 0, 1, 2, ... along the buffer's last axis."""
    return ops.arange(ops.shape(buffer)[-1], dtype="int32")[None]


def mask_ends(mask: Tensor) -> Tensor:
    """Returns each row's last marked position plus one, or 0 if none is marked."""
    return ops.max(ops.where(mask, positions(mask) + 1, 0), axis=-1)


def _running_count(mask: Tensor) -> Tensor:
    return ops.cumsum(ops.cast(mask, "int32"), axis=-1)


def row_seeds(words: Tensor | None, like: Tensor) -> Tensor | None:
    """Turns seed words `[2]` or `[B, 2]` into `Batch.seeds` for the rows of `like`.

    If all rows share one seed, the third word is the row's index. If each row has a
    seed, the third word is 0, so that its place in the batch does not matter.
    """
    if words is None or words.shape[-1] == 3:
        return words
    row_indices = rows.numbers(like)[:, None]
    zeros = ops.zeros_like(row_indices)
    third_word = row_indices if len(words.shape) == 1 else zeros
    return ops.concatenate([words + zeros, third_word], axis=-1)


class Batch(NamedTuple):
    """Prompts in a token buffer, with their limits, seeds and settings.

    Each position holds a prompt token, is to be generated, or is padding. All rows
    move through the buffer in step and fill their positions in order, so the number
    of tokens that a sequence has generated tells which positions they are in.

    A caller may leave fields as `None`. `completed` fills them in inside the program.

    Attributes:
        token_ids: int32 `[B, T]`, the buffer.
        prompt_mask: bool `[B, T]`, the prompt tokens. By default, all before `start`.
        params: The sampler's settings by name. Each is a tensor `[B, ...]`, or an
            integer that is fixed when tracing.
        tables: The processors' inputs that all rows share.
        model_inputs: The model's other inputs, such as an encoder's tokens.
        start: int32 `[]`, the first position to predict. By default, the end of the
            prompt that ends first.
        max_new_tokens: int32 `[B]`. By default, as many as fit in the buffer.
        stop_ids: int32 `[1, S]`, the ids that end a row.
        seeds: int32 `[B, 3]`, see `noise.make_keys`.
        generate_mask: bool `[B, T]`, the positions to generate.
    """

    token_ids: Tensor
    prompt_mask: Tensor
    params: dict[str, Tensor]
    tables: dict[str, Tensor]
    model_inputs: dict[str, Tensor]
    start: Tensor = None
    max_new_tokens: Tensor = None
    stop_ids: Tensor | None = None
    seeds: Tensor | None = None
    generate_mask: Tensor = None

    def completed(self) -> "Batch":
        """Fills in the defaults, and gives each prompt a row of params and seeds."""
        prompt_mask = self.prompt_mask
        start = self.start
        indices = positions(self.token_ids)
        if prompt_mask is None:
            all_false = ops.zeros_like(self.token_ids, dtype="bool")
            prompt_mask = ops.logical_or(indices < start, all_false)
        if start is None:
            prompt_ends = mask_ends(prompt_mask)
            generate_mask = indices >= prompt_ends[:, None]
            start = ops.min(prompt_ends)
        else:
            generate_mask = ops.logical_and(
                indices >= start, ops.logical_not(prompt_mask)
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
        """Repeats each prompt as `times` consecutive rows, and drops `model_inputs`."""
        per_row_fields = self._replace(stop_ids=None, tables={}, model_inputs={})
        repeated = rows.repeat(per_row_fields, times)
        return repeated._replace(stop_ids=self.stop_ids, tables=self.tables)

    @property
    def token_mask(self) -> Tensor:
        """bool `[B, T]`: the positions that are not padding."""
        return ops.logical_or(self.prompt_mask, self.generate_mask)

    def context(self, token_ids: Tensor, index: Tensor) -> Context:
        """Returns the history before position `index` of `token_ids` `[B, T]`."""
        before = positions(token_ids) < index
        history_mask = ops.logical_and(self.token_mask, before)
        generated_mask = ops.logical_and(self.generate_mask, before)
        return Context(token_ids, history_mask, generated_mask)

    def prompts(self) -> Context:
        """Returns the history before each row's first generated token."""
        before = _running_count(self.generate_mask) == 0
        mask = ops.logical_and(self.prompt_mask, before)
        return Context(self.token_ids, mask, ops.zeros_like(mask))

    def generates_at(self, index: Tensor) -> Tensor:
        """Returns bool `[B]`: the rows that generate at `index`; none past the end."""
        at_index = positions(self.generate_mask) == index
        return ops.any(ops.logical_and(self.generate_mask, at_index), -1)

    def prompt_at(self, index: Tensor) -> Tensor:
        """Returns int32 `[B]`: each prompt's token at `index`, or -1 if it has none."""
        index = ops.minimum(index, ops.shape(self.token_ids)[1] - 1)
        tokens, is_prompt = rows.column((self.token_ids, self.prompt_mask), index)
        return ops.where(is_prompt, tokens, -1)

    def position_ids(self) -> Tensor:
        """Returns int32 `[B, T]`: each token's position, not counting padding."""
        return _running_count(self.token_mask) - 1

    def generated(self, counts: Tensor) -> Tensor:
        """Returns bool `[B, T]`: the first `counts` `[B]` generated positions."""
        mask = self.generate_mask
        return ops.logical_and(mask, _running_count(mask) <= counts[:, None])

    def next_slot(self, counts: Tensor) -> Tensor:
        """Returns bool `[B, T]`: the position to fill after `counts` `[B]` tokens.

        A row that has no room left is all false.
        """
        mask = self.generate_mask
        return ops.logical_and(mask, _running_count(mask) == counts[:, None] + 1)

    def lengths(self, counts: Tensor, stopped: Tensor) -> Tensor:
        """Returns int32 `[B]`: the position of each sequence's last token plus one.

        Args:
            counts: int32 `[B]`, the number of generated tokens.
            stopped: bool `[B]`, the rows that ended on a stop. In the other rows,
                prompt tokens that directly follow the generated ones count too.
        """
        reached = ops.logical_and(
            _running_count(self.generate_mask) <= counts[:, None],
            ops.logical_not(stopped)[:, None],
        )
        reached_prompt = ops.logical_and(self.prompt_mask, reached)
        return mask_ends(ops.logical_or(reached_prompt, self.generated(counts)))


def to_tensors(values: Tree, keep: type | UnionType = NoneType) -> Tree:
    """Converts each leaf to a tensor, except for instances of `keep`."""
    return tree.map_structure(
        lambda x: x if isinstance(x, keep) else ops.convert_to_tensor(x), values
    )
