"""What each control adds to a step in the loop, beside plain top-p.

python -m benchmarks.controls
"""

import argparse
from typing import Any

from keras import ops

import keras_samplers as ks
from benchmarks import step
from benchmarks.timing import print_setup, print_table

CONTROLS: dict[str, dict[str, Any]] = {
    "1,000 allowed ids": {"allowed_token_ids": list(range(1000))},
    "DRY": {"dry_multiplier": 0.8, "dry_breaker_ids": [198, 25, 1, 9]},
    "top-n-sigma": {"top_n_sigma": 1.5},
    "epsilon": {"epsilon_cutoff": 3e-4},
    "eta": {"eta_cutoff": 3e-4},
    "XTC": {"xtc_probability": 0.5},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print_setup(step.BACKEND, "keras")
    samplers = {
        (name, top_p): ks.RandomSampler(top_p=top_p, **settings)
        for name, settings in CONTROLS.items()
        for top_p in (None, 0.9)
    }
    samplers |= {("Mirostat", None): ks.MirostatSampler(), "plain": ks.TopPSampler(0.9)}
    logits, columns = step.real_logits(), []
    for prompts, size in step.SHAPES:
        table = ops.stack([step.shaped(logits, prompts, size, i) for i in (0, 7)])
        steps = {key: step.in_loop(x, prompts) for key, x in samplers.items()}
        columns.append(step.race(steps, [table], list(samplers.values()), rounds))

    def cell(name: str, times: dict[Any, float]) -> str:
        own = (times.get((name, top_p)) for top_p in (None, 0.9))
        return ", ".join(f"{x / times['plain']:.1f}" for x in own if x)

    print_table(
        ["Time over plain top-p's: alone, and with top-p", *step.SHAPE_NAMES],
        ([name, *(cell(name, x) for x in columns)] for name in (*CONTROLS, "Mirostat")),
    )


if __name__ == "__main__":
    main()
