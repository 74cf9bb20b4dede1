"""The errors with which a checkpoint is refused. Each names its cause."""

import reprlib
from collections.abc import Sequence


class CheckpointError(ValueError):
    """A checkpoint that we cannot load, or that would answer unlike Transformers."""


def unsupported(
    key: str, expected: str, value: object, where: str = "config.json"
) -> CheckpointError:
    """Returns the error for a `key` whose `value` we cannot honour.

    Args:
        key: The name of the setting.
        expected: What it must be, in words that follow "must be".
        value: What it is.
        where: The file or the section of a file that has the key.
    """
    return CheckpointError(
        f"`{key}` in {where} must be {expected}. Choose another checkpoint, or run "
        f"this one with Transformers. Received: {key}={reprlib.repr(value)}"
    )


def require_one_of(
    key: str, values: Sequence[object], value: object, where: str = "config.json"
) -> None:
    """Refuses the checkpoint unless the `value` of `key` is one of `values`."""
    if value not in values:
        expected = " or ".join(dict.fromkeys(map(reprlib.repr, values)))
        raise unsupported(key, expected, value, where)


def require_count(key: str, value: object) -> None:
    """Refuses the checkpoint unless the `value` of `key` is a positive integer."""
    if type(value) is not int or value < 1:
        raise unsupported(key, "a positive integer", value)
