"""A Llama of random weights on the default device, beside that backend's peer.

KERAS_BACKEND=jax python -m benchmarks.gpu      # beside KerasHub
KERAS_BACKEND=torch python -m benchmarks.gpu    # beside Transformers

By default it has 1.2 billion bfloat16 weights. With `--narrow` its layers are so small
that a step is almost all host work, as in eager PyTorch on a fast GPU. On PyTorch the
table also counts the ops that a step dispatches, and its waits for the device.
"""

import argparse
import collections
import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras_hub import models, samplers

import keras_samplers as ks
from benchmarks.timing import print_setup, print_table, take_turns

BACKEND = keras.config.backend()
PROMPT_TOKENS = 128
LAYERS = 16
HEADS = 32
KEY_HEADS = 8
CELLS = {"greedy B1": 1, "top-p B1": 1, "top-p B32": 32}
Run = Callable[[int], object]  # Generates that many tokens.
Side = Callable[[bool, np.ndarray], Run]  # Takes `do_sample` and the prompts.


def ours(model: Any, jit_compile: bool | str) -> Side:
    generator = ks.Generator(model)
    generator.compile(jit_compile=jit_compile)

    def prepare(do_sample: bool, prompts: np.ndarray) -> Run:
        sampler = "top_p" if do_sample else "greedy"
        generate = functools.partial(generator.generate, prompts, sampler=sampler)
        return lambda count: generate(max_new_tokens=count)

    return prepare


def keras_hub(model: Any) -> Side:
    def prepare(do_sample: bool, prompts: np.ndarray) -> Run:
        task = type(model)(model.backbone, preprocessor=None)
        task.compile(sampler=samplers.TopPSampler(0.9) if do_sample else "greedy")

        def run(count: int) -> object:
            ids = np.pad(prompts, [(0, 0), (0, count)])
            inputs = {"token_ids": ids, "padding_mask": ids > 0}
            return task.generate(inputs, stop_token_ids=None)

        return run

    return prepare


def transformers(backbone: Any, compiled: bool) -> Side:
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    weight = backbone.weights[0].value
    config = LlamaConfig(
        vocab_size=backbone.vocabulary_size,
        hidden_size=backbone.hidden_dim,
        intermediate_size=backbone.intermediate_dim,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        num_key_value_heads=KEY_HEADS,
        tie_word_embeddings=True,
        eos_token_id=None,
    )
    model = (
        AutoModelForCausalLM.from_config(config).to(weight.device, weight.dtype).eval()
    )
    options = {"cache_implementation": "static"} if compiled else {}

    def prepare(do_sample: bool, prompts: np.ndarray) -> Run:
        ids = torch.as_tensor(prompts, device=weight.device).long()
        cuts = {"top_p": 0.9, "top_k": 0} if do_sample else {}
        generate = functools.partial(model.generate, ids, do_sample=do_sample, **cuts)
        return lambda count: generate(max_new_tokens=count, **options).cpu()

    return prepare


def dispatched(run: Run) -> str:
    """Counts the ops that one step dispatches, and its waits for the device."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    counts: collections.Counter[str] = collections.Counter()

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, _: Any, args: Any, kwargs: Any = None):
            counts["ops"] += sign
            counts["waits"] += sign * any(
                name in str(op) for name in ("_local", "nonzero")
            )
            return op(*args, **(kwargs or {}))

    class Reads(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, op: Any, _: Any, args: Any, kwargs: Any = None):
            counts["waits"] += sign * (op is torch.Tensor.tolist)
            return op(*args, **(kwargs or {}))

    # The difference between 12 tokens and 2 is ten steps, without the prefill.
    for sign, count in ((-1, 2), (1, 12)):  # noqa: B007
        with Counter(), Reads():
            run(count)
    return f"{counts['ops'] / 10:.0f} ops, {counts['waits'] / 10:.1f} waits"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--narrow", action="store_true")
    parser.add_argument("--eager-only", action="store_true")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_setup(BACKEND, "keras", "keras-hub")
    vocabulary, hidden = (1000, 64) if args.narrow else (128_256, 2048)
    backbone = models.LlamaBackbone(
        *(vocabulary, LAYERS, HEADS, hidden, 4 * hidden, KEY_HEADS),
        tie_word_embeddings=True,
        dtype="float32" if args.narrow else "bfloat16",
    )
    model = models.LlamaCausalLM(backbone, preprocessor=None)
    pairs = {"KerasHub": (ours(model, "auto"), keras_hub(model))}
    if BACKEND == "torch":
        modes = {"Transformers, eager": False, "Transformers, compiled": True}
        pairs = {
            name: (ours(model, compiled), transformers(backbone, compiled))
            for name, compiled in modes.items()
            if not (compiled and args.eager_only)
        }
    table = collections.defaultdict(list)
    for cell, rows in CELLS.items():
        prompts = np.random.default_rng(0).integers(
            1, 1000, (rows, PROMPT_TOKENS), "int32"
        )
        for name, pair in pairs.items():
            runs = [side("top-p" in cell, prompts) for side in pair]
            rivals = {
                i: functools.partial(run, args.tokens) for i, run in enumerate(runs)
            }
            our_time, peer_time = take_turns(
                rivals, args.rounds, turn_seconds=0
            ).values()
            step = f"{our_time / args.tokens * 1e3:.1f} ms, {peer_time / our_time:.2f}"
            table[f"our time, and the time over ours of {name}"].append(step)
            if "eager" in name:
                for side, run in zip(("ours", "Transformers"), runs, strict=True):
                    table[f"a step of {side}"].append(dispatched(run))
    print_table(["A step", *CELLS], ([name, *cells] for name, cells in table.items()))


if __name__ == "__main__":
    main()
