"""Keeps compiled programs on disk, by each backend's own mechanism."""

import contextlib
import hashlib
import importlib.util
import os
import platform
import re
import shutil
import sys
from pathlib import Path

import platformdirs

from keras_samplers._checks import complaint, integer

_PREFIX = "compiled-"  # Of the folders that are ours to prune.
_LEAST_FREE = 2**28  # TensorFlow fails a call whose program it cannot store.
_TF_FLAG = "--tf_xla_persistent_cache_directory"


def enable_compilation_cache(
    folder: str | os.PathLike[str] | None = None, max_bytes: int = 2**30
) -> Path:
    """Keeps what this process compiles on disk, so that the next one starts sooner.

    It serves all that XLA or `torch.compile` compiles in the process. The folder may
    be deleted at any time. It holds code, so nobody else should be able to write to it.

    Args:
        folder: By default `keras-samplers` in the user's cache folder.
        max_bytes: What is kept of earlier processes' programs, the latest first.

    Returns:
        The folder.

    Raises:
        RuntimeError: If TensorFlow has already run an op, and so has read its flags.
        OSError: If the folder cannot be written.
    """
    if not isinstance(folder, str | os.PathLike | None):
        raise TypeError(complaint("folder", "a path, or None", folder))
    max_bytes = integer("max_bytes", max_bytes, 0)
    root = Path(folder or platformdirs.user_cache_dir("keras-samplers"))
    root = root.expanduser().absolute()
    own = root / f"{_PREFIX}{_installation()}"
    flags = os.environ.get("TF_XLA_FLAGS", "")
    flag = '{}="{}"'.format(_TF_FLAG, re.sub(r'(["\\])', r"\\\1", str(own)))
    if flag not in flags and _tensorflow_has_started():
        raise RuntimeError(
            "`enable_compilation_cache` must come before TensorFlow's first op, and so "
            "before a model is built or loaded. Received: a TensorFlow that is running"
        )
    own.mkdir(mode=0o700, parents=True, exist_ok=True)
    _prune(root, max_bytes)
    if not os.access(own, os.W_OK) or shutil.disk_usage(own).free < _LEAST_FREE:
        raise OSError(f"The folder is read-only, or its disk is full. Received: {root}")
    os.environ["TF_XLA_FLAGS"] = flags if flag in flags else f"{flags} {flag}".strip()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(own)
    for name, value in (
        ("jax_compilation_cache_dir", str(own)),
        ("jax_persistent_cache_min_compile_time_secs", 0.1),
    ):
        os.environ[name.upper()] = str(value)
        if (jax := sys.modules.get("jax")) is not None:
            jax.config.update(name, value)
    return root


def _installation() -> str:
    """A program is machine code, for this processor and this build of TensorFlow."""
    spec = importlib.util.find_spec("tensorflow")
    built = spec and spec.origin and os.stat(spec.origin).st_mtime
    facts = platform.node(), platform.machine(), sys.prefix, built
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _tensorflow_has_started() -> bool:
    keras, eager = map(sys.modules.get, ("keras", "tensorflow.python.eager.context"))
    if eager is None or (keras and keras.config.backend() != "tensorflow"):
        return False
    return getattr(eager.context_safe(), "_initialized", False)


def _prune(root: Path, max_bytes: int) -> None:
    """Deletes the files that were used longest ago, down to `max_bytes`."""
    found = []
    for path in root.glob(f"{_PREFIX}{'[0-9a-f]' * 12}/**/*"):
        with contextlib.suppress(FileNotFoundError):  # Another process may prune too.
            if path.is_file():
                status = path.stat()
                used = max(status.st_atime, status.st_mtime)
                found.append((used, status.st_size, path))
    for _, size, path in sorted(found, reverse=True):
        if (max_bytes := max_bytes - size) < 0:
            path.unlink(missing_ok=True)
