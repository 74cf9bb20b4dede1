"""The sizes past which a call is refused. `docs/limits.md` states them."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

BEAMS = 4096  # Each beam has as many candidates, so the cost is quadratic.
GROUPS = 256  # Each adds its own ops to the graph.
RETURNED = 2**16
DRAFT_TOKENS = 1024
REPEAT = 64  # The longest that DRY looks for.
LENGTH = 2**20  # A search keeps buffers of the full length from its start.
EXPORT_LENGTH = 2**17
FLATBUFFER_BYTES = 2**31 - 2**27  # Of weights. It ends at 2 GB, with its graphs.
STOP_STRING_BYTES = 512  # The automaton has a row of the vocabulary's size for each.
LINE = 2**22  # Characters: about a million tokens of English.
CONSTRAINT_STATES = 2**18
CONSTRAINT_STEPS = 2**22  # Of building an automaton: some seconds.
TOKEN_TABLE = 2**25  # Pairs of a state and a class of tokens that it allows.
PATTERN = 2**16  # Characters.
SCHEMA_CHARACTERS = 2**22
SCHEMA_NESTING = 64
SCHEMA_DEPTH = 32  # Its `max_depth`.
SCHEMA_ALTERNATIVES = 1024
KEPT_AUTOMATA = 16  # Of each class of constraint.
BATCH_TABLE_BYTES = 2**30
KEPT_TABLE_BYTES = 2**28


def _control_group_limits() -> Iterator[Path]:
    """The files in which a container or a job scheduler may limit this process."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        for group in (Path(name), *Path(name).parents):
            yield Path("/sys/fs/cgroup", controllers, *group.parts[1:], file)


@functools.cache
def memory() -> float:
    """The bytes that this machine, or its container, has; infinite if unknown."""
    sizes = [math.inf]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        for path in _control_group_limits():
            with contextlib.suppress(OSError, ValueError):
                sizes.append(int(path.read_text()))
    return min(sizes)
