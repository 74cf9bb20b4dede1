"""From a new process to eight tokens, beside Transformers and an earlier revision.

python -m benchmarks.start REVISION
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.revision import ROOT, checkout
from benchmarks.timing import print_setup, print_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Once upon a time"
# Its blanks are the three phases: importing, loading and the first call.
SCRIPT = """
import time
marks = [time.time()]
{}
marks.append(time.time())
{}
marks.append(time.time())
{}
print([*marks, time.time()])
"""
LOAD = (
    f"model = ks.Generator.from_preset('hf://{MODEL}'); model.compile(sampler='greedy')"
)
CALL = f"model.generate({PROMPT!r}, max_new_tokens=8)"
OURS = SCRIPT.format("import keras_samplers as ks; ks.Generator", LOAD, CALL)
CACHED = "import keras_samplers as ks; ks.enable_compilation_cache()\n" + OURS
COMMAND = SCRIPT.format(
    "from keras_samplers.cli import main",
    "",
    f"main(['generate', {PROMPT!r}, '--model', 'hf://{MODEL}', '--sampler', 'greedy', "
    "'--max-new-tokens', '8'])",
)
PIPELINE = SCRIPT.format(
    "from transformers import pipeline",
    f"model = pipeline('text-generation', {MODEL!r}, dtype='float32')",
    f"model({PROMPT!r}, max_new_tokens=8, do_sample=False)",
)


def phases(script: str, folder: str, cache: str) -> list[float]:
    """Runs `script` in `folder`. Returns the seconds of each phase, and the total."""
    began = time.time()
    output = subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder,
        env=os.environ | {"XDG_CACHE_HOME": cache},
        capture_output=True,
        check=True,
    ).stdout
    marks = json.loads(output.splitlines()[-1])
    return [*np.diff(marks), marks[-1] - began]


def main() -> None:
    from huggingface_hub import constants

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_setup("tensorflow", "keras", "keras-hub", "transformers")
    os.environ["HF_HOME"] = constants.HF_HOME  # Keeps downloads out of the new cache.
    with checkout(args.revision) as old, tempfile.TemporaryDirectory() as cache:
        sides = {
            args.revision: (OURS, old),
            "keras_samplers, nothing cached": (OURS, str(ROOT)),
            "keras_samplers, with the compilation cache": (CACHED, str(ROOT)),
            "the command line, with the cache": (COMMAND, str(ROOT)),
            "Transformers' `pipeline`": (PIPELINE, str(ROOT)),
        }
        for script in (CACHED, COMMAND):
            phases(script, str(ROOT), cache)
        turns = [
            [phases(*side, cache) for side in sides.values()]
            for _ in range(args.rounds)
        ]
    medians = np.median(turns, axis=0)
    transformers_total = medians[-1, -1]
    rows = []
    for name, times in zip(sides, medians, strict=True):
        cells = [f"{phase_time:.1f}" for phase_time in times]
        rows.append([name, *cells, f"{times[-1] / transformers_total:.2f}"])
    header = ["Seconds", "Import", "Load", "First call", "In all", "Over Transformers"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
