"""Keeps compiled programs on disk, by each backend's own mechanism."""

import atexit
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

from keras_samplers.arguments.checks import complaint, integer
from keras_samplers.process import cache_integrity

_FOLDER_PREFIX = "compiled-"  # Only files in folders with this prefix are pruned.
_MIN_FREE_BYTES = 2**28  # TensorFlow fails a call whose program it cannot store.
_TF_FLAG = "--tf_xla_persistent_cache_directory"


def enable_compilation_cache(
    folder: str | os.PathLike[str] | None = None, max_bytes: int = 2**30
) -> Path:
    """Keeps what this process compiles on disk, so that the next one starts sooner.

    It applies to everything that XLA or `torch.compile` compiles in the process. The
    folder may be deleted at any time, and a program that is damaged is compiled again.
    It holds code, so nobody else should be able to write to it.

    Args:
        folder: By default `keras-samplers` in the user's cache folder.
        max_bytes: How much of earlier processes' programs to keep. The least recently
            used are deleted first.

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
    subfolder = root / f"{_FOLDER_PREFIX}{_installation_id()}"
    tf_flags = os.environ.get("TF_XLA_FLAGS", "")
    escaped_path = re.sub(r'(["\\])', r"\\\1", str(subfolder))
    cache_flag = f'{_TF_FLAG}="{escaped_path}"'
    if cache_flag not in tf_flags and _tensorflow_has_started():
        raise RuntimeError(
            "`enable_compilation_cache` must come before TensorFlow's first op, and so "
            "before a model is built or loaded. Received: a TensorFlow that is running"
        )
    subfolder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _prune(root, max_bytes)
    is_writable = os.access(subfolder, os.W_OK)
    if not is_writable or shutil.disk_usage(subfolder).free < _MIN_FREE_BYTES:
        raise OSError(f"The folder is read-only, or its disk is full. Received: {root}")
    cache_integrity.mend(subfolder)
    atexit.register(_index_new_programs, subfolder)
    if cache_flag not in tf_flags:
        os.environ["TF_XLA_FLAGS"] = f"{tf_flags} {cache_flag}".strip()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(subfolder)
    for name, value in (
        ("jax_compilation_cache_dir", str(subfolder)),
        ("jax_persistent_cache_min_compile_time_secs", 0.1),
    ):
        os.environ[name.upper()] = str(value)
        if (jax := sys.modules.get("jax")) is not None:
            jax.config.update(name, value)
    return root


def _index_new_programs(subfolder: Path) -> None:
    """Takes the checksums of what this process has compiled, while it is sound."""
    with contextlib.suppress(OSError):  # The folder may be gone, or its disk full.
        cache_integrity.mend(subfolder, after_compiling=True)


def _installation_id() -> str:
    """A hash of this host and this installation of TensorFlow.

    A compiled program is machine code, which may not run on any other.
    """
    spec = importlib.util.find_spec("tensorflow")
    install_time = spec and spec.origin and os.stat(spec.origin).st_mtime
    facts = platform.node(), platform.machine(), sys.prefix, install_time
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _tensorflow_has_started() -> bool:
    """Whether TensorFlow is the backend, and has already read its flags."""
    keras = sys.modules.get("keras")
    eager = sys.modules.get("tensorflow.python.eager.context")
    if eager is None or (keras and keras.config.backend() != "tensorflow"):
        return False
    return getattr(eager.context_safe(), "_initialized", False)


def _prune(root: Path, max_bytes: int) -> None:
    """Deletes the least recently used programs, until at most `max_bytes` remain."""
    files = []
    for path in root.glob(f"{_FOLDER_PREFIX}{'[0-9a-f]' * 12}/**/*"):
        with contextlib.suppress(FileNotFoundError):  # Another process may prune too.
            if path.is_file():
                status = path.stat()
                last_used = max(status.st_atime, status.st_mtime)
                files.append((last_used, status.st_size, path))
    total_bytes = 0
    for _, size, path in sorted(files, reverse=True):
        total_bytes += size
        if total_bytes > max_bytes:
            path.unlink(missing_ok=True)
