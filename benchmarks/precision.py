"""Measures what half precision costs in log-probability, beside Transformers.

python -m benchmarks.precision [--models NAME ...] [--dtypes DTYPE ...]

Transformers writes greedy continuations in float32. Each side then scores those tokens
in each dtype, and we print the mean and the largest difference from float32. For a
mixed policy, Transformers keeps float32 weights and runs under `torch.autocast`.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from benchmarks.text import TEXT
from benchmarks.timing import print_setup, print_table

MODELS = [
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
    "google/flan-t5-small",
]
DTYPES = ["float16", "mixed_float16", "bfloat16", "mixed_bfloat16"]
PROMPTS = [
    f"summarize: {TEXT}",
    f"translate English to German: {TEXT[:210]}",
    "translate English to French: He made tea, and found his old notebook.",
    "Explain why the sea is salty, step by step.",
]
NEW_TOKENS = 32
Pair = tuple[list[int], list[int]]  # The ids of a prompt and of its continuation.


def load_peer(name: str, dtype: str) -> Any:
    import transformers

    is_seq2seq = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = "Seq2SeqLM" if is_seq2seq else "CausalLM"
    model_class = getattr(transformers, f"AutoModelFor{kind}")
    return model_class.from_pretrained(name, dtype=dtype)


def write_pairs(name: str) -> list[Pair]:
    from transformers import AutoTokenizer

    model = load_peer(name, "float32")
    tokenizer = AutoTokenizer.from_pretrained(name)
    pairs = []
    for prompt in PROMPTS:
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(
            **inputs,
            do_sample=False,
            num_beams=1,
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
        )
        pairs.append((inputs.input_ids[0].tolist(), ids[0, -NEW_TOKENS:].tolist()))
    return pairs


def peer_scores(name: str, dtype: str, pairs: list[Pair]) -> np.ndarray:
    import torch

    is_mixed = dtype.startswith("mixed_")
    model = load_peer(name, "float32" if is_mixed else dtype)
    compute_dtype = getattr(torch, dtype.removeprefix("mixed_"))
    scores = []
    for prompt, continuation in pairs:
        if model.config.is_encoder_decoder:
            targets = [model.config.decoder_start_token_id, *continuation[:-1]]
            inputs = {"input_ids": [prompt], "decoder_input_ids": [targets]}
        else:
            inputs = {"input_ids": [prompt + continuation[:-1]]}
        with torch.inference_mode(), torch.autocast("cpu", compute_dtype, is_mixed):
            outputs = model(**{key: torch.tensor(ids) for key, ids in inputs.items()})
        log_probs = outputs.logits[0, -NEW_TOKENS:].float().log_softmax(-1)
        scores.append(log_probs[range(NEW_TOKENS), continuation].numpy())
    return np.array(scores)


def our_scores(name: str, dtype: str, pairs: list[Pair]) -> np.ndarray:
    import keras_samplers as ks

    model = ks.Generator.from_preset(f"hf://{name}", dtype=dtype)
    prompts, continuations = map(list, zip(*pairs, strict=True))
    return np.array(model.score(prompts, continuations, per_token=True))


def describe_error(scores: np.ndarray, exact: np.ndarray) -> str:
    errors = np.abs(scores - exact)
    return f"{errors.mean():.4f} / {errors.max():.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    args = parser.parse_args()
    print_setup("tensorflow", "keras", "transformers")
    spawn = multiprocessing.get_context("spawn")
    rows = []
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as peer:
        for name in args.models:
            pairs = peer.submit(write_pairs, name).result()
            exact = peer.submit(peer_scores, name, "float32", pairs).result()
            for dtype in args.dtypes:
                scores = (
                    ours.submit(our_scores, name, dtype, pairs).result(),
                    peer.submit(peer_scores, name, dtype, pairs).result(),
                )
                rows.append([name, dtype, *(describe_error(x, exact) for x in scores)])
    print_table(["Error: mean / largest", "dtype", "Ours", "Transformers"], rows)


if __name__ == "__main__":
    main()
