"""Puts a file or a folder in place only when it is complete."""

import contextlib
import errno
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from keras_samplers._checks import complaint


@contextlib.contextmanager
def replacing(filepath: Any, folder: bool) -> Iterator[Path]:
    """Yields a temporary path, whose content becomes `filepath` if all goes well.

    A path that cannot be written is refused at once.
    """
    if not isinstance(filepath, str | os.PathLike) or not os.fspath(filepath):
        raise TypeError(complaint("filepath", "a path", filepath))
    target = Path(filepath).expanduser().resolve()
    try:
        _check_replaceable(target, folder)
        scratch = tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent)
    except OSError as error:
        raise _unwritable(error, filepath) from None
    with _cleaning_up_if_terminated(scratch.cleanup), scratch as name:
        new, old = Path(name, "new"), Path(name, "old")
        try:
            yield new
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise _unwritable(error, filepath) from None
        _check_replaceable(target, folder)
        if folder and target.exists():
            target.rename(old)
        try:
            new.replace(target)
        except BaseException:
            if old.exists():
                old.rename(target)
            raise


def _unwritable(error: OSError, filepath: Any) -> OSError:
    cause = error.strerror or error
    return type(error)(f"Cannot write there: {cause}. Received: filepath='{filepath}'")


@contextlib.contextmanager
def _cleaning_up_if_terminated(cleanup: Callable[[], None]) -> Iterator[None]:
    """By default SIGTERM ends a process at once, with no `finally` run."""

    def handler(*_: Any) -> None:
        cleanup()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    with contextlib.ExitStack() as stack:
        default = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        if default and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        yield


def _check_replaceable(target: Path, folder: bool) -> None:
    if not target.exists():
        return
    if not folder and not target.is_file():
        raise IsADirectoryError("it is a folder or a device, and the format is a file")
    if folder and not target.is_dir():
        raise NotADirectoryError("it is a file, and the format is a folder")
    own = {
        "saved_model.pb",
        "fingerprint.pb",
        "variables",
        "assets",
        "keras_metadata.pb",
    }
    if folder and (others := set(os.listdir(target)) - own):
        raise FileExistsError(f"the folder holds {min(others)!r}, which would be lost")
    if not os.access(target, os.W_OK):
        raise PermissionError("it is read-only")
