"""Finds the few continuations of a group's beams that could be among its K best."""

from typing import NamedTuple

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor, Tree
from keras_samplers.decoding import rows
from keras_samplers.decoding.log_probs import LogProbs
from keras_samplers.logits import blocks
from keras_samplers.logits.chain import Chain
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.scatter import scatter
from keras_samplers.logits.scores import BANNED, log_softmax, sanitize, usable


class Candidates(NamedTuple):
    """Beams with one more token. Each field is `[B, C]`, ordered by beam, then by rank.

    Attributes:
        sums: The beam's summed log-probability, including the new token.
        beams: The index of the beam within its group.
        tokens: The new token.
        stops: Whether the new token ends the sequence.
        log_probs: The new token's unprocessed log-probabilities, if they are recorded.
    """

    sums: Tensor
    beams: Tensor
    tokens: Tensor
    stops: Tensor
    log_probs: LogProbs | None = None

    def best(self, count: int) -> "Candidates":
        """Returns each row's `count` best candidates."""
        _, indices = backend.top_k(self.sums, count)
        return select(self, indices)

    def best_unfinished(self, count: int) -> "Candidates":
        """Returns each row's `count` best candidates that do not end their sequence."""
        return self._replace(sums=ops.where(self.stops, BANNED, self.sums)).best(count)


class LiveBeams(NamedTuple):
    """Live beams as R rows, with everything needed to score their next token.

    Attributes:
        logits: `[R, V]`, from the model.
        sums: `[R]`, the summed log-probabilities so far.
        processors: The processors' state.
        context: The history that the processors read, or `None` if there are none.
    """

    logits: Tensor
    sums: Tensor
    processors: Tree
    context: Context


def select(values: Tree, indices: Tensor) -> Tree:
    """Gathers each row's `indices` `[B, n]` from each leaf `[B, C, ...]`."""
    return rows.map_rows(lambda x: backend.gather_each(x, indices), values)


# The index of the next group; and for all groups, their candidates `[B, G, C]` and the
# tokens that they chose `[B, G, K]`, with -1 for none.
_GroupLoop = tuple[Tensor, tuple[Candidates, Tensor]]


class BeamExpander:
    """Turns live beams into `Candidates`.

    Args:
        chain: The processors, for the rows of one group of each prompt.
        inverse_temperature: `[R, 1]` for those rows, or `None` for 1.
        group_size: K, the number of beams in a group.
        renormalize: Whether to take the log-softmax again after the processors.
    """

    def __init__(
        self,
        chain: Chain,
        inverse_temperature: Tensor | None,
        group_size: int,
        renormalize: bool,
    ) -> None:
        self._chain = chain
        self._inverse_temperature = inverse_temperature
        self._group_size = group_size
        self._renormalize = renormalize

    def expand(self, beams: LiveBeams, penalties: Tensor | None = None) -> Candidates:
        """Returns the candidates of one group of each prompt.

        Args:
            beams: `B * K` rows.
            penalties: `[B * K, V]`, to subtract from the tokens' log-probabilities.
        """
        chain = self._chain
        size = self._group_size
        scale = self._inverse_temperature
        if chain.changes_logits or penalties is not None:
            scores = log_softmax(sanitize(beams.logits), scale)
            if penalties is not None:
                scores = scores - penalties
            scores = chain.apply(scores, beams.processors, beams.context)
            gains, tokens = self._top_tokens(scores, beams)
            if self._renormalize:
                gains = log_softmax(sanitize(scores), of=gains, has_best=True)
        else:  # Only the few chosen logits need to become log-probabilities.
            top, tokens = self._top_tokens(beams.logits, beams)
            gains = log_softmax(sanitize(beams.logits), scale, top, has_best=True)
        beam_indices = ops.zeros_like(tokens) + rows.numbers(tokens)[:, None] % size
        stops = chain.stops(tokens, beams.processors, beams.context)
        by_beam = Candidates(beams.sums[:, None] + gains, beam_indices, tokens, stops)
        count = size * tokens.shape[1]
        return rows.map_rows(lambda x: ops.reshape(x, (-1, count)), by_beam)

    def expand_groups(
        self, beams: LiveBeams, penalty: Tensor, active_groups: Tensor
    ) -> Candidates:
        """Expands G groups in turn. Each is penalized for earlier groups' tokens.

        The groups are a loop in the program, so that their number costs no compiling.

        Args:
            beams: `B * G * K` rows.
            penalty: `[B * K, 1]`, what a token loses for each time that it was chosen.
            active_groups: bool `[B, G]`, the groups whose choices count.

        Returns:
            The candidates, with a row for each group: `[B * G, C]`.
        """
        num_groups = active_groups.shape[1]
        size = self._group_size
        vocab_size = beams.logits.shape[1]
        by_group = rows.group(rows.group(beams, size), num_groups)

        def beams_of(group: int | Tensor) -> LiveBeams:
            return rows.ungroup(rows.column(by_group, group))

        def chosen_tokens(candidates: Candidates, group: int | Tensor) -> Tensor:
            chosen = candidates.best_unfinished(size)
            is_active = rows.column(active_groups, group)[:, None]
            is_real = ops.logical_and(usable(chosen.sums), is_active)
            return ops.where(is_real, chosen.tokens, -1)

        def expand_next_group(loop: _GroupLoop) -> _GroupLoop:
            group, (all_candidates, all_chosen) = loop
            ids = rows.repeat(ops.reshape(all_chosen, (-1, num_groups * size)), size)
            amounts = ops.zeros_like(ids, dtype="float32") + penalty
            penalties = scatter(ids, amounts, vocab_size)
            candidates = self.expand(beams_of(group), penalties)
            is_this_group = group == backend.arange(num_groups)[None, :, None]
            return group + 1, rows.map_rows(
                lambda old, new: ops.where(is_this_group, new[:, None], old),
                (all_candidates, all_chosen),
                (candidates, chosen_tokens(candidates, group)),
            )

        # The first group pays no penalty. Copies of it give the loop its shapes.
        first = self.expand(beams_of(0))
        copies = rows.repeat((first, chosen_tokens(first, 0)), num_groups)
        all_candidates, all_chosen = rows.group(copies, num_groups)
        is_first_group = backend.arange(num_groups)[None, :, None] == 0
        all_chosen = ops.where(is_first_group, all_chosen, -1)
        start = ops.ones((), "int32"), (all_candidates, all_chosen)
        _, (all_candidates, _) = backend.repeat(
            num_groups - 1, lambda loop: loop[0] < num_groups, expand_next_group, start
        )
        return rows.ungroup(all_candidates)

    def _top_tokens(self, scores: Tensor, beams: LiveBeams) -> tuple[Tensor, Tensor]:
        """Returns the scores and ids of each row's best tokens.

        They include the K best of all, and the K best that do not end the sequence.
        """
        chain = self._chain
        size = self._group_size
        if chain.max_stops is not None:
            return blocks.top_k(scores, size + chain.max_stops)
        # Any number of tokens may stop, so take K that do and K that do not.
        zeros = ops.zeros_like(scores[:, :1], dtype="int32")
        every_token = zeros + backend.arange(scores.shape[1])
        stops = chain.stops(every_token, beams.processors, beams.context)
        stop_scores, stop_ids = blocks.top_k(ops.where(stops, scores, BANNED), size)
        other_scores, other_ids = blocks.top_k(ops.where(stops, BANNED, scores), size)
        return (
            ops.concatenate([stop_scores, other_scores], axis=1),
            ops.concatenate([stop_ids, other_ids], axis=1),
        )
