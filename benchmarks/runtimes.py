"""Runs exported files on LiteRT's earlier wheels, to find the oldest that is right.

python -m benchmarks.runtimes FILE... [--versions 1.2.0 2.1.0]

A file is right if `generate`, `prefill` and any `extend` all give what its `self_test`
says. Each wheel is installed in a temporary folder, and runs in a process of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import print_table

VERSIONS = ["1.0.1", "1.1.0", "1.2.0", "1.3.0", "1.4.0", "2.0.3", "2.1.0", "2.2.0"]
CHECK = "import sys, benchmarks.runtimes as x; print(x.verdict(*sys.argv[1:]))"


def verdict(path: str, self_test: str) -> str:
    """Runs in the process of one wheel, whose schema may not read the metadata."""
    from ai_edge_litert.interpreter import Interpreter

    test = json.loads(self_test)
    try:
        interpreter = Interpreter(model_path=path, num_threads=2)
    except ValueError:
        return "refused"
    run = {
        x: interpreter.get_signature_runner(x) for x in interpreter.get_signature_list()
    }
    inputs = {
        name: np.resize(test["inputs"][name], x["shape"]).astype(x["dtype"])
        for name, x in run["generate"].get_input_details().items()
    }

    def state_in(outputs: dict[str, Any]) -> dict[str, Any]:
        return {name: outputs[name] for name in run["step"].get_input_details()}

    def last_step(outputs: dict[str, Any]) -> dict[str, Any]:
        while not outputs["done"]:
            outputs = run["step"](**state_in(outputs))
        return outputs

    results = [run["generate"](**inputs), last_step(run["prefill"](**inputs))]
    if "extend" in run:
        results.append(last_step(run["extend"](**inputs, **state_in(results[-1]))))
    errors = [
        np.abs(outputs[name].ravel()[: len(expected)] - expected).max()
        for outputs in results
        for name, expected in test["outputs"].items()
    ]
    return "right" if np.max(errors) <= test["tolerance"] else "wrong"


def column(version: str, self_tests: dict[Path, str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        install = ["pip", "install", "--quiet", "--no-deps", "--target", folder]
        wheel = f"ai-edge-litert=={version}"
        subprocess.run([sys.executable, "-m", *install, wheel], check=True)
        processes = (
            subprocess.run(
                [sys.executable, "-c", CHECK, path, self_test],
                env=os.environ | {"PYTHONPATH": folder},
                capture_output=True,
                text=True,
            )
            for path, self_test in self_tests.items()
        )
        return [process.stdout.strip() or "crashes" for process in processes]


def main() -> None:
    from keras_samplers.litert.runtime.reading import read_manifest

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--versions", nargs="+", default=VERSIONS)
    args = parser.parse_args()
    self_tests = {x: json.dumps(read_manifest(x).self_test) for x in args.files}
    columns = [column(version, self_tests) for version in args.versions]
    names = [path.name for path in self_tests]
    print_table(["File", *args.versions], zip(names, *columns, strict=True))


if __name__ == "__main__":
    main()
