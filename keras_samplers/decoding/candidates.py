"""The few ways to extend a row's beams that can matter."""

from typing import NamedTuple

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor, Tree
from keras_samplers.decoding import rows
from keras_samplers.decoding.rules import Past, Rules
from keras_samplers.logits import blocks
from keras_samplers.logits.scores import BANNED, log_softmax, sanitize, usable


class Candidates(NamedTuple):
    """Each field is `[B, C]`, ordered by beam and then by rank within the beam."""

    sums: Tensor
    beams: Tensor
    tokens: Tensor
    stops: Tensor
    automaton: Tensor | None
    log_probs: Tensor | None = None

    def best(self, count: int) -> "Candidates":
        return select(self, backend.top_k(self.sums, count)[1])

    def best_going_on(self, count: int) -> "Candidates":
        return self._replace(sums=ops.where(self.stops, BANNED, self.sums)).best(count)


def select(hypotheses: Tree, places: Tensor) -> Tree:
    """Each row's own `places` `[B, n]`, from leaves `[B, C, ...]`."""
    return rows.map_rows(lambda x: backend.gather_each(x, places), hypotheses)


def of_beams(
    rules: Rules, logits: Tensor, sums: Tensor, past: Past, temperature: float
) -> Candidates:
    """For beams with `sums` `[B, K]` and `logits` `[B * K, V]`."""
    size = sums.shape[1]
    if rules.changes_logits:
        scores = rules.process(log_softmax(sanitize(logits), temperature), past)
        steps, tokens = _top(rules, scores, past, size)
    else:  # Only the few chosen scores need to become log-probabilities.
        top, tokens = _top(rules, rules.process(logits, past), past, size)
        steps = log_softmax(sanitize(logits), temperature, of=top, has_best=True)
    return _candidates(rules, past, sums, steps, tokens)


def of_groups(
    rules: Rules,
    logits: Tensor,
    sums: Tensor,
    past: Past,
    temperature: float,
    penalty: float,
    counted: Tensor,
) -> Candidates:
    """For groups, each of which pays `penalty` for the choices of those before it.

    Args:
        rules: For all rows.
        logits: `[B * G * k, V]`.
        sums: `[B * G, k]`.
        past: For all rows.
        temperature: Positive.
        penalty: The cost of a token for each time that it was chosen.
        counted: bool `[B, G]`, the groups whose choices count.
    """
    groups, size, vocab_size = counted.shape[1], sums.shape[1], logits.shape[1]
    by_group = rows.group((rows.group((logits, past), size), sums), groups)
    found: list[Candidates] = []
    taken: list[Tensor] = []
    for group in range(groups):
        beams, own_sums = rows.column(by_group, group)
        own_logits, own_past = rows.ungroup(beams)
        scores = log_softmax(sanitize(own_logits), temperature)
        if taken and penalty:
            ids = rows.repeat(ops.concatenate(taken, axis=1), size)
            costs = ops.zeros_like(ids, dtype="float32") + penalty
            scores = scores - blocks.spread(ids, costs, vocab_size)
        steps, tokens = _top(rules, rules.process(scores, own_past), own_past, size)
        found.append(_candidates(rules, own_past, own_sums, steps, tokens))
        chosen = found[-1].best_going_on(size)
        real = ops.logical_and(usable(chosen.sums), counted[:, group, None])
        taken.append(ops.where(real, chosen.tokens, -1))
    return rows.ungroup(rows.map_rows(lambda *xs: ops.stack(xs, axis=1), *found))


def _top(rules: Rules, scores: Tensor, past: Past, size: int) -> tuple[Tensor, Tensor]:
    """Each row's best `size` tokens, and enough more to leave `size` that go on."""
    if rules.stop_count is not None:
        return blocks.top_k(scores, size + rules.stop_count)
    zeros = ops.zeros_like(scores[:, :1], dtype="int32")
    stops, _ = rules.follow(past, zeros + backend.arange(scores.shape[1]))
    halves = (
        blocks.top_k(ops.where(stops, scores, BANNED), size),
        blocks.top_k(ops.where(stops, BANNED, scores), size),
    )
    values, tokens = (ops.concatenate(x, axis=1) for x in zip(*halves, strict=True))
    return values, tokens


def _candidates(
    rules: Rules, past: Past, sums: Tensor, steps: Tensor, tokens: Tensor
) -> Candidates:
    size = sums.shape[1]
    beams = ops.zeros_like(tokens) + rows.numbers(tokens)[:, None] % size
    totals = rows.ungroup(sums)[:, None] + steps
    return rows.map_rows(
        lambda x: ops.reshape(x, (-1, size * tokens.shape[1])),
        Candidates(totals, beams, tokens, *rules.follow(past, tokens)),
    )
