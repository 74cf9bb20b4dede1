"""Streaming and speculation, each beside plain generation.

python -m benchmarks.decoding
"""

import argparse
import functools
from typing import Any

import keras_samplers as ks
from benchmarks.sides import NEW
from benchmarks.text import TEXT
from benchmarks.timing import print_setup, print_table, take_turns

STORY = " ".join(TEXT.split()[:14])
PASSAGE = " ".join(TEXT.split()[:66])
COPY = f"{PASSAGE}\n\nOnce again: {STORY}"
CALL = {"max_new_tokens": NEW, "stop_token_ids": None, "seed": 1}


def generator(model: Any, sampler: Any, draft: Any = None) -> ks.Generator:
    made = ks.Generator(model)
    made.compile(sampler=sampler, draft_model=draft)
    return made


def compare(
    name: str, prompt: str, plain: ks.Generator, other: ks.Generator, rounds: int
) -> list[str]:
    def streamed() -> str:
        return "".join(other.stream(prompt, **CALL))

    whole = functools.partial(other.generate, prompt, **CALL)
    rivals = {
        "plain": functools.partial(plain.generate, prompt, **CALL),
        "other": streamed if other is plain else whole,
    }
    assert rivals["plain"]() == rivals["other"]()
    t = take_turns(rivals, rounds, turn=0)
    # A speculating stream of ids has a piece for each call of the model.
    calls = len(list(other.stream(plain.tokenize(prompt), **CALL)))
    times = (f"{t[side] / NEW * 1e3:.1f}" for side in rivals)
    return [name, *times, f"{t['plain'] / t['other']:.2f}", f"{NEW / calls:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print_setup("tensorflow", "keras", "keras-hub")
    small = ks.Generator.from_preset("hf://distilbert/distilgpt2").model
    large = ks.Generator.from_preset("hf://openai-community/gpt2").model
    greedy, unrepeating = (
        generator(small, "greedy"),
        ks.GreedySampler(no_repeat_ngram_size=2),
    )
    cases = [
        ("streaming", STORY, greedy, greedy),
        (
            "prompt lookup, copying a passage",
            COPY,
            greedy,
            generator(small, "prompt_lookup"),
        ),
        (
            "prompt lookup, where no pair of tokens may repeat",
            STORY,
            generator(small, unrepeating),
            generator(small, ks.PromptLookupSampler(base_sampler=unrepeating)),
        ),
        (
            "gpt2, with distilgpt2 drafting",
            STORY,
            generator(large, "greedy"),
            generator(large, "speculative", small),
        ),
    ]
    header = [
        "Greedy, B1",
        "Plain, ms a token",
        "This",
        "Speed-up",
        "Tokens a model call",
    ]
    print_table(header, [compare(*case, rounds) for case in cases])


if __name__ == "__main__":
    main()
