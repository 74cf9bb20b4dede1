"""Finds out how much memory this process may use."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path


def _control_group_limit_files() -> Iterator[Path]:
    """Yields the files in which a container or a job scheduler may set a limit."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        # Version 1 of control groups names controllers, and version 2 does not.
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        for group in (Path(name), *Path(name).parents):
            yield Path("/sys/fs/cgroup", controllers, *group.parts[1:], file)


@functools.cache
def total_bytes() -> float:
    """The memory of this machine, or its container's limit. Infinite if unknown."""
    sizes = [math.inf]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        for path in _control_group_limit_files():
            with contextlib.suppress(OSError, ValueError):
                sizes.append(int(path.read_text()))
    return min(sizes)


def shortage(needed_bytes: int) -> str:
    """The start of an error message, for work that does not fit in memory."""
    return (
        f"This needs about {needed_bytes / 1e9:,.1f} GB of memory, and there are "
        f"{total_bytes() / 1e9:,.1f} GB."
    )
