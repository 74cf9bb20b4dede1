"""The package as an earlier revision had it, to be timed beside today's."""

import contextlib
import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]


@contextlib.contextmanager
def checkout(revision: str) -> Iterator[str]:
    """A folder from which its `keras_samplers` can be imported."""
    with tempfile.TemporaryDirectory() as folder:
        archive = ["git", "archive", revision, "keras_samplers"]
        files = subprocess.run(archive, cwd=ROOT, check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "-x", "-C", folder], input=files.stdout, check=True)
        yield folder


def _start(folder: str) -> None:
    sys.path.insert(0, folder)
    import keras_samplers

    assert keras_samplers.__file__.startswith(folder)


@contextlib.contextmanager
def now_and_then(revision: str) -> Iterator[list[ProcessPoolExecutor]]:
    """A process for today's package, and one for that of `revision`."""
    spawn = multiprocessing.get_context("spawn")
    with checkout(revision) as folder, contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(ProcessPoolExecutor(1, spawn, _start, (x,)))
            for x in (str(ROOT), folder)
        ]
