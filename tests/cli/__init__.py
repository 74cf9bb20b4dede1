import sysconfig
from pathlib import Path

COMMAND = str(Path(sysconfig.get_path("scripts")) / "keras-samplers")
