"""Exported files: their size, their agreement with float32, and their speed.

python -m benchmarks.export [--model NAME]
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import keras_samplers as ks
from benchmarks import sides
from benchmarks.generate import CELLS
from benchmarks.sides import NEW, PROMPT, Cell
from benchmarks.text import TEXT
from benchmarks.timing import print_setup, print_table, seconds, take_turns

Run = Callable[[], Any]
GREEDY, SHORT_ANSWER = CELLS[0], 16
QUESTION = "Name one fruit."
PIPELINE = """
from transformers import pipeline
chat = pipeline("text-generation", {!r}, dtype="float32")
chat([dict(role="user", content={!r})], max_new_tokens=8, do_sample=False)
"""


class Files:
    """Each file of a model is exported when it is first needed."""

    def __init__(self, name: str, folder: str) -> None:
        self.name, self.model = name, ks.Generator.from_preset(f"hf://{name}")
        self.took: dict[Path, float] = {}
        self._folder = folder

    def path(self, bits: str | None, method: str = "greedy", length: int = 128) -> Path:
        path = Path(self._folder, f"{bits}-{method}-{length}.tflite")
        if path not in self.took:
            self.model.compile(
                sampler=ks.BeamSampler(4) if method == "beam" else method
            )
            options = {"quantize": bits, "stop_token_ids": None, "verbose": False}
            options |= {"max_length": length, "runtime_settings": True}
            self.took[path] = seconds(
                lambda: self.model.export(path, "litert", **options)
            )
        return path


def ways(path: Path, cell: Cell, count: int = NEW) -> dict[str, Run]:
    """Through `load_litert`, and by one call of the signature under `Interpreter`."""
    file = ks.load_litert(path)
    runner = Interpreter(model_path=str(path), num_threads=os.cpu_count())
    generate = runner.get_signature_runner("generate")
    length = generate.get_input_details()["token_ids"]["shape"][1]
    values = file.settings | {
        "max_new_tokens": count,
        "prompt_lengths": PROMPT,
        "seed": 0,
    }
    inputs = {
        k: np.full(cell.batch, x, f"{type(x).__name__}32") for k, x in values.items()
    }
    inputs["token_ids"] = np.pad(np.int32(cell.prompts), [(0, 0), (0, length - PROMPT)])
    return {
        "`load_litert`": lambda: file.generate(cell.prompts, max_new_tokens=count),
        "`generate`": lambda: generate(**inputs),
    }


def weights(files: Files, rounds: int) -> None:
    """Agreement is on the next token, after each start of two passages."""
    passages = files.model.tokenize([TEXT, TEXT.partition(". ")[2]])
    starts = [ids[:n] for ids in passages for n in range(4, 80)]
    paths = {bits or "float32": files.path(bits) for bits in (None, "int8", "int4")}
    tokens = {
        name: np.ravel(
            ks.load_litert(x).generate(starts, max_new_tokens=1, strip_prompt=True)
        )
        for name, x in paths.items()
    }
    rivals = {name: ways(x, GREEDY)["`load_litert`"] for name, x in paths.items()}
    times = take_turns(rivals, rounds, turn=0)
    print_table(
        ["Weights", "MB", "Export, s", "Greedy B1, ms a token", "float32's next token"],
        (
            [
                name,
                f"{path.stat().st_size / 1e6:.0f}",
                f"{files.took[path]:.0f}",
                f"{times[name] / NEW * 1e3:.1f}",
                f"{np.mean(tokens[name] == tokens['float32']):.0%}",
            ]
            for name, path in paths.items()
        ),
    )


def peers(files: Files, rounds: int) -> None:
    cells = [x for x in CELLS if x.name in ("greedy B1", "greedy B8", "4 beams B1")]
    peer, columns = sides.CTranslate2(files.name, "int8"), []
    for cell in cells:
        rivals = ways(files.path("int8", cell.method), cell)
        rivals["peer"] = functools.partial(peer.prepare(cell), NEW)
        times = take_turns(rivals, rounds, turn=0)
        other = times.pop("peer")
        columns.append(
            {k: f"{x / NEW * 1e3:.1f}, {other / x:.2f}" for k, x in times.items()}
        )
    title = "int8: ms per step, and CTranslate2's time over it"
    rows = ([way, *(x[way] for x in columns)] for way in columns[0])
    print_table([title, *(cell.name for cell in cells)], rows)


def lengths(files: Files, rounds: int) -> None:
    short, long = (
        ways(files.path("int8", length=n), GREEDY, SHORT_ANSWER) for n in (128, 1024)
    )
    times = {
        x: take_turns({0: short[x], 1: long[x]}, 3 * rounds, turn=0) for x in short
    }
    title = f"{SHORT_ANSWER} tokens from a `max_length` of 1,024, over 128"
    print_table(
        ["int8", title], ([way, f"{x[1] / x[0]:.2f}"] for way, x in times.items())
    )


def start(files: Files, rounds: int) -> None:
    if files.model.chat_template is None:
        return
    path = str(files.path("int8", length=1024))
    commands = {
        "`chat`": [
            "-m",
            "keras_samplers.cli",
            "chat",
            "--model",
            path,
            "--max-new-tokens",
            "8",
        ],
        "Transformers' `pipeline`": ["-c", PIPELINE.format(files.name, QUESTION)],
    }
    run = functools.partial(
        subprocess.run, input=QUESTION, text=True, check=True, capture_output=True
    )
    rivals = {
        k: functools.partial(run, [sys.executable, *x]) for k, x in commands.items()
    }
    times = take_turns(rivals, rounds, turn=0)
    title = "From a new process to eight tokens"
    print_table([title, "Seconds"], ([k, f"{x:.1f}"] for k, x in times.items()))


def main() -> None:
    parts = {part.__name__: part for part in (weights, peers, lengths, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    args = parser.parse_args()
    print_setup("tensorflow", "ai-edge-litert", "ctranslate2")
    with tempfile.TemporaryDirectory() as folder:
        files = Files(args.model, folder)
        for name in args.only:
            parts[name](files, args.rounds)


if __name__ == "__main__":
    main()
