"""Runs an earlier revision of the package, to time it against the current one."""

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
    """Yields a temporary folder that holds the `keras_samplers` of a git revision."""
    with tempfile.TemporaryDirectory() as folder:
        archive = ["git", "archive", revision, "keras_samplers"]
        files = subprocess.run(archive, cwd=ROOT, check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "-x", "-C", folder], input=files.stdout, check=True)
        yield folder


def _import_package_from(folder: str) -> None:
    """Starts a worker. The benchmark's module must not have imported the package."""
    sys.path.insert(0, folder)
    import keras_samplers

    assert keras_samplers.__file__.startswith(folder)


@contextlib.contextmanager
def current_and_earlier(revision: str) -> Iterator[list[ProcessPoolExecutor]]:
    """Yields a process with the current package, and one with that of `revision`."""
    spawn = multiprocessing.get_context("spawn")
    with checkout(revision) as earlier, contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(
                ProcessPoolExecutor(1, spawn, _import_package_from, (folder,))
            )
            for folder in (str(ROOT), earlier)
        ]
