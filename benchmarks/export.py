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

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import keras_samplers as ks
from benchmarks import fidelity, sides
from benchmarks.generate import CELLS
from benchmarks.sides import NEW_TOKENS, PROMPT_TOKENS, Cell
from benchmarks.text import PROSE, TEXT
from benchmarks.timing import print_setup, print_table, seconds, take_turns
from keras_samplers.litert.runtime.reading import read_manifest

Run = Callable[[], object]
GREEDY = CELLS[0]
SHORT_ANSWER = 16
QUESTION = "Name one fruit."
PIPELINE = """
from transformers import pipeline
chat = pipeline("text-generation", {!r}, dtype="float32")
chat([dict(role="user", content={!r})], max_new_tokens=8, do_sample=False)
"""


class Files:
    """The exported files of one model. Each is exported when it is first needed."""

    def __init__(self, name: str, folder: str) -> None:
        self.name = name
        self.model = ks.Generator.from_preset(f"hf://{name}")
        self.export_seconds: dict[Path, float] = {}
        self._folder = folder

    def path(
        self,
        quantize: str | None,
        method: str = "greedy",
        length: int = 128,
        **options: object,
    ) -> Path:
        name = "-".join(map(str, (quantize, method, length, *options)))
        path = Path(self._folder, f"{name}.tflite")
        if path not in self.export_seconds:
            self.model.compile(
                sampler=ks.BeamSampler(4) if method == "beam" else method
            )
            options |= {"quantize": quantize, "stop_token_ids": None, "verbose": False}
            options |= {"max_length": length, "runtime_settings": True}
            self.export_seconds[path] = seconds(
                lambda: self.model.export(path, "litert", **options)
            )
        return path


def signature_inputs(
    path: Path, cell: Cell, count: int = NEW_TOKENS
) -> dict[str, np.ndarray]:
    """The inputs with which a file's `generate` writes `count` tokens for `cell`."""
    manifest = read_manifest(path)
    values = manifest.settings | {
        "max_new_tokens": count,
        "prompt_lengths": PROMPT_TOKENS,
        "seed": 0,
    }
    inputs = {
        name: np.full(cell.batch_size, value, f"{type(value).__name__}32")
        for name, value in values.items()
    }
    padding = [(0, 0), (0, manifest.max_length - PROMPT_TOKENS)]
    return inputs | {"token_ids": np.pad(np.int32(cell.prompts), padding)}


def ways(path: Path, cell: Cell, count: int = NEW_TOKENS) -> dict[str, Run]:
    """The two ways to run a file: `load_litert`, and one call of its signature."""
    file = ks.load_litert(path)
    runner = Interpreter(model_path=str(path), num_threads=os.cpu_count())
    generate = runner.get_signature_runner("generate")
    inputs = signature_inputs(path, cell, count)
    return {
        "`load_litert`": lambda: file.generate(cell.prompts, max_new_tokens=count),
        "`generate`": lambda: generate(**inputs),
    }


def weights(files: Files, rounds: int) -> None:
    """Compares float32, int8 and int4 files, on 1,000 tokens of prose."""
    paths = {
        "float32": files.path(None),
        "int8": files.path("int8"),
        "int4": files.path("int4"),
        "int4, `calibration=False`": files.path("int4", calibration=False),
    }
    ids = files.model.tokenize(PROSE)[:1001]
    exact = fidelity.log_probs(paths["float32"], ids)
    rivals = {name: ways(path, GREEDY)["`load_litert`"] for name, path in paths.items()}
    times = take_turns(rivals, 3 * rounds, turn_seconds=0)
    rows = []
    for name, path in paths.items():
        agreement, divergence = fidelity.compare(exact, fidelity.log_probs(path, ids))
        rows.append(
            [
                name,
                f"{path.stat().st_size / 1e6:.0f}",
                f"{files.export_seconds[path]:.0f}",
                f"{times[name] / NEW_TOKENS * 1e3:.1f}",
                f"{agreement:.0%}",
                f"{divergence:.3f}",
            ]
        )
    header = ["Weights", "MB", "Export, s", "Greedy B1, ms a token"]
    print_table([*header, "float32's next token", "KL divergence"], rows)


def cache(files: Files, rounds: int) -> None:
    """Times a reply's first token after 1,000 tokens, without and with a cache."""
    if files.model.chat_template is None:
        return
    file = ks.load_litert(files.path("int8", length=2048, prompt_cache=True))
    history = [
        {"role": "user", "content": file.detokenize(file.tokenize(PROSE)[:960])},
        {"role": "assistant", "content": "Thank you. What shall I do with it?"},
    ]

    def first_token(question: str, cache: ks.PromptCache | None) -> float:
        if cache is not None:
            file.generate(history, max_new_tokens=1, cache=cache)
        messages = [*history, {"role": "user", "content": question}]
        stream = file.stream(messages, max_new_tokens=1, cache=cache)
        return seconds(lambda: next(stream))

    rows = []
    for question in (QUESTION, TEXT[:170]):
        turns = [
            (first_token(question, None), first_token(question, ks.PromptCache()))
            for _ in range(rounds + 2)
        ]
        without, with_cache = np.median(turns, axis=0)
        times = f"{without:.2f}", f"{with_cache:.2f}", f"{without / with_cache:.1f}"
        rows.append([len(file.tokenize(question)), *times])
    header = ["Tokens in the question", "Seconds without a cache", "with one", "Ratio"]
    print_table(header, rows)


def text(files: Files, rounds: int) -> None:
    """Times steps that also give their text."""
    paths = files.path("int8"), files.path("int8", text_output=True)
    rivals = {path: ways(path, GREEDY)["`load_litert`"] for path in paths}
    without, with_text = take_turns(rivals, 3 * rounds, turn_seconds=0).values()
    more_bytes = paths[1].stat().st_size - paths[0].stat().st_size
    row = [f"{with_text / without:.2f}", f"{more_bytes / 1e6:.1f}"]
    print_table(
        ["int8: a step's time with `text_output`, over without", "More MB"], [row]
    )


def peers(files: Files, rounds: int) -> None:
    """Compares int8 files with CTranslate2's int8."""
    cells = [
        cell for cell in CELLS if cell.name in ("greedy B1", "greedy B8", "4 beams B1")
    ]
    peer = sides.CTranslate2(files.name, "int8")
    columns = []
    for cell in cells:
        rivals = ways(files.path("int8", cell.method), cell)
        rivals["peer"] = functools.partial(peer.prepare(cell), NEW_TOKENS)
        times = take_turns(rivals, rounds, turn_seconds=0)
        peer_time = times.pop("peer")
        columns.append(
            {
                way: f"{time / NEW_TOKENS * 1e3:.1f}, {peer_time / time:.2f}"
                for way, time in times.items()
            }
        )
    title = "int8: our ms per step, and CTranslate2's time over ours"
    rows = ([way, *(column[way] for column in columns)] for way in columns[0])
    print_table([title, *(cell.name for cell in cells)], rows)


def lengths(files: Files, rounds: int) -> None:
    """Times a short answer from files with a small and a large `max_length`."""
    short, long = (
        ways(files.path("int8", length=n), GREEDY, SHORT_ANSWER) for n in (128, 1024)
    )
    rows = []
    for way in short:
        rivals = {"short": short[way], "long": long[way]}
        times = take_turns(rivals, 3 * rounds, turn_seconds=0)
        rows.append([way, f"{times['long'] / times['short']:.2f}"])
    title = f"{SHORT_ANSWER} tokens from a `max_length` of 1,024, over 128"
    print_table(["int8", title], rows)


def start(files: Files, rounds: int) -> None:
    """Times a chat's first tokens from a new process."""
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
        name: functools.partial(run, [sys.executable, *arguments])
        for name, arguments in commands.items()
    }
    times = take_turns(rivals, rounds, turn_seconds=0)
    title = "From a new process to eight tokens"
    print_table(
        [title, "Seconds"], ([name, f"{time:.1f}"] for name, time in times.items())
    )


def main() -> None:
    parts = {
        part.__name__: part for part in (weights, cache, text, peers, lengths, start)
    }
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
