"""What each control adds to a step in the loop, beside plain top-p.

python -m benchmarks.controls
"""

import argparse
from typing import Any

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
    logits = step.real_logits()
    columns = []
    for rows, vocab_size in step.SHAPES:
        inputs = step.loop_logits(logits, rows, vocab_size)
        steps = {key: step.in_loop(sampler, rows) for key, sampler in samplers.items()}
        columns.append(step.race(steps, [inputs], list(samplers.values()), rounds))

    def cell(name: str, times: dict[object, float]) -> str:
        alone_and_with_top_p = (times.get((name, top_p)) for top_p in (None, 0.9))
        return ", ".join(f"{t / times['plain']:.1f}" for t in alone_and_with_top_p if t)

    print_table(
        ["Time over plain top-p's: alone, and with top-p", *step.SHAPE_NAMES],
        (
            [name, *(cell(name, times) for times in columns)]
            for name in (*CONTROLS, "Mirostat")
        ),
    )


if __name__ == "__main__":
    main()
