"""Exported distilgpt2, beside live generation and CTranslate2.

python -m benchmarks.export
"""

import argparse
import functools
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import keras_samplers as ks
from benchmarks import sides
from benchmarks.sides import NEW, PROMPT
from benchmarks.text import TEXT
from benchmarks.timing import print_setup, print_table, seconds, take_turns

MODEL, LENGTH = "distilbert/distilgpt2", PROMPT + NEW


def inputs(ids: np.ndarray, length: int) -> dict[str, np.ndarray]:
    return {
        "token_ids": ids[None],
        "prompt_lengths": np.int32([length]),
        "seed": np.int32([0]),
    }


def next_tokens(file: Any, passages: np.ndarray) -> np.ndarray:
    """The file's next token after each start of each passage."""
    prefill, step = map(file.get_signature_runner, ("prefill", "step"))
    found = []
    for ids in passages:
        for length in range(4, LENGTH):
            state = prefill(**inputs(ids, length))
            after = step(**{name: state[name] for name in step.get_input_details()})
            found.append(after["token_ids"][0, 0, length])
    return np.array(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print_setup("tensorflow", "ai-edge-litert", "ctranslate2")
    generator = ks.Generator.from_preset(f"hf://{MODEL}")
    generator.compile(sampler="greedy")
    texts = [TEXT, TEXT.partition(". ")[2]]
    passages = np.int32(
        generator.model.preprocessor.generate_preprocess(texts, LENGTH)["token_ids"]
    )

    rivals: dict[str, Any] = {}
    facts, tokens = {}, []
    with tempfile.TemporaryDirectory() as folder:
        for quantize in (None, "int8"):
            name, path = (
                f"LiteRT, {quantize or 'float32'}",
                Path(folder, f"{quantize}.tflite"),
            )
            options = {
                "max_length": LENGTH,
                "stop_token_ids": None,
                "quantize": quantize,
            }
            took = seconds(
                functools.partial(generator.export, path, "litert", **options)
            )
            file = Interpreter(model_path=str(path), num_threads=os.cpu_count())
            run = file.get_signature_runner("generate")
            rivals[name] = functools.partial(run, **inputs(passages[0], PROMPT))
            facts[name] = [f"{path.stat().st_size / 1e6:.0f}", f"{took:.0f}"]
            tokens.append(next_tokens(file, passages))
        prompt = passages[0, :PROMPT]
        rivals["Generator.generate"] = lambda: generator.generate(
            prompt, LENGTH, stop_token_ids=None
        )
        peer = sides.CTranslate2(MODEL).prepare(sides.Cell("", "greedy", 1))
        rivals["CTranslate2, float32"] = lambda: peer(NEW)
        times = take_turns(rivals, rounds, turn=0)
    rows = [
        [
            name,
            f"{t / NEW * 1e3:.1f}",
            f"{times['LiteRT, float32'] / t:.2f}",
            *facts.get(name, ["", ""]),
        ]
        for name, t in times.items()
    ]
    print_table(
        ["Greedy, B1", "ms a token", "Speed over the float32 file", "MB", "Export, s"],
        rows,
    )
    same = tokens[0] == tokens[1]
    print(
        f"int8 chooses float32's next token at {same.sum()} of {same.size} positions."
    )


if __name__ == "__main__":
    main()
