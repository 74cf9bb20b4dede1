import sysconfig
from pathlib import Path
from typing import NamedTuple

COMMAND = str(Path(sysconfig.get_path("scripts")) / "keras-samplers")


class Outcome(NamedTuple):
    """A command's exit status, standard output and standard error."""

    status: int
    out: str
    err: str
