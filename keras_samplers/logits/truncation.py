"""Applies temperature, top-k, top-p, min-p and the other `CUTS`, in that order.

Top-k is from Fan et al. 2018, "Hierarchical Neural Story Generation"; top-p from
Holtzman et al. 2020, "The Curious Case of Neural Text Degeneration"; min-p from Nguyen
et al. 2025, "Turning Up the Heat".

Each row takes one of three routes: the argmax, a draw among its top k, or a draw from
the full vocabulary. A program computes the routes that its rows may need. A row's
route depends on its own settings alone, so no other row changes its token.
"""

import functools
from collections.abc import Callable, Mapping

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.blocks import Blocks, top_k
from keras_samplers.logits.cuts import CUTS, Cut
from keras_samplers.logits.draw import draw, draw_by_weight, pick
from keras_samplers.logits.noise import Noise
from keras_samplers.logits.nucleus import top_p_nucleus
from keras_samplers.logits.params import column
from keras_samplers.logits.scatter import scatter
from keras_samplers.logits.scores import normalize, peak, sanitize, weights


class Truncation:
    """The distribution that each row draws from, given processed logits `[R, V]`.

    Args:
        params: The params from `truncation_params`, with a value for each row.

    Attributes:
        draws: Whether any row may need random numbers.
        may_all_be_greedy: Whether that is known only when the program runs.
    """

    def __init__(self, params: Mapping[str, Tensor]) -> None:
        self.draws = "top_k" in params or "full_vocabulary" in params
        self.may_all_be_greedy = "may_all_be_greedy" in params
        self._params = params
        self._scale = column(params, "inverse_temperature")
        self._top_k = column(params, "top_k")
        self._top_p = column(params, "top_p")
        self._min_p_gap = column(params, "min_p_gap")
        rounds = params.get("max_rejection_rounds", 1)
        self._draw_arguments = self._scale, self._top_p, self._min_p_gap, rounds
        # For each cut that the program has: bool `[R, 1]`, the rows in which it is on.
        self._cut_rows: dict[Cut, Tensor] = {}
        for cut in CUTS:
            name, off = next(iter(cut.off_values.items()))
            if name in params:
                self._cut_rows[cut] = column(params, name) != off

    def sample(self, logits: Tensor, noise: Noise | None) -> Tensor:
        """Returns one id for each row, or -1 where all tokens are banned."""
        if noise is None or not self.draws:
            return Blocks(logits).argmax()
        tokens = None
        blocks = None
        if self._uses_full_vocabulary(logits):
            if self._cut_rows:
                tokens = self._draw_with_cuts(logits, noise)
            else:
                blocks = Blocks(logits)
                tokens = draw(blocks, noise, *self._draw_arguments)
        if self._top_k is not None:
            draw_among = functools.partial(_draw_among, noise)
            tokens = self._top_k_route(logits, draw_among, tokens)
        if "greedy" not in self._params:
            return tokens
        best = (blocks or Blocks(logits)).argmax()
        return ops.where(self._params["greedy"] > 0, best, tokens)

    def sample_unless_greedy(self, logits: Tensor, noise: Noise | None) -> Tensor:
        """Like `sample`, but it checks as it runs whether any row draws."""
        return backend.shortcut_if(
            lambda: ops.all(self._params["greedy"] > 0),
            lambda: Blocks(logits).argmax(),
            lambda: self.sample(logits, noise),
        )

    def probabilities(self, logits: Tensor) -> Tensor:
        """Returns the distribution `[R, V]` that `sample` draws from.

        A row in which all tokens are banned is all zeros.
        """
        vocab_size = logits.shape[-1]

        def spread_out(top_weights: Tensor, ids: Tensor) -> Tensor:
            return scatter(ids, normalize(top_weights), vocab_size)

        probabilities = None
        if self._uses_full_vocabulary(logits):
            probabilities = normalize(self._all_weights(logits))
        if self._top_k is not None:
            probabilities = self._top_k_route(logits, spread_out, probabilities)
        if self.draws and "greedy" not in self._params:
            return probabilities
        is_best = Blocks(logits).argmax()[:, None] == backend.arange(vocab_size)
        one_hot = ops.cast(is_best, "float32")
        if probabilities is None:
            return one_hot
        return ops.where(column(self._params, "greedy") > 0, one_hot, probabilities)

    def _top_k_may_cover_all(self, logits: Tensor) -> bool:
        """Whether a row's `k` may be as large as the vocabulary.

        Such a `k` cuts nothing, and would sort the whole vocabulary, so its row takes
        the route of the full vocabulary instead.
        """
        return self._params.get("max_top_k", 0) >= logits.shape[-1]

    def _uses_full_vocabulary(self, logits: Tensor) -> bool:
        return "full_vocabulary" in self._params or self._top_k_may_cover_all(logits)

    def _top_k_route(
        self,
        logits: Tensor,
        finish: Callable[[Tensor, Tensor], Tensor],
        otherwise: Tensor | None,
    ) -> Tensor:
        """Computes the result of the rows in which top-k cuts something.

        Args:
            logits: `[R, V]`.
            finish: Maps the weights and ids of the best tokens to the result.
            otherwise: The result of the other rows, or `None` if there can be none.
        """
        has_top_k = ops.logical_and(self._top_k > 0, self._top_k < logits.shape[-1])

        def result_among(count: int) -> Tensor:
            return finish(*self._top_k_weights(logits, count))

        def result() -> Tensor:
            max_k = self._params["max_top_k"]
            usual_k = self._params.get("usual_top_k")
            if usual_k is None or usual_k >= max_k:
                return result_among(max_k)
            all_usual = ops.all(ops.where(has_top_k, self._top_k, 0) <= usual_k)
            return backend.shortcut_if(
                lambda: all_usual,
                lambda: result_among(usual_k),
                lambda: result_among(max_k),
            )

        if otherwise is None:
            return result()
        rows = has_top_k if len(otherwise.shape) == 2 else has_top_k[:, 0]
        if not self._top_k_may_cover_all(logits):
            return ops.where(rows, result(), otherwise)
        return backend.shortcut_if(
            lambda: ops.logical_not(ops.any(rows)),
            lambda: otherwise,
            lambda: ops.where(rows, result(), otherwise),
        )

    def _draw_with_cuts(self, logits: Tensor, noise: Noise) -> Tensor:
        """Draws from the full vocabulary, in a program that has some of `CUTS`.

        A row with such a cut needs its final weights. The other rows still use `draw`,
        which is cheaper, and gives the tokens that they would get in another batch.
        """
        has_cut = functools.reduce(ops.logical_or, self._cut_rows.values())[:, 0]
        tokens = backend.shortcut_if(
            lambda: ops.logical_not(ops.any(has_cut)),
            lambda: ops.zeros_like(has_cut, dtype="int32"),
            lambda: draw_by_weight(self._all_weights(logits), noise),
        )

        def with_other_rows() -> Tensor:
            other_tokens = draw(Blocks(logits), noise, *self._draw_arguments)
            return ops.where(has_cut, tokens, other_tokens)

        return backend.shortcut_if(
            lambda: ops.all(has_cut), lambda: tokens, with_other_rows
        )

    def _top_k_weights(self, logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Returns the final weights `[R, count]` of the best tokens, and their ids."""
        scores, ids = top_k(logits, count)
        within_k = self._top_k > backend.arange(ids.shape[1])[None]
        top_weights = ops.where(within_k, weights(scores, self._scale), 0.0)
        if self._top_p is not None:
            ends = ops.cumsum(top_weights, axis=-1)
            in_nucleus = ends - top_weights < self._top_p * ends[:, -1:]
            top_weights = ops.where(in_nucleus, top_weights, 0.0)
        return self._apply_later_cuts(scores, top_weights), ids

    def _all_weights(self, logits: Tensor) -> Tensor:
        """Returns the final weights `[R, V]` of a row without a top-k."""
        scores = sanitize(logits)
        all_weights = weights(scores, self._scale)
        if self._top_p is not None:
            all_weights = top_p_nucleus(scores, all_weights, self._top_p)
        return self._apply_later_cuts(scores, all_weights)

    def _apply_later_cuts(self, scores: Tensor, weights: Tensor) -> Tensor:
        """Applies min-p and `CUTS` to the `weights` that top-p has left."""
        if self._min_p_gap is not None:
            weights = ops.where(scores >= peak(scores) - self._min_p_gap, weights, 0.0)
        for cut, rows in self._cut_rows.items():
            cut_params = (column(self._params, name) for name in cut.off_values)
            cut_weights = cut.apply(normalize(weights), *cut_params)
            weights = ops.where(rows, cut_weights, weights)
        return weights


def _draw_among(noise: Noise, weights: Tensor, ids: Tensor) -> Tensor:
    """Draws one of each row's `ids` `[R, n]` by its weight; -1 where all are 0."""
    index = pick(weights, noise.uniforms()[:, :1])
    return ops.where(index < 0, -1, backend.gather_each(ids, ops.maximum(index, 0)))
