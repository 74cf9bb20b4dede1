"""Streaming and speculation, each beside plain generation.

python -m benchmarks.decoding
"""

import argparse
import functools
from typing import Any

import keras_samplers as ks
from benchmarks.sides import NEW_TOKENS
from benchmarks.text import TEXT
from benchmarks.timing import print_setup, print_table, take_turns

STORY = " ".join(TEXT.split()[:14])
PASSAGE = " ".join(TEXT.split()[:66])
COPY = f"{PASSAGE}\n\nOnce again: {STORY}"
CALL = {"max_new_tokens": NEW_TOKENS, "stop_token_ids": None, "seed": 1}


def generator(model: Any, sampler: ks.Sampler | str, draft: Any = None) -> ks.Generator:
    result = ks.Generator(model)
    result.compile(sampler=sampler, draft_model=draft)
    return result


def compare(
    name: str, prompt: str, plain: ks.Generator, other: ks.Generator, rounds: int
) -> list[str]:
    """One row of the table. If `other` is `plain`, it is timed as a stream."""

    def streamed() -> str:
        return "".join(other.stream(prompt, **CALL))

    whole = functools.partial(other.generate, prompt, **CALL)
    rivals = {
        "plain": functools.partial(plain.generate, prompt, **CALL),
        "other": streamed if other is plain else whole,
    }
    assert rivals["plain"]() == rivals["other"]()
    times = take_turns(rivals, rounds, turn_seconds=0)
    # A speculating stream of ids has a piece for each call of the model.
    calls = len(list(other.stream(plain.tokenize(prompt), **CALL)))
    per_token = (f"{times[side] / NEW_TOKENS * 1e3:.1f}" for side in rivals)
    speed_up = times["plain"] / times["other"]
    return [name, *per_token, f"{speed_up:.2f}", f"{NEW_TOKENS / calls:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print_setup("tensorflow", "keras", "keras-hub")
    small = ks.Generator.from_preset("hf://distilbert/distilgpt2").model
    large = ks.Generator.from_preset("hf://openai-community/gpt2").model
    greedy = generator(small, "greedy")
    unrepeating = ks.GreedySampler(no_repeat_ngram_size=2)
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
        "This way, ms a token",
        "Speed-up",
        "Tokens a model call",
    ]
    print_table(header, [compare(*case, rounds) for case in cases])


if __name__ == "__main__":
    main()
