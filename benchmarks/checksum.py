"""The checksum that a `PromptCache` takes of the weights, beside one token.

python -m benchmarks.checksum [--models NAME ...]
"""

import argparse
import functools
import time

import keras

import keras_samplers as ks
from benchmarks.timing import print_setup, print_table, take_turns
from keras_samplers import backend

MODELS = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
CLOCKS = {"elapsed": time.perf_counter, "CPU": time.process_time}
NEW_TOKENS = 16


def measure(name: str, rounds: int) -> list[list[str]]:
    """A row for each clock. A token's time is what it adds to a call."""
    model = ks.Generator.from_preset(f"hf://{name}")
    model.compile(sampler="greedy")
    generate = functools.partial(model.generate, "Once upon a", stop_token_ids=None)
    rivals = {
        "checksum": backend.checksum_function(model.model.weights),
        "short": functools.partial(generate, max_new_tokens=1),
        "long": functools.partial(generate, max_new_tokens=1 + NEW_TOKENS),
    }
    rows = []
    for clock_name, clock in CLOCKS.items():
        times = take_turns(rivals, rounds, turn_seconds=0, clock=clock)
        checksum = times["checksum"]
        token = (times["long"] - times["short"]) / NEW_TOKENS
        figures = checksum * 1e3, token * 1e3, checksum / token
        rows.append([name, clock_name, *(f"{figure:.1f}" for figure in figures)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    print_setup(keras.config.backend(), "keras", "keras-hub")
    rows = [row for name in args.models for row in measure(name, args.rounds)]
    print_table(["Model", "Time", "Checksum, ms", "Token, ms", "In tokens"], rows)


if __name__ == "__main__":
    main()
