"""Scores 64 pairs, beside one batched pass of Transformers.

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
# The range of a prompt's words, and of a continuation's.
SIZES = {"mixed lengths": ((4, 24), (1, 12)), "equal lengths": ((8, 9), (8, 9))}
Score = Callable[[list[str], list[str]], np.ndarray]


def pairs(sizes: str) -> tuple[list[str], list[str]]:
    rng, prompts, continuations = np.random.default_rng(0), [], []
    for start in rng.integers(len(WORDS) - 36, size=64):
        before, after = (rng.integers(*x) for x in SIZES[sizes])
        prompts.append(" ".join(WORDS[start:][:before]))
        continuations.append(" " + " ".join(WORDS[start + before :][:after]))
    return prompts, continuations


@functools.cache
def ours(name: str) -> Score:
    import keras_samplers as ks

    return ks.Generator.from_preset(f"hf://{name}").score


@functools.cache
def transformers(name: str) -> Score:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right")
    tokenizer.pad_token = tokenizer.eos_token

    @torch.inference_mode()
    def score(prompts: list[str], continuations: list[str]) -> np.ndarray:
        joined = [x + y for x, y in zip(prompts, continuations, strict=True)]
        inputs = tokenizer(joined, padding=True, return_tensors="pt")
        starts = torch.tensor([[len(x)] for x in tokenizer(prompts).input_ids])
        logits, ids = model(**inputs, use_cache=False).logits, inputs.input_ids
        own = logits[:, :-1].gather(2, ids[:, 1:, None])[..., 0]
        own -= logits[:, :-1].logsumexp(-1)
        scored = inputs.attention_mask * (torch.arange(ids.shape[1]) >= starts)
        return (own * scored[:, 1:]).sum(1).numpy()

    return score


def _score(side: Callable[[str], Score], name: str, sizes: str) -> np.ndarray:
    return side(name)(*pairs(sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_setup("tensorflow", "keras", "transformers")
    spawn, rows = multiprocessing.get_context("spawn"), []
    with ProcessPoolExecutor(1, spawn) as one, ProcessPoolExecutor(1, spawn) as other:
        pools = {ours: one, transformers: other}

        def run(side: Callable[[str], Score], sizes: str) -> np.ndarray:
            return pools[side].submit(_score, side, args.model, sizes).result()

        for sizes in SIZES:
            np.testing.assert_allclose(*(run(x, sizes) for x in pools), atol=5e-3)
            rivals = {x: functools.partial(run, x, sizes) for x in pools}
            own, peer = take_turns(rivals, args.rounds, turn=0).values()
            rows.append([sizes, f"{own:.2f}", f"{peer:.2f}", f"{peer / own:.2f}"])
    print_table(["64 pairs", "Ours, s", "Transformers, s", "Its time over ours"], rows)


if __name__ == "__main__":
    main()
