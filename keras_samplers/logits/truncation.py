"""Temperature, top-k, top-p, min-p and the other `CUTS`, in that order.

Top-k is from Fan et al. 2018, "Hierarchical Neural Story Generation"; top-p from
Holtzman et al. 2020, "The Curious Case of Neural Text Degeneration"; min-p from Nguyen
et al. 2025, "Turning Up the Heat".

Each row takes one of three routes: the argmax, a draw among its top k, or a draw from
the full vocabulary. A program computes the routes that its rows may need. A row's
route depends on its own settings alone, so no other row changes its token.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from keras import ops

from keras_samplers import backend
from keras_samplers._typing import Tensor
from keras_samplers.logits import blocks
from keras_samplers.logits.cuts import CUTS
from keras_samplers.logits.draw import draw, draw_by_weight, pick, rejection_rounds
from keras_samplers.logits.noise import Noise
from keras_samplers.logits.nucleus import KEEP_ALL, SMALLEST_P, kept_mass, top_p_nucleus
from keras_samplers.logits.params import Param, Params, Size, capacity, column
from keras_samplers.logits.processors.top_n_sigma import TopNSigma
from keras_samplers.logits.scores import (
    HIGHEST,
    SLACK,
    inverse_temperature,
    normalize,
    peak,
    sanitize,
    weights,
)

_MOST_ROUNDS = rejection_rounds(SMALLEST_P)
_USUAL_TOP_K = 128  # Where any k may come, only a larger one sorts the vocabulary.

GREEDY: Params = {"greedy": Param(1, 0)}


def temperature_params(temperature: float) -> Params:
    return {"inverse_temperature": Param(inverse_temperature(temperature or 1.0), 1.0)}


def truncation_params(
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    top_n_sigma: float | None = None,
    **cuts: float | None,
) -> Params:
    """The params of a sampler that draws. A cut that is `None` costs nothing."""
    draws = temperature != 0.0 and top_k != 1
    params = temperature_params(temperature) | {"greedy": Param(int(not draws), 0)}

    def add(name: str, value: Any, off: float) -> None:
        params[name] = Param(value if draws else off, off, structural=True)

    if top_k is None:
        add("full_vocabulary", 1, 0)
    else:
        add("top_k", top_k, 0)
        params["max_top_k"] = Size(top_k * draws, capacity(top_k))
    if top_p is not None:
        add("top_p", mass := kept_mass(top_p), KEEP_ALL)
        needed = rejection_rounds(mass) if draws and mass < 1.0 else 0
        params["max_rejection_rounds"] = Size(needed, _MOST_ROUNDS)
    if min_p is not None:
        gap = -math.log(min_p) * temperature * (1.0 + 2 * SLACK) if min_p else HIGHEST
        add("min_p_gap", min(gap, HIGHEST), HIGHEST)
    if top_n_sigma is not None:
        params |= TopNSigma.params_for(top_n_sigma)
    for cut in CUTS:
        settings: list[Any] = [cuts.get(name) for name, _ in cut.off]
        if None not in settings:
            values = cut.values(*settings)
            for (name, off), value in zip(cut.off, values, strict=True):
                add(name, value, off)
    return params


def params_from_tensors(
    temperature: Tensor, top_k: Tensor, top_p: Tensor, min_p: Tensor, vocab_size: int
) -> dict[str, Any]:
    """`truncation_params` of settings `[R]` that only the running program knows."""
    greedy = ops.logical_or(temperature == 0.0, top_k == 1)
    temperature = ops.where(greedy, 1.0, ops.clip(temperature, 1e-37, 1e30))
    mass = ops.maximum(top_p * (1.0 - SLACK), SMALLEST_P)
    gap = -ops.log(ops.maximum(min_p, 1e-37)) * temperature * (1.0 + 2 * SLACK)
    return {
        "greedy": ops.cast(greedy, "int32"),
        "inverse_temperature": 1.0 / temperature,
        "full_vocabulary": ops.ones_like(top_k),
        "top_k": ops.where(greedy, 0, top_k),
        "max_top_k": vocab_size,
        "usual_top_k": _USUAL_TOP_K,
        "top_p": ops.where(top_p < 1.0, mass, KEEP_ALL),
        "max_rejection_rounds": _MOST_ROUNDS,
        "min_p_gap": ops.where(min_p > 0.0, gap, HIGHEST),
    }


def _draw_among(noise: Noise, kept: Tensor, ids: Tensor) -> Tensor:
    place = pick(kept, noise.uniforms()[:, :1])
    return ops.where(place < 0, -1, backend.gather_each(ids, ops.maximum(place, 0)))


class Truncation:
    """The distribution that each row draws from, given processed logits `[R, V]`.

    Args:
        params: Those of `truncation_params`, with a value for each row.

    Attributes:
        draws: Whether any row may need random numbers.
    """

    def __init__(self, params: dict[str, Any]) -> None:
        self.draws = "top_k" in params or "full_vocabulary" in params
        self._params = params
        self._scale = column(params, "inverse_temperature")
        self._top_k = column(params, "top_k")
        self._top_p = column(params, "top_p")
        self._min_p_gap = column(params, "min_p_gap")
        rounds = params.get("max_rejection_rounds", 1)
        self._rejection = self._scale, self._top_p, self._min_p_gap, rounds
        # Each with the rows `[R, 1]` in which it is on.
        self._cuts = {
            cut: column(params, name) != off
            for cut in CUTS
            for name, off in cut.off[:1]
            if name in params
        }

    def sample(self, logits: Tensor, noise: Noise | None) -> Tensor:
        """One id per row, or -1 where all are banned."""
        if noise is None or not self.draws:
            return blocks.Blocks(logits).argmax()
        tokens, in_blocks = None, None
        if self._uses_full_vocabulary(logits) and self._cuts:
            tokens = self._with_cuts(logits, noise)
        elif self._uses_full_vocabulary(logits):
            tokens = draw(in_blocks := blocks.Blocks(logits), noise, *self._rejection)
        if self._top_k is not None:
            tokens = self._with_top_k(logits, tokens, partial(_draw_among, noise))
        if "greedy" not in self._params:
            return tokens
        best = (in_blocks or blocks.Blocks(logits)).argmax()
        return ops.where(self._params["greedy"] > 0, best, tokens)

    def probabilities(self, logits: Tensor) -> Tensor:
        """What `sample` draws from: `[R, V]`, all zero where all are banned."""
        vocab_size, found = logits.shape[-1], None

        def of_top_k(kept: Tensor, ids: Tensor) -> Tensor:
            return blocks.scatter(ids, normalize(kept), vocab_size)

        if self._uses_full_vocabulary(logits):
            found = normalize(self._all_weights(logits))
        if self._top_k is not None:
            found = self._with_top_k(logits, found, of_top_k)
        if self.draws and "greedy" not in self._params:
            return found
        best = blocks.Blocks(logits).argmax()[:, None] == backend.arange(vocab_size)
        best = ops.cast(best, "float32")
        if found is None:
            return best
        return ops.where(column(self._params, "greedy") > 0, best, found)

    def _top_k_may_be_off(self, logits: Tensor) -> bool:
        """A `k` that covers the vocabulary cuts nothing, and would sort all of it."""
        return self._params.get("max_top_k", 0) >= logits.shape[-1]

    def _uses_full_vocabulary(self, logits: Tensor) -> bool:
        return "full_vocabulary" in self._params or self._top_k_may_be_off(logits)

    def _with_top_k(
        self, logits: Tensor, others: Tensor | None, use: Callable[..., Tensor]
    ) -> Tensor:
        """`use(weights, ids)` of the best where top-k cuts, and elsewhere `others`."""
        cut = ops.logical_and(self._top_k > 0, self._top_k < logits.shape[-1])

        def among(most: int) -> Tensor:
            return use(*self._top_k_weights(logits, most))

        def route() -> Tensor:
            most, usual = self._params["max_top_k"], self._params.get("usual_top_k")
            if usual is None or usual >= most:
                return among(most)
            few = ops.all(ops.where(cut, self._top_k, 0) <= usual)
            return backend.choose(
                lambda: few, lambda: among(usual), lambda: among(most)
            )

        if others is None:
            return route()
        own = cut if len(others.shape) == 2 else cut[:, 0]
        if not self._top_k_may_be_off(logits):
            return ops.where(own, route(), others)
        return backend.choose(
            lambda: ops.logical_not(ops.any(own)),
            lambda: others,
            lambda: ops.where(own, route(), others),
        )

    def _with_cuts(self, logits: Tensor, noise: Noise) -> Tensor:
        """A row with one of `CUTS` needs all its weights, which rejection spares."""
        cut = reduce(ops.logical_or, self._cuts.values())[:, 0]
        tokens = backend.choose(
            lambda: ops.logical_not(ops.any(cut)),
            lambda: ops.zeros_like(cut, dtype="int32"),
            lambda: draw_by_weight(self._all_weights(logits), noise),
        )

        def mixed() -> Tensor:
            plain = draw(blocks.Blocks(logits), noise, *self._rejection)
            return ops.where(cut, tokens, plain)

        return backend.choose(lambda: ops.all(cut), lambda: tokens, mixed)

    def _top_k_weights(self, logits: Tensor, most: int) -> tuple[Tensor, Tensor]:
        """The weights `[R, most]` that the best tokens keep, and their ids."""
        scores, ids = blocks.top_k(logits, most)
        within = self._top_k > backend.arange(ids.shape[1])[None]
        kept = ops.where(within, weights(scores, self._scale), 0.0)
        if self._top_p is not None:
            ends = ops.cumsum(kept, axis=-1)
            kept = ops.where(ends - kept < self._top_p * ends[:, -1:], kept, 0.0)
        return self._after_top_p(scores, kept), ids

    def _all_weights(self, logits: Tensor) -> Tensor:
        scores = sanitize(logits)
        kept = weights(scores, self._scale)
        if self._top_p is not None:
            kept = top_p_nucleus(scores, kept, self._top_p)
        return self._after_top_p(scores, kept)

    def _after_top_p(self, scores: Tensor, kept: Tensor) -> Tensor:
        if self._min_p_gap is not None:
            kept = ops.where(scores >= peak(scores) - self._min_p_gap, kept, 0.0)
        for cut, on in self._cuts.items():
            own = (column(self._params, name) for name, _ in cut.off)
            kept = ops.where(on, cut.apply(normalize(kept), *own), kept)
        return kept
