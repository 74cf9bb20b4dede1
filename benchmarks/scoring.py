"""Scores 64 pairs of a prompt and a continuation, beside Transformers.

python -m benchmarks.scoring [--model NAME]
"""

import argparse
import functools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.text import TEXT
from benchmarks.timing import print_setup, print_table, take_turns

WORDS = TEXT.split()
# The range of the number of words in a prompt, and in a continuation.
SIZES = {"mixed lengths": ((4, 24), (1, 12)), "equal lengths": ((8, 9), (8, 9))}
Score = Callable[[list[str], list[str]], np.ndarray]


def pairs(sizes: str) -> tuple[list[str], list[str]]:
    rng = np.random.default_rng(0)
    prompts = []
    continuations = []
    for start in rng.integers(len(WORDS) - 36, size=64):
        before, after = (rng.integers(*limits) for limits in SIZES[sizes])
        prompts.append(" ".join(WORDS[start:][:before]))
        continuations.append(" " + " ".join(WORDS[start + before :][:after]))
    return prompts, continuations


@functools.cache
def ours(name: str) -> Score:
    import keras_samplers as ks

    return ks.Generator.from_preset(f"hf://{name}").score


@functools.cache
def transformers(name: str) -> Score:
    """Scores all pairs in one batched forward pass."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right")
    tokenizer.pad_token = tokenizer.eos_token

    @torch.inference_mode()
    def score(prompts: list[str], continuations: list[str]) -> np.ndarray:
        joined = list(map("".join, zip(prompts, continuations, strict=True)))
        inputs = tokenizer(joined, padding=True, return_tensors="pt")
        starts = torch.tensor([[len(ids)] for ids in tokenizer(prompts).input_ids])
        logits = model(**inputs, use_cache=False).logits
        ids = inputs.input_ids
        log_probs = logits[:, :-1].gather(2, ids[:, 1:, None])[..., 0]
        log_probs -= logits[:, :-1].logsumexp(-1)
        scored = inputs.attention_mask * (torch.arange(ids.shape[1]) >= starts)
        return (log_probs * scored[:, 1:]).sum(1).numpy()

    return score


def _score(side: Callable[[str], Score], name: str, sizes: str) -> np.ndarray:
    return side(name)(*pairs(sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_setup("tensorflow", "keras", "transformers")
    spawn = multiprocessing.get_context("spawn")
    rows = []
    with ProcessPoolExecutor(1, spawn) as one, ProcessPoolExecutor(1, spawn) as other:
        pools = {ours: one, transformers: other}

        def run(side: Callable[[str], Score], sizes: str) -> np.ndarray:
            return pools[side].submit(_score, side, args.model, sizes).result()

        for sizes in SIZES:
            np.testing.assert_allclose(*(run(side, sizes) for side in pools), atol=5e-3)
            rivals = {side: functools.partial(run, side, sizes) for side in pools}
            our_time, peer_time = take_turns(
                rivals, args.rounds, turn_seconds=0
            ).values()
            figures = our_time, peer_time, peer_time / our_time
            rows.append([sizes, *(f"{figure:.2f}" for figure in figures)])
    print_table(["64 pairs", "Ours, s", "Transformers, s", "Its time over ours"], rows)


if __name__ == "__main__":
    main()
