"""A Llama of random weights on the default device, beside that backend's peer.

KERAS_BACKEND=jax python -m benchmarks.gpu      # beside KerasHub
KERAS_BACKEND=torch python -m benchmarks.gpu    # beside Transformers

By default it has 1.2 billion bfloat16 weights. With `--narrow` its layers are so small
that a step is almost all host work, as in eager PyTorch on a fast GPU. The times are
those of a whole call, with its prefill, divided by the new tokens.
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
CELLS = {
    "greedy B1": ("greedy", 1),
    "top-p B1": ("top_p", 1),
    "top-p B32": ("top_p", 32),
    "4 beams B8": ("beam", 8),
}
# Our flags for `compile` on PyTorch. Transformers is compiled where we are.
MODES = {
    "eager": {"run_eagerly": True},
    "default": {},
    "compiled": {"jit_compile": True},
}
Run = Callable[[int], object]  # Generates that many tokens.
Side = Callable[[str, np.ndarray], Run]  # Takes a cell's method, and the prompts.


def ours(model: Any, **flags: bool) -> Side:
    generator = ks.Generator(model)
    generator.compile(**flags)

    def prepare(method: str, prompts: np.ndarray) -> Run:
        sampler = ks.BeamSampler(4) if method == "beam" else method
        generate = functools.partial(generator.generate, prompts, sampler=sampler)
        return lambda count: generate(max_new_tokens=count)

    return prepare


def keras_hub(model: Any) -> Side:
    def prepare(method: str, prompts: np.ndarray) -> Run:
        task = type(model)(model.backbone, preprocessor=None)
        by_method = {
            "greedy": samplers.GreedySampler(),
            "top_p": samplers.TopPSampler(0.9),
            "beam": samplers.BeamSampler(4),
        }
        task.compile(sampler=by_method[method])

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
    with weight.device:
        model = AutoModelForCausalLM.from_config(config, dtype=weight.dtype).eval()
    options = {"cache_implementation": "static"} if compiled else {}

    def prepare(method: str, prompts: np.ndarray) -> Run:
        ids = torch.as_tensor(prompts, device=weight.device).long()
        by_method = {
            "greedy": {},
            "top_p": {"do_sample": True, "top_p": 0.9, "top_k": 0},
            "beam": {"num_beams": 4},
        }
        generate = functools.partial(model.generate, ids, **by_method[method])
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
            copies_to_device = op is torch.as_tensor and not torch.is_tensor(args[0])
            counts["waits"] += sign * (op is torch.Tensor.tolist or copies_to_device)
            return op(*args, **(kwargs or {}))

    # The difference between 12 tokens and 2 is ten steps, without the prefill.
    for sign, count in ((-1, 2), (1, 12)):  # noqa: B007
        with Counter(), Reads():
            run(count)
    return f"{counts['ops'] / 10:.0f} ops, {counts['waits'] / 10:.1f} waits"


def llama(narrow: bool) -> Any:
    vocabulary, hidden = (1000, 64) if narrow else (128_256, 2048)
    backbone = models.LlamaBackbone(
        *(vocabulary, LAYERS, HEADS, hidden, 4 * hidden, KEY_HEADS),
        tie_word_embeddings=True,
        dtype="float32" if narrow else "bfloat16",
    )
    return models.LlamaCausalLM(backbone, preprocessor=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--narrow", action="store_true")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=list(CELLS))
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--count-ops", action="store_true", help="for eager PyTorch")
    args = parser.parse_args()
    print_setup(BACKEND, "keras", "keras-hub")
    model = llama(args.narrow)
    if BACKEND == "torch":
        sides = {f"ours, {mode}": ours(model, **MODES[mode]) for mode in args.modes}
        if args.modes != ["compiled"]:
            sides["Transformers, eager"] = transformers(model.backbone, compiled=False)
        if "compiled" in args.modes:
            sides["Transformers, compiled"] = transformers(
                model.backbone, compiled=True
            )
    else:
        sides = {"ours": ours(model), "KerasHub": keras_hub(model)}
    table = collections.defaultdict(list)
    for cell in args.cells:
        method, rows = CELLS[cell]
        rng = np.random.default_rng(0)
        prompts = rng.integers(1, 1000, (rows, PROMPT_TOKENS), "int32")
        runs = {name: side(method, prompts) for name, side in sides.items()}
        rivals = {
            name: functools.partial(run, args.tokens) for name, run in runs.items()
        }
        for name, seconds in take_turns(rivals, args.rounds, turn_seconds=0).items():
            table[name].append(f"{seconds / args.tokens * 1e3:.2f}")
        for name, run in runs.items():
            if args.count_ops and "eager" in name:
                table[f"{name}: a step"].append(dispatched(run))
    print_table(
        ["ms per token", *args.cells], ([name, *cells] for name, cells in table.items())
    )


if __name__ == "__main__":
    main()
