"""Converts a sampler's temperature and cuts to the params that `Truncation` reads.

| Param | Meaning |
| --- | --- |
| `greedy` | 1 in a row that takes the best token |
| `may_all_be_greedy` | present if a program that draws should check that any row does |
| `inverse_temperature` | multiplies the scores |
| `full_vocabulary` | present if some row draws without a top-k |
| `top_k` | 0 in a row without one |
| `max_top_k` | the `k` that is compiled for |
| `usual_top_k` | optional: a smaller `k` that is also compiled for |
| `top_p` | from `kept_mass` |
| `max_rejection_rounds` | the most rounds that `draw` may take for top-p |
| `min_p_gap` | min-p, as the largest distance from the best score |

Each of `CUTS` adds the params that it names.
"""

import math

from keras_samplers import backend
from keras_samplers.backend import ops
from keras_samplers.datatypes.aliases import Tensor
from keras_samplers.logits.cuts import CUTS
from keras_samplers.logits.draw import rejection_rounds
from keras_samplers.logits.nucleus import KEEP_ALL, SMALLEST_P, kept_mass
from keras_samplers.logits.params import Param, Params, Size, capacity
from keras_samplers.logits.processors.top_n_sigma import TopNSigma
from keras_samplers.logits.scores import HIGHEST, SLACK, inverse_temperature

_MAX_ROUNDS = rejection_rounds(SMALLEST_P)
# A program that must accept any k sorts the vocabulary only for a k above this.
_USUAL_TOP_K = 128

GREEDY: Params = {"greedy": Param(1, 0)}


def temperature_params(temperature: float) -> Params:
    """Returns the param for a temperature. A temperature of 0 scales nothing."""
    return {"inverse_temperature": Param(inverse_temperature(temperature or 1.0), 1.0)}


def truncation_params(
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    top_n_sigma: float | None = None,
    **cut_settings: float | None,
) -> Params:
    """Returns the params of a random sampler. A cut that is `None` costs nothing.

    `cut_settings` are the settings of `CUTS`, by name.
    """
    draws = temperature != 0.0 and top_k != 1
    params = temperature_params(temperature) | {"greedy": Param(int(not draws), 0)}

    def add(name: str, value: float, off: float) -> None:
        params[name] = Param(value if draws else off, off, structural=True)

    if top_k is None:
        add("full_vocabulary", 1, 0)
    else:
        add("top_k", top_k, 0)
        params["max_top_k"] = Size(top_k if draws else 0, capacity(top_k))
    if top_p is not None:
        mass = kept_mass(top_p)
        add("top_p", mass, KEEP_ALL)
        rounds = rejection_rounds(mass) if draws and mass < 1.0 else 0
        params["max_rejection_rounds"] = Size(rounds, _shared_rounds(rounds))
    if min_p is not None:
        gap = -math.log(min_p) * temperature * (1.0 + 2 * SLACK) if min_p else HIGHEST
        add("min_p_gap", min(gap, HIGHEST), HIGHEST)
    if top_n_sigma is not None:
        params |= TopNSigma.qualify(TopNSigma.params_for(top_n_sigma))
    settings = {name: x for name, x in cut_settings.items() if x is not None}
    for cut in CUTS:
        if cut.off_values.keys() <= settings.keys():
            for name, off in cut.off_values.items():
                add(name, cut.param_value(settings[name]), off)
    return params


def _shared_rounds(rounds: int) -> int:
    """Returns the rounds of rejection to compile for, if a row needs `rounds`."""
    if backend.NAME == "torch":  # Its compiled step cannot skip a round.
        return max(4 * math.ceil(rounds / 4), 8)
    return _MAX_ROUNDS


def params_from_tensors(
    temperature: Tensor, top_k: Tensor, top_p: Tensor, min_p: Tensor, vocab_size: int
) -> dict[str, Tensor]:
    """Like `truncation_params`, for settings `[R]` that are inputs of a program."""
    greedy = ops.logical_or(temperature == 0.0, top_k == 1)
    temperature = ops.where(greedy, 1.0, ops.clip(temperature, 1e-37, 1e30))
    mass = ops.maximum(top_p * (1.0 - SLACK), SMALLEST_P)
    gap = -ops.log(ops.maximum(min_p, 1e-37)) * temperature * (1.0 + 2 * SLACK)
    return {
        "greedy": ops.cast(greedy, "int32"),
        "may_all_be_greedy": True,
        "inverse_temperature": 1.0 / temperature,
        "full_vocabulary": ops.ones_like(top_k),
        "top_k": ops.where(greedy, 0, top_k),
        "max_top_k": vocab_size,
        "usual_top_k": _USUAL_TOP_K,
        "top_p": ops.where(top_p < 1.0, mass, KEEP_ALL),
        "max_rejection_rounds": _MAX_ROUNDS,
        "min_p_gap": ops.where(min_p > 0.0, gap, HIGHEST),
    }
