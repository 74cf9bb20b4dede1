"""Puts an exported file or folder at its destination only once it is complete."""

import contextlib
import errno
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from keras_samplers.arguments.checks import complaint

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# A folder that holds anything else is never replaced.
_SAVED_MODEL_ENTRIES = {
    "saved_model.pb",
    "fingerprint.pb",
    "variables",
    "assets",
    "keras_metadata.pb",
}


@contextlib.contextmanager
def replacing(filepath: object, is_folder: bool) -> Iterator[Path]:
    """Yields a temporary path, which is moved to `filepath` unless the block raises.

    A `filepath` that cannot be written is refused before the block runs. The temporary
    path lies in a folder of its own beside `filepath`, which is always removed.

    Args:
        filepath: The destination, as the user gave it.
        is_folder: Whether the block writes a SavedModel's folder, and not a file.
    """
    if not isinstance(filepath, str | os.PathLike) or not os.fspath(filepath):
        raise TypeError(complaint("filepath", "a path", filepath))
    target = Path(filepath).expanduser().resolve()
    try:
        _check_replaceable(target, is_folder)
        scratch = tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent)
    except OSError as error:
        raise _cannot_write(error, filepath) from None
    with _cleaning_up_if_terminated(scratch.cleanup), scratch as scratch_path:
        new_path = Path(scratch_path, "new")
        backup_path = Path(scratch_path, "old")
        try:
            yield new_path
        except OSError as error:
            if error.errno not in _OUT_OF_SPACE:
                raise
            raise _cannot_write(error, filepath) from None
        _check_replaceable(target, is_folder)  # It may have changed in the meantime.
        if is_folder and target.exists():
            target.rename(backup_path)
        try:
            new_path.replace(target)
        except BaseException:
            if backup_path.exists():
                backup_path.rename(target)
            raise


def _cannot_write(error: OSError, filepath: object) -> OSError:
    """An error of the same type that names the user's path, and no temporary one."""
    cause = error.strerror or error
    return type(error)(f"Cannot write there: {cause}. Received: filepath='{filepath}'")


@contextlib.contextmanager
def _cleaning_up_if_terminated(cleanup: Callable[[], None]) -> Iterator[None]:
    """A scope in which SIGTERM calls `cleanup` before it ends the process.

    By default the signal ends a process at once, and no `finally` block runs. If the
    application has a handler of its own, that stays in place.
    """

    def handler(*_: object) -> None:
        cleanup()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    with contextlib.ExitStack() as stack:
        has_default_handler = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        in_main_thread = threading.current_thread() is threading.main_thread()
        if has_default_handler and in_main_thread:
            signal.signal(signal.SIGTERM, handler)
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        yield


def _check_replaceable(target: Path, is_folder: bool) -> None:
    """Raises an `OSError` if what is at `target` must not be replaced."""
    if not target.exists():
        return
    if not is_folder and not target.is_file():
        raise IsADirectoryError("it is a folder or a device, and the format is a file")
    if is_folder and not target.is_dir():
        raise NotADirectoryError("it is a file, and the format is a folder")
    if is_folder and (others := set(os.listdir(target)) - _SAVED_MODEL_ENTRIES):
        raise FileExistsError(f"the folder holds {min(others)!r}, which would be lost")
    if not os.access(target, os.W_OK):
        raise PermissionError("it is read-only")
