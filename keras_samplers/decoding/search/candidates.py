"""The few ways to extend a prompt's beams that can make its top K."""

from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import rows
from keras_samplers.decoding.log_probs import LogProbs
from keras_samplers.logits import blocks
from keras_samplers.logits.chain import Chain
from keras_samplers.logits.logits_processor import Context
from keras_samplers.logits.scores import BANNED, log_softmax, sanitize, usable


class Candidates(NamedTuple):
    """Each field is `[B, C]`, ordered by beam and then by rank within the beam."""

    sums: Tensor  # The summed log-probability with the token.
    beams: Tensor
    tokens: Tensor
    stops: Tensor
    log_probs: LogProbs | None = None

    def best(self, count: int) -> "Candidates":
        return select(self, backend.top_k(self.sums, count)[1])

    def best_unfinished(self, count: int) -> "Candidates":
        return self._replace(sums=ops.where(self.stops, BANNED, self.sums)).best(count)


class Beams(NamedTuple):
    """Live beams as R rows, with all that scoring their next token needs."""

    logits: Tensor  # [R, V]
    sums: Tensor  # [R]
    processors: Tree  # Their state.
    context: Context  # `None` if there is no processor.


def select(hypotheses: Tree, places: Tensor) -> Tree:
    """Each row's own `places` `[B, n]`, from leaves `[B, C, ...]`."""
    return rows.map_rows(lambda x: backend.gather_each(x, places), hypotheses)


class Expander:
    """Finds the candidates of beams.

    Args:
        chain: The processors, for the rows of one group of each prompt.
        scale: `[rows, 1]`, their inverse temperature.
        size: The beams in a group.
        renormalize: Whether to take the log-softmax again after the processors.
    """

    def __init__(
        self, chain: Chain, scale: Tensor | None, size: int, renormalize: bool
    ) -> None:
        self._chain, self._scale, self._size = chain, scale, size
        self._renormalize = renormalize

    def expand(self, beams: Beams, costs: Tensor | None = None) -> Candidates:
        """For one group of each prompt, whose tokens cost `costs` `[R, V]` more."""
        chain, size = self._chain, self._size
        if chain.changes_logits or costs is not None:
            scores = log_softmax(sanitize(beams.logits), self._scale)
            scores = scores if costs is None else scores - costs
            scores = chain.apply(scores, beams.processors, beams.context)
            steps, tokens = self._top(scores, beams)
            if self._renormalize:
                steps = log_softmax(sanitize(scores), of=steps, has_best=True)
        else:  # Only the few chosen logits need to become log-probabilities.
            top, tokens = self._top(beams.logits, beams)
            steps = log_softmax(sanitize(beams.logits), self._scale, top, has_best=True)
        numbers = ops.zeros_like(tokens) + rows.numbers(tokens)[:, None] % size
        stops = chain.stops(tokens, beams.processors, beams.context)
        return rows.map_rows(
            lambda x: ops.reshape(x, (-1, size * tokens.shape[1])),
            Candidates(beams.sums[:, None] + steps, numbers, tokens, stops),
        )

    def expand_groups(
        self, beams: Beams, penalty: Tensor, counted: Tensor
    ) -> Candidates:
        """For groups in turn, each of which pays for the choices of those before it.

        The groups are a loop in the program, so that their number costs no compiling.

        Args:
            beams: `B * G * size` rows.
            penalty: `[B * size, 1]`, a token's cost for each time that it was chosen.
            counted: bool `[B, G]`, the groups whose choices count.
        """
        groups, size = counted.shape[1], self._size
        by_group = rows.group(rows.group(beams, size), groups)

        def choices(found: Candidates, group: Tensor) -> Tensor:
            chosen = found.best_unfinished(size)
            real = ops.logical_and(
                usable(chosen.sums), rows.column(counted, group)[:, None]
            )
            return ops.where(real, chosen.tokens, -1)

        def next_group(loop: Tree) -> Tree:
            group, (_, taken) = loop
            ids = rows.repeat(ops.reshape(taken, (-1, groups * size)), size)
            each = ops.zeros_like(ids, dtype="float32") + penalty
            costs = blocks.scatter(ids, each, beams.logits.shape[1])
            own = self.expand(rows.ungroup(rows.column(by_group, group)), costs)
            here = group == backend.arange(groups)[None, :, None]
            return group + 1, rows.map_rows(
                lambda old, new: ops.where(here, new[:, None], old),
                loop[1],
                (own, choices(own, group)),
            )

        first = self.expand(rows.ungroup(rows.column(by_group, 0)))
        found, taken = rows.group(
            rows.repeat((first, choices(first, 0)), groups), groups
        )
        taken = ops.where(backend.arange(groups)[None, :, None] == 0, taken, -1)
        start = ops.ones((), "int32"), (found, taken)
        _, (found, _) = backend.repeat(
            groups - 1, lambda loop: loop[0] < groups, next_group, start
        )
        return rows.ungroup(found)

    def _top(self, scores: Tensor, beams: Beams) -> tuple[Tensor, Tensor]:
        """Each row's best `size` tokens, and enough more to leave `size` unfinished."""
        chain, size = self._chain, self._size
        if chain.max_stops is not None:
            return blocks.top_k(scores, size + chain.max_stops)
        zeros = ops.zeros_like(scores[:, :1], dtype="int32")
        every_token = zeros + backend.arange(scores.shape[1])
        stops = chain.stops(every_token, beams.processors, beams.context)
        halves = (
            blocks.top_k(ops.where(stops, scores, BANNED), size),
            blocks.top_k(ops.where(stops, BANNED, scores), size),
        )
        values, tokens = (ops.concatenate(x, axis=1) for x in zip(*halves, strict=True))
        return values, tokens
